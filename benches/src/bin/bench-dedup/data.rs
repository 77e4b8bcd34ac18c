//! The keys and values that the rows are run with.

use std::hash::Hash;
use std::sync::Arc;

/// Carries a number, so that a workload can check what it gets back.
pub trait Datum: Clone + Hash + Eq + Send + Sync + 'static {
    fn of(number: u64) -> Self;
    fn number(&self) -> u64;
}

impl Datum for u64 {
    fn of(number: u64) -> Self {
        number
    }

    fn number(&self) -> u64 {
        *self
    }
}

impl Datum for String {
    fn of(number: u64) -> Self {
        format!("/users/profile/{number}")
    }

    fn number(&self) -> u64 {
        self["/users/profile/".len()..].parse().expect("it was made by `of`")
    }
}

impl<const WORDS: usize> Datum for [u64; WORDS] {
    fn of(number: u64) -> Self {
        [number; WORDS]
    }

    fn number(&self) -> u64 {
        // Or the compiler would copy just the one word.
        std::hint::black_box(self)[0]
    }
}

impl<T: Datum> Datum for Arc<T> {
    fn of(number: u64) -> Self {
        Arc::new(T::of(number))
    }

    fn number(&self) -> u64 {
        T::number(self)
    }
}
