use std::fmt;
use std::hash::Hash;
use std::pin::Pin;
use std::sync::Arc;

use flow_core::internal::turn;
use futures_lite::future::yield_now;

use crate::cache::Start;
use crate::{Dedup, Error};

type BoxLoad<V, E> = Pin<Box<dyn Future<Output = Result<V, E>> + Send>>;

/// How a call's key comes from its arguments.
pub(crate) enum KeyOf<A, K> {
    /// They are the key, so a hit clones nothing.
    Itself(fn(&A) -> &K),
    Computed(Arc<dyn Fn(&A) -> K + Send + Sync>),
}

impl<A, K> KeyOf<A, K> {
    #[inline]
    fn with<R>(&self, args: &A, use_key: impl FnOnce(&K) -> R) -> R {
        // Outlives `use_key`, which may have started a flight that nothing guards yet.
        let computed;
        use_key(match self {
            Self::Itself(key_of) => key_of(args),
            Self::Computed(key_of) => {
                computed = crate::leftover::Leftover(Some(key_of(args)));
                computed.0.as_ref().expect("it was just set")
            }
        })
    }
}

/// A function of `A` with a cache of its own, keyed by `K`.
///
/// [`Builder::wrap`](crate::Builder::wrap), [`wrap_with`](crate::Builder::wrap_with) and
/// [`wrap_by`](crate::Builder::wrap_by) make one. Clones share the cache.
///
/// ```
/// use flow_dedup::{Dedup, DedupFn};
///
/// async fn fetch_user(id: u64) -> Result<String, std::io::Error> {
///     Ok(format!("user {id}"))
/// }
///
/// # smol::block_on(async {
/// let fetch: DedupFn<u64, u64, String, std::io::Error> = Dedup::builder().wrap(fetch_user)?;
/// assert_eq!(fetch.call(7).await?, "user 7");
/// # anyhow::Ok(()) }).unwrap();
/// ```
pub struct DedupFn<A, K, V, E> {
    dedup: Dedup<K, V, E>,
    key_of: KeyOf<A, K>,
    function: Arc<dyn Fn(A) -> BoxLoad<V, E> + Send + Sync>,
}

impl<A, K, V, E> DedupFn<A, K, V, E> {
    pub(crate) fn new<F: Future<Output = Result<V, E>> + Send + 'static>(
        dedup: Dedup<K, V, E>,
        key_of: KeyOf<A, K>,
        function: impl Fn(A) -> F + Send + Sync + 'static,
    ) -> Self {
        Self { dedup, key_of, function: Arc::new(move |args| Box::pin(function(args))) }
    }

    /// Calls the function itself: no cache, no sharing, no timeout and no counters.
    ///
    /// ```
    /// # smol::block_on(async {
    /// let double = flow_dedup::Dedup::builder().wrap(|n: u32| async move { anyhow::Ok(2 * n) })?;
    /// assert_eq!(double.raw(4).await?, 8);
    /// assert!(double.dedup().is_empty());
    /// # anyhow::Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// The function's own.
    ///
    /// # Cancel safety
    ///
    /// That of the function.
    pub async fn raw(&self, args: A) -> Result<V, E> {
        (self.function)(args).await
    }

    /// As [`Dedup::clear_cache`].
    pub fn clear_cache(&self) {
        self.dedup.clear_cache();
    }

    /// The cache, to reach its entries by key and to read its counters. Reads through it start
    /// no refresh.
    ///
    /// ```
    /// # smol::block_on(async {
    /// let double = flow_dedup::Dedup::builder().wrap(|n: u32| async move { anyhow::Ok(2 * n) })?;
    /// double.call(4).await?;
    /// double.dedup().invalidate(&4);
    /// assert_eq!(double.dedup().get(&4), None);
    /// # anyhow::Ok(()) }).unwrap();
    /// ```
    pub fn dedup(&self) -> &Dedup<K, V, E> {
        &self.dedup
    }
}

impl<A, K, V, E> DedupFn<A, K, V, E>
where
    A: Send + 'static,
    K: Clone + Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: fmt::Debug + Send + Sync + 'static,
{
    /// As [`Dedup::call`], with the function as the loader. A hit on a value that is older than
    /// [`refresh_after`](crate::Builder::refresh_after) also starts its refresh, with these `args`.
    ///
    /// ```
    /// # smol::block_on(async {
    /// let add = flow_dedup::Dedup::builder().wrap(|(a, b): (u8, u8)| async move { anyhow::Ok(a + b) })?;
    /// assert_eq!(add.call((2, 3)).await?, 5);
    /// # anyhow::Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// If the load fails, times out, or panics in another caller.
    ///
    /// # Cancel safety
    ///
    /// Dropping this future drops its load, if it runs one. One of the callers who wait then
    /// takes over, with its own arguments. A refresh goes on.
    #[inline]
    pub async fn call(&self, args: A) -> Result<V, Error<E>> {
        if turn::is_over() {
            yield_now().await;
        }
        let cache = &self.dedup.cache;
        let start = self.key_of.with(&args, |key| {
            cache.try_hit(key).map_or_else(|hash| cache.start(hash, key, true), Start::Hit)
        });
        let load = match start {
            Start::Hit(value) => return Ok(value),
            Start::Refresh(value, ticket, deadline) => {
                let function = self.function.clone();
                cache.spawn_refresh(ticket, deadline, move || function(args));
                return Ok(value);
            }
            Start::Load(load) => load,
        };
        load.run(cache, || (self.function)(args)).await
    }

    /// As [`Dedup::force`], with the function as the loader.
    ///
    /// ```
    /// # smol::block_on(async {
    /// let double = flow_dedup::Dedup::builder().wrap(|n: u32| async move { anyhow::Ok(2 * n) })?;
    /// double.dedup().insert(4, 0);
    /// assert_eq!(double.force(4).await?, 8);
    /// # anyhow::Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// If the load fails or times out. The old entry is gone all the same.
    ///
    /// # Cancel safety
    ///
    /// As [`call`](Self::call). The old entry is dropped in the first poll.
    pub async fn force(&self, args: A) -> Result<V, Error<E>> {
        let cache = &self.dedup.cache;
        let load = self.key_of.with(&args, |key| cache.start_afresh(key));
        let outcome = load.run(cache, || (self.function)(args)).await;
        if turn::is_over() {
            yield_now().await;
        }
        outcome
    }
}

impl<A, K, V, E> Clone for DedupFn<A, K, V, E> {
    fn clone(&self) -> Self {
        let key_of = match &self.key_of {
            KeyOf::Itself(key_of) => KeyOf::Itself(*key_of),
            KeyOf::Computed(key_of) => KeyOf::Computed(key_of.clone()),
        };
        Self { dedup: self.dedup.clone(), key_of, function: self.function.clone() }
    }
}

impl<A, K, V, E> fmt::Debug for DedupFn<A, K, V, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DedupFn").field("dedup", &self.dedup).finish_non_exhaustive()
    }
}
