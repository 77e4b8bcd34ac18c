//! A run of slots, from its first item to its last ticket.

use std::mem::MaybeUninit;
use std::ops::Deref;
use std::ptr::NonNull;
use std::task::{Poll, Waker};

use crate::internal::contain;
use crate::internal::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::internal::sync::atomic::{AtomicU8, AtomicUsize};
use crate::internal::sync::{UnsafeCell, yield_now};

/// The slot has no item yet.
const EMPTY: u8 = 0;
/// It has an item, and no ticket.
const WRITTEN: u8 = 1;
/// It has a ticket, which owns the slot's waker cell. The cell is empty.
const TICKETED: u8 = 2;
/// The cell holds a waker, which belongs to whoever changes this state.
const PARKED: u8 = 3;
/// The ticket's wait is over, and it touches the cell no more.
const RELEASED: u8 = 4;

/// What a producer wants for its item.
pub enum Wants {
    Nothing,
    Ticket,
    /// A ticket that is waiting already, which spares it an exchange of its slot's state.
    ParkedTicket(Waker),
}

// `repr(C)` keeps the count, which every ticket writes, a cache line away from what they read.
#[repr(C)]
pub(super) struct Segment<P> {
    /// Starts with one for every slot, so that a ticket costs no increment. The counterfoils
    /// give back those that no ticket took.
    references: AtomicUsize,
    padding: MaybeUninit<[u8; 56]>,
    start: u64,
    items: *mut (),
    states: Box<[AtomicU8]>,
    wakers: Box<[UnsafeCell<MaybeUninit<Waker>>]>,
    /// Stands in for the items, whose plain memory loom does not watch.
    #[cfg(loom)]
    shadow: Box<[UnsafeCell<()>]>,
    payload: P,
}

impl<P> Segment<P> {
    pub(super) fn allocate<T>(
        start: u64,
        items: *mut T,
        slots: usize,
        payload: P,
    ) -> NonNull<Self> {
        NonNull::from(Box::leak(Box::new(Self {
            references: AtomicUsize::new(slots + 1),
            padding: MaybeUninit::uninit(),
            start,
            items: items.cast(),
            states: (0..slots).map(|_| AtomicU8::new(EMPTY)).collect(),
            wakers: (0..slots).map(|_| UnsafeCell::new(MaybeUninit::uninit())).collect(),
            #[cfg(loom)]
            shadow: (0..slots).map(|_| UnsafeCell::new(())).collect(),
            payload,
        })))
    }

    /// Writes and publishes an item. Without a ticket, the segment may be gone on return.
    ///
    /// # Safety
    ///
    /// The caller has claimed `slot`, which is in this segment of `T`s.
    #[inline]
    pub(super) unsafe fn fill<T>(
        this: NonNull<Self>,
        slot: u64,
        item: T,
        wants: Wants,
    ) -> (usize, Option<Ticket<P>>) {
        // SAFETY: a segment and its storage live until every claimed slot has been published,
        // and the claim makes this slot ours alone.
        let (index, state, cell) = unsafe {
            let segment = this.as_ref();
            let index = (slot - segment.start) as usize;
            #[cfg(loom)]
            segment.shadow[index].with_mut(drop);
            segment.items.cast::<T>().add(index).write(item);
            (index, segment.states.get_unchecked(index), segment.wakers.get_unchecked(index))
        };
        let published = match wants {
            Wants::Nothing => WRITTEN,
            Wants::Ticket => TICKETED,
            Wants::ParkedTicket(waker) => {
                // SAFETY: nobody else touches the cell of a slot that is not published.
                cell.with_mut(|cell| unsafe { cell.write(MaybeUninit::new(waker)) });
                PARKED
            }
        };
        state.store(published, Release);
        let ticket = || Ticket { segment: Reference { segment: this, count: 1 }, index };
        (index, (published != WRITTEN).then(ticket))
    }

    /// # Safety
    ///
    /// The caller has just taken the slot out of `PARKED`.
    #[inline]
    unsafe fn take_waker(&self, index: usize) -> Waker {
        // SAFETY: a parked slot has a waker, and only one caller can end that state.
        self.wakers[index].with_mut(|cell| unsafe { (*cell).assume_init_read() })
    }
}

/// Some of a segment's reference count.
struct Reference<P> {
    segment: NonNull<Segment<P>>,
    count: usize,
}

// SAFETY: as for `Arc<P>`. The slot states hand each waker from one thread to the next.
unsafe impl<P: Send + Sync> Send for Reference<P> {}
// SAFETY: as above.
unsafe impl<P: Send + Sync> Sync for Reference<P> {}

impl<P> Deref for Reference<P> {
    type Target = Segment<P>;

    #[inline]
    fn deref(&self) -> &Segment<P> {
        // SAFETY: the count keeps the segment alive.
        unsafe { self.segment.as_ref() }
    }
}

impl<P> Drop for Reference<P> {
    #[inline]
    fn drop(&mut self) {
        if self.references.fetch_sub(self.count, AcqRel) == self.count {
            // Freeing is a write to every cell, as far as loom should be concerned.
            #[cfg(loom)]
            self.wakers.iter().for_each(|cell| cell.with_mut(drop));
            // SAFETY: this was the last reference to the box of `allocate`.
            drop(unsafe { Box::from_raw(self.segment.as_ptr()) });
        }
    }
}

