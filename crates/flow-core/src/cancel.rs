use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use crate::internal::{Latch, LatchWait};

/// Tells work to stop. Clones share one state, and a cancelled token stays cancelled.
///
/// ```
/// use flow_core::CancelToken;
///
/// # smol::block_on(async {
/// let token = CancelToken::new();
/// let worker = smol::spawn(token.cancelled());
/// token.cancel();
/// worker.await;
/// assert!(token.is_cancelled());
/// # });
/// ```
#[derive(Clone, Default)]
pub struct CancelToken(Arc<Latch<()>>);

impl CancelToken {
    /// A token that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Cancels the token, and wakes all who wait for that.
    pub fn cancel(&self) {
        let _already_cancelled = self.0.set(());
    }

    /// Whether [`cancel`](Self::cancel) has been called on any clone.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.0.get().is_some()
    }

    /// Waits until the token is cancelled.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing and leaves no waker behind.
    pub fn cancelled(&self) -> Cancelled {
        Cancelled(LatchWait::new(self.0.clone()))
    }
}

impl fmt::Debug for CancelToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelToken").field("is_cancelled", &self.is_cancelled()).finish()
    }
}

/// The future of [`CancelToken::cancelled`].
#[derive(Debug)]
#[must_use = "futures do nothing unless awaited"]
pub struct Cancelled(LatchWait<()>);

impl Future for Cancelled {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.0.poll(cx).map(|&()| ())
    }
}
