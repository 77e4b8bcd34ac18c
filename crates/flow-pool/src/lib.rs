//! An async concurrency limit with timeouts, retries and cancellation, on any runtime.
//!
//! ```
//! use std::time::Duration;
//! use flow_pool::{Pool, Retry};
//!
//! # async fn fetch(url: &str) -> std::io::Result<usize> { Ok(url.len()) }
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let pool = Pool::builder()
//!     .limit(8)
//!     .timeout(Duration::from_secs(2))
//!     .retry(Retry::exponential(3, Duration::from_millis(100)))
//!     .build()?;
//!
//! // At most 8 at a time, across every user of the pool. Results are in input order.
//! let sizes = pool.map(["/a", "/bb", "/ccc"], |url| fetch(url)).await?;
//! assert_eq!(sizes, [2, 3, 4]);
//! # Ok(())
//! # }
//! ```
//!
//! | Work | Method |
//! |---|---|
//! | One task | [`Pool::call`], or [`Pool::call_once`] if it cannot be repeated |
//! | A function over items | [`Pool::map`] |
//! | A list of tasks | [`Pool::run`], or [`Pool::run_once`] if they cannot be repeated |
//! | Results as they finish, or endless input | [`Pool::stream`] |
//! | Tasks that need several threads | [`Pool::run_spawned`] |
//!
//! Timeouts, retry delays and `run_spawned` need a [`Runtime`]: turn on the `tokio` or `smol`
//! feature, or pass your own to [`Builder::runtime`].

#![forbid(unsafe_code)]

mod builder;
mod call;
mod cancel_watch;
mod claim;
mod engine;
mod error;
mod events;
mod idle;
mod in_order;
mod lifecycle;
mod nesting;
mod pool;
mod recipe;
mod retry_if;
mod run;
mod shared;
mod solo;
mod spawned;
mod stream;
mod task;

pub use builder::Builder;
pub use call::Call;
pub use error::Error;
#[cfg(feature = "smol")]
pub use flow_core::Smol;
#[cfg(feature = "tokio")]
pub use flow_core::Tokio;
pub use flow_core::{BoxFuture, CancelToken, Cancelled, ConfigError, Retry, Runtime, Verdict};
pub use idle::Idle;
pub use pool::Pool;
pub use retry_if::{NeverRetry, RetryAll};
pub use run::Run;
pub use spawned::RunSpawned;
pub use stream::RunStream;
