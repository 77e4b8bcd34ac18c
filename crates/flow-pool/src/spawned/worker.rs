//! A spawned task that runs one of a run's tasks after another.

use std::fmt::Debug;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use flow_core::Verdict;
use flow_core::internal::{catch, contain};
use pin_project_lite::pin_project;

use super::crew::{Crew, Desk, Ending};
use crate::Error;
use crate::recipe::Closures;
use crate::solo::Solo;
use crate::task::Task;

pin_project! {
    pub(super) struct Worker<F, Fut, T, E> {
        #[pin]
        solo: Solo<F, Fut>,
        // The index of the task whose slot this holds.
        running: Option<usize>,
        has_left: bool,
        desk: Arc<Desk<F, T>>,
        crew: Arc<Crew<E>>,
        caller: Waker,
    }

    impl<F, Fut, T, E> PinnedDrop for Worker<F, Fut, T, E> {
        fn drop(this: Pin<&mut Self>) {
            if !this.has_left {
                // Only a runtime that is shutting down drops a task unfinished.
                this.leave(Some(Ending::Error(Error::NoRuntime)));
            }
        }
    }
}

impl<F, Fut, T, E> Worker<F, Fut, T, E> {
    pub fn new(crew: Arc<Crew<E>>, desk: Arc<Desk<F, T>>, caller: Waker) -> Self {
        Self { solo: Solo::new(Task::empty()), running: None, has_left: false, desk, crew, caller }
    }

    fn leave(self: Pin<&mut Self>, ending: Option<Ending<E>>) {
        let mut this = self.project();
        *this.has_left = true;
        // The run stops before the slot is free, so that no task of this run starts in it.
        let has_news = ending.map(|ending| this.crew.end(ending)).is_some();
        if this.running.take().is_some() {
            while contain(|| this.solo.as_mut().clear()).is_none() {}
            this.crew.pool.slots.release(1);
        }
        if has_news {
            contain(|| this.caller.wake_by_ref());
        }
    }
}

impl<F, Fut, T, E> Future for Worker<F, Fut, T, E>
where
    F: FnMut() -> Fut,
    Fut: Future<Output = Result<T, E>>,
    E: Debug,
{
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let ending = match catch(|| self.as_mut().work(cx)) {
            Ok(worked) => ready!(worked).err().map(Ending::Error),
            Err(panic) => Some(Ending::Panic(panic)),
        };
        self.leave(ending);
        Poll::Ready(())
    }
}

impl<F, Fut, T, E> Worker<F, Fut, T, E>
where
    F: FnMut() -> Fut,
    Fut: Future<Output = Result<T, E>>,
    E: Debug,
{
    /// Ready once there is nothing more to do, or with the error that must end the run.
    #[inline]
    fn work(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error<E>>> {
        let mut this = self.project();
        let (crew, pool) = (&**this.crew, &*this.crew.pool);
        let index = match *this.running {
            Some(index) => index,
            None => {
                let Some((index, task)) = ready!(this.desk.poll_task(cx.waker())) else {
                    return Poll::Ready(Ok(()));
                };
                this.solo.as_mut().replace(Task::new::<Closures, ()>(index, task));
                *this.running.insert(index)
            }
        };
        // An attempt that has begun runs to its end, whatever becomes of the run.
        if this.solo.is_between_attempts() {
            if crew.is_stopped() {
                return Poll::Ready(Ok(()));
            }
            if pool.is_cancelled() {
                return Poll::Ready(Err(Error::Cancelled));
            }
        }
        let judge = &mut |error: &E| match &crew.judge {
            _ if crew.is_stopped() => Verdict::Stop,
            Some(judge) => judge(error),
            None => Verdict::Retry,
        };
        let Poll::Ready(result) = this.solo.as_mut().poll::<Closures, T, E>(pool, judge, cx) else {
            // No task can come during a retry delay, but the desk's closing cuts the delay short.
            let is_dismissed =
                this.solo.is_between_attempts() && this.desk.poll_task(cx.waker()).is_ready();
            return if is_dismissed { Poll::Ready(Ok(())) } else { Poll::Pending };
        };
        let value = result?;
        *this.running = None;
        pool.slots.release(1);
        let is_done = this.desk.put_value(index, value, crew, cx.waker());
        this.caller.wake_by_ref();
        is_done.map(Ok)
    }
}
