use std::time::Instant;

use flow_core::internal::{Arena, Id, List};
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::{Keying, NextBatch, Store, Taken, TakenFrom};
use crate::batch::discard_each;
use crate::callbacks::{Fault, Value};
use crate::options::Options;
use crate::receipt::{Claim, Receipt};
use crate::seat::{Seat, Usher};
use crate::state::{Load, Room};

/// An idle table of this many entries is about 2 KiB.
const ENTRIES_KEPT_WHEN_IDLE: usize = 128;

/// Rows that can still be merged into, weighed or shed, and so live under the lock.
///
/// Each batch in flight has a lane, where the later rows of its keys wait for it to land. All
/// other rows are ready. Every list is in the order of admission.
pub(crate) struct Rows<T, R, E, K: Keying<T>> {
    rows: Arena<Row<T, R, E, K::Key>>,
    ready: List,
    ready_load: Load,
    /// Of the ready rows and those in lanes.
    load: Load,
    lanes: Arena<List>,
    open_lanes: List,
    /// The newest row of each key, with the key's hash.
    newest: HashTable<(u64, Id)>,
    /// The lane of each key in flight. A hash stands for its key: if two keys share all 64
    /// bits, one merely waits for the other.
    in_flight: HashTable<(u64, Id)>,
    usher: Usher<R, E>,
    admitted: u64,
    max_batch: Load,
    /// A weight cap can keep two rows of one key apart.
    keys_can_repeat: bool,
    last_batch: usize,
}

pub(crate) struct Row<T, R, E, Key> {
    pub item: T,
    pub key: Key,
    pub since: Instant,
    pub stub: Stub<R, E>,
    lane: Option<Id>,
}

/// What is needed to settle a row once its item has gone to the sink.
pub(crate) struct Stub<R, E> {
    pub number: u64,
    pub weight: usize,
    pub seat: Option<Seat<R, E>>,
    hash: u64,
}

impl<T, R, E, K: Keying<T>> Rows<T, R, E, K> {
    pub(crate) fn new(options: &Options) -> Self {
        Self {
            rows: Arena::default(),
            ready: List::default(),
            ready_load: Load::default(),
            load: Load::default(),
            lanes: Arena::default(),
            open_lanes: List::default(),
            newest: HashTable::new(),
            in_flight: HashTable::new(),
            usher: Usher::new(),
            admitted: 0,
            max_batch: Load { rows: options.max_buffer, weight: options.max_batch_weight },
            keys_can_repeat: options.max_item_weight() < usize::MAX,
            last_batch: 0,
        }
    }

    /// The room that shedding every row here would free.
    pub(crate) fn load(&self) -> Load {
        self.load
    }

    /// The row that an item of this key would merge into.
    #[inline]
    pub(crate) fn find(&self, keying: &K, hash: u64, key: &K::Key, item: &T) -> Option<Id> {
        let found = self.newest.find(hash, |&(their_hash, id)| {
            their_hash == hash
                && keying.is_same((&self.rows[id].key, &self.rows[id].item), (key, item))
        });
        found.map(|&(_, id)| id)
    }

    #[inline]
    pub(crate) fn row(&mut self, id: Id) -> &mut Row<T, R, E, K::Key> {
        &mut self.rows[id]
    }

    pub(crate) fn receipt(&mut self, id: Id) -> Receipt<R, E> {
        let seat = self.rows[id].stub.seat.get_or_insert_with(|| self.usher.next_seat());
        Receipt(Claim::Row(seat.wait()))
    }

    pub(crate) fn reweigh(&mut self, id: Id, weight: usize) {
        let row = &mut self.rows[id];
        let old_weight = std::mem::replace(&mut row.stub.weight, weight);
        self.load.weight = self.load.weight - old_weight + weight;
        if row.lane.is_none() {
            self.ready_load.weight = self.ready_load.weight - old_weight + weight;
        }
    }

    /// Adds a row, behind `older` if its key has one that it could not merge into.
    pub(crate) fn push(
        &mut self,
        (item, key, hash): (T, K::Key, u64),
        weight: usize,
        since: Instant,
        older: Option<Id>,
    ) -> Id {
        if self.rows.is_empty() {
            self.rows.reserve(self.last_batch);
            self.newest.reserve(if K::COALESCES { self.last_batch } else { 0 }, hash_of);
        }
        let lane = self.in_flight.find(hash, has_hash(hash)).map(|&(_, lane)| lane);
        let stub = Stub { number: self.admitted, weight, seat: None, hash };
        let list = lane.map_or(&mut self.ready, |lane| &mut self.lanes[lane]);
        let id = self.rows.push_back(list, Row { item, key, since, stub, lane });
        self.admitted += 1;
        self.load += Load::row(weight);
        if lane.is_none() {
            self.ready_load += Load::row(weight);
        }
        if let Some(older) = older {
            self.forget(hash, older);
        }
        if K::COALESCES {
            self.newest.insert_unique(hash, (hash, id), hash_of);
        }
        id
    }

    pub(crate) fn oldest_row(&self) -> Option<Id> {
        let lists = self.lanes.iter(&self.open_lanes).chain([&self.ready]);
        lists.filter_map(List::front).min_by_key(|&id| self.rows[id].stub.number)
    }

    #[inline]
    pub(crate) fn remove(&mut self, id: Id) -> Row<T, R, E, K::Key> {
        self.unlink(id);
        let row = self.rows.remove(id);
        self.load -= Load::row(row.stub.weight);
        self.forget(row.stub.hash, id);
        row
    }

