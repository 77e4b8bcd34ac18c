//! What the other crates build on.

#![cfg(not(loom))]

mod adapters;
mod cancel;
mod gate;
mod model;
mod retry;
mod stress;
mod throttle;
mod timer;
mod wake_set;
mod wakeups;
