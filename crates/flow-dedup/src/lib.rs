//! Async single flight with a TTL cache: one load a key, on any runtime.
//!
//! When many callers miss the same key, one of them runs its loader and the rest share the
//! outcome. A [`Dedup`] takes a loader with each call; a [`DedupFn`] wraps one function, and can
//! refresh its values in the background. [`Builder`] has every option.
//!
//! ```
//! use std::time::Duration;
//! use flow_dedup::Dedup;
//!
//! async fn fetch_name(id: u64) -> anyhow::Result<String> {
//!     Ok(format!("user {id}"))
//! }
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<()> {
//!     let names = Dedup::builder().ttl(Duration::from_mins(1)).build()?;
//!     assert_eq!(names.call(&7, || fetch_name(7)).await?, "user 7");
//!
//!     // After a write to the source:
//!     names.invalidate(&7);
//!     Ok(())
//! }
//! ```
//!
//! - **No stale write.** A load that began before `force`, `insert`, `invalidate` or
//!   `clear_cache` still answers its callers, but is never stored or joined.
//! - **Nobody is stranded.** If the caller who runs a load is dropped, a waiter takes over. If the
//!   load fails, times out or panics, every waiter is told, and the next call loads again.
//! - **Bounded.** `max_size` is a hard bound, and an expired value is never returned.
//!
//! Turn on the `tokio` or `smol` feature, or pass your own [`Runtime`]. A cache with no TTL and no
//! timeout needs none.

#![forbid(unsafe_code)]

mod bounds;
mod builder;
mod cache;
mod call;
mod caller;
mod clock;
mod dedup;
mod dedup_fn;
mod error;
mod events;
mod eviction;
mod flights;
mod hash;
mod leftover;
mod options;
mod refresh;
mod stats;
mod store;
mod sweep;

use bounds::{Failure, Key, Value};
pub use builder::Builder;
pub use dedup::Dedup;
pub use dedup_fn::DedupFn;
pub use error::Error;
pub use eviction::Eviction;
#[cfg(feature = "smol")]
pub use flow_core::Smol;
#[cfg(feature = "tokio")]
pub use flow_core::Tokio;
pub use flow_core::{BoxFuture, ConfigError, Runtime, Signal, SignalStream};
pub use stats::Stats;
