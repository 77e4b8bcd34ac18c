use std::sync::Arc;
use std::time::Duration;

use flow_core::internal::{Id, Timer};
use futures_lite::future::{or, yield_now};

use super::flight::Flight;
use super::write::write;
use crate::callbacks::{Fault, Value};
use crate::shared::Shared;
use crate::store::Taken;

/// A producer that is running finishes its write within a turn or two of the executor.
const TURNS_FOR_A_WRITE: u32 = 8;
/// One that takes longer was preempted, and a sleep gives it the processor.
const WAIT_FOR_A_PREEMPTED_WRITE: Duration = Duration::from_millis(1);

/// Starts a task that writes batches for as long as one is due. The schedule has already
/// counted it as a scout.
pub(crate) fn start_worker<T: Value, R: Value, E: Fault>(shared: &Arc<Shared<T, R, E>>) {
    let worker = Worker { shared: shared.clone(), taken: None, has_finished: false };
    shared.runtime.spawn(Box::pin(worker.run()));
}

struct Worker<T: Value, R: Value, E: Fault> {
    shared: Arc<Shared<T, R, E>>,
    /// A batch whose last items are still being written.
    taken: Option<(Id, Taken<T, R, E>)>,
    has_finished: bool,
}

impl<T: Value, R: Value, E: Fault> Worker<T, R, E> {
    async fn run(mut self) {
        let shared = &self.shared;
        if shared.options.flush_age.is_zero() {
            // tokio runs a new task ahead of those that are ready, whose items should join.
            yield_now().await;
        }
        loop {
            self.taken = look_for_a_batch(shared);
            let Some((_, taken)) = &mut self.taken else { break };
            let mut turns = 0;
            while !taken.is_written() && !shared.aborted.is_cancelled() {
                turns += 1;
                match turns <= TURNS_FOR_A_WRITE {
                    true => yield_now().await,
                    false => Timer::sleep(&*shared.runtime, WAIT_FOR_A_PREEMPTED_WRITE).await,
                }
            }
            let mut flight = Flight::new(shared, self.taken.take().expect("it was just taken"));
            or(write(&mut flight), async { shared.aborted.cancelled().await }).await;
            drop(flight);
            // The callers who were just answered add their next items before we look again.
            yield_now().await;
        }
        self.has_finished = true;
    }
}

impl<T: Value, R: Value, E: Fault> Drop for Worker<T, R, E> {
    fn drop(&mut self) {
        if let Some(taken) = self.taken.take() {
            drop(Flight::new(&self.shared, taken));
        }
        // Unfinished means that the runtime has stopped. Either way, this may be the last flight.
        if !self.has_finished || self.shared.aborted.is_cancelled() {
            self.shared.abort();
        }
    }
}

fn look_for_a_batch<T: Value, R: Value, E: Fault>(
    shared: &Arc<Shared<T, R, E>>,
) -> Option<(Id, Taken<T, R, E>)> {
    let now = shared.runtime.now();
    let state = &mut *shared.lock().state;
    state.schedule.tell_time(now);
    state.schedule.remove_scout();
    state.may_send().then(|| state.take_off()).flatten()
}

/// Dead-letters what an aborted batcher still buffers, unless a flight is left to do so.
pub(crate) fn dead_letter_leftovers<T: Value, R: Value, E: Fault>(shared: &Arc<Shared<T, R, E>>) {
    let take_off = || shared.lock().state.take_off();
    while let Some(taken) = take_off() {
        drop(Flight::new(shared, taken));
    }
}
