use std::future::{pending, poll_fn};
use std::task::Poll;

use flow_core::internal::{Timer, contain, deadline, discard, is_forever};
use futures_lite::future::or;

use crate::callbacks::{Fault, Reply, SinkFuture, Value};
use crate::shared::Shared;
use crate::{Batch, Error};

/// One call of the sink, within its timeout. The sink's future is gone when this returns.
pub(super) async fn attempt<T: Value, R: Value, E: Fault>(
    shared: &Shared<T, R, E>,
    batch: Batch<T>,
) -> Result<Reply<R, E>, Error<E>> {
    let (runtime, after) = (&*shared.runtime, shared.options.timeout);
    let deadline = if is_forever(after) { None } else { deadline(runtime.now(), after) };
    let span = shared.flush_span(&batch);
    let mut call = Call(span.in_scope(|| contain(|| (shared.callbacks.sink)(batch))));

    let reply = poll_fn(|cx| {
        let _entered = span.enter();
        match call.0.as_mut().and_then(|sink| contain(|| sink.as_mut().poll(cx))) {
            Some(reply) => reply.map_err(|error| Error::Failed(error.into())),
            None => Poll::Ready(Err(Error::Panicked)),
        }
    });
    or(reply, async {
        let Some(deadline) = deadline else { return pending().await };
        let mut timer = Timer::default();
        poll_fn(|cx| timer.poll_until(runtime, deadline, cx)).await;
        shared.log_timeout(after);
        Err(Error::TimedOut { after })
    })
    .await
}

/// The sink's future, whose `Drop` may panic too.
struct Call<R, E>(Option<SinkFuture<R, E>>);

impl<R, E> Drop for Call<R, E> {
    fn drop(&mut self) {
        discard(self.0.take());
    }
}
