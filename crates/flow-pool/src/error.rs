use std::fmt;
use std::time::Duration;

/// Why a run or a call gave no result. `E` is the tasks' own error.
///
/// ```
/// use flow_pool::{Error, Pool};
///
/// # smol::block_on(async {
/// let pool = Pool::builder().build()?;
/// let parsed = pool.map(["1", "two"], |text| async move { text.parse::<u8>() }).await;
/// std::assert_matches!(parsed, Err(Error::Failed { index: 1, attempts: 1, .. }));
/// # anyhow::Ok(()) }).unwrap();
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error<E> {
    /// A task's last attempt failed.
    Failed {
        /// The task's position in the input; 0 for a call.
        index: usize,
        /// How many attempts it made.
        attempts: u32,
        /// The error of the last one.
        error: E,
    },
    /// A task's last attempt ran out of time, and was dropped.
    TimedOut {
        /// The task's position in the input; 0 for a call.
        index: usize,
        /// How many attempts it made.
        attempts: u32,
        /// The pool's timeout.
        after: Duration,
    },
    /// The pool's [`CancelToken`](crate::CancelToken) was cancelled.
    Cancelled,
    /// A task or a stream's source awaited the pool that it runs in, which could deadlock. Use a
    /// second pool for the inner work.
    Nested,
    /// The pool had to spawn or sleep, and has no runtime; or `run_spawned` found it shut down.
    NoRuntime,
}

impl<E> Error<E> {
    /// The task's own error, if that is what this is.
    pub fn inner(&self) -> Option<&E> {
        match self {
            Self::Failed { error, .. } => Some(error),
            _ => None,
        }
    }

    /// Takes out the task's own error, if that is what this is.
    pub fn into_inner(self) -> Option<E> {
        match self {
            Self::Failed { error, .. } => Some(error),
            _ => None,
        }
    }
}

impl<E: fmt::Display> fmt::Display for Error<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed { index, attempts, error } => {
                write!(f, "task {index} failed on attempt {attempts}: {error:#}")
            }
            Self::TimedOut { index, attempts, after } => {
                write!(f, "task {index} timed out after {after:?} on attempt {attempts}")
            }
            Self::Cancelled => f.write_str("the pool was cancelled"),
            Self::Nested => f.write_str(
                "a task or a stream's source awaited its own pool, which could deadlock: use a \
                 second pool for the inner work",
            ),
            Self::NoRuntime => f.write_str(
                "the pool has no running runtime to spawn or sleep on: build it inside one with \
                 the `tokio` or `smol` feature on, or pass one to the builder's `.runtime(..)`",
            ),
        }
    }
}

impl<E: fmt::Debug + fmt::Display> std::error::Error for Error<E> {}
