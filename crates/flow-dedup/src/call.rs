//! The future behind every `call`, `force` and refresh.
//!
//! It is written by hand because an `async fn` moves its arguments and its inner futures about,
//! which costs more than the hit itself.

use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use flow_core::internal::{catch, contain, turn};
use pin_project_lite::pin_project;

use crate::cache::Cache;
use crate::caller::{Caller, Role};
use crate::{Error, Failure, Key, Value};

/// Whether a call can be answered from the cache.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    MayHit,
    Loads,
}

pin_project! {
    /// `begin` gives a hit, or else gives the caller a role. `start` makes a load of `input`.
    pub(crate) struct Call<'a, K, V, E, I, B, S, F> {
        // Dropped before `caller` hands the flight on, so that two loads never overlap.
        #[pin]
        load: Option<F>,
        caller: Caller<'a, K, V, E>,
        input: Option<I>,
        kind: Kind,
        begin: B,
        start: S,
    }
}

impl<'a, K, V, E, I, B, S, F> Call<'a, K, V, E, I, B, S, F>
where
    B: FnMut(&mut Caller<'a, K, V, E>, &mut Option<I>, &Waker) -> Option<V>,
    S: FnMut(I) -> F,
{
    #[inline]
    pub(crate) fn new(
        cache: &'a Arc<Cache<K, V, E>>,
        kind: Kind,
        input: I,
        begin: B,
        start: S,
    ) -> Self {
        Self { load: None, caller: Caller::new(cache), input: Some(input), kind, begin, start }
    }
}

impl<'a, K: Key, V: Value, E: Failure, I, B, S, F> Future for Call<'a, K, V, E, I, B, S, F>
where
    B: FnMut(&mut Caller<'a, K, V, E>, &mut Option<I>, &Waker) -> Option<V>,
    S: FnMut(I) -> F,
    F: Future<Output = Result<V, E>>,
{
    type Output = Result<V, Error<E>>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.as_mut().project();
        let is_first_poll = matches!(this.caller.role, Role::New);
        let is_new = is_first_poll || matches!(this.caller.role, Role::Yielded);
        if is_new {
            let must_yield = is_first_poll && turn::is_over();
            // A hit is looked for after the yield, so that it is fresh; a `force` acts before.
            if must_yield && *this.kind == Kind::MayHit {
                this.caller.role = Role::Yielded;
            } else if let Some(value) = (this.begin)(this.caller, this.input, cx.waker()) {
                return Poll::Ready(Ok(value));
            }
            if must_yield {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
        let polled = self.poll_flight(is_new, cx);
        if is_first_poll && polled.is_pending() {
            turn::uncount();
        }
        polled
    }
}

impl<K: Key, V: Value, E: Failure, I, B, S, F> Call<'_, K, V, E, I, B, S, F>
where
    S: FnMut(I) -> F,
    F: Future<Output = Result<V, E>>,
{
    #[inline]
    fn poll_flight(
        mut self: Pin<&mut Self>,
        is_new: bool,
        cx: &mut Context<'_>,
    ) -> Poll<Result<V, Error<E>>> {
        let caller = self.as_mut().project().caller;
        if !matches!(caller.role, Role::Leading)
            && let Some(outcome) = ready!(caller.poll_wait(is_new, cx))
        {
            return Poll::Ready(outcome);
        }
        catch(|| self.as_mut().poll_lead(cx)).unwrap_or_else(|panic| {
            let mut this = self.project();
            contain(|| this.load.set(None));
            this.caller.fail(Error::Panicked);
            resume_unwind(panic)
        })
    }

    #[inline]
    fn poll_lead(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<V, Error<E>>> {
        let mut this = self.project();
        if let Some(input) = this.input.take() {
            this.load.set(Some((this.start)(input)));
        }
        let load = this.load.as_mut().as_pin_mut().expect("a leader has a load");
        let Poll::Ready(loaded) = load.poll(cx) else {
            ready!(this.caller.poll_deadline(cx));
            this.load.set(None);
            return Poll::Ready(Err(this.caller.fail(this.caller.cache.timed_out())));
        };
        this.load.set(None);
        Poll::Ready(match loaded {
            Ok(value) if this.caller.succeed(&value) => Ok(value),
            Ok(_) => Err(this.caller.cache.timed_out()),
            Err(error) => Err(this.caller.fail(Error::Failed(Arc::new(error)))),
        })
    }
}
