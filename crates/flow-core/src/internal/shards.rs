//! Sharded locks whose readers write to no memory that they share.
//!
//! Each shard is a mutex. After a streak of reads it *opens*: a reader then takes a *seat*, on a
//! cache line that its thread keeps to itself, and skips the mutex. A writer closes the shard and
//! waits for its seats to empty, so a shard that is often written stays a plain mutex.

#![allow(unsafe_code)]

use std::cell::Cell;

use super::sync::atomic::Ordering::{self, Relaxed, Release, SeqCst};
use super::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use super::sync::{CachePadded, Mutex, MutexGuard, UnsafeCell, yield_now};

/// Bounds the memory of an empty cache, and the seats that a writer looks at.
const MAX_SEATS: usize = 32;
/// Closing may cost a cache miss a seat, which this many reads a seat have paid for.
const STREAK_A_SEAT: usize = if cfg!(loom) { 0 } else { 4 };
const VACANT: usize = usize::MAX;

// A reader and a writer each store and then load, and at least one must see the other's store.
const TAKE_SEAT: Ordering = SeqCst;
const SEE_OPEN: Ordering = SeqCst;
const CLOSE: Ordering = SeqCst;
const SEE_SEAT: Ordering = SeqCst;

#[cfg(not(loom))]
thread_local!(static USUAL_SEAT: Cell<usize> = const { Cell::new(0) });
#[cfg(loom)]
loom::thread_local!(static USUAL_SEAT: Cell<usize> = Cell::new(0));

/// Shards of a `T` that is mostly read, each with an `X` that only its lock's holder sees.
///
/// A shard is picked by any number, such as a hash, modulo their count.
pub struct Shards<T, X> {
    shards: Box<[CachePadded<Shard<T, X>>]>,
    seats: Box<[CachePadded<Seat>]>,
}

struct Shard<T, X> {
    /// Changes only under `locked`. While it is set, nobody writes to `data`.
    is_open: AtomicBool,
    data: UnsafeCell<T>,
    locked: Mutex<Locked<X>>,
}

struct Locked<X> {
    reads_since_write: usize,
    extra: X,
}

struct Seat {
    /// The shard that is being read from here, or `VACANT`.
    shard: AtomicUsize,
    /// Written only by whoever has the seat.
    finds: AtomicU64,
}

// SAFETY: as for `RwLock<T>`: threads share `&T`, and one at a time has `&mut T`.
unsafe impl<T: Send + Sync, X: Send> Sync for Shard<T, X> {}

impl<T: Default, X: Default> Shards<T, X> {
    /// `count` is a power of two.
    pub fn new(count: usize) -> Self {
        assert!(count.is_power_of_two());
        let shard = |_| Shard {
            is_open: AtomicBool::new(false),
            data: UnsafeCell::new(T::default()),
            locked: Mutex::new(Locked { reads_since_write: 0, extra: X::default() }),
        };
        let seat = |_| Seat { shard: AtomicUsize::new(VACANT), finds: AtomicU64::new(0) };
        Self {
            shards: (0..count).map(shard).map(CachePadded::new).collect(),
            seats: (0..seat_count()).map(seat).map(CachePadded::new).collect(),
        }
    }
}

impl<T, X> Shards<T, X> {
    #[inline]
    pub fn count(&self) -> usize {
        self.shards.len()
    }

    /// The shard, if it can be read without its lock.
    #[inline]
    pub fn open(&self, pick: usize) -> Option<OpenShard<'_, T, X>> {
        let index = pick & (self.count() - 1);
        let shard = &*self.shards[index];
        shard.is_open.load(Relaxed).then_some(OpenShard { shard, index, seats: &self.seats })
    }

    /// How often [`OpenShard::find`] has given something.
    pub fn finds(&self) -> u64 {
        self.seats.iter().map(|seat| seat.finds.load(Relaxed)).sum()
    }

    /// Whoever holds several locks takes them in ascending order.
    #[inline]
    pub fn lock(&self, pick: usize) -> ShardGuard<'_, T, X> {
        let index = pick & (self.count() - 1);
        let shard = &*self.shards[index];
        ShardGuard { locked: shard.locked.lock(), shard, index, seats: &self.seats }
    }
}

