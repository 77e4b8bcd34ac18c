//! A sink that the test controls, with a record of every call and hook.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use flow_batch::{Batch, BatchId, Batcher, Builder, Error, Metrics, Receipt, Retry};
use flow_testkit::{Env, Log, WakeProbe, expected_panic};
use smol::channel::{self, Sender};

pub const NEVER: Duration = Duration::MAX;

pub type Fault = &'static str;
/// The sink panics instead of failing with this.
pub const PANIC: Fault = "panic";

/// Its sink gives the number of the call, from zero.
pub type Subject<T = u32> = Batcher<T, usize, Fault>;

/// The ways into a batcher, which must behave alike while no two items are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    Plain,
    Weighed,
    Keyed,
}

impl Store {
    pub const ALL: [Self; 3] = [Self::Plain, Self::Weighed, Self::Keyed];

    pub fn select<T, R, E>(self, builder: Builder<T, R, E>) -> Builder<T, R, E>
    where
        T: std::hash::Hash + Eq + Send + Sync + 'static,
        R: Send + Sync + 'static,
        E: Debug + Send + Sync + 'static,
    {
        match self {
            Self::Plain => builder,
            Self::Weighed => builder.weigher(|_| 1),
            Self::Keyed => builder.last_write_wins_ref(|item| item),
        }
    }
}

/// As `on_every_runtime!`, and for each [`Store`].
macro_rules! on_every_store {
    ($(async fn $name:ident($env:ident, $store:ident) $body:block)*) => {$(
        async fn $name($env: flow_testkit::Env, $store: crate::support::Store) $body

        mod $name {
            use crate::support::Store;

            flow_testkit::on_every_runtime! {
                async fn plain(env) { super::$name(env, Store::Plain).await }
                async fn weighed(env) { super::$name(env, Store::Weighed).await }
                async fn keyed(env) { super::$name(env, Store::Keyed).await }
            }
        }
    )*};
}

#[derive(Clone, Debug)]
pub struct Call<T> {
    pub items: Vec<T>,
    pub id: BatchId,
    pub attempt: u32,
    pub at: Duration,
}

type Rule<T> = Box<dyn Fn(&Batch<T>) -> Option<Fault> + Send>;

struct Script<T> {
    is_stalled: bool,
    waiting: BTreeMap<usize, Sender<Result<(), Fault>>>,
    rule: Rule<T>,
}

#[derive(Clone)]
pub struct Rig<T = u32> {
    env: Env,
    script: Arc<Mutex<Script<T>>>,
    pub calls: Log<Call<T>>,
    pub written: Log<T>,
    pub dead: Log<(Vec<T>, Error<Fault>)>,
    pub shed: Log<T>,
}

