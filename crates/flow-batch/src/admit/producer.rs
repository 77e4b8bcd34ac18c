use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use flow_core::internal::buffer::Inlet;
use flow_core::internal::sync::atomic::Ordering::Relaxed;
use flow_core::internal::{Place, turn};

use super::{Answer, Door, Offer, check_turn, keep_pace, plain};
use crate::Rejected;
use crate::callbacks::{Fault, Value};
use crate::outcome::Outcomes;
use crate::receipt::Receipt;
use crate::shared::Shared;
use crate::state::{Pace, Phase};

/// There is a receipt if one was wanted.
type Admission<T, R, E> = Result<Option<Receipt<R, E>>, Rejected<T>>;

/// All that the clones of a `Batcher` hold. Dropping it starts the drain.
pub(crate) struct Entrance<T, R, E> {
    pub shared: Arc<Shared<T, R, E>>,
    /// The way in that takes no lock, in plain mode.
    inlet: Option<Inlet<T, Outcomes<R, E>>>,
    door: Box<dyn Door<T, R, E>>,
    /// A `Drop` with bounds would put them on `Batcher`, and on every struct that holds one.
    abandon: fn(&Self),
}

impl<T: Value, R: Value, E: Fault> Entrance<T, R, E> {
    pub(crate) fn new(
        shared: Arc<Shared<T, R, E>>,
        inlet: Option<Inlet<T, Outcomes<R, E>>>,
        door: Box<dyn Door<T, R, E>>,
    ) -> Self {
        Self { shared, inlet, door, abandon: Self::abandon }
    }

    /// Admits `item` now, or refuses it.
    #[inline]
    pub(crate) fn try_admit(&self, item: T, wants_receipt: bool) -> Admission<T, R, E> {
        match self.poll_admit(&mut Some(item), wants_receipt, &mut None, None) {
            Poll::Ready(answer) => answer,
            Poll::Pending => unreachable!("an offer without a waker never waits"),
        }
    }

    #[inline]
    fn poll_admit(
        &self,
        item: &mut Option<T>,
        wants_receipt: bool,
        place: &mut Option<Place>,
        waker: Option<&Waker>,
    ) -> Poll<Admission<T, R, E>> {
        let inlet = self.inlet.as_ref().filter(|_| place.is_none());
        if let Some(pushed) = inlet.and_then(|inlet| inlet.push(item, wants_receipt)) {
            let is_checkpoint = Pace::is_checkpoint(pushed.index as u64 + 1);
            if is_checkpoint || pushed.was_last {
                self.report_progress(is_checkpoint);
            }
            return Poll::Ready(Ok(plain::receipt(pushed)));
        }
        let answer: Answer<R, E> =
            self.door.admit(&self.shared, Offer { item, wants_receipt, place, waker });
        answer.map_err(|refusal| {
            // A loop that ignores its refusals must yield too.
            if waker.is_some() && turn::is_over() {
                self.shared.turn_is_over.store(true, Relaxed);
            }
            Rejected { item: item.take().expect("a refused item is left in place"), refusal }
        })
    }

    /// Lets the state see what went through the inlet: a batch or the batcher may be full now.
    #[cold]
    fn report_progress(&self, is_checkpoint: bool) {
        let now = is_checkpoint.then(|| self.shared.runtime.now());
        let state = &mut *self.shared.lock().state;
        if let Some(now) = now {
            state.schedule.tell_time(now);
            check_turn(&self.shared, state);
        } else {
            keep_pace(&self.shared, state);
        }
    }

    fn abandon(&self) {
        let state = self.shared.state.lock();
        let forgotten = if state.phase == Phase::Open { state.held() } else { 0 };
        drop(state);
        if forgotten > 0 {
            self.shared.log_dropped_unclosed(forgotten);
        }
        self.shared.begin_close(None);
    }
}

impl<T, R, E> Drop for Entrance<T, R, E> {
    fn drop(&mut self) {
        (self.abandon)(self);
    }
}

/// One call that may wait for room. Dropped before it is ready, it has admitted nothing.
pub(crate) struct Producer<'a, T: Value, R: Value, E: Fault> {
    entrance: &'a Entrance<T, R, E>,
    item: Option<T>,
    place: Option<Place>,
    turn: Turn,
}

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
    /// Until one of them has come back, all who arrive yield too. That keeps the order of calls
    /// that are joined in one task.
    #[inline]
    pub(crate) fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<()> {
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

    #[inline]
    pub(crate) fn poll_admit(
        &mut self,
        wants_receipt: bool,
        cx: &mut Context<'_>,
    ) -> Poll<Admission<T, R, E>> {
        self.entrance.poll_admit(&mut self.item, wants_receipt, &mut self.place, Some(cx.waker()))
    }

    /// Ready when there is room, or when the batcher has closed.
    pub(crate) fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.turn == Turn::NotChecked && turn::is_over() {
            self.entrance.shared.turn_is_over.store(true, Relaxed);
        }
        ready!(self.poll_turn(cx));
        if self.place.is_none() && self.entrance.inlet.as_ref().is_some_and(Inlet::has_slots) {
            return Poll::Ready(());
        }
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
        if let Some(place) = self.place.take() {
            Self::leave_line(self.entrance, place);
        }
    }
}
