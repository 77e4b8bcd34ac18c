//! A waker for each of many futures that one task polls, at one allocation for 64 of them.
//!
//! A wake sets its slot's bit in a page. The first bit in a page sets the page's bit in the root,
//! and the first bit in the root wakes the owner, if the owner is parked.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc;
use std::task::{RawWaker, RawWakerVTable, Waker};

use super::Wakeups;
use super::sync::Mutex;
use super::sync::atomic::AtomicU64;
use super::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// The slots in a page, which are the bits in a word.
pub const PAGE_SLOTS: usize = 64;
/// Pages share the root's bits: page `n` is in group `n % GROUPS`.
const GROUPS: usize = 63;
/// The root's last bit: the owner has left its waker, and waits for it.
const PARKED: u64 = 1 << GROUPS;

/// Tells its owner which slots were woken, in rounds: no slot comes up twice in one round.
pub struct WakeSet {
    root: Arc<Page>,
    later_pages: Vec<Arc<Page>>,
    round: Round,
}

/// What is left of a round.
#[derive(Default)]
struct Round {
    groups: u64,
    /// In the group that is being visited.
    next_page: Option<usize>,
    /// In the page that is being visited, which starts at `first_slot`.
    slots: u64,
    first_slot: usize,
}

#[repr(C)]
struct Page {
    /// `offsets[n] == n`. A waker points at its slot's byte, which leads back to the page.
    offsets: [u8; PAGE_SLOTS],
    woken_slots: AtomicU64,
    group: u64,
    role: Role,
}

/// The first page doubles as the root, which saves small sets an allocation.
struct Role {
    /// `None` in the root. The other fields are used only there.
    root: Option<Arc<Page>>,
    woken_groups: AtomicU64,
    owner: Mutex<Option<Waker>>,
}

impl Default for WakeSet {
    /// A set of one page.
    fn default() -> Self {
        Self { root: Page::new(0, None), later_pages: Vec::new(), round: Round::default() }
    }
}

impl WakeSet {
    pub fn add_page(&mut self) {
        self.later_pages.push(Page::new(self.later_pages.len() + 1, Some(self.root.clone())));
    }

    /// The waker of a slot in one of the pages. Borrowing it touches no reference count.
    #[inline]
    pub fn waker(&self, slot: usize) -> SlotWaker<'_> {
        let page = Arc::as_ptr(self.page(slot / PAGE_SLOTS));
        let data = page.cast::<u8>().wrapping_add(slot % PAGE_SLOTS).cast();
        // SAFETY: `data` is what `VTABLE` expects. The waker owns no count, but it is only lent
        // out, is never dropped, and cannot outlive `self`, which keeps the page alive.
        SlotWaker(ManuallyDrop::new(unsafe { Waker::new(data, &VTABLE) }), PhantomData)
    }

    /// Begins a round of the slots that have been woken, unless the last one is unfinished.
    #[inline]
    pub fn begin_round(&mut self) {
        let groups = &self.root.role.woken_groups;
        if self.round.is_over() && groups.load(Relaxed) != 0 {
            self.round.groups = groups.swap(0, Acquire) & !PARKED;
        }
    }

    /// The next slot of this round. It may have been woken for a future that has left it since.
    #[inline]
    pub fn next_woken(&mut self) -> Option<usize> {
        while self.round.slots == 0 {
            let page = self.round.next_page.or_else(|| take_lowest(&mut self.round.groups))?;
            self.round.slots = self.page(page).woken_slots.swap(0, Acquire);
            self.round.first_slot = page * PAGE_SLOTS;
            self.round.next_page = Some(page + GROUPS).filter(|&n| n <= self.later_pages.len());
        }
        take_lowest(&mut self.round.slots).map(|offset| self.round.first_slot + offset)
    }

    /// Whether this round or the next has work. Only [`park`](Self::park) can be sure of a no.
    #[inline]
    pub fn has_woken(&self) -> bool {
        !self.round.is_over() || self.root.role.woken_groups.load(Relaxed) & !PARKED != 0
    }

    /// Has the next wake of any slot wake `owner`, at once if one has come already.
    pub fn park(&self, owner: &Waker) {
        let root = &self.root.role;
        let mut wakeups = Wakeups::default();
        match &mut *root.owner.lock() {
            Some(stored) => wakeups.refresh(stored, owner),
            empty => *empty = Some(owner.clone()),
        }
        if root.woken_groups.fetch_or(PARKED, Release) & !PARKED != 0 || !self.round.is_over() {
            owner.wake_by_ref();
        }
    }

    #[inline]
    fn page(&self, number: usize) -> &Arc<Page> {
        number.checked_sub(1).map_or(&self.root, |later| &self.later_pages[later])
    }
}

