use std::borrow::Cow;
use std::time::Duration;

use flow_core::{ConfigError, Retry};

/// The mark when it cannot be derived, because a factor has no limit.
const FALLBACK_HIGH_WATER_MARK: usize = 10_000;

/// What happens to a new item when the batcher is full.
///
/// A shed item counts as `dropped`, goes to [`on_drop`](crate::Builder::on_drop), and settles as
/// [`Error::Dropped`](crate::Error::Dropped). It is not [`Rejected`](crate::Rejected).
///
/// ```
/// use flow_batch::{Batch, Batcher, Overflow};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
/// let samples = Batcher::builder(|_: Batch<f64>| async { anyhow::Ok(()) })
///     .high_water_mark(2)
///     .overflow(Overflow::DropOldest)
///     .build()?;
///
/// for sample in [0.1, 0.2, 0.3] {
///     samples.try_enqueue(sample)?;
/// }
/// assert_eq!(samples.metrics().dropped, 1);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Overflow {
    /// The producer waits, first come first served. Nothing is lost.
    #[default]
    Wait,
    /// The oldest item that is not in flight is shed, or the new one if all are.
    DropOldest,
    /// The new item is shed.
    DropNewest,
}

/// The builder's plain values. Once checked, `usize::MAX` and `Duration::MAX` mean no limit.
#[derive(Debug)]
pub(crate) struct Options {
    pub name: Cow<'static, str>,
    pub flush_age: Duration,
    pub max_buffer: usize,
    pub max_concurrent_flushes: usize,
    pub high_water_mark: Option<usize>,
    pub max_batch_weight: usize,
    pub max_held_weight: usize,
    pub overflow: Overflow,
    pub retry: Retry,
    pub timeout: Duration,
    pub idempotent: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            name: Cow::Borrowed("batcher"),
            flush_age: Duration::from_millis(50),
            max_buffer: 1000,
            max_concurrent_flushes: 5,
            high_water_mark: None,
            max_batch_weight: usize::MAX,
            max_held_weight: usize::MAX,
            overflow: Overflow::Wait,
            retry: Retry::exponential(3, Duration::from_millis(100)),
            timeout: Duration::MAX,
            idempotent: false,
        }
    }
}

impl Options {
    pub(crate) fn high_water_mark(&self) -> usize {
        // An unlimited factor overflows.
        let derived = self.max_buffer.checked_mul(self.max_concurrent_flushes);
        let derived = derived.and_then(|in_flight| in_flight.checked_mul(2));
        self.high_water_mark.or(derived).unwrap_or(FALLBACK_HIGH_WATER_MARK)
    }

    pub(crate) fn max_item_weight(&self) -> usize {
        self.max_batch_weight.min(self.max_held_weight)
    }

    pub(crate) fn check(&self, has_weigher: bool) -> Result<(), ConfigError> {
        let weights = [
            ("max_batch_weight", self.max_batch_weight),
            ("max_held_weight", self.max_held_weight),
        ];
        let counts = [
            ("max_buffer", self.max_buffer),
            ("max_concurrent_flushes", self.max_concurrent_flushes),
            ("high_water_mark", self.high_water_mark()),
        ];
        if let Some((option, _)) = counts.iter().chain(&weights).find(|(_, cap)| *cap == 0) {
            return Err(ConfigError::new(option, "must be at least 1; `usize::MAX` is no limit"));
        }
        if let Some((option, _)) = weights.iter().find(|(_, cap)| *cap < usize::MAX && !has_weigher)
        {
            return Err(ConfigError::new(option, "needs a `weigher` to say what an item weighs"));
        }
        if self.timeout.is_zero() {
            return Err(ConfigError::new("timeout", "must be above zero; leave it out for none"));
        }
        Ok(())
    }
}
