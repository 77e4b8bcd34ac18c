use std::task::{Poll, Waker};

use super::{Arena, Id, List, Wakeups};

/// Tasks that wait their turn, first come first served, each with a demand `D`.
///
/// It has no lock: it lives under the lock that guards what is waited for.
pub struct Line<D = ()> {
    waiters: Arena<Waiter<D>>,
    unserved: List,
}

struct Waiter<D> {
    demand: D,
    /// `None` once served.
    waker: Option<Waker>,
}

/// One task's place in a [`Line`]. Its holder must [`leave`](Line::leave), served or not.
#[derive(Debug)]
#[must_use]
pub struct Place(Id);

impl<D> Default for Line<D> {
    fn default() -> Self {
        Self { waiters: Arena::default(), unserved: List::default() }
    }
}

impl<D> Line<D> {
    /// Whether anyone is still waiting to be served.
    #[inline]
    pub fn has_waiters(&self) -> bool {
        !self.unserved.is_empty()
    }

    pub fn join(&mut self, demand: D, waker: &Waker) -> Place {
        let waiter = Waiter { demand, waker: Some(waker.clone()) };
        Place(self.waiters.push_back(&mut self.unserved, waiter))
    }

    /// Serves waiters from the front, until `grant` refuses one. Nobody passes that one.
    #[inline]
    pub fn serve(&mut self, wakeups: &mut Wakeups, mut grant: impl FnMut(&mut D) -> bool) {
        while let Some(id) = self.unserved.front() {
            let waiter = &mut self.waiters[id];
            if !grant(&mut waiter.demand) {
                break;
            }
            wakeups.wake(waiter.waker.take().expect("an unserved waiter has a waker"));
            self.waiters.unlink(&mut self.unserved, id);
        }
    }

    pub fn serve_all(&mut self, wakeups: &mut Wakeups) {
        if self.has_waiters() {
            wakeups.reserve(self.waiters.len());
            self.serve(wakeups, |_| true);
        }
    }

    /// Ready once `place` has been served; until then, `waker` is the one to wake.
    pub fn poll(&mut self, place: &Place, waker: &Waker, wakeups: &mut Wakeups) -> Poll<()> {
        let Some(stored) = &mut self.waiters[place.0].waker else { return Poll::Ready(()) };
        wakeups.refresh(stored, waker);
        Poll::Pending
    }

    /// Gives the demand back if it was served, so that the caller can use or return the grant.
    pub fn leave(&mut self, place: Place, wakeups: &mut Wakeups) -> Option<D> {
        if self.waiters[place.0].waker.is_some() {
            self.waiters.unlink(&mut self.unserved, place.0);
        }
        let Waiter { demand, waker } = self.waiters.remove(place.0);
        let Some(waker) = waker else { return Some(demand) };
        wakeups.discard(waker);
        None
    }

    /// Gives back the memory of a burst, if everyone has left.
    pub fn trim(&mut self) {
        self.waiters.trim();
    }
}
