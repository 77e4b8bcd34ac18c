use std::collections::VecDeque;
use std::fmt::{self, Debug};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use flow_core::Verdict;
use flow_core::internal::discard_each;
use futures_lite::Stream;

use crate::engine::{Ends, Engine};
use crate::lifecycle::{poll_to_end, yield_now};
use crate::recipe::Arguments;
use crate::retry_if::{Judge, RetryIf};
use crate::shared::Shared;
use crate::{Error, RetryAll};

/// The stream of [`Pool::stream`](crate::Pool::stream), which shows its use.
#[must_use = "streams do nothing unless polled"]
pub struct RunStream<S, F, Item, Fut, T, E, R = RetryAll> {
    /// `None` once no task is left to run.
    state: Option<State<S, F, Item, Fut>>,
    results: Results<T, E>,
    /// See `Run::drive`.
    drive: Drive<State<S, F, Item, Fut>, T, E>,
    retry_if: RetryIf<R, E>,
}

type Drive<S, T, E> = fn(&mut S, &mut Results<T, E>, Judge<'_, E>, &mut Context<'_>) -> Poll<()>;

/// Those that have yet to be yielded. While the engine lives, each holds its slot.
struct Results<T, E>(VecDeque<(usize, Result<T, Error<E>>)>);

impl<T, E> Drop for Results<T, E> {
    fn drop(&mut self) {
        discard_each(self.0.drain(..));
    }
}

struct State<S, F, Item, Fut> {
    engine: Engine<F, Item, Fut>,
    source: Pin<Box<S>>,
}

// The tasks and the source are pinned on the heap, and nothing else is pinned at all.
impl<S, F, Item, Fut> Unpin for State<S, F, Item, Fut> {}
impl<S, F, Item, Fut, T, E, R> Unpin for RunStream<S, F, Item, Fut, T, E, R> {}

impl<S, F, Item, Fut, T, E> RunStream<S, F, Item, Fut, T, E> {
    pub(crate) fn new(pool: Arc<Shared>, source: S, function: F) -> Self
    where
        S: Stream<Item = Item>,
        F: FnMut(Item) -> Fut,
        Item: Clone,
        Fut: Future<Output = Result<T, E>>,
        E: Debug,
    {
        let mut engine = Engine::new(pool, function, source.size_hint().1);
        engine.take_over_spent();
        Self {
            state: Some(State { engine, source: Box::pin(source) }),
            results: Results(VecDeque::new()),
            drive: |state, results, judge, cx| {
                let ends = &mut AsTheyFinish { source: state.source.as_mut(), results };
                let ended = state.engine.poll::<Arguments, _, T, E>(ends, judge, cx);
                ended.map(|ended| ended.unwrap_or_else(|error| state.cut_short(&error, results)))
            },
            retry_if: RetryIf::unset(RetryAll),
        }
    }

    /// Decides which errors are retried, as [`Run::retry_if`](crate::Run::retry_if) does.
    pub fn retry_if<R, V>(self, judge: R) -> RunStream<S, F, Item, Fut, T, E, R>
    where
        R: FnMut(&E) -> V,
        V: Into<Verdict>,
    {
        let Self { state, results, drive, .. } = self;
        RunStream { state, results, drive, retry_if: RetryIf::new(judge) }
    }
}

impl<S: Stream, F, Item, Fut> State<S, F, Item, Fut> {
    /// Answers for every item that was taken, or else for the next, so that a stream that was
    /// cut short never looks complete.
    #[cold]
    fn cut_short<T, E>(&self, why: &Error<E>, results: &mut Results<T, E>) {
        let mut indexes = self.engine.unfinished();
        if indexes.is_empty() && self.source.size_hint().1 != Some(0) {
            indexes.extend(self.engine.next_index());
        }
        results.0.extend(indexes.into_iter().map(|index| match why {
            Error::Nested => (index, Err(Error::Nested)),
            _ => (index, Err(Error::Cancelled)),
        }));
    }
}

impl<S, F, Item, Fut, T, E, R> Stream for RunStream<S, F, Item, Fut, T, E, R> {
    type Item = (usize, Result<T, Error<E>>);

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { state, results, drive, retry_if } = self.get_mut();
        let Some(alive) = state else { return Poll::Ready(results.0.pop_front()) };
        if alive.engine.take_turn_to_yield() {
            return yield_now(cx);
        }
        let judge = &mut |error: &E| retry_if.judge(error);
        _ = poll_to_end(Pin::new(state), |state| drive(state.get_mut(), results, judge, cx));
        match state {
            Some(_) if results.0.is_empty() => return Poll::Pending,
            Some(alive) => alive.engine.give_way(),
            None => {}
        }
        Poll::Ready(results.0.pop_front())
    }
}

impl<S, F, Item, Fut, T, E, R> Debug for RunStream<S, F, Item, Fut, T, E, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunStream").finish_non_exhaustive()
    }
}

/// Reads a stream, and queues every result for the consumer.
struct AsTheyFinish<'a, S, T, E> {
    source: Pin<&'a mut S>,
    results: &'a mut Results<T, E>,
}

impl<S: Stream, T, E> Ends<T, E> for AsTheyFinish<'_, S, T, E> {
    type Input = S::Item;
    const IS_STREAM: bool = true;

    #[inline]
    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<Option<S::Item>> {
        self.source.as_mut().poll_next(cx)
    }

    #[inline]
    fn accept(&mut self, index: usize, result: Result<T, Error<E>>) -> Result<(), Error<E>> {
        self.results.0.push_back((index, result));
        Ok(())
    }

    #[inline]
    fn has_output(&self) -> bool {
        !self.results.0.is_empty()
    }
}
