//! The `memory` group. It is the only one of this package's programs whose allocator counts.

mod allocations;
mod entries;
mod idle;

use std::alloc::System;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn main() -> anyhow::Result<()> {
    flow_harness::main(&[("memory", |suite| {
        allocations::rows(suite);
        entries::rows(suite);
        idle::rows(suite);
    })])
}

/// How often any thread has allocated or reallocated.
fn allocation_count() -> usize {
    let stats = HEAP.stats();
    stats.allocations + stats.reallocations
}

/// The bytes that are allocated now.
fn live_bytes() -> usize {
    let stats = HEAP.stats();
    stats.bytes_allocated - stats.bytes_deallocated
}
