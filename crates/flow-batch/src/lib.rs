//! A batcher: a flood of writes becomes a few bulk writes, with bounded memory and no silent
//! loss. Every item that it admits is written, or handed to a hook.
//!
//! ```
//! use flow_batch::{Batch, Batcher};
//!
//! struct Views {
//!     path: String,
//!     count: u64,
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
//! let views = Batcher::builder(|batch: Batch<Views>| async move {
//!     // One upsert, in a transaction that also records `batch.id()`, so that a retry after a
//!     // lost reply does not count twice.
//!     println!("batch {} has {} rows", batch.id(), batch.len());
//!     anyhow::Ok(())
//! })
//! .merge_ref(|views| &views.path, |older, newer| older.count += newer.count)
//! .build()?;
//!
//! for path in ["/", "/docs", "/"] {
//!     views.enqueue(Views { path: path.into(), count: 1 }).await?;
//! }
//! views.close().await?;
//! assert_eq!(views.metrics().written, 2);
//! # Ok(()) }
//! ```
//!
//! Start at [`Batcher`] for the ways to add and to close, and at [`Builder`] for the options.
//! Turn on the `tokio` or the `smol` feature, or pass a [`Runtime`] of your own.
//!
//! Items are held in memory, so a crash loses those that are pending. Work that must survive one
//! belongs in a queue or an outbox, or must await [`Batcher::add`] before it is acknowledged.

#![forbid(unsafe_code)]

mod admit;
mod assemble;
mod barrier;
mod batch;
mod batch_id;
mod batcher;
mod builder;
mod callbacks;
mod error;
mod events;
mod flush;
mod options;
mod outcome;
mod receipt;
mod seat;
mod shared;
mod signals;
mod state;
mod stats;
mod store;
mod unwritten;

pub use batch::Batch;
pub use batch_id::BatchId;
pub use batcher::Batcher;
pub use builder::Builder;
pub use error::{Error, Rejected};
#[cfg(feature = "smol")]
pub use flow_core::Smol;
#[cfg(feature = "tokio")]
pub use flow_core::Tokio;
pub use flow_core::{BoxFuture, ConfigError, Retry, Runtime, Signal, SignalStream, Verdict};
pub use options::Overflow;
pub use receipt::Receipt;
pub use signals::ShutdownError;
pub use stats::{Health, Metrics};
pub use unwritten::{Reason, Unwritten};
