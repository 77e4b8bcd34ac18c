use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Why a load gave no value. Every caller who shared the load gets the same error.
///
/// ```
/// use flow_dedup::{Dedup, Error};
///
/// # smol::block_on(async {
/// let users: Dedup<u64, String, &str> = Dedup::builder().build()?;
/// let error = users.call(&7, || async { Err("no such user") }).await.unwrap_err();
/// std::assert_matches!(error, Error::Failed(_));
/// assert_eq!(error.inner(), Some(&"no such user"));
/// # anyhow::Ok(()) }).unwrap();
/// ```
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error<E> {
    /// The loader returned this error.
    Failed(Arc<E>),
    /// The load outlasted [`Builder::timeout`](crate::Builder::timeout).
    TimedOut {
        /// The timeout.
        after: Duration,
    },
    /// The load panicked in another caller, or in a background refresh.
    Panicked,
}

impl<E> Error<E> {
    /// The loader's own error, if it returned one.
    pub fn inner(&self) -> Option<&E> {
        match self {
            Self::Failed(error) => Some(error),
            Self::TimedOut { .. } | Self::Panicked => None,
        }
    }
}

// Deriving it would ask for `E: Clone`.
impl<E> Clone for Error<E> {
    fn clone(&self) -> Self {
        match self {
            Self::Failed(error) => Self::Failed(error.clone()),
            Self::TimedOut { after } => Self::TimedOut { after: *after },
            Self::Panicked => Self::Panicked,
        }
    }
}

impl<E: fmt::Display> fmt::Display for Error<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(error) => write!(f, "the load failed: {error:#}"),
            Self::TimedOut { after } => write!(f, "the load timed out after {after:?}"),
            Self::Panicked => f.write_str("the load panicked"),
        }
    }
}

impl<E: fmt::Debug + fmt::Display> std::error::Error for Error<E> {}
