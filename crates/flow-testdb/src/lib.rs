//! A throwaway PostgreSQL cluster for tests and benchmarks, from Debian's `postgresql` package.
//!
//! ```no_run
//! let cluster = flow_testdb::Cluster::start()?;
//! println!("psql {}", cluster.url());
//! # anyhow::Ok(())
//! ```

mod cluster;
mod installation;

pub use cluster::Cluster;

/// The environment variable that makes [`Cluster::for_test`] skip. `cargo xtask test` sets it, and
/// says so, when it cannot start a cluster.
pub const SKIP_VARIABLE: &str = "FLOW_SKIP_POSTGRES";