    #[inline]
    fn forget(&mut self, hash: u64, id: Id) {
        if let Ok(entry) = self.newest.find_entry(hash, |&(_, newest)| newest == id) {
            entry.remove();
        }
    }

    #[inline]
    fn unlink(&mut self, id: Id) {
        match self.rows[id].lane {
            Some(lane) => self.rows.unlink(&mut self.lanes[lane], id),
            None => {
                self.rows.unlink(&mut self.ready, id);
                self.ready_load -= Load::row(self.rows[id].stub.weight);
            }
        }
    }

    /// Moves a row to a lane, or to the ready rows. Its place is looked for backwards from
    /// `behind`, or from the end.
    fn relocate(&mut self, id: Id, lane: Option<Id>, mut behind: Option<Id>) {
        self.unlink(id);
        let row = &mut self.rows[id];
        row.lane = lane;
        let number = row.stub.number;
        if lane.is_none() {
            self.ready_load += Load::row(row.stub.weight);
        }
        let list = lane.map_or(&mut self.ready, |lane| &mut self.lanes[lane]);
        let mut ahead = behind.map_or(list.back(), |behind| self.rows.previous(behind));
        while let Some(later) = ahead.filter(|&ahead| self.rows[ahead].stub.number > number) {
            (behind, ahead) = (ahead, self.rows.previous(later));
        }
        self.rows.link_before(list, behind, id);
    }

    /// Puts a key in flight with `lane`, or gives the lane in which its row must wait.
    #[inline]
    fn board(&mut self, hash: u64, lane: Id) -> Result<(), Id> {
        if !K::COALESCES {
            return Ok(());
        }
        match self.in_flight.entry(hash, has_hash(hash), hash_of) {
            Entry::Vacant(entry) => _ = entry.insert((hash, lane)),
            Entry::Occupied(entry) if entry.get().1 == lane && !self.keys_can_repeat => {}
            Entry::Occupied(entry) => return Err(entry.get().1),
        }
        Ok(())
    }
}

fn hash_of(&(hash, _): &(u64, Id)) -> u64 {
    hash
}

fn has_hash(hash: u64) -> impl Fn(&(u64, Id)) -> bool {
    move |entry| entry.0 == hash
}

impl<T: Value, R: Value, E: Fault, K: Keying<T>> Store for Rows<T, R, E, K> {
    type Item = T;
    type Output = R;
    type Fault = E;

    #[inline]
    fn admitted(&self) -> u64 {
        self.admitted
    }

    fn oldest(&self) -> Option<Instant> {
        self.oldest_row().map(|id| self.rows[id].since)
    }

    #[inline]
    fn next_batch(&self) -> Option<NextBatch> {
        let first = &self.rows[self.ready.front()?];
        let fills = |load: usize, cap: usize| if load < cap { 0 } else { load / cap };
        let full_batches = fills(self.ready_load.rows, self.max_batch.rows)
            .max(fills(self.ready_load.weight, self.max_batch.weight));
        Some(NextBatch { first_row: first.stub.number, since: first.since, full_batches })
    }

    fn take(&mut self, _: &mut Room) -> Option<(Instant, TakenFrom<Self>)> {
        let expected = self.ready_load.rows.min(self.max_batch.rows);
        let expected = match self.ready_load.weight / self.max_batch.weight {
            0 => expected,
            batches => expected.min(self.ready_load.rows.div_ceil(batches)),
        };
        let (mut items, mut stubs) = (Vec::with_capacity(expected), Vec::with_capacity(expected));
        let mut keys = Vec::with_capacity(expected);
        self.in_flight.reserve(if K::COALESCES { expected } else { 0 }, hash_of);
        self.usher.turn_page();

        let lane = self.lanes.push_back(&mut self.open_lanes, List::default());
        let (mut space, mut since) = (self.max_batch, None);
        while let Some(id) = self.ready.front() {
            let Stub { weight, hash, .. } = self.rows[id].stub;
            if !Load::row(weight).fits_in(space) {
                break;
            }
            if let Err(occupied) = self.board(hash, lane) {
                self.relocate(id, Some(occupied), None);
                continue;
            }
            let row = self.remove(id);
            space -= Load::row(weight);
            since.get_or_insert(row.since);
            items.push(row.item);
            stubs.push(row.stub);
            keys.push(row.key);
        }
        let Some(since) = since else {
            self.land(lane, &[]);
            return None;
        };
        self.last_batch = items.len();
        let discard_keys = Box::new(|| discard_each(keys));
        Some((since, Taken::Rows { lane, items, stubs, discard_keys }))
    }

    fn land(&mut self, lane: Id, stubs: &[Stub<R, E>]) {
        for stub in stubs.iter().filter(|_| K::COALESCES) {
            if let Ok(entry) = self.in_flight.find_entry(stub.hash, has_hash(stub.hash)) {
                entry.remove();
            }
        }
        // Newest first: they came during the flight, so their places are near the end.
        let mut behind = None;
        while let Some(id) = self.lanes[lane].back() {
            self.relocate(id, None, behind.replace(id));
        }
        self.lanes.remove_from(&mut self.open_lanes, lane);
    }

    fn trim(&mut self) {
        self.rows.trim();
        self.lanes.trim();
        self.usher.turn_page();
        for table in [&mut self.newest, &mut self.in_flight] {
            if table.capacity() > ENTRIES_KEPT_WHEN_IDLE {
                *table = HashTable::new();
            }
        }
    }
}
