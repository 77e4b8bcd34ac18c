use std::collections::VecDeque;

/// The most that is reserved on an iterator's word. A run over a huge range may well fail early.
const MAX_RESERVED_BYTES: usize = 16 << 20;

/// Collects values that come in any order into the order of their indexes.
pub(crate) struct InOrder<T> {
    /// Every value before the first that is missing.
    complete: Vec<T>,
    /// From the first that is missing on.
    early: VecDeque<Option<T>>,
    expected: usize,
}

impl<T> InOrder<T> {
    pub fn new(expected: usize) -> Self {
        let expected = expected.min(MAX_RESERVED_BYTES / size_of::<T>().max(1));
        Self { complete: Vec::new(), early: VecDeque::new(), expected }
    }

    #[inline]
    pub fn insert(&mut self, index: usize, value: T) {
        let is_next = index == self.complete.len() && self.early.is_empty();
        if is_next && self.complete.len() < self.complete.capacity() {
            self.complete.push(value);
        } else {
            self.insert_slowly(index, value);
        }
    }

    fn insert_slowly(&mut self, index: usize, value: T) {
        if self.complete.capacity() == 0 {
            self.complete.reserve_exact(self.expected);
        }
        let offset = index - self.complete.len();
        if offset > 0 {
            if offset >= self.early.len() {
                self.early.resize_with(offset + 1, || None);
            }
            self.early[offset] = Some(value);
            return;
        }
        self.complete.push(value);
        self.early.pop_front();
        while let Some(next) = self.early.front_mut().and_then(Option::take) {
            self.complete.push(next);
            self.early.pop_front();
        }
    }

    /// The values, once none is missing.
    pub fn take(&mut self) -> Vec<T> {
        debug_assert!(self.early.is_empty());
        std::mem::take(&mut self.complete)
    }
}
