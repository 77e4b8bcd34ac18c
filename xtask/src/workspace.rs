//! What the commands know about the workspace.

use std::path::Path;

/// The crates that are published.
pub const LIBRARIES: [&str; 6] =
    ["flow-tokio", "flow-smol", "flow-core", "flow-pool", "flow-dedup", "flow-batch"];

/// The libraries that have a feature for each of [`RUNTIMES`].
pub const PRIMITIVES: [&str; 4] = ["flow-core", "flow-pool", "flow-dedup", "flow-batch"];

pub const RUNTIMES: [&str; 2] = ["tokio", "smol"];

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the workspace")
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
