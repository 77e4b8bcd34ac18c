//! The synchronisation types that loom replaces.

use std::sync::{PoisonError, TryLockError};

pub use crossbeam_utils::CachePadded;
#[cfg(loom)]
use loom::sync as imp;
#[cfg(loom)]
pub use loom::{cell::UnsafeCell, thread::yield_now};
#[cfg(not(loom))]
use std::sync as imp;
#[cfg(not(loom))]
pub use std::thread::yield_now;

pub use imp::{MutexGuard, atomic};

/// Pauses for about a microsecond after losing a race for a cache line, so that the winner gets
/// a run of operations out of it. Trying again at once would move the line for every one.
#[cold]
pub fn give_way() {
    (0..64).for_each(|_| std::hint::spin_loop());
}

/// A mutex that a panic does not poison. Its users keep their state valid wherever a user's
/// code could panic under it.
#[derive(Default)]
pub struct Mutex<T: ?Sized>(imp::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(imp::Mutex::new(value))
    }
}

impl<T: ?Sized> Mutex<T> {
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For a lock that every item of a flood takes: it [gives way](give_way) before it waits.
    #[inline]
    pub fn lock_in_turn(&self) -> MutexGuard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.lock_after_giving_way())
    }

    #[inline]
    fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    #[cold]
    fn lock_after_giving_way(&self) -> MutexGuard<'_, T> {
        // Long enough for the holder to move the data to its core, and to make use of it
        // there. In all it is some 50 µs, a small part of a time slice.
        for pauses in [4, 16, 32] {
            (0..pauses).for_each(|_| give_way());
            if let Some(guard) = self.try_lock() {
                return guard;
            }
        }
        self.lock()
    }
}

/// The standard cell, with the interface of loom's.
#[cfg(not(loom))]
#[derive(Default)]
pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

#[cfg(not(loom))]
impl<T> UnsafeCell<T> {
    pub fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    #[inline]
    pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    #[inline]
    pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}
