//! Loom models of core, run by `cargo xtask loom`.

#![cfg(loom)]

mod buffer;
