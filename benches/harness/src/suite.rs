//! The rows of a group, and the program that runs them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Parser;

use crate::{Comparison, Cx, Figure, Options, Sample, summary, table};

/// A group's name, and the function that adds its rows.
pub type Group = (&'static str, fn(&mut Suite));

type Measurement = Box<dyn Fn(&Options) -> Result<Vec<Figure>>>;
type Job<'a> = Box<dyn Fn() -> Result<Vec<Figure>> + 'a>;

enum Row {
    Timed(Comparison),
    Measured(String, Measurement),
}

/// The rows of one group, in the order of the table.
#[expect(missing_debug_implementations, reason = "it is mostly closures")]
pub struct Suite {
    rows: Vec<Row>,
}

impl Suite {
    /// Adds a timed row, of which `ours` is flow's side.
    pub fn compare<F>(
        &mut self,
        name: impl Into<String>,
        ours: impl Fn(Cx) -> F + 'static,
    ) -> &mut Comparison
    where
        F: Future<Output = Sample> + Send + 'static,
    {
        match self.rows.push_mut(Row::Timed(Comparison::new(name.into(), ours))) {
            Row::Timed(comparison) => comparison,
            Row::Measured(..) => unreachable!("a timed row was just pushed"),
        }
    }

    /// Adds a row that measures for itself, and may give several figures. `name` is for progress
    /// and `--filter`. An error or a panic fails the run, which a missed target does not.
    pub fn measure(
        &mut self,
        name: impl Into<String>,
        measure: impl Fn(&Options) -> Result<Vec<Figure>> + 'static,
    ) {
        self.rows.push(Row::Measured(name.into(), Box::new(measure)));
    }

    /// What `options` selects, each with its label.
    fn jobs<'a>(&'a self, group: &'a str, options: &'a Options) -> Vec<(String, Job<'a>)> {
        let only_timed = options.criterion || options.profile.is_some();
        let mut jobs: Vec<(String, Job<'a>)> = Vec::new();
        for row in &self.rows {
            match row {
                Row::Measured(name, _) if only_timed || !options.selects(name) => {}
                Row::Measured(name, measure) => {
                    jobs.push((name.clone(), Box::new(|| measure(options))));
                }
                Row::Timed(row) => {
                    for (label, line) in row.lines(options) {
                        let job = move || {
                            Ok(if options.criterion {
                                row.criterion(line, options, group);
                                Vec::new()
                            } else if let Some(seconds) = options.profile {
                                vec![row.profile(line, options, Duration::from_secs(seconds))]
                            } else {
                                vec![row.interleave(line, options)]
                            })
                        };
                        jobs.push((label, Box::new(job)));
                    }
                }
            }
        }
        jobs
    }
}

/// Runs part of flow's performance suite. `cargo xtask bench` runs all of it.
#[derive(Parser)]
struct Args {
    /// Which of this program's groups to run; by default, all
    group: Option<String>,

    #[command(flatten)]
    options: Options,

    /// From `cargo xtask bench`: its options as JSON, and the file for the figures
    #[arg(long, hide = true, num_args = 2)]
    delegated: Vec<String>,
}

/// The whole of a group's program: reads the command line, runs the rows and prints the table.
pub fn main(groups: &[Group]) -> Result<()> {
    let args = Args::parse();
    let (options, report) = match &args.delegated[..] {
        [options, report] => (serde_json::from_str(options)?, Some(report)),
        _ => (args.options, None),
    };
    let mut figures = Vec::new();
    for group in groups {
        if args.group.as_ref().is_none_or(|name| name == group.0) {
            figures.extend(run(group, &options)?);
        }
    }
    match report {
        Some(path) => std::fs::write(path, serde_json::to_vec(&figures)?)?,
        None if options.list || options.criterion => {}
        None => println!("\n{}\n{}", table(&figures), summary(&figures, &options)?),
    }
    Ok(())
}

fn run(&(group, add_rows): &Group, options: &Options) -> Result<Vec<Figure>> {
    let mut suite = Suite { rows: Vec::new() };
    add_rows(&mut suite);
    let jobs = suite.jobs(group, options);
    if options.list {
        jobs.iter().for_each(|(label, _)| println!("{group}: {label}"));
        return Ok(Vec::new());
    }
    let started = Instant::now();
    let mut figures = Vec::new();
    for (done, (label, job)) in jobs.iter().enumerate() {
        eprintln!(
            "[{group} {}/{}, {} s] {label}",
            done + 1,
            jobs.len(),
            started.elapsed().as_secs()
        );
        let measured = job().with_context(|| format!("{group}: {label}"))?;
        figures.extend(measured.into_iter().map(|figure| Figure { group: group.into(), ..figure }));
    }
    eprintln!("[{group}] took {} s", started.elapsed().as_secs());
    Ok(figures)
}
