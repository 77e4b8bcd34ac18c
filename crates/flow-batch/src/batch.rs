use std::ops::{Deref, Range};
use std::sync::Arc;
use std::{fmt, mem, slice};

use flow_core::internal::discard_each;

use crate::batch_id::{BatchId, BatchIds};

/// The items of one write: a shared, read-only slice that is never empty. Cloning it copies
/// no items.
///
/// ```
/// use flow_batch::Batch;
///
/// async fn sink(batch: Batch<u32>) -> Result<u32, String> {
///     Ok(batch.iter().sum())
/// }
///
/// // A sink can be tested without a batcher.
/// assert_eq!(smol::block_on(sink(Batch::from(vec![1, 2, 3]))), Ok(6));
/// ```
pub struct Batch<T> {
    storage: Arc<Storage<T>>,
    range: Range<usize>,
    id: BatchId,
    attempt: u32,
}

struct Storage<T>(Vec<T>);

impl<T> Drop for Storage<T> {
    fn drop(&mut self) {
        discard_each(mem::take(&mut self.0));
    }
}

impl<T> Batch<T> {
    /// The id of these exact contents.
    pub fn id(&self) -> BatchId {
        self.id
    }

    /// Which attempt to write these items this is, from 1. The halves of a split start again.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Takes the items out, if nobody else holds them.
    ///
    /// The dead-letter hook is the last holder, unless the sink has kept a clone. A sink never
    /// is, since the batcher keeps the items for a retry.
    ///
    /// # Errors
    ///
    /// Gives the batch back if it is shared.
    pub fn try_into_vec(mut self) -> Result<Vec<T>, Self> {
        let Some(Storage(items)) = Arc::get_mut(&mut self.storage) else { return Err(self) };
        if self.range.len() == items.len() {
            return Ok(mem::take(items));
        }
        Ok(items.drain(self.range.clone()).collect())
    }

    pub(crate) fn new(items: Vec<T>, id: BatchId, attempt: u32) -> Self {
        assert!(!items.is_empty(), "a `Batch` is never empty");
        Self { range: 0..items.len(), storage: Arc::new(Storage(items)), id, attempt }
    }

    /// Some of the items, in the same storage.
    pub(crate) fn subset(&self, range: Range<usize>, id: BatchId) -> Self {
        let range = self.range.start + range.start..self.range.start + range.end;
        Self { range, id, ..self.clone() }
    }

    pub(crate) fn set_attempt(&mut self, attempt: u32) {
        self.attempt = attempt;
    }
}

impl<T> From<Vec<T>> for Batch<T> {
    /// A first attempt with a new id, for testing a sink.
    ///
    /// # Panics
    ///
    /// If `items` is empty.
    fn from(items: Vec<T>) -> Self {
        Self::new(items, BatchIds::new().next(), 1)
    }
}

impl<T> Clone for Batch<T> {
    fn clone(&self) -> Self {
        Self { storage: self.storage.clone(), range: self.range.clone(), ..*self }
    }
}

impl<T> Deref for Batch<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.storage.0[self.range.clone()]
    }
}

impl<T> AsRef<[T]> for Batch<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<'a, T> IntoIterator for &'a Batch<T> {
    type Item = &'a T;
    type IntoIter = slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<T: fmt::Debug> fmt::Debug for Batch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut batch = f.debug_struct("Batch");
        batch.field("id", &self.id).field("attempt", &self.attempt).field("items", &&**self);
        batch.finish()
    }
}
