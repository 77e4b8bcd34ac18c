//! How a call begins: with a hit, by joining a flight, or by starting one.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;
use std::task::Waker;

use flow_core::internal::Id;

use super::{Cache, Shard};
use crate::caller::Caller;
use crate::clock::Tick;
use crate::flights::Ticket;
use crate::hash::KeyHash;
use crate::store::Removed;
use crate::{Failure, Key, Value};

/// A refresh that has its flight, and needs a task to lead it.
pub(crate) type Refresh = Option<(Ticket, Tick)>;

/// What a look at an entry finds.
enum Found<K, V> {
    Fresh(V),
    /// Alive, and due for a refresh.
    Aging(V),
    Expired(Removed<K, V>),
}

impl<K: Key, V: Value, E: Failure> Cache<K, V, E> {
    #[inline]
    pub(crate) fn get<Q>(self: &Arc<Self>, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let hash = self.hash(key);
        self.hit_without_lock(hash, key).or_else(|| self.get_under_lock(hash, key))
    }

    /// Gives a hit, or else gives `caller` a role. A caller who can run a refresh passes a place
    /// for one.
    #[inline]
    pub(crate) fn begin<Q>(
        self: &Arc<Self>,
        key: &Q,
        caller: &mut Caller<K, V, E>,
        waker: &Waker,
        refresh: Option<&mut Refresh>,
    ) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let hash = self.hash(key);
        self.hit_without_lock(hash, key)
            .or_else(|| self.begin_under_lock(hash, key, caller, waker, refresh))
    }

    /// Drops the entry and the flight of `key`, and has `caller` lead a new flight, in one step.
    pub(crate) fn begin_afresh<Q>(&self, key: &Q, caller: &mut Caller<K, V, E>)
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let hash = self.hash(key);
        let _forgotten;
        let mut shard = self.lock(hash);
        _forgotten = self.forget(&mut shard, hash, key);
        self.start_load(&mut shard, hash, key.to_owned(), caller);
    }

    #[inline]
    fn hit_without_lock<Q>(self: &Arc<Self>, hash: KeyHash, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let shard = self.shards.open(hash.shard())?;
        // An entry in its last moments is left to the exact time, under the lock.
        let mut now = Tick::EARLIEST;
        if self.entries_age {
            self.revive_sweep();
            now = self.clock.now_or_just_after();
        }
        shard.find(|store| {
            let (_, entry) = store.find(hash.fingerprint(), key)?;
            (now < entry.due).then(|| entry.read())
        })
    }

    #[inline(never)]
    fn get_under_lock<Q>(self: &Arc<Self>, hash: KeyHash, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        self.revive_sweep();
        let _expired;
        let mut shard = self.lock(hash);
        if let Some((id, _)) = shard.read().0.find(hash.fingerprint(), key) {
            match self.look_at(&mut shard, id) {
                Found::Fresh(value) | Found::Aging(value) => return Some(value),
                Found::Expired(entry) => _expired = entry,
            }
        }
        shard.read().1.counts.misses += 1;
        None
    }

    #[inline(never)]
    fn begin_under_lock<Q>(
        self: &Arc<Self>,
        hash: KeyHash,
        key: &Q,
        caller: &mut Caller<K, V, E>,
        waker: &Waker,
        refresh: Option<&mut Refresh>,
    ) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.revive_sweep();
        loop {
            let (_expired, mut aging);
            let mut shard = self.lock(hash);
            if let Some((id, _)) = shard.read().0.find(hash.fingerprint(), key) {
                match self.look_at(&mut shard, id) {
                    Found::Fresh(value) => return Some(value),
                    Found::Expired(entry) => _expired = entry,
                    Found::Aging(value) => {
                        // Should the key's `Eq` or `Clone` panic, this drops after the lock.
                        aging = Some(value);
                        if let Some(refresh) = refresh {
                            *refresh = self.start_refresh(&mut shard, hash, key, id);
                        }
                        return aging.take();
                    }
                }
            }
            let (_, traffic) = shard.read();
            let Some(flight) = traffic.flights.find(hash, key) else {
                self.start_load(&mut shard, hash, key.to_owned(), caller);
                return None;
            };
            let ticket = flight.ticket(hash);
            if !self.is_overdue(flight) {
                traffic.counts.joined += 1;
                caller.join(flight, ticket, waker);
                return None;
            }
            // Its leader is not being polled. This caller came too late to share its failure.
            drop(shard);
            self.time_out_if_overdue(ticket);
        }
    }

    /// Counts a hit, or removes the entry if it has expired.
    #[inline]
    fn look_at(&self, shard: &mut Shard<K, V, E>, id: Id) -> Found<K, V> {
        let (store, traffic) = shard.read();
        let now = if self.entries_age { self.clock.now() } else { Tick::EARLIEST };
        if now >= store.expiry(id) {
            traffic.counts.expired += 1;
            return Found::Expired(self.remove(shard, id));
        }
        let entry = store.entry(id);
        let value = entry.read();
        traffic.counts.hits += 1;
        if now >= entry.due {
            return Found::Aging(value);
        }
        shard.note_read();
        Found::Fresh(value)
    }

    #[inline(always)]
    fn start_load(
        &self,
        shard: &mut Shard<K, V, E>,
        hash: KeyHash,
        key: K,
        caller: &mut Caller<K, V, E>,
    ) {
        let deadline = self.clock.after(self.options.timeout);
        let (_, traffic) = shard.read();
        traffic.counts.misses += 1;
        caller.lead(traffic.flights.start(hash, key, deadline, false), deadline);
    }

    /// Starts none if one is under way. Either way, later readers take the fast path again.
    #[cold]
    fn start_refresh<Q>(
        &self,
        shard: &mut Shard<K, V, E>,
        hash: KeyHash,
        key: &Q,
        id: Id,
    ) -> Refresh
    where
        K: Borrow<Q>,
        Q: Eq + ToOwned<Owned = K> + ?Sized,
    {
        let now = self.clock.now();
        let (store, traffic) = shard.write();
        store.put_off_refresh(id, now.after(self.options.refresh_after));
        if traffic.flights.find(hash, key).is_some() {
            return None;
        }
        let deadline = now.after(self.options.timeout);
        let ticket = traffic.flights.start(hash, key.to_owned(), deadline, true);
        traffic.counts.refreshes += 1;
        Some((ticket, deadline))
    }
}
