use std::time::Duration;

use flow_core::internal::discard_each;

use crate::Batch;
use crate::batch_id::BatchIds;

/// Some rows of a flight, by their places in it, in rising order.
pub(super) enum Places {
    /// All of this many.
    All(usize),
    Some(Vec<usize>),
}

impl Places {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::All(rows) => *rows,
            Self::Some(places) => places.len(),
        }
    }

    pub(super) fn get(&self, index: usize) -> usize {
        match self {
            Self::All(_) => index,
            Self::Some(places) => places[index],
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = usize> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub(super) fn count_below(&self, place: usize) -> usize {
        match self {
            Self::All(rows) => place.min(*rows),
            Self::Some(places) => places.partition_point(|&ours| ours < place),
        }
    }

    pub(super) fn pick(&self, indices: &[usize]) -> Self {
        Self::Some(indices.iter().map(|&index| self.get(index)).collect())
    }
}

/// What one call of the sink is given: a whole flight, or what splits and row errors left of it.
pub(super) struct Part<T> {
    pub batch: Batch<T>,
    pub places: Places,
    /// The attempts that these rows have had.
    pub attempts: u32,
    /// To wait before the next one.
    pub delay: Duration,
}

impl<T> Part<T> {
    pub(super) fn new(batch: Batch<T>, places: Places, attempts: u32) -> Self {
        Self { batch, places, attempts, delay: Duration::ZERO }
    }

    /// Makes parts of each group of indices, and drops the items of no group.
    ///
    /// A group is one part, unless the sink still holds the batch. Items cannot be moved then,
    /// so each run of neighbours is a part.
    pub(super) fn divide(self, groups: &[&[usize]], ids: &BatchIds) -> Vec<Vec<Self>> {
        let Self { batch, places, attempts, .. } = self;
        let part = |batch, indices: &[usize]| Self::new(batch, places.pick(indices), attempts);
        match batch.try_into_vec() {
            Ok(items) => {
                let mut items: Vec<_> = items.into_iter().map(Some).collect();
                let mut gather = |group: &[usize]| {
                    let picked = group.iter().filter_map(|&index| items[index].take()).collect();
                    part(Batch::new(picked, ids.next(), attempts), group)
                };
                let gather =
                    |group: &&[usize]| Vec::from_iter((!group.is_empty()).then(|| gather(group)));
                let parts = groups.iter().map(gather).collect();
                discard_each(items);
                parts
            }
            Err(batch) => {
                let share =
                    |run: &[usize]| part(batch.subset(run[0]..run[0] + run.len(), ids.next()), run);
                let runs =
                    |group: &&[usize]| group.chunk_by(|a, b| a + 1 == *b).map(share).collect();
                groups.iter().map(runs).collect()
            }
        }
    }
}
