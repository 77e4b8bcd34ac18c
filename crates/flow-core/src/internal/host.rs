use std::ops::Deref;
use std::sync::Arc;

use crate::{ConfigError, Runtime};

/// The runtime that a handle was built with.
#[derive(Clone)]
pub struct Host(Arc<dyn Runtime>);

impl Host {
    pub fn new(runtime: impl Runtime) -> Self {
        Self(Arc::new(runtime))
    }

    /// The default for a handle that stays on the runtime that it was built on.
    pub fn pick_fixed() -> Option<Self> {
        #[cfg(feature = "tokio")]
        if let Some(tokio) = crate::Tokio::try_current() {
            return Some(Self::new(tokio));
        }
        Self::smol()
    }

    /// The default for a handle that may outlive the tokio runtime that it was built on.
    pub fn pick_following() -> Option<Self> {
        #[cfg(feature = "tokio")]
        if let Some(tokio) = crate::Tokio::try_current() {
            return Some(Self::new(tokio.following_caller()));
        }
        Self::smol()
    }

    fn smol() -> Option<Self> {
        #[cfg(feature = "smol")]
        return Some(Self::new(crate::Smol::global()));
        #[cfg(not(feature = "smol"))]
        None
    }

    /// The error for when none could be picked. `needed_by` is, for example, "`ttl`".
    pub fn missing(needed_by: &str) -> ConfigError {
        let first_fix = match cfg!(feature = "tokio") {
            true => "call `build()` inside a tokio runtime (or turn on the `smol` feature)",
            false => "turn on the crate's `tokio` or `smol` feature",
        };
        let problem = format!(
            "is needed by {needed_by}, and none was found: {first_fix}, or pass one to the \
             builder's `.runtime(..)`"
        );
        ConfigError::new("runtime", problem)
    }
}

impl Deref for Host {
    type Target = dyn Runtime;

    #[inline]
    fn deref(&self) -> &dyn Runtime {
        &*self.0
    }
}
