//! One face for tokio and smol, so that a workload is written and compiled once.

use std::fmt;
use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::thread;
use std::time::Duration;

use flow_core::{Runtime, Smol, Tokio};

/// Tokio's current-thread runtime.
pub const TOKIO_1: Setup = Setup { flavor: Flavor::Tokio, threads: 1 };
/// Tokio with two workers.
pub const TOKIO_2: Setup = Setup { flavor: Flavor::Tokio, threads: 2 };
/// Tokio with eight workers, which a small machine has to preempt.
pub const TOKIO_8: Setup = Setup { flavor: Flavor::Tokio, threads: 8 };
/// A smol executor on one thread.
pub const SMOL_1: Setup = Setup { flavor: Flavor::Smol, threads: 1 };
/// A smol executor on two threads.
pub const SMOL_2: Setup = Setup { flavor: Flavor::Smol, threads: 2 };
/// A smol executor on eight threads, which a small machine has to preempt.
pub const SMOL_8: Setup = Setup { flavor: Flavor::Smol, threads: 8 };

/// Whose executor runs a workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Flavor {
    /// tokio
    Tokio,
    /// smol
    Smol,
}

/// An executor and its number of threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Setup {
    /// Whose executor it is.
    pub flavor: Flavor,
    /// How many threads poll its tasks.
    pub threads: usize,
}

impl Setup {
    /// Starts the executor, which runs until it is dropped.
    pub fn start(self) -> Executor {
        let (spawner, threads) = match self.flavor {
            Flavor::Tokio => start_tokio(self.threads),
            Flavor::Smol => start_smol(self.threads),
        };
        Executor { rt: Rt { setup: self, spawner }, threads }
    }

    /// Runs one task on an executor of its own.
    pub fn run<F>(self, task: impl FnOnce(Rt) -> F) -> F::Output
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let executor = self.start();
        executor.run(task(executor.rt()))
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.flavor {
            Flavor::Tokio => write!(f, "tokio {}", self.threads),
            Flavor::Smol => write!(f, "smol {}", self.threads),
        }
    }
}

fn start_tokio(threads: usize) -> (Spawner, Threads) {
    let runtime = match threads {
        1 => tokio::runtime::Builder::new_current_thread().enable_all().build(),
        _ => {
            tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()
        }
    };
    let runtime = runtime.expect("tokio starts");
    (Spawner::Tokio(runtime.handle().clone()), Threads::Tokio(runtime))
}

fn start_smol(threads: usize) -> (Spawner, Threads) {
    let executor = Arc::new(smol::Executor::new());
    let (_stop, stopped) = smol::channel::bounded(1);
    // The thread that calls `Executor::run` is the first.
    for _ in 1..threads {
        let (executor, stopped) = (executor.clone(), stopped.clone());
        thread::spawn(move || smol::block_on(executor.run(stopped.recv())));
    }
    (Spawner::Smol(executor.clone()), Threads::Smol { executor, _stop })
}

/// A running [`Setup`].
#[derive(Debug)]
pub struct Executor {
    rt: Rt,
    threads: Threads,
}

#[derive(Debug)]
enum Threads {
    Tokio(tokio::runtime::Runtime),
    Smol { executor: Arc<smol::Executor<'static>>, _stop: smol::channel::Sender<()> },
}

impl Executor {
    /// A handle for its tasks.
    pub fn rt(&self) -> Rt {
        self.rt.clone()
    }

    /// Runs `task` as a spawned task, as a service's handlers are, and waits for it.
    pub fn run<F>(&self, task: F) -> F::Output
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let task = self.rt.spawn(task);
        match &self.threads {
            Threads::Tokio(runtime) => runtime.block_on(task),
            Threads::Smol { executor, .. } => smol::block_on(executor.run(task)),
        }
    }
}

/// A handle to the executor that a workload runs on.
#[derive(Clone, Debug)]
pub struct Rt {
    setup: Setup,
    spawner: Spawner,
}

#[derive(Clone, Debug)]
enum Spawner {
    Tokio(tokio::runtime::Handle),
    Smol(Arc<smol::Executor<'static>>),
}

impl Rt {
    /// Which executor this is.
    pub fn setup(&self) -> Setup {
        self.setup
    }

    /// How many threads poll its tasks.
    pub fn threads(&self) -> usize {
        self.setup.threads
    }

    /// Points one of flow's builders at this executor, as a user would: tokio is left for
    /// `build` to find, and a smol executor is passed in.
    ///
    /// Call it as `cx.configure(Pool::builder(), |builder, smol| builder.runtime(smol))`.
    pub fn configure<B>(&self, builder: B, set_runtime: impl FnOnce(B, Smol) -> B) -> B {
        match &self.spawner {
            Spawner::Tokio(_) => builder,
            Spawner::Smol(executor) => set_runtime(builder, Smol::from(executor.clone())),
        }
    }

    /// This executor as flow sees it, for a workload that wraps it.
    pub fn runtime(&self) -> Arc<dyn Runtime> {
        match &self.spawner {
            Spawner::Tokio(handle) => Arc::new(Tokio::from(handle.clone())),
            Spawner::Smol(executor) => Arc::new(Smol::from(executor.clone())),
        }
    }

    /// Spawns a task, which the caller should await.
    pub fn spawn<F>(&self, task: F) -> Task<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        match &self.spawner {
            Spawner::Tokio(handle) => Task::Tokio(handle.spawn(task)),
            Spawner::Smol(executor) => Task::Smol(executor.spawn(task)),
        }
    }

    /// Spawns `task(0)` to `task(count - 1)` at once. The future gives their results in order.
    pub fn fan_out<F, M>(
        &self,
        count: usize,
        task: M,
    ) -> impl Future<Output = Vec<F::Output>> + Send + use<F, M>
    where
        M: FnMut(usize) -> F,
        F: Future<Output: Send> + Send + 'static,
    {
        let tasks: Vec<_> = (0..count).map(task).map(|task| self.spawn(task)).collect();
        async move {
            let mut results = Vec::with_capacity(count);
            for task in tasks {
                results.push(task.await);
            }
            results
        }
    }

    /// The executor's own yield. Tokio's also lets its timers and sockets run.
    pub async fn yield_now(&self) {
        match self.setup.flavor {
            Flavor::Tokio => tokio::task::yield_now().await,
            Flavor::Smol => smol::future::yield_now().await,
        }
    }

    /// The executor's own sleep.
    pub async fn sleep(&self, duration: Duration) {
        match self.setup.flavor {
            Flavor::Tokio => tokio::time::sleep(duration).await,
            Flavor::Smol => _ = smol::Timer::after(duration).await,
        }
    }
}

/// A spawned task. Awaiting it resumes its panic.
#[derive(Debug)]
#[must_use = "smol cancels a task that is dropped, and tokio does not"]
pub enum Task<T> {
    /// On tokio.
    Tokio(tokio::task::JoinHandle<T>),
    /// On smol.
    Smol(smol::Task<T>),
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        match self.get_mut() {
            Task::Tokio(task) => Pin::new(task)
                .poll(cx)
                .map(|result| result.unwrap_or_else(|error| resume_unwind(error.into_panic()))),
            Task::Smol(task) => Pin::new(task).poll(cx),
        }
    }
}
