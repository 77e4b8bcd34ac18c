//! What the design says that a batcher holds and owes, in plain lists.
//!
//! It predicts each admission and each outcome. Where the batcher has a choice, such as which
//! worker runs first, it follows the events and judges them.

use std::collections::HashSet;

use flow_batch::{BatchId, Error, Health, Metrics, Overflow};

use super::script::{Coalescing, Fault, Offer, Options};
use crate::support::ledger;

pub type Outcome = Result<usize, Error<Fault>>;
/// An item's contents: the numbers of the adds that show in it, oldest first.
pub type Contents = Vec<usize>;

#[derive(Debug, PartialEq)]
pub enum Event {
    Call {
        rows: Vec<Contents>,
        id: BatchId,
        attempt: u32,
    },
    /// A hook has got this row.
    Ended(Contents, Outcome),
}

#[derive(Debug, PartialEq)]
pub enum Admission {
    /// With the row that it became or joined; a shed newcomer has none.
    Accepted(Option<usize>),
    Full,
    Closed,
    TooHeavy,
}

struct Row {
    contents: Contents,
    key: Option<u8>,
    weight: usize,
    since: u64,
    /// Earlier than `since` if a merge has broken an older row of its batch, whose age stays.
    batch_since: u64,
    /// A flush, the close or the mark has made it due.
    must_go: bool,
    /// Room has been short while it waited.
    may_go: bool,
    /// What its hook is about to be told.
    fate: Option<Outcome>,
    outcome: Option<Outcome>,
}

#[derive(Default)]
struct Part {
    rows: Vec<usize>,
    id: Option<BatchId>,
    attempts: u32,
    not_before: u64,
    called_at: Option<u64>,
}

struct Flight {
    rows: Vec<usize>,
    /// The last goes first.
    parts: Vec<Part>,
}

pub struct Waiter {
    weight: usize,
    pub is_served: bool,
}

pub struct Reference {
    options: Options,
    pub now: u64,
    rows: Vec<Row>,
    buffer: Vec<usize>,
    flights: Vec<Flight>,
    pub line: Vec<Waiter>,
    /// The rows that were pending when the close began.
    pub closed_on: Option<Vec<usize>>,
    deadline: Option<u64>,
    /// The heaviest item that found no room since a row last ended.
    refused_weight: usize,
    ids: HashSet<BatchId>,
    counters: Metrics,
    /// The hooks that the last offer must have run.
    pub evictions: Vec<Event>,
}

impl Reference {
    pub fn new(options: Options) -> Self {
        let (rows, buffer, flights, line, ids, counters, evictions) = Default::default();
        let (now, closed_on, deadline, refused_weight) = (0, None, None, 0);
        Self {
            options,
            now,
            rows,
            buffer,
            flights,
            line,
            closed_on,
            deadline,
            refused_weight,
            ids,
            counters,
            evictions,
        }
    }

    pub fn outcome(&self, row: usize) -> Option<Outcome> {
        self.rows[row].outcome.clone()
    }

    pub fn pending(&self) -> Vec<usize> {
        let in_flight = self.flights.iter().flat_map(|flight| &flight.rows);
        let held = in_flight.chain(&self.buffer).copied();
        held.filter(|&row| self.rows[row].outcome.is_none()).collect()
    }

    fn weight(&self, rows: &[usize]) -> usize {
        rows.iter().map(|&row| self.rows[row].weight).sum()
    }

    fn caps(&self) -> (usize, usize) {
        self.options.weights.unwrap_or((usize::MAX, usize::MAX))
    }

    fn is_aborted(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= self.now)
    }

    /// The rows and the weight that are neither held nor promised to a waiter.
    fn room(&self) -> (usize, usize) {
        let (held, served) = (self.pending(), || self.line.iter().filter(|it| it.is_served));
        let weight = self.weight(&held) + served().map(|waiter| waiter.weight).sum::<usize>();
        let rows = self.options.mark.checked_sub(held.len() + served().count());
        (rows.expect("over the mark"), self.caps().1.checked_sub(weight).expect("over the budget"))
    }

    fn has_room(&self, rows: usize, weight: usize) -> bool {
        let room = self.room();
        rows <= room.0 && weight <= room.1
    }

    /// Gives free room to the front of the line, and notes what a lack of room makes due.
    pub fn serve(&mut self) {
        while let Some(next) = self.line.iter().position(|waiter| !waiter.is_served) {
            if self.closed_on.is_some() || !self.has_room(1, self.line[next].weight) {
                break;
            }
            self.line[next].is_served = true;
        }
        let is_stuck = self.line.first().is_some_and(|first| !first.is_served);
        if is_stuck || self.pending().len() == self.options.mark {
            self.flush();
        } else if !self.line.is_empty() || !self.has_room(1, self.refused_weight.max(1)) {
            self.note_shortage();
        }
    }

    fn note_shortage(&mut self) {
        self.buffer.iter().for_each(|&row| self.rows[row].may_go = true);
    }

    pub fn flush(&mut self) {
        self.buffer.iter().for_each(|&row| self.rows[row].must_go = true);
    }

    pub fn close(&mut self, within: Option<u64>) {
        self.flush();
        self.closed_on = self.closed_on.take().or_else(|| Some(self.pending()));
        self.deadline = self.deadline.into_iter().chain(within.map(|wait| self.now + wait)).min();
    }
}

