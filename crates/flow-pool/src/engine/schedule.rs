//! The timeouts and retry delays of all of a run's tasks, on one timer.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::task::Context;
use std::time::{Duration, Instant};

use flow_core::internal::{Arena, Id, List, Timer};

use crate::shared::Shared;

#[derive(Default)]
pub(crate) struct Schedule {
    timeouts: Arena<Timeout>,
    /// All timeouts are equally long, so the order of their starts is the order of their ends.
    by_age: List,
    delays: BinaryHeap<Reverse<(Instant, usize)>>,
    /// Time that timeouts do not count: all that a stream's consumer has had.
    paused_for: Duration,
    paused_at: Option<Instant>,
    timer: Timer,
}

struct Timeout {
    slot: usize,
    /// Less `paused_for`. `None` until the end of the poll in which the attempt began, so that
    /// one reading of the clock serves all such attempts, and none gets less than its time.
    end: Option<Instant>,
}

/// A slot whose time has come.
pub(crate) enum Due {
    /// It stays due until its timeout is removed.
    Timeout(usize),
    Retry(usize),
}

impl Schedule {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.by_age.is_empty() && self.delays.is_empty()
    }

    #[inline]
    pub fn add_timeout(&mut self, slot: usize) -> Id {
        self.timeouts.push_back(&mut self.by_age, Timeout { slot, end: None })
    }

    #[inline]
    pub fn remove_timeout(&mut self, id: Id) {
        self.timeouts.remove_from(&mut self.by_age, id);
    }

    pub fn add_delay(&mut self, slot: usize, end: Instant) {
        self.delays.push(Reverse((end, slot)));
    }

    pub fn has_due(&self, now: Instant) -> bool {
        self.first_end().is_some_and(|end| end <= now)
    }

    pub fn next_due(&mut self, now: Instant) -> Option<Due> {
        if let Some((_, slot)) = self.first_timeout().filter(|&(end, _)| end <= now) {
            return Some(Due::Timeout(slot));
        }
        let (_, slot) = self.first_delay().filter(|&(end, _)| end <= now)?;
        self.delays.pop();
        Some(Due::Retry(slot))
    }

    /// Starts the timeouts that were added in this poll.
    #[inline]
    pub fn start_timeouts(&mut self, pool: &Shared) {
        if self.by_age.back().is_some_and(|newest| self.timeouts[newest].end.is_none()) {
            self.start_timeouts_at(pool.runtime().now(), pool);
        }
    }

    fn start_timeouts_at(&mut self, now: Instant, pool: &Shared) {
        let end = pool.timeout.map(|timeout| now - self.paused_for + timeout);
        let mut next = self.by_age.back();
        while let Some(id) = next.filter(|&id| self.timeouts[id].end.is_none()) {
            self.timeouts[id].end = end;
            next = self.timeouts.previous(id);
        }
    }

    /// Stops the timeouts until [`resume`](Self::resume). Retry delays go on.
    #[inline]
    pub fn pause(&mut self, pool: &Shared) {
        if !self.by_age.is_empty() {
            let now = *self.paused_at.insert(pool.runtime().now());
            self.start_timeouts_at(now, pool);
        }
    }

    pub fn resume(&mut self, now: Instant) {
        self.paused_for += self.paused_at.take().map_or(Duration::ZERO, |start| now - start);
    }

    /// Wakes the task when the first slot is due, at once if one is.
    pub fn wake_when_due(&mut self, pool: &Shared, cx: &mut Context<'_>) {
        let Some(first) = self.first_end() else { return };
        if self.timer.poll_until(pool.runtime(), first, cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }

    fn first_end(&self) -> Option<Instant> {
        self.first_timeout().into_iter().chain(self.first_delay()).map(|(end, _)| end).min()
    }

    fn first_timeout(&self) -> Option<(Instant, usize)> {
        let oldest = &self.timeouts[self.by_age.front()?];
        Some((oldest.end? + self.paused_for, oldest.slot))
    }

    fn first_delay(&self) -> Option<(Instant, usize)> {
        self.delays.peek().map(|first| first.0)
    }
}
