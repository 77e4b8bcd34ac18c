//! The `loss`, `flood` and `soak` groups: faults, and what the database holds after them.
//!
//! An experiment fails only on a wrong result. It waits for events rather than for times to pass,
//! so a busy machine makes it slower and changes nothing else.

mod burst;
mod child;
mod health;
mod herd;
mod kill;
mod outage;
mod proxy;
mod shutdown;
mod soak;

use anyhow::Result;
use flow_batch::Overflow;
use flow_experiments::Engine::{self, OwnPostgres, Postgres, Sqlite};
use flow_experiments::Lab;
use flow_harness::{Figure, Options, SMOL_2, Setup, Suite, TOKIO_2, Unit};
use peak_alloc::PeakAlloc;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const RUNTIMES: [Setup; 2] = [TOKIO_2, SMOL_2];
/// A batcher's default number of concurrent flushes, and so of connections.
const FLUSHES: usize = 5;
/// The keys that counts are spread over.
const KEYS: i64 = 1000;

fn main() -> Result<()> {
    child::run_if_child().unwrap_or_else(|| {
        flow_harness::main(&[("loss", loss), ("flood", flood), ("soak", soak::rows)])
    })
}

fn loss(suite: &mut Suite) {
    for engine in [Sqlite, Postgres] {
        experiment(suite, engine, "SIGTERM", shutdown::one_signal);
        experiment(suite, engine, "second signal", shutdown::two_signals);
        experiment(suite, engine, "SIGKILL", kill::kill);
        experiment(suite, engine, "two processes", shutdown::two_processes);
        experiment(suite, engine, "health", health::windows);
    }
    experiment(suite, OwnPostgres, "server restart", outage::restart);
    experiment(suite, OwnPostgres, "lost replies", outage::lost_replies);
}

fn flood(suite: &mut Suite) {
    for engine in [Sqlite, Postgres] {
        for overflow in [Overflow::Wait, Overflow::DropOldest, Overflow::DropNewest] {
            let bursts = move |lab, options| burst::bursts(lab, options, overflow);
            experiment(suite, engine, &format!("bursts, {overflow:?}"), bursts);
        }
        experiment(suite, engine, "one missing key", herd::herd);
    }
}

/// Adds a row that runs `run` on each runtime, and puts `name` before the names of its figures.
fn experiment<F>(
    suite: &mut Suite,
    engine: Engine,
    name: &str,
    run: impl Fn(Lab, Options) -> F + Copy + 'static,
) where
    F: Future<Output = Result<Vec<Figure>>> + Send + 'static,
{
    for setup in RUNTIMES {
        let (name, on) = (name.to_owned(), format!("{engine}, {setup}"));
        suite.measure(format!("{name} on {on}"), move |options| {
            let Some(database) = engine.start(options) else { return Ok(Vec::new()) };
            let figures = database.run(setup, FLUSHES, |lab| run(lab, options.clone()))?;
            let label = |it: Figure| Figure { name: format!("{name}: {}", it.name), ..it }.on(&on);
            Ok(figures.into_iter().map(label).collect())
        });
    }
}

/// A figure that says how much an experiment did.
fn count(name: &str, count: impl TryInto<u32>) -> Figure {
    Figure::new(name, f64::from(count.try_into().unwrap_or(u32::MAX)), Unit::Count)
}
