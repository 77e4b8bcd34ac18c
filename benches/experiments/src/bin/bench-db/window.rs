//! What each `flush_age` does to batch size, latency and the loss window.

use std::time::Duration;

use flow_experiments::Engine;
use flow_harness::{Figure, Suite, TOKIO_2, Unit};

use crate::load::{Callers, Load};
use crate::writer::{DEFAULT_FLUSHES, Method};

const WINDOWS_IN_MILLIS: [u64; 5] = [0, 1, 10, 50, 100];

pub fn rows(suite: &mut Suite) {
    for (name, callers) in [("awaited", Callers::Awaiting), ("not awaited", Callers::Streaming)] {
        suite.measure(format!("every window, {name}"), move |options| {
            let engines = [Engine::Postgres, Engine::Sqlite];
            let started = engines.into_iter().find_map(|it| Some((it, it.start(options)?)));
            let (engine, database) = started.expect("SQLite always starts");
            let time = Duration::from_millis(options.size(2000, 50));
            let load = Load { setup: TOKIO_2, callers, keys: 1000, time };
            let mut figures = Vec::new();
            for millis in WINDOWS_IN_MILLIS {
                let window = Duration::from_millis(millis);
                let run =
                    load.watch(&database, Method::Flow { window, flushes: DEFAULT_FLUSHES })?;
                let measures = [
                    ("writes", run.writes_per_second, Unit::PerSecond),
                    ("queries", run.queries_per_second, Unit::PerSecond),
                    ("writes a query", run.writes_per_query, Unit::Count),
                    ("rows a query", run.rows_per_query, Unit::Count),
                    ("p50", run.p50, Unit::Millis),
                    ("p99", run.p99, Unit::Millis),
                    ("loss window", run.loss_window, Unit::Millis),
                    ("slowest query", run.slowest_query, Unit::Millis),
                ];
                figures.extend(measures.map(|(what, value, unit)| {
                    Figure::new(format!("{engine}, {name}: {what}"), value, unit)
                        .on(format!("{millis} ms"))
                }));
            }
            Ok(figures)
        });
    }
}
