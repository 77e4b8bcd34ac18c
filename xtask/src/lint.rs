//! The checks that run no code.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::workspace::{PRIMITIVES, select};

const FEATURE_SETS: [&str; 4] = ["", "tokio", "smol", "tokio,smol"];

/// Each runtime's feature, and the crates that only it may bring in.
const EXECUTORS: [(&str, &[&str]); 2] =
    [("tokio", &["tokio", "mio"]), ("smol", &["smol", "async-executor", "async-io"])];

pub fn lint(sh: &Shell) -> Result<()> {
    let primitives = &select(&PRIMITIVES);
    let deny = &["--", "-D", "warnings"];

    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "rustfmt --check --edition 2024 xtask/consumer/main.rs").run()?;
    cmd!(sh, "cargo clippy --workspace --all-targets --all-features --keep-going {deny...}")
        .run()?;
    cmd!(sh, "cargo clippy {primitives...} --all-targets --target-dir target/loom {deny...}")
        .env("RUSTFLAGS", "--cfg loom")
        .run()?;
    for features in FEATURE_SETS {
        cmd!(sh, "cargo clippy {primitives...} --features={features} {deny...}").run()?;
        for package in PRIMITIVES {
            check_executors(sh, package, features)?;
        }
    }
    check_executors(sh, "flow-demo-smol", "smol")?;
    cmd!(sh, "cargo doc --workspace --no-deps --all-features")
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()?;
    Ok(())
}

/// The tree of `package` holds the executors that `runtimes` names, and no other.
fn check_executors(sh: &Shell, package: &str, runtimes: &str) -> Result<()> {
    let features = PRIMITIVES.contains(&package).then(|| format!("--features={runtimes}"));
    let tree = cmd!(sh, "cargo tree -p {package} {features...} --edges normal,build --prefix none");
    let tree = tree.read()?;
    let holds = |name| tree.lines().any(|line| line.split(' ').next() == Some(name));
    for (runtime, crates) in EXECUTORS {
        let expected = runtimes.contains(runtime);
        for name in crates {
            let verb = if expected { "lacks" } else { "holds" };
            ensure!(holds(name) == expected, "the tree of {package} [{runtimes}] {verb} {name}");
        }
    }
    Ok(())
}
