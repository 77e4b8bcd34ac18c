//! Bursts at a slow sink, under each overflow strategy.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicU8};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use flow_batch::{Batch, Batcher, Builder, Overflow};
use flow_experiments::{Count, Counters, Lab, Sums};
use flow_harness::{Figure, Options, Unit};
use smol::lock::OnceCell;

use crate::{HEAP, KEYS, count};

const PRODUCERS: i64 = 4;
/// The default high-water mark.
const MARK: i64 = 10_000;
/// What the sink takes on top of the database's own time.
const SINK_DELAY: Duration = Duration::from_millis(2);
/// The buffer grows by doubling, and whether the flushes ever fall far enough behind for its last
/// doubling is chance. Memory that followed the burst would grow tenfold.
const PEAK_TOLERANCE: usize = 2;

/// The amount of each item is its number, so the sums show which items were stored.
fn item(number: i64) -> Count {
    (number % KEYS, number)
}

pub async fn bursts(lab: Lab, options: Options, overflow: Overflow) -> Result<Vec<Figure>> {
    let small_size = options.size(200_000, 20_000);
    // The first run pays for connections, statements and threads.
    let warm_up = burst(&lab, overflow, 2 * MARK).await?;
    let small = burst(&lab, overflow, small_size).await?;
    let large = burst(&lab, overflow, 10 * small_size).await?;
    Sums::from_iter([warm_up.stored, small.stored, large.stored]).check(&lab.store).await?;
    let (small_peak, large_peak) = (small.peak_heap, large.peak_heap);
    ensure!(
        large_peak <= PEAK_TOLERANCE * small_peak,
        "the peak grew from {small_peak} to {large_peak} B"
    );
    Ok(vec![
        count("most items held", large.most_held.max(small.most_held)),
        count("dropped of the large burst", large.dropped),
        Figure::new("peak heap, small burst", small_peak as f64, Unit::Bytes),
        Figure::new("peak heap, large burst", large_peak as f64, Unit::Bytes),
    ])
}

struct Outcome {
    stored: Sums,
    dropped: u64,
    most_held: usize,
    peak_heap: usize,
}

/// What the producers, the sink and the hook saw, without asking the batcher.
struct Witness {
    /// For each number, how often it reached the sink or the hook.
    seen: Vec<AtomicU8>,
    /// Raised after an item is admitted and lowered before it leaves, so never too high.
    held: AtomicI64,
    stored: Mutex<Sums>,
    /// Keeps the sink shut until the buffer has overflowed, however slow the producers are.
    opened: OnceCell<()>,
}

impl Witness {
    fn saw(&self, items: &[Count]) {
        items.iter().for_each(|&(_, number)| _ = self.seen[number as usize].fetch_add(1, SeqCst));
        self.held.fetch_sub(items.len() as i64, SeqCst);
    }
}

async fn burst(lab: &Lab, overflow: Overflow, size: i64) -> Result<Outcome> {
    let witness = Arc::new(Witness {
        seen: (0..size).map(|_| AtomicU8::new(0)).collect(),
        held: AtomicI64::new(0),
        stored: Mutex::new(Sums::zeroes(KEYS)),
        opened: OnceCell::new(),
    });
    HEAP.reset_peak_usage();
    let heap_before = HEAP.current_usage();

    let batcher = batcher(lab, overflow, &witness)?;
    let producers = lab.rt.fan_out(PRODUCERS as usize, |first| {
        produce(batcher.clone(), witness.clone(), first as i64, size)
    });
    lab.until(|| batcher.metrics().backpressured + batcher.metrics().dropped > 0).await;
    let held_when_full = batcher.health().held;
    let _ = witness.opened.set(()).await;
    let mut most_held = held_when_full;
    for held in producers.await {
        most_held = most_held.max(held?);
    }
    batcher.close().await?;
    let peak_heap = HEAP.peak_usage() - heap_before;

    let metrics = batcher.metrics();
    ensure!(most_held <= MARK as usize, "`health` reported {most_held} items held");
    ensure!(metrics.adds == size as u64, "{size} items were added: {metrics:?}");
    ensure!(metrics.written + metrics.dropped == metrics.adds, "{metrics:?}");
    ensure!((metrics.dropped == 0) == (overflow == Overflow::Wait), "{metrics:?}");
    let wrong = witness.seen.iter().filter(|times| times.load(SeqCst) != 1).count();
    ensure!(wrong == 0, "{wrong} items did not reach either the sink or the hook exactly once");
    let stored = witness.stored.lock().unwrap().clone();
    // Whatever is freed late would be taken off the next burst's peak.
    drop(batcher);
    lab.until(|| Arc::strong_count(&witness) == 1).await;
    Ok(Outcome { stored, dropped: metrics.dropped, most_held, peak_heap })
}

fn batcher(lab: &Lab, overflow: Overflow, witness: &Arc<Witness>) -> Result<Counters> {
    let state = (lab.clone(), witness.clone());
    let builder = Batcher::builder_with(state, async |(lab, witness), batch: Batch<Count>| {
        witness.opened.wait().await;
        lab.rt.sleep(SINK_DELAY).await;
        lab.store.add_counts(batch.id().as_u128(), &batch).await?;
        witness.saw(&batch);
        let mut stored = witness.stored.lock().unwrap();
        batch.iter().for_each(|&count| stored.add(count));
        Ok(())
    });
    let witness = witness.clone();
    let builder = lab.rt.configure(builder, Builder::runtime).overflow(overflow);
    Ok(builder.on_drop(move |item| witness.saw(&[item])).build()?)
}

/// Gives the most items that `health` reported held.
async fn produce(batcher: Counters, witness: Arc<Witness>, first: i64, size: i64) -> Result<usize> {
    let mut most_held = 0;
    for (sent, number) in (first..size).step_by(PRODUCERS as usize).enumerate() {
        batcher.enqueue(item(number)).await?;
        let held = witness.held.fetch_add(1, SeqCst) + 1;
        ensure!(held <= MARK, "{held} items were admitted and not yet written or dropped");
        if sent % 100 == 0 {
            most_held = most_held.max(batcher.health().held);
        }
    }
    Ok(most_held)
}
