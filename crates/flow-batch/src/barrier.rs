use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use flow_core::internal::{Id, Wakeups, deadline, discard, turn};
use futures_lite::future::yield_now;

use crate::Unwritten;
use crate::callbacks::{Fault, Value};
use crate::shared::Shared;

/// A caller's wait for rows that were admitted earlier.
pub(crate) struct Barrier<'a, T: Value, R: Value, E: Fault> {
    shared: &'a Shared<T, R, E>,
    id: Option<Id>,
}

impl<'a, T: Value, R: Value, E: Fault> Barrier<'a, T, R, E> {
    pub(crate) fn flush(shared: &'a Arc<Shared<T, R, E>>) -> Self {
        Self { shared, id: Some(shared.lock().state.flush()) }
    }

    /// Begins the close, or joins it, and has it end within `timeout`.
    pub(crate) fn close(shared: &'a Arc<Shared<T, R, E>>, timeout: Duration) -> Self {
        let deadline = deadline(shared.runtime.now(), timeout);
        shared.begin_close(deadline);
        Self { shared, id: Some(shared.state.lock().barriers.join_close()) }
    }

    pub(crate) async fn wait(mut self) -> Result<(), Unwritten> {
        let id = self.id.expect("a barrier is lowered once");
        if turn::is_over() {
            yield_now().await;
        }
        poll_fn(|cx| {
            let mut wakeups = Wakeups::default();
            self.shared.state.lock().barriers.poll(id, cx.waker(), &mut wakeups)
        })
        .await;
        self.lower().map_or(Ok(()), Unwritten::into_result)
    }

    fn lower(&mut self) -> Option<Unwritten> {
        let (id, mut wakeups) = (self.id.take()?, Wakeups::default());
        Some(self.shared.state.lock().barriers.lower(id, &mut wakeups))
    }
}

impl<T: Value, R: Value, E: Fault> Drop for Barrier<'_, T, R, E> {
    fn drop(&mut self) {
        discard(self.lower());
    }
}
