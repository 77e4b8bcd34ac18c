//! Uses the libraries as a dependent would: from their packages, and from a git URL.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::workspace::{LIBRARIES, RUNTIMES, root, select};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn package(sh: &Shell) -> Result<()> {
    let libraries = select(&LIBRARIES);
    let outside = tempfile::tempdir()?;
    let outside = outside.path();

    // Cargo keeps the sibling packages that it verifies against, by version and by this directory.
    // With the same one twice, it would verify against the first run's code.
    cmd!(
        sh,
        "cargo package {libraries...} --all-features --allow-dirty --target-dir {outside}/out"
    )
    .run()?;

    let mut patches = "[patch.crates-io]\n".to_owned();
    for name in LIBRARIES {
        cmd!(sh, "tar -xf {outside}/out/package/{name}-{VERSION}.crate -C {outside}").run()?;
        let unpacked = outside.join(format!("{name}-{VERSION}"));
        for file in ["README.md", "LICENSE"] {
            sh.read_file(unpacked.join(file))?;
        }
        writeln!(patches, "{name} = {{ path = {unpacked:?} }}")?;
    }

    let target = root().join("target/dependent");
    let url = snapshot(sh, &target.join("flow.git"))?;
    let _target = sh.push_env("CARGO_TARGET_DIR", target);
    for runtime in RUNTIMES {
        run_consumer(sh, outside, runtime, &format!("version = {VERSION:?}"), &patches)?;
        run_consumer(sh, outside, runtime, &format!("git = {url:?}"), "")?;
    }
    Ok(())
}

/// Commits the working tree, as it is now, to a repository of its own. Gives that one's URL.
fn snapshot(sh: &Shell, repository: &Path) -> Result<String> {
    sh.remove_path(repository)?;
    cmd!(sh, "git init --quiet --bare {repository}").run()?;
    let git = || cmd!(sh, "git --git-dir {repository} --work-tree . -c commit.gpgsign=false");
    git().args(["add", "--all"]).run()?;
    git()
        .args(["-c", "user.name=xtask", "-c", "user.email=", "commit", "-qm", "Snapshot"])
        .run()?;
    Ok(format!("file://{}", repository.display()))
}

/// Builds and runs `xtask/consumer/main.rs` in a new project, which takes flow from `source`.
fn run_consumer(sh: &Shell, dir: &Path, runtime: &str, source: &str, patches: &str) -> Result<()> {
    let executor = match runtime {
        "tokio" => r#"tokio = { version = "1", features = ["rt-multi-thread"] }"#,
        _ => r#"smol = "2""#,
    };
    let manifest = format!(
        r#"
        package = {{ name = "consumer", edition = "2024" }}
        features = {{ default = ["on-{runtime}"], on-tokio = [], on-smol = [] }}

        [dependencies]
        flow-batch = {{ {source}, features = ["{runtime}"] }}
        flow-dedup = {{ {source}, features = ["{runtime}"] }}
        flow-pool = {{ {source}, features = ["{runtime}"] }}
        {executor}

        {patches}"#
    );
    let project = tempfile::tempdir_in(dir)?;
    let _project = sh.push_dir(project.path());
    sh.write_file("Cargo.toml", manifest)?;
    sh.write_file("src/main.rs", include_str!("../consumer/main.rs"))?;
    // With the same versions of other crates, only a change to flow can break this.
    sh.copy_file(root().join("Cargo.lock"), "Cargo.lock")?;
    eprintln!("a program on {runtime}, with flow from {source}:");
    Ok(cmd!(sh, "cargo run --quiet").run()?)
}
