use std::future::poll_fn;
use std::task::Poll;
use std::{fmt, io};

use flow_core::{Runtime, Signal, SignalStream};

use crate::Unwritten;

/// Why [`close_on_signals`](crate::Batcher::close_on_signals) failed.
///
/// ```
/// use flow_batch::ShutdownError;
///
/// fn lost(error: &ShutdownError) -> u64 {
///     match error {
///         ShutdownError::Unwritten(unwritten) => unwritten.count(),
///         _ => 0,
///     }
/// }
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub enum ShutdownError {
    /// The signals cannot be listened for. The batcher is still open.
    Listen(io::Error),
    /// The batcher closed, and the drain left items unwritten.
    Unwritten(Unwritten),
}

impl fmt::Display for ShutdownError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Listen(error) => write!(f, "cannot listen for signals: {error}"),
            Self::Unwritten(unwritten) => unwritten.fmt(f),
        }
    }
}

impl std::error::Error for ShutdownError {}

/// Listens for several kinds of signal at once.
pub(crate) struct Listeners(Vec<SignalStream>);

impl Listeners {
    pub(crate) fn new(runtime: &dyn Runtime, signals: Vec<Signal>) -> io::Result<Self> {
        if signals.is_empty() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "the list of them is empty"));
        }
        // A kind that is listed twice would make its first signal a second one too.
        let is_first = |&(index, signal): &(usize, &Signal)| !signals[..index].contains(signal);
        let distinct = signals.iter().enumerate().filter(is_first);
        distinct.map(|(_, &signal)| runtime.signal(signal)).collect::<io::Result<_>>().map(Self)
    }

    pub(crate) async fn next(&mut self) {
        poll_fn(|cx| {
            let mut has_arrived = false;
            self.0.retain_mut(|stream| {
                let polled =
                    if has_arrived { Poll::Pending } else { stream.as_mut().poll_next(cx) };
                has_arrived |= polled == Poll::Ready(Some(()));
                polled != Poll::Ready(None)
            });
            if has_arrived { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}
