//! The lock-free buffer: many producers fill a segment, and one owner seals it and takes its
//! storage as a `Vec`.
//!
//! A push is one compare-and-swap to claim a slot, a write, and one store to publish it. Nobody
//! waits for a producer that is preempted between those: the others claim later slots, the owner
//! opens later segments, and [`Sealed::is_written`] says when the straggler has finished.
//!
//! Slots are numbered by one counter that never goes back, across all segments. So a claim that
//! succeeds proves that the segment which the producer saw is still the open one.

#![allow(unsafe_code)]

mod segment;

use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use self::segment::Segment;
pub use self::segment::{Counterfoils, Sealed, Ticket, Wants};
use super::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use super::sync::atomic::{AtomicPtr, AtomicU64};
use super::sync::{CachePadded, give_way};

struct Window<P> {
    /// The number of the next slot to claim.
    next: AtomicU64,
    /// Producers may claim the slots below this, which never passes the open segment's end.
    end: AtomicU64,
    /// Dangles while no segment is open.
    segment: AtomicPtr<Segment<P>>,
}

/// A buffer of `T`s with no segment open. Each segment carries a `P` for its tickets to read.
pub fn buffer<T, P>() -> (Inlet<T, P>, Owner<T, P>) {
    let window = Arc::new(CachePadded::new(Window {
        next: AtomicU64::new(0),
        end: AtomicU64::new(0),
        segment: AtomicPtr::new(ptr::null_mut()),
    }));
    let inlet = Inlet { window, items: PhantomData };
    (inlet.clone(), Owner { inlet, start: 0, open: None })
}

/// The producers' end.
pub struct Inlet<T, P> {
    window: Arc<CachePadded<Window<P>>>,
    /// Invariant, since the owner takes out as `T` what goes in here.
    items: PhantomData<*mut (T, P)>,
}

// SAFETY: an inlet moves `T`s to the owner's thread, and gives out tickets that share a `P`.
unsafe impl<T: Send, P: Send + Sync> Send for Inlet<T, P> {}
// SAFETY: as above; no `T` is ever shared.
unsafe impl<T: Send, P: Send + Sync> Sync for Inlet<T, P> {}

/// An item is in its slot.
pub struct Pushed<P> {
    /// The slot's place in its segment.
    pub index: usize,
    /// It was the last slot that producers were allowed.
    pub was_last: bool,
    pub ticket: Option<Ticket<P>>,
}

impl<T, P> Inlet<T, P> {
    /// Whether a push would have succeeded just now.
    #[inline]
    pub fn has_slots(&self) -> bool {
        let end = self.window.end.load(Relaxed);
        self.window.next.load(Relaxed) < end
    }

    /// Takes `item` into the next slot, or leaves it if no more are allowed.
    #[inline(always)]
    pub fn push(&self, item: &mut Option<T>, wants: Wants) -> Option<Pushed<P>> {
        item.as_ref()?;
        let window = &**self.window;
        loop {
            let slot = window.next.load(Relaxed);
            let end = window.end.load(Acquire);
            if slot >= end {
                return None;
            }
            // No older than `slot`'s segment, because `end` was acquired. If it is newer, this
            // acquires the seal of `slot`'s segment, and the claim below fails.
            let segment = window.segment.load(Acquire);
            if window.next.compare_exchange(slot, slot + 1, Relaxed, Relaxed).is_ok() {
                // SAFETY: the claim makes `slot` of this segment ours, and there is an item.
                let (index, ticket) = unsafe {
                    let item = item.take().unwrap_unchecked();
                    Segment::fill(NonNull::new_unchecked(segment), slot, item, wants)
                };
                return Some(Pushed { index, was_last: slot + 1 == end, ticket });
            }
            // One who waits for each item would make no run of its own either.
            if !matches!(wants, Wants::ParkedTicket(_)) {
                give_way();
            }
        }
    }
}

impl<T, P> Clone for Inlet<T, P> {
    fn clone(&self) -> Self {
        Self { window: self.window.clone(), items: PhantomData }
    }
}

/// The end that opens and seals segments, and decides how many slots producers may claim.
pub struct Owner<T, P> {
    inlet: Inlet<T, P>,
    /// The number of the open segment's first slot, or of the next segment's.
    start: u64,
    open: Option<Open<T, P>>,
}

struct Open<T, P> {
    segment: NonNull<Segment<P>>,
    /// Empty; the slots are its spare capacity.
    storage: Vec<T>,
    capacity: usize,
    allowed: usize,
}

// SAFETY: the owner holds `T`s, and shares a `P` with tickets on other threads.
unsafe impl<T: Send, P: Send + Sync> Send for Owner<T, P> {}

impl<T, P> Owner<T, P> {
    /// Opens a segment in which producers are allowed nothing yet.
    pub fn open(&mut self, capacity: usize, payload: P) {
        assert!(self.open.is_none(), "the last segment was not sealed");
        let mut storage = Vec::with_capacity(capacity);
        let segment = Segment::allocate(self.start, storage.as_mut_ptr(), capacity, payload);
        self.inlet.window.segment.store(segment.as_ptr(), Release);
        self.open = Some(Open { segment, storage, capacity, allowed: 0 });
    }

    /// Allows producers up to `slots` more, and says how many the segment had.
    pub fn allow(&mut self, slots: usize) -> usize {
        let Some(open) = &mut self.open else { return 0 };
        let slots = slots.min(open.capacity - open.allowed);
        if slots > 0 {
            open.allowed += slots;
            self.inlet.window.end.store(self.start + open.allowed as u64, Release);
        }
        slots
    }

    /// Allows one more slot, which no producer can take first, and takes `item` into it. Leaves
    /// `item` if there is no such slot.
    ///
    /// # Panics
    ///
    /// If producers have not used up what they were allowed.
    pub fn push_extra(&mut self, item: &mut Option<T>, wants: Wants) -> Option<Pushed<P>> {
        let open = self.open.as_mut().filter(|open| open.allowed < open.capacity)?;
        let slot = self.start + open.allowed as u64;
        let next = &self.inlet.window.next;
        assert_eq!(next.load(Relaxed), slot, "producers still have slots");
        let item = item.take()?;
        // No producer moves `next` while it is at or past `end`.
        next.store(slot + 1, Relaxed);
        open.allowed += 1;
        // SAFETY: `slot` is in the open segment, and no producer can claim it any more.
        let (index, ticket) = unsafe { Segment::fill(open.segment, slot, item, wants) };
        Some(Pushed { index, was_last: true, ticket })
    }

    /// The slots claimed in the open segment so far.
    #[inline]
    pub fn claimed(&self) -> usize {
        (self.inlet.window.next.load(Relaxed) - self.start) as usize
    }

    /// Ends the open segment. Also gives the number of slots that were allowed but not claimed.
    pub fn seal(&mut self) -> Option<(Sealed<T, P>, usize)> {
        let Open { segment, storage, capacity, allowed } = self.open.take()?;
        let end = self.start + capacity as u64;
        let claimed = (self.inlet.window.next.swap(end, Relaxed) - self.start) as usize;
        self.start = end;
        // SAFETY: the segment was made over `storage`, and the swap has made `claimed` final.
        Some((unsafe { Sealed::new(segment, storage, claimed) }, allowed - claimed))
    }
}

impl<T, P> Drop for Owner<T, P> {
    fn drop(&mut self) {
        self.seal();
    }
}
