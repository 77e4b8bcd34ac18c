//! The two places where rows wait for their batch.

mod keys;
mod rows;
mod segments;

use std::time::Instant;

use flow_core::internal::Id;
use flow_core::internal::buffer::Sealed;

pub(crate) use self::keys::{BorrowedKey, Keying, NoKey, OwnedKey};
pub(crate) use self::rows::{Row, Rows, Stub};
pub(crate) use self::segments::Segments;
use crate::outcome::Outcomes;
use crate::state::Room;

pub(crate) type AnyStore<T, R, E> = dyn Store<Item = T, Output = R, Fault = E>;

pub(crate) trait Store: Send + 'static {
    type Item;
    type Output;
    type Fault;

    /// The rows admitted so far. Producers may be raising it without the lock.
    fn admitted(&self) -> u64;

    /// When the oldest row here was admitted.
    fn oldest(&self) -> Option<Instant>;

    fn next_batch(&self) -> Option<NextBatch>;

    /// Takes the next batch, with the time of its oldest row. Gives `None` if its rows turn out
    /// to be waiting for a key in flight; [`next_batch`](Self::next_batch) has then moved on.
    fn take(&mut self, room: &mut Room) -> Option<(Instant, TakenFrom<Self>)>;

    /// The batch of this lane has settled, so its keys may go again.
    fn land(&mut self, _lane: Id, _stubs: &[Stub<Self::Output, Self::Fault>]) {}

    /// Takes free room for producers to use without the lock.
    fn lease(&mut self, _room: &mut Room) {}

    /// Ends all admission without the lock.
    fn stop(&mut self, _room: &mut Room) {}

    /// Gives back the memory of a burst. Nothing is held.
    fn trim(&mut self);
}

/// What the schedule needs to know of the rows that could go now.
#[derive(Clone, Copy)]
pub(crate) struct NextBatch {
    pub first_row: u64,
    pub since: Instant,
    pub full_batches: usize,
}

pub(crate) type TakenFrom<S> = Taken<<S as Store>::Item, <S as Store>::Output, <S as Store>::Fault>;

/// A batch as it leaves the lock.
pub(crate) enum Taken<T, R, E> {
    Segments {
        first_row: u64,
        segments: Vec<Sealed<T, Outcomes<R, E>>>,
    },
    Rows {
        lane: Id,
        items: Vec<T>,
        stubs: Vec<Stub<R, E>>,
        /// Drops the rows' keys.
        discard_keys: Box<dyn FnOnce() + Send>,
    },
}

impl<T, R, E> Taken<T, R, E> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Segments { segments, .. } => segments.iter().map(Sealed::claimed).sum(),
            Self::Rows { items, .. } => items.len(),
        }
    }

    /// False while a producer is in the middle of a write.
    pub(crate) fn is_written(&mut self) -> bool {
        match self {
            Self::Segments { segments, .. } => segments.iter_mut().all(Sealed::is_written),
            Self::Rows { .. } => true,
        }
    }
}