impl<T: Clone + Send + Sync + 'static> Rig<T> {
    /// Its sink succeeds at once.
    pub fn new(env: &Env) -> Self {
        let script =
            Script { is_stalled: false, waiting: BTreeMap::new(), rule: Box::new(|_| None) };
        Self {
            env: env.clone(),
            script: Arc::new(Mutex::new(script)),
            calls: Log::new(),
            written: Log::new(),
            dead: Log::new(),
            shed: Log::new(),
        }
    }

    /// Its sink waits for [`answer`](Self::answer) or [`resume`](Self::resume).
    pub fn stalled(env: &Env) -> Self {
        let rig = Self::new(env);
        rig.script.lock().unwrap().is_stalled = true;
        rig
    }

    /// Its sink fails the batches for which `rule` gives a fault.
    pub fn failing(env: &Env, rule: impl Fn(&Batch<T>) -> Option<Fault> + Send + 'static) -> Self {
        let rig = Self::new(env);
        rig.script.lock().unwrap().rule = Box::new(rule);
        rig
    }

    /// With no hooks, and the default options.
    pub fn bare(&self) -> Builder<T, usize, Fault> {
        Batcher::builder_with(self.clone(), Self::sink).runtime(self.env.runtime())
    }

    /// With every hook recorded, and no retries.
    pub fn builder(&self) -> Builder<T, usize, Fault> {
        self.record(self.bare())
    }

    /// The same, with a result for each row of a call that succeeds.
    pub fn builder_each<R: Send + Sync + 'static>(
        &self,
        row: impl Fn(&T, &Batch<T>) -> Result<R, Fault> + Copy + Send + Sync + 'static,
    ) -> Builder<T, R, Fault> {
        let builder = Batcher::builder_each_with(self.clone(), move |rig, batch| async move {
            rig.sink(batch.clone()).await?;
            Ok(batch.iter().map(|item| row(item, &batch)).collect())
        });
        self.record(builder.runtime(self.env.runtime()))
    }

    fn record<R>(&self, builder: Builder<T, R, Fault>) -> Builder<T, R, Fault>
    where
        R: Send + Sync + 'static,
    {
        let Self { written, dead, shed, .. } = self.clone();
        builder
            .retry(Retry::none())
            .on_flush(move |items, _| items.iter().for_each(|item| written.push(item.clone())))
            .on_dead_letter(move |items, error| dead.push((items.to_vec(), error.clone())))
            .on_drop(move |item| shed.push(item))
    }

    async fn sink(self, batch: Batch<T>) -> Result<usize, Fault> {
        let (number, at) = (self.calls.len(), self.env.elapsed());
        let (items, id, attempt) = (batch.to_vec(), batch.id(), batch.attempt());
        self.calls.push(Call { items, id, attempt, at });
        let (sender, answer) = channel::bounded(1);
        {
            let mut script = self.script.lock().unwrap();
            match script.is_stalled {
                true => _ = script.waiting.insert(number, sender),
                false => sender.try_send((script.rule)(&batch).map_or(Ok(()), Err)).unwrap(),
            }
        }
        match answer.recv().await.unwrap() {
            Err(PANIC) => expected_panic(),
            answer => answer.map(|()| number),
        }
    }

    /// Ends one stalled call, and lets all that follows from it happen.
    pub async fn answer(&self, call: usize, answer: Result<(), Fault>) {
        self.env.settle().await;
        let waiting = self.script.lock().unwrap().waiting.remove(&call);
        waiting.expect("the call is waiting").try_send(answer).expect("the call is alive");
        self.env.settle().await;
    }

    /// Lets the stalled calls succeed, and stalls no more.
    pub async fn resume(&self) {
        let waiting = {
            let mut script = self.script.lock().unwrap();
            script.is_stalled = false;
            std::mem::take(&mut script.waiting)
        };
        waiting.into_values().for_each(|call| _ = call.try_send(Ok(())));
        self.env.settle().await;
    }

    /// The stalled calls whose futures have not been dropped.
    pub fn calls_alive(&self) -> usize {
        self.script.lock().unwrap().waiting.values().filter(|call| !call.is_closed()).count()
    }

    pub fn batches(&self) -> Vec<Vec<T>> {
        self.calls.all().into_iter().map(|call| call.items).collect()
    }

    /// When each call began, in milliseconds.
    pub fn times(&self) -> Vec<u128> {
        self.calls.all().iter().map(|call| call.at.as_millis()).collect()
    }
}

impl Rig {
    pub fn on(&self, store: Store) -> Builder<u32, usize, Fault> {
        store.select(self.builder())
    }
}

pub fn failed(fault: Fault) -> Error<Fault> {
    Error::Failed(Arc::new(fault))
}

/// Adds items that must find room, without yielding.
#[track_caller]
pub fn put<T, R, E>(
    batcher: &Batcher<T, R, E>,
    items: impl IntoIterator<Item = T>,
) -> Vec<Receipt<R, E>>
where
    T: Send + Sync + 'static,
    R: Send + Sync + 'static,
    E: Debug + Send + Sync + 'static,
{
    items.into_iter().map(|item| batcher.try_submit(item).unwrap()).collect()
}

pub async fn outcomes<R: Clone, E>(receipts: Vec<Receipt<R, E>>) -> Vec<Result<R, Error<E>>> {
    let mut outcomes = Vec::new();
    for receipt in receipts {
        outcomes.push(receipt.await);
    }
    outcomes
}

/// Checks that the ledger balances, and gives `[written, coalesced, dropped, dead, pending]`.
#[track_caller]
pub fn ledger(metrics: Metrics) -> [u64; 5] {
    let Metrics { written, coalesced, dropped, dead_lettered, pending, .. } = metrics;
    let entries = [written, coalesced, dropped, dead_lettered, pending];
    assert_eq!(metrics.adds, entries.iter().sum::<u64>(), "{metrics:?}");
    entries
}

/// A future that is polled by hand, and only when it has been woken.
pub struct Polled<'a, T> {
    future: Pin<Box<dyn Future<Output = T> + 'a>>,
    pub probe: WakeProbe,
}

impl<'a, T> Polled<'a, T> {
    /// Polls `future` until it waits, which it must.
    #[track_caller]
    pub fn waiting(future: impl Future<Output = T> + 'a) -> Self {
        let mut polled = Self::new(future);
        assert!(polled.output().is_none(), "the future did not wait");
        polled
    }

    pub fn new(future: impl Future<Output = T> + 'a) -> Self {
        let probe = WakeProbe::new();
        probe.waker().wake();
        Self { future: Box::pin(future), probe }
    }

    pub fn output(&mut self) -> Option<T> {
        while self.probe.take_woken() {
            if let Poll::Ready(output) = self.probe.poll(&mut self.future) {
                return Some(output);
            }
        }
        None
    }

    /// Drops the future, which must leave no waker behind.
    #[track_caller]
    pub fn cancel(self) {
        drop(self.future);
        assert_eq!(self.probe.wakers_held(), 0, "a waker was left behind");
    }
}
