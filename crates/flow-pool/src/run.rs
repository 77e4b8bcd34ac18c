use std::fmt::{self, Debug};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use flow_core::Verdict;

use crate::engine::{Ends, Engine};
use crate::in_order::InOrder;
use crate::lifecycle::{Lifecycle, Outcome};
use crate::recipe::Recipe;
use crate::retry_if::{Judge, RetryIf};
use crate::shared::Shared;
use crate::{Error, RetryAll};

/// The future of [`Pool::run`](crate::Pool::run), [`Pool::map`](crate::Pool::map) and
/// [`Pool::run_once`](crate::Pool::run_once), which show its use.
#[must_use = "futures do nothing unless awaited"]
pub struct Run<I, F, Item, Fut, T, E, R = RetryAll> {
    lifecycle: Lifecycle<State<I, F, Item, Fut, T>, T, E>,
    /// Chosen where the bounds are known, so that the `Future` impl has none. With bounds there,
    /// or `I::Item` in a field, rustc cannot prove that a run over borrowing closures is `Send`
    /// (rust-lang/rust#89976).
    drive: Drive<State<I, F, Item, Fut, T>, T, E>,
    retry_if: RetryIf<R, E>,
}

type Drive<S, T, E> = fn(&mut S, Judge<'_, E>, &mut Context<'_>) -> Poll<Outcome<T, E>>;

struct State<I, F, Item, Fut, T> {
    engine: Engine<F, Item, Fut>,
    ends: FailFast<I, T>,
}

// The tasks are pinned on the heap, and nothing else is pinned at all.
impl<I, F, Item, Fut, T> Unpin for State<I, F, Item, Fut, T> {}
impl<I, F, Item, Fut, T, E, R> Unpin for Run<I, F, Item, Fut, T, E, R> {}

impl<I, F, Item, Fut, T, E, R> Run<I, F, Item, Fut, T, E, R> {
    #[inline]
    pub(crate) fn new<M>(pool: Arc<Shared>, inputs: I, function: F, marker: R) -> Self
    where
        I: Iterator,
        M: Recipe<F, Item, Fut, Input = I::Item>,
        Fut: Future<Output = Result<T, E>>,
        E: Debug,
    {
        let (fewest, most) = inputs.size_hint();
        Self {
            lifecycle: Lifecycle::new(State {
                engine: Engine::new(pool, function, most),
                ends: FailFast { inputs, values: InOrder::new(fewest) },
            }),
            drive: |State { engine, ends }, judge, cx| {
                ready!(engine.poll::<M, _, T, E>(ends, judge, cx))?;
                Poll::Ready(Ok(ends.values.take()))
            },
            retry_if: RetryIf::unset(marker),
        }
    }
}

impl<I, F, Item, Fut, T, E> Run<I, F, Item, Fut, T, E> {
    /// Decides which errors are retried. Without it, all are.
    ///
    /// `judge` gives a `bool` or a [`Verdict`]. It is asked only while the pool's
    /// [`retry`](crate::Builder::retry) policy has a retry left, and not about timeouts, which
    /// are always retried.
    ///
    /// ```
    /// use std::time::Duration;
    /// use flow_pool::{Error, Pool, Retry};
    ///
    /// # smol::block_on(async {
    /// let pool = Pool::builder().retry(Retry::fixed(2, Duration::ZERO)).build()?;
    /// let fetch = |status: u16| async move { Err::<(), _>(status) };
    ///
    /// let busy = pool.map([503], fetch).retry_if(|status| *status >= 500).await;
    /// assert_eq!(busy, Err(Error::Failed { index: 0, attempts: 3, error: 503 }));
    /// let gone = pool.map([404], fetch).retry_if(|status| *status >= 500).await;
    /// assert_eq!(gone, Err(Error::Failed { index: 0, attempts: 1, error: 404 }));
    /// # anyhow::Ok(()) }).unwrap();
    /// ```
    pub fn retry_if<R, V>(self, judge: R) -> Run<I, F, Item, Fut, T, E, R>
    where
        R: FnMut(&E) -> V,
        V: Into<Verdict>,
    {
        Run { lifecycle: self.lifecycle, drive: self.drive, retry_if: RetryIf::new(judge) }
    }
}

impl<I, F, Item, Fut, T, E, R> Future for Run<I, F, Item, Fut, T, E, R> {
    type Output = Result<Vec<T>, Error<E>>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { lifecycle, drive, retry_if } = self.get_mut();
        let judge = &mut |error: &E| retry_if.judge(error);
        lifecycle.poll(cx, |state, cx| drive(state, judge, cx))
    }
}

impl<I, F, Item, Fut, T, E, R> Debug for Run<I, F, Item, Fut, T, E, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").finish_non_exhaustive()
    }
}

/// Reads an iterator, collects the values, and ends the run at the first error.
struct FailFast<I, T> {
    inputs: I,
    values: InOrder<T>,
}

impl<I: Iterator, T, E> Ends<T, E> for FailFast<I, T> {
    type Input = I::Item;
    const IS_STREAM: bool = false;

    #[inline]
    fn poll_input(&mut self, _: &mut Context<'_>) -> Poll<Option<I::Item>> {
        Poll::Ready(self.inputs.next())
    }

    #[inline]
    fn accept(&mut self, index: usize, result: Result<T, Error<E>>) -> Result<(), Error<E>> {
        result.map(|value| self.values.insert(index, value))
    }

    #[inline]
    fn has_output(&self) -> bool {
        false
    }
}
