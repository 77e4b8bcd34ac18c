use std::sync::Arc;
use std::task::{Poll, Waker};

use flow_core::internal::Place;
use flow_core::internal::buffer::{Inlet, Wants};

use super::{Answer, Door, Offer, ReceiptSlot, check_turn, keep_pace, plain};
use crate::Rejected;
use crate::callbacks::{Fault, Value};
use crate::outcome::Outcomes;
use crate::shared::Shared;
use crate::state::{Pace, Phase};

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
    #[inline(always)]
    pub(crate) fn try_admit(
        &self,
        item: T,
        mut receipt: ReceiptSlot<'_, R, E>,
    ) -> Result<(), Rejected<T>> {
        let mut item = Some(item);
        if self.push(&mut item, &mut receipt) {
            return Ok(());
        }
        // The door borrows a second variable, so that the first can stay in registers.
        let mut item = item.take();
        let mut offer = Offer { item: &mut item, receipt, place: &mut None, waker: None };
        match self.door.admit(&self.shared, &mut offer) {
            Poll::Ready(Ok(())) => Ok(()),
            Poll::Ready(Err(refusal)) => Err(Rejected::take_from(&mut item, refusal)),
            Poll::Pending => unreachable!("an offer without a waker never waits"),
        }
    }

    // Always inlined, like its callers: as a call, passing the answer costs as much as the push.
    #[inline(always)]
    pub(super) fn poll_admit(
        &self,
        item: &mut Option<T>,
        mut receipt: ReceiptSlot<'_, R, E>,
        place: &mut Option<Place>,
        waker: Option<&Waker>,
    ) -> Answer {
        if place.is_none() && self.push(item, &mut receipt) {
            return Poll::Ready(Ok(()));
        }
        self.door.admit(&self.shared, &mut Offer { item, receipt, place, waker })
    }

    /// Admits `item` if the inlet has a slot.
    #[inline(always)]
    fn push(&self, item: &mut Option<T>, receipt: &mut ReceiptSlot<'_, R, E>) -> bool {
        let pushed = self.inlet.as_ref().and_then(|inlet| inlet.push(item, plain::wants(receipt)));
        let Some(pushed) = pushed else { return false };
        plain::issue(pushed.ticket, receipt.take());
        let is_checkpoint = Pace::is_checkpoint(pushed.index as u64 + 1);
        if is_checkpoint || pushed.was_last {
            self.report_progress(is_checkpoint);
        }
        true
    }

    /// Admits `item` with a receipt that will wake `waker`, if that takes no lock. A caller who
    /// is about to wait needs no pacing.
    #[inline(always)]
    pub(super) fn admit_and_park(
        &self,
        item: &mut Option<T>,
        receipt: ReceiptSlot<'_, R, E>,
        waker: &Waker,
    ) -> bool {
        let inlet = self.inlet.as_ref().filter(|inlet| inlet.has_slots());
        let pushed = inlet.and_then(|inlet| inlet.push(item, Wants::ParkedTicket(waker.clone())));
        let Some(pushed) = pushed else { return false };
        plain::issue(pushed.ticket, receipt);
        if pushed.was_last {
            self.report_progress(false);
        }
        true
    }

    /// True is sure, and false may be wrong.
    #[inline]
    pub(super) fn has_leased_room(&self) -> bool {
        self.inlet.as_ref().is_some_and(Inlet::has_slots)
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
