use std::sync::{Arc, OnceLock};

use flow_core::internal::{discard, discard_each};

use crate::Error;

/// How a row ended.
pub(crate) enum Outcome<R, E> {
    /// Written, with a result of its own.
    Own(R),
    Shared(SharedOutcome<R, E>),
}

/// How several rows ended together.
pub(crate) type SharedOutcome<R, E> = Result<Arc<R>, Error<E>>;

impl<R: Clone, E> Outcome<R, E> {
    #[inline]
    pub(crate) fn to_result(&self) -> Result<R, Error<E>> {
        match self {
            Self::Own(result) => Ok(result.clone()),
            Self::Shared(Ok(result)) => Ok(R::clone(result)),
            Self::Shared(Err(error)) => Err(error.clone()),
        }
    }
}

type Cell<R, E> = OnceLock<Outcome<R, E>>;

/// Where the receipts of a run of rows look for their outcomes.
pub(crate) struct Outcomes<R, E> {
    rows: usize,
    of_all: Cell<R, E>,
    /// Made only when rows end apart.
    of_each: OnceLock<Box<[Cell<R, E>]>>,
}

impl<R, E> Outcomes<R, E> {
    pub(crate) fn new(rows: usize) -> Self {
        Self { rows, of_all: OnceLock::new(), of_each: OnceLock::new() }
    }

    #[inline]
    pub(crate) fn get(&self, row: usize) -> Option<&Outcome<R, E>> {
        self.of_all.get().or_else(|| self.of_each.get()?[row].get())
    }

    pub(crate) fn set_all(&self, outcome: Outcome<R, E>) {
        assert!(self.of_all.set(outcome).is_ok(), "a row settles once");
    }

    pub(crate) fn set(&self, row: usize, outcome: Outcome<R, E>) {
        let of_each =
            self.of_each.get_or_init(|| (0..self.rows).map(|_| OnceLock::new()).collect());
        assert!(of_each[row].set(outcome).is_ok(), "a row settles once");
    }
}

// The last receipt to go drops everyone's results, so their panics are not for it to take.
impl<R, E> Drop for Outcomes<R, E> {
    fn drop(&mut self) {
        discard(self.of_all.take());
        discard_each(self.of_each.take().into_iter().flatten());
    }
}
