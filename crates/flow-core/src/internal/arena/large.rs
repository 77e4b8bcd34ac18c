//! What an arena needs when it is large and long-lived: little slack, and a walk in steps.

use std::num::NonZeroU32;

use super::{Arena, Id};

impl Id {
    /// The value's place, below [`Arena::places`].
    #[inline]
    pub fn place(self) -> usize {
        self.index()
    }
}

impl<T> Arena<T> {
    /// Makes room for one more value, growing by a quarter where `insert` would double.
    #[inline]
    pub fn reserve_sparingly(&mut self) {
        if self.len == self.nodes.capacity() {
            self.nodes.reserve_exact(self.len / 4 + 2);
        }
    }

    /// The most values that it has held at once.
    #[inline]
    pub fn places(&self) -> usize {
        self.nodes.len()
    }

    /// The value at `place`, if there is one.
    #[inline]
    pub fn id_at(&self, place: usize) -> Option<Id> {
        self.nodes.get(place)?.value.as_ref()?;
        NonZeroU32::new(place as u32 + 1).map(Id)
    }
}
