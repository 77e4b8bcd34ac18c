//! Ten minutes of mixed load with random cancellation, on tokio and smol side by side.

mod service;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use flow_experiments::Engine;
use flow_harness::{Census, Figure, Options, Rt, Suite, Unit, Value};
use futures_lite::future;

use self::service::Service;
use crate::{HEAP, RUNTIMES, count};

const CALLERS: usize = 24;
/// Each caller's pause between operations, which keeps the load to a small part of a core.
const PAUSE: Duration = Duration::from_millis(40);
const HEAP_SAMPLES: usize = 600;
/// Buffers reach their final size a little later in one run than in another. A leak of one byte an
/// operation is several times this.
const HEAP_SLACK: f64 = 64.0 * 1024.0;
/// How long background tasks get to end once the handles have gone.
const GRACE: Duration = Duration::from_secs(10);

pub fn rows(suite: &mut Suite) {
    suite.measure("mixed load with random cancellation", soak);
}

fn soak(options: &Options) -> Result<Vec<Figure>> {
    let time = Duration::from_secs(options.size(600, 10));
    let database = Engine::Sqlite.start(options).context("SQLite always starts")?.lasting(time);
    thread::scope(|scope| {
        let runs = RUNTIMES.map(|setup| {
            let database = &database;
            scope.spawn(move || database.run(setup, 1, |lab| run(lab, time)))
        });
        let mut heap = Vec::with_capacity(HEAP_SAMPLES);
        let started = Instant::now();
        while started.elapsed() < time && !runs.iter().any(|run| run.is_finished()) {
            heap.push(HEAP.current_usage() as f64);
            thread::sleep(time / HEAP_SAMPLES as u32);
        }
        let mut figures = Vec::new();
        for run in runs {
            figures.extend(run.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }

        // The first quarter is the warm-up.
        let quarter =
            |index| Value::of(heap.chunks(heap.len() / 4).nth(index).unwrap().iter().copied());
        let (early, late) = (quarter(1), quarter(3));
        ensure!(
            late.median <= early.median + HEAP_SLACK,
            "the heap grew from {} to {} B",
            early.median,
            late.median
        );
        figures.push(Figure::new("heap, second quarter", early, Unit::Bytes).on("both"));
        figures.push(Figure::new("heap, last quarter", late, Unit::Bytes).on("both"));
        Ok(figures)
    })
}

async fn run(lab: flow_experiments::Lab, time: Duration) -> Result<Vec<Figure>> {
    let census = Census::new(&lab.rt);
    let service = Service::start(&lab, &census)?;
    let end = Instant::now() + time;
    let callers = lab.rt.fan_out(CALLERS, |seed| {
        call(lab.rt.clone(), service.clone(), census.clone(), seed as u64, end)
    });
    let (mut finished, mut cancelled) = (0, 0);
    for counts in callers.await {
        let counts = counts?;
        (finished, cancelled) = (finished + counts.finished, cancelled + counts.cancelled);
    }
    let stored = service.finish().await?;

    let left =
        || [("tasks", census.tasks()), ("timers", census.timers()), ("wakers", census.wakers())];
    let is_clear = || left().iter().all(|&(_, count)| count == 0);
    future::or(lab.until(is_clear), lab.rt.sleep(GRACE)).await;
    ensure!(is_clear(), "left after the handles were dropped: {:?}", left());
    let figures = [
        count("operations finished", finished),
        count("operations cancelled", cancelled),
        count("counts stored, exact sums", stored),
        count("tasks, timers and wakers left", left().iter().map(|left| left.1).sum::<usize>()),
    ];
    Ok(figures.map(|figure| figure.on(lab.rt.setup())).into())
}

#[derive(Default)]
struct Counts {
    finished: u64,
    cancelled: u64,
}

/// Half of the operations race a timer, and are dropped wherever they are when it fires.
async fn call(rt: Rt, service: Service, census: Census, seed: u64, end: Instant) -> Result<Counts> {
    let (mut random, mut counts) = (fastrand::Rng::with_seed(seed), Counts::default());
    while Instant::now() < end {
        let patience = random.bool().then(|| Duration::from_micros(random.u64(0..5000)));
        let operation = async { Some(census.watch(service.operate(random.fork())).await) };
        let cancellation = async {
            match patience {
                Some(patience) => rt.sleep(patience).await,
                None => future::pending().await,
            }
            None
        };
        match future::or(operation, cancellation).await.transpose()? {
            Some(()) => counts.finished += 1,
            None => counts.cancelled += 1,
        }
        // Callers wake together, so that they meet at the limit, on a key and at the mark.
        let until_next = (end - Instant::now()).as_micros() % PAUSE.as_micros();
        rt.sleep(Duration::from_micros(until_next as u64)).await;
    }
    Ok(counts)
}
