//! Allocations for each task, hit and item, once warm.
//!
//! A constant number for each run or batch is allowed. So each workload runs at two sizes, and the
//! figure is what the further operations of the larger one cost.
//!
//! Only tokio has targets. smol's run queue allocates a block for every 31 wakes, and the allocator
//! cannot tell those from flow's.

use std::future::ready;
use std::time::Duration;

use flow_batch::{Batch, Batcher};
use flow_dedup::{Dedup, Eviction};
use flow_harness::{Figure, Goal, Rt, SMOL_1, Suite, TOKIO_1, Unit};
use flow_pool::{Pool, Retry};
use futures_lite::future::yield_now;
use futures_lite::{StreamExt, stream};

use crate::allocation_count;

const SMALL: usize = 1000;
const LARGE: usize = 10 * SMALL;
const MINUTE: Duration = Duration::from_mins(1);
/// Leaves room for a vector that doubles as a run or a batch grows, and for nothing else.
const NONE: Option<Goal> = Some(Goal::AtMost(0.001));

pub fn rows(suite: &mut Suite) {
    pool_rows(suite);
    dedup_rows(suite);
    batch_rows(suite);
}

/// `start` gives the state that `work(state, size)` is handed each time.
fn row<S, F>(
    suite: &mut Suite,
    name: &str,
    must: Option<Goal>,
    start: impl Fn(&Rt) -> S + Copy + Send + 'static,
    work: impl Fn(S, usize) -> F + Copy + Send + 'static,
) where
    S: Clone + Send + 'static,
    F: Future<Output = ()> + Send + 'static,
{
    let name = format!("allocations: {name}");
    suite.measure(name.clone(), move |_| {
        let figures = [(TOKIO_1, must), (SMOL_1, None)].map(|(setup, must)| {
            let [_, small, large] = setup.run(move |rt| async move {
                let (state, mut counts) = (start(&rt), [LARGE, SMALL, LARGE]);
                for size_then_count in &mut counts {
                    let before = allocation_count();
                    work(state.clone(), *size_then_count).await;
                    *size_then_count = allocation_count() - before;
                }
                counts
            });
            let each = large.saturating_sub(small) as f64 / (LARGE - SMALL) as f64;
            Figure::new(&name, each, Unit::Cost).on(setup).must(must)
        });
        Ok(figures.into())
    });
}

fn pool_rows(suite: &mut Suite) {
    async fn task(number: usize) -> Result<usize, !> {
        yield_now().await;
        Ok(number)
    }
    let builder = |rt: &Rt| rt.configure(Pool::builder(), flow_pool::Builder::runtime).limit(64);
    let plain = move |rt: &Rt| builder(rt).build().unwrap();
    let guarded =
        move |rt: &Rt| builder(rt).timeout(MINUTE).retry(Retry::fixed(2, MINUTE)).build().unwrap();
    let map = async |pool: Pool, size| {
        assert!(pool.map(0..size, task).await.unwrap().into_iter().eq(0..size));
    };
    row(suite, "map, a task", NONE, plain, map);
    row(suite, "map with timeout and retries, a task", NONE, guarded, map);
    row(suite, "stream, a task", NONE, plain, async |pool: Pool, size| {
        assert_eq!(pool.stream(stream::iter(0..size), task).count().await, size);
    });
    row(suite, "run_spawned, a task", NONE, plain, async |pool: Pool, size| {
        let tasks = (0..size).map(|number| move || task(number));
        assert!(pool.run_spawned(tasks).await.unwrap().into_iter().eq(0..size));
    });
    row(suite, "pool call", None, plain, async |pool: Pool, size| {
        for number in 0..size {
            assert_eq!(pool.call(|| task(number)).await.unwrap(), number);
        }
    });
}

fn dedup_rows(suite: &mut Suite) {
    type Cache = Dedup<usize, usize, !>;
    let builder =
        |rt: &Rt| rt.configure(Cache::builder(), flow_dedup::Builder::runtime).ttl(MINUTE);
    let call = async |cache: Cache, size| {
        for key in 0..size {
            assert_eq!(cache.call(&key, || ready(Ok(key))).await.unwrap(), key);
        }
    };
    let frequency = move |rt: &Rt| builder(rt).eviction(Eviction::Frequency).build().unwrap();
    row(suite, "cache hit", NONE, move |rt| builder(rt).build().unwrap(), call);
    row(suite, "cache hit, Frequency", NONE, frequency, call);
    row(suite, "miss and evict", None, move |rt| builder(rt).max_size(100).build().unwrap(), call);

    let by_name = |rt: &Rt| {
        let cache = rt.configure(Dedup::builder(), flow_dedup::Builder::runtime).build().unwrap();
        cache.insert("key".to_owned(), 1);
        cache
    };
    row(suite, "cache hit, &str key", NONE, by_name, async |cache: Dedup<String, u64, !>, size| {
        for _ in 0..size {
            assert_eq!(cache.call("key", || ready(Ok(0))).await.unwrap(), 1);
        }
    });
}

/// Each run is one batch.
fn batch_rows(suite: &mut Suite) {
    type Numbers = Batcher<usize, usize, !>;
    let builder = |rt: &Rt| {
        let builder = Batcher::builder(|batch: Batch<usize>| ready(Ok::<_, !>(batch.len())));
        rt.configure(builder, flow_batch::Builder::runtime).max_buffer(2 * LARGE).flush_age(MINUTE)
    };
    let plain = move |rt: &Rt| builder(rt).build().unwrap();
    let merging = move |rt: &Rt| builder(rt).merge(|&key| key, |_, _| {}).build().unwrap();
    let weighing =
        move |rt: &Rt| builder(rt).weigher(|_| 8).max_held_weight(1 << 20).build().unwrap();
    let enqueue = async |batcher: Numbers, size| {
        let before = batcher.metrics().written;
        for number in 0..size {
            batcher.enqueue(number).await.unwrap();
        }
        batcher.flush().await.unwrap();
        assert_eq!(batcher.metrics().written - before, size as u64);
    };
    row(suite, "enqueue, an item", NONE, plain, enqueue);
    row(suite, "enqueue with merge, a key", NONE, merging, enqueue);
    row(suite, "enqueue with weigher, an item", NONE, weighing, enqueue);
    row(suite, "awaited receipt, an item", NONE, plain, async |batcher: Numbers, size| {
        let mut receipts = Vec::with_capacity(size);
        for number in 0..size {
            let mut receipt = batcher.submit(number).await.unwrap();
            assert!(futures_lite::future::poll_once(&mut receipt).await.is_none());
            receipts.push(receipt);
        }
        batcher.flush().await.unwrap();
        for receipt in receipts {
            assert_eq!(receipt.await.unwrap(), size);
        }
    });
    row(suite, "a batch of one item", None, plain, async |batcher: Numbers, size| {
        for number in 0..size {
            batcher.enqueue(number).await.unwrap();
            batcher.flush().await.unwrap();
        }
    });
}
