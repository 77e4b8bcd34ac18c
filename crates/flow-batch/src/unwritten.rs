use std::fmt;
use std::sync::Arc;

use crate::Error;

/// How many of the items that a `flush` or a `close` waited for were not written, and why.
///
/// The items themselves have gone to the dead-letter hook or the drop hook. An item that
/// absorbed others counts once.
///
/// ```
/// use std::time::Duration;
/// use flow_batch::{Batch, Batcher, Reason};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
/// let stuck = |_: Batch<u32>| std::future::pending::<anyhow::Result<()>>();
/// let batcher = Batcher::builder(stuck).build()?;
/// batcher.enqueue(1).await?;
///
/// let unwritten = batcher.close_timeout(Duration::from_millis(100)).await.unwrap_err();
/// assert_eq!(unwritten.count(), 1);
/// assert_eq!(unwritten.count_of(Reason::InDoubt), 1);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Unwritten {
    counts: [u64; Reason::ALL.len()],
    first_sink_error: Option<Arc<dyn fmt::Debug + Send + Sync>>,
}

/// The kind of [`Error`] that an [`Unwritten`] item ended with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// [`Error::Failed`] or [`Error::WrongResultCount`].
    Failed,
    /// [`Error::TimedOut`].
    TimedOut,
    /// [`Error::Panicked`].
    Panicked,
    /// [`Error::Dropped`].
    Dropped,
    /// [`Error::Closed`].
    Closed,
    /// [`Error::InDoubt`].
    InDoubt,
    /// [`Error::TooHeavy`].
    TooHeavy,
}

impl Reason {
    const ALL: [(Self, &str); 7] = [
        (Self::Failed, "failed in the sink"),
        (Self::TimedOut, "timed out"),
        (Self::Panicked, "met a panic"),
        (Self::Dropped, "shed"),
        (Self::Closed, "unsent at the close"),
        (Self::InDoubt, "in doubt at the close"),
        (Self::TooHeavy, "too heavy"),
    ];

    fn of<E>(error: &Error<E>) -> Self {
        match error {
            Error::Failed(_) | Error::WrongResultCount { .. } => Self::Failed,
            Error::TimedOut { .. } => Self::TimedOut,
            Error::Panicked => Self::Panicked,
            Error::Dropped => Self::Dropped,
            Error::Closed => Self::Closed,
            Error::InDoubt => Self::InDoubt,
            Error::TooHeavy { .. } => Self::TooHeavy,
        }
    }
}

impl Unwritten {
    /// The number of items, which is at least 1.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The number of items that ended for this reason.
    pub fn count_of(&self, reason: Reason) -> u64 {
        self.counts[reason as usize]
    }

    pub(crate) fn nothing() -> Self {
        Self { counts: Default::default(), first_sink_error: None }
    }

    pub(crate) fn record<E>(&mut self, items: u64, error: &Error<E>)
    where
        E: fmt::Debug + Send + Sync + 'static,
    {
        self.counts[Reason::of(error) as usize] += items;
        if let (None, Error::Failed(error)) = (&self.first_sink_error, error) {
            self.first_sink_error = Some(error.clone());
        }
    }

    pub(crate) fn into_result(self) -> Result<(), Self> {
        if self.count() == 0 { Ok(()) } else { Err(self) }
    }
}

impl PartialEq for Unwritten {
    fn eq(&self, other: &Self) -> bool {
        self.counts == other.counts
    }
}

impl Eq for Unwritten {}

impl fmt::Display for Unwritten {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = if self.count() == 1 { "item" } else { "items" };
        write!(f, "{} {noun} unwritten", self.count())?;
        let mut separator = ':';
        for (reason, phrase) in Reason::ALL.into_iter().filter(|(r, _)| self.count_of(*r) > 0) {
            write!(f, "{separator} {} {phrase}", self.count_of(reason))?;
            separator = ',';
        }
        match &self.first_sink_error {
            Some(error) => write!(f, "; the sink's first error: {error:?}"),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Unwritten {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Unwritten({self})")
    }
}

impl std::error::Error for Unwritten {}
