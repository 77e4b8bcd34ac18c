//! One task's attempts. Every entry point runs its tasks through this, and keeps the time for it.

use std::fmt::Debug;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use flow_core::Verdict;
use pin_project_lite::pin_project;

use crate::Error;
use crate::recipe::Recipe;
use crate::retry_if::Judge;
use crate::shared::Shared;

pin_project! {
    pub(crate) struct Task<Item, Fut> {
        #[pin]
        attempt: Option<Fut>,
        item: Option<Item>,
        index: usize,
        failures: u32,
    }
}

/// What follows an attempt that failed or timed out.
pub(crate) enum Setback<E> {
    /// Poll the task again after this long. Unless it is zero, the pool has a runtime.
    RetryIn(Duration),
    Final(Error<E>),
}

impl<Item, Fut> Task<Item, Fut> {
    pub fn empty() -> Self {
        Self { attempt: None, item: None, index: 0, failures: 0 }
    }

    #[inline]
    pub fn new<M: Recipe<F, Item, Fut>, F>(index: usize, input: M::Input) -> Self {
        let (item, attempt) = M::unpack(input);
        Self { attempt, item, index, failures: 0 }
    }

    #[inline]
    pub fn index(&self) -> usize {
        self.index
    }

    /// Whether the next poll would begin an attempt.
    pub fn is_between_attempts(&self) -> bool {
        self.attempt.is_none()
    }

    /// Polls the attempt, after beginning one if there is none. A task that is over is empty.
    #[inline(always)]
    pub fn poll<M, F, T, E>(
        mut self: Pin<&mut Self>,
        function: &mut F,
        pool: &Shared,
        judge: Judge<'_, E>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<T, Setback<E>>>
    where
        M: Recipe<F, Item, Fut>,
        Fut: Future<Output = Result<T, E>>,
        E: Debug,
    {
        let mut this = self.as_mut().project();
        if this.attempt.is_none() {
            let is_last = !pool.retry.allows_another(*this.failures + 1);
            this.attempt.set(Some(M::attempt(function, this.item, is_last)));
        }
        let attempt = this.attempt.as_pin_mut().expect("an attempt has begun");
        Poll::Ready(match std::task::ready!(attempt.poll(cx)) {
            Ok(value) => {
                self.clear();
                Ok(value)
            }
            Err(error) => Err(self.fail(pool, M::CAN_REPEAT, judge, error)),
        })
    }

    #[cold]
    fn fail<E: Debug>(
        mut self: Pin<&mut Self>,
        pool: &Shared,
        can_repeat: bool,
        judge: Judge<'_, E>,
        error: E,
    ) -> Setback<E> {
        let (index, attempts) = (self.index, self.as_mut().end_attempt());
        let may_retry = can_repeat && pool.retry.allows_another(attempts);
        let verdict = if may_retry { judge(&error) } else { Verdict::Stop };
        let last = match pool.retry.delay_after(attempts, verdict) {
            Some(delay) if delay.is_zero() || pool.host.is_some() => {
                pool.events.retrying(attempts, delay, &error);
                return Setback::RetryIn(delay);
            }
            Some(_) => Error::NoRuntime,
            None => Error::Failed { index, attempts, error },
        };
        self.clear();
        Setback::Final(last)
    }

    /// Drops the attempt, which has used up the pool's timeout.
    #[cold]
    pub fn time_out<E>(mut self: Pin<&mut Self>, pool: &Shared, can_repeat: bool) -> Setback<E> {
        let (index, attempts) = (self.index, self.as_mut().end_attempt());
        let after = pool.timeout.expect("only a pool with a timeout times out");
        pool.events.timed_out(attempts, after);
        match pool.retry.delay_after(attempts, can_repeat.into()) {
            Some(delay) => Setback::RetryIn(delay),
            None => {
                self.clear();
                Setback::Final(Error::TimedOut { index, attempts, after })
            }
        }
    }

    /// Gives the number of attempts so far.
    fn end_attempt(self: Pin<&mut Self>) -> u32 {
        let mut this = self.project();
        this.attempt.set(None);
        *this.failures += 1;
        *this.failures
    }

    /// Drops the user's values. If one of them panics, calling this again drops the rest.
    #[inline]
    pub fn clear(self: Pin<&mut Self>) {
        let mut this = self.project();
        this.attempt.set(None);
        *this.item = None;
    }
}
