use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

/// Panics without the panic hook, so that a test of panics prints no backtraces.
pub fn expected_panic() -> ! {
    std::panic::resume_unwind(Box::new("an expected panic"))
}

/// Counts the values that are alive, to find leaks, double drops and broken bounds.
#[derive(Clone, Debug, Default)]
pub struct Census(Arc<Counts>);

#[derive(Debug, Default)]
struct Counts {
    alive: AtomicUsize,
    peak: AtomicUsize,
}

impl Census {
    /// A census of nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Counts `value`, and each of its clones, until it is dropped.
    pub fn count<T>(&self, value: T) -> Counted<T> {
        self.0.peak.fetch_max(self.0.alive.fetch_add(1, SeqCst) + 1, SeqCst);
        Counted { value, census: self.clone() }
    }

    /// How many are alive now.
    pub fn alive(&self) -> usize {
        self.0.alive.load(SeqCst)
    }

    /// The most that were ever alive at once.
    pub fn peak(&self) -> usize {
        self.0.peak.load(SeqCst)
    }
}

/// A value in a [`Census`]. It compares and hashes as the value does.
#[derive(Debug)]
pub struct Counted<T> {
    value: T,
    census: Census,
}

impl<T: Clone> Clone for Counted<T> {
    fn clone(&self) -> Self {
        self.census.count(self.value.clone())
    }
}

impl<T: PartialEq> PartialEq for Counted<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T: Eq> Eq for Counted<T> {}

impl<T: std::hash::Hash> std::hash::Hash for Counted<T> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.value.hash(state);
    }
}

impl<T> Deref for Counted<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Counted<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T> Drop for Counted<T> {
    fn drop(&mut self) {
        assert_ne!(self.census.0.alive.fetch_sub(1, SeqCst), 0, "a value was dropped twice");
    }
}

/// A shared record of what happened, in order.
#[derive(Debug)]
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T> Log<T> {
    /// An empty record.
    pub fn new() -> Self {
        Self(Arc::default())
    }

    /// Adds an entry.
    pub fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    /// Whether nothing has happened.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Removes the entries so far, and gives them.
    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    /// A copy of the entries so far.
    pub fn all(&self) -> Vec<T>
    where
        T: Clone,
    {
        self.0.lock().unwrap().clone()
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// Polls futures by hand, and sees whether they wake it and whether they keep its waker.
#[derive(Debug, Default)]
pub struct WakeProbe(Arc<Woken>);

#[derive(Debug, Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

impl WakeProbe {
    /// A probe that has not been woken.
    pub fn new() -> Self {
        Self::default()
    }

    /// A waker for this probe.
    pub fn waker(&self) -> Waker {
        self.0.clone().into()
    }

    /// Polls `future` once.
    pub fn poll<F: Future + Unpin>(&self, future: &mut F) -> Poll<F::Output> {
        Pin::new(future).poll(&mut Context::from_waker(&self.waker()))
    }

    /// Whether it was woken since the last call.
    pub fn take_woken(&self) -> bool {
        self.0.0.swap(false, SeqCst)
    }

    /// How many of its wakers someone still holds.
    pub fn wakers_held(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}
