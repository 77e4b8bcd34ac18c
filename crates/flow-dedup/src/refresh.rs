//! The background load of `refresh_after`. It is an ordinary flight, led by a task.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use flow_core::CancelToken;
use futures_lite::FutureExt;

use crate::cache::Cache;
use crate::call::{Call, Kind};
use crate::caller::Caller;
use crate::clock::Tick;
use crate::flights::Ticket;
use crate::leftover::Leftover;
use crate::{Error, Failure, Key, Value};

/// Gives the flight up if the runtime drops the task before it has run.
struct Unstarted<K, V, E> {
    cache: Arc<Cache<K, V, E>>,
    ticket: Option<Ticket>,
}

impl<K, V, E> Drop for Unstarted<K, V, E> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.cache.desert(ticket, |flight, _| flight.is_led = false);
        }
    }
}

impl<K: Key, V: Value, E: Failure> Cache<K, V, E> {
    #[cold]
    pub(crate) fn spawn_refresh<F: Future<Output = Result<V, E>> + Send>(
        self: &Arc<Self>,
        ticket: Ticket,
        deadline: Tick,
        loader: impl FnOnce() -> F + Send + 'static,
    ) {
        let mut unstarted = Unstarted { cache: self.clone(), ticket: Some(ticket) };
        let given_up = CancelToken::new();
        let ended = self.closed.cancelled().or(given_up.cancelled());
        if let Some(flight) = self.lock(ticket.hash).read().1.flights.get(ticket) {
            *flight.refresh_task() = Some(given_up);
        }
        let refresh = async move {
            unstarted.ticket = None;
            let cache = &unstarted.cache;
            let begin = move |caller: &mut Caller<K, V, E>, _: &mut _, _: &_| {
                caller.lead(ticket, deadline);
                None
            };
            let load = Call::new(cache, Kind::Loads, loader, begin, |loader| loader());
            match AssertUnwindSafe(load).catch_unwind().await {
                Ok(Ok(value)) => drop(Leftover(Some(value))),
                Ok(Err(error)) => cache.log_failed_refresh(&error),
                Err(panic) => {
                    drop(Leftover(Some(panic)));
                    cache.log_failed_refresh(&Error::Panicked);
                }
            }
        };
        self.clock.runtime().spawn(Box::pin(ended.or(refresh)));
    }
}
