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
        Self { host: self.host.or_else(Host::pick_following), ..self }.build_as_given()
    }

    fn build_as_given(self) -> Result<Pool, ConfigError> {
        let Self { name, limit, timeout, retry, cancel_token, host } = self;
        if limit == 0 {
            return Err(ConfigError::new("limit", "must be at least 1 (`usize::MAX` is no limit)"));
        }
        if timeout == Some(Duration::ZERO) {
            return Err(ConfigError::new("timeout", "must be above zero (leave it out for none)"));
        }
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

/// The other tests link both runtimes, so one is always picked there.
#[cfg(test)]
mod without_a_runtime {
    use futures_lite::future::{block_on, ready};

    use super::*;
    use crate::{Error, Verdict};

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn timers_are_refused_with_both_fixes() {
        for builder in
            [Pool::builder().timeout(SECOND), Pool::builder().retry(Retry::fixed(1, SECOND))]
        {
            let message = builder.build_as_given().unwrap_err().to_string();
            assert!(message.contains("feature") && message.contains(".runtime(..)"), "{message}");
        }
    }

    #[test]
    fn only_spawning_and_sleeping_fail() {
        let builder = Pool::builder().timeout(Duration::MAX).retry(Retry::fixed(1, Duration::ZERO));
        let pool = builder.build_as_given().unwrap();
        let fail = || ready(Err::<(), _>(()));
        let later = |(): &()| Verdict::RetryAfter(SECOND);
        assert_eq!(
            block_on(pool.run([fail])),
            Err(Error::Failed { index: 0, attempts: 2, error: () })
        );
        assert_eq!(block_on(pool.run([fail]).retry_if(later)), Err(Error::NoRuntime));
        assert_eq!(block_on(pool.call(fail).retry_if(later)), Err(Error::NoRuntime));
        assert_eq!(block_on(pool.run_spawned([fail])), Err(Error::NoRuntime));
        assert_eq!(pool.running(), 0);
    }
}
