//! What the cache should do, in plain lists. Times are in milliseconds.

use flow_dedup::{Eviction, Stats};

use super::{Answer, Options, own_lifetime};

const NEVER: u64 = u64::MAX;

/// Names a call, the load that it may run, and that load's value.
pub type Id = u64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Seen {
    Pending,
    Value(u64),
    Failed(Id),
    TimedOut,
    Panicked,
    /// The panic itself, in the caller whose loader it was.
    Unwound,
}

pub struct Entry {
    pub key: u64,
    pub value: u64,
    pub expiry: u64,
    refresh: u64,
}

pub struct Flight {
    /// `None` once stale.
    key: Option<u64>,
    pub leader: Option<Id>,
    pub waiters: Vec<Id>,
    deadline: u64,
    pub is_background: bool,
    outcome: Option<Seen>,
}

pub struct Reference {
    options: Options,
    pub now: u64,
    /// Oldest first.
    pub entries: Vec<Entry>,
    /// Those that have ended stay, for callers who have not seen so yet.
    pub flights: Vec<Flight>,
    pub answers: Vec<(Id, Answer)>,
    pub stats: Stats,
}

impl Reference {
    pub fn new(options: Options) -> Self {
        let (entries, flights, answers, stats) = Default::default();
        Self { options, now: 0, entries, flights, answers, stats }
    }

    fn after(&self, wait: Option<u64>) -> u64 {
        wait.map_or(NEVER, |wait| self.now + wait)
    }

    pub fn lifetime(&self, value: u64) -> Option<u64> {
        let own = self.options.has_ttl_for.then(|| own_lifetime(value));
        own.into_iter().chain(self.options.ttl).min()
    }

    fn entry(&mut self, key: u64) -> Option<&mut Entry> {
        self.entries.iter_mut().find(|entry| entry.key == key)
    }

    fn look_up(&mut self, key: u64) -> Option<u64> {
        let &mut Entry { value, expiry, .. } = self.entry(key)?;
        if expiry <= self.now {
            self.entries.retain(|entry| entry.key != key);
            self.stats.expired += 1;
            return None;
        }
        self.stats.hits += 1;
        Some(value)
    }

    pub fn get(&mut self, key: u64) -> Option<u64> {
        let value = self.look_up(key);
        self.stats.misses += u64::from(value.is_none());
        value
    }

    /// Under Frequency it may leave one entry too many, for the rig to find the victim.
    pub fn insert(&mut self, key: u64, value: u64) {
        self.invalidate(|other| other == key);
        if self.options.max_size == 0 || self.lifetime(value) == Some(0) {
            return;
        }
        let (expiry, refresh) =
            (self.after(self.lifetime(value)), self.after(self.options.refresh_after));
        self.entries.push(Entry { key, value, expiry, refresh });
        if self.is_overfull() && self.options.eviction == Eviction::Fifo {
            self.evict(0);
        }
    }

    pub fn is_overfull(&self) -> bool {
        self.entries.len() > self.options.max_size
    }

    pub fn evict(&mut self, index: usize) {
        match self.entries.remove(index).expiry <= self.now {
            true => self.stats.expired += 1,
            false => self.stats.evicted += 1,
        }
    }

    pub fn invalidate(&mut self, matches: impl Fn(u64) -> bool) {
        self.entries.retain(|entry| !matches(entry.key));
        self.flights.iter_mut().for_each(|flight| _ = flight.key.take_if(|key| matches(*key)));
    }

    fn flight_for(&self, key: u64) -> Option<usize> {
        self.flights.iter().position(|flight| flight.key == Some(key))
    }

    fn flight_of(&self, id: Id) -> usize {
        let has = |flight: &Flight| flight.leader == Some(id) || flight.waiters.contains(&id);
        self.flights.iter().position(has).unwrap()
    }

    fn start(&mut self, id: Id, key: u64, is_background: bool) {
        let (deadline, waiters) = (self.after(self.options.timeout), Vec::new());
        let (key, leader) = (Some(key), Some(id));
        self.flights.push(Flight { key, leader, waiters, deadline, is_background, outcome: None });
        self.stats.in_flight += 1;
    }

