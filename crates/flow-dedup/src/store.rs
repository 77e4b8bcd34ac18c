//! One shard's entries. It takes no lock and reads no clock, and runs no user's code but `Eq`,
//! in [`Store::find`].

use std::borrow::Borrow;

use flow_core::internal::{Arena, Id};
use hashbrown::HashTable;

use crate::clock::Tick;
use crate::eviction::{Eviction, Queues, Standing};
use crate::hash::Fingerprint;
use crate::leftover::Leftover;

/// A shard that empties frees its memory, unless it never held more than this.
const KEPT_PLACES: usize = 2;

pub(crate) struct Entry<K, V> {
    key: K,
    value: V,
    /// Until then a read need only clone the value. It is the expiry, or a refresh before it.
    pub(crate) due: Tick,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) standing: Standing,
}

impl<K, V> Entry<K, V> {
    #[inline]
    pub(crate) fn read(&self) -> V
    where
        V: Clone,
    {
        self.standing.note_read();
        self.value.clone()
    }
}

/// When a value is to be refreshed, and when it expires.
#[derive(Clone, Copy)]
pub(crate) struct Term {
    pub(crate) refresh: Tick,
    pub(crate) expiry: Tick,
}

pub(crate) type Removed<K, V> = (Leftover<K>, Leftover<V>);

pub(crate) struct Store<K, V> {
    index: HashTable<Id>,
    entries: Arena<Entry<K, V>>,
    queues: Queues,
    /// By place, the expiries that are later than `due`. Empty without `refresh_after`.
    late_expiries: Vec<Tick>,
    /// No entry expires before this.
    first_expiry: Tick,
    /// The sweep's pass is kept here, so that one task can finish what another began.
    pass: Pass,
}

#[derive(Default)]
struct Pass {
    next_place: usize,
    /// Of the entries that it has passed, and those stored since it began.
    first_expiry: Tick,
}

impl<K, V> Default for Store<K, V> {
    fn default() -> Self {
        Self {
            index: HashTable::new(),
            entries: Arena::default(),
            queues: Queues::default(),
            late_expiries: Vec::new(),
            first_expiry: Tick::NEVER,
            pass: Pass::default(),
        }
    }
}

