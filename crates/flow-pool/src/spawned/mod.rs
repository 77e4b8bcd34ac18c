//! `run_spawned`. The caller pulls the input and takes a slot for each task. Spawned workers,
//! at most one for each slot, run the tasks and release the slots.

mod board;
mod worker;

use std::fmt::{self, Debug};
use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use flow_core::Verdict;

use self::board::{Board, Ending, Mail, SharedJudge};
use crate::Error;
use crate::cancel_watch::CancelWatch;
use crate::claim::Claim;
use crate::in_order::InOrder;
use crate::lifecycle::{BUDGET, Lifecycle, yield_now};
use crate::run::{Outcome, RunLifecycle};
use crate::shared::Shared;

/// The future of [`Pool::run_spawned`](crate::Pool::run_spawned), which shows its use.
#[must_use = "futures do nothing unless awaited"]
pub struct RunSpawned<I, F, T, E> {
    lifecycle: RunLifecycle<State<I, F, T, E>, T, E>,
    /// See `Run::drive`.
    drive: Drive<State<I, F, T, E>, T, E>,
}

type Drive<S, T, E> = fn(&mut S, &mut Context<'_>) -> Poll<Outcome<T, E>>;

struct State<I, F, T, E> {
    board: Arc<Board<F, T, E>>,
    judge: Option<SharedJudge<E>>,
    /// `None` once it has ended.
    tasks: Option<I>,
    /// The one task that has been pulled and waits for the pool's limit.
    queued: Option<F>,
    mail: Mail<F, T>,
    values: InOrder<T>,
    started: usize,
    finished: usize,
    workers: usize,
    cancel_watch: CancelWatch,
    claim: Claim,
}

// Only the workers pin anything.
impl<I, F, T, E> Unpin for State<I, F, T, E> {}
impl<I, F, T, E> Unpin for RunSpawned<I, F, T, E> {}

impl<I, F, T, E> RunSpawned<I, F, T, E> {
    pub(crate) fn new<Fut>(pool: Arc<Shared>, tasks: I) -> Self
    where
        I: Iterator<Item = F>,
        F: FnMut() -> Fut + Send + 'static,
        Fut: Future<Output = Result<T, E>> + Send + 'static,
        T: Send + 'static,
        E: Debug + Send + 'static,
    {
        let state = State {
            board: Arc::new(Board::new(pool.clone())),
            judge: None,
            values: InOrder::new(tasks.size_hint().0),
            tasks: Some(tasks),
            queued: None,
            mail: Mail::default(),
            started: 0,
            finished: 0,
            workers: 0,
            cancel_watch: CancelWatch::default(),
            claim: Claim::new(pool),
        };
        Self { lifecycle: Lifecycle::new(state), drive: State::poll }
    }

    /// Decides which errors are retried, as [`Run::retry_if`](crate::Run::retry_if) does. The
    /// runtime's threads share `judge`, so set it before the run is first polled.
    pub fn retry_if<V: Into<Verdict>>(
        mut self,
        judge: impl Fn(&E) -> V + Send + Sync + 'static,
    ) -> Self {
        if let Some(state) = self.lifecycle.state_mut() {
            state.judge = Some(Arc::new(move |error| judge(error).into()));
        }
        self
    }
}

impl<I, F, T, E> Future for RunSpawned<I, F, T, E> {
    type Output = Result<Vec<T>, Error<E>>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { lifecycle, drive } = self.get_mut();
        Pin::new(lifecycle).poll(cx, |state, cx| drive(state.get_mut(), cx))
    }
}

impl<I, F, Fut, T, E> State<I, F, T, E>
where
    I: Iterator<Item = F>,
    F: FnMut() -> Fut + Send + 'static,
    Fut: Future<Output = Result<T, E>> + Send + 'static,
    T: Send + 'static,
    E: Debug + Send + 'static,
{
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Outcome<T, E>> {
        self.claim.pool.check_entry()?;
        self.claim.open_run();
        match self.board.collect(&mut self.mail, cx.waker()) {
            Some(Ending::Error(error)) => return Poll::Ready(Err(error)),
            Some(Ending::Panic(panic)) => resume_unwind(panic),
            None => {}
        }
        self.finished += self.mail.values.len();
        for (index, value) in self.mail.values.drain(..) {
            self.values.insert(index, value);
        }
        let could_start_more = self.admit_tasks(cx);
        if !self.mail.tasks.is_empty() {
            self.dispatch()?;
        }
        if self.tasks.is_none() && self.finished == self.started {
            return Poll::Ready(Ok(self.values.take()));
        }
        if could_start_more {
            return yield_now(cx);
        }
        self.cancel_watch.watch(self.claim.pool.cancel_token.as_ref(), cx);
        Poll::Pending
    }

    /// Takes a slot for each task that there is room for. True if only the budget stopped it.
    fn admit_tasks(&mut self, cx: &mut Context<'_>) -> bool {
        for _ in 0..BUDGET {
            if self.started - self.finished == self.claim.pool.limit {
                return false;
            }
            let Some(task) = self.queued.take().or_else(|| self.tasks.as_mut()?.next()) else {
                self.tasks = None;
                return false;
            };
            if self.claim.poll_slot(cx).is_pending() {
                self.queued = Some(task);
                return false;
            }
            self.mail.tasks.push((self.started, task));
            self.started += 1;
        }
        true
    }

    /// Hands the admitted tasks and their slots to the workers, and sees that there are enough.
    fn dispatch(&mut self) -> Result<(), Error<E>> {
        let admitted = self.mail.tasks.len();
        if self.claim.pool.host.is_none() {
            return Err(Error::NoRuntime);
        }
        if !self.board.post(&mut self.mail) {
            // A worker is ending the run, and will wake this task with the reason.
            self.mail.tasks.clear();
            return Ok(());
        }
        self.claim.hand_over(admitted);
        while self.workers < self.started - self.finished {
            let worker = worker::new(self.board.clone(), self.judge.clone());
            self.claim.pool.runtime().spawn(worker);
            self.workers += 1;
        }
        Ok(())
    }
}

impl<I, F, T, E> Drop for State<I, F, T, E> {
    fn drop(&mut self) {
        self.board.close();
    }
}

impl<I, F, T, E> Debug for RunSpawned<I, F, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunSpawned").finish_non_exhaustive()
    }
}