/// The way in.
impl Reference {
    pub fn offer(&mut self, number: usize, offer: Offer, was_served: bool) -> Admission {
        let weight = self.options.weights.map_or(0, |_| offer.weight);
        let key = (self.options.coalescing != Coalescing::Off).then_some(offer.key);
        if weight > self.caps().0.min(self.caps().1) {
            return Admission::TooHeavy;
        } else if self.closed_on.is_some() {
            return Admission::Closed;
        }
        let is_next = was_served || self.line.iter().all(|waiter| waiter.is_served);
        let row = loop {
            if let Some(row) = key.and_then(|_| self.absorb(number, offer, weight, is_next)) {
                break Some(row);
            }
            if is_next && self.has_room(1, weight) {
                let (contents, since) = (vec![number], self.now);
                let (must_go, may_go, fate, outcome) = Default::default();
                self.buffer.push(self.rows.len());
                self.rows.push(Row {
                    contents,
                    key,
                    weight,
                    since,
                    batch_since: since,
                    must_go,
                    may_go,
                    fate,
                    outcome,
                });
                break self.buffer.last().copied();
            }
            self.note_shortage();
            let could_fit = self.room().1 + self.weight(&self.buffer) >= weight;
            match (self.options.overflow, self.buffer.first()) {
                (Overflow::Wait, _) => {
                    if offer.waits {
                        self.line.push(Waiter { weight, is_served: false });
                        self.counters.backpressured += 1;
                    } else {
                        self.refused_weight = self.refused_weight.max(weight);
                    }
                    return Admission::Full;
                }
                (Overflow::DropOldest, Some(&oldest)) if could_fit => {
                    self.evict(oldest, Error::Dropped);
                }
                _ => {
                    self.evictions.push(Event::Ended(vec![number], Err(Error::Dropped)));
                    self.counters.dropped += 1;
                    break None;
                }
            }
        };
        self.counters.adds += 1;
        Admission::Accepted(row)
    }

    fn absorb(
        &mut self,
        number: usize,
        offer: Offer,
        weight: usize,
        is_next: bool,
    ) -> Option<usize> {
        let row = *self.buffer.iter().rfind(|&&row| self.rows[row].key == Some(offer.key))?;
        let (merges, before) =
            (self.options.coalescing == Coalescing::Merge, self.rows[row].weight);
        let after = if merges { before + weight } else { weight };
        let passes_nobody = is_next || self.caps().1 == usize::MAX;
        let has_room = after <= before || passes_nobody && self.has_room(0, after - before);
        if after > self.caps().0 || !has_room {
            return None;
        }
        self.rows[row].contents.retain(|_| merges);
        self.rows[row].contents.push(number);
        self.rows[row].weight = after;
        self.counters.coalesced += 1;
        if merges && offer.breaks_merge {
            let broken_since = self.rows[row].batch_since;
            for &later in self.buffer.iter().filter(|&&later| later > row) {
                self.rows[later].batch_since = self.rows[later].batch_since.min(broken_since);
            }
            self.evict(row, Error::Panicked);
        }
        Some(row)
    }

    fn evict(&mut self, row: usize, error: Error<Fault>) {
        self.evictions.push(Event::Ended(self.rows[row].contents.clone(), Err(error.clone())));
        self.end(row, Err(error));
    }

