//! The two loads: callers who await each write, and a steady stream that awaits none.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use flow_experiments::{Database, Lab, Sums};
use flow_harness::Setup;
use futures_lite::future;

use crate::writer::{Method, Writer};

pub const CALLERS: usize = 100;
const STREAM_RATE: f64 = 100_000.0;
/// How often the stream writes what is due, and `health` is read.
const TICK: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Callers {
    /// [`CALLERS`] tasks, which each await one write after another.
    Awaiting,
    /// One task, which enqueues [`STREAM_RATE`] writes a second.
    Streaming,
}

#[derive(Clone, Copy)]
pub struct Load {
    pub setup: Setup,
    pub callers: Callers,
    /// Each write goes to one of these, uniformly at random.
    pub keys: i64,
    pub time: Duration,
}

/// One run, whose sums the database has been found to hold exactly.
pub struct Outcome {
    pub writes_per_second: f64,
    pub queries_per_second: f64,
    pub writes_per_query: f64,
    pub rows_per_query: f64,
    pub percent_rows_saved: f64,
    /// From the call to the commit, in milliseconds, as is the rest.
    pub p50: f64,
    pub p99: f64,
    /// The greatest `oldest_pending_age`, if it was watched.
    pub loss_window: f64,
    /// Of flow's alone.
    pub slowest_query: f64,
}

impl Load {
    pub fn run(self, database: &Database, method: Method) -> Result<Outcome> {
        database.run(self.setup, method.connections(), |lab| self.measure(lab, method, false))
    }

    /// Also reads `health` every millisecond.
    pub fn watch(self, database: &Database, method: Method) -> Result<Outcome> {
        database.run(self.setup, method.connections(), |lab| self.measure(lab, method, true))
    }

    async fn measure(self, lab: Lab, method: Method, is_watched: bool) -> Result<Outcome> {
        // Connections open, statements are prepared and rows are created on first use.
        let warm_up = Self { time: self.time.div_f64(4.0).min(Duration::from_millis(200)), ..self };
        let (warm_up_sums, _) = warm_up.drive(&lab, &Writer::start(&lab, method)?).await?;

        let writer = Writer::start(&lab, method)?;
        let mut loss_window = Duration::ZERO;
        let watch = async {
            while let Some(batcher) = writer.batcher().filter(|_| is_watched) {
                loss_window = loss_window.max(batcher.health().oldest_pending_age);
                lab.rt.sleep(TICK).await;
            }
            future::pending().await
        };
        let (started, earlier_queries) = (Instant::now(), lab.store.queries());
        let (sums, mut latencies) = future::or(self.drive(&lab, &writer), watch).await?;
        let seconds = started.elapsed().as_secs_f64();
        let queries = (lab.store.queries() - earlier_queries) as f64;
        let (writes, rows) = (sums.total() as f64, writer.rows() as f64);
        Sums::from_iter([warm_up_sums, sums]).check(&lab.store).await?;

        latencies.sort_unstable();
        let millis = |time: Duration| time.as_secs_f64() * 1000.0;
        let percentile = |percent: usize| millis(latencies[latencies.len() * percent / 100]);
        Ok(Outcome {
            writes_per_second: writes / seconds,
            queries_per_second: queries / seconds,
            writes_per_query: writes / queries,
            rows_per_query: rows / queries,
            percent_rows_saved: 100.0 * (1.0 - rows / writes),
            p50: percentile(50),
            p99: percentile(99),
            loss_window: millis(loss_window),
            slowest_query: millis(writer.slowest_query()),
        })
    }

    /// Writes for `self.time`, then drains. Gives what was written, and how long writes took.
    async fn drive(self, lab: &Lab, writer: &Writer) -> Result<(Sums, Vec<Duration>)> {
        let end = Instant::now() + self.time;
        let parts = match self.callers {
            Callers::Awaiting => {
                lab.rt.fan_out(CALLERS, |seed| self.caller(writer.clone(), seed as u64, end)).await
            }
            Callers::Streaming => vec![self.stream(lab, writer).await],
        };
        if let Some(batcher) = writer.batcher() {
            batcher.close().await?;
        }
        let (sums, latencies): (Vec<_>, Vec<_>) = parts.into_iter().collect::<Result<_>>()?;
        Ok((Sums::from_iter(sums), latencies.concat()))
    }

    async fn caller(
        self,
        writer: Writer,
        seed: u64,
        end: Instant,
    ) -> Result<(Sums, Vec<Duration>)> {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut sums, mut latencies) = (Sums::zeroes(self.keys), Vec::new());
        loop {
            let count = (random.i64(0..self.keys), 1);
            let called = Instant::now();
            writer.write(count).await?;
            let committed = Instant::now();
            sums.add(count);
            latencies.push(committed - called);
            if committed >= end {
                return Ok((sums, latencies));
            }
        }
    }

    /// The first write of each tick is timed, by a task that awaits its receipt.
    async fn stream(self, lab: &Lab, writer: &Writer) -> Result<(Sums, Vec<Duration>)> {
        let batcher = writer.batcher().context("only flow takes writes that nobody awaits")?;
        let mut random = fastrand::Rng::with_seed(0);
        let (mut sums, mut probes) = (Sums::zeroes(self.keys), Vec::new());
        let mut next = || {
            let count = (random.i64(0..self.keys), 1);
            sums.add(count);
            count
        };
        let due_after = |time: Duration| (time.as_secs_f64() * STREAM_RATE) as u64;
        let (started, mut sent) = (Instant::now(), 0);
        while sent < due_after(self.time) {
            let called = Instant::now();
            let receipt = batcher.submit(next()).await?;
            probes.push(lab.rt.spawn(async move { receipt.await.map(|()| called.elapsed()) }));
            sent += 1;
            while sent < due_after(self.time.min(called - started)) {
                batcher.enqueue(next()).await?;
                sent += 1;
            }
            lab.rt.sleep(TICK).await;
        }
        batcher.flush().await?;
        let mut latencies = Vec::new();
        for probe in probes {
            latencies.push(probe.await?);
        }
        Ok((sums, latencies))
    }
}
