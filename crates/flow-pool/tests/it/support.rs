//! Scripted tasks, and one way to run them through any entry point.

use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;

use flow_pool::{Builder, Error, Pool, Verdict};
use flow_testkit::{Census, Env, Log, expected_panic, ms};
use futures_lite::{FutureExt, StreamExt, future, stream};

pub type Boxed<T> = Pin<Box<dyn Future<Output = T> + Send>>;
pub type Outcome = Result<Vec<usize>, Error<Fault>>;

pub fn builder(env: &Env) -> Builder {
    Pool::builder().runtime(env.runtime())
}

pub fn pool(env: &Env, limit: usize) -> Pool {
    builder(env).limit(limit).build().unwrap()
}

pub fn now(env: &Env) -> u64 {
    env.elapsed().as_millis() as u64
}

pub async fn ok<T>(value: T) -> Result<T, Fault> {
    Ok(value)
}

/// Gives `None` if `future` panics.
pub async fn survive<T>(future: impl Future<Output = T>) -> Option<T> {
    AssertUnwindSafe(future).catch_unwind().await.ok()
}

/// Every run's `retry_if` does as the fault says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Passing,
    RetryAfter(u64),
    Fatal,
}

impl Fault {
    pub fn verdict(&self) -> Verdict {
        match *self {
            Self::Passing => Verdict::Retry,
            Self::RetryAfter(delay) => Verdict::RetryAfter(ms(delay)),
            Self::Fatal => Verdict::Stop,
        }
    }
}

pub fn failed(index: usize, attempts: u32, error: Fault) -> Outcome {
    Err(Error::Failed { index, attempts, error })
}

/// What one attempt does.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub yields: u32,
    pub takes: u64,
    pub end: End,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Succeed,
    Fail(Fault),
    Panic,
}

pub const fn takes(takes: u64) -> Step {
    Step { yields: 0, takes, end: End::Succeed }
}

pub const fn fails(takes: u64, fault: Fault) -> Step {
    Step { yields: 0, takes, end: End::Fail(fault) }
}

pub const HANGS: Step = takes(1_000_000);

/// Tasks that follow a script, give their own index, and record what happens to them.
#[derive(Clone)]
pub struct Tasks {
    env: Env,
    script: Arc<dyn Fn(usize, usize) -> Step + Send + Sync>,
    /// The index and time of each attempt's beginning.
    pub begun: Log<(usize, u64)>,
    pub attempts: Census,
    pub pulled: Log<usize>,
}

impl Tasks {
    /// `script` is given the task's index and the attempt's number, from 1.
    pub fn new(env: &Env, script: impl Fn(usize, usize) -> Step + Send + Sync + 'static) -> Self {
        let (begun, attempts, pulled) = Default::default();
        Self { env: env.clone(), script: Arc::new(script), begun, attempts, pulled }
    }

    pub fn taking(env: &Env, time: u64) -> Self {
        Self::new(env, move |_, _| takes(time))
    }

    /// When each attempt of a task began.
    pub fn times(&self, index: usize) -> Vec<u64> {
        self.begun.all().iter().filter(|begun| begun.0 == index).map(|begun| begun.1).collect()
    }

    /// Like any future, it does nothing until it is polled.
    pub fn attempt(&self, index: usize) -> Boxed<Result<usize, Fault>> {
        let this = self.clone();
        Box::pin(async move {
            let _alive = this.attempts.count(());
            this.begun.push((index, now(&this.env)));
            let step = (this.script)(index, this.times(index).len());
            for _ in 0..step.yields {
                future::yield_now().await;
            }
            if step.takes > 0 {
                this.env.sleep(ms(step.takes)).await;
            }
            match step.end {
                End::Succeed => Ok(index),
                End::Fail(fault) => Err(fault),
                End::Panic => expected_panic(),
            }
        })
    }