impl<K, V> Store<K, V> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn first_expiry(&self) -> Tick {
        self.first_expiry
    }

    #[inline]
    pub(crate) fn find<Q>(&self, fingerprint: Fingerprint, key: &Q) -> Option<(Id, &Entry<K, V>)>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let mut found = None;
        self.index.find(fingerprint.table_hash(), |&id| {
            let entry = &self.entries[id];
            found = Some((id, entry));
            entry.key.borrow() == key
        })?;
        found
    }

    #[inline]
    pub(crate) fn entry(&self, id: Id) -> &Entry<K, V> {
        &self.entries[id]
    }

    #[inline]
    pub(crate) fn expiry(&self, id: Id) -> Tick {
        let due = self.entries[id].due;
        self.late_expiries.get(id.place()).map_or(due, |&late| late.max(due))
    }

    /// Adds a key that is absent.
    #[inline(always)]
    pub(crate) fn add(
        &mut self,
        policy: Eviction,
        fingerprint: Fingerprint,
        (key, value): (K, V),
        term: Term,
    ) {
        let standing = self.queues.admit(policy, fingerprint);
        self.entries.reserve_sparingly();
        let id = self.entries.insert(Entry { key, value, due: Tick::NEVER, fingerprint, standing });
        self.queues.link(&mut self.entries, id);
        let hash_of = |&id: &Id| self.entries[id].fingerprint.table_hash();
        self.index.insert_unique(fingerprint.table_hash(), id, hash_of);
        self.set_term(id, term);
    }

    /// The entry becomes the newest of its queue, and keeps its standing.
    pub(crate) fn replace(&mut self, id: Id, (key, value): (K, V), term: Term) -> Removed<K, V> {
        self.queues.unlink(&mut self.entries, id);
        self.queues.link(&mut self.entries, id);
        self.set_term(id, term);
        let entry = &mut self.entries[id];
        removed(std::mem::replace(&mut entry.key, key), std::mem::replace(&mut entry.value, value))
    }

    pub(crate) fn put_off_refresh(&mut self, id: Id, refresh: Tick) {
        self.set_term(id, Term { refresh, expiry: self.expiry(id) });
    }

    #[inline]
    fn set_term(&mut self, id: Id, Term { refresh, expiry }: Term) {
        self.entries[id].due = refresh.min(expiry);
        if refresh < expiry && self.late_expiries.len() <= id.place() {
            self.late_expiries.resize(self.entries.places(), Tick::EARLIEST);
        }
        if let Some(late) = self.late_expiries.get_mut(id.place()) {
            *late = expiry;
        }
        if expiry < self.pass.first_expiry {
            self.pass.first_expiry = expiry;
            self.first_expiry = self.first_expiry.min(expiry);
        }
    }

    /// The entry that should make way, in a store that is not empty.
    #[inline]
    pub(crate) fn victim(&mut self, policy: Eviction) -> Id {
        self.queues.victim(policy, &mut self.entries)
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, id: Id) -> Removed<K, V> {
        self.queues.unlink(&mut self.entries, id);
        let Entry { key, value, fingerprint, standing, .. } = self.entries.remove(id);
        self.queues.note_departure(fingerprint, standing);
        let indexed = self.index.find_entry(fingerprint.table_hash(), |&other| other == id);
        indexed.expect("every entry is indexed").remove();
        removed(key, value)
    }

    /// Gives back the memory of a store that has emptied.
    pub(crate) fn trim(&mut self) {
        if !self.entries.is_empty() {
            return;
        }
        if self.entries.places() > KEPT_PLACES {
            *self = Self::default();
        }
        (self.first_expiry, self.pass) = (Tick::NEVER, Pass::default());
    }

    /// Looks at the next `places` for expired entries, and says whether that ended the pass.
    pub(crate) fn sweep(&mut self, now: Tick, places: usize, out: &mut Vec<Removed<K, V>>) -> bool {
        let start = self.pass.next_place;
        if start == 0 {
            self.pass.first_expiry = Tick::NEVER;
        }
        self.pass.next_place += places;
        for place in start..self.pass.next_place.min(self.entries.places()) {
            let Some(id) = self.entries.id_at(place) else { continue };
            match self.expiry(id) {
                expiry if expiry <= now => out.push(self.remove(id)),
                expiry => self.pass.first_expiry = self.pass.first_expiry.min(expiry),
            }
        }
        let is_over = self.pass.next_place >= self.entries.places();
        if is_over {
            (self.first_expiry, self.pass.next_place) = (self.pass.first_expiry, 0);
        }
        is_over
    }

    fn ids(&self) -> impl Iterator<Item = Id> {
        (0..self.entries.places()).filter_map(|place| self.entries.id_at(place))
    }

    pub(crate) fn assert_invariants(&self)
    where
        K: Eq,
    {
        assert_eq!(self.index.len(), self.entries.len());
        assert!(self.first_expiry <= self.pass.first_expiry);
        self.queues.assert_invariants(&self.entries);
        for id in self.ids() {
            let entry = &self.entries[id];
            assert_eq!(self.find(entry.fingerprint, &entry.key).map(|(id, _)| id), Some(id));
            assert!(self.first_expiry <= self.expiry(id), "the sweep would miss an entry");
        }
    }
}

impl<K, V> Drop for Store<K, V> {
    /// One at a time, since a second panic while the first unwinds would abort.
    fn drop(&mut self) {
        if std::mem::needs_drop::<(K, V)>() {
            for place in 0..self.entries.places() {
                let entry = self.entries.id_at(place).map(|id| self.entries.remove(id));
                drop(entry.map(|entry| removed(entry.key, entry.value)));
            }
        }
    }
}

#[inline]
pub(crate) fn removed<K, V>(key: K, value: V) -> Removed<K, V> {
    (Leftover(Some(key)), Leftover(Some(value)))
}
