//! How every run and call ends, and how it shares its thread.

use std::cell::Cell;
use std::panic::resume_unwind;
use std::pin::Pin;
use std::task::{Context, Poll};

use flow_core::internal::{catch, contain};
use pin_project_lite::pin_project;

/// How many polls are made in a row before the executor gets a turn. On several threads a turn
/// costs a system call, which this many polls make negligible.
pub(crate) const BUDGET: usize = 1024;

#[cfg(not(loom))]
thread_local! {
    /// Runs and calls that have ended on this thread since one had to wait.
    static ENDED_IN_A_ROW: Cell<usize> = const { Cell::new(0) };
}
#[cfg(loom)]
loom::thread_local!(static ENDED_IN_A_ROW: Cell<usize> = Cell::new(0));

/// Lets the executor run its other tasks, and then this one again.
#[inline]
pub(crate) fn yield_now<T>(cx: &mut Context<'_>) -> Poll<T> {
    cx.waker().wake_by_ref();
    Poll::Pending
}

/// Drops what a run that ended early has no use for. Panics go no further than the panic hook,
/// since two in one unwinding would abort the process.
pub(crate) fn discard<T>(values: impl IntoIterator<Item = T>) {
    values.into_iter().for_each(|value| _ = contain(|| drop(value)));
}

/// Runs `work` on a state that is there. If it panics the state is dropped first, so a caller
/// that catches the panic and keeps the future holds no slot.
#[inline]
pub(crate) fn or_tear_down<S, T>(
    mut state: Pin<&mut Option<S>>,
    work: impl FnOnce(Pin<&mut S>) -> T,
) -> T {
    let alive = state.as_mut().as_pin_mut().expect("a pool's future was polled after it ended");
    catch(|| work(alive)).unwrap_or_else(|panic| {
        contain(|| state.set(None));
        resume_unwind(panic)
    })
}

pin_project! {
    /// The state of a future, which is dropped as soon as the future has its output.
    pub(crate) struct Lifecycle<S, T> {
        #[pin]
        state: Option<S>,
        // Waits here for one turn of the executor, if a loop of ready futures is due to yield.
        output: Option<T>,
    }
}

impl<S, T> Lifecycle<S, T> {
    #[inline]
    pub fn new(state: S) -> Self {
        Self { state: Some(state), output: None }
    }

    pub fn state_mut(&mut self) -> Option<&mut S> {
        self.state.as_mut()
    }

    #[inline]
    pub fn poll(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        drive: impl FnOnce(Pin<&mut S>, &mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let mut this = self.project();
        if let Some(output) = this.output.take() {
            return Poll::Ready(output);
        }
        let Poll::Ready(output) = or_tear_down(this.state.as_mut(), |state| drive(state, cx))
        else {
            ENDED_IN_A_ROW.with(|ended| ended.set(0));
            return Poll::Pending;
        };
        this.state.set(None);
        if ENDED_IN_A_ROW.with(|ended| ended.replace((ended.get() + 1) % BUDGET)) < BUDGET - 1 {
            return Poll::Ready(output);
        }
        *this.output = Some(output);
        yield_now(cx)
    }
}
