use flow_core::internal::discard_each;

/// The most that is reserved on an iterator's word. A run over a huge range may well fail early.
const MAX_RESERVED_BYTES: usize = 16 << 20;

/// Collects values that come in any order into the order of their indexes.
pub(crate) struct InOrder<T> {
    /// Every value before the first that is missing.
    complete: Vec<T>,
    /// The others, each at its index modulo the length, which is zero or a power of two.
    early: Vec<Option<T>>,
    early_count: usize,
    expected: usize,
}

impl<T> InOrder<T> {
    pub fn new(expected: usize) -> Self {
        let expected = expected.min(MAX_RESERVED_BYTES / size_of::<T>().max(1));
        Self { complete: Vec::new(), early: Vec::new(), early_count: 0, expected }
    }

    #[inline(always)]
    pub fn insert(&mut self, index: usize, value: T) {
        if index != self.complete.len() {
            return self.insert_early(index, value);
        }
        if index == self.complete.capacity() {
            self.reserve();
        }
        self.complete.push(value);
        if self.early_count > 0 {
            self.catch_up();
        }
    }

    /// The values, once none is missing.
    pub fn take(&mut self) -> Vec<T> {
        debug_assert_eq!(self.early_count, 0);
        std::mem::take(&mut self.complete)
    }

    #[cold]
    fn reserve(&mut self) {
        match self.complete.len() {
            0 => self.complete = Vec::with_capacity(self.expected),
            _ => self.complete.reserve(1),
        }
    }

    fn insert_early(&mut self, index: usize, value: T) {
        let lead = index - self.complete.len();
        if lead >= self.early.len() {
            self.widen(lead + 1);
        }
        *self.early_at(index) = Some(value);
        self.early_count += 1;
    }

    fn catch_up(&mut self) {
        while let Some(next) = self.early_at(self.complete.len()).take() {
            self.complete.push(next);
            self.early_count -= 1;
        }
    }

    #[inline]
    fn early_at(&mut self, index: usize) -> &mut Option<T> {
        let mask = self.early.len() - 1;
        &mut self.early[index & mask]
    }

    #[cold]
    fn widen(&mut self, at_least: usize) {
        let (first, old_len) = (self.complete.len(), self.early.len());
        let len = at_least.next_power_of_two().max(8);
        self.early.resize_with(len, || None);
        for index in first..first + old_len {
            self.early.swap(index % old_len, index % len);
        }
    }
}

impl<T> Drop for InOrder<T> {
    #[inline]
    fn drop(&mut self) {
        if self.complete.len() + self.early_count > 0 {
            discard_each(self.complete.drain(..).chain(self.early.drain(..).flatten()));
        }
    }
}
