use std::time::Instant;

use flow_core::internal::{Arena, Id, List, discard_each};
use hashbrown::HashTable;

use super::{Keying, NextBatch, Store, Taken, TakenFrom};
use crate::callbacks::{Fault, Value};
use crate::options::{Options, Overflow};
use crate::receipt::{Claim, Receipt};
use crate::seat::{Seat, Usher};
use crate::state::{Load, Room};

/// An idle table of this many entries is about 2 KiB.
const ENTRIES_KEPT_WHEN_IDLE: usize = 128;

/// Rows that can still be merged into, weighed or shed, and so live under the lock.
///
/// A row is ready, or in the lane of the batch in flight that has its key, or queued behind a row
/// that it was too heavy to join. Each list is in the order of admission.
pub(crate) struct Rows<T, R, E, K: Keying<T>> {
    rows: RowArena<T, R, E, K::Key>,
    ready: List,
    ready_load: Load,
    queued: List,
    /// Of all the rows here.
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
    /// Neither shedding nor a growing weight can part rows that fit in one batch.
    batches_stay_whole: bool,
    last_batch: usize,
}

type RowArena<T, R, E, Key> = Arena<Row<T, R, E, Key>>;

pub(crate) struct Row<T, R, E, Key> {
    pub item: T,
    pub key: Key,
    pub since: Instant,
    pub stub: Stub<R, E>,
    /// The next row of the same key.
    follower: Option<Id>,
    spot: Spot,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Spot {
    Ready,
    InLane(Id),
    QueuedBehind(Id),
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
            queued: List::default(),
            load: Load::default(),
            lanes: Arena::default(),
            open_lanes: List::default(),
            newest: HashTable::new(),
            in_flight: HashTable::new(),
            usher: Usher::new(),
            admitted: 0,
            max_batch: Load { rows: options.max_buffer, weight: options.max_batch_weight },
            batches_stay_whole: options.overflow != Overflow::DropOldest
                && !(K::COALESCES && options.max_batch_weight < usize::MAX),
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
        if !K::COALESCES {
            return None;
        }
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
        if row.spot == Spot::Ready {
            self.ready_load.weight = self.ready_load.weight - old_weight + weight;
        }
    }

    /// Adds a row, behind `older` if its key has one that it could not merge into.
    #[inline(always)]
    pub(crate) fn push(
        &mut self,
        (item, key, hash): (T, K::Key, u64),
        weight: usize,
        older: Option<Id>,
        now: impl FnOnce() -> Instant,
    ) -> Id {
        if self.rows.is_empty() {
            self.rows.reserve(self.last_batch);
            self.newest.reserve(if K::COALESCES { self.last_batch } else { 0 }, hash_of);
        }
        let spot = older.map_or_else(|| self.spot_for(hash), Spot::QueuedBehind);
        let since = match self.leader_of(spot, weight) {
            Some(leader) => leader.since,
            None => now(),
        };
        let stub = Stub { number: self.admitted, weight, seat: None, hash };
        let id = self.rows.insert(Row { item, key, since, stub, spot, follower: None });
        self.link(id, None);
        self.admitted += 1;
        self.load += Load::row(weight);
        if let Some(older) = older {
            self.rows[older].follower = Some(id);
            self.replace_newest(hash, older, Some(id));
        } else if K::COALESCES {
            self.newest.insert_unique(hash, (hash, id), hash_of);
        }
        id
    }

    /// The older row that a new one is sure to leave with, if any. The new one is then never the
    /// oldest, so its own time need not be read.
    #[inline(always)]
    fn leader_of(&self, spot: Spot, weight: usize) -> Option<&Row<T, R, E, K::Key>> {
        let mut batch = self.ready_load;
        batch += Load::row(weight);
        let all_are_ready = spot == Spot::Ready && self.ready_load.rows == self.load.rows;
        let is_sure = self.batches_stay_whole && all_are_ready && batch.fits_in(self.max_batch);
        self.ready.front().filter(|_| is_sure).map(|leader| &self.rows[leader])
    }

    /// Whether the ready rows have just begun a batch, or fill one.
    #[inline]
    pub(crate) fn may_be_due(&self) -> bool {
        let (ready, max) = (self.ready_load, self.max_batch);
        ready.rows == 1 || ready.rows >= max.rows || ready.weight >= max.weight
    }

    /// A queued row is never the oldest.
    pub(crate) fn oldest_row(&self) -> Option<Id> {
        if self.ready_load.rows == self.load.rows {
            return self.ready.front();
        }
        let lists = self.lanes.iter(&self.open_lanes).chain([&self.ready]);
        lists.filter_map(List::front).min_by_key(|&id| self.rows[id].stub.number)
    }

    /// Takes out a row that is the oldest or the newest of its key.
    pub(crate) fn remove(&mut self, id: Id) -> Row<T, R, E, K::Key> {
        self.detach(id, true);
        self.rows.remove(id)
    }

    /// Leaves the row only in the arena and, unless `unlists`, among the newest.
    #[inline(always)]
    fn detach(&mut self, id: Id, unlists: bool) {
        self.unlink(id);
        let Row { follower, spot, stub: Stub { weight, hash, .. }, .. } = self.rows[id];
        self.load -= Load::row(weight);
        match (follower, spot) {
            _ if !K::COALESCES => {}
            (Some(follower), _) => self.relocate(follower, self.spot_for(hash), None),
            (None, Spot::QueuedBehind(older)) => {
                self.rows[older].follower = None;
                self.replace_newest(hash, id, Some(older));
            }
            (None, _) if unlists => self.replace_newest(hash, id, None),
            (None, _) => {}
        }
    }

