//! How a call begins: with a hit, by joining a flight, or by starting one.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;

use super::{Cache, Shard};
use crate::clock::Tick;
use crate::flights::{Outcome, Ticket};
use crate::hash::KeyHash;
use crate::leader::Leader;
use crate::store::Removed;
use crate::waiter::Waiter;
use crate::{Error, Failure, Key, Value};

pub(crate) enum Start<V, E> {
    Hit(V),
    /// A hit, whose caller is to run this load in the background.
    Refresh(V, Ticket, Tick),
    Load(Load<V, E>),
}

/// A caller's part in a flight, which it must take up with [`Load::run`] before it next waits.
pub(crate) enum Load<V, E> {
    Lead(Ticket, Tick),
    Join(Ticket, Arc<Outcome<V, E>>),
}

impl<V: Value, E: Failure> Load<V, E> {
    #[inline]
    pub(crate) async fn run<K: Key, F: Future<Output = Result<V, E>>>(
        self,
        cache: &Arc<Cache<K, V, E>>,
        loader: impl FnOnce() -> F,
    ) -> Result<V, Error<E>> {
        let (ticket, deadline) = match self {
            Self::Lead(ticket, deadline) => (ticket, deadline),
            Self::Join(ticket, outcome) => match Waiter::new(cache, ticket, outcome).await {
                std::ops::ControlFlow::Break(outcome) => return outcome,
                std::ops::ControlFlow::Continue(deadline) => (ticket, deadline),
            },
        };
        Leader::new(cache, ticket, deadline).run(loader).await
    }
}

/// What the store has for a key, seen under the lock.
enum Found<V> {
    Fresh(V),
    /// Alive, and due for a refresh.
    Aging(V, flow_core::internal::Id),
    Nothing,
}

impl<K: Key, V: Value, E: Failure> Cache<K, V, E> {
    /// The fast path, which takes no lock. After `Err`, go on to `start` with the hash.
    #[inline]
    pub(crate) fn try_hit<Q>(self: &Arc<Self>, key: &Q) -> Result<V, KeyHash>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.revive_sweep();
        let hash = self.hash(key);
        let hit = self.shards.find(hash.shard(), |store| {
            let (_, entry) = store.find(hash.fingerprint(), key)?;
            (!self.clock.has_reached(entry.due)).then(|| entry.read())
        });
        hit.ok_or(hash)
    }

    #[inline(never)]
    pub(crate) fn get<Q>(&self, hash: KeyHash, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let mut expired = None;
        let mut shard = self.lock(hash);
        match self.look_up(&mut shard, hash, key, &mut expired) {
            Found::Fresh(value) | Found::Aging(value, _) => Some(value),
            Found::Nothing => {
                shard.read().1.counts.misses += 1;
                None
            }
        }
    }

    #[inline(never)]
    pub(crate) fn start<Q>(&self, hash: KeyHash, key: &Q, can_refresh: bool) -> Start<V, E>
    where
        K: Borrow<Q>,
        Q: Eq + ToOwned<Owned = K> + ?Sized,
    {
        loop {
            let mut expired = None;
            let aging;
            let mut shard = self.lock(hash);
            aging = match self.look_up(&mut shard, hash, key, &mut expired) {
                Found::Aging(value, id) if can_refresh => Some((value, id)),
                Found::Fresh(value) | Found::Aging(value, _) => return Start::Hit(value),
                Found::Nothing => None,
            };
            let (_, traffic) = shard.read();
            let flight = traffic.flights.find(hash, key);
            if let Some((_, id)) = aging {
                let refresh = flight.is_none().then(|| self.start_refresh(&mut shard, hash, key));
                // The readers who follow take the fast path again.
                shard.write().0.put_off_refresh(id, self.clock.after(self.options.refresh_after));
                let (value, _) = aging.expect("it was just matched");
                return match refresh {
                    Some((ticket, deadline)) => Start::Refresh(value, ticket, deadline),
                    None => Start::Hit(value),
                };
            }
            let Some(flight) = flight else {
                return Start::Load(self.start_load(&mut shard, hash, key));
            };
            let ticket = flight.ticket(hash);
            if !self.is_overdue(flight) {
                traffic.counts.joined += 1;
                return Start::Load(Load::Join(ticket, flight.join()));
            }
            // Its leader is not being polled. This caller came too late to share its failure.
            drop(shard);
            self.time_out_if_overdue(ticket);
        }
    }

    /// Drops the entry and the flight of `key`, and starts a flight, in one step.
    pub(crate) fn start_afresh<Q>(&self, key: &Q) -> Load<V, E>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let hash = self.hash(key);
        let _forgotten;
        let mut shard = self.lock(hash);
        _forgotten = self.forget(&mut shard, hash, key);
        self.start_load(&mut shard, hash, key)
    }

    #[inline]
    fn start_load<Q>(&self, shard: &mut Shard<K, V, E>, hash: KeyHash, key: &Q) -> Load<V, E>
    where
        Q: ToOwned<Owned = K> + ?Sized,
    {
        let deadline = self.clock.after(self.options.timeout);
        let (_, traffic) = shard.read();
        traffic.counts.misses += 1;
        Load::Lead(traffic.flights.start(hash, key.to_owned(), deadline, false), deadline)
    }

    fn start_refresh<Q>(&self, shard: &mut Shard<K, V, E>, hash: KeyHash, key: &Q) -> (Ticket, Tick)
    where
        Q: ToOwned<Owned = K> + ?Sized,
    {
        let deadline = self.clock.after(self.options.timeout);
        let (_, traffic) = shard.read();
        traffic.counts.refreshes += 1;
        (traffic.flights.start(hash, key.to_owned(), deadline, true), deadline)
    }

    /// Counts a hit, or moves an entry that has expired to `expired`.
    #[inline]
    fn look_up<Q>(
        &self,
        shard: &mut Shard<K, V, E>,
        hash: KeyHash,
        key: &Q,
        expired: &mut Option<Removed<K, V>>,
    ) -> Found<V>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let (store, traffic) = shard.read();
        let Some((id, entry)) = store.find(hash.fingerprint(), key) else { return Found::Nothing };
        let is_due = self.clock.has_reached(entry.due);
        if is_due && (store.expiry(id) == entry.due || self.clock.has_reached(store.expiry(id))) {
            traffic.counts.expired += 1;
            *expired = Some(self.remove(shard, id));
            return Found::Nothing;
        }
        let value = entry.read();
        traffic.counts.hits += 1;
        if is_due {
            return Found::Aging(value, id);
        }
        shard.note_read();
        Found::Fresh(value)
    }
}
