use std::sync::Arc;
use std::task::{Poll, ready};

use flow_core::internal::{Id, catch};
use foldhash::fast::RandomState;

use super::{Answer, Door, Offer, Standing, keep_pace};
use crate::batch::discard;
use crate::callbacks::{Fault, Value};
use crate::error::Refusal;
use crate::shared::{Locked, Shared, SharedState};
use crate::state::{Load, Phase, State};
use crate::store::{Keying, Row, Rows};
use crate::{Batch, Error, Overflow};

/// How an older item takes in a newer one of the same key.
pub(crate) enum Absorb<M> {
    Replace,
    Merge(M),
}

impl<T> Absorb<fn(&mut T, T)> {
    pub(crate) fn replace() -> Self {
        Self::Replace
    }
}

/// For batchers that coalesce, weigh, or shed their oldest items.
pub(crate) struct RowsDoor<T, R, E, K: Keying<T>, M> {
    pub keying: K,
    pub absorb: Absorb<M>,
    pub hasher: RandomState,
    pub state: SharedState<Rows<T, R, E, K>>,
}

type LockedRows<'a, T, R, E, K> = Locked<'a, T, R, E, Rows<T, R, E, K>>;

impl<T: Value, R: Value, E: Fault, K, M> Door<T, R, E> for RowsDoor<T, R, E, K, M>
where
    K: Keying<T>,
    M: Fn(&mut T, T) + Send + Sync,
{
    fn admit(&self, shared: &Arc<Shared<T, R, E>>, mut offer: Offer<'_, T>) -> Answer<R, E> {
        let (weight, limit) =
            (shared.callbacks.weigh(offer.item()), shared.options.max_item_weight());
        if weight > limit {
            return Poll::Ready(Err(Refusal::TooHeavy { weight, limit }));
        }
        // Declared before the lock, so that a key which is not kept is dropped after it.
        let (key, hash) = self.keying.key_and_hash(offer.item(), &self.hasher);
        let mut locked = shared.lock_as(&self.state);
        let (state, wakeups) = locked.parts();
        let mut standing = ready!(offer.check_in(state, wakeups))?;

        loop {
            let state = &mut *locked.state;
            let older = state.store.find(&self.keying, hash, &key, offer.item());
            if let Some(older) =
                older.filter(|&id| self.may_absorb(state, id, weight, limit, standing))
            {
                locked.set_changed(standing == Standing::Served);
                return self.absorb(shared, locked, offer, older, weight);
            }
            if standing.may_take(Load::row(weight), state) {
                state.room.take(Load::row(weight));
                let now = state.schedule.tell_time(shared.runtime.now());
                let id = state.store.push((offer.take_item(), key, hash), weight, now, older);
                let receipt = offer.wants_receipt.then(|| state.store.receipt(id));
                let is_news = keep_pace(shared, state)
                    || standing == Standing::Served
                    || state.store.may_be_due()
                    || state.room.is_full(state.held());
                locked.set_changed(is_news);
                return Poll::Ready(Ok(receipt));
            }
            let victim = match shared.options.overflow {
                Overflow::Wait => return offer.wait_for_room(state, Load::row(weight)),
                Overflow::DropOldest => victim_for(Load::row(weight), state),
                Overflow::DropNewest => None,
            };
            let Some(victim) = victim else { return offer.turn_away(shared, locked) };
            locked.state.make_all_due();
            locked = self.evict(shared, locked, victim, Error::Dropped);
            // The room is this item's. Only calls of `ready` can be in line for it.
            standing = Standing::Served;
            if locked.state.phase != Phase::Open {
                return Poll::Ready(Err(Refusal::Closed));
            }
        }
    }
}

/// The oldest row, unless even shedding them all would leave too little room.
fn victim_for<T, R, E, K: Keying<T>>(load: Load, state: &State<Rows<T, R, E, K>>) -> Option<Id> {
    let mut at_best = state.room.free();
    at_best += state.store.load();
    state.store.oldest_row().filter(|_| load.fits_in(at_best))
}

