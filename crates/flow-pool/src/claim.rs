use std::sync::Arc;
use std::task::{Context, Poll};

use flow_core::internal::Place;

use crate::shared::Shared;

/// What one run or call has of its pool: slots, and at most one place in the queue for another.
/// Dropping it gives everything back, so it is declared after the tasks that use the slots.
pub(crate) struct Claim {
    pub pool: Arc<Shared>,
    used: usize,
    /// The used slots, and the spares: those whose tasks have ended, kept for the next tasks to
    /// save a trip to the gate. A count of spares alone would change with `used` for every task,
    /// and the compiler fuses the two updates into a load that stalls.
    held: usize,
    place: Option<Place>,
    is_open_run: bool,
}

impl Claim {
    #[inline]
    pub fn new(pool: Arc<Shared>) -> Self {
        Self { pool, used: 0, held: 0, place: None, is_open_run: false }
    }

    /// Keeps the pool from counting as idle until the run is closed.
    #[inline]
    pub fn open_run(&mut self) {
        self.is_open_run = self.is_open_run || self.pool.runs.try_acquire();
    }

    #[inline]
    pub fn close_run(&mut self) {
        self.pool.runs.release(std::mem::take(&mut self.is_open_run).into());
    }

    /// Whether the limit could allow one more slot than those in use.
    #[inline]
    pub fn is_below_limit(&self) -> bool {
        self.used < self.pool.limit
    }

    #[inline]
    pub fn has_slot(&self) -> bool {
        self.used > 0
    }

    /// Puts one more slot to use, after all who were waiting for one already.
    #[inline]
    pub fn poll_slot(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.held == self.used || self.place.is_some() || self.pool.slots.has_waiters() {
            self.release_spare();
            std::task::ready!(self.pool.slots.poll_acquire(&mut self.place, cx));
            self.held += 1;
        }
        self.used += 1;
        Poll::Ready(())
    }

    /// Takes up to `slots` free ones at a stroke, as spares.
    pub fn stock_up(&mut self, slots: u32) {
        self.held += self.pool.slots.try_acquire_up_to(slots) as usize;
    }

    /// Makes a slot spare. [`release_spare`](Self::release_spare) must follow in the same poll.
    #[inline]
    pub fn end_use(&mut self) {
        self.used -= 1;
    }

    /// Forgets a slot that someone else will release.
    #[inline]
    pub fn hand_over(&mut self) {
        self.held -= 1;
        self.used -= 1;
    }

    #[inline]
    pub fn release_spare(&mut self) {
        self.pool.slots.release(std::mem::replace(&mut self.held, self.used) - self.used);
    }

    #[inline]
    pub fn leave_queue(&mut self) {
        if let Some(place) = self.place.take() {
            self.pool.slots.leave(place);
        }
    }
}

impl Drop for Claim {
    #[inline]
    fn drop(&mut self) {
        self.leave_queue();
        self.pool.slots.release(self.held);
        self.close_run();
    }
}