impl Drop for WakeSet {
    fn drop(&mut self) {
        // A slot's waker that outlives the set must not keep the owner's task alive.
        let _dropped_after_unlocking = self.root.role.owner.lock().take();
    }
}

impl Round {
    #[inline]
    fn is_over(&self) -> bool {
        self.groups | self.slots == 0 && self.next_page.is_none()
    }
}

#[inline]
fn take_lowest(bits: &mut u64) -> Option<usize> {
    let lowest = (*bits != 0).then(|| bits.trailing_zeros() as usize)?;
    *bits &= *bits - 1;
    Some(lowest)
}

impl Page {
    fn new(number: usize, root: Option<Arc<Page>>) -> Arc<Self> {
        Arc::new(Self {
            offsets: std::array::from_fn(|offset| offset as u8),
            woken_slots: AtomicU64::new(0),
            group: 1 << (number % GROUPS),
            role: Role { root, woken_groups: AtomicU64::new(0), owner: Mutex::default() },
        })
    }

    fn wake(&self, offset: u8) {
        if self.woken_slots.fetch_or(1 << offset, Release) != 0 {
            return;
        }
        let root = &self.role.root.as_deref().unwrap_or(self).role;
        if root.woken_groups.fetch_or(self.group, AcqRel) == PARKED {
            let owner = root.owner.lock().take();
            owner.into_iter().for_each(Waker::wake);
        }
    }
}

/// A borrowed [`Waker`].
pub struct SlotWaker<'a>(ManuallyDrop<Waker>, PhantomData<&'a WakeSet>);

impl Deref for SlotWaker<'_> {
    type Target = Waker;

    #[inline]
    fn deref(&self) -> &Waker {
        &self.0
    }
}

/// Each function takes a pointer into the `offsets` of a live page, made from `Arc::as_ptr`.
/// A waker that is owned holds one count of that `Arc`.
static VTABLE: RawWakerVTable = RawWakerVTable::new(clone, wake, wake_by_ref, release);

unsafe fn locate(data: *const ()) -> (*const Page, u8) {
    // SAFETY: `data` points at a byte of `offsets`, which never changes and is the page's first
    // field, so the byte is its own distance from the start of the page.
    unsafe {
        let offset = *data.cast::<u8>();
        (data.byte_sub(offset.into()).cast(), offset)
    }
}

unsafe fn clone(data: *const ()) -> RawWaker {
    // SAFETY: the waker that is being cloned keeps the page alive.
    unsafe { Arc::increment_strong_count(locate(data).0) };
    RawWaker::new(data, &VTABLE)
}

unsafe fn wake(data: *const ()) {
    // SAFETY: this consumes an owned waker, and takes over its count.
    let (page, offset) = unsafe {
        let (page, offset) = locate(data);
        (Arc::from_raw(page), offset)
    };
    page.wake(offset);
}

unsafe fn wake_by_ref(data: *const ()) {
    // SAFETY: the waker keeps the page alive throughout the call.
    unsafe {
        let (page, offset) = locate(data);
        (*page).wake(offset);
    }
}

unsafe fn release(data: *const ()) {
    // SAFETY: this consumes an owned waker, and gives up its count.
    unsafe { Arc::decrement_strong_count(locate(data).0) };
}
