//! The batcher's promises, checked through its public API.

#![cfg(not(loom))]

#[macro_use]
mod support;

mod backpressure;
mod cancellation;
mod closing;
mod coalescing;
mod flushing;
mod logging;
mod memory;
mod model;
mod options;
mod retries;
mod rows;
mod shedding;
mod shutdown;
mod stress;
mod triggers;
mod types;
mod user_code;
mod weights;
mod yielding;
