use std::time::Duration;

/// A batcher's counters since it was built. Every snapshot balances:
///
/// ```
/// # use flow_batch::{Batch, Batcher};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
/// # let batcher = Batcher::builder(|_: Batch<u32>| async { anyhow::Ok(()) }).build()?;
/// # batcher.enqueue(1).await?;
/// let m = batcher.metrics();
/// assert_eq!(m.adds, m.written + m.coalesced + m.dropped + m.dead_lettered + m.pending);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metrics {
    /// Items accepted, shed ones included. A [`Rejected`](crate::Rejected) item is not.
    pub adds: u64,
    /// Items that the sink wrote.
    pub written: u64,
    /// Adds that an earlier item absorbed.
    pub coalesced: u64,
    /// Items shed by an [`Overflow`](crate::Overflow) strategy.
    pub dropped: u64,
    /// Items given up on.
    pub dead_lettered: u64,
    /// Items buffered or in flight.
    pub pending: u64,
    /// Batches that left the buffer for the sink. Retries and halves do not count again.
    pub flushes: u64,
    /// Attempts after a first one.
    pub retries: u64,
    /// Times that [`split_if`](crate::Builder::split_if) halved a batch.
    pub splits: u64,
    /// Adds that had to wait for room.
    pub backpressured: u64,
    /// The longest that any item has spent in the buffer.
    pub max_buffer_age: Duration,
}

/// A batcher's state at one moment.
///
/// ```
/// # use std::time::Duration;
/// # use flow_batch::{Batch, Batcher};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
/// # let batcher = Batcher::builder(|_: Batch<u32>| async { anyhow::Ok(()) }).build()?;
/// let health = batcher.health();
/// if health.oldest_pending_age > Duration::from_secs(5) {
///     eprintln!("a crash now would lose {} items", health.held);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// Items that have not left for the sink.
    pub buffered: usize,
    /// Items buffered or in flight, which the high-water mark bounds.
    pub held: usize,
    /// The weight of the held items; zero without a [`weigher`](crate::Builder::weigher).
    pub held_weight: usize,
    /// The loss window: the age of the oldest held item, be it buffered, in flight or waiting
    /// for a retry. A batch stays as old as its first item until all of it has settled. Zero when
    /// nothing is held.
    pub oldest_pending_age: Duration,
    /// The longest that any item has spent in the buffer.
    pub max_buffer_age: Duration,
    /// Batches in flight or waiting for a retry.
    pub active_flushes: usize,
    /// A new item would wait, be refused or cause shedding.
    pub is_full: bool,
    /// New items are refused.
    pub is_closed: bool,
}
