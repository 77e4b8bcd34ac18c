use std::fmt::Debug;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use flow_core::internal::Timer;
use pin_project_lite::pin_project;

use crate::Error;
use crate::lifecycle::yield_now;
use crate::nesting::Scope;
use crate::recipe::Recipe;
use crate::retry_if::Judge;
use crate::shared::Shared;
use crate::task::{Setback, Task};

pin_project! {
    /// Keeps the time for a task that has its waker to itself: a call's, or a spawned worker's.
    pub(crate) struct Solo<Item, Fut> {
        #[pin]
        task: Task<Item, Fut>,
        // The end of the attempt's timeout or, between attempts, of the delay.
        deadline: Option<Instant>,
        timer: Timer,
    }
}

impl<Item, Fut> Solo<Item, Fut> {
    #[inline]
    pub fn new(task: Task<Item, Fut>) -> Self {
        Self { task, deadline: None, timer: Timer::default() }
    }

    /// Moves on to another task, with the same timer.
    #[inline]
    pub fn replace(self: Pin<&mut Self>, task: Task<Item, Fut>) {
        let mut this = self.project();
        *this.deadline = None;
        this.task.set(task);
    }

    /// See [`Task::clear`].
    pub fn clear(self: Pin<&mut Self>) {
        self.project().task.clear();
    }

    pub fn is_between_attempts(&self) -> bool {
        self.task.is_between_attempts()
    }

    #[inline]
    pub fn poll<M, T, E>(
        self: Pin<&mut Self>,
        pool: &Shared,
        judge: Judge<'_, E>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<T, Error<E>>>
    where
        M: Recipe<(), Item, Fut>,
        Fut: Future<Output = Result<T, E>>,
        E: Debug,
    {
        let mut this = self.project();
        if let (Some(retry_at), true) = (*this.deadline, this.task.is_between_attempts()) {
            ready!(this.timer.poll_until(pool.runtime(), retry_at, cx));
            *this.deadline = None;
        }
        let _scope = Scope::enter(pool);
        let setback = match this.task.as_mut().poll::<M, _, _, _>(&mut (), pool, judge, cx) {
            Poll::Ready(Ok(value)) => return Poll::Ready(Ok(value)),
            Poll::Ready(Err(setback)) => setback,
            Poll::Pending => {
                let Some(timeout) = pool.timeout else { return Poll::Pending };
                let deadline = this.deadline.get_or_insert_with(|| pool.runtime().now() + timeout);
                ready!(this.timer.poll_until(pool.runtime(), *deadline, cx));
                this.task.time_out(pool, M::CAN_REPEAT)
            }
        };
        match setback {
            Setback::Final(error) => Poll::Ready(Err(error)),
            Setback::RetryIn(delay) => {
                *this.deadline = (!delay.is_zero()).then(|| pool.runtime().now() + delay);
                // Retries without a delay must let other tasks run, and a cancellation be seen.
                yield_now(cx)
            }
        }
    }
}
