//! The pool's promises, on every runtime.

#![cfg(not(loom))]

mod allocations;
mod cancellation;
mod config;
mod dropping;
mod fail_fast;
mod idle;
mod logging;
mod model;
mod nesting;
mod ordering;
mod panics;
mod retries;
mod sharing;
mod spawned;
mod streams;
mod stress;
mod support;
mod timeouts;
mod types;
mod yielding;
