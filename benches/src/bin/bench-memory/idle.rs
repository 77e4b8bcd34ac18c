//! What a handle holds while it has nothing to do: when it is new, and after a burst of work.

use std::future::ready;
use std::time::Duration;

use flow_batch::{Batch, Batcher};
use flow_dedup::Dedup;
use flow_harness::{Census, Figure, Goal, SMOL_1, Suite, TOKIO_1, Unit};
use flow_pool::Pool;

use crate::live_bytes;

const BURST: u64 = 100_000;
const MINUTE: Duration = Duration::from_mins(1);
const LIMIT: Goal = Goal::AtMost(16.0 * 1024.0 - 1.0);
/// Time for background tasks to go to sleep, or to end. It is longer than the default window.
const SETTLING: Duration = Duration::from_millis(80);

pub fn rows(suite: &mut Suite) {
    row(suite, "pool", async |census, tasks| {
        let pool = Pool::builder().runtime(census).limit(1000).timeout(MINUTE).build().unwrap();
        let task = async |number| {
            futures_lite::future::yield_now().await;
            Ok::<_, !>(number)
        };
        assert_eq!(pool.map(0..tasks, task).await.unwrap().len() as u64, tasks);
        pool
    });
    row(suite, "empty cache", async |census, entries| {
        let cache = Dedup::<_, _, !>::builder().runtime(census).ttl(MINUTE).build().unwrap();
        (0..entries).for_each(|key| cache.insert(key, key));
        cache.clear_cache();
        cache
    });
    for (name, is_merging) in [("batcher", false), ("merging batcher", true)] {
        row(suite, name, move |census, items| async move {
            let builder = Batcher::builder(|_: Batch<u64>| ready(Ok::<_, !>(()))).runtime(census);
            let builder = if is_merging { builder.merge(|&key| key, |_, _| {}) } else { builder };
            let batcher = builder.build().unwrap();
            for item in 0..items {
                batcher.enqueue(item).await.unwrap();
            }
            batcher.flush().await.unwrap();
            batcher
        });
    }
}

/// `used(runtime, operations)` builds a handle and puts it to work. What the handle holds is what
/// dropping it frees, which leaves out what the executor has grown for itself.
fn row<F>(
    suite: &mut Suite,
    name: &'static str,
    used: impl Fn(Census, u64) -> F + Copy + Send + 'static,
) where
    F: Future<Output: Send> + Send + 'static,
{
    suite.measure(format!("idle {name}"), move |_| {
        let mut figures = Vec::new();
        for setup in [TOKIO_1, SMOL_1] {
            let [new, after_burst] = [0, BURST].map(|operations| {
                setup.run(move |rt| async move {
                    let census = Census::new(&rt);
                    let handle = used(census.clone(), operations).await;
                    rt.sleep(SETTLING).await;
                    let (with_handle, timers) = (live_bytes(), census.timers());
                    drop(handle);
                    rt.sleep(SETTLING).await;
                    (with_handle.saturating_sub(live_bytes()) as f64, timers as f64)
                })
            });
            let figure = |what, value: f64, unit| {
                Figure::new(format!("idle {name}: {what}"), value, unit).on(setup)
            };
            figures.extend([
                figure("new", new.0, Unit::Bytes).must(LIMIT),
                figure("after a burst", after_burst.0, Unit::Bytes).must(LIMIT),
                figure("timers", new.1 + after_burst.1, Unit::Cost).must(Goal::AtMost(0.0)),
            ]);
        }
        Ok(figures)
    });
}
