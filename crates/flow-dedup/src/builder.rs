use std::borrow::Cow;
use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use flow_core::internal::Host;
use flow_core::{ConfigError, Runtime};

use crate::cache::Cache;
use crate::dedup_fn::KeyOf;
use crate::options::{Options, TtlFor};
use crate::{Dedup, DedupFn, Eviction};

/// The options of a [`Dedup`] or a [`DedupFn`]. For any duration, `Duration::MAX` means never.
///
/// ```
/// use std::time::Duration;
/// use flow_dedup::Dedup;
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let users: Dedup<u64, String, std::io::Error> = Dedup::builder()
///     .name("users")
///     .ttl(Duration::from_mins(1))
///     .max_size(10_000)
///     .timeout(Duration::from_secs(2))
///     .build()?;
/// # Ok(()) }
/// ```
#[must_use = "a builder does nothing until `build` or `wrap` is called"]
pub struct Builder<K, V, E> {
    options: Options<K, V>,
    host: Option<Host>,
    error: PhantomData<fn() -> E>,
}

impl<K, V, E> Builder<K, V, E> {
    /// How long a value is served, from when its load completed. By default, for ever.
    ///
    /// Zero shares loads and keeps nothing.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.options.ttl = ttl;
        self
    }

    /// A lifetime for each value that is loaded or inserted, never above [`ttl`](Self::ttl).
    /// A value whose lifetime is zero is not kept.
    ///
    /// ```
    /// use std::time::Duration;
    /// use flow_dedup::Dedup;
    ///
    /// #[derive(Clone)]
    /// struct Token {
    ///     expires_in: Duration,
    /// }
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// let tokens: Dedup<String, Token, std::io::Error> = Dedup::builder()
    ///     .ttl_for(|_, token: &Token| token.expires_in.saturating_sub(Duration::from_secs(30)))
    ///     .build()?;
    ///
    /// tokens.insert("nearly spent".into(), Token { expires_in: Duration::from_secs(10) });
    /// assert!(tokens.is_empty());
    /// # Ok(()) }
    /// ```
    pub fn ttl_for(mut self, lifetime: impl Fn(&K, &V) -> Duration + Send + Sync + 'static) -> Self
    where
        K: Clone,
    {
        self.options.ttl_for = Some(TtlFor { lifetime: Box::new(lifetime), clone_key: K::clone });
        self
    }

    /// With `false`, concurrent calls still share a load, but nothing is kept. Default `true`.
    pub fn cache(mut self, cache: bool) -> Self {
        self.options.cache = cache;
        self
    }

    /// A hard bound on the entries; nothing is evicted below it. Default 100,000.
    ///
    /// Zero keeps nothing, and `usize::MAX` sets no bound. Memory is taken as entries arrive.
    pub fn max_size(mut self, entries: usize) -> Self {
        self.options.max_size = entries;
        self
    }

    /// Which entry makes way at [`max_size`](Self::max_size). Default [`Eviction::Fifo`].
    pub fn eviction(mut self, eviction: Eviction) -> Self {
        self.options.eviction = eviction;
        self
    }

    /// How long each load may take, before it is dropped and its callers get
    /// [`TimedOut`](crate::Error::TimedOut). By default, for ever. Zero is refused.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = timeout;
        self
    }

    /// A call that finds a value this old gets it at once, and starts one background load to
    /// replace it. By default, never. It needs a wrapped function, and must be below the `ttl`.
    ///
    /// If the refresh fails, the old value stays until it expires, and the next refresh waits
    /// this long again.
    ///
    /// ```
    /// use std::time::Duration;
    /// use flow_dedup::Dedup;
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> anyhow::Result<()> {
    /// let rate = Dedup::builder()
    ///     .ttl(Duration::from_mins(1))
    ///     .refresh_after(Duration::from_secs(10))
    ///     .wrap(|_currency: String| async { anyhow::Ok(1.25) })?;
    /// rate.dedup().insert("EUR".into(), 1.0);
    ///
    /// tokio::time::sleep(Duration::from_secs(10)).await;
    /// assert_eq!(rate.call("EUR".into()).await?, 1.0);
    /// tokio::time::sleep(Duration::from_secs(1)).await;
    /// assert_eq!(rate.call("EUR".into()).await?, 1.25);
    /// # Ok(()) }
    /// ```
    pub fn refresh_after(mut self, age: Duration) -> Self {
        self.options.refresh_after = age;
        self
    }

    /// The field `name` of this cache's `tracing` events. Default `"dedup"`.
    pub fn name(mut self, name: impl Into<Cow<'static, str>>) -> Self {
        self.options.name = name.into();
        self
    }

    /// The runtime for the clock, timers and background tasks. Only options with a duration
    /// need one.
    ///
    /// By default it is the caller's tokio runtime, if that feature is on and the cache is built
    /// inside one, and otherwise smol, if that feature is on.
    pub fn runtime(mut self, runtime: impl Runtime) -> Self {
        self.host = Some(Host::new(runtime));
        self
    }
}