    pub fn indexes(&self, count: usize) -> impl Iterator<Item = usize> + Send + use<> {
        let pulled = self.pulled.clone();
        (0..count).inspect(move |&index| pulled.push(index))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Entry {
    Run,
    Map,
    RunOnce,
    Spawned,
    Stream,
    Call,
    CallOnce,
}

impl Entry {
    pub const ALL: [Self; 7] = {
        use Entry::*;
        [Run, Map, RunOnce, Spawned, Stream, Call, CallOnce]
    };
    /// Those that take many tasks and give a `Vec`.
    pub const RUNS: [Self; 4] = [Self::Run, Self::Map, Self::RunOnce, Self::Spawned];
    pub const RETRYING: [Self; 5] = [Self::Run, Self::Map, Self::Spawned, Self::Stream, Self::Call];

    pub fn is_call(self) -> bool {
        matches!(self, Self::Call | Self::CallOnce)
    }

    /// Runs tasks `0..count`; a call runs only task 0. A stream is read to its end, and gives its
    /// lowest error if it has any.
    ///
    /// The result holds the pool's own future even once that has ended, as `select!` would.
    pub fn start(self, pool: &Pool, tasks: &Tasks, count: usize) -> Boxed<Outcome> {
        let (indexes, tasks) = (tasks.indexes(count), tasks.clone());
        let attempt = move |index| tasks.attempt(index);
        let closure = {
            let attempt = attempt.clone();
            move |index| {
                let attempt = attempt.clone();
                move || attempt(index)
            }
        };
        match self {
            Self::Run => Box::pin(pool.run(indexes.map(closure)).retry_if(Fault::verdict)),
            Self::Map => Box::pin(pool.map(indexes, attempt).retry_if(Fault::verdict)),
            Self::RunOnce => Box::pin(pool.run_once(indexes.map(attempt))),
            Self::Spawned => {
                Box::pin(pool.run_spawned(indexes.map(closure)).retry_if(Fault::verdict))
            }
            Self::Call => as_run(pool.call(closure(0)).retry_if(Fault::verdict)),
            Self::CallOnce => as_run(pool.call_once(attempt(0))),
            Self::Stream => {
                let stream = pool.stream(stream::iter(indexes), attempt);
                let (mut stream, mut results) = (stream.retry_if(Fault::verdict), Vec::new());
                Box::pin(future::poll_fn(move |cx| {
                    while let Some(result) = std::task::ready!(stream.poll_next(cx)) {
                        results.push(result);
                    }
                    results.sort_by_key(|(index, _)| *index);
                    results.drain(..).map(|(_, result)| result).collect::<Outcome>().into()
                }))
            }
        }
    }
}

fn as_run(
    call: impl Future<Output = Result<usize, Error<Fault>>> + Send + 'static,
) -> Boxed<Outcome> {
    let mut call = Box::pin(call);
    Box::pin(future::poll_fn(move |cx| call.as_mut().poll(cx).map_ok(|value| vec![value])))
}

/// Runs a test for each entry point on each runtime, every time with a fresh clock.
macro_rules! through {
    ($entries:expr; $(async fn $name:ident($env:ident, $entry:ident) $body:block)*) => {$(
        #[test]
        fn $name() {
            use flow_testkit::Flavor;
            for flavor in [Flavor::Tokio, Flavor::Smol, Flavor::Custom] {
                for $entry in $entries {
                    println!("{:?} on {flavor:?}", $entry);
                    flavor.run(|$env| async move { $body });
                }
            }
        }
    )*};
}
pub(crate) use through;

/// Fails unless the pool is idle, all its slots can be used, and it has left nothing behind.
pub async fn assert_clean(env: &Env, pool: &Pool, limit: usize) {
    env.settle().await;
    assert_eq!((pool.running(), env.tasks(), env.timers()), (0, 0, 0));
    pool.idle().await;
    let tasks = Tasks::new(env, |_, _| Step { yields: 1, ..takes(0) });
    match Entry::Map.start(pool, &tasks, limit + 1).await {
        Err(Error::Cancelled) => {}
        outcome => assert_eq!((outcome.unwrap().len(), tasks.attempts.peak()), (limit + 1, limit)),
    }
}