/// A segment that takes no more items, though producers may still be writing the last ones.
pub struct Sealed<T, P> {
    /// `None` once opened.
    segment: Option<Reference<P>>,
    storage: Vec<T>,
    claimed: usize,
    /// The slots below this are known to be published.
    published: usize,
    tickets: usize,
}

impl<T, P> Sealed<T, P> {
    /// # Safety
    ///
    /// `segment` was allocated over `storage` and is sealed once, with its first `claimed` slots
    /// and no others claimed.
    pub(super) unsafe fn new(
        segment: NonNull<Segment<P>>,
        storage: Vec<T>,
        claimed: usize,
    ) -> Self {
        let segment = Some(Reference { segment, count: 1 });
        Self { segment, storage, claimed, published: 0, tickets: 0 }
    }

    /// The number of items.
    pub fn claimed(&self) -> usize {
        self.claimed
    }

    /// Whether every producer has finished, so that [`open`](Self::open) will not wait.
    pub fn is_written(&mut self) -> bool {
        let Some(segment) = &self.segment else { return true };
        let (mut published, mut tickets) = (self.published, self.tickets);
        for state in &segment.states[published..self.claimed] {
            let state = state.load(Acquire);
            if state == EMPTY {
                break;
            }
            published += 1;
            tickets += usize::from(state != WRITTEN);
        }
        (self.published, self.tickets) = (published, tickets);
        published == self.claimed
    }

    /// Gives the items, in the order of their claims. Yields the thread to any producer that
    /// has not finished.
    pub fn open(mut self) -> (Vec<T>, Counterfoils<P>) {
        let counterfoils = self.finish().expect("a segment is opened once");
        (std::mem::take(&mut self.storage), counterfoils)
    }

    fn finish(&mut self) -> Option<Counterfoils<P>> {
        while !self.is_written() {
            yield_now();
        }
        let mut segment = self.segment.take()?;
        segment.count += segment.states.len() - self.tickets;
        #[cfg(loom)]
        segment.shadow.iter().for_each(|item| item.with_mut(drop));
        // SAFETY: each claimed slot was written, and its publication was acquired.
        unsafe { self.storage.set_len(self.claimed) };
        Some(Counterfoils { segment, slots: self.claimed, tickets: self.tickets })
    }
}

impl<T, P> Drop for Sealed<T, P> {
    fn drop(&mut self) {
        self.finish();
    }
}

/// The owner's side of a segment's tickets.
pub struct Counterfoils<P> {
    segment: Reference<P>,
    slots: usize,
    tickets: usize,
}

impl<P> Counterfoils<P> {
    pub fn payload(&self) -> &P {
        &self.segment.payload
    }

    /// The number of slots that held an item.
    pub fn slots(&self) -> usize {
        self.slots
    }

    /// The number of those that gave out a ticket.
    pub fn tickets(&self) -> usize {
        self.tickets
    }

    #[inline]
    pub fn has_ticket(&self, index: usize) -> bool {
        self.segment.states[index].load(Relaxed) >= TICKETED
    }

    /// Ends the wait of the slot's ticket, which then sees all that happened before this call.
    /// It runs the ticket's waker, so it must not be called under a lock.
    #[inline]
    pub fn release(&self, index: usize) {
        if self.has_ticket(index) && self.segment.states[index].swap(RELEASED, AcqRel) == PARKED {
            // SAFETY: the swap took the slot out of `PARKED`.
            let waker = unsafe { self.segment.take_waker(index) };
            contain(|| waker.wake());
        }
    }
}

/// A producer's claim on news of its item. It keeps its waker in the item's slot, so that
/// waiting takes no lock.
pub struct Ticket<P> {
    segment: Reference<P>,
    index: usize,
}

impl<P> Ticket<P> {
    #[inline]
    pub fn payload(&self) -> &P {
        &self.segment.payload
    }

    #[inline]
    pub fn index(&self) -> usize {
        self.index
    }

    /// Ready once the slot has been [released](Counterfoils::release).
    #[inline]
    pub fn poll_released(&mut self, waker: &Waker) -> Poll<()> {
        self.unpark();
        let (state, cell) = (&self.segment.states[self.index], &self.segment.wakers[self.index]);
        if state.load(Acquire) == RELEASED {
            return Poll::Ready(());
        }
        let waker = waker.clone();
        // SAFETY: the slot was not `PARKED` when it was last seen, and only this ticket parks
        // it, so nobody else touches the cell.
        cell.with_mut(|cell| unsafe { cell.write(MaybeUninit::new(waker)) });
        if state.compare_exchange(TICKETED, PARKED, Release, Acquire).is_ok() {
            return Poll::Pending;
        }
        // SAFETY: the release came first, so it has not taken the waker that was just written.
        drop(cell.with_mut(|cell| unsafe { (*cell).assume_init_read() }));
        Poll::Ready(())
    }

    #[inline]
    fn unpark(&mut self) {
        let state = &self.segment.states[self.index];
        if state.load(Relaxed) == PARKED
            && state.compare_exchange(PARKED, TICKETED, Relaxed, Relaxed).is_ok()
        {
            // SAFETY: the exchange took the slot out of `PARKED`.
            drop(unsafe { self.segment.take_waker(self.index) });
        }
    }
}

impl<P> Drop for Ticket<P> {
    #[inline]
    fn drop(&mut self) {
        self.unpark();
    }
}
