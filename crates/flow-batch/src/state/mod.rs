//! All that is under the batcher's one lock: a state machine that is handed the time, calls no
//! sink or hook, and says whom to wake and how many workers to start.

mod barriers;
mod pace;
mod room;
mod schedule;

use std::time::{Duration, Instant};

use flow_core::internal::{Id, Wakeups};

use self::barriers::Barriers;
pub(crate) use self::pace::Pace;
pub(crate) use self::room::{Load, Room};
use self::schedule::Schedule;
use crate::callbacks::Fault;
use crate::options::Options;
use crate::store::{Store, TakenFrom};
use crate::{Error, Health, Metrics};

/// A row is an item that takes room, with the adds that it has absorbed. Rows are numbered from
/// zero in the order of their admission.
pub(crate) struct State<S: ?Sized> {
    pub phase: Phase,
    pub ledger: Ledger,
    pub room: Room,
    pub schedule: Schedule,
    pub barriers: Barriers,
    pub pace: Pace,
    pub store: S,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Open,
    /// No new items; the rest are written.
    Draining,
    /// The deadline has passed or the runtime has stopped; the rest are dead-lettered.
    Aborted,
}

/// The counters that the store's count of rows does not give.
#[derive(Default)]
pub(crate) struct Ledger {
    pub coalesced: u64,
    /// Newcomers that were shed without becoming rows.
    pub turned_away: u64,
    pub retries: u64,
    pub splits: u64,
    pub backpressured: u64,
    /// Rows that have left the store, for the sink or to be evicted.
    pub taken: u64,
    written: u64,
    shed: u64,
    dead_lettered: u64,
    flushes: u64,
    max_buffer_age: Duration,
}

impl Ledger {
    fn settled(&self) -> u64 {
        self.written + self.shed + self.dead_lettered
    }
}

impl<S> State<S> {
    pub(crate) fn new(options: &Options, now: Instant, store: S) -> Self {
        Self {
            phase: Phase::Open,
            ledger: Ledger::default(),
            room: Room::new(options),
            schedule: Schedule::new(options, now),
            barriers: Barriers::default(),
            pace: Pace::new(),
            store,
        }
    }
}

impl<S: Store + ?Sized> State<S> {
    pub(crate) fn held(&self) -> usize {
        (self.store.admitted() - self.ledger.settled()) as usize
    }

    /// Every item that was accepted, whatever became of it.
    #[inline]
    pub(crate) fn offers(&self) -> u64 {
        let ledger = &self.ledger;
        self.store.admitted() + ledger.coalesced + ledger.turned_away
    }

    /// Acts on whatever has changed, and gives the number of workers to start.
    pub(crate) fn rebalance(&mut self, wakeups: &mut Wakeups) -> usize {
        self.room.serve(wakeups);
        if !self.room.has_waiters() {
            self.store.lease(&mut self.room);
        }
        let held = self.held();
        if self.room.needs_a_flush(held) {
            self.make_all_due();
        }
        if held == 0 {
            self.rest(wakeups);
        }
        if self.may_send() { self.schedule.plan(self.store.next_batch(), wakeups) } else { 0 }
    }

    /// Past the deadline nothing new reaches the sink, even before the alarm has rung.
    #[inline]
    pub(crate) fn may_send(&self) -> bool {
        self.phase != Phase::Aborted && !self.schedule.is_past_close_deadline()
    }

    fn rest(&mut self, wakeups: &mut Wakeups) {
        self.pace.restart(self.offers());
        self.schedule.rest(self.phase != Phase::Open, wakeups);
        self.room.trim();
        self.store.trim();
    }

    /// Says whether that is news.
    #[inline]
    pub(crate) fn make_all_due(&mut self) -> bool {
        self.schedule.make_due_before(self.store.admitted())
    }

    /// Starts a flight with the next batch, if one may go.
    pub(crate) fn take_off(&mut self) -> Option<(Id, TakenFrom<S>)> {
        let (since, taken) = loop {
            let next = self.store.next_batch()?;
            let may_go = match self.phase {
                // One at a time, so that the dead-letter hook sees each key's values in order.
                Phase::Aborted => self.schedule.flights() == 0,
                _ => self.schedule.may_start(&next),
            };
            if !may_go {
                return None;
            }
            if let Some(taken) = self.store.take(&mut self.room) {
                break taken;
            }
        };
        self.ledger.taken += taken.len() as u64;
        self.ledger.flushes += u64::from(self.phase != Phase::Aborted);
        self.note_buffer_age(Some(since), self.schedule.now());
        Some((self.schedule.start_flight(since), taken))
    }

    /// Enters rows that have ended. `rows_before` counts those among them below a row number.
    pub(crate) fn settle<E: Fault>(
        &mut self,
        load: Load,
        rows_before: impl Fn(u64) -> usize,
        error: Option<&Error<E>>,
        wakeups: &mut Wakeups,
    ) {
        *match error {
            None => &mut self.ledger.written,
            Some(Error::Dropped) => &mut self.ledger.shed,
            Some(_) => &mut self.ledger.dead_lettered,
        } += load.rows as u64;
        self.room.release(load);
        self.barriers.settle(load.rows, rows_before, error, wakeups);
    }

    /// A barrier behind all that has been admitted.
    pub(crate) fn flush(&mut self) -> Id {
        let admitted = self.store.admitted();
        self.schedule.make_due_before(admitted);
        self.barriers.raise(admitted)
    }

    pub(crate) fn close(&mut self, wakeups: &mut Wakeups) {
        if self.phase == Phase::Open {
            self.phase = Phase::Draining;
            self.store.stop(&mut self.room);
            self.room.dismiss_waiters(wakeups);
            self.make_all_due();
            self.barriers.begin_close(self.store.admitted());
        }
    }

    pub(crate) fn note_buffer_age(&mut self, since: Option<Instant>, now: Instant) -> Duration {
        self.ledger.max_buffer_age = self.ledger.max_buffer_age.max(age(since, now));
        self.ledger.max_buffer_age
    }

    pub(crate) fn metrics(&mut self, now: Instant) -> Metrics {
        let max_buffer_age = self.note_buffer_age(self.store.oldest(), now);
        let (ledger, rows) = (&self.ledger, self.store.admitted());
        Metrics {
            adds: rows + ledger.coalesced + ledger.turned_away,
            written: ledger.written,
            coalesced: ledger.coalesced,
            dropped: ledger.shed + ledger.turned_away,
            dead_lettered: ledger.dead_lettered,
            pending: rows - ledger.settled(),
            flushes: ledger.flushes,
            retries: ledger.retries,
            splits: ledger.splits,
            backpressured: ledger.backpressured,
            max_buffer_age,
        }
    }

    pub(crate) fn health(&mut self, now: Instant) -> Health {
        let (rows, oldest_buffered) = (self.store.admitted(), self.store.oldest());
        let held = (rows - self.ledger.settled()) as usize;
        let oldest = self.schedule.oldest_in_flight().into_iter().chain(oldest_buffered).min();
        Health {
            buffered: (rows - self.ledger.taken) as usize,
            held,
            held_weight: self.room.held_weight(),
            oldest_pending_age: age(oldest, now),
            max_buffer_age: self.note_buffer_age(oldest_buffered, now),
            active_flushes: self.schedule.flights(),
            is_full: self.room.is_full(held),
            is_closed: self.phase != Phase::Open,
        }
    }
}

fn age(since: Option<Instant>, now: Instant) -> Duration {
    since.map_or(Duration::ZERO, |since| now.saturating_duration_since(since))
}
