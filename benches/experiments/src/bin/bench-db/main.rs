//! The `db` and `window` groups: counter upserts on a real database.

mod db;
mod load;
mod window;
mod writer;

fn main() -> anyhow::Result<()> {
    flow_harness::main(&[("db", db::rows), ("window", window::rows)])
}
