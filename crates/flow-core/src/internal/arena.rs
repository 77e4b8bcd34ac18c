mod large;

use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

/// An empty arena keeps this much through [`Arena::trim`], so that light use allocates nothing.
const KEPT_BYTES: usize = 2048;

/// Values with stable ids, which can be threaded into doubly linked [`List`]s. Freed places are
/// reused, so a warm arena allocates nothing.
pub struct Arena<T> {
    nodes: Vec<Node<T>>,
    free: Option<Id>,
    len: usize,
}

struct Node<T> {
    value: Option<T>,
    previous: Option<Id>,
    next: Option<Id>,
}

/// Names a value until it is removed; after that it may name another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Id(NonZeroU32);

impl Id {
    #[inline]
    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// An order over some of an arena's values. A value is in at most one list.
#[derive(Debug, Default)]
pub struct List {
    front: Option<Id>,
    back: Option<Id>,
}

impl List {
    #[inline]
    pub fn front(&self) -> Option<Id> {
        self.front
    }

    #[inline]
    pub fn back(&self) -> Option<Id> {
        self.back
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.front.is_none()
    }
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self { nodes: Vec::new(), free: None, len: 0 }
    }
}

impl<T> Arena<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Stores `value`, in no list.
    // Always inlined, like `remove`, so that a large value is not copied through the stack.
    #[inline(always)]
    pub fn insert(&mut self, value: T) -> Id {
        let id = match self.free {
            Some(id) => id,
            None => self.grow(),
        };
        let node = &mut self.nodes[id.index()];
        self.free = node.next.take();
        self.len += 1;
        node.value = Some(value);
        id
    }

    #[inline]
    fn grow(&mut self) -> Id {
        self.nodes.push(Node { value: None, previous: None, next: None });
        let number = u32::try_from(self.nodes.len()).ok().and_then(NonZeroU32::new);
        Id(number.expect("an arena holds fewer than 2^32 values"))
    }

    /// Takes out a value that is in no list.
    #[inline(always)]
    pub fn remove(&mut self, id: Id) -> T {
        let node = &mut self.nodes[id.index()];
        node.next = self.free.replace(id);
        self.len -= 1;
        node.value.take().expect("the id names a value")
    }

    #[inline]
    pub fn push_back(&mut self, list: &mut List, value: T) -> Id {
        let id = self.insert(value);
        self.link_before(list, None, id);
        id
    }

    #[inline]
    pub fn pop_front(&mut self, list: &mut List) -> Option<T> {
        list.front.map(|id| self.remove_from(list, id))
    }

    #[inline]
    pub fn remove_from(&mut self, list: &mut List, id: Id) -> T {
        self.unlink(list, id);
        self.remove(id)
    }

    /// Puts `id` into `list` ahead of `next`, or at the back.
    #[inline]
    pub fn link_before(&mut self, list: &mut List, next: Option<Id>, id: Id) {
        let previous = match next {
            Some(next) => self.nodes[next.index()].previous.replace(id),
            None => list.back.replace(id),
        };
        match previous {
            Some(previous) => self.nodes[previous.index()].next = Some(id),
            None => list.front = Some(id),
        }
        let node = &mut self.nodes[id.index()];
        (node.previous, node.next) = (previous, next);
    }

    #[inline]
    pub fn unlink(&mut self, list: &mut List, id: Id) {
        let node = &mut self.nodes[id.index()];
        let (previous, next) = (node.previous.take(), node.next.take());
        match previous {
            Some(previous) => self.nodes[previous.index()].next = next,
            None => list.front = next,
        }
        match next {
            Some(next) => self.nodes[next.index()].previous = previous,
            None => list.back = previous,
        }
    }

    #[inline]
    pub fn next(&self, id: Id) -> Option<Id> {
        self.nodes[id.index()].next
    }

    #[inline]
    pub fn previous(&self, id: Id) -> Option<Id> {
        self.nodes[id.index()].previous
    }

    /// The values of `list`, from the front.
    pub fn iter(&self, list: &List) -> impl Iterator<Item = &T> + use<'_, T> {
        std::iter::successors(list.front, |&id| self.next(id)).map(|id| &self[id])
    }

    /// Makes room for `values` in all.
    pub fn reserve(&mut self, values: usize) {
        self.nodes.reserve(values.saturating_sub(self.nodes.len()));
    }

    /// Gives back the memory of a burst, if the arena is empty.
    pub fn trim(&mut self) {
        if self.is_empty() && self.nodes.capacity() * size_of::<Node<T>>() > KEPT_BYTES {
            *self = Self::default();
        }
    }
}

impl<T> Index<Id> for Arena<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, id: Id) -> &T {
        self.nodes[id.index()].value.as_ref().expect("the id names a value")
    }
}

impl<T> IndexMut<Id> for Arena<T> {
    #[inline(always)]
    fn index_mut(&mut self, id: Id) -> &mut T {
        self.nodes[id.index()].value.as_mut().expect("the id names a value")
    }
}
