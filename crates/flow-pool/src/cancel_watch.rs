use std::pin::Pin;
use std::task::{Context, Waker};

use flow_core::{CancelToken, Cancelled};

/// Has a cancellation wake a task. All users of a pool share its token's lock, so this takes it
/// only when the task's waker has changed.
#[derive(Default)]
pub(crate) struct CancelWatch(Option<(Cancelled, Waker)>);

impl CancelWatch {
    /// Wakes the task when `token` is cancelled, at once if it is already.
    #[inline]
    pub fn watch(&mut self, token: Option<&CancelToken>, cx: &mut Context<'_>) {
        let Some(token) = token else { return };
        if self.0.as_ref().is_some_and(|(_, waker)| waker.will_wake(cx.waker())) {
            return;
        }
        let (cancelled, _) = self.0.insert((token.cancelled(), cx.waker().clone()));
        if Pin::new(cancelled).poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }
}
