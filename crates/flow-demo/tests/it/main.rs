//! The programs as real processes, and the libraries against real databases.

#![cfg(not(loom))]

mod databases;
mod page_views;
mod process;
mod row_results;
mod service;
mod store;
mod telemetry;
mod third_executor;
