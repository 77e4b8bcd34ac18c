//! Counts what flow keeps alive on an executor.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Instant;

use flow_core::{BoxFuture, Runtime};

use crate::Rt;

/// A [`Runtime`] that counts the tasks and timers that it has handed out and that still exist,
/// and the wakers of the futures that it [`watch`](Self::watch)es.
#[derive(Clone)]
#[expect(missing_debug_implementations, reason = "a runtime has none")]
pub struct Census {
    runtime: Arc<dyn Runtime>,
    tasks: Arc<Population>,
    timers: Arc<Population>,
    wakers: Arc<Population>,
}

impl Census {
    /// A census of nothing yet, on `rt`.
    pub fn new(rt: &Rt) -> Self {
        let (tasks, timers, wakers) = Default::default();
        Self { runtime: rt.runtime(), tasks, timers, wakers }
    }

    /// Spawned tasks that have neither ended nor been dropped.
    pub fn tasks(&self) -> usize {
        self.tasks.count()
    }

    /// Timers that have neither fired nor been dropped.
    pub fn timers(&self) -> usize {
        self.timers.count()
    }

    /// Watched futures whose waker something still holds.
    pub fn wakers(&self) -> usize {
        self.wakers.count()
    }

    /// Polls `future` with a waker of its own. It must stay in one task.
    pub async fn watch<F: Future>(&self, future: F) -> F::Output {
        let (mut future, mut waker) = (std::pin::pin!(future), None);
        std::future::poll_fn(|cx| {
            let waker = waker.get_or_insert_with(|| {
                let _member = self.wakers.member();
                Waker::from(Arc::new(CountedWaker { task: cx.waker().clone(), _member }))
            });
            future.as_mut().poll(&mut Context::from_waker(waker))
        })
        .await
    }
}

impl Runtime for Census {
    fn now(&self) -> Instant {
        self.runtime.now()
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture {
        self.timers.include(self.runtime.sleep_until(deadline))
    }

    fn spawn(&self, task: BoxFuture) {
        self.runtime.spawn(self.tasks.include(task));
    }
}

/// Counts its members by their references to it.
#[derive(Default)]
struct Population(Arc<()>);

impl Population {
    fn member(&self) -> Arc<()> {
        Arc::clone(&self.0)
    }

    fn count(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }

    fn include(&self, future: BoxFuture) -> BoxFuture {
        let member = self.member();
        Box::pin(async move {
            future.await;
            drop(member);
        })
    }
}

struct CountedWaker {
    task: Waker,
    _member: Arc<()>,
}

impl Wake for CountedWaker {
    fn wake(self: Arc<Self>) {
        self.task.wake_by_ref();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SMOL_1;

    #[test]
    fn each_thing_is_counted_for_as_long_as_it_exists() {
        SMOL_1.run(async |rt| {
            let census = Census::new(&rt);
            let counts = || [census.tasks(), census.timers(), census.wakers()];
            census.spawn(Box::pin(async {}));
            let timer = census.sleep_until(Instant::now());
            let waker = census.watch(std::future::poll_fn(|cx| cx.waker().clone().into())).await;
            assert_eq!(counts(), [1, 1, 1]);
            drop((timer, waker));
            rt.yield_now().await;
            assert_eq!(counts(), [0, 0, 0]);
        });
    }
}