    fn end(&mut self, row: usize, outcome: Outcome) {
        *match outcome {
            Ok(_) => &mut self.counters.written,
            Err(Error::Dropped) => &mut self.counters.dropped,
            Err(_) => &mut self.counters.dead_lettered,
        } += 1;
        assert_eq!(self.rows[row].outcome.replace(outcome), None, "a row ended twice");
        self.refused_weight = 0;
        self.buffer.retain(|&buffered| buffered != row);
        self.flights.retain(|it| it.rows.iter().any(|&row| self.rows[row].outcome.is_none()));
    }
}

/// The way out.
impl Reference {
    pub fn follow(&mut self, event: Event) {
        let find = |contents: &Contents| {
            self.rows.iter().position(|row| row.contents == *contents).expect("an unknown item")
        };
        match event {
            Event::Call { rows, id, attempt } => {
                let rows = rows.iter().map(find).collect();
                self.called(rows, id, attempt);
            }
            Event::Ended(contents, outcome) => {
                let row = find(&contents);
                let (is_buffered, key) = (self.buffer.contains(&row), self.rows[row].key);
                let cut_short = if is_buffered { Error::Closed } else { Error::InDoubt };
                if !self.is_aborted() || outcome != Err(cut_short) {
                    assert_eq!(Some(&outcome), self.rows[row].fate.as_ref());
                }
                let is_overtaken = |&old: &usize| old < row && self.rows[old].key == key;
                assert!(key.is_none() || !self.pending().iter().any(is_overtaken));
                self.end(row, outcome);
                self.serve();
            }
        }
    }

    /// The buffered rows that no earlier value of their key holds back.
    fn free_to_go(&self) -> Vec<usize> {
        let in_flight = self.flights.iter().flat_map(|flight| &flight.rows);
        let mut keys = HashSet::<u8>::from_iter(in_flight.filter_map(|&row| self.rows[row].key));
        let is_free = |&row: &usize| self.rows[row].key.is_none_or(|key| keys.insert(key));
        self.buffer.iter().copied().filter(is_free).collect()
    }

    fn is_due(&self, rows: &[usize], since: fn(&Row) -> u64) -> bool {
        let is_old = |row: &Row| self.options.age.is_some_and(|age| since(row) + age <= self.now);
        rows.len() >= self.options.batch
            || self.weight(rows) >= self.caps().0
            || rows.iter().any(|&row| self.rows[row].must_go || is_old(&self.rows[row]))
    }

    fn take_off(&mut self, rows: &[usize]) {
        assert!(!self.is_aborted(), "a batch was sent after the deadline");
        assert!(self.flights.len() < self.options.flushes, "too many flushes");
        assert!(rows.len() <= self.options.batch && self.weight(rows) <= self.caps().0);
        let was_short = self.buffer.iter().any(|&row| self.rows[row].may_go);
        let is_due = self.is_due(&self.buffer, |row| row.batch_since);
        assert!(was_short || is_due, "a batch went before it was due");
        let free = self.free_to_go();
        assert!(free.starts_with(rows), "{rows:?} is out of order: {free:?}");
        if self.caps().0 == usize::MAX {
            assert_eq!(rows.len(), free.len().min(self.options.batch), "rows were left behind");
        }
        self.buffer.retain(|row| !rows.contains(row));
        let whole = Part { rows: rows.to_vec(), ..Part::default() };
        self.flights.push(Flight { rows: rows.to_vec(), parts: vec![whole] });
        self.counters.flushes += 1;
    }

    fn called(&mut self, rows: Vec<usize>, id: BatchId, attempt: u32) {
        if self.buffer.contains(&rows[0]) {
            self.take_off(&rows);
        }
        let flight = self.flights.iter_mut().find(|flight| flight.rows.contains(&rows[0]));
        let part = flight.and_then(|flight| flight.parts.last_mut()).expect("a needless call");
        part.attempts += 1;
        assert_eq!((&rows, attempt), (&part.rows, part.attempts));
        assert!(part.called_at.replace(self.now).is_none() && part.not_before <= self.now);
        match part.id.replace(id) {
            Some(earlier) => assert_eq!(id, earlier, "a retry has a new id"),
            None => assert!(self.ids.insert(id), "an id was used again"),
        }
        self.counters.retries += u64::from(attempt > 1);
    }

    /// The id and the size of each batch that is in the sink.
    pub fn calls(&self) -> Vec<(BatchId, usize)> {
        let parts = self.flights.iter().filter_map(|flight| flight.parts.last());
        parts.filter_map(|part| part.called_at.and(part.id).zip(Some(part.rows.len()))).collect()
    }

