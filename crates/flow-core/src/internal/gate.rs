use std::task::{Context, Poll};

use super::sync::Mutex;
use super::sync::atomic::AtomicIsize;
use super::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use super::{Line, Place, Wakeups};

/// The bit of the state that says that someone may be waiting for the gate to be idle.
const WATCHED: isize = 1;
/// One permit, in the rest of the state.
const PERMIT: isize = 2;

/// Permits that are given out first come, first served. While nobody waits, taking or returning
/// one is a single atomic operation.
///
/// The gate counts permits and does not own them: its user must return each one, and must
/// [`leave`](Self::leave) a wait that it does not finish.
pub struct Gate {
    /// The free permits or, below zero, the number of unserved waiters; and [`WATCHED`].
    /// A change that begins or ends below zero is made under the lock.
    state: AtomicIsize,
    /// The state when every permit is free.
    idle: isize,
    lines: Mutex<Lines>,
}

#[derive(Default)]
struct Lines {
    for_permit: Line,
    for_idle: Line,
}

impl Gate {
    /// More than `isize::MAX / 2` permits are as good as that many.
    pub fn new(permits: usize) -> Self {
        let idle = permits.min((isize::MAX / PERMIT) as usize) as isize * PERMIT;
        Self { state: AtomicIsize::new(idle), idle, lines: Mutex::default() }
    }

    /// The permits that are out, including those granted to a waiter that has yet to wake.
    pub fn held(&self) -> usize {
        ((self.idle - (self.state.load(Acquire) & !WATCHED).max(0)) / PERMIT) as usize
    }

    /// Whether a holder must return its permit rather than use it again.
    #[inline]
    pub fn has_waiters(&self) -> bool {
        self.state.load(Relaxed) < 0
    }

    /// Takes a free permit. None is free while anyone waits, so this never jumps the line.
    #[inline]
    pub fn try_acquire(&self) -> bool {
        self.try_acquire_up_to(1) == 1
    }

    /// Takes as many of `wanted` permits as are free, and says how many.
    #[inline]
    pub fn try_acquire_up_to(&self, wanted: u32) -> u32 {
        let free = |state: isize| (state / PERMIT).clamp(0, wanted as isize);
        let take = |state| (state >= PERMIT).then(|| state - free(state) * PERMIT);
        self.state.try_update(Acquire, Relaxed, take).map_or(0, |state| free(state) as u32)
    }

    /// Takes a permit, or waits for one at `place`, which is `None` before and after the wait.
    #[inline]
    pub fn poll_acquire(&self, place: &mut Option<Place>, cx: &mut Context<'_>) -> Poll<()> {
        if place.is_none() && self.try_acquire() {
            return Poll::Ready(());
        }
        self.poll_line(place, cx)
    }

    fn poll_line(&self, place: &mut Option<Place>, cx: &mut Context<'_>) -> Poll<()> {
        let mut wakeups = Wakeups::default();
        let line = &mut self.lines.lock().for_permit;
        let turn = match place {
            Some(place) => line.poll(place, cx.waker(), &mut wakeups),
            None => {
                // Joining clones the waker, which may panic, so it precedes the count.
                *place = Some(line.join((), cx.waker()));
                let was_free = self.state.fetch_sub(PERMIT, Acquire) >= PERMIT;
                if was_free { Poll::Ready(()) } else { Poll::Pending }
            }
        };
        if let Some(place) = place.take_if(|_| turn.is_ready()) {
            line.leave(place, &mut wakeups);
            line.trim();
        }
        turn
    }

    /// Gives up a wait for a permit. One that was granted meanwhile goes to the next in line.
    pub fn leave(&self, place: Place) {
        let mut wakeups = Wakeups::default();
        let mut lines = self.lines.lock();
        let was_served = lines.for_permit.leave(place, &mut wakeups).is_some();
        lines.for_permit.trim();
        if was_served {
            drop(lines);
            self.release(1);
        } else {
            self.state.fetch_add(PERMIT, Relaxed);
        }
    }

    #[inline]
    pub fn release(&self, mut permits: usize) {
        while permits > 0 {
            let returned = permits as isize * PERMIT;
            let concerns_nobody = |state| state >= 0 && state + returned != self.idle | WATCHED;
            let give = |state| concerns_nobody(state).then(|| state + returned);
            if self.state.try_update(Release, Relaxed, give).is_ok() {
                return;
            }
            // One at a time, so that each waker is woken outside the lock with no list to hold it.
            self.release_one_and_wake();
            permits -= 1;
        }
    }

    fn release_one_and_wake(&self) {
        let mut wakeups = Wakeups::default();
        let mut lines = self.lines.lock();
        let state = self.state.fetch_add(PERMIT, Release);
        if state < 0 {
            let mut is_first = true;
            lines.for_permit.serve(&mut wakeups, |()| std::mem::take(&mut is_first));
        } else if state + PERMIT == self.idle | WATCHED {
            self.state.fetch_and(!WATCHED, Acquire);
            lines.for_idle.serve_all(&mut wakeups);
        }
    }

    /// Ready once every permit has been free at some moment since the first poll.
    pub fn poll_idle(&self, place: &mut Option<Place>, cx: &mut Context<'_>) -> Poll<()> {
        let mut wakeups = Wakeups::default();
        let line = &mut self.lines.lock().for_idle;
        match place {
            Some(place) => std::task::ready!(line.poll(place, cx.waker(), &mut wakeups)),
            None if self.state.fetch_or(WATCHED, Acquire) >= self.idle => {}
            None => {
                *place = Some(line.join((), cx.waker()));
                return Poll::Pending;
            }
        }
        if let Some(place) = place.take() {
            line.leave(place, &mut wakeups);
            line.trim();
        }
        Poll::Ready(())
    }

    /// Gives up a wait of [`poll_idle`](Self::poll_idle).
    pub fn leave_idle(&self, place: Place) {
        let mut wakeups = Wakeups::default();
        let line = &mut self.lines.lock().for_idle;
        line.leave(place, &mut wakeups);
        line.trim();
    }
}