impl<K, V, E> Builder<K, V, E>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: fmt::Debug + Send + Sync + 'static,
{
    /// Makes a cache to which each call brings its own loader.
    ///
    /// # Errors
    ///
    /// If an option is out of range, two conflict, or one needs a runtime and there is none.
    /// [`refresh_after`](Self::refresh_after) is refused.
    pub fn build(self) -> Result<Dedup<K, V, E>, ConfigError> {
        if self.options.refreshes() {
            let problem = "cannot work with `build`, whose loaders may borrow and so cannot run \
                           in the background: use `wrap`, `wrap_with` or `wrap_by`";
            return Err(ConfigError::new("refresh_after", problem));
        }
        self.finish()
    }

    /// Gives `function` a cache of its own, keyed by its argument. Several arguments are a tuple.
    /// [`DedupFn`] has an example.
    ///
    /// # Errors
    ///
    /// If an option is out of range, two conflict, or one needs a runtime and there is none.
    pub fn wrap<L, F>(self, function: L) -> Result<DedupFn<K, K, V, E>, ConfigError>
    where
        K: Clone,
        L: Fn(K) -> F + Send + Sync + 'static,
        F: Future<Output = Result<V, E>> + Send + 'static,
    {
        Ok(DedupFn::new(self.finish()?, KeyOf::Itself(|key| key), function))
    }

    /// As [`wrap`](Self::wrap), and each load gets a clone of `state`, such as a client.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use flow_dedup::Dedup;
    ///
    /// # smol::block_on(async {
    /// let names = Arc::new(["Ada", "Grace"]);
    /// let name = Dedup::builder().wrap_with(names, |names, id: usize| async move {
    ///     names.get(id).copied().ok_or("no such user")
    /// })?;
    /// assert_eq!(name.call(1).await?, "Grace");
    /// # anyhow::Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As [`wrap`](Self::wrap).
    pub fn wrap_with<S, L, F>(
        self,
        state: S,
        function: L,
    ) -> Result<DedupFn<K, K, V, E>, ConfigError>
    where
        K: Clone,
        S: Clone + Send + Sync + 'static,
        L: Fn(S, K) -> F + Send + Sync + 'static,
        F: Future<Output = Result<V, E>> + Send + 'static,
    {
        self.wrap(move |key| function(state.clone(), key))
    }

    /// As [`wrap`](Self::wrap), and calls whose arguments have the same `key` share a value.
    ///
    /// ```
    /// use flow_dedup::Dedup;
    ///
    /// # smol::block_on(async {
    /// let search = Dedup::builder().wrap_by(
    ///     |query: &String| query.to_lowercase(),
    ///     |query| async move { anyhow::Ok(format!("results for {query}")) },
    /// )?;
    /// assert_eq!(search.call("Rust".into()).await?, "results for Rust");
    /// assert_eq!(search.call("RUST".into()).await?, "results for Rust");
    /// # anyhow::Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As [`wrap`](Self::wrap).
    pub fn wrap_by<A, L, F>(
        self,
        key: impl Fn(&A) -> K + Send + Sync + 'static,
        function: L,
    ) -> Result<DedupFn<A, K, V, E>, ConfigError>
    where
        A: Send + 'static,
        K: Clone,
        L: Fn(A) -> F + Send + Sync + 'static,
        F: Future<Output = Result<V, E>> + Send + 'static,
    {
        Ok(DedupFn::new(self.finish()?, KeyOf::Computed(Arc::new(key)), function))
    }

    fn finish(self) -> Result<Dedup<K, V, E>, ConfigError> {
        self.options.check()?;
        let host = self.options.host(self.host)?;
        Ok(Dedup::new(Cache::new(self.options, host)))
    }
}

impl<K, V, E> Default for Builder<K, V, E> {
    fn default() -> Self {
        Self { options: Options::default(), host: None, error: PhantomData }
    }
}

impl<K, V, E> fmt::Debug for Builder<K, V, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("name", &self.options.name).finish_non_exhaustive()
    }
}