impl<T: Value, R: Value, E: Fault, K, M> RowsDoor<T, R, E, K, M>
where
    K: Keying<T>,
    M: Fn(&mut T, T),
{
    /// A merge cannot be undone, so it is judged by the sum of the two weights.
    #[inline]
    fn may_absorb(
        &self,
        state: &mut State<Rows<T, R, E, K>>,
        older: Id,
        weight: usize,
        limit: usize,
        standing: Standing,
    ) -> bool {
        if weight == 0 {
            return true;
        }
        let old_weight = state.store.row(older).stub.weight;
        let growth = match self.absorb {
            Absorb::Replace => weight.saturating_sub(old_weight),
            Absorb::Merge(_) => weight,
        };
        growth == 0
            || growth <= limit - old_weight && standing.may_take(Load::weight(growth), state)
    }

    #[inline]
    fn absorb<'a>(
        &'a self,
        shared: &'a Arc<Shared<T, R, E>>,
        mut locked: LockedRows<'a, T, R, E, K>,
        mut offer: Offer<'_, T>,
        older: Id,
        weight: usize,
    ) -> Answer<R, E> {
        let state = &mut *locked.state;
        state.ledger.coalesced += 1;
        let receipt = offer.wants_receipt.then(|| state.store.receipt(older));
        let read_the_clock = keep_pace(shared, state);

        let (row, newer) = (state.store.row(older), offer.take_item());
        let mut replaced = None;
        let new_weight = match &self.absorb {
            Absorb::Replace => {
                replaced = Some(std::mem::replace(&mut row.item, newer));
                Ok(weight)
            }
            Absorb::Merge(merge) => catch(|| {
                merge(&mut row.item, newer);
                shared.callbacks.weigh(&row.item)
            }),
        };
        if read_the_clock || new_weight.as_ref().ok() != Some(&row.stub.weight) {
            locked.set_changed(true);
            let error = match &new_weight {
                Ok(weight) => reweigh(shared, &mut locked.state, older, *weight).err(),
                Err(_) => Some(Error::Panicked),
            };
            if let Some(error) = error {
                locked = self.evict(shared, locked, older, error);
            }
        }
        drop(locked);
        discard((replaced, new_weight));
        Poll::Ready(Ok(receipt))
    }

    /// Hands a row to its hook outside the lock, and settles it. Its room is free only in the
    /// lock that this gives back, so the caller gets it first.
    #[cold]
    fn evict<'a>(
        &'a self,
        shared: &'a Arc<Shared<T, R, E>>,
        mut locked: LockedRows<'a, T, R, E, K>,
        id: Id,
        error: Error<E>,
    ) -> LockedRows<'a, T, R, E, K> {
        let state = &mut *locked.state;
        let Row { item, key, since, stub, .. } = state.store.remove(id);
        state.ledger.taken += 1;
        state.note_buffer_age(Some(since), state.schedule.now());
        drop(locked);

        discard(key);
        match error {
            Error::Dropped => shared.shed(item),
            _ => shared.dead_letter(Batch::new(vec![item], shared.ids.next(), 1), &error),
        }

        let mut locked = shared.lock_as(&self.state);
        let (state, wakeups) = locked.parts();
        let rows_before = |number| usize::from(stub.number < number);
        state.settle(Load::row(stub.weight), rows_before, Some(&error), wakeups);
        if let Some(seat) = stub.seat {
            locked.fail_seat(seat, error);
        }
        locked
    }
}

/// Fails only for a merge that weighs more than its two parts did.
fn reweigh<T, R, E, K: Keying<T>>(
    shared: &Shared<T, R, E>,
    state: &mut State<Rows<T, R, E, K>>,
    id: Id,
    weight: usize,
) -> Result<(), Error<E>> {
    let old_weight = state.store.row(id).stub.weight;
    let limit = shared.options.max_batch_weight.min(old_weight + state.room.free().weight);
    if weight > limit {
        return Err(Error::TooHeavy { weight, limit });
    }
    state.room.release(Load::weight(old_weight));
    state.room.take(Load::weight(weight));
    state.store.reweigh(id, weight);
    Ok(())
}
