//! The caller's side of `run_spawned`.

use std::fmt::Debug;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use flow_core::internal::{PAGE_SLOTS, WakeSet, contain, discard};

use super::crew::{Crew, Desk, Ending, SharedJudge};
use super::worker::Worker;
use crate::Error;
use crate::cancel_watch::CancelWatch;
use crate::claim::Claim;
use crate::in_order::InOrder;
use crate::lifecycle::{BUDGET, Outcome, yield_now};
use crate::shared::Shared;

pub(super) struct Dispatcher<I, F, T, E> {
    /// `None` once it has ended.
    tasks: Option<I>,
    /// The one task that has been pulled and waits for the pool's limit.
    queued: Option<F>,
    values: InOrder<T>,
    started: usize,
    finished: usize,
    crew: Arc<Crew<E>>,
    desks: Vec<Arc<Desk<F, T>>>,
    idle_desks: Vec<usize>,
    /// A slot for each desk, which its worker wakes when it has news.
    wakes: WakeSet,
    cancel_watch: CancelWatch,
    claim: Claim,
}

// Only the workers pin anything.
impl<I, F, T, E> Unpin for Dispatcher<I, F, T, E> {}

impl<I, F, T, E> Dispatcher<I, F, T, E> {
    pub fn set_judge(&mut self, judge: SharedJudge<E>) {
        let crew = Arc::get_mut(&mut self.crew).expect("`retry_if` is set before the run starts");
        crew.judge = Some(judge);
    }
}

impl<I, F, Fut, T, E> Dispatcher<I, F, T, E>
where
    I: Iterator<Item = F>,
    F: FnMut() -> Fut + Send + 'static,
    Fut: Future<Output = Result<T, E>> + Send + 'static,
    T: Send + 'static,
    E: Debug + Send + 'static,
{
    pub fn new(pool: Arc<Shared>, tasks: I) -> Self {
        Self {
            values: InOrder::new(tasks.size_hint().0),
            tasks: Some(tasks),
            queued: None,
            started: 0,
            finished: 0,
            crew: Arc::new(Crew::new(pool.clone())),
            desks: Vec::new(),
            idle_desks: Vec::new(),
            wakes: WakeSet::default(),
            cancel_watch: CancelWatch::default(),
            claim: Claim::new(pool),
        }
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Outcome<T, E>> {
        self.claim.pool.check_entry()?;
        let collected = self.collect_values();
        match self.crew.take_ending() {
            Some(Ending::Error(error)) => return Poll::Ready(Err(error)),
            Some(Ending::Panic(panic)) => resume_unwind(panic),
            None => {}
        }
        let are_others_out = self.started > self.finished;
        let could_start_more = self.tasks.is_some() && self.start_tasks(collected, cx)?;
        if self.tasks.is_none() && self.finished == self.started {
            return Poll::Ready(Ok(self.values.take()));
        }
        // Tokio runs a task that is woken straight after its waker, which would be one poll here
        // for each value. At the back of the executor's queue, one poll collects many.
        if could_start_more || (collected > 0 && are_others_out) {
            return yield_now(cx);
        }
        self.cancel_watch.watch(self.claim.pool.cancel_token.as_ref(), cx);
        self.wakes.park(cx.waker());
        Poll::Pending
    }

    fn collect_values(&mut self) -> usize {
        let before = self.finished;
        self.wakes.begin_round();
        while let Some(desk) = self.wakes.next_woken() {
            let Some((index, value)) = self.desks[desk].take_value() else { continue };
            self.values.insert(index, value);
            self.finished += 1;
            if self.tasks.is_some() {
                self.idle_desks.push(desk);
            }
        }
        self.finished - before
    }

    /// Gives true if only the budget stopped it. `freed` is how many slots are likely to be free.
    fn start_tasks(&mut self, freed: usize, cx: &mut Context<'_>) -> Result<bool, Error<E>> {
        self.claim.open_run();
        self.claim.stock_up(freed.min(BUDGET) as u32);
        let mut starts = 0;
        while starts < BUDGET && self.started - self.finished < self.claim.pool.limit {
            let Some(task) = self.queued.take().or_else(|| self.tasks.as_mut()?.next()) else {
                self.tasks = None;
                self.crew.note_last_task();
                // From here on the pool is idle when the workers are, polled or not.
                self.claim.release_spare();
                self.claim.close_run();
                break;
            };
            if self.crew.is_stopped() || self.claim.poll_slot(cx).is_pending() {
                self.queued = Some(task);
                break;
            }
            match self.idle_desks.pop() {
                Some(desk) => self.desks[desk].put_task(self.started, task),
                None => self.hire(task)?,
            }
            self.claim.hand_over();
            self.started += 1;
            starts += 1;
        }
        self.claim.release_spare();
        Ok(starts == BUDGET)
    }

    fn hire(&mut self, task: F) -> Result<(), Error<E>> {
        let host = self.claim.pool.host.as_ref().ok_or(Error::NoRuntime)?;
        let number = self.desks.len();
        if number > 0 && number.is_multiple_of(PAGE_SLOTS) {
            self.wakes.add_page();
        }
        let caller = self.wakes.waker(number).lend(Waker::clone);
        let desk = Arc::new(Desk::with_task(self.started, task));
        self.desks.push(desk.clone());
        // A spawn that panics has dropped the worker, which ends the run.
        contain(|| {
            host.spawn(Box::pin(Worker::<F, Fut, T, E>::new(self.crew.clone(), desk, caller)))
        });
        Ok(())
    }
}

impl<I, F, T, E> Drop for Dispatcher<I, F, T, E> {
    fn drop(&mut self) {
        self.crew.stop();
        self.desks.iter().for_each(|desk| desk.close(&self.claim.pool));
        discard(self.queued.take());
    }
}
