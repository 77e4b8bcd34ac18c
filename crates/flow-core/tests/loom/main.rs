//! Loom models of core, run by `cargo xtask loom`.

#![cfg(loom)]

mod buffer;
mod cancel;
mod gate;
mod wake_set;