/// A shard that was open a moment ago.
pub struct OpenShard<'a, T, X> {
    shard: &'a Shard<T, X>,
    index: usize,
    seats: &'a [CachePadded<Seat>],
}

impl<T, X> OpenShard<'_, T, X> {
    /// Looks for something. After `None`, look again under the lock: `find` may not have run.
    #[inline]
    pub fn find<R>(self, find: impl FnOnce(&T) -> Option<R>) -> Option<R> {
        let seat = &self.seats[USUAL_SEAT.with(Cell::get) & (self.seats.len() - 1)];
        if seat.shard.compare_exchange(VACANT, self.index, TAKE_SEAT, Relaxed).is_err() {
            // Threads that meet move apart, until each has a seat of its own.
            USUAL_SEAT.with(|usual| usual.set(usual.get().wrapping_add(1)));
            return None;
        }
        let _seated = Seated(seat);
        model_seq_cst(TAKE_SEAT, SEE_OPEN);
        if !self.shard.is_open.load(SEE_OPEN) {
            return None;
        }
        // SAFETY: we took the seat and then saw the shard open; a writer closes it and then looks
        // at the seats. All four are `SeqCst`, so the next writer sees us, and waits for `_seated`
        // to drop. Earlier writes came before the store that opened the shard.
        let found = self.shard.data.with(|data| find(unsafe { &*data }))?;
        seat.finds.store(seat.finds.load(Relaxed) + 1, Relaxed);
        Some(found)
    }
}

struct Seated<'a>(&'a Seat);

impl Drop for Seated<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.shard.store(VACANT, Release);
    }
}

/// The lock of one shard. Readers go on beside it, until it calls [`write`](Self::write).
pub struct ShardGuard<'a, T, X> {
    locked: MutexGuard<'a, Locked<X>>,
    shard: &'a Shard<T, X>,
    index: usize,
    seats: &'a [CachePadded<Seat>],
}

impl<T, X> ShardGuard<'_, T, X> {
    #[inline]
    pub fn read(&mut self) -> (&T, &mut X) {
        // SAFETY: only the lock's holder writes, and this borrow keeps it from doing so.
        (self.shard.data.with(|data| unsafe { &*data }), &mut self.locked.extra)
    }

    #[inline]
    pub fn write(&mut self) -> (&mut T, &mut X) {
        self.locked.reads_since_write = 0;
        if self.shard.is_open.load(Relaxed) {
            self.close();
        }
        // SAFETY: we hold the lock, and whoever closed the shard waited under it for the last
        // reader. It cannot open again during this borrow.
        (self.shard.data.with_mut(|data| unsafe { &mut *data }), &mut self.locked.extra)
    }

    /// Notes a read that [`OpenShard::find`] could have served. A streak of them opens the shard.
    #[inline]
    pub fn note_read(&mut self) {
        if self.locked.reads_since_write < STREAK_A_SEAT * self.seats.len() {
            self.locked.reads_since_write += 1;
        } else {
            self.shard.is_open.store(true, Release);
        }
    }

    #[cold]
    fn close(&self) {
        self.shard.is_open.store(false, CLOSE);
        model_seq_cst(CLOSE, SEE_SEAT);
        for seat in self.seats {
            let mut looks = 0_u32;
            while seat.shard.load(SEE_SEAT) == self.index {
                pause(looks);
                looks = looks.saturating_add(1);
            }
        }
    }
}

/// A read takes nanoseconds, unless its thread was preempted or its value is slow to clone.
fn pause(looks: u32) {
    match looks {
        _ if cfg!(loom) => yield_now(),
        0..32 => std::hint::spin_loop(),
        32..40 => yield_now(),
        _ => std::thread::sleep(std::time::Duration::from_micros(50)),
    }
}

/// Twice the cores, so that running threads soon find seats apart.
fn seat_count() -> usize {
    // Asking reads files on Linux.
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    if cfg!(loom) { 2 } else { (2 * *CORES).next_power_of_two().min(MAX_SEATS) }
}

/// Loom takes a `SeqCst` access for `AcqRel`, so there a fence stands for the order of two. It
/// goes if either is weakened, or it would hide that from the models.
#[inline]
fn model_seq_cst(store: Ordering, load: Ordering) {
    if cfg!(loom) && (store, load) == (SeqCst, SeqCst) {
        super::sync::atomic::fence(SeqCst);
    }
}
