//! Services that write counts as fast as they can, until SIGTERM.

use std::future::pending;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use flow_batch::{Batch, Batcher, Builder, Retry, ShutdownError, Signal};
use flow_experiments::{Count, Counters, Lab, Location, Sums, merged};
use flow_harness::{Figure, Options};
use futures_lite::future::zip;
use rustix::process::Signal as Os;
use serde::{Deserialize, Serialize};

use crate::child::{Child, Role, report};
use crate::{FLUSHES, KEYS, count};

const PRODUCERS: usize = 4;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Service {
    seed: u64,
    /// It reports [`Report::Loaded`] after this many writes, and goes on writing.
    writes: i64,
    /// From then on its sink hangs, and it reports only once every flush slot has.
    stalls: bool,
    /// It merges, and commits in small groups, so that its transactions overlap with another's.
    contends: bool,
}

#[derive(Serialize, Deserialize)]
enum Report {
    Loaded,
    /// Every producer has been refused.
    Draining,
    Ended(Ending),
}

#[derive(Serialize, Deserialize)]
struct Ending {
    accepted: Sums,
    /// What the dead-letter hook was given.
    handed_back: Sums,
    /// The count in the error of `close_on_signals`.
    unwritten: u64,
}

/// Every accepted write is stored.
pub async fn one_signal(lab: Lab, options: Options) -> Result<Vec<Figure>> {
    let service = Service { writes: options.size(1_500_000, 30_000), ..Service::default() };
    let child = service.start(&lab)?;
    let accepted = drain(loaded(child).await?).await?;
    accepted.check(&lab.store).await?;
    Ok(vec![count("accepted, all stored", accepted.total())])
}

/// A second signal ends a drain that never would, and what is left is reported exactly.
pub async fn two_signals(lab: Lab, options: Options) -> Result<Vec<Figure>> {
    let writes = options.size(1_500_000, 30_000);
    let child = Service { writes, stalls: true, ..Service::default() }.start(&lab)?;
    let mut child = loaded(child).await?;
    child.signal(Os::TERM)?;
    child.until(|report| matches!(report, Report::Draining).then_some(())).await?;
    let Ending { accepted, handed_back, unwritten } = terminate(child).await?;
    let left = handed_back.total();
    ensure!(unwritten > 0, "the drain was cut short, but `close_on_signals` reported nothing left");
    ensure!(left as u64 == unwritten, "{unwritten} were reported, but the hook was given {left}");
    let stored = accepted.minus(&handed_back);
    stored.check(&lab.store).await?;
    Ok(vec![count("stored", stored.total()), count("reported and handed back", left)])
}

/// Neither deadlocks, and the sums are exact.
pub async fn two_processes(lab: Lab, options: Options) -> Result<Vec<Figure>> {
    let writes = options.size(100_000, 2000);
    let start = |seed| Service { seed, writes, contends: true, stalls: false }.start(&lab);
    let (first, second) = zip(loaded(start(1)?), loaded(start(2)?)).await;
    let (first, second) = zip(drain(first?), drain(second?)).await;
    let accepted = Sums::from_iter([first?, second?]);
    accepted.check(&lab.store).await?;
    Ok(vec![count("accepted, all stored", accepted.total())])
}

async fn loaded(mut child: Child<Report>) -> Result<Child<Report>> {
    child.until(|report| matches!(report, Report::Loaded).then_some(())).await?;
    Ok(child)
}

async fn terminate(mut child: Child<Report>) -> Result<Ending> {
    child.signal(Os::TERM)?;
    let ended = |report| if let Report::Ended(ending) = report { Some(ending) } else { None };
    let ending = child.until(ended).await?;
    child.succeed().await?;
    Ok(ending)
}

/// Ends a service that should lose nothing, and gives what it accepted.
async fn drain(child: Child<Report>) -> Result<Sums> {
    let Ending { accepted, handed_back, unwritten } = terminate(child).await?;
    let failed = handed_back.total();
    ensure!(unwritten == 0 && failed == 0, "{failed} writes failed, and {unwritten} were left");
    Ok(accepted)
}

/// What a service's producers, sink and hook share.
#[derive(Default)]
struct Books {
    accepted: AtomicI64,
    stalled: AtomicUsize,
    handed_back: Mutex<Sums>,
}

impl Service {
    fn start(self, lab: &Lab) -> Result<Child<Report>> {
        Child::start(lab, Role::Service(self))
    }

    /// The child's side.
    pub async fn run(self, lab: Lab) -> Result<()> {
        let books = Arc::new(Books::default());
        let batcher = self.batcher(&lab, books.clone())?;
        // With no deadline, only a second signal can end a stalled drain.
        let closed = batcher.close_on_signals([Signal::Terminate], Duration::MAX);
        let producers = lab
            .rt
            .fan_out(PRODUCERS, |index| self.produce(batcher.clone(), index as u64, books.clone()));
        let refused = async {
            let accepted = Sums::from_iter(producers.await);
            report(Report::Draining);
            accepted
        };
        let (closed, accepted) = zip(closed, refused).await;
        let unwritten = match closed {
            Ok(()) => 0,
            Err(ShutdownError::Unwritten(unwritten)) => unwritten.count(),
            Err(other) => return Err(other.into()),
        };
        let metrics = batcher.metrics();
        ensure!(metrics.adds == accepted.total() as u64 && metrics.pending == 0, "{metrics:?}");
        let handed_back = books.handed_back.lock().unwrap().clone();
        report(Report::Ended(Ending { accepted, handed_back, unwritten }));
        Ok(())
    }

    fn batcher(self, lab: &Lab, books: Arc<Books>) -> Result<Counters> {
        let state = (lab.store.clone(), books.clone());
        let builder =
            Batcher::builder_with(state, move |(store, books), batch: Batch<Count>| async move {
                if self.stalls && books.accepted.load(SeqCst) >= self.writes {
                    // Once every slot is here, no write is under way that could still commit.
                    if books.stalled.fetch_add(1, SeqCst) + 1 == FLUSHES {
                        report(Report::Loaded);
                    }
                    pending::<()>().await;
                }
                store.add_counts(batch.id().as_u128(), &batch).await
            });
        let mut builder = lab.rt.configure(builder, Builder::runtime);
        if self.contends {
            builder = merged(builder).flush_age(Duration::ZERO).max_buffer(50);
            // PostgreSQL ends a deadlock with an error, which a retry would hide. SQLite cannot
            // deadlock, but may refuse a writer that has waited long for the other.
            builder = builder.retry(match lab.location {
                Location::Postgres { .. } => Retry::none(),
                Location::Sqlite(_) => Retry::fixed(20, Duration::from_millis(10)),
            });
        }
        let builder = builder.on_dead_letter(move |batch, error| {
            if !self.stalls {
                eprintln!("a batch failed: {error}");
            }
            batch.iter().for_each(|&count| books.handed_back.lock().unwrap().add(count));
        });
        Ok(builder.build()?)
    }

    async fn produce(self, batcher: Counters, index: u64, books: Arc<Books>) -> Sums {
        let mut random = fastrand::Rng::with_seed(self.seed * PRODUCERS as u64 + index);
        let mut sums = Sums::zeroes(KEYS);
        loop {
            let count = (random.i64(0..KEYS), 1);
            if batcher.enqueue(count).await.is_err() {
                return sums;
            }
            sums.add(count);
            if books.accepted.fetch_add(1, SeqCst) + 1 == self.writes && !self.stalls {
                report(Report::Loaded);
            }
        }
    }
}
