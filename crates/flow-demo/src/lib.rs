//! What flow's example programs, docs and benchmarks share: a small database, on SQLite or
//! PostgreSQL, with the statements that a batcher's sink needs.
//!
//! The programs are in `src/bin`, and `docs/examples.md` says how to run them.

pub mod cli;
pub mod store;

/// Every Rust snippet of the READMEs and of `docs/*.md`, as `build.rs` lists them.
#[cfg(doctest)]
mod pages {
    include!(concat!(env!("OUT_DIR"), "/pages.rs"));
}
