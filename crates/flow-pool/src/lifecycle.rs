//! How every run and call ends, and how it shares its thread.

use std::cell::Cell;
use std::panic::resume_unwind;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use flow_core::internal::{catch, contain};

use crate::Error;

/// How many polls are made in a row before the executor gets a turn. On several threads a turn
/// costs a system call, which shows only if tasks do next to nothing.
pub(crate) const BUDGET: usize = 1024;

#[cfg(not(loom))]
thread_local! {
    /// What runs and calls have used of [`BUDGET`] on this thread. A wait does not clear it: the
    /// future that waits may be one branch of a `select!` whose other is always ready.
    static SPENT: Cell<usize> = const { Cell::new(0) };
}
#[cfg(loom)]
loom::thread_local!(static SPENT: Cell<usize> = Cell::new(0));

/// Lets the executor run its other tasks, and then this one again.
#[inline]
pub(crate) fn yield_now<T>(cx: &mut Context<'_>) -> Poll<T> {
    cx.waker().wake_by_ref();
    Poll::Pending
}

/// Counts polls against the thread, so that a loop of short runs yields as one long run does.
#[inline]
pub(crate) fn spend(polls: usize) {
    SPENT.with(|spent| spent.set(spent.get().saturating_add(polls)));
}

/// Gives the thread's count, and starts it afresh.
#[inline]
pub(crate) fn take_spent() -> usize {
    SPENT.with(Cell::take)
}

/// Counts one poll, or yields if the thread has used up its budget.
#[inline]
pub(crate) fn poll_budget(cx: &mut Context<'_>) -> Poll<()> {
    let spent = take_spent();
    if spent >= BUDGET {
        return yield_now(cx);
    }
    spend(spent + 1);
    Poll::Ready(())
}

/// Polls the state of a future, and drops it as soon as it is ready or panics. So a caller that
/// keeps the future holds no slot.
#[inline]
pub(crate) fn poll_to_end<S, T>(
    mut state: Pin<&mut Option<S>>,
    poll: impl FnOnce(Pin<&mut S>) -> Poll<T>,
) -> Poll<T> {
    let alive = state.as_mut().as_pin_mut().expect("a pool's future was polled after it ended");
    let polled = catch(|| poll(alive)).unwrap_or_else(|panic| {
        contain(|| state.set(None));
        resume_unwind(panic)
    });
    if polled.is_ready() {
        state.set(None);
    }
    polled
}

/// The state of a run. A run yields at its end, since yielding first would let others pass it.
pub(crate) struct Lifecycle<S, T, E> {
    state: Option<S>,
    /// Waits here for that one turn of the executor.
    outcome: Option<Outcome<T, E>>,
}

pub(crate) type Outcome<T, E> = Result<Vec<T>, Error<E>>;

impl<S, T, E> Lifecycle<S, T, E> {
    #[inline]
    pub fn new(state: S) -> Self {
        Self { state: Some(state), outcome: None }
    }

    pub fn state_mut(&mut self) -> Option<&mut S> {
        self.state.as_mut()
    }

    #[inline]
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        drive: impl FnOnce(&mut S, &mut Context<'_>) -> Poll<Outcome<T, E>>,
    ) -> Poll<Outcome<T, E>>
    where
        S: Unpin,
    {
        if let Some(outcome) = self.outcome.take() {
            return Poll::Ready(outcome);
        }
        let state = Pin::new(&mut self.state);
        let outcome = ready!(poll_to_end(state, |state| drive(state.get_mut(), cx)));
        if poll_budget(cx).is_ready() {
            return Poll::Ready(outcome);
        }
        self.outcome = Some(outcome);
        Poll::Pending
    }
}
