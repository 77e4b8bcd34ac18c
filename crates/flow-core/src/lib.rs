//! What the flow crates share: the [`Runtime`] they run on, [`Retry`] policies and the
//! [`CancelToken`].
//!
//! `flow-pool`, `flow-dedup` and `flow-batch` re-export all that they need from here, so depend
//! on this crate only to implement [`Runtime`] in a library of its own.
//!
//! | Feature | Gives |
//! |---|---|
//! | `tokio` | `Tokio`, which a builder picks when it is built inside a tokio runtime |
//! | `smol` | `Smol`, which a builder picks otherwise |
//!
//! With neither, no executor is linked.

mod adapters;
mod cancel;
mod config_error;
#[doc(hidden)]
pub mod internal;
mod retry;
mod runtime;

pub use cancel::{CancelToken, Cancelled};
pub use config_error::ConfigError;
#[cfg(feature = "smol")]
pub use flow_smol::Smol;
#[cfg(feature = "tokio")]
pub use flow_tokio::Tokio;
pub use retry::{Retry, Verdict};
pub use runtime::{BoxFuture, Runtime, Signal, SignalStream};
