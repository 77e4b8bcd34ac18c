use std::sync::Arc;
use std::task::{Poll, ready};

use flow_core::internal::sync::MutexGuard;
use flow_core::internal::{Id, Panic, catch, discard};
use foldhash::fast::RandomState;

use super::{Answer, Door, Offer, Standing, keep_pace};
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

type RowsGuard<'a, T, R, E, K> = MutexGuard<'a, State<Rows<T, R, E, K>>>;
type LockedRows<'a, T, R, E, K> = Locked<'a, T, R, E, Rows<T, R, E, K>>;

impl<T: Value, R: Value, E: Fault, K, M> Door<T, R, E> for RowsDoor<T, R, E, K, M>
where
    K: Keying<T>,
    M: Fn(&mut T, T) + Send + Sync,
{
    fn admit(&self, shared: &Arc<Shared<T, R, E>>, offer: &mut Offer<'_, T, R, E>) -> Answer {
        if shared.callbacks.weigher.is_some() {
            return self.admit_by_weight(shared, offer);
        }
        // Bound first, so that a key which is not kept is dropped after the lock.
        let (candidate, mut state) = self.look_up(offer, 0);
        // Most adds merge and move no room, and need none of the rest.
        let is_simple = offer.place.is_none() && state.phase == Phase::Open;
        let Some(older) = candidate.older.filter(|_| is_simple) else {
            return self.admit_candidate(shared, state, offer, candidate);
        };
        let absorbed = self.absorb(shared, &mut state, offer, older, None);
        if absorbed.is_news {
            self.account_for(shared, shared.adopt(state), older, absorbed);
        } else {
            drop(state);
            discard(absorbed.replaced);
        }
        discard(candidate.key);
        Poll::Ready(Ok(()))
    }
}

/// What is known of an offer's item.
struct Candidate<Key> {
    /// `None` once a new row has it.
    key: Option<Key>,
    hash: u64,
    weight: usize,
    /// The newest row of its key.
    older: Option<Id>,
}

struct Absorbed<T> {
    /// Dropped after unlocking.
    replaced: Option<T>,
    /// The row's new weight, unless the merge panicked.
    weight: Result<usize, Panic>,
    /// The weight or the time has changed.
    is_news: bool,
}

/// Says whether a batch may have become due.
#[inline(always)]
fn start_row<T: Value, R: Value, E: Fault, K: Keying<T>>(
    shared: &Shared<T, R, E>,
    state: &mut State<Rows<T, R, E, K>>,
    offer: &mut Offer<'_, T, R, E>,
    candidate: &mut Candidate<K::Key>,
) -> bool {
    let Candidate { hash, weight, older, .. } = *candidate;
    let key = candidate.key.take().expect("an item starts one row");
    state.room.take(Load::row(weight));
    let now = || state.schedule.tell_time(shared.runtime.now());
    let id = state.store.push((offer.take_item(), key, hash), weight, older, now);
    offer.issue(|| state.store.receipt(id));
    keep_pace(shared, state) || state.store.may_be_due() || state.room.is_full(state.held())
}

/// The oldest row, unless even shedding them all would leave too little room.
fn victim_for<T, R, E, K: Keying<T>>(load: Load, state: &State<Rows<T, R, E, K>>) -> Option<Id> {
    let mut at_best = state.room.free();
    at_best += state.store.load();
    load.fits_in(at_best).then(|| state.store.oldest_row())?
}

