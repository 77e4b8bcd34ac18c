//! The `pool` group. `flow_harness` says how to add a row, and how to run one alone.

use flow_harness::Suite;

fn main() -> anyhow::Result<()> {
    flow_harness::main(&[("pool", rows)])
}

fn rows(_suite: &mut Suite) {}
