use std::task::Waker;

use super::contain;

/// Wakers that were collected under a lock. They are woken, in order, when this is dropped, so
/// declare it before the lock's guard.
#[derive(Default)]
pub struct Wakeups {
    /// Inline, because one waker is the common case.
    first: Option<(Waker, Action)>,
    rest: Vec<(Waker, Action)>,
}

enum Action {
    Wake,
    Discard,
}

impl Wakeups {
    #[inline]
    pub fn wake(&mut self, waker: Waker) {
        self.push(waker, Action::Wake);
    }

    /// Drops `waker` later, since dropping the last waker of a task may drop the task.
    #[inline]
    pub fn discard(&mut self, waker: Waker) {
        self.push(waker, Action::Discard);
    }

    /// Makes `stored` wake the task of `current`.
    #[inline]
    pub fn refresh(&mut self, stored: &mut Waker, current: &Waker) {
        if !stored.will_wake(current) {
            self.discard(std::mem::replace(stored, current.clone()));
        }
    }

    pub fn reserve(&mut self, wakers: usize) {
        self.rest.reserve(wakers.saturating_sub(usize::from(self.first.is_none())));
    }

    #[inline]
    fn push(&mut self, waker: Waker, action: Action) {
        match self.first {
            None => self.first = Some((waker, action)),
            Some(_) => self.rest.push((waker, action)),
        }
    }

    fn run(&mut self) {
        for (waker, action) in self.first.take().into_iter().chain(self.rest.drain(..)) {
            // One waker that panics must not leave the others asleep.
            contain(|| match action {
                Action::Wake => waker.wake(),
                Action::Discard => drop(waker),
            });
        }
    }
}

impl Drop for Wakeups {
    #[inline]
    fn drop(&mut self) {
        if self.first.is_some() {
            self.run();
        }
    }
}
