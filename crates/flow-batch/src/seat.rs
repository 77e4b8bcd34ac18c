//! Receipts for rows that any number of adds may share.
//!
//! A row gets a seat when its first receipt is made. Seats come in pages, about one a batch, so
//! that awaiting a row allocates nothing.

use std::sync::Arc;
use std::task::{Poll, Waker};

use flow_core::internal::sync::Mutex;
use flow_core::internal::{Arena, Id, List, Wakeups};

use crate::outcome::{Outcome, Outcomes};

const SMALLEST_PAGE: usize = 4;
/// Bounds what one long-lived receipt keeps alive.
const LARGEST_PAGE: usize = 4096;

struct Page<R, E> {
    outcomes: Outcomes<R, E>,
    waiters: Mutex<Waiters>,
}

struct Waiters {
    wakers: Arena<Waker>,
    /// `None` once the seat's waiters have been woken.
    by_seat: Box<[Option<List>]>,
}

/// Hands out seats.
pub(crate) struct Usher<R, E> {
    page: Option<Arc<Page<R, E>>>,
    free: std::ops::Range<usize>,
    seated_since_turn: usize,
    seated_before_turn: usize,
}

impl<R, E> Usher<R, E> {
    pub(crate) fn new() -> Self {
        Self { page: None, free: 0..0, seated_since_turn: 0, seated_before_turn: 0 }
    }

    pub(crate) fn next_seat(&mut self) -> Seat<R, E> {
        self.seated_since_turn += 1;
        if let (Some(page), Some(index)) = (&self.page, self.free.next()) {
            return Seat { page: page.clone(), index };
        }
        let demand = self.seated_since_turn.max(self.seated_before_turn);
        let seats = demand.next_power_of_two().clamp(SMALLEST_PAGE, LARGEST_PAGE);
        let mut wakers = Arena::default();
        wakers.reserve(seats);
        let by_seat = (0..seats).map(|_| Some(List::default())).collect();
        let waiters = Mutex::new(Waiters { wakers, by_seat });
        let page = Arc::new(Page { outcomes: Outcomes::new(seats), waiters });
        (self.page, self.free) = (Some(page.clone()), 1..seats);
        Seat { page, index: 0 }
    }

    /// Lets go of the page before a sink's result can land in it, since this is under the lock.
    pub(crate) fn turn_page(&mut self) {
        if self.page.take().is_some() {
            self.seated_before_turn = std::mem::take(&mut self.seated_since_turn);
        }
    }
}

/// Where one row's outcome goes.
pub(crate) struct Seat<R, E> {
    page: Arc<Page<R, E>>,
    index: usize,
}

impl<R, E> Seat<R, E> {
    pub(crate) fn wait(&self) -> SeatWait<R, E> {
        SeatWait { seat: Self { page: self.page.clone(), index: self.index }, waker: None }
    }

    pub(crate) fn set(&self, outcome: Outcome<R, E>) {
        self.page.outcomes.set(self.index, outcome);
    }

    /// Collects the waiters, once the outcome is set.
    pub(crate) fn release(&self, wakeups: &mut Wakeups) {
        let waiters = &mut *self.page.waiters.lock();
        let mut list = waiters.by_seat[self.index].take().unwrap_or_default();
        while let Some(waker) = waiters.wakers.pop_front(&mut list) {
            wakeups.wake(waker);
        }
    }

    fn outcome(&self) -> Option<&Outcome<R, E>> {
        self.page.outcomes.get(self.index)
    }
}

/// One receipt's wait for a seat's outcome.
pub(crate) struct SeatWait<R, E> {
    seat: Seat<R, E>,
    waker: Option<Id>,
}

impl<R, E> SeatWait<R, E> {
    pub(crate) fn poll(&mut self, waker: &Waker) -> Poll<&Outcome<R, E>> {
        if self.seat.outcome().is_none() {
            let mut wakeups = Wakeups::default();
            let Waiters { wakers, by_seat } = &mut *self.seat.page.waiters.lock();
            match (&mut by_seat[self.seat.index], self.waker) {
                (Some(_), Some(id)) => wakeups.refresh(&mut wakers[id], waker),
                (Some(list), None) => self.waker = Some(wakers.push_back(list, waker.clone())),
                (None, _) => {}
            }
        }
        self.seat.outcome().map_or(Poll::Pending, Poll::Ready)
    }
}

impl<R, E> Drop for SeatWait<R, E> {
    fn drop(&mut self) {
        // Once there is an outcome, `release` takes the waker.
        if let (Some(id), None) = (self.waker, self.seat.outcome()) {
            let mut wakeups = Wakeups::default();
            let Waiters { wakers, by_seat } = &mut *self.seat.page.waiters.lock();
            if let Some(list) = &mut by_seat[self.seat.index] {
                wakeups.discard(wakers.remove_from(list, id));
            }
        }
    }
}
