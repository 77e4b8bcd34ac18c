//! Runs many tasks inside the caller's task, for `run`, `map`, `run_once` and `stream`.

mod schedule;
mod slots;
mod turn;

use std::fmt::Debug;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll};

use self::schedule::Schedule;
use self::slots::Slots;
use self::turn::Turn;
use crate::Error;
use crate::cancel_watch::CancelWatch;
use crate::claim::Claim;
use crate::lifecycle::{BUDGET, spend, take_spent};
use crate::nesting::Scope;
use crate::recipe::Recipe;
use crate::retry_if::Judge;
use crate::shared::Shared;

/// Where the input of a run comes from, and where its results go.
pub(crate) trait Ends<T, E> {
    type Input;
    /// Whether results are handed out one by one. Each keeps its slot until [`Engine::give_way`].
    const IS_STREAM: bool;

    /// Not called again once it has given `None`.
    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<Option<Self::Input>>;

    /// An error that is handed back ends the run.
    fn accept(&mut self, index: usize, result: Result<T, Error<E>>) -> Result<(), Error<E>>;

    /// Whether the caller has a result to hand out, and so will not wait for a wake.
    fn has_output(&self) -> bool;
}

pub(crate) struct Engine<F, Item, Fut> {
    /// Dropped first, so that no task outlives its claim on the pool.
    slots: Slots<Item, Fut>,
    function: F,
    books: Books,
}

/// All of an engine that does not depend on the user's types.
struct Books {
    schedule: Schedule,
    /// The slot of the one task that has been pulled and waits for the pool's limit.
    queued: Option<usize>,
    pulled: usize,
    finished: usize,
    is_input_over: bool,
    /// How much of [`BUDGET`] has been used since the executor last had a turn.
    spent: usize,
    cancel_watch: CancelWatch,
    claim: Claim,
}

impl Drop for Books {
    #[inline]
    fn drop(&mut self) {
        spend(self.spent);
    }
}

impl<F, Item, Fut> Engine<F, Item, Fut> {
    #[inline]
    pub fn new(pool: Arc<Shared>, function: F, most_tasks: Option<usize>) -> Self {
        let slots = Slots::new(pool.limit.min(most_tasks.unwrap_or(usize::MAX)));
        let books = Books {
            schedule: Schedule::default(),
            queued: None,
            pulled: 0,
            finished: 0,
            is_input_over: false,
            spent: 0,
            cancel_watch: CancelWatch::default(),
            claim: Claim::new(pool),
        };
        Self { slots, function, books }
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
        let Self { slots, function, books } = self;
        books.claim.pool.check_entry()?;
        if !N::IS_STREAM {
            books.claim.open_run();
        }
        let _scope = Scope::enter(&books.claim.pool);
        Turn { books, function, ends, judge, types: PhantomData::<fn(M, Item, Fut)> }.run(slots, cx)
    }

    /// A stream may be dropped before its end, so it pays for those before it when it begins.
    pub fn take_over_spent(&mut self) {
        self.books.spent = take_spent().min(BUDGET) + 1;
    }

    /// Whether a stream must let the executor run before it is polled further.
    #[inline]
    pub fn take_turn_to_yield(&mut self) -> bool {
        let is_due = self.books.spent >= BUDGET;
        if is_due {
            self.books.spent = 0;
        }
        is_due
    }

    /// Frees a result's slot for a stream's consumer, who may not poll again for a long time.
    #[inline]
    pub fn give_way(&mut self) {
        let Books { claim, schedule, spent, .. } = &mut self.books;
        *spent += 1;
        // Leaving comes first, or the slot could be granted straight back.
        claim.leave_queue();
        claim.end_use();
        claim.release_spare();
        schedule.pause(&claim.pool);
    }

    /// The positions of the tasks that were pulled and have not finished, in order.
    pub fn unfinished(&self) -> Vec<usize> {
        let mut indexes: Vec<_> = self.slots.indexes().collect();
        indexes.sort_unstable();
        indexes
    }

    /// The position of the next input, unless there is known to be none.
    pub fn next_index(&self) -> Option<usize> {
        (!self.books.is_input_over).then_some(self.books.pulled)
    }
}
