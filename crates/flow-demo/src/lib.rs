//! What flow's example programs, docs and benchmarks share: a small database, on SQLite or
//! PostgreSQL, with the statements that a batcher's sink needs.

pub mod store;
