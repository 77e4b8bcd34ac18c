//! Storing and removing entries, within the one bound that all shards share.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use flow_core::internal::sync::atomic::Ordering::Relaxed;
use flow_core::internal::{Id, is_forever};

use super::{Cache, Shard};
use crate::clock::Tick;
use crate::hash::KeyHash;
use crate::leftover::Leftover;
use crate::store::{Removed, Term, removed};
use crate::{Failure, Key, Value};

/// How long a value that is about to be stored may stay.
#[derive(Clone, Copy)]
pub(super) struct Lease {
    /// `Tick::EARLIEST` if nothing needed the clock.
    now: Tick,
    pub(super) lifetime: Duration,
    term: Term,
}

/// Where a value will go. It must be used, with [`Cache::put`], before the lock is released.
pub(super) enum Room {
    /// In place of the key's old value.
    Replacing(Id),
    /// The cache was not full, and has counted it.
    Spare,
    Evicting,
}

impl<K: Key, V: Value, E: Failure> Cache<K, V, E> {
    pub(crate) fn insert(self: &Arc<Self>, key: K, value: V) {
        let lifetime = self.options.ttl_for.as_ref().map(|ttl| (ttl.lifetime)(&key, &value));
        let Some(lease) = self.lease(lifetime) else {
            self.invalidate(&key);
            return drop(removed(key, value));
        };
        let hash = self.hash(&key);
        loop {
            let (_stale, _removed);
            let mut shard = self.lock(hash);
            let old = shard.read().0.find(hash.fingerprint(), &key).map(|(id, _)| id);
            let flight = shard.read().1.flights.find(hash, &key).map(|flight| flight.ticket(hash));
            let Some(room) = self.find_room(&mut shard, old) else {
                drop(shard);
                self.evict_elsewhere(lease);
                continue;
            };
            _stale = flight.and_then(|ticket| shard.read().1.flights.invalidate(ticket));
            _removed = self.put(&mut shard, room, hash, (key, value), lease);
            break;
        }
        self.ensure_sweep(lease.lifetime);
    }

    pub(crate) fn invalidate<Q>(&self, key: &Q)
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let hash = self.hash(key);
        let _forgotten;
        let mut shard = self.lock(hash);
        _forgotten = self.forget(&mut shard, hash, key);
    }

    /// Removes the entry of `key`, and makes its flight stale.
    pub(super) fn forget<Q>(
        &self,
        shard: &mut Shard<K, V, E>,
        hash: KeyHash,
        key: &Q,
    ) -> (Option<Leftover<K>>, Option<Removed<K, V>>)
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let (store, traffic) = shard.read();
        let entry = store.find(hash.fingerprint(), key).map(|(id, _)| id);
        let flight = traffic.flights.find(hash, key).map(|flight| flight.ticket(hash));
        let stale = flight.and_then(|ticket| traffic.flights.invalidate(ticket));
        (stale, entry.map(|id| self.remove(shard, id)))
    }
}

impl<K, V, E> Cache<K, V, E> {
    /// `None` if the value is not to be kept. `own_lifetime` is what `ttl_for` said of it.
    #[inline]
    pub(super) fn lease(&self, own_lifetime: Option<Duration>) -> Option<Lease> {
        let (ttl, refresh_after) = (self.options.ttl, self.options.refresh_after);
        let lifetime = own_lifetime.map_or(ttl, |own| own.min(ttl));
        if self.capacity == 0 || lifetime.is_zero() {
            return None;
        }
        let is_timeless = is_forever(lifetime) && is_forever(refresh_after);
        let now = if is_timeless { Tick::EARLIEST } else { self.clock.now() };
        let term = Term { refresh: now.after(refresh_after), expiry: now.after(lifetime) };
        Some(Lease { now, lifetime, term })
    }

    /// `None` if the cache is full and this shard has nothing to evict.
    #[inline]
    pub(super) fn find_room(&self, shard: &mut Shard<K, V, E>, old: Option<Id>) -> Option<Room> {
        if let Some(id) = old {
            return Some(Room::Replacing(id));
        }
        let one_more = |len| (len < self.capacity).then(|| len + 1);
        if self.len.try_update(Relaxed, Relaxed, one_more).is_ok() {
            return Some(Room::Spare);
        }
        (shard.read().0.len() > 0).then_some(Room::Evicting)
    }

    #[inline(always)]
    pub(super) fn put(
        &self,
        shard: &mut Shard<K, V, E>,
        room: Room,
        hash: KeyHash,
        pair: (K, V),
        lease: Lease,
    ) -> Option<Removed<K, V>> {
        let evicted = match room {
            Room::Replacing(id) => return Some(shard.write().0.replace(id, pair, lease.term)),
            Room::Spare => None,
            Room::Evicting => Some(self.evict(shard, lease)),
        };
        shard.write().0.add(self.options.eviction, hash.fingerprint(), pair, lease.term);
        evicted
    }

    /// Leaves `len` as it is, for the entry that takes the place.
    #[inline(always)]
    fn evict(&self, shard: &mut Shard<K, V, E>, newcomer: Lease) -> Removed<K, V> {
        let (store, traffic) = shard.write();
        let victim = store.victim(self.options.eviction);
        match store.expiry(victim) <= newcomer.now {
            true => traffic.counts.expired += 1,
            false => traffic.counts.evicted += 1,
        }
        store.remove(victim)
    }

    /// Makes room for a key whose own shard is empty, if the cache is still full.
    #[cold]
    pub(super) fn evict_elsewhere(&self, newcomer: Lease) {
        let sizes = self.each_shard().map(|mut shard| shard.read().0.len());
        let fullest = sizes.enumerate().max_by_key(|&(_, len)| len).map_or(0, |(index, _)| index);
        let _evicted;
        let mut shard = self.shards.lock(fullest);
        let one_less = |len| (len == self.capacity).then(|| len - 1);
        if shard.read().0.len() > 0 && self.len.try_update(Relaxed, Relaxed, one_less).is_ok() {
            _evicted = self.evict(&mut shard, newcomer);
        }
    }

    pub(super) fn remove(&self, shard: &mut Shard<K, V, E>, id: Id) -> Removed<K, V> {
        self.len.fetch_sub(1, Relaxed);
        let (store, _) = shard.write();
        let removed = store.remove(id);
        store.trim();
        removed
    }

    /// Holds every lock at once, or a load that began in a cleared shard could build its value
    /// from an old one in the next. The entries are dropped afterwards.
    pub(crate) fn clear(&self) {
        let mut leftovers = Vec::with_capacity(self.shard_count());
        let mut shards: Vec<_> = self.each_shard().collect();
        for shard in &mut shards {
            let (store, traffic) = shard.write();
            leftovers.push((std::mem::take(store), traffic.flights.invalidate_all()));
        }
        self.len.store(0, Relaxed);
    }

    /// Frees what has expired in the next `places` of a shard, and says whether it is done.
    pub(crate) fn sweep_step(&self, index: usize, now: Tick, places: usize) -> bool {
        let mut expired = Vec::new();
        let _emptied;
        let mut shard = self.shards.lock(index);
        if shard.read().0.first_expiry() > now {
            return true;
        }
        let (store, traffic) = shard.write();
        let is_done = store.sweep(now, places, &mut expired);
        traffic.counts.expired += expired.len() as u64;
        self.len.fetch_sub(expired.len(), Relaxed);
        if store.len() == 0 {
            // The allocator may take milliseconds to give a large one back.
            _emptied = std::mem::take(store);
            return true;
        }
        is_done
    }
}
