use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use flow_core::internal::Place;

use crate::lifecycle::poll_budget;
use crate::nesting;
use crate::shared::Shared;

/// The future of [`Pool::idle`](crate::Pool::idle), which shows its use.
#[must_use = "futures do nothing unless awaited"]
pub struct Idle {
    pool: Arc<Shared>,
    for_runs: Option<Place>,
    for_slots: Option<Place>,
}

impl Idle {
    pub(crate) fn new(pool: Arc<Shared>) -> Self {
        Self { pool, for_runs: None, for_slots: None }
    }
}

impl Future for Idle {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { pool, for_runs, for_slots } = self.get_mut();
        assert!(
            !nesting::is_inside(pool),
            "a task awaited `idle` on its own pool, which cannot be idle until that task ends"
        );
        if for_runs.is_none() && for_slots.is_none() {
            ready!(poll_budget(cx));
        }
        loop {
            if for_slots.is_none() {
                ready!(pool.runs.poll_idle(for_runs, cx));
            }
            ready!(pool.slots.poll_idle(for_slots, cx));
            if pool.runs.held() == 0 {
                return Poll::Ready(());
            }
        }
    }
}

impl Drop for Idle {
    fn drop(&mut self) {
        if let Some(place) = self.for_runs.take() {
            self.pool.runs.leave_idle(place);
        }
        if let Some(place) = self.for_slots.take() {
            self.pool.slots.leave_idle(place);
        }
    }
}

impl fmt::Debug for Idle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Idle").finish_non_exhaustive()
    }
}
