//! The programs as real processes, and the libraries against real databases.

#![cfg(not(loom))]

mod store;
mod support;
