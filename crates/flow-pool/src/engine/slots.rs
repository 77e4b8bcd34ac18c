//! Where a run's tasks live: pinned places that are reused, each with a waker of its own.

use std::pin::Pin;

use flow_core::internal::{Id, PAGE_SLOTS, SlotWaker, WakeSet, contain, pinned_at};
use pin_project_lite::pin_project;

use crate::task::Task;

/// The first page is no larger than this, unless one task is. Later ones double the room, so a
/// run of large futures never has room for more than twice as many as it has needed at once.
const FIRST_PAGE_BYTES: usize = 4096;

pin_project! {
    struct Slot<Item, Fut> {
        #[pin]
        task: Task<Item, Fut>,
        phase: Phase,
    }
}

/// An occupied slot, borrowed.
pub(crate) struct Occupant<'a, Item, Fut> {
    pub slot: usize,
    pub task: Pin<&'a mut Task<Item, Fut>>,
    pub phase: &'a mut Phase,
    pub waker: SlotWaker<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum Phase {
    /// Not to be polled: vacant, waiting for the pool's limit, or in a retry delay.
    Resting,
    /// To be polled when woken. An attempt that has waited has its timeout in the schedule.
    Running { timeout: Option<Id> },
}

pub(crate) struct Slots<Item, Fut> {
    /// Slot `n` is in page `n / PAGE_SLOTS`, though a page may have fewer slots than that.
    pages: Vec<Page<Item, Fut>>,
    /// The ends of the queue of pages that have a vacancy. Slots are refilled in about the order
    /// in which they are polled, so that tasks that are woken together finish in input order.
    first_open: Option<usize>,
    last_open: usize,
    capacity: usize,
    /// How many slots can be occupied at once, as far as is known.
    most_needed: usize,
    pub wakes: WakeSet,
}

struct Page<Item, Fut> {
    slots: Pin<Box<[Slot<Item, Fut>]>>,
    vacant: u64,
    next_open: Option<usize>,
}

impl<Item, Fut> Slots<Item, Fut> {
    pub fn new(most_needed: usize) -> Self {
        let wakes = WakeSet::default();
        Self { pages: Vec::new(), first_open: None, last_open: 0, capacity: 0, most_needed, wakes }
    }

    /// Puts `task` in a vacant slot.
    #[inline(always)]
    pub fn occupy(&mut self, task: Task<Item, Fut>) -> Occupant<'_, Item, Fut> {
        let number = self.first_open.unwrap_or_else(|| self.add_page());
        let page = &mut self.pages[number];
        let offset = page.vacant.trailing_zeros() as usize;
        page.vacant &= page.vacant - 1;
        if page.vacant == 0 {
            self.first_open = page.next_open.take();
        }
        let mut occupant = self.get(number * PAGE_SLOTS + offset);
        occupant.task.set(task);
        occupant
    }

    #[inline]
    pub fn vacate(&mut self, slot: usize) {
        let number = slot / PAGE_SLOTS;
        if self.pages[number].vacant == 0 {
            match self.first_open {
                Some(_) => self.pages[self.last_open].next_open = Some(number),
                None => self.first_open = Some(number),
            }
            self.last_open = number;
        }
        self.pages[number].vacant |= 1 << (slot % PAGE_SLOTS);
    }

    #[inline]
    pub fn get(&mut self, slot: usize) -> Occupant<'_, Item, Fut> {
        let page = self.pages[slot / PAGE_SLOTS].slots.as_mut();
        let parts = pinned_at(page, slot % PAGE_SLOTS).project();
        Occupant { slot, task: parts.task, phase: parts.phase, waker: self.wakes.waker(slot) }
    }

    /// The positions in the input of the tasks that are here, in no order.
    pub fn indexes(&self) -> impl Iterator<Item = usize> {
        self.pages.iter().flat_map(|page| page.occupied().map(|n| page.slots[n].task.index()))
    }

    #[cold]
    fn add_page(&mut self) -> usize {
        let wanted = self.capacity.max(FIRST_PAGE_BYTES / size_of::<Slot<Item, Fut>>());
        let len = wanted.min(self.most_needed.saturating_sub(self.capacity)).clamp(1, PAGE_SLOTS);
        let slots = (0..len).map(|_| Slot { task: Task::empty(), phase: Phase::Resting });
        let number = self.pages.len();
        if number > 0 {
            self.wakes.add_page();
        }
        let vacant = u64::MAX >> (PAGE_SLOTS - len);
        self.pages.push(Page { slots: Box::into_pin(slots.collect()), vacant, next_open: None });
        self.capacity += len;
        self.last_open = number;
        *self.first_open.insert(number)
    }
}

impl<Item, Fut> Page<Item, Fut> {
    fn occupied(&self) -> impl Iterator<Item = usize> + use<Item, Fut> {
        let mut occupied = !self.vacant & (u64::MAX >> (PAGE_SLOTS - self.slots.len()));
        std::iter::from_fn(move || {
            let offset = (occupied != 0).then(|| occupied.trailing_zeros() as usize)?;
            occupied &= occupied - 1;
            Some(offset)
        })
    }
}

impl<Item, Fut> Drop for Slots<Item, Fut> {
    /// As `discard_each` does, but in place.
    fn drop(&mut self) {
        for page in &mut self.pages {
            for offset in page.occupied() {
                let mut task = pinned_at(page.slots.as_mut(), offset).project().task;
                while contain(|| task.as_mut().clear()).is_none() {}
            }
        }
    }
}
