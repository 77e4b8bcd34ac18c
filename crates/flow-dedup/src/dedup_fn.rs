use std::fmt;
use std::hash::Hash;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Waker;

use crate::call::{Call, Kind};
use crate::caller::Caller;
use crate::leftover::Leftover;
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
    fn with<R>(&self, args: &Option<A>, use_key: impl FnOnce(&K) -> R) -> R {
        let args = args.as_ref().expect("a call begins before its load takes the arguments");
        // A panic in its `Drop` must not come between a refresh and its task.
        let computed;
        use_key(match self {
            Self::Itself(key_of) => key_of(args),
            Self::Computed(key_of) => {
                computed = Leftover(Some(key_of(args)));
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
    /// takes over, with its own arguments. A refresh that it had to wait for, because the old
    /// value was gone, is dropped and taken over in the same way.
    #[inline]
    pub fn call(&self, args: A) -> impl Future<Output = Result<V, Error<E>>> {
        let cache = &self.dedup.cache;
        let begin = move |caller: &mut Caller<K, V, E>, args: &mut Option<A>, waker: &Waker| {
            let (cache, mut refresh) = (caller.cache, None);
            let hit =
                self.key_of.with(args, |key| cache.begin(key, caller, waker, Some(&mut refresh)));
            if let Some((ticket, deadline)) = refresh {
                let (function, args) = (self.function.clone(), args.take());
                cache.spawn_refresh(ticket, deadline, move || {
                    function(args.expect("a hit leaves the arguments"))
                });
            }
            hit
        };
        Call::new(cache, Kind::MayHit, args, begin, move |args| (self.function)(args))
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
    pub fn force(&self, args: A) -> impl Future<Output = Result<V, Error<E>>> {
        let begin = move |caller: &mut Caller<K, V, E>, args: &mut Option<A>, _: &Waker| {
            self.key_of.with(args, |key| caller.cache.begin_afresh(key, caller));
            None
        };
        Call::new(&self.dedup.cache, Kind::Loads, args, begin, move |args| (self.function)(args))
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
