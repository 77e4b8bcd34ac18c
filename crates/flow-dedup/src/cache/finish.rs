//! How a flight ends: with a value, with an error, or deserted.

use std::sync::Arc;
use std::time::Duration;

use flow_core::internal::{Wakeups, contain};

use super::{Cache, Shard};
use crate::flights::{Flight, Ticket};
use crate::leftover::Leftover;
use crate::{Error, Failure, Key, Value};

impl<K: Key, V: Value, E: Failure> Cache<K, V, E> {
    /// Answers the waiters, and stores the value unless the flight is stale. False if a waiter
    /// has timed the flight out.
    #[inline(never)]
    pub(crate) fn succeed(self: &Arc<Self>, ticket: Ticket, value: &V) -> bool {
        let lease = self.lease(self.own_lifetime(ticket, value));
        let mut for_store = Leftover(lease.map(|_| value.clone()));
        let mut for_waiters = Leftover(None);
        loop {
            let (mut ended, _removed);
            let mut shard = self.lock(ticket.hash);
            let (store, traffic) = shard.read();
            let Some(flight) = traffic.flights.get(ticket) else { return false };
            if flight.is_awaited() {
                for_waiters.0.get_or_insert_with(|| value.clone());
            }
            let key = flight.key.0.as_ref();
            let refreshed = key.filter(|_| flight.is_refresh);
            let old = refreshed.and_then(|key| Some(store.find(ticket.hash.fingerprint(), key)?.0));
            // No user's code runs from here on. A stale flight has no key, and stores nothing.
            let lease = lease.filter(|_| key.is_some());
            let room = match lease.map(|lease| (lease, self.find_room(&mut shard, old))) {
                Some((lease, None)) => {
                    drop(shard);
                    self.evict_elsewhere(lease);
                    continue;
                }
                Some((lease, Some(room))) => Some((lease, room)),
                None => None,
            };
            ended = shard.read().1.flights.remove(ticket).expect("it was just found");
            if let Some(value) = for_waiters.0.take() {
                ended.answer(Ok(value));
            }
            let Some((lease, room)) = room else {
                // A refresh whose value is not to be kept still ends the old one.
                _removed = old.map(|id| self.remove(&mut shard, id));
                return true;
            };
            let pair = ended.key.0.take().zip(for_store.0.take()).expect("a lease has both");
            _removed = self.put(&mut shard, room, ticket.hash, pair, lease);
            drop(shard);
            self.ensure_sweep(lease.lifetime);
            return true;
        }
    }

    #[inline]
    fn own_lifetime(&self, ticket: Ticket, value: &V) -> Option<Duration> {
        let ttl_for = self.options.ttl_for.as_ref()?;
        let key = {
            let mut shard = self.lock(ticket.hash);
            Leftover(shard.read().1.flights.get(ticket)?.key.0.as_ref().map(ttl_for.clone_key))
        };
        Some((ttl_for.lifetime)(key.0.as_ref()?, value))
    }
}

impl<K: Eq, V, E> Cache<K, V, E> {
    /// Gives the waiters `error`. False if one of them has timed the flight out.
    #[cold]
    pub(crate) fn fail(&self, ticket: Ticket, error: &Error<E>) -> bool {
        self.fail_if(ticket, error, |_| true)
    }

    #[cold]
    pub(crate) fn time_out_if_overdue(&self, ticket: Ticket) {
        self.fail_if(ticket, &self.timed_out(), |flight| self.is_overdue(flight));
    }

    pub(crate) fn timed_out(&self) -> Error<E> {
        Error::TimedOut { after: self.options.timeout }
    }

    /// A flight that has no leader is not overdue: its next load gets a full window.
    pub(super) fn is_overdue(&self, flight: &Flight<K, V, E>) -> bool {
        flight.is_led && self.clock.has_reached(flight.deadline)
    }

    fn fail_if(
        &self,
        ticket: Ticket,
        error: &Error<E>,
        applies: impl FnOnce(&Flight<K, V, E>) -> bool,
    ) -> bool {
        let ended;
        let mut shard = self.lock(ticket.hash);
        let (_, traffic) = shard.read();
        if !traffic.flights.get(ticket).is_some_and(|flight| applies(flight)) {
            return false;
        }
        ended = traffic.flights.remove(ticket).expect("it was just found");
        traffic.counts.failures += 1;
        ended.answer(Err(error.clone()));
        if let (true, Some(key)) = (ended.is_refresh, &ended.key.0) {
            // This may be running because the key's `Eq` has panicked.
            contain(|| self.rest_after_failed_refresh(&mut shard, ticket, key));
        }
        drop(shard);
        if let Error::TimedOut { .. } = error {
            self.log_timeout();
        }
        true
    }

    fn rest_after_failed_refresh(&self, shard: &mut Shard<K, V, E>, ticket: Ticket, key: &K) {
        if let Some((id, _)) = shard.read().0.find(ticket.hash.fingerprint(), key) {
            shard.write().0.put_off_refresh(id, self.clock.after(self.options.refresh_after));
        }
    }
}

impl<K, V, E> Cache<K, V, E> {
    /// Someone who was dropped takes `leave` of the flight. If that leaves it with no leader, a
    /// waiter is called to take over; with no waiter either, it ends.
    #[cold]
    pub(crate) fn desert(
        &self,
        ticket: Ticket,
        leave: impl FnOnce(&mut Flight<K, V, E>, &mut Wakeups),
    ) {
        let mut wakeups = Wakeups::default();
        let _ended;
        let mut shard = self.lock(ticket.hash);
        let flights = &mut shard.read().1.flights;
        let Some(flight) = flights.get(ticket) else { return };
        leave(flight, &mut wakeups);
        match (flight.is_led, flight.is_awaited()) {
            (true, _) => {}
            (false, true) => flight.call_successor(&mut wakeups),
            (false, false) => _ended = flights.remove(ticket),
        }
    }
}
