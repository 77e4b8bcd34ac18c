//! `health().oldest_pending_age`, held against times that the producer takes for itself.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use flow_batch::{Batch, Batcher, Builder};
use flow_experiments::{Count, Counters, Lab, Sums};
use flow_harness::{Figure, Options, Unit};
use smol::lock::RwLock;

use crate::KEYS;

const WINDOWS_IN_MILLIS: [u64; 4] = [1, 10, 50, 100];
/// Few enough that a window ends before its batch is full.
const WRITES_A_TICK: usize = 5;
const TICK: Duration = Duration::from_millis(1);

pub async fn windows(lab: Lab, options: Options) -> Result<Vec<Figure>> {
    let (load_time, stall_time) = options.size((600, 400), (120, 30));
    let (mut figures, mut sums) = (Vec::new(), Vec::new());
    let millis =
        |name: String, age: Duration| Figure::new(name, age.as_secs_f64() * 1e3, Unit::Millis);
    for window in WINDOWS_IN_MILLIS {
        let stall = Arc::new(RwLock::new(()));
        let mut producer = Producer::new(&lab, Duration::from_millis(window), stall.clone())?;
        let ages = producer.run(&lab, Duration::from_millis(load_time)).await?;
        let greatest = ages.into_iter().max().unwrap_or_default();
        figures.push(millis(format!("greatest age, {window} ms window"), greatest));

        // The lock is granted once the batch that is being written has been.
        let stalled = stall.write().await;
        lab.until(|| {
            producer.batcher.metrics().written as usize == producer.committed.load(SeqCst)
        })
        .await;
        let ages = producer.run(&lab, Duration::from_millis(stall_time)).await?;
        ensure!(ages.is_sorted(), "the age fell while the sink was stalled: {ages:?}");
        if window == WINDOWS_IN_MILLIS[3] {
            let name = format!("{window} ms window, then a {stall_time} ms stall");
            figures.push(millis(name, ages[ages.len() - 1]));
        }
        drop(stalled);

        producer.batcher.close().await?;
        let age = producer.batcher.health().oldest_pending_age;
        ensure!(age.is_zero(), "the age is {age:?} with nothing pending");
        sums.push(producer.sums);
    }
    Sums::from_iter(sums).check(&lab.store).await?;
    Ok(figures)
}

/// With one producer and one flush at a time, items are written in order. So the count of those
/// written says which is the oldest pending one.
struct Producer {
    batcher: Counters,
    /// For each item, a time just before its admission and one just after.
    admitted: Vec<(Instant, Instant)>,
    /// How many items the sink has committed, which is known before the batcher is told.
    committed: Arc<AtomicUsize>,
    sums: Sums,
}

impl Producer {
    fn new(lab: &Lab, window: Duration, stall: Arc<RwLock<()>>) -> Result<Self> {
        let committed = Arc::new(AtomicUsize::new(0));
        let state = (lab.store.clone(), stall, committed.clone());
        let builder =
            Batcher::builder_with(state, async |(store, stall, committed), batch: Batch<Count>| {
                let _running = stall.read().await;
                store.add_counts(batch.id().as_u128(), &batch).await?;
                committed.fetch_add(batch.len(), SeqCst);
                Ok(())
            });
        let builder = lab.rt.configure(builder, Builder::runtime).flush_age(window);
        // With no mark, a stall never blocks the producer, who is also the observer.
        let batcher = builder.max_concurrent_flushes(1).high_water_mark(usize::MAX).build()?;
        Ok(Self { batcher, admitted: Vec::new(), committed, sums: Sums::default() })
    }

    /// Writes for `time`, and gives each age that `health` reported.
    async fn run(&mut self, lab: &Lab, time: Duration) -> Result<Vec<Duration>> {
        let (started, mut ages) = (Instant::now(), Vec::new());
        while ages.len() < 2 || started.elapsed() < time {
            for _ in 0..WRITES_A_TICK {
                let (count, before) = ((self.admitted.len() as i64 % KEYS, 1), Instant::now());
                self.batcher.enqueue(count).await?;
                self.admitted.push((before, Instant::now()));
                self.sums.add(count);
            }
            lab.rt.sleep(TICK).await;
            ages.push(self.checked_age()?);
        }
        Ok(ages)
    }

    /// Both bounds come from readings on either side of `health`, so they hold at any speed.
    fn checked_age(&self) -> Result<Duration> {
        let (settled, before) = (self.batcher.metrics().written as usize, Instant::now());
        let age = self.batcher.health().oldest_pending_age;
        let (after, committed) = (Instant::now(), self.committed.load(SeqCst));
        let least = self.admitted.get(committed).map_or(Duration::ZERO, |times| before - times.1);
        let most = self.admitted.get(settled).map_or(Duration::ZERO, |times| after - times.0);
        ensure!((least..=most).contains(&age), "the age is {age:?}, not {least:?} to {most:?}");
        Ok(age)
    }
}
