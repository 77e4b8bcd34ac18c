use std::ops::{AddAssign, SubAssign};
use std::task::{Poll, Waker};

use flow_core::internal::{Line, Place, Wakeups};

use crate::options::{Options, Overflow};

/// An amount of room.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Load {
    pub rows: usize,
    pub weight: usize,
}

impl Load {
    pub(crate) const fn row(weight: usize) -> Self {
        Self { rows: 1, weight }
    }

    pub(crate) const fn rows(rows: usize) -> Self {
        Self { rows, weight: 0 }
    }

    pub(crate) const fn weight(weight: usize) -> Self {
        Self { rows: 0, weight }
    }

    pub(crate) const fn fits_in(self, space: Self) -> bool {
        self.rows <= space.rows && self.weight <= space.weight
    }
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        (self.rows, self.weight) = (self.rows + other.rows, self.weight + other.weight);
    }
}

impl SubAssign for Load {
    fn sub_assign(&mut self, other: Self) {
        (self.rows, self.weight) = (self.rows - other.rows, self.weight - other.weight);
    }
}

/// What a task in the line waits for.
struct Demand {
    needs: Load,
    /// Set aside for it once it is served.
    keeps: Load,
}

/// The high-water mark and the weight budget, and the line for them.
pub(crate) struct Room {
    max: Load,
    /// Not held, granted, or leased to the lock-free buffer.
    free: Load,
    /// Set aside for waiters who have been served and have not come back yet.
    granted: Load,
    /// Less free weight than this is no room: 1, or what was refused since the last release.
    useful_weight: usize,
    /// If not, the line holds only calls of `ready`, which take nothing.
    producers_wait: bool,
    line: Line<Demand>,
}

impl Room {
    pub(crate) fn new(options: &Options) -> Self {
        let max = Load { rows: options.high_water_mark(), weight: options.max_held_weight };
        let (granted, producers_wait) = (Load::default(), options.overflow == Overflow::Wait);
        Self { max, free: max, granted, useful_weight: 1, producers_wait, line: Line::default() }
    }

    #[inline]
    pub(crate) fn free(&self) -> Load {
        self.free
    }

    #[inline]
    pub(crate) fn take(&mut self, load: Load) {
        self.free -= load;
    }

    #[inline]
    pub(crate) fn release(&mut self, load: Load) {
        self.free += load;
        self.useful_weight = 1;
    }

    /// A producer that cannot wait found no room for `load`, so `ready` must not promise less.
    pub(crate) fn refuse(&mut self, load: Load) {
        self.useful_weight = self.useful_weight.max(load.weight);
    }

    #[inline]
    pub(crate) fn has_waiters(&self) -> bool {
        self.line.has_waiters()
    }

    /// Whether a newcomer who took `load` would take it from someone in the line.
    #[inline]
    pub(crate) fn is_awaited(&self, load: Load) -> bool {
        self.has_waiters() && self.producers_wait && (load.rows > 0 || self.max.weight < usize::MAX)
    }

    pub(crate) fn held_weight(&self) -> usize {
        self.max.weight - self.free.weight - self.granted.weight
    }

    #[inline]
    pub(crate) fn is_full(&self, held: usize) -> bool {
        held + self.granted.rows >= self.max.rows
            || self.free.weight < self.useful_weight
            || self.has_waiters()
    }

    /// Only a flush can make room. Served waiters come first, or each would be a batch of one.
    #[inline]
    pub(crate) fn needs_a_flush(&self, held: usize) -> bool {
        self.granted.rows == 0 && self.is_full(held)
    }

    pub(crate) fn wait_to_take(&mut self, load: Load, waker: &Waker) -> Place {
        self.line.join(Demand { needs: load, keeps: load }, waker)
    }

    /// Waits to be told of room, without taking any.
    pub(crate) fn wait_to_see(&mut self, waker: &Waker) -> Place {
        let needs = Load::row(self.useful_weight);
        self.line.join(Demand { needs, keeps: Load::default() }, waker)
    }

    pub(crate) fn poll(&mut self, place: &Place, waker: &Waker, wakeups: &mut Wakeups) -> Poll<()> {
        self.line.poll(place, waker, wakeups)
    }

    /// Leaves the line. What was set aside is free again, for the caller to take under this lock.
    pub(crate) fn leave(&mut self, place: Place, wakeups: &mut Wakeups) {
        if let Some(demand) = self.line.leave(place, wakeups) {
            self.granted -= demand.keeps;
            self.free += demand.keeps;
        }
    }

    #[inline]
    pub(crate) fn serve(&mut self, wakeups: &mut Wakeups) {
        self.line.serve(wakeups, |demand| {
            let fits = demand.needs.fits_in(self.free);
            if fits {
                self.free -= demand.keeps;
                self.granted += demand.keeps;
            }
            fits
        });
    }

    /// Wakes everyone in the line, with nothing set aside.
    pub(crate) fn dismiss_waiters(&mut self, wakeups: &mut Wakeups) {
        self.line.serve(wakeups, |demand| {
            demand.keeps = Load::default();
            true
        });
    }

    pub(crate) fn trim(&mut self) {
        self.line.trim();
    }
}
