use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};

use flow_core::internal::Place;
use flow_core::internal::sync::atomic::AtomicBool;
use flow_core::internal::sync::atomic::Ordering::{Acquire, Release};

use crate::lifecycle::poll_budget;
use crate::nesting;
use crate::shared::Shared;

/// The future of [`Pool::idle`](crate::Pool::idle), which shows its use.
#[must_use = "futures do nothing unless awaited"]
pub struct Idle {
    pool: Arc<Shared>,
    for_runs: Option<Place>,
    for_slots: Option<Place>,
    lookout: Option<Arc<Lookout>>,
}

/// The waker that waits at the gates. It looks at the pool the moment that one of them is idle,
/// since the next run may have begun by the time the task is polled.
struct Lookout {
    pool: Arc<Shared>,
    task: Waker,
    saw_idle: AtomicBool,
}

impl Wake for Lookout {
    fn wake(self: Arc<Self>) {
        if self.pool.is_idle() {
            self.saw_idle.store(true, Release);
        }
        self.task.wake_by_ref();
    }
}

impl Idle {
    pub(crate) fn new(pool: Arc<Shared>) -> Self {
        Self { pool, for_runs: None, for_slots: None, lookout: None }
    }
}

impl Future for Idle {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { pool, for_runs, for_slots, lookout } = self.get_mut();
        assert!(
            !nesting::is_inside(pool),
            "a task awaited `idle` on its own pool, which cannot be idle until that task ends"
        );
        match lookout {
            Some(lookout) if lookout.saw_idle.load(Acquire) => return Poll::Ready(()),
            None if pool.is_idle() => return poll_budget(cx),
            _ => {}
        }
        lookout.take_if(|lookout| !lookout.task.will_wake(cx.waker()));
        let lookout = lookout.get_or_insert_with(|| {
            let (pool, task) = (pool.clone(), cx.waker().clone());
            Arc::new(Lookout { pool, task, saw_idle: AtomicBool::new(false) })
        });
        let waker = Waker::from(lookout.clone());
        let cx = &mut Context::from_waker(&waker);
        loop {
            if for_slots.is_none() {
                ready!(pool.runs.poll_idle(for_runs, cx));
            }
            ready!(pool.slots.poll_idle(for_slots, cx));
            if pool.is_idle() {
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
