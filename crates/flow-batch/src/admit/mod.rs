//! How an item gets in: a [`Producer`] brings it to the [`Entrance`], which tries the lock-free
//! buffer and then the store's [`Door`].

mod entrance;
mod plain;
mod producer;
mod rows;

use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use flow_core::internal::sync::atomic::Ordering::Relaxed;
use flow_core::internal::{Place, Wakeups};

pub(crate) use self::entrance::Entrance;
pub(crate) use self::plain::PlainDoor;
pub(crate) use self::producer::{Add, Enqueue, Producer, Submit};
pub(crate) use self::rows::{Absorb, RowsDoor};
use crate::Error;
use crate::callbacks::{Fault, Value};
use crate::error::Refusal;
use crate::receipt::{Claim, Receipt};
use crate::shared::{Locked, Shared};
use crate::state::{Load, Phase, State};
use crate::store::Store;

/// Admits items under the lock.
pub(crate) trait Door<T, R, E>: Send + Sync {
    /// Takes the offer's item, unless the answer is pending or a refusal.
    fn admit(&self, shared: &Arc<Shared<T, R, E>>, offer: &mut Offer<'_, T, R, E>) -> Answer;
}

pub(crate) type Answer = Poll<Result<(), Refusal>>;

/// Where to put the receipt, for a caller who wants one.
pub(crate) type ReceiptSlot<'a, R, E> = Option<&'a mut Option<Receipt<R, E>>>;

pub(crate) struct Offer<'a, T, R, E> {
    item: &'a mut Option<T>,
    receipt: ReceiptSlot<'a, R, E>,
    /// Its place in the line for room, once it has had to wait.
    place: &'a mut Option<Place>,
    /// `None` for a producer that cannot wait.
    waker: Option<&'a Waker>,
}

/// Whether an offer may take room while others wait for it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Newcomer,
    Served,
}

impl<T: Value, R: Value, E: Fault> Offer<'_, T, R, E> {
    /// Pending while the offer is still in line.
    #[inline]
    fn check_in<S: Store>(
        &mut self,
        state: &mut State<S>,
        wakeups: &mut Wakeups,
    ) -> Poll<Result<Standing, Refusal>> {
        let mut standing = Standing::Newcomer;
        if let (Some(place), Some(waker)) = (&*self.place, self.waker) {
            ready!(state.room.poll(place, waker, wakeups));
        }
        if let Some(place) = self.place.take() {
            state.room.leave(place, wakeups);
            standing = Standing::Served;
        }
        Poll::Ready(if state.phase == Phase::Open { Ok(standing) } else { Err(Refusal::Closed) })
    }

    fn wait_for_room<S: Store>(&mut self, state: &mut State<S>, load: Load) -> Answer {
        let Some(waker) = self.waker else {
            state.room.refuse(load);
            return Poll::Ready(Err(Refusal::Full));
        };
        *self.place = Some(state.room.wait_to_take(load, waker));
        state.ledger.backpressured += 1;
        Poll::Pending
    }

    /// Sheds the offer's own item.
    fn turn_away<S: Store>(
        &mut self,
        shared: &Shared<T, R, E>,
        mut locked: Locked<'_, T, R, E, S>,
    ) -> Answer {
        locked.state.ledger.turned_away += 1;
        let is_news = locked.state.make_all_due() | keep_pace(shared, &mut locked.state);
        locked.set_changed(is_news);
        drop(locked);
        shared.shed(self.take_item());
        self.issue(|| Receipt(Claim::TurnedAway(Error::Dropped)));
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn issue(&mut self, receipt: impl FnOnce() -> Receipt<R, E>) {
        if let Some(slot) = &mut self.receipt {
            slot.get_or_insert_with(receipt);
        }
    }

    #[inline]
    fn item(&self) -> &T {
        self.item.as_ref().expect("an offer has an item until it is admitted")
    }

    #[inline]
    fn take_item(&mut self) -> T {
        self.item.take().expect("an offer has an item until it is admitted")
    }
}

impl Standing {
    #[inline]
    fn may_take<S>(self, load: Load, state: &State<S>) -> bool {
        load.fits_in(state.room.free()) && (self == Self::Served || !state.room.is_awaited(load))
    }
}

/// Ends the producers' turn if it has run long. Says whether it read the clock.
#[inline(always)]
fn keep_pace<T, R, E, S: Store + ?Sized>(shared: &Shared<T, R, E>, state: &mut State<S>) -> bool {
    let is_at_checkpoint = state.pace.is_at_checkpoint(state.offers());
    if is_at_checkpoint {
        read_the_clock(shared, state);
    }
    is_at_checkpoint
}

#[cold]
fn read_the_clock<T, R, E, S: Store + ?Sized>(shared: &Shared<T, R, E>, state: &mut State<S>) {
    state.schedule.tell_time(shared.runtime.now());
    check_turn(shared, state);
}

/// The same, for a caller who has just told the schedule the time.
fn check_turn<T, R, E, S: Store + ?Sized>(shared: &Shared<T, R, E>, state: &mut State<S>) {
    let (offers, now) = (state.offers(), state.schedule.now());
    if state.pace.ends_turn(offers, now) {
        shared.turn_is_over.store(true, Relaxed);
    }
}