    pub fn answered(&mut self, id: BatchId, answer: Result<Vec<Outcome>, Error<Fault>>) {
        let is_asked = |flight: &Flight| flight.parts.last().is_some_and(|it| it.id == Some(id));
        let flight = self.flights.iter().position(is_asked).unwrap();
        let part = self.flights[flight].parts.pop().unwrap();
        let new_part = |rows: &[usize]| Part { rows: rows.to_vec(), ..Part::default() };
        let Options { splits, idempotent, retries, retry_delay, .. } = self.options;

        let is_bad_row = answer.as_ref().is_err_and(|error| error.inner() == Some(&Fault::BadRow));
        if splits && is_bad_row && part.rows.len() > 1 {
            let (first, second) = part.rows.split_at(part.rows.len() / 2);
            self.counters.splits += 1;
            return self.flights[flight].parts.extend([second, first].map(new_part));
        }
        let outcomes = answer.unwrap_or_else(|error| vec![Err(error); part.rows.len()]);
        let mut again: Vec<Vec<usize>> = Vec::new();
        let mut follows_one = false;
        for (&row, outcome) in part.rows.iter().zip(outcomes) {
            let is_retried = part.attempts <= retries
                && outcome.as_ref().is_err_and(|error| match error.inner() {
                    Some(fault) => *fault == Fault::Transient || *fault == Fault::BadRow && !splits,
                    None => idempotent && matches!(error, Error::TimedOut { .. }),
                });
            match again.last_mut() {
                _ if !is_retried => self.rows[row].fate = Some(outcome),
                Some(run) if follows_one || !self.options.sink_keeps_batches => run.push(row),
                _ => again.push(vec![row]),
            }
            follows_one = is_retried;
        }
        self.flights[flight].parts.extend(again.iter().rev().map(|rows| Part {
            id: part.id.filter(|_| *rows == part.rows),
            attempts: part.attempts,
            not_before: self.now + retry_delay,
            ..new_part(rows)
        }));
    }

    /// One millisecond passes.
    pub fn tick(&mut self) {
        self.now += 1;
        let Some(timeout) = self.options.timeout else { return };
        let parts = self.flights.iter().filter_map(|flight| flight.parts.last());
        let late = parts.filter(|part| part.called_at.is_some_and(|at| at + timeout <= self.now));
        for id in Vec::from_iter(late.filter_map(|part| part.id)) {
            self.answered(id, Err(Error::TimedOut { after: flow_testkit::ms(timeout) }));
        }
    }
}

/// The checks.
impl Reference {
    /// The batcher's tasks all wait, so nothing may be left that they could do.
    pub fn assert_at_rest(&self) {
        assert!(!self.is_aborted() || self.pending().is_empty(), "rows outlive the deadline");
        let has_slot = self.flights.len() < self.options.flushes;
        let is_due = self.is_due(&self.free_to_go(), |row| row.since);
        assert!(!has_slot || !is_due, "a due batch waits");
        assert!(self.pending().iter().all(|&row| self.rows[row].fate.is_none()), "a hook is late");
        for part in self.flights.iter().filter_map(|flight| flight.parts.last()) {
            assert!(part.called_at.is_some() || part.not_before > self.now, "a retry is late");
        }
    }

    pub fn assert_matches(&self, metrics: Metrics, health: Health) {
        let (held, mut expected) = (self.pending(), self.counters);
        (expected.pending, expected.max_buffer_age) = (held.len() as u64, metrics.max_buffer_age);
        assert_eq!(metrics, expected);
        ledger(metrics);

        assert_eq!(
            (health.buffered, health.held, health.held_weight, health.active_flushes),
            (self.buffer.len(), held.len(), self.weight(&held), self.flights.len())
        );
        assert_eq!(health.is_closed, self.closed_on.is_some());
        let age = |rows: &[usize], since: fn(&Row) -> u64| {
            let oldest = rows.iter().map(|&row| since(&self.rows[row])).min();
            flow_testkit::ms(oldest.map_or(0, |since| self.now - since))
        };
        // A batch is as old as its first row, even once that row has settled.
        let batches = self.flights.iter().map(|flight| &flight.rows).chain([&self.buffer]);
        let at_most = batches.map(|rows| age(rows, |row| row.batch_since)).max().unwrap();
        assert!((age(&held, |row| row.since)..=at_most).contains(&health.oldest_pending_age));
        assert!(health.max_buffer_age >= age(&self.buffer, |row| row.since));
        if !health.is_closed && self.options.weights.is_none() {
            assert_eq!(health.is_full, !self.has_room(1, 0));
        }
    }
}
