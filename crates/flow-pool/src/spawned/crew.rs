//! What the caller of `run_spawned` shares with its workers. Each worker has a desk of its own,
//! so threads do not queue for one lock.

use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};

use flow_core::Verdict;
use flow_core::internal::sync::Mutex;
use flow_core::internal::sync::atomic::AtomicBool;
use flow_core::internal::sync::atomic::Ordering::Relaxed;
use flow_core::internal::{Panic, Wakeups, contain, discard};

use crate::Error;
use crate::shared::Shared;

pub(super) type SharedJudge<E> = Box<dyn Fn(&E) -> Verdict + Send + Sync>;

/// Why a run ends early.
pub(super) enum Ending<E> {
    Error(Error<E>),
    Panic(Panic),
}

/// What all the workers of a run have in common.
pub(super) struct Crew<E> {
    pub pool: Arc<Shared>,
    pub judge: Option<SharedJudge<E>>,
    /// No further attempt may begin.
    is_stopped: AtomicBool,
    /// Every task has been put on a desk, so a worker that finishes one can leave.
    has_last_task: AtomicBool,
    ending: Mutex<Option<Ending<E>>>,
}

impl<E> Crew<E> {
    pub fn new(pool: Arc<Shared>) -> Self {
        let (is_stopped, has_last_task, ending) = Default::default();
        Self { pool, judge: None, is_stopped, has_last_task, ending }
    }

    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Relaxed)
    }

    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }

    /// Stops the run for this reason, unless it has stopped already.
    pub fn end(&self, ending: Ending<E>) {
        let mut first = self.ending.lock();
        if self.is_stopped() {
            drop(first);
            discard(ending);
        } else {
            *first = Some(ending);
            self.stop();
        }
    }

    #[inline]
    pub fn take_ending(&self) -> Option<Ending<E>> {
        if self.is_stopped() { self.ending.lock().take() } else { None }
    }

    pub fn note_last_task(&self) {
        self.has_last_task.store(true, Relaxed);
    }
}

impl<E> Drop for Crew<E> {
    fn drop(&mut self) {
        // This may be inside a worker's drop, where a panic would make smol abort.
        if let Some(ending) = self.take_ending() {
            discard(ending);
        }
        contain(|| self.judge = None);
    }
}

/// Where the caller leaves a task for one worker, and the worker leaves its value.
pub(super) struct Desk<F, T>(Mutex<Tray<F, T>>);

struct Tray<F, T> {
    paper: Paper<F, T>,
    worker: Option<Waker>,
}

enum Paper<F, T> {
    Nothing,
    /// It comes with one of the pool's slots.
    Task(usize, F),
    Value(usize, T),
    /// The caller has left.
    Closed,
}

impl<F, T> Desk<F, T> {
    pub fn with_task(index: usize, task: F) -> Self {
        Self(Mutex::new(Tray { paper: Paper::Task(index, task), worker: None }))
    }

    /// For a desk whose last value has been taken.
    #[inline]
    pub fn put_task(&self, index: usize, task: F) {
        let mut tray = self.0.lock();
        tray.paper = Paper::Task(index, task);
        let worker = tray.worker.take();
        drop(tray);
        contain(|| worker.map(Waker::wake));
    }

    #[inline]
    pub fn take_value(&self) -> Option<(usize, T)> {
        let paper = &mut self.0.lock().paper;
        match mem::replace(paper, Paper::Nothing) {
            Paper::Value(index, value) => return Some((index, value)),
            other => *paper = other,
        }
        None
    }

    /// Dismisses the worker, and drops what is on the desk.
    pub fn close(&self, pool: &Shared) {
        let closed = Tray { paper: Paper::Closed, worker: None };
        let Tray { paper, worker } = mem::replace(&mut *self.0.lock(), closed);
        let has_slot = matches!(paper, Paper::Task(..));
        discard(paper);
        pool.slots.release(has_slot.into());
        contain(|| worker.map(Waker::wake));
    }

    /// The worker's next task, or `None` once the desk is closed.
    #[inline]
    pub fn poll_task(&self, worker: &Waker) -> Poll<Option<(usize, F)>> {
        let mut wakeups = Wakeups::default();
        let tray = &mut *self.0.lock();
        match mem::replace(&mut tray.paper, Paper::Nothing) {
            Paper::Task(index, task) => return Poll::Ready(Some((index, task))),
            other => tray.paper = other,
        }
        if matches!(tray.paper, Paper::Closed) {
            return Poll::Ready(None);
        }
        wakeups.refresh(tray.worker.get_or_insert_with(|| worker.clone()), worker);
        Poll::Pending
    }

    /// Ready if no task can follow. Otherwise the next one wakes `worker`.
    #[inline]
    pub fn put_value<E>(&self, index: usize, value: T, crew: &Crew<E>, worker: &Waker) -> Poll<()> {
        let mut wakeups = Wakeups::default();
        let mut tray = self.0.lock();
        if matches!(tray.paper, Paper::Closed) {
            drop(tray);
            drop(value);
            return Poll::Ready(());
        }
        tray.paper = Paper::Value(index, value);
        // Read under the lock: after it, the caller could put its last task here and then say so.
        if crew.has_last_task.load(Relaxed) {
            return Poll::Ready(());
        }
        wakeups.refresh(tray.worker.get_or_insert_with(|| worker.clone()), worker);
        Poll::Pending
    }
}
