//! Which entry leaves a full shard.
//!
//! Frequency is S3-FIFO: a newcomer waits in a short probation queue, and joins the main queue
//! only if it is read there, or was dropped from there lately. The main queue gives an entry one
//! more round for each read. Fifo is the main queue alone, with no rounds.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use flow_core::internal::{Arena, Id, List};

use crate::hash::Fingerprint;
use crate::store::Entry;

// These three trade a steady load, which wants a long memory and a strict probation, against one
// whose keys change. The benchmarks' hit rates show the effect of a change.
/// Probation holds one entry in this many.
const PROBATION_SHARE: usize = 64;
const GHOSTS_PERCENT: usize = 60;
const MAX_READS: u8 = 4;

/// Bounds the time that one eviction holds the lock, when nearly every entry has been read.
const MAX_SPARED: usize = 1024;

/// Which entry makes way when the cache is full.
///
/// ```
/// use flow_dedup::{Dedup, Eviction};
///
/// let pages: Dedup<u32, u32, String> =
///     Dedup::builder().max_size(100).eviction(Eviction::Frequency).build()?;
/// pages.insert(0, 0);
/// pages.get(&0);
/// (1..200).for_each(|page| pages.insert(page, page));
/// assert_eq!(pages.get(&0), Some(0), "it was read, so it outlasts a scan");
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Eviction {
    /// The entry that was stored longest ago, however often it is read.
    #[default]
    Fifo,
    /// An entry that is seldom read. Popular keys outlast scans and one-off reads.
    Frequency,
}

/// What the policy knows of one entry.
pub(crate) struct Standing {
    /// Readers race to count, and may lose a count to each other.
    reads: AtomicU8,
    on_probation: bool,
}

impl Standing {
    /// Writes nothing for a key that is hot, so its readers do not contend.
    #[inline]
    pub(crate) fn note_read(&self) {
        let reads = self.reads.load(Relaxed);
        if reads < MAX_READS {
            self.reads.store(reads + 1, Relaxed);
        }
    }
}

type Entries<K, V> = Arena<Entry<K, V>>;

/// The order in which a shard's entries leave.
#[derive(Default)]
pub(crate) struct Queues {
    main: List,
    probation: List,
    probation_len: usize,
    ghosts: Ghosts,
}

impl Queues {
    /// The standing of a newcomer.
    #[inline]
    pub(crate) fn admit(&mut self, policy: Eviction, fingerprint: Fingerprint) -> Standing {
        let (reads, on_probation) = match policy {
            // With a full count, reads never write.
            Eviction::Fifo => (MAX_READS, false),
            Eviction::Frequency => (0, !self.ghosts.forget(fingerprint)),
        };
        Standing { reads: AtomicU8::new(reads), on_probation }
    }

    #[inline]
    pub(crate) fn link<K, V>(&mut self, entries: &mut Entries<K, V>, id: Id) {
        let on_probation = entries[id].standing.on_probation;
        self.probation_len += usize::from(on_probation);
        entries.link_before(self.queue(on_probation), None, id);
    }

    #[inline]
    pub(crate) fn unlink<K, V>(&mut self, entries: &mut Entries<K, V>, id: Id) {
        let on_probation = entries[id].standing.on_probation;
        self.probation_len -= usize::from(on_probation);
        entries.unlink(self.queue(on_probation), id);
    }

    /// A key that leaves while in use, by expiry or invalidation, skips probation on its return.
    #[inline]
    pub(crate) fn note_departure(&mut self, fingerprint: Fingerprint, standing: Standing) {
        if standing.reads.into_inner() > 0 {
            self.ghosts.remember(fingerprint);
        }
    }

    #[inline]
    fn queue(&mut self, on_probation: bool) -> &mut List {
        if on_probation { &mut self.probation } else { &mut self.main }
    }

    /// The entry to evict from a shard that is not empty.
    #[inline]
    pub(crate) fn victim<K, V>(&mut self, policy: Eviction, entries: &mut Entries<K, V>) -> Id {
        match policy {
            Eviction::Fifo => self.main.front().expect("the shard is not empty"),
            Eviction::Frequency => self.seldom_read(entries),
        }
    }

    fn seldom_read<K, V>(&mut self, entries: &mut Entries<K, V>) -> Id {
        let held = entries.len();
        let mut spared = 0;
        loop {
            let from_probation = self.probation_len > held / PROBATION_SHARE;
            let id = self.queue(from_probation).front().expect("the shard is not empty");
            let reads = *entries[id].standing.reads.get_mut();
            if reads == 0 || spared == MAX_SPARED {
                if from_probation {
                    self.ghosts.resize_for(held);
                    self.ghosts.remember(entries[id].fingerprint);
                }
                return id;
            }
            self.unlink(entries, id);
            entries[id].standing =
                Standing { reads: AtomicU8::new(reads - 1), on_probation: false };
            self.link(entries, id);
            spared += 1;
        }
    }

    pub(crate) fn assert_invariants<K, V>(&self, entries: &Entries<K, V>) {
        let count = |queue, on_probation| {
            let belongs = |entry: &&Entry<K, V>| entry.standing.on_probation == on_probation;
            entries.iter(queue).inspect(|entry| assert!(belongs(entry))).count()
        };
        assert_eq!(count(&self.probation, true), self.probation_len);
        assert_eq!(count(&self.main, false), entries.len() - self.probation_len);
    }
}

/// Keys that left lately. Each has one place, where a later one overwrites it. There are no places
/// until Frequency first evicts.
#[derive(Default)]
struct Ghosts(Box<[u32]>);

impl Ghosts {
    fn resize_for(&mut self, held: usize) {
        let wanted = held * GHOSTS_PERCENT / 100 + 1;
        // A shard that has changed much in size starts again.
        if self.0.len().abs_diff(wanted) > wanted / 4 {
            self.0 = vec![0; wanted].into();
        }
    }

    #[inline]
    fn remember(&mut self, fingerprint: Fingerprint) {
        if let Some(ghost) = self.0.get_mut(self.place(fingerprint)) {
            *ghost = fingerprint.0;
        }
    }

    /// Whether it was there.
    #[inline]
    fn forget(&mut self, fingerprint: Fingerprint) -> bool {
        let ghost = self.0.get_mut(self.place(fingerprint));
        ghost.filter(|ghost| **ghost == fingerprint.0).map(std::mem::take).is_some()
    }

    #[inline]
    fn place(&self, fingerprint: Fingerprint) -> usize {
        ((u64::from(fingerprint.0) * self.0.len() as u64) >> 32) as usize
    }
}
