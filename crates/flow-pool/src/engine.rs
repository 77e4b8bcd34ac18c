//! Runs many tasks inside the caller's task, for `run`, `map`, `run_once` and `stream`.
//!
//! Each poll serves the deadlines that are due, then the tasks that were woken, and then starts
//! new ones. Each of the three has a budget of its own, so none can starve another.

use std::fmt::Debug;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll};

use crate::Error;
use crate::cancel_watch::CancelWatch;
use crate::claim::Claim;
use crate::lifecycle::{BUDGET, yield_now};
use crate::nesting::Scope;
use crate::recipe::Recipe;
use crate::retry_if::Judge;
use crate::schedule::{Due, Schedule};
use crate::shared::Shared;
use crate::slots::{Phase, Slots};
use crate::task::{Setback, Task};

/// Where the input of a run comes from, and where its results go.
pub(crate) trait Ends<T, E> {
    type Input;
    /// Whether a result keeps its slot until [`Engine::give_way`].
    const KEEPS_SLOTS: bool;

    /// Not called again once it has given `None`.
    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<Option<Self::Input>>;

    /// An error that is handed back ends the run.
    fn accept(&mut self, index: usize, result: Result<T, Error<E>>) -> Result<(), Error<E>>;

    /// Whether the caller has a result to hand out, and so will not wait for a wake.
    fn has_output(&self) -> bool;
}

pub(crate) struct Engine<F, Item, Fut> {
    slots: Slots<Item, Fut>,
    function: F,
    schedule: Schedule,
    /// The slot of the one task that has been pulled and waits for the pool's limit.
    queued: Option<usize>,
    pulled: usize,
    finished: usize,
    is_input_over: bool,
    most_at_once: usize,
    /// Polls of tasks since the executor last had a turn.
    polls: usize,
    cancel_watch: CancelWatch,
    pub claim: Claim,
}

impl<F, Item, Fut> Engine<F, Item, Fut> {
    pub fn new(pool: Arc<Shared>, function: F, most_tasks: Option<usize>) -> Self {
        Self {
            slots: Slots::new(),
            function,
            schedule: Schedule::default(),
            queued: None,
            pulled: 0,
            finished: 0,
            is_input_over: false,
            most_at_once: pool.limit.min(most_tasks.unwrap_or(usize::MAX)),
            polls: 0,
            cancel_watch: CancelWatch::default(),
            claim: Claim::new(pool),
        }
    }

