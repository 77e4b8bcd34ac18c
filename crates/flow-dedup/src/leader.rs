use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use flow_core::internal::{Timer, turn};

use crate::cache::Cache;
use crate::clock::Tick;
use crate::flights::Ticket;
use crate::{Error, Failure, Key, Value};

/// The caller who drives a flight's load. However it goes, the flight ends or is handed on.
pub(crate) struct Leader<'a, K: Eq, V, E> {
    cache: &'a Arc<Cache<K, V, E>>,
    ticket: Ticket,
    deadline: Tick,
    state: State,
}

/// What it would mean to be dropped now.
enum State {
    /// The caller has lost interest.
    Suspended,
    /// A user's code has panicked.
    Running,
    Finished,
}

impl<'a, K: Key, V: Value, E: Failure> Leader<'a, K, V, E> {
    #[inline]
    pub(crate) fn new(cache: &'a Arc<Cache<K, V, E>>, ticket: Ticket, deadline: Tick) -> Self {
        Self { cache, ticket, deadline, state: State::Suspended }
    }

    #[inline]
    pub(crate) async fn run<F: Future<Output = Result<V, E>>>(
        mut self,
        loader: impl FnOnce() -> F,
    ) -> Result<V, Error<E>> {
        self.state = State::Running;
        // The load is dropped before the flight ends or is handed on, so two never overlap.
        let loaded = {
            let mut load = pin!(loader());
            let mut timer = Timer::default();
            poll_fn(|cx| {
                self.state = State::Running;
                if let Poll::Ready(loaded) = load.as_mut().poll(cx) {
                    return Poll::Ready(Some(loaded));
                }
                if self.cache.clock.poll_until(&mut timer, self.deadline, cx).is_ready() {
                    return Poll::Ready(None);
                }
                self.state = State::Suspended;
                turn::end();
                Poll::Pending
            })
            .await
        };
        let outcome = match loaded {
            Some(loaded) => loaded.map_err(|error| Error::Failed(Arc::new(error))),
            None => Err(self.cache.timed_out()),
        };
        let was_in_time = match &outcome {
            Ok(value) => self.cache.succeed(self.ticket, value),
            Err(error) => self.cache.fail(self.ticket, error),
        };
        self.state = State::Finished;
        if was_in_time { outcome } else { Err(self.cache.timed_out()) }
    }
}

impl<K: Eq, V, E> Drop for Leader<'_, K, V, E> {
    #[inline]
    fn drop(&mut self) {
        match self.state {
            State::Suspended => self.cache.desert(self.ticket, |flight, _| flight.is_led = false),
            State::Running => _ = self.cache.fail(self.ticket, &Error::Panicked),
            State::Finished => {}
        }
    }
}
