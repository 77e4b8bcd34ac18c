//! What the commands know about the workspace.

use std::env;
use std::path::PathBuf;

/// The crates that are published.
pub const LIBRARIES: [&str; 6] =
    ["flow-tokio", "flow-smol", "flow-core", "flow-pool", "flow-dedup", "flow-batch"];

/// The libraries that have a feature for each of [`RUNTIMES`].
pub const PRIMITIVES: [&str; 4] = ["flow-core", "flow-pool", "flow-dedup", "flow-batch"];

pub const RUNTIMES: [&str; 2] = ["tokio", "smol"];

/// Asked at run time, since cargo does not rebuild in a checkout that was moved or copied.
pub fn root() -> PathBuf {
    let mut folder = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").expect("cargo runs xtask"));
    folder.pop();
    folder
}

/// The libraries that have `file`.
pub fn libraries_with(file: &str) -> Vec<&'static str> {
    let has_file = |name: &&str| root().join("crates").join(name).join(file).exists();
    LIBRARIES.into_iter().filter(has_file).collect()
}

/// The arguments by which cargo selects `packages`.
pub fn select<'a>(packages: &[&'a str]) -> Vec<&'a str> {
    packages.iter().flat_map(|package| ["-p", package]).collect()
}
