//! A timed row: flow's workload and its peer's, sampled in turns.

use std::ops::Deref;
use std::pin::Pin;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode, Throughput};

use crate::{Executor, Figure, Goal, Options, Rt, Setup, Unit, Value};

/// Enough for a median that survives two disturbed samples.
const MIN_ROUNDS: usize = 5;
/// Rounds go on for this long, so that cheap rows get more samples.
const ROW_TIME: Duration = Duration::from_millis(300);
/// A row with a target has a verdict to get right.
const TARGET_ROW_TIME: Duration = Duration::from_millis(800);
/// `--quick` divides the work by this.
const QUICK_DIVISOR: usize = 20;

/// What a workload is given: its executor, to which this derefs, and the amount of work.
#[derive(Clone, Debug)]
pub struct Cx {
    rt: Rt,
    /// About how many operations to do. It is the same for both sides.
    pub ops: usize,
    /// Whether this is `--quick`, for a workload whose set-up is large too.
    pub quick: bool,
}

impl Cx {
    /// Starts the timed part.
    pub fn start(&self) -> Stopwatch {
        Stopwatch(Instant::now())
    }
}

impl Deref for Cx {
    type Target = Rt;

    fn deref(&self) -> &Rt {
        &self.rt
    }
}

/// The timed part of a workload, while it runs.
#[derive(Debug)]
pub struct Stopwatch(Instant);

impl Stopwatch {
    /// Ends the timed part, in which all threads together did `ops` operations.
    pub fn stop(self, ops: usize) -> Sample {
        Sample { elapsed: self.0.elapsed(), ops }
    }
}

/// The result of running a workload once.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// Wall time.
    pub elapsed: Duration,
    /// The operations done in that time.
    pub ops: usize,
}

impl Sample {
    fn nanos_per_op(self) -> f64 {
        assert!(self.ops > 0, "the workload did nothing");
        self.elapsed.as_nanos() as f64 / self.ops as f64
    }
}

type Workload = Box<dyn Fn(Cx) -> Pin<Box<dyn Future<Output = Sample> + Send>>>;

