//! Defines, times and reports the rows of the performance suite.
//!
//! # Adding rows
//!
//! Each group is a program of its own, such as `benches/src/bin/bench-pool`, so that tuning one
//! rebuilds no other. Its `main` hands a function to [`main`], and that function adds the rows:
//!
//! ```no_run
//! use flow_harness::{Cx, Figure, Goal, SMOL_1, Sample, Suite, TOKIO_1, TOKIO_2, Unit};
//!
//! fn main() -> anyhow::Result<()> {
//!     flow_harness::main(&[("sums", rows)])
//! }
//!
//! fn rows(suite: &mut Suite) {
//!     // A timing. The ratio is the peer's time over ours, so more is better.
//!     suite
//!         .compare("sum in steps of 1", |cx| sum(cx, 1))
//!         .peer("steps of 2", |cx| sum(cx, 2))
//!         .ops(1_000_000)
//!         .target(TOKIO_1, 2.0, 5.0) // Must, Aim
//!         .target(TOKIO_2, 2.0, 4.0)
//!         .on([SMOL_1]); // No target
//!
//!     // Anything else: bytes, percent, a bound.
//!     suite.measure("hit rate", |_options| {
//!         let (ours, peer) = (46.3, 46.0);
//!         let figure = Figure::new("hit rate", ours, Unit::Percent).peer("moka", peer);
//!         Ok(vec![figure.must(Goal::AtLeast(peer - 0.5)).aim(Goal::AtLeast(peer))])
//!     });
//! }
//!
//! async fn sum(cx: Cx, step: usize) -> Sample {
//!     let each = cx.ops / cx.threads(); // Set-up is not timed.
//!     let watch = cx.start();
//!     let sums = cx.fan_out(cx.threads(), |_| async move { (0..each).step_by(step).count() }).await;
//!     let sample = watch.stop(each * cx.threads());
//!     assert!(sums.iter().all(|&sum| sum == each.div_ceil(step)));
//!     sample
//! }
//! ```
//!
//! - A workload checks its own result, and stops the watch only after the drain.
//! - Give a peer its best ordinary set-up, the same hasher where it takes one, and the same work.
//!   An entry point that has no peer is compared with its nearest sibling.
//! - Build flow's handles with [`Rt::configure`], which sets the runtime as a user would.
//! - Choose [`ops`](Comparison::ops) so that the slower side takes 10 to 40 ms. A row then takes
//!   about 0.4 s on each set-up, and twice that if it has a target.
//! - The whole suite has 8 minutes, of which `pool`, `dedup` and `batch` have 90 s each. A group
//!   prints how long it took.
//! - Every generic workload is compiled once for each type that it is used with. Where a size or
//!   a count can be a plain argument, make it one.
//!
//! # Tuning
//!
//! ```text
//! cargo build --release -p flow-benches --bin bench-pool
//! target/release/bench-pool --list
//! target/release/bench-pool --filter 'map, ready' --filter 'tokio 1'   # rows that match both
//! target/release/bench-pool --targets                                  # rows with a Must
//! perf record -g target/release/bench-pool --filter 'map, ready' --filter 'tokio 1' --profile 3
//! target/release/bench-pool --filter 'map, ready' --criterion          # against its last run
//! ```

mod census;
mod comparison;
mod figure;
mod options;
mod runtime;
mod suite;
mod table;

pub use census::Census;
pub use comparison::{Comparison, Cx, Sample, Stopwatch};
pub use figure::{Figure, Goal, Unit, Value};
pub use options::Options;
pub use runtime::{
    Executor, Flavor, Rt, SMOL_1, SMOL_2, SMOL_8, Setup, TOKIO_1, TOKIO_2, TOKIO_8, Task,
};
pub use suite::{Group, Suite, main};
pub use table::{grid, summary, table};
