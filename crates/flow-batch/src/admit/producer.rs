//! The futures of the calls that may wait for room.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use flow_core::internal::sync::atomic::Ordering::Relaxed;
use flow_core::internal::{Place, discard, turn};

use super::{Answer, Entrance, ReceiptSlot};
use crate::callbacks::{Fault, Value};
use crate::receipt::{Claim, Receipt};
use crate::state::Phase;
use crate::{Error, Rejected};

/// One such call. Dropped before its item is admitted, it leaves nothing behind.
pub(crate) struct Producer<'a, T: Value, R: Value, E: Fault> {
    entrance: &'a Entrance<T, R, E>,
    item: Option<T>,
    place: Option<Place>,
    turn: Turn,
}

// The item is never pinned.
impl<T: Value, R: Value, E: Fault> Unpin for Producer<'_, T, R, E> {}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    NotChecked,
    Yielded,
    Taken,
}

impl<'a, T: Value, R: Value, E: Fault> Producer<'a, T, R, E> {
    #[inline]
    pub(crate) fn new(entrance: &'a Entrance<T, R, E>, item: Option<T>) -> Self {
        Self { entrance, item, place: None, turn: Turn::NotChecked }
    }

    /// Yields once if the producers' turn is over.
    ///
    /// Until one of them has come back or gone, all who arrive yield too. That keeps the order of calls
    /// that are joined in one task.
    #[inline(always)]
    fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let turn_is_over = &self.entrance.shared.turn_is_over;
        match self.turn {
            Turn::NotChecked if turn_is_over.load(Relaxed) => {
                self.turn = Turn::Yielded;
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            Turn::Yielded => turn_is_over.store(false, Relaxed),
            Turn::NotChecked | Turn::Taken => {}
        }
        self.turn = Turn::Taken;
        Poll::Ready(())
    }

    /// Counts a call that admits nothing, which the batcher's own pace does not see.
    fn count_idle_call(&self) {
        if turn::is_over() {
            self.entrance.shared.turn_is_over.store(true, Relaxed);
        }
    }

    #[inline(always)]
    fn poll_admit(&mut self, receipt: ReceiptSlot<'_, R, E>, cx: &mut Context<'_>) -> Answer {
        self.entrance.poll_admit(&mut self.item, receipt, &mut self.place, Some(cx.waker()))
    }

    #[inline(always)]
    fn poll_admit_in_turn(
        &mut self,
        receipt: ReceiptSlot<'_, R, E>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Rejected<T>>> {
        ready!(self.poll_turn(cx));
        let Err(refusal) = ready!(self.poll_admit(receipt, cx)) else { return Poll::Ready(Ok(())) };
        self.count_idle_call();
        Poll::Ready(Err(Rejected::take_from(&mut self.item, refusal)))
    }

    /// Ready when there is room, or when the batcher has closed.
    #[inline]
    pub(crate) fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.turn == Turn::NotChecked {
            self.count_idle_call();
        }
        ready!(self.poll_turn(cx));
        if self.place.is_none() && self.entrance.has_leased_room() {
            return Poll::Ready(());
        }
        self.poll_room_locked(cx)
    }

    fn poll_room_locked(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut locked = self.entrance.shared.lock();
        locked.set_changed(false);
        let (state, wakeups) = locked.parts();
        match &self.place {
            Some(place) => state.room.poll(place, cx.waker(), wakeups),
            None if state.phase == Phase::Open && state.room.is_full(state.held()) => {
                self.place = Some(state.room.wait_to_see(cx.waker()));
                Poll::Pending
            }
            None => Poll::Ready(()),
        }
    }

    #[cold]
    fn leave_line(entrance: &Entrance<T, R, E>, place: Place) {
        let mut locked = entrance.shared.lock();
        let (state, wakeups) = locked.parts();
        state.room.leave(place, wakeups);
    }
}

impl<T: Value, R: Value, E: Fault> Drop for Producer<'_, T, R, E> {
    #[inline]
    fn drop(&mut self) {
        if self.turn == Turn::Yielded {
            self.entrance.shared.turn_is_over.store(false, Relaxed);
        }
        if let Some(place) = self.place.take() {
            Self::leave_line(self.entrance, place);
        }
    }
}

pub(crate) struct Enqueue<'a, T: Value, R: Value, E: Fault>(pub Producer<'a, T, R, E>);

impl<T: Value, R: Value, E: Fault> Future for Enqueue<'_, T, R, E> {
    type Output = Result<(), Rejected<T>>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_admit_in_turn(None, cx)
    }
}

pub(crate) struct Submit<'a, T: Value, R: Value, E: Fault>(pub Producer<'a, T, R, E>);

impl<T: Value, R: Value, E: Fault> Future for Submit<'_, T, R, E> {
    type Output = Result<Receipt<R, E>, Rejected<T>>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut receipt = None;
        ready!(self.0.poll_admit_in_turn(Some(&mut receipt), cx))?;
        Poll::Ready(Ok(receipt.expect("a receipt was asked for")))
    }
}

/// Unlike the other two it skips the turn, since its receipt makes it wait anyway.
pub(crate) struct Add<'a, T: Value, R: Value, E: Fault> {
    pub producer: Producer<'a, T, R, E>,
    pub receipt: Option<Receipt<R, E>>,
}

impl<T: Value, R: Value + Clone, E: Fault> Future for Add<'_, T, R, E> {
    type Output = Result<R, Error<E>>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { producer, receipt } = &mut *self;
        if receipt.is_none() {
            let Producer { entrance, item, place, .. } = producer;
            if place.is_none() && entrance.admit_and_park(item, Some(receipt), cx.waker()) {
                return Poll::Pending;
            }
            if let Err(refusal) = ready!(producer.poll_admit(Some(receipt), cx)) {
                discard(producer.item.take());
                producer.count_idle_call();
                *receipt = Some(Receipt(Claim::TurnedAway(refusal.into_error())));
            }
        }
        let receipt = receipt.as_mut().expect("a receipt was asked for");
        if matches!(receipt.0, Claim::TurnedAway(_)) {
            ready!(producer.poll_turn(cx));
        }
        Pin::new(receipt).poll(cx)
    }
}
