use std::fmt::{self, Debug};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use flow_core::Verdict;
use pin_project_lite::pin_project;

use crate::cancel_watch::CancelWatch;
use crate::claim::Claim;
use crate::lifecycle::{poll_budget, poll_to_end};
use crate::recipe::Recipe;
use crate::retry_if::{Judge, RetryIf};
use crate::shared::Shared;
use crate::solo::Solo;
use crate::task::Task;
use crate::{Error, RetryAll};

pin_project! {
    /// The future of [`Pool::call`](crate::Pool::call) and
    /// [`Pool::call_once`](crate::Pool::call_once), which show its use.
    #[must_use = "futures do nothing unless awaited"]
    pub struct Call<F, Fut, T, E, R = RetryAll> {
        #[pin]
        state: Option<State<F, Fut>>,
        // See `Run::drive`.
        drive: Drive<F, Fut, T, E>,
        retry_if: RetryIf<R, E>,
    }
}

type Drive<F, Fut, T, E> =
    fn(Pin<&mut State<F, Fut>>, Judge<'_, E>, &mut Context<'_>) -> Poll<Result<T, Error<E>>>;

pin_project! {
    struct State<F, Fut> {
        #[pin]
        solo: Solo<F, Fut>,
        cancel_watch: CancelWatch,
        claim: Claim,
    }
}

impl<F, Fut, T, E, R> Call<F, Fut, T, E, R> {
    #[inline]
    pub(crate) fn new<M>(pool: Arc<Shared>, input: M::Input, marker: R) -> Self
    where
        M: Recipe<(), F, Fut>,
        Fut: Future<Output = Result<T, E>>,
        E: Debug,
    {
        Self {
            state: Some(State {
                solo: Solo::new(Task::new::<M, _>(0, input)),
                cancel_watch: CancelWatch::default(),
                claim: Claim::new(pool),
            }),
            drive: State::poll::<M, T, E>,
            retry_if: RetryIf::unset(marker),
        }
    }
}

impl<F, Fut, T, E> Call<F, Fut, T, E> {
    /// Decides which errors are retried, as [`Run::retry_if`](crate::Run::retry_if) does.
    ///
    /// ```
    /// use std::io::{Error, ErrorKind};
    /// use std::time::Duration;
    /// use flow_pool::{Pool, Retry};
    ///
    /// # smol::block_on(async {
    /// let pool = Pool::builder().retry(Retry::fixed(3, Duration::ZERO)).build()?;
    /// let read = pool
    ///     .call(|| async { Err::<(), _>(Error::from(ErrorKind::NotFound)) })
    ///     .retry_if(|error| error.kind() != ErrorKind::NotFound);
    /// std::assert_matches!(read.await, Err(flow_pool::Error::Failed { attempts: 1, .. }));
    /// # anyhow::Ok(()) }).unwrap();
    /// ```
    pub fn retry_if<R, V>(self, judge: R) -> Call<F, Fut, T, E, R>
    where
        R: FnMut(&E) -> V,
        V: Into<Verdict>,
    {
        Call { state: self.state, drive: self.drive, retry_if: RetryIf::new(judge) }
    }
}

impl<F, Fut, T, E, R> Future for Call<F, Fut, T, E, R> {
    type Output = Result<T, Error<E>>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let judge = &mut |error: &E| this.retry_if.judge(error);
        poll_to_end(this.state, |state| (this.drive)(state, judge, cx))
    }
}

impl<F, Fut> State<F, Fut> {
    fn poll<M, T, E>(
        self: Pin<&mut Self>,
        judge: Judge<'_, E>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<T, Error<E>>>
    where
        M: Recipe<(), F, Fut>,
        Fut: Future<Output = Result<T, E>>,
        E: Debug,
    {
        let this = self.project();
        if let Err(error) = this.claim.pool.check_entry() {
            return poll_budget(cx).map(|()| Err(error));
        }
        if !this.claim.has_slot() && this.claim.poll_slot(cx).is_ready() {
            // Any later, and a call that is dropped meanwhile would lose a value. Any earlier, and
            // others could pass it.
            ready!(poll_budget(cx));
        }
        if this.claim.has_slot() {
            let polled = this.solo.poll::<M, T, E>(&this.claim.pool, judge, cx);
            if polled.is_ready() {
                return polled;
            }
        }
        this.cancel_watch.watch(this.claim.pool.cancel_token.as_ref(), cx);
        Poll::Pending
    }
}

impl<F, Fut, T, E, R> Debug for Call<F, Fut, T, E, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").finish_non_exhaustive()
    }
}
