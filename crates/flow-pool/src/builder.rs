use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use flow_core::internal::{Gate, Host, is_forever};
use flow_core::{CancelToken, ConfigError, Retry, Runtime};

use crate::Pool;
use crate::events::Events;
use crate::shared::Shared;

/// The options of a [`Pool`].
///
/// ```
/// use flow_pool::{CancelToken, Pool};
///
/// let shutdown = CancelToken::new();
/// let pool = Pool::builder().name("billing").limit(20).cancel_token(shutdown.clone()).build()?;
/// # Ok::<(), flow_pool::ConfigError>(())
/// ```
#[derive(Clone)]
#[must_use = "a builder does nothing until `build` is called"]
pub struct Builder {
    name: Cow<'static, str>,
    limit: usize,
    timeout: Option<Duration>,
    retry: Retry,
    cancel_token: Option<CancelToken>,
    host: Option<Host>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            name: "pool".into(),
            limit: 5,
            timeout: None,
            retry: Retry::none(),
            cancel_token: None,
            host: None,
        }
    }
}

impl Builder {
    /// How many tasks may run at once, across all runs and clones. The default is 5, and
    /// `usize::MAX` means no limit.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// How long each attempt may take before it is dropped. By default, for ever.
    ///
    /// The time runs from when the attempt first waits, so the wait for a slot does not count.
    /// An attempt that timed out is retried if a retry remains.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout).filter(|timeout| !is_forever(*timeout)), ..self }
    }

    /// How a task that failed or timed out is tried again. By default it is not.
    ///
    /// A task keeps its slot through its delays, so retries add no load on what is failing.
    pub fn retry(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }

    /// Once `token` is cancelled, every run and call ends with
    /// [`Error::Cancelled`](crate::Error::Cancelled), and nothing starts again.
    pub fn cancel_token(self, token: CancelToken) -> Self {
        Self { cancel_token: Some(token), ..self }
    }

    /// The `name` field of this pool's `tracing` events. The default is `"pool"`.
    pub fn name(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// The runtime for timers and spawning.
    ///
    /// By default, a pool that is built inside a tokio runtime uses whichever one its caller is
    /// on (feature `tokio`), and any other uses smol's global executor (feature `smol`).
    pub fn runtime(self, runtime: impl Runtime) -> Self {
        Self { host: Some(Host::new(runtime)), ..self }
    }

    /// Makes the pool.
    ///
    /// # Errors
    ///
    /// If `limit` or `timeout` is zero, or if `timeout` or a retry delay is set and there is no
    /// [`runtime`](Self::runtime).
    pub fn build(self) -> Result<Pool, ConfigError> {
        let Self { name, limit, timeout, retry, cancel_token, host } = self;
        if limit == 0 {
            return Err(ConfigError::new("limit", "must be at least 1 (`usize::MAX` is no limit)"));
        }
        if timeout == Some(Duration::ZERO) {
            return Err(ConfigError::new("timeout", "must be above zero (leave it out for none)"));
        }
        let host = host.or_else(Host::pick_following);
        if host.is_none() && timeout.is_some() {
            return Err(Host::missing("`timeout`"));
        }
        if host.is_none() && retry.waits() {
            return Err(Host::missing("the delays of `retry`"));
        }
        Ok(Pool(Arc::new(Shared {
            limit,
            timeout,
            retry,
            cancel_token,
            events: Events::new(name, host.clone()),
            host,
            slots: Gate::new(limit),
            runs: Gate::new(usize::MAX),
        })))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("name", &self.name)
            .field("limit", &self.limit)
            .field("timeout", &self.timeout)
            .field("retry", &self.retry)
            .finish_non_exhaustive()
    }
}
