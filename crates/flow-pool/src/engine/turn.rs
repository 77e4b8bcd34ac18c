//! One poll of the engine: it serves the deadlines that are due, then the tasks that were woken,
//! and then starts new ones. Each of the three has a share of its own, so none starves another.

use std::fmt::Debug;
use std::marker::PhantomData;
use std::task::{Context, Poll};

use super::schedule::Due;
use super::slots::{Occupant, Phase, Slots};
use super::{Books, Ends};
use crate::Error;
use crate::lifecycle::{BUDGET, yield_now};
use crate::recipe::Recipe;
use crate::retry_if::Judge;
use crate::task::{Setback, Task};

/// The most polls that one of the three steps makes at a stretch. It is what tokio allows a task
/// in one poll: past that, tokio's resources only pretend to wait.
const SHARE: usize = 128;
/// What a poll costs of the budget if it leaves its task waiting, so that one share of such
/// polls, which tokio may have made in vain, ends the turn.
const COST_OF_WAITING: usize = BUDGET / SHARE;

pub(super) struct Turn<'a, 'j, M, N, F, Item, Fut, E> {
    pub books: &'a mut Books,
    pub function: &'a mut F,
    pub ends: &'a mut N,
    pub judge: Judge<'j, E>,
    pub types: PhantomData<fn(M, Item, Fut)>,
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

impl<M, N, F, Item, Fut, T, E> Turn<'_, '_, M, N, F, Item, Fut, E>
where
    M: Recipe<F, Item, Fut, Input = N::Input>,
    N: Ends<T, E>,
    Fut: Future<Output = Result<T, E>>,
    E: Debug,
{
    #[inline]
    pub fn run(
        mut self,
        slots: &mut Slots<Item, Fut>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error<E>>> {
        if !self.books.schedule.is_empty() {
            self.serve_deadlines(slots)?;
        }
        loop {
            let progress = self.books.pulled + self.books.finished;
            self.serve_woken(slots)?;
            let could_start_more = self.start_tasks(slots, cx)?;
            let books = &mut *self.books;
            if books.is_input_over && books.finished == books.pulled {
                return Poll::Ready(Ok(()));
            }
            if self.ends.has_output() {
                return Poll::Pending;
            }
            books.claim.release_spare();
            let has_more_to_do = could_start_more || slots.wakes.has_woken();
            // Tasks that only yield are waiting for something outside the run.
            let is_moving = books.pulled + books.finished != progress;
            if has_more_to_do && is_moving && books.spent < BUDGET {
                continue;
            }
            let pool = &books.claim.pool;
            books.spent = 0;
            books.schedule.start_timeouts(pool);
            if has_more_to_do {
                // The next poll looks at the clock and the token, so neither need wake it.
                return yield_now(cx);
            }
            books.schedule.wake_when_due(pool, cx);
            books.cancel_watch.watch(pool.cancel_token.as_ref(), cx);
            slots.wakes.park(cx.waker());
            return Poll::Pending;
        }
    }

    /// Comes first after a turn of the executor, so that an overdue attempt's last poll finds
    /// tokio's budget unspent.
    fn serve_deadlines(&mut self, slots: &mut Slots<Item, Fut>) -> Result<(), Error<E>> {
        let now = self.books.claim.pool.runtime().now();
        self.books.schedule.resume(now);
        if self.books.spent > 0 {
            // A stream that is polled again straight after a result asks for that turn.
            if self.books.schedule.has_due(now) {
                self.books.spent = BUDGET;
            }
            return Ok(());
        }
        for _ in 0..SHARE {
            let (slot, cause) = match self.books.schedule.next_due(now) {
                Some(Due::Timeout(slot)) => (slot, Cause::Overdue),
                Some(Due::Retry(slot)) => (slot, Cause::Start),
                None => break,
            };
            if self.poll_task(&mut slots.get(slot), cause)? {
                slots.vacate(slot);
            }
        }
        Ok(())
    }

    #[inline]
    fn serve_woken(&mut self, slots: &mut Slots<Item, Fut>) -> Result<(), Error<E>> {
        slots.wakes.begin_round();
        for _ in 0..SHARE {
            let Some(slot) = slots.wakes.next_woken() else { break };
            if self.poll_task(&mut slots.get(slot), Cause::Woken)? {
                slots.vacate(slot);
            }
        }
        Ok(())
    }

    /// Gives true if it stopped while there may be input and room for it.
    #[inline]
    fn start_tasks(
        &mut self,
        slots: &mut Slots<Item, Fut>,
        cx: &mut Context<'_>,
    ) -> Result<bool, Error<E>> {
        let end_of_share = self.books.pulled + SHARE;
        while self.books.pulled < end_of_share {
            // Input is pulled before the wait for a slot, so that its end is seen without one.
            let mut occupant = match self.books.queued.take() {
                Some(slot) => slots.get(slot),
                None => match self.pull(cx) {
                    Some(task) => slots.occupy(task),
                    None => return Ok(false),
                },
            };
            let slot = occupant.slot;
            // A task that ends at once leaves its place to the next.
            loop {
                if self.books.claim.poll_slot(cx).is_pending() {
                    self.books.queued = Some(slot);
                    return Ok(false);
                }
                if !self.poll_task(&mut occupant, Cause::Start)? {
                    break;
                }
                // A stream must not pile up results faster than they are taken.
                let must_stop = N::IS_STREAM || self.books.pulled >= end_of_share;
                let Some(task) = (if must_stop { None } else { self.pull(cx) }) else {
                    slots.vacate(slot);
                    return Ok(must_stop);
                };
                occupant.task.set(task);
            }
        }
        Ok(true)
    }

    /// The next input, if there is room for it.
    #[inline(always)]
    fn pull(&mut self, cx: &mut Context<'_>) -> Option<Task<Item, Fut>> {
        let books = &mut *self.books;
        if books.is_input_over || !books.claim.is_below_limit() {
            return None;
        }
        let Poll::Ready(input) = self.ends.poll_input(cx) else { return None };
        let Some(input) = input else {
            books.is_input_over = true;
            return None;
        };
        books.pulled += 1;
        Some(Task::new::<M, F>(books.pulled - 1, input))
    }

    /// Gives true if the task has finished.
    #[inline(always)]
    fn poll_task(
        &mut self,
        Occupant { slot, task, phase, waker }: &mut Occupant<'_, Item, Fut>,
        cause: Cause,
    ) -> Result<bool, Error<E>> {
        let Books { schedule, claim, spent, .. } = &mut *self.books;
        let pool = &*claim.pool;
        if pool.is_cancelled() {
            return Err(Error::Cancelled);
        }
        let timeout = match (cause, **phase) {
            (Cause::Start, _) => None,
            (_, Phase::Running { timeout }) => timeout,
            (_, Phase::Resting) => return Ok(false),
        };
        *spent += 1;
        let index = task.index();
        let polled = waker.lend(
            #[inline(always)]
            |waker| {
                let cx = &mut Context::from_waker(waker);
                task.as_mut().poll::<M, F, T, E>(self.function, pool, self.judge, cx)
            },
        );
        let ended = match polled {
            Poll::Ready(ended) => ended,
            Poll::Pending if cause == Cause::Overdue => {
                Err(task.as_mut().time_out(pool, M::CAN_REPEAT))
            }
            Poll::Pending => {
                // Not `or_else`, which the compiler leaves as a call on every wait.
                let is_first_wait = pool.timeout.is_some() && timeout.is_none();
                let timeout =
                    if is_first_wait { Some(schedule.add_timeout(*slot)) } else { timeout };
                **phase = Phase::Running { timeout };
                *spent += if waker.has_woken_itself() { 0 } else { COST_OF_WAITING };
                return Ok(false);
            }
        };
        if let Some(timeout) = timeout {
            schedule.remove_timeout(timeout);
        }
        **phase = Phase::Resting;
        match ended {
            Ok(value) => return self.finish(index, Ok(value)),
            Err(Setback::Final(error)) => return self.finish(index, Err(error)),
            Err(Setback::RetryIn(delay)) if delay.is_zero() => {
                **phase = Phase::Running { timeout: None };
                waker.wake();
            }
            Err(Setback::RetryIn(delay)) => schedule.add_delay(*slot, pool.runtime().now() + delay),
        }
        Ok(false)
    }

    #[inline(always)]
    fn finish(&mut self, index: usize, result: Result<T, Error<E>>) -> Result<bool, Error<E>> {
        self.books.finished += 1;
        if !N::IS_STREAM {
            self.books.claim.end_use();
        }
        self.ends.accept(index, result).map(|()| true)
    }
}
