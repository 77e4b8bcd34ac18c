//! Where a run's tasks live: pinned places that are reused, each with a waker of its own.

use std::panic::resume_unwind;
use std::pin::Pin;

use flow_core::internal::{Id, PAGE_SLOTS, SlotWaker, WakeSet, catch, contain, pinned_at};
use pin_project_lite::pin_project;

use crate::task::Task;

/// The first page is no larger than this, unless one task is. Later ones double the room, so a
/// run of large futures never has room for more than twice as many as it has needed at once.
const FIRST_PAGE_BYTES: usize = 4096;

pin_project! {
    #[project = SlotParts]
    pub(crate) struct Slot<Item, Fut> {
        #[pin]
        pub task: Task<Item, Fut>,
        pub phase: Phase,
    }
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
    /// The head of the list of pages that have a vacancy.
    open_page: Option<usize>,
    capacity: usize,
    pub wakes: WakeSet,
}

struct Page<Item, Fut> {
    slots: Pin<Box<[Slot<Item, Fut>]>>,
    vacant: u64,
    next_open: Option<usize>,
}

impl<Item, Fut> Slots<Item, Fut> {
    pub fn new() -> Self {
        Self { pages: Vec::new(), open_page: None, capacity: 0, wakes: WakeSet::default() }
    }

    /// Takes a vacant slot. `most_needed` bounds how many will ever be occupied at once.
    #[inline]
    pub fn occupy(&mut self, most_needed: usize) -> usize {
        let number = self.open_page.unwrap_or_else(|| self.add_page(most_needed));
        let page = &mut self.pages[number];
        // The lowest, so that tasks that are woken together tend to finish in input order.
        let offset = page.vacant.trailing_zeros() as usize;
        page.vacant &= page.vacant - 1;
        if page.vacant == 0 {
            self.open_page = page.next_open;
        }
        number * PAGE_SLOTS + offset
    }

    #[inline]
    pub fn vacate(&mut self, slot: usize) {
        let page = &mut self.pages[slot / PAGE_SLOTS];
        if page.vacant == 0 {
            page.next_open = self.open_page.replace(slot / PAGE_SLOTS);
        }
        page.vacant |= 1 << (slot % PAGE_SLOTS);
    }

    #[inline]
    pub fn get(&mut self, slot: usize) -> (SlotParts<'_, Item, Fut>, SlotWaker<'_>) {
        let slots = self.pages[slot / PAGE_SLOTS].slots.as_mut();
        (pinned_at(slots, slot % PAGE_SLOTS).project(), self.wakes.waker(slot))
    }

    /// The positions in the input of the tasks that are here, in no order.
    pub fn indexes(&self) -> impl Iterator<Item = usize> {
        self.pages.iter().flat_map(|page| page.occupied().map(|n| page.slots[n].task.index()))
    }

    #[cold]
    fn add_page(&mut self, most_needed: usize) -> usize {
        let wanted = self.capacity.max(FIRST_PAGE_BYTES / size_of::<Slot<Item, Fut>>());
        let len = wanted.min(most_needed.saturating_sub(self.capacity)).clamp(1, PAGE_SLOTS);
        let slots = (0..len).map(|_| Slot { task: Task::empty(), phase: Phase::Resting });
        let number = self.pages.len();
        if number > 0 {
            self.wakes.add_page();
        }
        let vacant = u64::MAX >> (PAGE_SLOTS - len);
        self.pages.push(Page { slots: Box::into_pin(slots.collect()), vacant, next_open: None });
        self.capacity += len;
        *self.open_page.insert(number)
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
    /// Drops each task on its own, since two that panicked in one unwinding would abort.
    fn drop(&mut self) {
        let mut first_panic = None;
        for page in &mut self.pages {
            for offset in page.occupied() {
                let mut task = pinned_at(page.slots.as_mut(), offset).project().task;
                while let Err(panic) = catch(|| task.as_mut().clear()) {
                    match first_panic {
                        None if !std::thread::panicking() => first_panic = Some(panic),
                        _ => _ = contain(|| drop(panic)),
                    }
                }
            }
        }
        if let Some(panic) = first_panic {
            resume_unwind(panic);
        }
    }
}
