//! A spawned task that runs one of a run's tasks after another.

use std::fmt::Debug;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use flow_core::internal::{catch, contain};
use flow_core::{BoxFuture, Verdict};
use pin_project_lite::pin_project;

use super::board::{Board, Ending, SharedJudge};
use crate::Error;
use crate::cancel_watch::CancelWatch;
use crate::lifecycle::{BUDGET, yield_now};
use crate::recipe::Closures;
use crate::solo::Solo;
use crate::task::Task;

pub(super) fn new<F, Fut, T, E>(
    board: Arc<Board<F, T, E>>,
    judge: Option<SharedJudge<E>>,
) -> BoxFuture
where
    F: FnMut() -> Fut + Send + 'static,
    Fut: Future<Output = Result<T, E>> + Send + 'static,
    T: Send + 'static,
    E: Debug + Send + 'static,
{
    Box::pin(Worker {
        solo: Solo::new(Task::empty()),
        judge,
        stop_watch: CancelWatch::default(),
        cancel_watch: CancelWatch::default(),
        shift: Shift { seat: board.add_seat(), board, running: None },
    })
}

pin_project! {
    struct Worker<F, Fut, T, E> {
        #[pin]
        solo: Solo<F, Fut>,
        judge: Option<SharedJudge<E>>,
        stop_watch: CancelWatch,
        cancel_watch: CancelWatch,
        shift: Shift<F, T, E>,
    }
}

/// A worker's duties to its run, which hold even if the runtime drops the worker.
struct Shift<F, T, E> {
    board: Arc<Board<F, T, E>>,
    seat: usize,
    /// The index of the task whose slot this holds.
    running: Option<usize>,
}

impl<F, T, E> Shift<F, T, E> {
    #[inline]
    fn release_slot(&mut self) {
        self.board.pool.slots.release(self.running.take().is_some().into());
    }

    /// The slot is released between the two: late enough that no task of this run gets it, and
    /// early enough that the caller finds it free.
    fn end_run(&mut self, ending: Ending<E>) {
        self.board.stop();
        self.release_slot();
        self.board.report(ending);
    }
}

impl<F, T, E> Drop for Shift<F, T, E> {
    fn drop(&mut self) {
        if self.board.stopped.is_cancelled() {
            self.release_slot();
        } else {
            self.end_run(Ending::Error(Error::NoRuntime));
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
        let mut this = self.project();
        contain(|| this.solo.as_mut().replace(Task::empty()));
        match ending {
            Some(ending) => this.shift.end_run(ending),
            None => this.shift.release_slot(),
        }
        Poll::Ready(())
    }
}

impl<F, Fut, T, E> Worker<F, Fut, T, E>
where
    F: FnMut() -> Fut,
    Fut: Future<Output = Result<T, E>>,
    E: Debug,
{
    /// Ready once the run has stopped, or with the error that must stop it.
    #[inline]
    fn work(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error<E>>> {
        let mut this = self.project();
        let judge = &mut |error: &E| this.judge.as_ref().map_or(Verdict::Retry, |ask| ask(error));
        let mut value = None;
        for turn in 1.. {
            let board = &*this.shift.board;
            let index = match this.shift.running {
                Some(index) => index,
                None => {
                    let next = ready!(board.poll_task(this.shift.seat, &mut value, cx.waker()));
                    let Some((index, task)) = next else { return Poll::Ready(Ok(())) };
                    this.solo.as_mut().replace(Task::new::<Closures, ()>(index, task));
                    *this.shift.running.insert(index)
                }
            };
            if turn > BUDGET {
                break;
            }
            // An attempt that has begun runs to its end, whatever becomes of the run.
            if this.solo.is_between_attempts() {
                if board.stopped.is_cancelled() {
                    return Poll::Ready(Ok(()));
                }
                if board.pool.is_cancelled() {
                    return Poll::Ready(Err(Error::Cancelled));
                }
            }
            let Poll::Ready(result) =
                this.solo.as_mut().poll::<Closures, T, E>(&board.pool, judge, cx)
            else {
                if this.solo.is_between_attempts() {
                    this.stop_watch.watch(Some(&board.stopped), cx);
                    this.cancel_watch.watch(board.pool.cancel_token.as_ref(), cx);
                }
                return Poll::Pending;
            };
            value = Some((index, result?));
            this.shift.release_slot();
        }
        yield_now(cx)
    }
}
