//! The behaviour of the cache, through its public API.

#![cfg(not(loom))]

mod allocations;
mod config;
mod eviction;
mod expiry;
mod hand_over;
mod logging;
mod model;
mod panics;
mod reentry;
mod refresh;
mod runtimes;
mod sharing;
mod stale_writes;
mod stress;
mod support;
mod timeouts;
mod types;
mod wrapped;
