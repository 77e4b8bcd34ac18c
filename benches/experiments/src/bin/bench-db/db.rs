//! What batching gains on a real database, and what flow costs beside a hand-written batcher.

use std::time::Duration;

use anyhow::Result;
use flow_experiments::{Database, Engine};
use flow_harness::{Figure, Goal, Options, SMOL_2, Suite, TOKIO_2, Unit, Value};

use crate::load::{CALLERS, Callers, Load, Outcome};
use crate::writer::{DEFAULT_FLUSHES, DEFAULT_WINDOW, Method};

const fn group_commit(flushes: usize) -> Method {
    Method::Flow { window: Duration::ZERO, flushes }
}

const WINDOW: Method = Method::Flow { window: DEFAULT_WINDOW, flushes: DEFAULT_FLUSHES };
const DIRECT: (&str, Method) = ("one query a write", Method::Direct { connections: CALLERS });
const HAND_WRITTEN: (&str, Method) =
    ("hand-written batcher", Method::HandWritten { yields: false });
const YIELDING: (&str, Method) =
    ("hand-written, with a yield", Method::HandWritten { yields: true });

/// Tokio's usual set-up, under the load that most rows share.
const AWAITED: Load = Load {
    setup: TOKIO_2,
    callers: Callers::Awaiting,
    keys: 1000,
    time: Duration::from_millis(500),
};

type Row = fn(&Database, &Options) -> Result<Vec<Figure>>;

pub fn rows(suite: &mut Suite) {
    let rows: [(&str, Row); 5] = [
        ("group commit, 1,000 keys", many_keys),
        ("group commit, 50 keys", few_keys),
        ("group commit, smol", on_smol),
        ("50 ms window, awaited", awaited_window),
        ("50 ms window, not awaited", streamed_window),
    ];
    for engine in [Engine::Postgres, Engine::Sqlite] {
        for (name, row) in rows {
            suite.measure(format!("{name} on {engine}"), move |options| {
                let Some(database) = engine.start(options) else { return Ok(Vec::new()) };
                Ok(row(&database, options)?.into_iter().map(|figure| figure.on(engine)).collect())
            });
        }
    }
}

/// The rounds of one method.
struct Runs(Vec<Outcome>);

impl Runs {
    fn of(&self, measure: fn(&Outcome) -> f64) -> Value {
        Value::of(self.0.iter().map(measure))
    }

    /// Writes a second, beside those of `peer`.
    fn speed(&self, name: &str, peer_name: &str, peer: &Self) -> Figure {
        let speed = |runs: &Self| runs.of(|run| run.writes_per_second);
        Figure::new(format!("{name}: writes"), speed(self), Unit::PerSecond)
            .peer(peer_name, speed(peer))
    }

    /// p50, p99 and writes a query, beside those of `peer`.
    fn details(&self, name: &str, peer_name: &str, peer: &Self) -> [Figure; 3] {
        let figure = |what, unit, measure| {
            Figure::new(format!("{name}: {what}"), self.of(measure), unit)
                .peer(peer_name, peer.of(measure))
        };
        [
            figure("p50", Unit::Millis, |run| run.p50),
            figure("p99", Unit::Millis, |run| run.p99),
            figure("writes a query", Unit::Count, |run| run.writes_per_query),
        ]
    }
}

/// Runs the methods in turns, each time on fresh tables.
fn interleave<const N: usize>(
    database: &Database,
    options: &Options,
    load: Load,
    rounds: usize,
    methods: [Method; N],
) -> Result<[Runs; N]> {
    let load = Load { time: options.size(load.time, Duration::from_millis(50)), ..load };
    let mut runs = methods.map(|_| Runs(Vec::new()));
    for round in 0..options.size(rounds, 1) {
        for index in (0..N).map(|turn| (round + turn) % N) {
            runs[index].0.push(load.run(database, methods[index])?);
        }
    }
    Ok(runs)
}

