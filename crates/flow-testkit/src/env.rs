use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{fmt, io};

use flow_core::{BoxFuture, CancelToken, Runtime, Signal, SignalStream};
use futures_lite::{FutureExt, future};
use smol::channel::{self, Receiver, Sender};

use crate::Census;
use crate::clock::VirtualClock;

/// A test's view of its runtime.
#[derive(Clone)]
pub struct Env(Arc<Inner>);

struct Inner {
    runtime: Box<dyn Runtime>,
    /// `None` on tokio, which has its own.
    clock: Option<VirtualClock>,
    start: Instant,
    polls: AtomicU64,
    timers_made: AtomicU64,
    tasks: Census,
    timers: Census,
    stopped: CancelToken,
    signal_listeners: Mutex<Vec<(Signal, Sender<()>)>>,
}

impl Env {
    pub(crate) fn new(runtime: impl Runtime, clock: Option<VirtualClock>) -> Self {
        Self(Arc::new(Inner {
            start: runtime.now(),
            runtime: Box::new(runtime),
            clock,
            polls: AtomicU64::new(0),
            timers_made: AtomicU64::new(0),
            tasks: Census::new(),
            timers: Census::new(),
            stopped: CancelToken::new(),
            signal_listeners: Mutex::default(),
        }))
    }

    /// The runtime to build the code under test with. Its tasks and timers are counted.
    pub fn runtime(&self) -> impl Runtime + Clone + use<> {
        Observed(self.clone())
    }

    /// Virtual time since the test began.
    pub fn elapsed(&self) -> Duration {
        self.0.runtime.now() - self.0.start
    }

    /// Waits in virtual time, from now.
    pub fn sleep(&self, wait: Duration) -> BoxFuture {
        self.0.runtime.sleep_until(self.0.runtime.now() + wait)
    }

    /// Lets `wait` pass, and then all work that has become due.
    pub async fn advance(&self, wait: Duration) {
        self.sleep(wait).await;
        self.settle().await;
    }

    /// Moves the clock without yielding, as work that holds the thread would.
    pub fn burn(&self, wait: Duration) {
        match &self.0.clock {
            Some(clock) => clock.jump_to(clock.now() + wait),
            // `advance` moves the clock in its first poll, and only then yields.
            None => drop(future::block_on(future::poll_once(tokio::time::advance(wait)))),
        }
    }

    /// Lets the other tasks run until all of them wait. No time passes.
    pub async fn settle(&self) {
        let mut quiet_turns = 0;
        while quiet_turns < 3 {
            let polls = self.0.polls.load(SeqCst);
            future::yield_now().await;
            quiet_turns = if polls == self.0.polls.load(SeqCst) { quiet_turns + 1 } else { 0 };
        }
    }

    /// Starts a task of the test's own, which [`tasks`](Self::tasks) does not count.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Task<T> {
        let (sender, receiver) = channel::bounded(1);
        let cancelled = CancelToken::new();
        let work = async move {
            _ = sender.try_send(AssertUnwindSafe(work).catch_unwind().await);
        };
        self.spawn_until(&cancelled, work);
        Task { output: Box::pin(receiver), cancelled }
    }

    /// Tasks of the code under test that have not ended.
    pub fn tasks(&self) -> usize {
        self.0.tasks.alive()
    }

    /// Timers that the code under test holds.
    pub fn timers(&self) -> usize {
        self.0.timers.alive()
    }

    /// Timers that the code under test has made so far.
    pub fn timers_made(&self) -> u64 {
        self.0.timers_made.load(SeqCst)
    }

    /// Shuts down [`runtime`](Self::runtime): its tasks are dropped, now and when spawned later.
    /// The test's own tasks go on.
    pub async fn stop_runtime(&self) {
        self.0.stopped.cancel();
        self.settle().await;
    }

    /// Delivers a pretend signal to those who listen through [`runtime`](Self::runtime).
    pub fn raise(&self, signal: Signal) {
        let listeners = self.0.signal_listeners.lock().unwrap();
        for (_, listener) in listeners.iter().filter(|(heard, _)| *heard == signal) {
            _ = listener.try_send(());
        }
    }

    fn spawn_until(&self, end: &CancelToken, work: impl Future<Output = ()> + Send + 'static) {
        let (env, work) = (self.clone(), end.cancelled().or(work));
        self.0.runtime.spawn(Box::pin(async move {
            let mut work = pin!(work);
            poll_fn(|cx| {
                env.0.polls.fetch_add(1, SeqCst);
                work.as_mut().poll(cx)
            })
            .await;
        }));
    }
}

impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Env").field("elapsed", &self.elapsed()).finish_non_exhaustive()
    }
}

#[derive(Clone)]
struct Observed(Env);

impl Runtime for Observed {
    fn now(&self) -> Instant {
        self.0.0.runtime.now()
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture {
        let env = &self.0.0;
        env.timers_made.fetch_add(1, SeqCst);
        let (alive, sleep) = (env.timers.count(()), env.runtime.sleep_until(deadline));
        Box::pin(async move {
            sleep.await;
            drop(alive);
        })
    }

    fn spawn(&self, task: BoxFuture) {
        let env = &self.0;
        if !env.0.stopped.is_cancelled() {
            let alive = env.0.tasks.count(());
            env.spawn_until(&env.0.stopped, async move {
                task.await;
                drop(alive);
            });
        }
    }

    fn signal(&self, signal: Signal) -> io::Result<SignalStream> {
        let (sender, receiver) = channel::unbounded();
        self.0.0.signal_listeners.lock().unwrap().push((signal, sender));
        Ok(Box::pin(receiver))
    }
}

/// A task of [`Env::spawn`]. Awaiting it gives its output or resumes its panic; dropping it
/// lets it run on.
#[derive(Debug)]
pub struct Task<T> {
    output: Pin<Box<Receiver<std::thread::Result<T>>>>,
    cancelled: CancelToken,
}

impl<T> Task<T> {
    /// Whether the task has ended, and has not been awaited yet.
    pub fn is_finished(&self) -> bool {
        !self.output.is_empty()
    }

    /// Drops the task's future at its next turn, without polling it again.
    pub fn cancel(self) {
        self.cancelled.cancel();
    }
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        futures_lite::Stream::poll_next(self.output.as_mut(), cx).map(|output| {
            output.expect("the task was dropped").unwrap_or_else(|p| std::panic::resume_unwind(p))
        })
    }
}
