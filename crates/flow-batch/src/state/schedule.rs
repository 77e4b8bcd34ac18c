use std::task::Waker;
use std::time::{Duration, Instant};

use flow_core::internal::{Arena, Id, List, Wakeups, deadline};

use crate::options::Options;
use crate::store::NextBatch;

/// Decides when a batch is due, how many workers to start, and when the alarm must ring.
pub(crate) struct Schedule {
    flush_age: Duration,
    max_flights: usize,
    /// The latest time that anyone has read. The alarm covers what falls due after it.
    now: Instant,
    /// Rows below this number are due whatever their age.
    due_before: u64,
    /// When the oldest row of each batch in flight was admitted.
    flights: Arena<Instant>,
    in_flight: List,
    /// Workers without a batch, who will look for one at their next turn.
    scouts: usize,
    close_deadline: Option<Instant>,
    /// When the alarm rings next.
    alarm: Option<Instant>,
    alarm_task: Option<Waker>,
}

impl Schedule {
    pub(crate) fn new(options: &Options, now: Instant) -> Self {
        Self {
            flush_age: options.flush_age,
            max_flights: options.max_concurrent_flushes,
            now,
            due_before: 0,
            flights: Arena::default(),
            in_flight: List::default(),
            scouts: 0,
            close_deadline: None,
            alarm: None,
            alarm_task: None,
        }
    }

    pub(crate) fn now(&self) -> Instant {
        self.now
    }

    #[inline]
    pub(crate) fn tell_time(&mut self, now: Instant) -> Instant {
        self.now = self.now.max(now);
        self.now
    }

    /// `row` never goes back. Says whether it has moved.
    #[inline]
    pub(crate) fn make_due_before(&mut self, row: u64) -> bool {
        std::mem::replace(&mut self.due_before, row) < row
    }

    pub(crate) fn may_start(&self, next: &NextBatch) -> bool {
        self.flights() < self.max_flights && self.due_at(next).is_some_and(|at| at <= self.now)
    }

    #[inline]
    fn due_at(&self, next: &NextBatch) -> Option<Instant> {
        if next.full_batches > 0 || next.first_row < self.due_before {
            return Some(self.now);
        }
        deadline(next.since, self.flush_age)
    }

    /// Sets the alarm for a batch that is not due yet, or gives the number of workers to start
    /// for those that are.
    #[inline]
    pub(crate) fn plan(&mut self, next: Option<NextBatch>, wakeups: &mut Wakeups) -> usize {
        let Some((next, due_at)) = next.and_then(|next| Some((next, self.due_at(&next)?))) else {
            return 0;
        };
        if due_at > self.now {
            self.ring_by(due_at, wakeups);
            return 0;
        }
        let wanted = next.full_batches.max(1).min(self.max_flights - self.flights());
        let missing = wanted.saturating_sub(self.scouts);
        self.scouts += missing;
        missing
    }

    #[inline]
    pub(crate) fn flights(&self) -> usize {
        self.flights.len()
    }

    pub(crate) fn start_flight(&mut self, since: Instant) -> Id {
        self.flights.push_back(&mut self.in_flight, since)
    }

    /// The flight's worker becomes a scout again.
    pub(crate) fn end_flight(&mut self, flight: Id) {
        self.flights.remove_from(&mut self.in_flight, flight);
        self.scouts += 1;
    }

    pub(crate) fn oldest_in_flight(&self) -> Option<Instant> {
        self.flights.iter(&self.in_flight).copied().min()
    }

    pub(crate) fn remove_scout(&mut self) {
        self.scouts -= 1;
    }

    /// The earliest deadline of all callers counts.
    pub(crate) fn close_by(&mut self, deadline: Instant, wakeups: &mut Wakeups) {
        self.close_deadline = Some(self.close_deadline.map_or(deadline, |set| set.min(deadline)));
        self.ring_by(deadline, wakeups);
    }

    pub(crate) fn is_past_close_deadline(&self) -> bool {
        self.close_deadline.is_some_and(|deadline| deadline <= self.now)
    }

    /// An alarm that is set earlier stays, so that a flood of full batches never wakes its task.
    #[inline]
    fn ring_by(&mut self, deadline: Instant, wakeups: &mut Wakeups) {
        if self.alarm.is_none_or(|alarm| deadline < alarm) {
            self.alarm = Some(deadline);
            self.wake_alarm_task(wakeups);
        }
    }

    fn wake_alarm_task(&mut self, wakeups: &mut Wakeups) {
        if let Some(task) = self.alarm_task.take() {
            wakeups.wake(task);
        }
    }

    /// The alarm's task is running: gives when it must ring next.
    pub(crate) fn reset_alarm(
        &mut self,
        next: Option<NextBatch>,
        task: &Waker,
        wakeups: &mut Wakeups,
    ) -> Option<Instant> {
        let due_at = next.and_then(|next| self.due_at(&next));
        let deadlines = [self.alarm, due_at, self.close_deadline].into_iter().flatten();
        self.alarm = deadlines.filter(|deadline| *deadline > self.now).min();
        wakeups.refresh(self.alarm_task.get_or_insert_with(|| task.clone()), task);
        self.alarm
    }

    /// Nothing is held, so the alarm's task drops its timer, and ends if the batcher is closed.
    pub(crate) fn rest(&mut self, is_closed: bool, wakeups: &mut Wakeups) {
        self.flights.trim();
        if self.alarm.take().is_some() || is_closed {
            self.wake_alarm_task(wakeups);
        }
    }
}