    /// Ready when every task has finished, or with the error that ends the run.
    #[inline]
    pub fn poll<M, N, T, E>(
        &mut self,
        ends: &mut N,
        judge: Judge<'_, E>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error<E>>>
    where
        M: Recipe<F, Item, Fut, Input = N::Input>,
        N: Ends<T, E>,
        Fut: Future<Output = Result<T, E>>,
        E: Debug,
    {
        self.claim.pool.check_entry()?;
        let _scope = Scope::enter(&self.claim.pool);
        Turn { engine: self, ends, judge, recipe: PhantomData::<M> }.run(cx)
    }

    /// Counts a result that a stream hands out. False if the executor is due a turn first.
    #[inline]
    pub fn may_go_on(&mut self) -> bool {
        self.polls < BUDGET || {
            self.polls = 0;
            false
        }
    }

    /// Frees a result's slot for the consumer, who may not poll again for a long time.
    #[inline]
    pub fn give_way(&mut self) {
        // Leaving comes first, or the slot could be granted straight back.
        self.claim.leave_queue();
        self.claim.end_use();
        self.claim.release_spare();
        self.schedule.pause(&self.claim.pool);
    }

    /// The positions of the tasks that were pulled and have not finished, in order.
    pub fn unfinished(&self) -> Vec<usize> {
        let mut indexes: Vec<_> = self.slots.indexes().collect();
        indexes.sort_unstable();
        indexes
    }

    /// The position of the next input, unless there is known to be none.
    pub fn next_index(&self) -> Option<usize> {
        (!self.is_input_over).then_some(self.pulled)
    }

    fn pause(&mut self, has_more_to_do: bool, cx: &mut Context<'_>) {
        let pool = &self.claim.pool;
        self.polls = 0;
        self.schedule.start_timeouts(pool);
        if has_more_to_do {
            // The next poll looks at the clock and the token, so neither need wake it.
            let _: Poll<()> = yield_now(cx);
            return;
        }
        self.schedule.wake_when_due(pool, cx);
        self.cancel_watch.watch(pool.cancel_token.as_ref(), cx);
        self.slots.wakes.park(cx.waker());
    }
}

/// One poll of an [`Engine`].
struct Turn<'a, 'j, M, N, F, Item, Fut, E> {
    engine: &'a mut Engine<F, Item, Fut>,
    ends: &'a mut N,
    judge: Judge<'j, E>,
    recipe: PhantomData<M>,
}

impl<M, N, F, Item, Fut, T, E> Turn<'_, '_, M, N, F, Item, Fut, E>
where
    M: Recipe<F, Item, Fut, Input = N::Input>,
    N: Ends<T, E>,
    Fut: Future<Output = Result<T, E>>,
    E: Debug,
{
    #[inline]
    fn run(mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error<E>>> {
        if !self.engine.schedule.is_empty() {
            self.serve_deadlines()?;
        }
        loop {
            let progress = self.engine.pulled + self.engine.finished;
            self.serve_woken()?;
            let could_start_more = self.start_tasks(cx)?;
            let engine = &mut *self.engine;
            engine.claim.release_spare();
            if engine.is_input_over && engine.finished == engine.pulled {
                return Poll::Ready(Ok(()));
            }
            if self.ends.has_output() {
                return Poll::Pending;
            }
            let has_more_to_do = could_start_more || engine.slots.wakes.has_woken();
            // Tasks that only yield are waiting for something outside the run.
            let is_moving = engine.pulled + engine.finished != progress;
            if !(has_more_to_do && is_moving && engine.polls < BUDGET) {
                engine.pause(has_more_to_do, cx);
                return Poll::Pending;
            }
        }
    }

    /// Comes first so that an overdue attempt's last poll finds tokio's budget unspent.
    fn serve_deadlines(&mut self) -> Result<(), Error<E>> {
        let now = self.engine.claim.pool.runtime().now();
        self.engine.schedule.resume(now);
        for _ in 0..BUDGET {
            match self.engine.schedule.next_due(now) {
                Some(Due::Timeout(slot)) => self.poll_task(slot, Cause::Overdue)?,
                Some(Due::Retry(slot)) => self.poll_task(slot, Cause::Start)?,
                None => break,
            }
        }
        Ok(())
    }

    #[inline]
    fn serve_woken(&mut self) -> Result<(), Error<E>> {
        self.engine.slots.wakes.begin_round();
        for _ in 0..BUDGET {
            let Some(slot) = self.engine.slots.wakes.next_woken() else { break };
            self.poll_task(slot, Cause::Woken)?;
        }
        Ok(())
    }

    /// Gives true if it stopped with input and room to spare.
    #[inline]
    fn start_tasks(&mut self, cx: &mut Context<'_>) -> Result<bool, Error<E>> {
        for _ in 0..BUDGET {
            // Input is pulled before the wait for a slot, so that its end is seen without one.
            let Some(slot) = self.engine.queued.take().or_else(|| self.pull(cx)) else {
                return Ok(false);
            };
            if self.engine.claim.poll_slot(cx).is_pending() {
                self.engine.queued = Some(slot);
                return Ok(false);
            }
            let finished = self.engine.finished;
            self.poll_task(slot, Cause::Start)?;
            if N::KEEPS_SLOTS && self.engine.finished != finished {
                // Tasks that never wait must not pile up results faster than they are taken.
                break;
            }
        }
        Ok(true)
    }

    /// Moves the next input into a slot, if there is room for it.
    #[inline]
    fn pull(&mut self, cx: &mut Context<'_>) -> Option<usize> {
        let engine = &mut *self.engine;
        if engine.is_input_over || !engine.claim.is_below_limit() {
            return None;
        }
        let Poll::Ready(input) = self.ends.poll_input(cx) else { return None };
        let Some(input) = input else {
            engine.is_input_over = true;
            return None;
        };
        let slot = engine.slots.occupy(engine.most_at_once);
        engine.slots.get(slot).0.task.set(Task::new::<M, F>(engine.pulled, input));
        engine.pulled += 1;
        Some(slot)
    }

    #[inline(always)]
    fn poll_task(&mut self, slot: usize, cause: Cause) -> Result<(), Error<E>> {
        let Engine { slots, function, schedule, claim, polls, .. } = &mut *self.engine;
        let pool = &*claim.pool;
        if pool.is_cancelled() {
            return Err(Error::Cancelled);
        }
        let (mut parts, waker) = slots.get(slot);
        let timeout = match (cause, *parts.phase) {
            (Cause::Start, _) => None,
            (_, Phase::Running { timeout }) => timeout,
            (_, Phase::Resting) => return Ok(()),
        };
        *polls += 1;
        let cx = &mut Context::from_waker(&waker);
        let ended = match parts.task.as_mut().poll::<M, F, T, E>(function, pool, self.judge, cx) {
            Poll::Ready(ended) => ended,
            Poll::Pending if cause == Cause::Overdue => {
                Err(parts.task.as_mut().time_out(pool, M::CAN_REPEAT))
            }
            Poll::Pending => {
                let timeout = timeout.or_else(|| pool.timeout.map(|_| schedule.add_timeout(slot)));
                *parts.phase = Phase::Running { timeout };
                return Ok(());
            }
        };
        if let Some(timeout) = timeout {
            schedule.remove_timeout(timeout);
        }
        *parts.phase = Phase::Resting;
        let index = parts.task.index();
        match ended {
            Ok(value) => return self.finish(slot, index, Ok(value)),
            Err(Setback::Final(error)) => return self.finish(slot, index, Err(error)),
            Err(Setback::RetryIn(delay)) if delay.is_zero() => {
                *parts.phase = Phase::Running { timeout: None };
                waker.wake_by_ref();
            }
            Err(Setback::RetryIn(delay)) => schedule.add_delay(slot, pool.runtime().now() + delay),
        }
        Ok(())
    }

    #[inline(always)]
    fn finish(
        &mut self,
        slot: usize,
        index: usize,
        result: Result<T, Error<E>>,
    ) -> Result<(), Error<E>> {
        self.engine.slots.vacate(slot);
        self.engine.finished += 1;
        if !N::KEEPS_SLOTS {
            self.engine.claim.end_use();
        }
        self.ends.accept(index, result)
    }
}

/// Why a task is polled.
#[derive(Clone, Copy, PartialEq)]
enum Cause {
    /// It has been given its slot, or its retry delay is over.
    Start,
    Woken,
    /// This is its attempt's last chance.
    Overdue,
}
