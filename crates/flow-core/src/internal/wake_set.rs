//! A waker for each of many futures that one task polls, at one allocation for 64 of them.
//!
//! A wake sets its slot's bit in a page. The first bit in a page sets the page's bit in the root,
//! and the first bit in the root wakes the owner, if the owner is parked. A future that wakes
//! itself while it is being polled needs none of that, and costs no atomic operation.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::mem::{self, ManuallyDrop};
use std::ptr;
use std::sync::Arc;
use std::task::{RawWaker, RawWakerVTable, Waker};

use super::Wakeups;
use super::sync::Mutex;
use super::sync::atomic::AtomicU64;
use super::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The slots in a page, which are the bits in a word.
pub const PAGE_SLOTS: usize = 64;
/// Pages share the root's bits: page `n` is in group `n % GROUPS`.
const GROUPS: usize = 63;
/// The root's last bit: the owner has left its waker, and waits for it.
const PARKED: u64 = 1 << GROUPS;

#[cfg(not(loom))]
thread_local! {
    /// The data of the waker that this thread has lent out, until that waker is woken.
    static LENT: Cell<*const ()> = const { Cell::new(ptr::null()) };
}
#[cfg(loom)]
loom::thread_local!(static LENT: Cell<*const ()> = Cell::new(ptr::null()));

/// Tells its owner which slots were woken, in rounds: no slot comes up twice in one round.
pub struct WakeSet {
    root: OwnedPage,
    later_pages: Vec<OwnedPage>,
    /// The groups of the pages that have `self_woken` slots.
    self_woken_groups: u64,
    round: Round,
    has_parked: bool,
}

struct OwnedPage {
    shared: Arc<Page>,
    self_woken: u64,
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
    #[inline]
    fn default() -> Self {
        Self {
            root: OwnedPage::new(0, None),
            later_pages: Vec::new(),
            self_woken_groups: 0,
            round: Round::default(),
            has_parked: false,
        }
    }
}

impl WakeSet {
    pub fn add_page(&mut self) {
        let root = Some(self.root.shared.clone());
        self.later_pages.push(OwnedPage::new(self.later_pages.len() + 1, root));
    }

    /// The waker of a slot in one of the pages.
    #[inline]
    pub fn waker(&mut self, slot: usize) -> SlotWaker<'_> {
        let page = match (slot / PAGE_SLOTS).checked_sub(1) {
            None => &mut self.root,
            Some(later) => &mut self.later_pages[later],
        };
        SlotWaker { page, offset: slot % PAGE_SLOTS, groups: &mut self.self_woken_groups }
    }

    /// Begins a round of the slots that have been woken, unless the last one is unfinished.
    #[inline]
    pub fn begin_round(&mut self) {
        if self.round.is_over() {
            let woken = take_all(&self.root.shared.role.woken_groups) & !PARKED;
            self.round.groups = woken | mem::take(&mut self.self_woken_groups);
        }
    }

    /// The next slot of this round. It may have been woken for a future that has left it since.
    #[inline]
    pub fn next_woken(&mut self) -> Option<usize> {
        while self.round.slots == 0 {
            let number = self.round.next_page.or_else(|| take_lowest(&mut self.round.groups))?;
            self.round.first_slot = number * PAGE_SLOTS;
            self.round.next_page = Some(number + GROUPS).filter(|&n| n <= self.later_pages.len());
            let page = self.waker(self.round.first_slot).page;
            self.round.slots = take_all(&page.shared.woken_slots) | mem::take(&mut page.self_woken);
        }
        take_lowest(&mut self.round.slots).map(|offset| self.round.first_slot + offset)
    }

    /// Whether this round or the next has work. Only [`park`](Self::park) can be sure of a no.
    #[inline]
    pub fn has_woken(&self) -> bool {
        let woken = self.root.shared.role.woken_groups.load(Relaxed) & !PARKED;
        woken | self.self_woken_groups != 0 || !self.round.is_over()
    }

    /// Has the next wake of any slot wake `owner`, at once if one has come already.
    pub fn park(&mut self, owner: &Waker) {
        self.has_parked = true;
        let root = &self.root.shared.role;
        let mut wakeups = Wakeups::default();
        wakeups.refresh(root.owner.lock().get_or_insert_with(|| owner.clone()), owner);
        // The lock orders the waker: whoever sees this bit takes the lock after we have left it.
        if root.woken_groups.fetch_or(PARKED, Relaxed) & !PARKED != 0 || self.has_woken() {
            owner.wake_by_ref();
        }
    }
}

impl Drop for WakeSet {
    #[inline]
    fn drop(&mut self) {
        if self.has_parked {
            // A slot's waker that outlives the set must not keep the owner's task alive.
            let _dropped_after_unlocking = self.root.shared.role.owner.lock().take();
        }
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

#[inline]
fn take_all(bits: &AtomicU64) -> u64 {
    if bits.load(Relaxed) == 0 { 0 } else { bits.swap(0, Acquire) }
}

impl OwnedPage {
    fn new(number: usize, root: Option<Arc<Page>>) -> Self {
        let page = Page {
            offsets: std::array::from_fn(|offset| offset as u8),
            woken_slots: AtomicU64::new(0),
            group: 1 << (number % GROUPS),
            role: Role { root, woken_groups: AtomicU64::new(0), owner: Mutex::default() },
        };
        Self { shared: Arc::new(page), self_woken: 0 }
    }
}

impl Page {
    fn wake(&self, offset: u8) {
        if self.woken_slots.fetch_or(1 << offset, Release) != 0 {
            return;
        }
        let root = &self.role.root.as_deref().unwrap_or(self).role;
        if root.woken_groups.fetch_or(self.group, Release) == PARKED {
            let owner = root.owner.lock().take();
            owner.into_iter().for_each(Waker::wake);
        }
    }
}

/// The owner's handle on one slot's waker.
pub struct SlotWaker<'a> {
    page: &'a mut OwnedPage,
    offset: usize,
    groups: &'a mut u64,
}

impl SlotWaker<'_> {
    /// Puts the slot in the next round. The owner must be awake.
    #[inline]
    pub fn wake(&mut self) {
        self.page.self_woken |= 1 << self.offset;
        *self.groups |= self.page.shared.group;
    }

    /// Whether the slot is in the next round by its own or the owner's doing.
    #[inline]
    pub fn has_woken_itself(&self) -> bool {
        self.page.self_woken & 1 << self.offset != 0
    }

    /// Lends the waker to a poll, which touches no reference count.
    #[inline(always)]
    pub fn lend<T>(&mut self, poll: impl FnOnce(&Waker) -> T) -> T {
        let data = Arc::as_ptr(&self.page.shared).cast::<u8>().wrapping_add(self.offset).cast();
        // SAFETY: `data` is what `VTABLE` expects. The waker owns no count, but it is never
        // dropped, and is lent for less long than `self` keeps the page alive.
        let waker = ManuallyDrop::new(unsafe { Waker::new(data, &VTABLE) });
        let _loan = Loan { enclosing: LENT.with(|lent| lent.replace(data)), slot: self };
        poll(&waker)
    }
}

/// Restores [`LENT`] even after a panic, or it could swallow a later wake.
struct Loan<'a, 'b> {
    slot: &'a mut SlotWaker<'b>,
    enclosing: *const (),
}

impl Drop for Loan<'_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        if LENT.with(|lent| lent.replace(self.enclosing)).is_null() {
            self.slot.wake();
        }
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
    if LENT.with(Cell::get) == data {
        return LENT.with(|lent| lent.set(ptr::null()));
    }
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
