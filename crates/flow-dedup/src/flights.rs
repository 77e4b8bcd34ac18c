//! One shard's loads under way. It takes no lock and reads no clock.

use std::borrow::Borrow;
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use flow_core::CancelToken;
use flow_core::internal::{Line, Place, Wakeups};
use hashbrown::HashTable;

use crate::Error;
use crate::clock::Tick;
use crate::hash::{Fingerprint, KeyHash};
use crate::leftover::Leftover;

/// Set under the shard's lock as the flight is removed, and read without it.
pub(crate) type Outcome<V, E> = OnceLock<Leftover<Result<V, Error<E>>>>;

/// Names one flight for good, whoever leads it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ticket {
    pub(crate) hash: KeyHash,
    number: u64,
}

/// One load and those who wait for it. Dropping it wakes them, so drop it outside the lock.
pub(crate) struct Flight<K, V, E> {
    /// Empty once the flight is stale: nobody can then find it to join, and it cannot be stored.
    pub(crate) key: Leftover<K>,
    number: u64,
    /// Where the table files it.
    fingerprint: Fingerprint,
    pub(crate) deadline: Tick,
    /// False from when its leader is dropped until a waiter takes over.
    pub(crate) is_led: bool,
    /// Only a refresh runs while its key has an entry.
    pub(crate) is_refresh: bool,
    /// Allocated when a second caller arrives, or for a refresh.
    waiters: Option<Box<Waiters<V, E>>>,
}

struct Waiters<V, E> {
    /// Includes those who have joined but are not in `line` yet.
    count: usize,
    line: Line,
    outcome: Arc<Outcome<V, E>>,
    /// Ends the task that leads, if this is a refresh.
    refresh_task: Option<CancelToken>,
}

impl<V, E> Drop for Waiters<V, E> {
    fn drop(&mut self) {
        self.line.serve_all(&mut Wakeups::default());
    }
}

impl<K, V, E> Flight<K, V, E> {
    #[inline]
    pub(crate) fn ticket(&self, hash: KeyHash) -> Ticket {
        Ticket { hash, number: self.number }
    }

    pub(crate) fn join(&mut self) -> Arc<Outcome<V, E>> {
        let waiters = self.waiters();
        waiters.count += 1;
        waiters.outcome.clone()
    }

    pub(crate) fn refresh_task(&mut self) -> &mut Option<CancelToken> {
        &mut self.waiters().refresh_task
    }

    fn waiters(&mut self) -> &mut Waiters<V, E> {
        self.waiters.get_or_insert_with(|| {
            let (line, outcome) = Default::default();
            Box::new(Waiters { count: 0, line, outcome, refresh_task: None })
        })
    }

    /// A waiter who was called, but found that another had taken over, goes to the back.
    pub(crate) fn get_in_line(
        &mut self,
        place: &mut Option<Place>,
        waker: &Waker,
        wakeups: &mut Wakeups,
    ) {
        let line = &mut self.waiters().line;
        if let Some(called) = place.take_if(|own| line.poll(own, waker, wakeups).is_ready()) {
            line.leave(called, wakeups);
        }
        place.get_or_insert_with(|| line.join((), waker));
    }

    pub(crate) fn leave(&mut self, place: Option<Place>, wakeups: &mut Wakeups) {
        let waiters = self.waiters();
        waiters.count -= 1;
        if let Some(place) = place {
            waiters.line.leave(place, wakeups);
        }
    }

    #[inline]
    pub(crate) fn is_awaited(&self) -> bool {
        self.waiters.as_ref().is_some_and(|waiters| waiters.count > 0)
    }

    pub(crate) fn answer(&self, outcome: Result<V, Error<E>>) {
        if let Some(waiters) = &self.waiters {
            assert!(waiters.outcome.set(Leftover(Some(outcome))).is_ok(), "a flight ends once");
        }
    }

    /// Wakes the waiter who has waited longest, to take over.
    pub(crate) fn call_successor(&mut self, wakeups: &mut Wakeups) {
        if let Some(waiters) = &mut self.waiters {
            let mut is_first = true;
            waiters.line.serve(wakeups, |()| std::mem::take(&mut is_first));
        }
    }

    fn go_stale(&mut self) -> Leftover<K> {
        self.fingerprint = stale_fingerprint(self.number);
        Leftover(self.key.0.take())
    }
}