    pub fn call(&mut self, id: Id, key: u64, forces: bool) -> Seen {
        if forces {
            self.invalidate(|other| other == key);
        }
        if let Some(value) = self.look_up(key) {
            if self.entry(key).unwrap().refresh <= self.now {
                self.put_off_refresh(key);
                if self.flight_for(key).is_none() {
                    self.start(id, key, true);
                    self.stats.refreshes += 1;
                }
            }
            return Seen::Value(value);
        }
        if let Some(overdue) = self.flight_for(key).filter(|&flight| self.is_overdue(flight)) {
            self.end(overdue, Seen::TimedOut);
        }
        if let Some(flight) = self.flight_for(key) {
            self.flights[flight].waiters.push(id);
            self.stats.joined += 1;
        } else {
            self.start(id, key, false);
            self.stats.misses += 1;
        }
        self.poll(id)
    }

    fn put_off_refresh(&mut self, key: u64) {
        let refresh = self.after(self.options.refresh_after);
        if let Some(entry) = self.entry(key) {
            entry.refresh = refresh;
        }
    }

    fn is_overdue(&self, flight: usize) -> bool {
        self.flights[flight].leader.is_some() && self.flights[flight].deadline <= self.now
    }

    fn answer_of(&self, id: Id) -> Option<Answer> {
        self.answers.iter().find(|(load, _)| *load == id).map(|&(_, answer)| answer)
    }

    /// The first outcome stands.
    fn end(&mut self, flight: usize, outcome: Seen) -> Seen {
        if let Some(earlier) = self.flights[flight].outcome {
            return earlier;
        }
        self.flights[flight].outcome = Some(outcome);
        self.stats.in_flight -= 1;
        self.stats.failures += u64::from(!matches!(outcome, Seen::Value(_)));
        match (self.flights[flight].key.take(), outcome) {
            (Some(key), Seen::Value(value)) => self.insert(key, value),
            (Some(key), _) => self.put_off_refresh(key),
            (None, _) => {}
        }
        outcome
    }

    pub fn poll(&mut self, id: Id) -> Seen {
        let (index, deadline) = (self.flight_of(id), self.after(self.options.timeout));
        let flight = &mut self.flights[index];
        if flight.leader.is_none() && flight.outcome.is_none() {
            flight.waiters.retain(|&waiter| waiter != id);
            (flight.leader, flight.deadline) = (Some(id), deadline);
        }
        let seen = match self.answer_of(id) {
            Some(Answer::Value) => self.end(index, Seen::Value(id)),
            Some(Answer::Error) => self.end(index, Seen::Failed(id)),
            Some(Answer::Panic) => {
                self.end(index, Seen::Panicked);
                Seen::Unwound
            }
            None if self.is_overdue(index) => self.end(index, Seen::TimedOut),
            None => self.flights[index].outcome.unwrap_or(Seen::Pending),
        };
        if seen != Seen::Pending {
            self.leave(id);
        }
        seen
    }

    /// A waiter who is dropped takes a refresh with it.
    pub fn give_up(&mut self, id: Id) {
        let index = self.flight_of(id);
        let flight = &mut self.flights[index];
        if std::mem::take(&mut flight.is_background) {
            flight.leader = None;
        }
        self.leave(id);
    }

    fn leave(&mut self, id: Id) {
        let index = self.flight_of(id);
        let flight = &mut self.flights[index];
        flight.leader.take_if(|leader| *leader == id);
        flight.waiters.retain(|&waiter| waiter != id);
        if flight.leader.is_none() && flight.waiters.is_empty() {
            self.stats.in_flight -= u64::from(flight.outcome.is_none());
            self.flights.remove(index);
        }
    }

    /// Lets time pass, in which background loads meet their deadlines.
    pub fn advance(&mut self, wait: u64) {
        let end = self.now + wait;
        let due =
            self.flights.iter().filter(|flight| flight.is_background && flight.deadline <= end);
        for (id, deadline) in
            due.filter_map(|due| Some((due.leader?, due.deadline))).collect::<Vec<_>>()
        {
            self.now = deadline;
            self.poll(id);
        }
        self.now = end;
    }

    /// Whether polling this caller would end it.
    pub fn is_ready(&self, id: Id) -> bool {
        let flight = self.flight_of(id);
        self.flights[flight].outcome.is_some()
            || self.is_overdue(flight)
            || self.answer_of(id).is_some()
    }

    pub fn leaderless(&self) -> impl Iterator<Item = &Flight> {
        self.flights.iter().filter(|flight| flight.leader.is_none() && flight.outcome.is_none())
    }

    /// The loads that have begun and have not been dropped.
    pub fn loads(&self) -> Vec<Id> {
        let mut loads: Vec<_> = self.flights.iter().filter_map(|flight| flight.leader).collect();
        loads.sort_unstable();
        loads
    }
}
