use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use flow_dedup::{Builder, Dedup, Error};
use flow_testkit::{Census, Env, WakeProbe};
use smol::channel::{self, Sender};

pub type Cache = Dedup<u64, u64, &'static str>;
pub type Loaded = Result<u64, &'static str>;
pub type Outcome = Result<u64, Error<&'static str>>;

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn builder<K, V>(env: &Env) -> Builder<K, V, &'static str> {
    Dedup::builder().runtime(env.runtime())
}

pub fn plain() -> Cache {
    Dedup::builder().build().unwrap()
}

pub fn failed(error: &'static str) -> Outcome {
    Err(Error::Failed(Arc::new(error)))
}

/// Calls with a loader that gives `value` at once.
pub async fn load(cache: &Cache, key: u64, value: u64) -> u64 {
    cache.call(&key, || async { Ok(value) }).await.unwrap()
}

/// A call that is polled by hand, and whose load ends when it is told to.
pub struct Caller {
    future: Pin<Box<dyn Future<Output = Outcome> + Send>>,
    answer: Sender<Loaded>,
    loads: Census,
    pub probe: Arc<WakeProbe>,
}

impl Caller {
    /// Begins a `call`, which must have to wait.
    #[track_caller]
    pub fn call(cache: &Cache, key: u64) -> Self {
        Self::begin(cache, key, false)
    }

    #[track_caller]
    pub fn force(cache: &Cache, key: u64) -> Self {
        Self::begin(cache, key, true)
    }

    #[track_caller]
    fn begin(cache: &Cache, key: u64, forces: bool) -> Self {
        let (answer, answered) = channel::bounded(1);
        let (cache, loads) = (cache.clone(), Census::new());
        let census = loads.clone();
        let loader = || async move {
            let _loading = census.count(());
            answered.recv().await.unwrap_or_else(|_| flow_testkit::expected_panic())
        };
        let future = Box::pin(async move {
            if forces { cache.force(&key, loader).await } else { cache.call(&key, loader).await }
        });
        let mut caller = Self { future, answer, loads, probe: Arc::default() };
        assert_eq!(caller.poll(), Poll::Pending);
        caller
    }

    /// Polls, and again if it only yielded.
    pub fn poll(&mut self) -> Poll<Outcome> {
        loop {
            self.probe.take_woken();
            let polled = self.probe.poll(&mut self.future);
            if polled.is_ready() || !self.probe.take_woken() {
                return polled;
            }
        }
    }

    pub fn is_loading(&self) -> bool {
        self.loads.alive() == 1
    }

    /// Ends its own load.
    #[track_caller]
    pub fn finish(self, loaded: Loaded) -> Outcome {
        assert!(self.is_loading(), "it does not lead");
        self.answer.try_send(loaded).unwrap();
        self.outcome()
    }

    /// Makes its own load panic, and checks that the panic reaches it.
    pub fn panic(mut self) {
        self.answer.close();
        assert!(panics(|| self.poll()));
    }

    /// It must have been woken, and be ready.
    #[track_caller]
    pub fn outcome(mut self) -> Outcome {
        assert!(self.probe.take_woken(), "it was not woken");
        let Poll::Ready(outcome) = self.poll() else { panic!("it is not ready") };
        outcome
    }

    /// It must have been woken, and start a load.
    #[track_caller]
    pub fn take_over(&mut self) {
        assert!(self.probe.take_woken(), "it was not woken");
        assert_eq!(self.poll(), Poll::Pending);
        assert!(self.is_loading(), "it did not take over");
    }
}

/// Whether `work` ends in `expected_panic`. Any other panic goes on.
pub fn panics<T>(work: impl FnOnce() -> T) -> bool {
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)) {
        Ok(_) => false,
        Err(panic) if panic.downcast_ref() == Some(&"an expected panic") => true,
        Err(panic) => std::panic::resume_unwind(panic),
    }
}

/// A key whose hash is its first field alone, to choose which keys collide and share a shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Colliding(pub u64, pub u64);

impl std::hash::Hash for Colliding {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}
