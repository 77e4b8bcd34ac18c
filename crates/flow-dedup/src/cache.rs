//! What the handles and the background tasks share, and each change that is made under a lock.
//!
//! A key's entry and its flight are in the same shard, so a load ends and is stored in one step,
//! which an invalidation either precedes or follows. That is all there is to "no stale write".
//!
//! Under a lock, a user's `Eq` and `Clone` run only where a panic would leave the shard whole.
//! Whatever must be dropped or woken is declared before the guard, and so goes after it.
//!
//! `inline(always)` marks the steps of a miss, whose small arguments would otherwise stall the
//! processor on their way through memory.

mod finish;
mod read;
mod write;

use std::hash::{BuildHasher, Hash};

use flow_core::CancelToken;
use flow_core::internal::sync::CachePadded;
use flow_core::internal::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use flow_core::internal::{Host, ShardGuard, Shards};
// Loom replays each execution, so a key must keep its shard.
#[cfg(loom)]
use foldhash::fast::FixedState as RandomState;
#[cfg(not(loom))]
use foldhash::fast::RandomState;

use crate::Stats;
use crate::clock::Clock;
use crate::events::Events;
use crate::flights::Flights;
use crate::hash::KeyHash;
use crate::options::Options;
use crate::store::Store;
use crate::sweep::Sweep;

/// A cache up to this size has one shard, and so evicts in exact order. Loom's models are tiny.
const EXACT_UP_TO: usize = if cfg!(loom) { 1 } else { 1024 };
/// Smaller shards would differ too much in size, and so in how long they keep an entry.
const MIN_SHARD_SIZE: usize = if cfg!(loom) { 1 } else { 256 };
/// Hits do not contend, so this many are enough, and an empty cache stays small.
const MAX_SHARDS: usize = if cfg!(loom) { 2 } else { 16 };

pub(crate) struct Cache<K, V, E> {
    shards: Shards<Store<K, V>, Traffic<K, V, E>>,
    hasher: RandomState,
    /// `max_size`, or zero if nothing is kept.
    capacity: usize,
    /// Whether reads need the clock.
    entries_age: bool,
    /// The entries of all shards. It changes under the lock of the shard that gains or loses one.
    len: CachePadded<AtomicUsize>,
    pub(crate) options: Options<K, V>,
    pub(crate) clock: Clock,
    pub(crate) sweep: Sweep,
    pub(crate) events: Events,
    /// Cancelled when the last handle drops, which ends the background tasks.
    pub(crate) closed: CancelToken,
}

/// The part of a shard that a hit does not look at.
pub(crate) struct Traffic<K, V, E> {
    pub(crate) flights: Flights<K, V, E>,
    counts: Stats,
}

impl<K, V, E> Default for Traffic<K, V, E> {
    fn default() -> Self {
        Self { flights: Flights::default(), counts: Stats::default() }
    }
}

pub(crate) type Shard<'a, K, V, E> = ShardGuard<'a, Store<K, V>, Traffic<K, V, E>>;

impl<K, V, E> Cache<K, V, E> {
    pub(crate) fn new(options: Options<K, V>, host: Option<Host>) -> Self {
        let capacity = if options.keeps_nothing().is_some() { 0 } else { options.max_size };
        let shards = match capacity {
            0 => MAX_SHARDS,
            1..=EXACT_UP_TO => 1,
            _ => MAX_SHARDS.min(1 << (capacity / MIN_SHARD_SIZE).ilog2()),
        };
        Self {
            shards: Shards::new(shards),
            hasher: RandomState::default(),
            capacity,
            entries_age: options.entries_age().is_some(),
            len: CachePadded::default(),
            options,
            clock: Clock::new(host),
            sweep: Sweep::default(),
            events: Events::default(),
            closed: CancelToken::new(),
        }
    }

    #[inline]
    fn hash<Q: Hash + ?Sized>(&self, key: &Q) -> KeyHash {
        KeyHash(self.hasher.hash_one(key))
    }

    #[inline]
    pub(crate) fn lock(&self, hash: KeyHash) -> Shard<'_, K, V, E> {
        self.shards.lock(hash.shard())
    }

    pub(crate) fn shard_count(&self) -> usize {
        self.shards.count()
    }

    /// Locks each shard as it is reached.
    pub(crate) fn each_shard(&self) -> impl Iterator<Item = Shard<'_, K, V, E>> {
        (0..self.shards.count()).map(|index| self.shards.lock(index))
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub(crate) fn stats(&self) -> Stats {
        let unlocked = Stats { hits: self.shards.finds(), ..Stats::default() };
        self.each_shard().fold(unlocked, |sum, mut shard| {
            let (_, traffic) = shard.read();
            sum.plus(Stats { in_flight: traffic.flights.len() as u64, ..traffic.counts })
        })
    }

    pub(crate) fn assert_invariants(&self)
    where
        K: Hash + Eq,
    {
        let mut shards: Vec<_> = self.each_shard().collect();
        let mut entries = 0;
        for shard in &mut shards {
            let (store, traffic) = shard.read();
            store.assert_invariants();
            entries += store.len();
            for flight in traffic.flights.iter() {
                assert!(flight.is_led || flight.is_awaited(), "a flight was left behind");
                let Some(key) = &flight.key.0 else { continue };
                let rivals =
                    traffic.flights.iter().filter(|other| other.key.0.as_ref() == Some(key));
                assert_eq!(rivals.count(), 1, "a key has two flights");
                let entry = store.find(self.hash(key).fingerprint(), key);
                assert!(flight.is_refresh || entry.is_none(), "a load runs beside its entry");
            }
        }
        assert_eq!(entries, self.len());
        assert!(entries <= self.capacity);
    }
}
