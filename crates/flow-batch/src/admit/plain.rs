use std::sync::Arc;
use std::task::{Poll, ready};

use flow_core::internal::buffer::{Inlet, Ticket, Wants};

use super::{Answer, Door, Offer, ReceiptSlot, check_turn, keep_pace};
use crate::Overflow;
use crate::callbacks::{Fault, Value};
use crate::outcome::Outcomes;
use crate::receipt::{Claim, Receipt};
use crate::shared::{Shared, SharedState};
use crate::state::Load;
use crate::store::Segments;

/// For plain items that the lock-free buffer did not take: the first of a segment, and those
/// that find the batcher full or closed.
pub(crate) struct PlainDoor<T, R, E> {
    pub inlet: Inlet<T, Outcomes<R, E>>,
    pub state: SharedState<Segments<T, R, E>>,
}

impl<T: Value, R: Value, E: Fault> Door<T, R, E> for PlainDoor<T, R, E> {
    fn admit(&self, shared: &Arc<Shared<T, R, E>>, offer: &mut Offer<'_, T, R, E>) -> Answer {
        let mut locked = shared.lock_as(&self.state);
        let (state, wakeups) = locked.parts();
        let standing = ready!(offer.check_in(state, wakeups))?;

        // Another producer may have renewed the lease meanwhile.
        let pushed = match self.inlet.push(offer.item, wants(&offer.receipt)) {
            Some(pushed) => pushed,
            None if standing.may_take(Load::rows(1), state) => {
                let now = || state.schedule.tell_time(shared.runtime.now());
                state.store.push(offer.item, || wants(&offer.receipt), &mut state.room, now)
            }
            None if shared.options.overflow == Overflow::Wait => {
                return offer.wait_for_room(state, Load::rows(1));
            }
            None => return offer.turn_away(shared, locked),
        };
        if !keep_pace(shared, state) && pushed.index == 0 {
            check_turn(shared, state);
        }
        issue(pushed.ticket, offer.receipt.take());
        Poll::Ready(Ok(()))
    }
}

#[inline]
pub(super) fn wants<R, E>(slot: &ReceiptSlot<'_, R, E>) -> Wants {
    if slot.is_some() { Wants::Ticket } else { Wants::Nothing }
}

#[inline]
pub(super) fn issue<R, E>(ticket: Option<Ticket<Outcomes<R, E>>>, slot: ReceiptSlot<'_, R, E>) {
    if let (Some(ticket), Some(slot)) = (ticket, slot) {
        slot.get_or_insert(Receipt(Claim::Slot(ticket)));
    }
}
