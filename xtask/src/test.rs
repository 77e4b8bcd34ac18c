//! The tests: plain, under loom, and under memory checkers.

use std::ffi::OsString;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use flow_testdb::{Cluster, SKIP_VARIABLE};
use xshell::{Shell, cmd};

use crate::workspace::{libraries_with, select};

/// Executors leave threads running at exit, whose memory valgrind calls "possibly lost". Without
/// fair scheduling, a thread that yields in a loop can starve the one that it waits for.
const VALGRIND: &str = "target.'cfg(unix)'.runner = 'valgrind --quiet --error-exitcode=1 \
    --fair-sched=yes --leak-check=full --show-leak-kinds=definite,indirect \
    --errors-for-leak-kinds=definite,indirect'";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Sanitizer {
    Valgrind,
    /// AddressSanitizer
    Address,
}

pub fn test(sh: &Shell, args: &[OsString]) -> Result<()> {
    let tests = cmd!(sh, "cargo test {args...}");
    match Cluster::start().map(drop) {
        Ok(()) => Ok(tests.env_remove(SKIP_VARIABLE).run()?),
        Err(why) if sh.var_os("CI").is_some() => Err(why).context("CI must test on PostgreSQL"),
        Err(why) => {
            let outcome = tests.env(SKIP_VARIABLE, "1").run();
            eprintln!("warning: the PostgreSQL tests were skipped: {why:#}");
            Ok(outcome?)
        }
    }
}

pub fn loom(sh: &Shell, filter: Option<&str>) -> Result<()> {
    let packages = select(&libraries_with("tests/loom/main.rs"));
    ensure!(!packages.is_empty(), "no library has loom models");
    cmd!(sh, "cargo test --release {packages...} --test loom --target-dir target/loom {filter...}")
        .env("RUSTFLAGS", "--cfg loom")
        .run()?;
    Ok(())
}

pub fn sanitize(sh: &Shell, only: Option<Sanitizer>) -> Result<()> {
    let mut stress = select(&libraries_with("tests/it/main.rs"));
    stress.extend(["--test", "it", "stress::"]);
    let stress = &stress;
    let listed = cmd!(sh, "cargo test {stress...} -- --list").read()?;
    ensure!(listed.contains("stress::"), "no library has stress tests");

    if only != Some(Sanitizer::Address) {
        cmd!(sh, "valgrind --version").run().context("run `apt-get install valgrind`")?;
        cmd!(sh, "cargo test --config {VALGRIND} {stress...}").run()?;
    }
    if only != Some(Sanitizer::Valgrind) {
        // Naming the target keeps the sanitizer out of build scripts and procedural macros.
        cmd!(sh, "cargo test --target host-tuple --target-dir target/asan {stress...}")
            .env("RUSTFLAGS", "-Zsanitizer=address")
            // The flag is unstable, and the code to check is what users' compiler makes.
            .env("RUSTC_BOOTSTRAP", "1")
            .run()?;
    }
    Ok(())
}