fn many_keys(database: &Database, options: &Options) -> Result<Vec<Figure>> {
    let [one, two, five] = [1, 2, DEFAULT_FLUSHES].map(group_commit);
    let methods = [DIRECT.1, HAND_WRITTEN.1, YIELDING.1, one, two, five];
    let [direct, by_hand, yielding, one, two, five] =
        interleave(database, options, AWAITED, 7, methods)?;
    let name = "group commit";
    let [p50, p99, per_query] = one.details(name, DIRECT.0, &direct);
    let mut figures = vec![
        one.speed(name, DIRECT.0, &direct).must(Goal::Ratio(5.0)).aim(Goal::Ratio(8.0)),
        p50,
        p99.must(Goal::Ratio(1.0)),
        per_query,
    ];

    // The target holds for one flush at a time, and for whichever setting is fastest.
    let settings =
        [(name, &one), ("group commit, 2 flushes", &two), ("group commit, 5 flushes", &five)];
    let [first, second, third] =
        settings.map(|(name, runs)| runs.speed(name, HAND_WRITTEN.0, &by_hand));
    let fastest = first.ours.median.max(second.ours.median).max(third.ours.median);
    let level = |figure: Figure| figure.must(Goal::Ratio(0.95)).aim(Goal::Ratio(1.3));
    figures.push(level(first));
    figures.extend(one.details(name, HAND_WRITTEN.0, &by_hand));
    figures
        .extend([second, third].map(|it| if it.ours.median == fastest { level(it) } else { it }));
    figures.push(one.speed(name, YIELDING.0, &yielding));
    Ok(figures)
}

fn few_keys(database: &Database, options: &Options) -> Result<Vec<Figure>> {
    let (load, methods) =
        (Load { keys: 50, ..AWAITED }, [DIRECT.1, HAND_WRITTEN.1, group_commit(1)]);
    let [direct, by_hand, ours] = interleave(database, options, load, 3, methods)?;
    let name = "group commit, 50 keys";
    let [_, p99, _] = ours.details(name, DIRECT.0, &direct);
    Ok(vec![ours.speed(name, DIRECT.0, &direct), p99, ours.speed(name, HAND_WRITTEN.0, &by_hand)])
}

fn on_smol(database: &Database, options: &Options) -> Result<Vec<Figure>> {
    let (load, methods) = (Load { setup: SMOL_2, ..AWAITED }, [HAND_WRITTEN.1, group_commit(1)]);
    let [by_hand, ours] = interleave(database, options, load, 3, methods)?;
    Ok(vec![ours.speed("group commit, smol", HAND_WRITTEN.0, &by_hand)])
}

/// Enough windows that chance moves the share of rows saved by a few tenths of a point.
const FORTY_WINDOWS: Duration = Duration::from_secs(2);

fn awaited_window(database: &Database, options: &Options) -> Result<Vec<Figure>> {
    let load = Load { keys: 50, time: FORTY_WINDOWS, ..AWAITED };
    let [runs] = interleave(database, options, load, 1, [WINDOW])?;
    let figure = |what, unit, measure| {
        Figure::new(format!("50 ms window, 50 keys: {what}"), runs.of(measure), unit)
    };
    Ok(vec![
        figure("writes", Unit::PerSecond, |run| run.writes_per_second),
        figure("p99", Unit::Millis, |run| run.p99),
        figure("writes a query", Unit::Count, |run| run.writes_per_query),
        figure("rows saved", Unit::Percent, |run| run.percent_rows_saved).must(Goal::AtLeast(55.0)),
    ])
}

fn streamed_window(database: &Database, options: &Options) -> Result<Vec<Figure>> {
    let load = Load { callers: Callers::Streaming, time: FORTY_WINDOWS, ..AWAITED };
    let [runs] = interleave(database, options, load, 1, [WINDOW])?;
    let figure = |what, unit, measure| {
        Figure::new(format!("50 ms window, not awaited: {what}"), runs.of(measure), unit)
    };
    Ok(vec![
        figure("writes", Unit::PerSecond, |run| run.writes_per_second),
        figure("writes a query", Unit::Count, |run| run.writes_per_query)
            .must(Goal::AtLeast(3000.0)),
        figure("rows saved", Unit::Percent, |run| run.percent_rows_saved).must(Goal::AtLeast(78.0)),
    ])
}
