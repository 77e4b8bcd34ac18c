//! The project's automation: `cargo xtask --help`.

mod lint;
mod package;
mod test;
mod workspace;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::Instant;

use anyhow::{Context, Result};
use clap::{Args, Parser};
use xshell::{Shell, cmd};

/// flow's automation. docs/development.md describes each command.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Count page views on a real database, with all three primitives
    Demo(PassedOn),
    /// Run the tests, on PostgreSQL too if a cluster can be started; arguments go to `cargo test`
    Test(PassedOn),
    /// Run the performance suite or a fault experiment
    Bench(PassedOn),
    /// Run every crate's loom models
    Loom {
        /// Only the models whose names contain this
        filter: Option<String>,
    },
    /// Run the threaded stress tests under valgrind and AddressSanitizer
    Sanitize {
        /// Only this tool
        tool: Option<test::Sanitizer>,
    },
    /// Check formatting, clippy, each feature set, the dependency trees and rustdoc
    Lint,
    /// Package the libraries, and run a program built from the packages and from a git URL
    Package,
    /// Run lint, test, loom, package and `bench --quick`
    Ci,
}

/// Arguments for another program, `--help` among them.
#[derive(Args)]
#[command(disable_help_flag = true)]
struct PassedOn {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> Result<()> {
    let sh = &Shell::new()?;
    sh.change_dir(workspace::root());
    match task {
        Task::Demo(PassedOn { args }) => become_program("flow-demo", &args),
        Task::Bench(PassedOn { args }) => become_program("flow-benches", &args),
        Task::Test(PassedOn { args }) => test::test(sh, &args),
        Task::Loom { filter } => test::loom(sh, filter.as_deref()),
        Task::Sanitize { tool } => test::sanitize(sh, tool),
        Task::Lint => lint::lint(sh),
        Task::Package => package::package(sh),
        Task::Ci => ci(sh),
    }
}

/// Replaces this process, so that the program gets the caller's directory, input and signals, and
/// the caller gets its exit status.
fn become_program(package: &str, args: &[OsString]) -> Result<()> {
    let error = Command::new("cargo")
        .args(["run", "--release", "--package", package, "--manifest-path"])
        .arg(workspace::root().join("Cargo.toml"))
        .arg("--")
        .args(args)
        .exec();
    Err(error).context("cannot run cargo")
}

fn ci(sh: &Shell) -> Result<()> {
    step("lint", || lint::lint(sh))?;
    step("test", || test::test(sh, &[]))?;
    step("loom", || test::loom(sh, None))?;
    step("package", || package::package(sh))?;
    step("bench", || Ok(cmd!(sh, "cargo run --release -p flow-benches -- --quick").run()?))
}

fn step(name: &str, run: impl FnOnce() -> Result<()>) -> Result<()> {
    let started = Instant::now();
    run().with_context(|| format!("{name} failed"))?;
    eprintln!("ci: {name} passed in {:.0?}", started.elapsed());
    Ok(())
}