impl<T: Value, R: Value, E: Fault, K, M> RowsDoor<T, R, E, K, M>
where
    K: Keying<T>,
    M: Fn(&mut T, T),
{
    #[inline(never)]
    fn admit_by_weight(
        &self,
        shared: &Arc<Shared<T, R, E>>,
        offer: &mut Offer<'_, T, R, E>,
    ) -> Answer {
        let weight = shared.callbacks.weigh(offer.item());
        let limit = shared.options.max_item_weight();
        if weight > limit {
            return Poll::Ready(Err(Refusal::TooHeavy { weight, limit }));
        }
        let (candidate, state) = self.look_up(offer, weight);
        self.admit_candidate(shared, state, offer, candidate)
    }

    #[inline(always)]
    fn look_up(
        &self,
        offer: &Offer<'_, T, R, E>,
        weight: usize,
    ) -> (Candidate<K::Key>, RowsGuard<'_, T, R, E, K>) {
        let item = offer.item();
        let (key, hash) = self.keying.key_and_hash(item, &self.hasher);
        let state = self.state.lock_in_turn();
        let older = state.store.find(&self.keying, hash, &key, item);
        (Candidate { key: Some(key), hash, weight, older }, state)
    }

    #[inline(never)]
    fn admit_candidate<'a>(
        &'a self,
        shared: &'a Arc<Shared<T, R, E>>,
        state: RowsGuard<'a, T, R, E, K>,
        offer: &mut Offer<'_, T, R, E>,
        mut candidate: Candidate<K::Key>,
    ) -> Answer {
        let answer = self.find_room(shared, state, offer, &mut candidate);
        discard(candidate.key);
        answer
    }

    /// Merges, starts a row, waits or sheds.
    #[inline(always)]
    fn find_room<'a>(
        &'a self,
        shared: &'a Arc<Shared<T, R, E>>,
        state: RowsGuard<'a, T, R, E, K>,
        offer: &mut Offer<'_, T, R, E>,
        candidate: &mut Candidate<K::Key>,
    ) -> Answer {
        let mut locked = shared.adopt(state);
        let (state, wakeups) = locked.parts();
        let mut standing = ready!(offer.check_in(state, wakeups))?;
        let (weight, load) = (candidate.weight, Load::row(candidate.weight));
        loop {
            let state = &mut *locked.state;
            let may_absorb = |&older: &Id| self.may_absorb(shared, state, older, weight, standing);
            if let Some(older) = candidate.older.filter(may_absorb) {
                let absorbed = self.absorb(shared, state, offer, older, Some(weight));
                locked.set_changed(absorbed.is_news || standing == Standing::Served);
                self.account_for(shared, locked, older, absorbed);
                return Poll::Ready(Ok(()));
            }
            if standing.may_take(load, state) {
                let is_news = start_row(shared, state, offer, candidate);
                locked.set_changed(is_news || standing == Standing::Served);
                return Poll::Ready(Ok(()));
            }
            let victim = match shared.options.overflow {
                Overflow::Wait => return offer.wait_for_room(state, load),
                Overflow::DropOldest => victim_for(load, state),
                Overflow::DropNewest => None,
            };
            let Some(victim) = victim else { return offer.turn_away(shared, locked) };
            state.make_all_due();
            locked = self.evict(shared, locked, victim, Error::Dropped);
            if locked.state.phase != Phase::Open {
                return Poll::Ready(Err(Refusal::Closed));
            }
            // The room was made for this item.
            standing = Standing::Served;
            let find =
                |key| locked.state.store.find(&self.keying, candidate.hash, key, offer.item());
            candidate.older = candidate.key.as_ref().and_then(find);
        }
    }

    /// A merge cannot be undone, so it is judged by the sum of the two weights.
    fn may_absorb(
        &self,
        shared: &Shared<T, R, E>,
        state: &mut State<Rows<T, R, E, K>>,
        older: Id,
        weight: usize,
        standing: Standing,
    ) -> bool {
        let old_weight = state.store.row(older).stub.weight;
        let growth = match self.absorb {
            Absorb::Replace => weight.saturating_sub(old_weight),
            Absorb::Merge(_) => weight,
        };
        let fits_a_batch = growth <= shared.options.max_item_weight() - old_weight;
        growth == 0 || fits_a_batch && standing.may_take(Load::weight(growth), state)
    }

    /// Without a `weight` there is no weigher, and so nothing to weigh again.
    #[inline(always)]
    fn absorb(
        &self,
        shared: &Shared<T, R, E>,
        state: &mut State<Rows<T, R, E, K>>,
        offer: &mut Offer<'_, T, R, E>,
        older: Id,
        weight: Option<usize>,
    ) -> Absorbed<T> {
        state.ledger.coalesced += 1;
        offer.issue(|| state.store.receipt(older));
        let read_the_clock = keep_pace(shared, state);

        let (row, newer) = (state.store.row(older), offer.take_item());
        let (replaced, weight) = match &self.absorb {
            Absorb::Replace => (Some(std::mem::replace(&mut row.item, newer)), Ok(weight)),
            Absorb::Merge(merge) => {
                let merge_and_weigh = || {
                    merge(&mut row.item, newer);
                    weight.map(|_| shared.callbacks.weigh(&row.item))
                };
                (None, catch(merge_and_weigh))
            }
        };
        let is_as_heavy = |weight: &Option<usize>| weight.is_none_or(|new| new == row.stub.weight);
        let is_news = read_the_clock || !weight.as_ref().is_ok_and(is_as_heavy);
        Absorbed { replaced, weight: weight.map(|weight| weight.unwrap_or(0)), is_news }
    }

    /// Enters a row's new weight, or dead-letters a merge that went wrong.
    #[inline(never)]
    fn account_for<'a>(
        &'a self,
        shared: &'a Arc<Shared<T, R, E>>,
        mut locked: LockedRows<'a, T, R, E, K>,
        row: Id,
        absorbed: Absorbed<T>,
    ) {
        let error = match absorbed.weight {
            Ok(weight) => reweigh(shared, &mut locked.state, row, weight).err(),
            Err(_) => Some(Error::Panicked),
        };
        if let Some(error) = error {
            locked.set_changed(true);
            locked = self.evict(shared, locked, row, error);
        }
        drop(locked);
        discard(absorbed);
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
