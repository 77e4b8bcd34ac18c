//! All three primitives, with small limits and with tasks, loaders and sinks that fail and hang.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use flow_batch::{Batch, Batcher, Overflow, Retry};
use flow_dedup::{Dedup, DedupFn, Eviction};
use flow_experiments::{Count, Counters, Lab, merged};
use flow_harness::{Census, Rt};
use flow_pool::Pool;
use futures_lite::{StreamExt, future, stream};

const TIMEOUT: Duration = Duration::from_millis(10);
const TTL: Duration = Duration::from_millis(700);
const CACHE_SIZE: usize = 200;
const RETRY: Retry = Retry::fixed(1, Duration::from_millis(1));

#[derive(Clone)]
pub struct Service {
    lab: Lab,
    pool: Pool,
    cache: Dedup<u64, u64, anyhow::Error>,
    refreshing: DedupFn<u64, u64, u64, anyhow::Error>,
    /// Plain, merging and shedding.
    batchers: [Counters; 3],
    /// The amounts that the hooks were given.
    unwritten: Arc<AtomicI64>,
}

/// Gives back `value`: at once, soon, never, or not at all.
async fn unreliable(rt: Rt, value: u64) -> Result<u64> {
    match fastrand::u8(0..40) {
        0 => future::pending().await,
        1..4 => bail!("a planned failure"),
        4..14 => rt.sleep(Duration::from_millis(2)).await,
        14..24 => future::yield_now().await,
        _ => {}
    }
    Ok(value)
}

impl Service {
    pub fn start(lab: &Lab, census: &Census) -> Result<Self> {
        let unwritten = Arc::new(AtomicI64::new(0));
        let batcher = || {
            let sink = async |store: flow_demo::store::Store, batch: Batch<Count>| {
                ensure!(fastrand::u8(0..5) > 0, "a planned failure");
                store.add_counts(batch.id().as_u128(), &batch).await
            };
            let (failed, shed) = (unwritten.clone(), unwritten.clone());
            Batcher::builder_with(lab.store.clone(), sink)
                .runtime(census.clone())
                .flush_age(Duration::from_millis(3))
                .max_concurrent_flushes(2)
                .max_buffer(8)
                .high_water_mark(12)
                .retry(RETRY)
                .on_dead_letter(move |batch, _| {
                    _ = failed.fetch_add(batch.iter().map(|count| count.1).sum(), SeqCst)
                })
                .on_drop(move |count| _ = shed.fetch_add(count.1, SeqCst))
        };
        let cache = || {
            Dedup::builder().runtime(census.clone()).ttl(TTL).timeout(TIMEOUT).max_size(CACHE_SIZE)
        };
        Ok(Self {
            lab: lab.clone(),
            pool: Pool::builder()
                .runtime(census.clone())
                .limit(8)
                .timeout(TIMEOUT)
                .retry(RETRY)
                .build()?,
            cache: cache().build()?,
            refreshing: cache()
                .eviction(Eviction::Frequency)
                .refresh_after(TTL / 4)
                .wrap_with(lab.rt.clone(), unreliable)?,
            batchers: [
                batcher().build()?,
                merged(batcher()).build()?,
                batcher()
                    .overflow(Overflow::DropOldest)
                    .weigher(|_| 10)
                    .max_held_weight(100)
                    .build()?,
            ],
            unwritten,
        })
    }

    /// One random operation, which may fail but may not give a wrong value.
    pub async fn operate(&self, mut random: Rng) -> Result<()> {
        let work = |value| unreliable(self.lab.rt.clone(), value);
        // Half of the keys are hot, and the rest never come again.
        let key = if random.bool() { random.u64(0..4) } else { random.u64(..) };
        let batcher = &self.batchers[random.usize(..self.batchers.len())];
        let count = ((key % 20) as i64, 1);
        let is_key = |value: Option<u64>| value.is_none_or(|value| value == key);
        let is_in_order =
            |values: Option<Vec<u64>>| values.is_none_or(|it| it.into_iter().eq(0..5));
        let is_right = match random.u8(0..14) {
            0 => is_key(self.pool.call(|| work(key)).await.ok()),
            1 => is_in_order(self.pool.map(0..5, work).await.ok()),
            2 => {
                let rt = self.lab.rt.clone();
                let tasks = (0..5).map(move |value| {
                    let rt = rt.clone();
                    move || unreliable(rt.clone(), value)
                });
                is_in_order(self.pool.run_spawned(tasks).await.ok())
            }
            3 => self.pool.stream(stream::iter(0..5), work).count().await == 5,
            4..7 => is_key(self.cache.call(&key, || work(key)).await.ok()),
            7 => is_key(self.cache.force(&key, || work(key)).await.ok()),
            8 => {
                self.cache.invalidate(&key);
                self.cache.len() <= CACHE_SIZE
            }
            9 | 10 => is_key(self.refreshing.call(key).await.ok()),
            11 => !matches!(batcher.add(count).await, Err(flow_batch::Error::Closed)),
            12 => {
                for _ in 0..10 {
                    batcher.enqueue(count).await?;
                }
                true
            }
            _ => {
                let receipt = batcher.submit(count).await?;
                let _ = batcher.flush().await;
                future::poll_once(receipt).await.is_some()
            }
        };
        ensure!(is_right, "an operation on key {key} gave a wrong result");
        Ok(())
    }

    /// Drains, holds the ledgers against the database, and drops the handles. Gives the total.
    pub async fn finish(self) -> Result<i64> {
        let mut adds = 0;
        for batcher in &self.batchers {
            // The last batch may fail like any other, and then the hook has it.
            let _ = batcher.close().await;
            let metrics = batcher.metrics();
            ensure!(metrics.pending == 0, "{metrics:?}");
            adds += metrics.adds as i64;
        }
        self.pool.idle().await;
        ensure!(self.cache.stats().in_flight == 0, "{:?}", self.cache.stats());
        let stored: i64 = self.lab.store.counts().await?.iter().map(|count| count.1).sum();
        let unwritten = self.unwritten.load(SeqCst);
        ensure!(
            stored + unwritten == adds,
            "of {adds} adds, {stored} are stored and {unwritten} came back"
        );
        Ok(stored)
    }
}