/// Stale flights are filed by number, or a key that is forced often would make one long chain.
fn stale_fingerprint(number: u64) -> Fingerprint {
    Fingerprint((number as u32).wrapping_mul(0x9e37_79b9))
}

pub(crate) struct Flights<K, V, E> {
    /// Most shards have one flight at a time, which needs no table.
    first: Option<Flight<K, V, E>>,
    others: HashTable<Flight<K, V, E>>,
    started: u64,
}

impl<K, V, E> Default for Flights<K, V, E> {
    fn default() -> Self {
        Self { first: None, others: HashTable::new(), started: 0 }
    }
}

impl<K, V, E> Flights<K, V, E> {
    pub(crate) fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.others.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Flight<K, V, E>> {
        self.first.iter().chain(&self.others)
    }

    /// Starts a flight for a key that has none.
    #[inline]
    pub(crate) fn start(
        &mut self,
        hash: KeyHash,
        key: K,
        deadline: Tick,
        is_refresh: bool,
    ) -> Ticket {
        self.started += 1;
        self.file(Flight {
            key: Leftover(Some(key)),
            number: self.started,
            fingerprint: hash.fingerprint(),
            deadline,
            is_led: true,
            is_refresh,
            waiters: None,
        });
        Ticket { hash, number: self.started }
    }

    #[inline(always)]
    fn file(&mut self, flight: Flight<K, V, E>) {
        match &mut self.first {
            empty @ None => *empty = Some(flight),
            Some(_) => self.file_with_others(flight),
        }
    }

    fn file_with_others(&mut self, flight: Flight<K, V, E>) {
        let hash_of = |flight: &Flight<K, V, E>| flight.fingerprint.table_hash();
        self.others.insert_unique(hash_of(&flight), flight, hash_of);
    }

    /// The flight that a new call for `key` would join.
    #[inline]
    pub(crate) fn find<Q>(&mut self, hash: KeyHash, key: &Q) -> Option<&mut Flight<K, V, E>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let loads_key = |flight: &Flight<K, V, E>| {
            flight.fingerprint == hash.fingerprint()
                && flight.key.0.as_ref().is_some_and(|own| own.borrow() == key)
        };
        match &mut self.first {
            Some(first) if loads_key(first) => Some(first),
            _ if self.others.is_empty() => None,
            _ => self.others.find_mut(hash.fingerprint().table_hash(), loads_key),
        }
    }

    #[inline]
    pub(crate) fn get(&mut self, ticket: Ticket) -> Option<&mut Flight<K, V, E>> {
        if self.is_first(ticket) {
            return self.first.as_mut();
        }
        self.others.get_bucket_mut(self.bucket(ticket)?)
    }

    #[inline]
    pub(crate) fn remove(&mut self, ticket: Ticket) -> Option<Flight<K, V, E>> {
        if self.is_first(ticket) {
            return self.first.take();
        }
        let (flight, _) = self.others.get_bucket_entry(self.bucket(ticket)?).ok()?.remove();
        if self.others.is_empty() {
            // Gives back the memory of a burst.
            self.others = HashTable::new();
        }
        Some(flight)
    }

    #[inline]
    fn is_first(&self, ticket: Ticket) -> bool {
        self.first.as_ref().is_some_and(|first| first.number == ticket.number)
    }

    fn bucket(&self, Ticket { hash, number }: Ticket) -> Option<usize> {
        let under = |filed: Fingerprint| {
            self.others.find_bucket_index(filed.table_hash(), |flight| flight.number == number)
        };
        under(hash.fingerprint()).or_else(|| under(stale_fingerprint(number)))
    }

    /// Makes the flight stale, and gives its key.
    pub(crate) fn invalidate(&mut self, ticket: Ticket) -> Option<Leftover<K>> {
        let mut flight = self.remove(ticket)?;
        let key = flight.go_stale();
        self.file(flight);
        Some(key)
    }

    pub(crate) fn invalidate_all(&mut self) -> Vec<Leftover<K>> {
        let all = self.first.take().into_iter().chain(std::mem::take(&mut self.others));
        let refile = |mut flight: Flight<K, V, E>| {
            let key = flight.go_stale();
            self.file(flight);
            key
        };
        all.map(refile).collect()
    }
}
