use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::Instant;

use flow_batch::{BoxFuture, Runtime};
use loom::sync::Notify;

/// Runs all tasks on the model's main thread. Its own locks are the standard ones, which loom
/// never preempts, so that the interleavings go to the batcher.
#[derive(Clone)]
pub struct Executor(Arc<Inner>);

struct Inner {
    now: Mutex<Instant>,
    tasks: Mutex<Vec<Option<BoxFuture>>>,
    woken: Mutex<VecDeque<usize>>,
    has_work: Notify,
}

struct TaskWaker(Executor, usize);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.0.0.woken.lock().unwrap().push_back(self.1);
        self.0.0.has_work.notify();
    }
}

impl Executor {
    pub fn new() -> Self {
        let (tasks, woken) = Default::default();
        Self(Arc::new(Inner {
            now: Mutex::new(Instant::now()),
            tasks,
            woken,
            has_work: Notify::new(),
        }))
    }

    /// Runs until every task has ended. Loom reports a lost wake-up as a deadlock.
    pub fn run(&self) {
        while self.0.tasks.lock().unwrap().iter().any(Option::is_some) {
            let Some(id) = self.0.woken.lock().unwrap().pop_front() else {
                self.0.has_work.wait();
                continue;
            };
            let Some(mut task) = self.0.tasks.lock().unwrap()[id].take() else { continue };
            if task.as_mut().poll(&mut Context::from_waker(&self.waker(id))).is_pending() {
                self.0.tasks.lock().unwrap()[id] = Some(task);
            }
        }
    }

    /// Drops every task, as a runtime does when it stops.
    pub fn drop_tasks(&self) {
        let next = || self.0.tasks.lock().unwrap().iter_mut().find_map(Option::take);
        while let Some(task) = next() {
            drop(task);
        }
    }

    fn waker(&self, id: usize) -> Waker {
        Arc::new(TaskWaker(self.clone(), id)).into()
    }
}

impl Runtime for Executor {
    fn now(&self) -> Instant {
        *self.0.now.lock().unwrap()
    }

    /// Lets the other threads run, and then jumps to the deadline.
    fn sleep_until(&self, deadline: Instant) -> BoxFuture {
        let executor = self.clone();
        Box::pin(async move {
            loom::thread::yield_now();
            let mut now = executor.0.now.lock().unwrap();
            *now = deadline.max(*now);
        })
    }

    fn spawn(&self, task: BoxFuture) {
        let mut tasks = self.0.tasks.lock().unwrap();
        tasks.push(Some(task));
        let id = tasks.len() - 1;
        drop(tasks);
        self.waker(id).wake();
    }
}
