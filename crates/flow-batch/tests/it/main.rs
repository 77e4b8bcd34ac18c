//! The batcher's promises, checked through its public API.

#![cfg(not(loom))]

#[macro_use]
mod support;

mod backpressure;
mod closing;
mod flushing;
mod logging;
mod retries;
mod shedding;
mod triggers;
mod yielding;
