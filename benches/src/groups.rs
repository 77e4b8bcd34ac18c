//! The groups, and the programs that hold them.

use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use flow_harness::{Figure, Options};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Group {
    /// The pool beside its peers
    Pool,
    /// Dedup beside its peers, and its hit rates
    Dedup,
    /// The batcher beside its peers
    Batch,
    /// Allocations, bytes an entry and idle size
    Memory,
    /// Counter upserts on PostgreSQL and SQLite
    Db,
    /// `flush_age` against batch size, latency and the loss window
    Window,
    /// Signals, kills, restarts and lost replies; by default only under --quick
    Loss,
    /// Bursts at a slow sink, and a crowd on one key; by default only under --quick
    Flood,
    /// Ten minutes of mixed load with random cancellation; never by default
    Soak,
}

impl Group {
    pub fn defaults(options: &Options) -> Vec<Self> {
        let is_default = |group: &Self| match group {
            Self::Loss | Self::Flood => options.quick,
            Self::Soak => false,
            _ => true,
        };
        Self::value_variants().iter().copied().filter(is_default).collect()
    }

    pub fn name(self) -> String {
        self.to_possible_value().expect("no group is skipped").get_name().to_owned()
    }

    /// `cargo build` or `cargo run` for the program that holds this group.
    fn cargo(self, verb: &str) -> Command {
        let (package, program) = match self {
            Self::Db | Self::Window => ("flow-experiments", "bench-db".into()),
            Self::Loss | Self::Flood | Self::Soak => ("flow-experiments", "bench-faults".into()),
            _ => ("flow-benches", format!("bench-{}", self.name())),
        };
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(crate::folder());
        cargo.args([verb, "--release", "--package", package, "--bin", &program]);
        cargo
    }
}

/// Builds all of `groups` first, so that an error shows at once and no compiler disturbs a timing.
pub fn run(groups: &[Group], options: &Options) -> Result<Vec<Figure>> {
    for group in groups {
        ensure!(group.cargo("build").status()?.success(), "`{}` does not build", group.name());
    }
    let mut figures = Vec::new();
    for group in groups {
        let report = tempfile::NamedTempFile::new()?;
        let mut program = group.cargo("run");
        program.args(["--quiet", "--", &group.name(), "--delegated"]);
        program.arg(serde_json::to_string(options)?).arg(report.path());
        ensure!(program.status()?.success(), "`{}` failed", group.name());
        figures.extend(serde_json::from_slice::<Vec<Figure>>(&std::fs::read(&report)?)?);
    }
    Ok(figures)
}
