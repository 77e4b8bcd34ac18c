use std::fmt;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use super::sync::Mutex;
use super::{Line, Place, Wakeups};

/// An outcome that is set once and awaited by many. Unlike `event_listener::Event`, it wakes
/// its waiters outside its lock.
pub struct Latch<T> {
    outcome: OnceLock<T>,
    waiters: Mutex<Line>,
}

impl<T> Default for Latch<T> {
    fn default() -> Self {
        Self { outcome: OnceLock::new(), waiters: Mutex::default() }
    }
}

impl<T> Latch<T> {
    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.outcome.get()
    }

    /// Sets the outcome and wakes the waiters, or hands `outcome` back if one is set already.
    pub fn set(&self, outcome: T) -> Result<(), T> {
        self.outcome.set(outcome)?;
        let mut wakeups = Wakeups::default();
        self.waiters.lock().serve_all(&mut wakeups);
        Ok(())
    }
}

/// One task's wait for a [`Latch`].
pub struct LatchWait<T> {
    latch: Arc<Latch<T>>,
    place: Option<Place>,
}

impl<T> LatchWait<T> {
    pub fn new(latch: Arc<Latch<T>>) -> Self {
        Self { latch, place: None }
    }

    pub fn latch(&self) -> &Arc<Latch<T>> {
        &self.latch
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<&T> {
        if self.latch.get().is_none() {
            let mut wakeups = Wakeups::default();
            let mut waiters = self.latch.waiters.lock();
            match &self.place {
                Some(place) => _ = waiters.poll(place, cx.waker(), &mut wakeups),
                // `set` stores before it locks: either it is seen here, or it will see us.
                None if self.latch.get().is_none() => {
                    self.place = Some(waiters.join((), cx.waker()));
                }
                None => {}
            }
        }
        self.latch.get().map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T> Drop for LatchWait<T> {
    fn drop(&mut self) {
        // A latch that is set has given up its wakers, and frees their places with itself.
        if let (Some(place), None) = (self.place.take(), self.latch.get()) {
            let mut wakeups = Wakeups::default();
            let mut waiters = self.latch.waiters.lock();
            waiters.leave(place, &mut wakeups);
            waiters.trim();
        }
    }
}

impl<T> fmt::Debug for LatchWait<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LatchWait").field("is_set", &self.latch.get().is_some()).finish()
    }
}
