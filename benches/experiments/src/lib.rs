//! What the experiments share: a database with fresh tables, the counter sink, and the check of
//! its sums.

mod counters;
mod database;

pub use counters::{Count, Counters, Sums, counter_sink, merged};
pub use database::{Database, Engine, Lab, Location};
