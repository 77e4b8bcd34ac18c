//! The ways to get a count into the database.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use flow_batch::{Batch, Batcher, Builder};
use flow_demo::store::Store;
use flow_experiments::{Count, Counters, Lab, merged};
use foldhash::HashMap;
use tokio::sync::{mpsc, oneshot};

/// Flow's defaults, which the hand-written batcher gets too.
const BATCH: usize = 1000;
pub const DEFAULT_FLUSHES: usize = 5;
pub const DEFAULT_WINDOW: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    /// One query a write, and a connection a caller.
    Direct { connections: usize },
    /// A channel into one task, which merges whatever has arrived, writes it, and answers. If it
    /// `yields` then, the callers that it has answered are back in time for the next batch.
    HandWritten { yields: bool },
    /// Flow, merging. A zero window is group commit.
    Flow { window: Duration, flushes: usize },
}

impl Method {
    pub fn connections(self) -> usize {
        match self {
            Self::Direct { connections } => connections,
            Self::HandWritten { .. } => 1,
            Self::Flow { flushes, .. } => flushes,
        }
    }
}

type Request = (Count, oneshot::Sender<Result<(), Arc<anyhow::Error>>>);

/// A [`Method`] at work.
#[derive(Clone)]
pub struct Writer {
    path: Path,
    rows: Arc<AtomicU64>,
    slowest_micros: Arc<AtomicU64>,
}

#[derive(Clone)]
enum Path {
    Direct(Store),
    HandWritten(mpsc::Sender<Request>),
    Flow(Counters),
}

impl Writer {
    pub fn start(lab: &Lab, method: Method) -> Result<Self> {
        let rows = Arc::new(AtomicU64::new(0));
        let written = rows.clone();
        let slowest_micros = Arc::new(AtomicU64::new(0));
        let path = match method {
            Method::Direct { .. } => Path::Direct(lab.store.clone()),
            Method::HandWritten { yields } => {
                let (sender, receiver) = mpsc::channel(BATCH);
                let task = group_commit(lab.clone(), receiver, written, yields);
                lab.rt.runtime().spawn(Box::pin(task));
                Path::HandWritten(sender)
            }
            Method::Flow { window, flushes } => Path::Flow(
                merged(timed_sink(lab, slowest_micros.clone()))
                    .flush_age(window)
                    .max_concurrent_flushes(flushes)
                    .on_flush(move |rows, ()| _ = written.fetch_add(rows.len() as u64, Relaxed))
                    .build()?,
            ),
        };
        Ok(Self { path, rows, slowest_micros })
    }

    /// Returns once `count` is committed.
    pub async fn write(&self, count: Count) -> Result<()> {
        match &self.path {
            Path::Direct(store) => {
                store.add_count(count.0, count.1).await?;
                self.rows.fetch_add(1, Relaxed);
            }
            Path::HandWritten(requests) => {
                let (reply, result) = oneshot::channel();
                requests.send((count, reply)).await?;
                result.await?.map_err(|error| anyhow!(error))?;
            }
            Path::Flow(batcher) => batcher.add(count).await?,
        }
        Ok(())
    }

    pub fn batcher(&self) -> Option<&Counters> {
        match &self.path {
            Path::Flow(batcher) => Some(batcher),
            _ => None,
        }
    }

    /// How many rows have been upserted.
    pub fn rows(&self) -> u64 {
        self.rows.load(Relaxed)
    }

    /// The longest call of flow's sink, which tells a stall of the database from one of flow.
    pub fn slowest_query(&self) -> Duration {
        Duration::from_micros(self.slowest_micros.load(Relaxed))
    }
}

fn timed_sink(lab: &Lab, slowest_micros: Arc<AtomicU64>) -> Builder<Count, (), anyhow::Error> {
    let state = (lab.store.clone(), slowest_micros);
    let builder = Batcher::builder_with(state, async |(store, slowest), batch: Batch<Count>| {
        let started = Instant::now();
        let result = store.add_counts(batch.id().as_u128(), &batch).await;
        slowest.fetch_max(started.elapsed().as_micros() as u64, Relaxed);
        result
    });
    lab.rt.configure(builder, Builder::runtime)
}

async fn group_commit(
    lab: Lab,
    mut requests: mpsc::Receiver<Request>,
    written: Arc<AtomicU64>,
    yields: bool,
) {
    let (mut arrived, mut sums, mut rows) = (Vec::new(), HashMap::default(), Vec::new());
    while requests.recv_many(&mut arrived, BATCH).await > 0 {
        arrived.iter().for_each(|&((key, amount), _)| *sums.entry(key).or_default() += amount);
        rows.extend(sums.drain());
        let result = lab.store.add_counts(fastrand::u128(..), &rows).await.map_err(Arc::new);
        written.fetch_add(rows.len() as u64, Relaxed);
        rows.clear();
        arrived.drain(..).for_each(|(_, reply)| _ = reply.send(result.clone()));
        if yields {
            lab.rt.yield_now().await;
        }
    }
}