    /// Lists the newest rows afresh.
    fn relist(&mut self) {
        self.newest.clear();
        for list in self.lanes.iter(&self.open_lanes).chain([&self.ready, &self.queued]) {
            for id in std::iter::successors(list.front(), |&id| self.rows.next(id)) {
                let Row { follower, stub: Stub { hash, .. }, .. } = self.rows[id];
                if follower.is_none() {
                    self.newest.insert_unique(hash, (hash, id), hash_of);
                }
            }
        }
    }

    #[inline]
    fn spot_for(&self, hash: u64) -> Spot {
        let in_flight = K::COALESCES.then(|| self.in_flight.find(hash, has_hash(hash)));
        in_flight.flatten().map_or(Spot::Ready, |&(_, lane)| Spot::InLane(lane))
    }

    #[inline]
    fn replace_newest(&mut self, hash: u64, old: Id, new: Option<Id>) {
        let entry = self.newest.find_entry(hash, |&(_, newest)| newest == old);
        let Ok(mut entry) = entry else { unreachable!("the newest row of a key is listed") };
        match new {
            Some(new) => entry.get_mut().1 = new,
            None => _ = entry.remove(),
        }
    }

    #[inline]
    fn list_of(&mut self, spot: Spot) -> (&mut RowArena<T, R, E, K::Key>, &mut List) {
        let list = match spot {
            Spot::Ready => &mut self.ready,
            Spot::InLane(lane) => &mut self.lanes[lane],
            Spot::QueuedBehind(_) => &mut self.queued,
        };
        (&mut self.rows, list)
    }

    #[inline(always)]
    fn link(&mut self, id: Id, before: Option<Id>) {
        let Row { spot, stub: Stub { weight, .. }, .. } = self.rows[id];
        let (rows, list) = self.list_of(spot);
        rows.link_before(list, before, id);
        if spot == Spot::Ready {
            self.ready_load += Load::row(weight);
        }
    }

    #[inline(always)]
    fn unlink(&mut self, id: Id) {
        let Row { spot, stub: Stub { weight, .. }, .. } = self.rows[id];
        let (rows, list) = self.list_of(spot);
        rows.unlink(list, id);
        if spot == Spot::Ready {
            self.ready_load -= Load::row(weight);
        }
    }

    /// Moves a row to another list. Its place is looked for backwards, from `before` or the end.
    fn relocate(&mut self, id: Id, spot: Spot, mut before: Option<Id>) {
        self.unlink(id);
        self.rows[id].spot = spot;
        let (rows, list) = self.list_of(spot);
        let is_later = |&other: &Id| rows[other].stub.number > rows[id].stub.number;
        // A follower may be older than a whole backlog.
        before = list.front().filter(is_later).or(before);
        let mut ahead = before.map_or(list.back(), |before| rows.previous(before));
        while let Some(later) = ahead.filter(is_later) {
            (before, ahead) = (ahead, rows.previous(later));
        }
        self.link(id, before);
    }

    /// Puts a key in flight with `lane`, or gives the lane of another key with the same hash.
    #[inline]
    fn board(&mut self, hash: u64, lane: Id) -> Result<(), Id> {
        if !K::COALESCES {
            return Ok(());
        }
        let entry = self.in_flight.entry(hash, has_hash(hash), hash_of).or_insert((hash, lane));
        if entry.get().1 == lane { Ok(()) } else { Err(entry.get().1) }
    }
}

fn is_quick_to_clear(table: &HashTable<(u64, Id)>, entries: usize) -> bool {
    table.capacity() <= 8 * entries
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
        // For a batch of most rows, that is cheaper than to unlist them one by one.
        let relists = K::COALESCES
            && 2 * expected > self.load.rows + self.lanes.len()
            && is_quick_to_clear(&self.newest, expected);

        let lane = self.lanes.push_back(&mut self.open_lanes, List::default());
        let (mut space, mut since) = (self.max_batch, None);
        while let Some(id) = self.ready.front() {
            let Stub { weight, hash, .. } = self.rows[id].stub;
            if !Load::row(weight).fits_in(space) {
                break;
            }
            if let Err(occupied) = self.board(hash, lane) {
                self.relocate(id, Spot::InLane(occupied), None);
                continue;
            }
            self.detach(id, !relists);
            let Row { item, key, since: admitted_at, stub, .. } = self.rows.remove(id);
            space -= Load::row(weight);
            since.get_or_insert(admitted_at);
            items.push(item);
            stubs.push(stub);
            keys.push(key);
        }
        if relists {
            self.relist();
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
        let is_last_flight = self.lanes.len() == 1;
        if is_last_flight && is_quick_to_clear(&self.in_flight, stubs.len()) {
            self.in_flight.clear();
        }
        for stub in stubs {
            if self.in_flight.is_empty() {
                break;
            }
            if let Ok(entry) = self.in_flight.find_entry(stub.hash, has_hash(stub.hash)) {
                entry.remove();
            }
        }
        // Newest first: they came during the flight, so their places are near the end.
        let mut before = None;
        while let Some(id) = self.lanes[lane].back() {
            self.relocate(id, Spot::Ready, before.replace(id));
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
