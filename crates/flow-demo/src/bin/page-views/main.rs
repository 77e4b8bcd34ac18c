//! `cargo xtask demo`: counts page views on a real database. `count.rs` is the example; the rest
//! feeds it, times it and checks it.

mod check;
mod count;
mod input;

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::{Parser, ValueEnum};
use flow_batch::{Metrics, Runtime, Signal, Smol, Tokio};
use flow_demo::cli::{POSTGRES_CONNECTIONS, exit_status};
use flow_demo::store::Store;
use flow_pool::CancelToken;
use futures_lite::{FutureExt, StreamExt, stream};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use crate::check::{Tally, show};
use crate::input::Paths;

/// Counts page views on a real database. A pool bounds the handlers, dedup finds each path's row,
/// and a batcher merges the increments. Ctrl-C stops reading, drains and verifies.
#[derive(Parser)]
#[command(bin_name = "cargo xtask demo")]
struct Options {
    /// The executor to run on
    #[arg(long, value_enum, default_value_t = Executor::Tokio)]
    runtime: Executor,
    /// One path a line, or `-` for standard input [default: a million generated views]
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Work in a fresh schema of this database [default: a temporary SQLite file]
    #[arg(long, value_name = "URL")]
    postgres: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Executor {
    Tokio,
    Smol,
}

fn main() -> ExitCode {
    let options = Options::parse();
    exit_status(match options.runtime {
        Executor::Tokio => on_tokio(options),
        Executor::Smol => smol::block_on(run(options, Smol::global(), "smol")),
    })
}

#[tokio::main]
async fn on_tokio(options: Options) -> Result<()> {
    run(options, Tokio::current(), "tokio").await
}

async fn run(options: Options, runtime: impl Runtime, executor: &str) -> Result<()> {
    let paths = input::open(options.input.as_deref())?;
    let mut signals = runtime.signal(Signal::Interrupt)?.or(runtime.signal(Signal::Terminate)?);
    let (store, database) = match &options.postgres {
        Some(url) => (Store::temporary_postgres(url, POSTGRES_CONNECTIONS).await?, "PostgreSQL"),
        None => (Store::temporary_sqlite().await?, "SQLite"),
    };

    let stop_reading = CancelToken::new();
    let interrupted_twice = async {
        signals.next().await;
        eprintln!("\ndraining; Ctrl-C again gives up");
        stop_reading.cancel();
        signals.next().await;
        bail!("interrupted again, so nothing was verified")
    };
    let job = async {
        writeln!(stdout(), "counting page views on {executor}, into {database}")?;
        count_and_check(&store, paths, &stop_reading).await
    };
    let outcome = interrupted_twice.or(job).await;

    let schema = store.schema().unwrap_or_default().to_owned();
    let interrupted = async {
        signals.next().await;
        bail!("interrupted before the schema {schema} was dropped")
    };
    match (outcome, store.remove().or(interrupted).await) {
        (Err(error), Err(leftover)) => bail!("{error:#}; {leftover:#}"),
        (outcome, removed) => outcome.and(removed),
    }
}

async fn count_and_check(store: &Store, paths: Paths, stop_reading: &CancelToken) -> Result<()> {
    let style = ProgressStyle::with_template("{spinner} {human_pos} views in {elapsed}")?;
    let progress =
        ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
    progress.enable_steady_tick(Duration::from_millis(100));

    let mut tally = Tally::default();
    let mut read = Ok(());
    let paths = stream::stop_after_future(paths, stop_reading.cancelled())
        .map_while(|path| path.map_err(|error| read = Err(error)).ok())
        .inspect(|path| {
            tally.add(path);
            progress.inc(1);
        });
    let started = Instant::now();
    let (loads, ledger) = count::count_views(store, paths).await?;
    let elapsed = started.elapsed();
    drop(progress);
    read?;

    let mut out = stdout();
    let Metrics { adds, written, coalesced, dropped, dead_lettered, pending, .. } = ledger;
    writeln!(out, "views      {}", HumanCount(tally.views))?;
    writeln!(out, "loads      {}", HumanCount(loads))?;
    writeln!(out, "rows       {}", HumanCount(written))?;
    writeln!(out, "queries    {}", HumanCount(store.queries()))?;
    writeln!(
        out,
        "ledger     {adds} adds = {written} written + {coalesced} coalesced + {dropped} dropped \
         + {dead_lettered} dead-lettered + {pending} pending"
    )?;
    if tally.views > 0 && !stop_reading.is_cancelled() {
        let speed = tally.views as f64 / elapsed.as_secs_f64();
        writeln!(out, "speed      {} views/s, in {elapsed:.2?}", HumanCount(speed as u64))?;
        let (sample, elapsed) = tally.one_query_a_view(store).await?;
        let plain = sample as f64 / elapsed.as_secs_f64();
        let (ratio, plain, sample) = (speed / plain, HumanCount(plain as u64), HumanCount(sample));
        writeln!(
            out,
            "           {ratio:.1}x one query a view: {plain} views/s on the first {sample}"
        )?;
    }

    let mut table = store.page_views().await?;
    table.sort_unstable_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
    for (label, (path, views)) in ["top pages", "", ""].into_iter().zip(&table) {
        writeln!(out, "{label:10} {} {}", HumanCount(views.unsigned_abs()), show(path))?;
    }
    tally.verify(&table)?;
    let pages = HumanCount(table.len() as u64);
    Ok(writeln!(out, "verified   {pages} of {pages} pages match an independent count")?)
}
