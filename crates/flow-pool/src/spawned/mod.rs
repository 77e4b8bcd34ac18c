//! `run_spawned`. The caller pulls the input and takes a slot for each task. Spawned workers,
//! at most one for each slot, run the tasks and release the slots.

mod crew;
mod dispatcher;
mod worker;

use std::fmt::{self, Debug};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use flow_core::Verdict;

use self::dispatcher::Dispatcher;
use crate::Error;
use crate::lifecycle::{Lifecycle, Outcome};
use crate::shared::Shared;

/// The future of [`Pool::run_spawned`](crate::Pool::run_spawned), which shows its use.
#[must_use = "futures do nothing unless awaited"]
pub struct RunSpawned<I, F, T, E> {
    lifecycle: Lifecycle<Dispatcher<I, F, T, E>, T, E>,
    /// See `Run::drive`.
    drive: Drive<Dispatcher<I, F, T, E>, T, E>,
}

type Drive<S, T, E> = fn(&mut S, &mut Context<'_>) -> Poll<Outcome<T, E>>;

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
        Self { lifecycle: Lifecycle::new(Dispatcher::new(pool, tasks)), drive: Dispatcher::poll }
    }

    /// Decides which errors are retried, as [`Run::retry_if`](crate::Run::retry_if) does. The
    /// runtime's threads share `judge`.
    ///
    /// # Panics
    ///
    /// If a task of this run has started already.
    pub fn retry_if<V: Into<Verdict>>(
        mut self,
        judge: impl Fn(&E) -> V + Send + Sync + 'static,
    ) -> Self {
        if let Some(dispatcher) = self.lifecycle.state_mut() {
            dispatcher.set_judge(Box::new(move |error| judge(error).into()));
        }
        self
    }
}

impl<I, F, T, E> Future for RunSpawned<I, F, T, E> {
    type Output = Result<Vec<T>, Error<E>>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { lifecycle, drive } = self.get_mut();
        lifecycle.poll(cx, *drive)
    }
}

impl<I, F, T, E> Debug for RunSpawned<I, F, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunSpawned").finish_non_exhaustive()
    }
}
