use std::sync::Arc;
use std::time::Instant;

use flow_core::CancelToken;
use flow_core::internal::sync::atomic::AtomicBool;
use flow_core::internal::sync::{Mutex, MutexGuard};
use flow_core::internal::{Host, Wakeups, contain, discard};

use crate::batch_id::BatchIds;
use crate::callbacks::{Callbacks, Fault, Value};
use crate::events::Throttles;
use crate::flush::{dead_letter_leftovers, start_worker};
use crate::options::Options;
use crate::outcome::Outcome;
use crate::seat::Seat;
use crate::state::{Phase, State};
use crate::store::{AnyStore, Store};
use crate::{Batch, Error};

pub(crate) type SharedState<S> = Arc<Mutex<State<S>>>;

/// What a batcher's handles, workers and alarm share.
pub(crate) struct Shared<T, R, E> {
    pub options: Options,
    pub callbacks: Callbacks<T, R, E>,
    pub runtime: Host,
    pub state: SharedState<AnyStore<T, R, E>>,
    /// Producers yield before their next item. The first to come back clears it.
    pub turn_is_over: AtomicBool,
    pub closing: CancelToken,
    pub aborted: CancelToken,
    pub ids: BatchIds,
    pub throttles: Throttles,
}

impl<T: Value, R: Value, E: Fault> Shared<T, R, E> {
    pub(crate) fn lock(self: &Arc<Self>) -> Locked<'_, T, R, E, AnyStore<T, R, E>> {
        self.lock_as(&self.state)
    }

    /// Locks through a view of [`state`](Self::state) that knows the store's type.
    #[inline]
    pub(crate) fn lock_as<'a, S: Store + ?Sized>(
        self: &'a Arc<Self>,
        state: &'a Mutex<State<S>>,
    ) -> Locked<'a, T, R, E, S> {
        self.adopt(state.lock())
    }

    /// For a caller who took the bare lock, and has found more to do than it hoped.
    #[inline]
    pub(crate) fn adopt<'a, S: Store + ?Sized>(
        self: &'a Arc<Self>,
        state: MutexGuard<'a, State<S>>,
    ) -> Locked<'a, T, R, E, S> {
        let afterwards =
            Afterwards { shared: self, wakeups: Wakeups::default(), workers: 0, seat: None };
        Locked { state, afterwards, has_changed: true }
    }

    /// Refuses new items from now on, and makes all others due.
    pub(crate) fn begin_close(self: &Arc<Self>, deadline: Option<Instant>) {
        let mut locked = self.lock();
        let (state, wakeups) = locked.parts();
        state.close(wakeups);
        if let Some(deadline) = deadline {
            state.schedule.close_by(deadline, wakeups);
        }
        drop(locked);
        self.closing.cancel();
    }

    /// Ends the drain: workers give up their batches, and the last one dead-letters the rest.
    pub(crate) fn abort(self: &Arc<Self>) {
        self.begin_abort();
        dead_letter_leftovers(self);
        self.log_last_losses();
    }

    /// Comes before any batch is given up, so that `close` counts it and no item takes its room.
    pub(crate) fn begin_abort(self: &Arc<Self>) {
        let mut locked = self.lock();
        let (state, wakeups) = locked.parts();
        state.close(wakeups);
        state.phase = Phase::Aborted;
        drop(locked);
        self.closing.cancel();
        self.aborted.cancel();
    }

    pub(crate) fn dead_letter(&self, batch: Batch<T>, error: &Error<E>) {
        self.log_dead_letter(batch.len(), error);
        if let Some(on_dead_letter) = &self.callbacks.on_dead_letter {
            contain(|| on_dead_letter(batch, error));
        }
    }

    pub(crate) fn shed(&self, item: T) {
        self.log_shed();
        match &self.callbacks.on_drop {
            Some(on_drop) => _ = contain(|| on_drop(item)),
            None => discard(item),
        }
    }
}

/// The state, locked. Dropping it rebalances the state, unlocks, and only then wakes and spawns,
/// even when a user's `Eq` has panicked under it.
pub(crate) struct Locked<'a, T: Value, R: Value, E: Fault, S: Store + ?Sized> {
    // Fields drop in this order.
    pub state: MutexGuard<'a, State<S>>,
    afterwards: Afterwards<'a, T, R, E>,
    has_changed: bool,
}

struct Afterwards<'a, T: Value, R: Value, E: Fault> {
    shared: &'a Arc<Shared<T, R, E>>,
    wakeups: Wakeups,
    workers: usize,
    /// Its page may hold the sink's results, so it is dropped after unlocking.
    seat: Option<Seat<R, E>>,
}

impl<T: Value, R: Value, E: Fault, S: Store + ?Sized> Locked<'_, T, R, E, S> {
    #[inline]
    pub(crate) fn parts(&mut self) -> (&mut State<S>, &mut Wakeups) {
        (&mut self.state, &mut self.afterwards.wakeups)
    }

    /// Gives an evicted row's receipts their error.
    pub(crate) fn fail_seat(&mut self, seat: Seat<R, E>, error: Error<E>) {
        seat.set(Outcome::Shared(Err(error)));
        self.afterwards.seat.insert(seat).release(&mut self.afterwards.wakeups);
    }

    /// Says whether room, rows or the time changed, to spare a flood the rebalance.
    #[inline]
    pub(crate) fn set_changed(&mut self, has_changed: bool) {
        self.has_changed = has_changed;
    }
}

impl<T: Value, R: Value, E: Fault, S: Store + ?Sized> Drop for Locked<'_, T, R, E, S> {
    #[inline]
    fn drop(&mut self) {
        if self.has_changed {
            self.afterwards.workers = self.state.rebalance(&mut self.afterwards.wakeups);
        }
    }
}

impl<T: Value, R: Value, E: Fault> Drop for Afterwards<'_, T, R, E> {
    #[inline]
    fn drop(&mut self) {
        for _ in 0..self.workers {
            start_worker(self.shared);
        }
    }
}
