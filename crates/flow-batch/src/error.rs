use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Why an item was not written, or may not have been.
///
/// ```
/// use flow_batch::{Batch, Batcher, Error};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
/// let batcher = Batcher::builder(|_: Batch<u32>| async { Err::<(), _>("disk full") })
///     .retry_if(|_| false)
///     .build()?;
///
/// let error = batcher.add(1).await.unwrap_err();
/// std::assert_matches!(error, Error::Failed(_));
/// assert_eq!(error.inner(), Some(&"disk full"));
/// # Ok(()) }
/// ```
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error<E> {
    /// The sink's last error, once no retry remained.
    Failed(Arc<E>),
    /// The last attempt passed its timeout. It may have written.
    TimedOut {
        /// The timeout.
        after: Duration,
    },
    /// The sink or the merge function panicked.
    Panicked,
    /// The item was shed by an [`Overflow`](crate::Overflow) strategy.
    Dropped,
    /// The batcher closed, or its runtime stopped, before the item reached the sink.
    Closed,
    /// The same, after the item had reached the sink. It may have been written.
    InDoubt,
    /// The item can never fit within the weight caps.
    TooHeavy {
        /// What the item weighs.
        weight: usize,
        /// The most that it could have weighed.
        limit: usize,
    },
    /// A [`builder_each`](crate::Batcher::builder_each) sink did not give one result a row.
    WrongResultCount {
        /// The items in the batch.
        items: usize,
        /// The results that came back.
        results: usize,
    },
}

impl<E> Error<E> {
    /// The sink's own error, if that is what this is.
    pub fn inner(&self) -> Option<&E> {
        match self {
            Self::Failed(error) => Some(error),
            _ => None,
        }
    }
}

impl<E> Clone for Error<E> {
    fn clone(&self) -> Self {
        match *self {
            Self::Failed(ref error) => Self::Failed(error.clone()),
            Self::TimedOut { after } => Self::TimedOut { after },
            Self::Panicked => Self::Panicked,
            Self::Dropped => Self::Dropped,
            Self::Closed => Self::Closed,
            Self::InDoubt => Self::InDoubt,
            Self::TooHeavy { weight, limit } => Self::TooHeavy { weight, limit },
            Self::WrongResultCount { items, results } => Self::WrongResultCount { items, results },
        }
    }
}

impl<E: fmt::Display> fmt::Display for Error<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(error) => write!(f, "the sink failed: {error:#}"),
            Self::TimedOut { after } => write!(f, "the sink timed out after {after:?}"),
            Self::Panicked => f.write_str("the sink or the merge function panicked"),
            Self::Dropped => f.write_str("the item was shed because the batcher was full"),
            Self::Closed => f.write_str("the batcher closed before the item was sent"),
            Self::InDoubt => f.write_str("the batcher closed while the item was being written"),
            &Self::TooHeavy { weight, limit } => Refusal::TooHeavy { weight, limit }.fmt(f),
            Self::WrongResultCount { items, results } => {
                write!(f, "the sink gave {results} results for {items} items, not one for each")
            }
        }
    }
}

impl<E: fmt::Debug + fmt::Display> std::error::Error for Error<E> {}

/// An item that was not admitted, handed back with the reason. The ledger does not count it.
///
/// ```
/// use flow_batch::{Batch, Batcher};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
/// let batcher = Batcher::builder(|_: Batch<u32>| async { anyhow::Ok(()) }).build()?;
/// batcher.close().await?;
///
/// let rejected = batcher.try_enqueue(7).unwrap_err();
/// assert!(rejected.is_closed());
/// assert_eq!(rejected.into_inner(), 7);
/// # Ok(()) }
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Rejected<T> {
    item: T,
    refusal: Refusal,
}

impl<T> Rejected<T> {
    #[cold]
    pub(crate) fn take_from(item: &mut Option<T>, refusal: Refusal) -> Self {
        Self { item: item.take().expect("a refused item is left in place"), refusal }
    }

    /// There was no room. Only the calls that cannot wait, such as
    /// [`try_enqueue`](crate::Batcher::try_enqueue), give this.
    pub fn is_full(&self) -> bool {
        self.refusal == Refusal::Full
    }

    /// The batcher is closing or closed, or its runtime has stopped.
    pub fn is_closed(&self) -> bool {
        self.refusal == Refusal::Closed
    }

    /// The item weighs more than a weight cap, so it can never fit.
    pub fn is_too_heavy(&self) -> bool {
        matches!(self.refusal, Refusal::TooHeavy { .. })
    }

    /// The item.
    pub fn into_inner(self) -> T {
        self.item
    }
}

impl<T> fmt::Debug for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejected").field("reason", &self.refusal).finish_non_exhaustive()
    }
}

impl<T> fmt::Display for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.refusal.fmt(f)
    }
}

impl<T> std::error::Error for Rejected<T> {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Full,
    Closed,
    TooHeavy { weight: usize, limit: usize },
}

impl Refusal {
    pub(crate) fn into_error<E>(self) -> Error<E> {
        match self {
            Self::Full => unreachable!("a producer that can wait is never refused for room"),
            Self::Closed => Error::Closed,
            Self::TooHeavy { weight, limit } => Error::TooHeavy { weight, limit },
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full => f.write_str("the batcher is full"),
            Self::Closed => f.write_str("the batcher is closed"),
            Self::TooHeavy { weight, limit } => {
                write!(f, "the item weighs {weight}, and the weight caps allow {limit}")
            }
        }
    }
}
