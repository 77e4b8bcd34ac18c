use std::sync::Arc;

use flow_core::internal::{Id, discard, discard_each};

use super::claims::Claims;
use super::part::{Part, Places};
use crate::callbacks::{Fault, Value};
use crate::outcome::{Outcome, SharedOutcome};
use crate::shared::Shared;
use crate::store::Taken;
use crate::{Batch, Error};

/// A batch from the moment it leaves the store until its last row has settled. All that time it
/// holds a flush slot and its keys. Dropped early, it dead-letters what is left.
pub(super) struct Flight<'a, T: Value, R: Value, E: Fault> {
    pub shared: &'a Arc<Shared<T, R, E>>,
    /// What is still to be written. The last goes first, and stays here while it is in the sink.
    pub parts: Vec<Part<T>>,
    pub has_reached_sink: bool,
    id: Id,
    claims: Claims<R, E>,
    unsettled: usize,
}

impl<'a, T: Value, R: Value, E: Fault> Flight<'a, T, R, E> {
    pub(super) fn new(shared: &'a Arc<Shared<T, R, E>>, (id, taken): (Id, Taken<T, R, E>)) -> Self {
        let (items, claims) = Claims::split_off(taken);
        let unsettled = items.len();
        let whole = Part::new(Batch::new(items, shared.ids.next(), 1), Places::All(unsettled), 0);
        Self { shared, parts: vec![whole], has_reached_sink: false, id, claims, unsettled }
    }

    pub(super) fn written(&mut self, part: Part<T>, result: R) {
        self.shared.callbacks.flushed(&part.batch, &result);
        // The items go before their room does, so that the mark bounds memory too.
        drop(part.batch);
        self.settle_together(&part.places, Ok(Arc::new(result)));
    }

    pub(super) fn dead_letter(&mut self, part: Part<T>, error: Error<E>) {
        self.shared.dead_letter(part.batch, &error);
        self.settle_together(&part.places, Err(error));
    }

    /// Settles rows whose hooks have run, each with a result of its own.
    pub(super) fn written_each(&mut self, places: &Places, mut results: Vec<Option<R>>) {
        self.settle(places, None, |claims| {
            for (place, result) in places.iter().zip(&mut results) {
                claims
                    .publish_one(place, || Outcome::Own(result.take().expect("one for each row")));
            }
        });
        discard_each(results);
    }

    fn settle_together(&mut self, places: &Places, outcome: SharedOutcome<R, E>) {
        self.settle(places, outcome.as_ref().err(), |claims| claims.publish(places, &outcome));
        discard(outcome);
    }

    /// One critical section, so that whoever sees an outcome also sees the counters, the room
    /// and the barriers that go with it.
    fn settle(
        &mut self,
        places: &Places,
        error: Option<&Error<E>>,
        publish: impl FnOnce(&Claims<R, E>),
    ) {
        let (claims, load) = (&self.claims, self.claims.load(places));
        self.unsettled -= places.len();

        let mut locked = self.shared.lock();
        let (state, wakeups) = locked.parts();
        publish(claims);
        state.settle(load, |row| places.count_below(claims.places_before(row)), error, wakeups);
        if self.unsettled == 0 {
            state.schedule.end_flight(self.id);
            if let Claims::Rows { lane, stubs } = claims {
                state.store.land(*lane, stubs);
            }
        }
        drop(locked);
        claims.wake(places);
    }
}

impl<T: Value, R: Value, E: Fault> Drop for Flight<'_, T, R, E> {
    fn drop(&mut self) {
        while let Some(part) = self.parts.pop() {
            self.shared.begin_abort();
            let error = if self.has_reached_sink { Error::InDoubt } else { Error::Closed };
            self.dead_letter(part, error);
        }
    }
}