fn boxed<F>(workload: impl Fn(Cx) -> F + 'static) -> Workload
where
    F: Future<Output = Sample> + Send + 'static,
{
    Box::new(move |cx| Box::pin(workload(cx)))
}

/// A timed row, which [`Suite::compare`](crate::Suite::compare) starts. It gives a line of the
/// table for each set-up that [`on`](Self::on) or [`target`](Self::target) names.
#[expect(missing_debug_implementations, reason = "it is mostly closures")]
pub struct Comparison {
    name: String,
    ours: Workload,
    peer: Option<(String, Workload)>,
    ops: usize,
    lines: Vec<Line>,
}

/// A comparison on one set-up.
#[derive(Clone, Copy)]
pub(crate) struct Line {
    setup: Setup,
    must: Option<f64>,
    aim: Option<f64>,
}

impl Comparison {
    pub(crate) fn new<F>(name: String, ours: impl Fn(Cx) -> F + 'static) -> Self
    where
        F: Future<Output = Sample> + Send + 'static,
    {
        Self { name, ours: boxed(ours), peer: None, ops: 200_000, lines: Vec::new() }
    }

    /// The peer, or the nearest sibling, doing the same work.
    pub fn peer<F>(
        &mut self,
        name: impl Into<String>,
        peer: impl Fn(Cx) -> F + 'static,
    ) -> &mut Self
    where
        F: Future<Output = Sample> + Send + 'static,
    {
        self.peer = Some((name.into(), boxed(peer)));
        self
    }

    /// The operations in one sample: 200,000 by default, and a twentieth under `--quick`.
    pub fn ops(&mut self, ops: usize) -> &mut Self {
        self.ops = ops;
        self
    }

    /// Runs it on `setup`, where it must be `must` times as fast as the peer, and aims for
    /// `aim`, which may be `None`.
    pub fn target(&mut self, setup: Setup, must: f64, aim: impl Into<Option<f64>>) -> &mut Self {
        self.lines.push(Line { setup, must: Some(must), aim: aim.into() });
        self
    }

    /// Runs it on each of `setups`, with no target.
    pub fn on(&mut self, setups: impl IntoIterator<Item = Setup>) -> &mut Self {
        self.lines.extend(setups.into_iter().map(|setup| Line { setup, must: None, aim: None }));
        self
    }

    /// The lines that `options` selects, each with its label.
    pub(crate) fn lines(&self, options: &Options) -> Vec<(String, Line)> {
        assert!(!self.lines.is_empty(), "\"{}\" names no set-up to run on", self.name);
        let versus = self.peer.as_ref().map(|(name, _)| format!(" vs {name}")).unwrap_or_default();
        let lines = self.lines.iter().filter(|line| line.must.is_some() || !options.targets);
        lines
            .map(|&line| (format!("{}{versus} on {}", self.name, line.setup), line))
            .filter(|(label, _)| options.selects(label))
            .collect()
    }

    /// Samples both sides in turns, so that whatever else the machine does falls on both.
    pub(crate) fn interleave(&self, line: Line, options: &Options) -> Figure {
        let bench = self.bench(line, options);
        let mut sides: Vec<_> = self.sides().map(|(_, side)| (side, Vec::new())).collect();
        let time = if line.must.is_some() { TARGET_ROW_TIME } else { ROW_TIME };
        let (min_rounds, time) = options.size((MIN_ROUNDS, time), (1, Duration::ZERO));
        if !options.quick {
            // Warms the caches and the allocator.
            sides.iter().for_each(|(side, _)| _ = bench.sample(side));
        }
        let started = Instant::now();
        for round in 0.. {
            if round >= min_rounds && started.elapsed() >= time {
                break;
            }
            for turn in 0..sides.len() {
                let next = (round + turn) % sides.len();
                let (side, samples) = &mut sides[next];
                samples.push(bench.sample(side).nanos_per_op());
            }
        }
        let values: Vec<_> = sides.into_iter().map(|(_, samples)| Value::of(samples)).collect();
        let figure = Figure::new(&self.name, values[0], Unit::Nanos).on(line.setup);
        let figure = figure.must(line.must.map(Goal::Ratio)).aim(line.aim.map(Goal::Ratio));
        match &self.peer {
            Some((name, _)) => figure.peer(name, values[1]),
            None => figure,
        }
    }

    /// Runs nothing but flow's side for `time`.
    pub(crate) fn profile(&self, line: Line, options: &Options, time: Duration) -> Figure {
        let bench = self.bench(line, options);
        let started = Instant::now();
        let mut samples = vec![bench.sample(&self.ours).nanos_per_op()];
        while started.elapsed() < time {
            samples.push(bench.sample(&self.ours).nanos_per_op());
        }
        Figure::new(&self.name, Value::of(samples), Unit::Nanos).on(line.setup)
    }

    /// Hands both sides to criterion, for which one iteration is one sample.
    pub(crate) fn criterion(&self, line: Line, options: &Options, group: &str) {
        let bench = self.bench(line, options);
        let mut criterion = Criterion::default()
            .sample_size(10)
            .warm_up_time(Duration::from_millis(options.size(300, 1)))
            .measurement_time(Duration::from_millis(options.size(1000, 10)));
        let mut group = criterion.benchmark_group(format!("{group}/{}", line.setup));
        group.sampling_mode(SamplingMode::Flat);
        for (side_name, side) in self.sides() {
            group.throughput(Throughput::Elements(bench.sample(side).ops as u64));
            group.bench_function(format!("{}/{side_name}", self.name), |bencher| {
                bencher.iter_custom(|count| (0..count).map(|_| bench.sample(side).elapsed).sum());
            });
        }
    }

    fn sides(&self) -> impl Iterator<Item = (&str, &Workload)> {
        let peer = self.peer.iter().map(|(name, workload)| (name.as_str(), workload));
        [("flow", &self.ours)].into_iter().chain(peer)
    }

    fn bench(&self, line: Line, options: &Options) -> Bench {
        let executor = line.setup.start();
        let ops = options.size(self.ops, self.ops.div_ceil(QUICK_DIVISOR));
        Bench { cx: Cx { rt: executor.rt(), ops, quick: options.quick }, executor }
    }
}

struct Bench {
    cx: Cx,
    executor: Executor,
}

impl Bench {
    fn sample(&self, workload: &Workload) -> Sample {
        self.executor.run(workload(self.cx.clone()))
    }
}
