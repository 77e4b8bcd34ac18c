//! `cargo xtask bench`: builds and runs the program of each group, and prints one table.
//!
//! The groups are programs of their own so that each has the allocator and the heap to itself,
//! and so that tuning one rebuilds no other. `flow_harness` says how to add a row.

mod groups;
mod page;
mod plots;

use anyhow::Result;
use clap::Parser;
use flow_harness::{Options, summary, table};

use crate::groups::Group;

/// Measures flow beside its peers, and puts it through faults.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Args {
    /// What to run; by default, every group that measures speed or size
    groups: Vec<Group>,

    /// Rewrite these groups' tables and plots in docs/performance.md
    #[arg(long, conflicts_with_all = ["quick", "filter", "targets", "list", "profile", "criterion"])]
    save: bool,

    #[command(flatten)]
    options: Options,
}

fn main() -> Result<()> {
    let Args { mut groups, save, options } = Args::parse();
    if groups.is_empty() {
        groups = Group::defaults(&options);
    }
    let figures = groups::run(&groups, &options)?;
    if !options.list && !options.criterion {
        println!("\n{}\n{}", table(&figures), summary(&figures, &options)?);
    }
    if save {
        page::save(&groups, &figures)?;
    }
    Ok(())
}

/// This package. Asked at run time, since cargo does not rebuild in a checkout that was copied.
fn folder() -> std::path::PathBuf {
    std::env::var_os("CARGO_MANIFEST_DIR").expect("`cargo xtask bench` runs the suite").into()
}
