//! Flow and its peers behind one face. All that take a hasher use foldhash.

use std::sync::Arc;
use std::time::Duration;

use flow_dedup::{Builder, Dedup, DedupFn, Error, Eviction};
use flow_harness::Rt;
use foldhash::fast::RandomState;

use crate::data::Datum;

/// Outlasts every row.
pub const LONG: Duration = Duration::from_mins(10);

/// The options that every cache has.
#[derive(Clone, Copy)]
pub struct Shape {
    pub capacity: usize,
    pub ttl: Option<Duration>,
}

pub trait Load<V>: Future<Output = Result<V, !>> + Send {}
impl<V, F: Future<Output = Result<V, !>> + Send> Load<V> for F {}

pub trait Reply<V, E>: Future<Output = Result<V, E>> + Send {}
impl<V, E, F: Future<Output = Result<V, E>> + Send> Reply<V, E> for F {}

pub trait Subject<K, V>: Clone + Send + Sync + 'static {
    type Error: std::fmt::Debug;

    /// Gives the key's value, from `load` if need be. It returns the subject's own future, since
    /// a wrapper around it would cost as much as a hit.
    fn call(&self, key: &K, load: impl Load<V>) -> impl Reply<V, Self::Error>;

    /// The loads of a subject that brings its own loader, and so ignores `load`.
    fn own_loads(&self) -> usize {
        0
    }

    /// Does the work that it has put off.
    fn drain(&self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

pub type Flow<K = u64, V = u64> = Dedup<K, V, !>;
pub type Wrapped = DedupFn<u64, u64, u64, !>;

pub fn builder<K, V>(rt: &Rt, shape: Shape) -> Builder<K, V, !> {
    let builder = Dedup::builder().max_size(shape.capacity).ttl(shape.ttl.unwrap_or(Duration::MAX));
    rt.configure(builder, |builder, smol| builder.runtime(smol))
}

pub fn flow<K: Datum, V: Datum>(rt: &Rt, shape: Shape) -> Flow<K, V> {
    builder(rt, shape).build().unwrap()
}

pub fn frequency(rt: &Rt, shape: Shape) -> Flow {
    builder(rt, shape).eviction(Eviction::Frequency).build().unwrap()
}

pub fn ttl_for(rt: &Rt, shape: Shape) -> Flow {
    let lifetime = |_: &u64, value: &u64| LONG - Duration::from_secs(value % 64);
    builder(rt, shape).ttl_for(lifetime).build().unwrap()
}

pub fn wrapped(rt: &Rt, shape: Shape) -> Wrapped {
    builder(rt, shape).wrap(echo).unwrap()
}

pub fn wrapped_by(rt: &Rt, shape: Shape) -> Wrapped {
    builder(rt, shape).wrap_by(|&key| key, echo).unwrap()
}

pub fn refreshing(rt: &Rt, shape: Shape, after: Duration) -> Wrapped {
    builder(rt, shape).refresh_after(after).wrap(echo).unwrap()
}

async fn echo(key: u64) -> Result<u64, !> {
    Ok(key)
}

impl<K: Datum, V: Datum> Subject<K, V> for Flow<K, V> {
    type Error = Error<!>;

    fn call(&self, key: &K, load: impl Load<V>) -> impl Reply<V, Self::Error> {
        Dedup::call(self, key, || load)
    }
}

impl Subject<u64, u64> for Wrapped {
    type Error = Error<!>;

    fn call(&self, key: &u64, _: impl Load<u64>) -> impl Reply<u64, Self::Error> {
        DedupFn::call(self, *key)
    }

    fn own_loads(&self) -> usize {
        self.dedup().stats().misses as usize
    }
}

pub type Moka<K = u64, V = u64> = moka::future::Cache<K, V, RandomState>;

pub fn moka<K: Datum, V: Datum>(_: &Rt, shape: Shape) -> Moka<K, V> {
    let builder = moka::future::Cache::builder().max_capacity(shape.capacity as u64);
    let builder = match shape.ttl {
        Some(ttl) => builder.time_to_live(ttl),
        None => builder,
    };
    builder.build_with_hasher(RandomState::default())
}

impl<K: Datum, V: Datum> Subject<K, V> for Moka<K, V> {
    type Error = Arc<!>;

    fn call(&self, key: &K, load: impl Load<V>) -> impl Reply<V, Self::Error> {
        self.try_get_with_by_ref(key, load)
    }

    async fn drain(&self) {
        self.run_pending_tasks().await;
    }
}

/// Its default hasher is foldhash.
pub type Quick<K = u64, V = u64> = Arc<quick_cache::sync::Cache<K, V>>;

pub fn quick<K: Datum, V: Datum>(_: &Rt, shape: Shape) -> Quick<K, V> {
    assert!(shape.ttl.is_none(), "quick_cache has no TTL");
    Arc::new(quick_cache::sync::Cache::new(shape.capacity))
}

impl<K: Datum, V: Datum> Subject<K, V> for Quick<K, V> {
    type Error = !;

    fn call(&self, key: &K, load: impl Load<V>) -> impl Reply<V, Self::Error> {
        self.get_or_insert_async(key, load)
    }
}

pub type CachedGroup = rs_singleflight::CachedGroup<u64, u64, !>;

/// It has no size bound, and takes no hasher.
pub fn cached_group(_: &Rt, shape: Shape) -> CachedGroup {
    CachedGroup::new(shape.ttl.expect("rs-singleflight always has a TTL"))
}

impl Subject<u64, u64> for CachedGroup {
    type Error = !;

    fn call(&self, key: &u64, load: impl Load<u64>) -> impl Reply<u64, Self::Error> {
        self.get(*key, || load)
    }
}

pub type Group = rs_singleflight::Group<u64, u64, !>;

pub fn group(_: &Rt, shape: Shape) -> Group {
    assert_eq!(shape.capacity, 0, "a group keeps nothing");
    Group::new()
}

impl Subject<u64, u64> for Group {
    type Error = !;

    fn call(&self, key: &u64, load: impl Load<u64>) -> impl Reply<u64, Self::Error> {
        self.do_call(*key, || load)
    }
}

/// `get`, and `insert` after a miss, in place of `call`.
#[derive(Clone)]
pub struct ByHand<C>(pub C);

impl Subject<u64, u64> for ByHand<Flow> {
    type Error = !;

    async fn call(&self, key: &u64, load: impl Load<u64>) -> Result<u64, Self::Error> {
        let Some(value) = self.0.get(key) else {
            let value = load.await?;
            self.0.insert(*key, value);
            return Ok(value);
        };
        Ok(value)
    }
}

impl Subject<u64, u64> for ByHand<Quick> {
    type Error = !;

    async fn call(&self, key: &u64, load: impl Load<u64>) -> Result<u64, Self::Error> {
        let Some(value) = self.0.get(key) else {
            let value = load.await?;
            self.0.insert(*key, value);
            return Ok(value);
        };
        Ok(value)
    }
}

/// Drops the key's entry and loads it again, in one call or in two.
#[derive(Clone)]
pub enum Reload {
    Force(Flow),
    InvalidateAndCall(Flow),
}

impl Subject<u64, u64> for Reload {
    type Error = Error<!>;

    async fn call(&self, key: &u64, load: impl Load<u64>) -> Result<u64, Self::Error> {
        match self {
            Self::Force(flow) => flow.force(key, || load).await,
            Self::InvalidateAndCall(flow) => {
                flow.invalidate(key);
                Subject::call(flow, key, load).await
            }
        }
    }
}
