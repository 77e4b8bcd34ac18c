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
}

impl Group {
    pub fn defaults(_options: &Options) -> Vec<Self> {
        vec![Self::Pool, Self::Dedup]
    }

    pub fn name(self) -> String {
        self.to_possible_value().expect("no group is skipped").get_name().to_owned()
    }

    /// `cargo build` or `cargo run` for the program that holds this group.
    fn cargo(self, verb: &str) -> Command {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
        cargo.args([verb, "--release", "--package", "flow-benches", "--bin"]);
        cargo.arg(format!("bench-{}", self.name()));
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
