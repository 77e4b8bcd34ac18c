use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use crate::cache::Cache;
use crate::call::{Call, Kind};
use crate::{Builder, Error, Stats};

/// A cache that runs one load at a time for each key, and shares its outcome.
///
/// Clones share the cache. Each hit clones the value, so put a large one in an `Arc`.
///
/// ```
/// use flow_dedup::Dedup;
///
/// # smol::block_on(async {
/// let lengths: Dedup<String, usize, std::io::Error> = Dedup::builder().max_size(1_000).build()?;
///
/// assert_eq!(lengths.call("flow", || async { Ok(4) }).await?, 4);
/// assert_eq!(lengths.call("flow", || async { unreachable!("it is cached") }).await?, 4);
/// # anyhow::Ok(()) }).unwrap();
/// ```
pub struct Dedup<K, V, E> {
    pub(crate) cache: Arc<Cache<K, V, E>>,
    handles: Arc<LastHandle<K, V, E>>,
}

/// Background tasks hold the cache too, so its own count cannot say when the handles are gone.
struct LastHandle<K, V, E>(Arc<Cache<K, V, E>>);

impl<K, V, E> Drop for LastHandle<K, V, E> {
    fn drop(&mut self) {
        self.0.closed.cancel();
        self.0.clear();
    }
}

impl<K, V, E> Dedup<K, V, E> {
    /// Starts from the defaults: 100,000 entries, oldest out first, no TTL and no timeout.
    pub fn builder() -> Builder<K, V, E> {
        Builder::default()
    }

    pub(crate) fn new(cache: Cache<K, V, E>) -> Self {
        let cache = Arc::new(cache);
        Self { handles: Arc::new(LastHandle(cache.clone())), cache }
    }

    /// Drops every entry. Loads under way still answer their callers, but are not stored.
    ///
    /// The entries are freed on this thread, after other callers have been let in again.
    ///
    /// ```
    /// # let users: flow_dedup::Dedup<u64, &str, ()> = flow_dedup::Dedup::builder().build()?;
    /// users.insert(7, "Ada");
    /// users.clear_cache();
    /// assert!(users.is_empty());
    /// # anyhow::Ok(())
    /// ```
    pub fn clear_cache(&self) {
        self.cache.clear();
    }

    /// The number of entries, never above `max_size`. One that has expired counts until it is
    /// swept or asked for; a load under way does not count.
    pub fn len(&self) -> usize {
        self.cache.len()
    }

    /// Whether [`len`](Self::len) is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The counters so far. [`Stats`] has an example.
    pub fn stats(&self) -> Stats {
        self.cache.stats()
    }
}

impl<K, V, E> Dedup<K, V, E>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    E: fmt::Debug + Send + Sync + 'static,
{
    /// Gives the cached value, or else the outcome of the key's load, which `loader` starts if
    /// none is under way.
    ///
    /// The load runs inside this future, so it may borrow and need not be `Send`. It may call
    /// other keys, in no cycle. Errors are shared and never kept.
    ///
    /// ```
    /// use flow_dedup::Dedup;
    /// use futures_lite::future::{yield_now, zip};
    ///
    /// # smol::block_on(async {
    /// let users: Dedup<u64, String, String> = Dedup::builder().build()?;
    /// let load = || async {
    ///     yield_now().await; // the query
    ///     Ok("Ada".to_string())
    /// };
    /// let (first, second) = zip(users.call(&7, load), users.call(&7, load)).await;
    ///
    /// assert_eq!(first?, second?);
    /// assert_eq!((users.stats().misses, users.stats().joined), (1, 1));
    /// # anyhow::Ok(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// If the load fails, times out, or panics in another caller.
    ///
    /// # Panics
    ///
    /// If this call's own loader does.
    ///
    /// # Cancel safety
    ///
    /// Dropping this future drops its load, if it runs one, or the refresh that it waits for. One
    /// of the callers who wait then takes over, with its own loader and a new timeout.
    #[inline]
    pub fn call<Q, L, F>(&self, key: &Q, loader: L) -> impl Future<Output = Result<V, Error<E>>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
        L: FnOnce() -> F,
        F: Future<Output = Result<V, E>>,
    {
        Call::new(
            &self.cache,
            Kind::MayHit,
            loader,
            move |caller, _, waker| caller.cache.begin(key, caller, waker, None),
            |loader| loader(),
        )
    }

    /// Drops the key's entry, loads it afresh, and keeps the result. Later calls join this load;
    /// an earlier one still answers its callers, but is not stored.
    ///
    /// ```
    /// # smol::block_on(async {
    /// # let users: flow_dedup::Dedup<u64, &str, String> = flow_dedup::Dedup::builder().build()?;
    /// users.insert(7, "Ada");
    /// users.force(&7, || async { Ok("Ada Lovelace") }).await?;
    /// assert_eq!(users.get(&7), Some("Ada Lovelace"));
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
    pub fn force<Q, L, F>(&self, key: &Q, loader: L) -> impl Future<Output = Result<V, Error<E>>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
        L: FnOnce() -> F,
        F: Future<Output = Result<V, E>>,
    {
        Call::new(
            &self.cache,
            Kind::Loads,
            loader,
            move |caller, _, _| {
                caller.cache.begin_afresh(key, caller);
                None
            },
            |loader| loader(),
        )
    }

    /// The cached value, if it has not expired. This neither loads nor waits for a load.
    ///
    /// ```
    /// # let ids: flow_dedup::Dedup<String, u64, ()> = flow_dedup::Dedup::builder().build()?;
    /// ids.insert("Ada".to_string(), 7);
    /// assert_eq!(ids.get("Ada"), Some(7));
    /// assert_eq!(ids.get("Grace"), None);
    /// # anyhow::Ok(())
    /// ```
    #[inline]
    pub fn get<Q>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.cache.get(key)
    }

    /// Stores a value as the newest entry, with a full lifetime. A load under way for the key
    /// still answers its callers, but does not overwrite this.
    ///
    /// ```
    /// # let users: flow_dedup::Dedup<u64, &str, ()> = flow_dedup::Dedup::builder().build()?;
    /// users.insert(7, "Ada");
    /// assert_eq!(users.get(&7), Some("Ada"));
    /// # anyhow::Ok(())
    /// ```
    pub fn insert(&self, key: K, value: V) {
        self.cache.insert(key, value);
    }

    /// Drops the key's entry, so that the next call loads. A load under way still answers its
    /// callers, but is not stored. Call this after a write to the source has committed.
    ///
    /// ```
    /// # let users: flow_dedup::Dedup<u64, &str, ()> = flow_dedup::Dedup::builder().build()?;
    /// users.insert(7, "Ada");
    /// users.invalidate(&7);
    /// assert_eq!(users.get(&7), None);
    /// # anyhow::Ok(())
    /// ```
    pub fn invalidate<Q>(&self, key: &Q)
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.cache.invalidate(key);
    }

    /// Panics if the cache's structures disagree. For this crate's own tests.
    #[doc(hidden)]
    pub fn assert_invariants(&self) {
        self.cache.assert_invariants();
    }
}

impl<K, V, E> Clone for Dedup<K, V, E> {
    fn clone(&self) -> Self {
        Self { cache: self.cache.clone(), handles: self.handles.clone() }
    }
}

impl<K, V, E> fmt::Debug for Dedup<K, V, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.cache.options.name;
        f.debug_struct("Dedup")
            .field("name", name)
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
