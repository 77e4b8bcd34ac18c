//! The synchronisation types that loom replaces.

use std::sync::PoisonError;

pub use crossbeam_utils::{Backoff, CachePadded};
#[cfg(loom)]
use loom::sync as imp;
#[cfg(loom)]
pub use loom::{cell::UnsafeCell, thread::yield_now};
#[cfg(not(loom))]
use std::sync as imp;
#[cfg(not(loom))]
pub use std::thread::yield_now;

pub use imp::{MutexGuard, atomic};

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
