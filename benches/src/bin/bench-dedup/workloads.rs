//! The timed work. Each is given the function that makes its cache.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use flow_harness::{Cx, Rt, Sample};
use futures_lite::future::yield_now;

use crate::data::Datum;
use crate::subjects::{Shape, Subject};

pub trait Make<S>: Fn(&Rt, Shape) -> S + Send + 'static {}
impl<S, M: Fn(&Rt, Shape) -> S + Send + 'static> Make<S> for M {}

/// Calls each key, and gives how many it had to load. Every value is checked.
async fn call_each<'a, K: Datum, V: Datum>(
    cache: &impl Subject<K, V>,
    keys: impl Iterator<Item = (u64, &'a K)>,
) -> usize {
    let mut loads = 0;
    for (number, key) in keys {
        let load = async {
            loads += 1;
            Ok(V::of(number))
        };
        assert_eq!(cache.call(key, load).await.unwrap().number(), number);
    }
    loads
}

fn keys<K: Datum>(count: usize) -> Arc<[K]> {
    (0..count as u64).map(K::of).collect()
}

async fn fill<K: Datum, V: Datum>(cache: &impl Subject<K, V>, keys: &[K]) {
    let loads = call_each(cache, (0..).zip(keys)).await;
    assert_eq!(loads + cache.own_loads(), keys.len());
    cache.drain().await;
}

/// Each thread reads at random among `keys`. Gives the loads that this took.
async fn read_at_random<K: Datum, V: Datum>(
    cx: &Cx,
    cache: &impl Subject<K, V>,
    keys: &Arc<[K]>,
) -> (Sample, usize) {
    let (each, loads_before) = (cx.ops / cx.threads(), cache.own_loads());
    let watch = cx.start();
    let readers = cx.fan_out(cx.threads(), |thread| {
        let (cache, keys) = (cache.clone(), keys.clone());
        async move {
            let picks = Picks { random: fastrand::Rng::with_seed(thread as u64), keys: &keys };
            call_each(&cache, picks.take(each)).await
        }
    });
    let loads: usize = readers.await.iter().sum();
    cache.drain().await;
    (watch.stop(each * cx.threads()), loads + cache.own_loads() - loads_before)
}

struct Picks<'a, K> {
    random: fastrand::Rng,
    keys: &'a [K],
}

impl<'a, K> Iterator for Picks<'a, K> {
    type Item = (u64, &'a K);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let number = (u64::from(self.random.u32(..)) * self.keys.len() as u64) >> 32;
        Some((number, &self.keys[number as usize]))
    }
}

/// Reads of `count` keys that are all cached.
pub async fn hits<K: Datum, V: Datum, S: Subject<K, V>>(
    cx: Cx,
    make: impl Make<S>,
    count: usize,
    ttl: Option<Duration>,
) -> Sample {
    let keys = keys(if cx.quick { count.min(10_000) } else { count });
    // With room to spare, since a peer may evict from one shard before it is full.
    let cache = make(&cx, Shape { capacity: (4 * keys.len()).max(1000), ttl });
    fill(&cache, &keys).await;
    let (sample, loads) = read_at_random(&cx, &cache, &keys).await;
    assert_eq!(loads, 0);
    sample
}

/// Reads of `count` keys that do not all fit, or that expire, so that hits and loads mix.
pub async fn mixed<S: Subject<u64, u64>>(
    cx: Cx,
    make: impl Make<S>,
    count: usize,
    shape: Shape,
) -> Sample {
    let (cache, keys) = (make(&cx, shape), keys(count));
    fill(&cache, &keys).await;
    read_at_random(&cx, &cache, &keys).await.0
}

/// Calls for keys that were never seen, on a cache that is full.
pub async fn misses<K: Datum, V: Datum, S: Subject<K, V>>(
    cx: Cx,
    make: impl Make<S>,
    capacity: usize,
    ttl: Option<Duration>,
) -> Sample {
    let capacity = if cx.quick { capacity.min(10_000) } else { capacity };
    let (cache, each) = (make(&cx, Shape { capacity, ttl }), cx.ops / cx.threads());
    let keys = keys::<K>(capacity + each * cx.threads());
    fill(&cache, &keys[..capacity]).await;
    let loads_before = cache.own_loads();
    let watch = cx.start();
    let callers = cx.fan_out(cx.threads(), |thread| {
        let (cache, keys, first) = (cache.clone(), keys.clone(), capacity + thread * each);
        async move { call_each(&cache, (first as u64..).zip(&keys[first..][..each])).await }
    });
    let loads: usize = callers.await.iter().sum();
    cache.drain().await;
    let sample = watch.stop(each * cx.threads());
    assert_eq!(loads + cache.own_loads() - loads_before, sample.ops);
    sample
}

/// As `misses`, from 1,000 tasks whose loads each wait once, so that many are under way.
pub async fn slow_misses<S: Subject<u64, u64>>(cx: Cx, make: impl Make<S>) -> Sample {
    const TASKS: usize = 1000;
    const CAPACITY: usize = 10_000;
    let (cache, each) = (make(&cx, Shape { capacity: CAPACITY, ttl: None }), cx.ops / TASKS);
    fill(&cache, &keys(CAPACITY)).await;
    let watch = cx.start();
    let callers = cx.fan_out(TASKS, |task| {
        let cache = cache.clone();
        async move {
            for key in ((CAPACITY + task * each) as u64..).take(each) {
                let load = async {
                    yield_now().await;
                    Ok(key)
                };
                assert_eq!(cache.call(&key, load).await.unwrap(), key);
            }
        }
    });
    callers.await;
    watch.stop(each * TASKS)
}

/// 1,000 tasks miss one key, whose load ends once all have called; then the next key.
pub async fn stampede<S: Subject<u64, u64>>(cx: Cx, make: impl Make<S>, shape: Shape) -> Sample {
    const TASKS: usize = 1000;
    let (cache, rounds) = (make(&cx, shape), cx.ops / TASKS);
    let calls = Arc::new(AtomicUsize::new(0));
    let watch = cx.start();
    let callers = cx.fan_out(TASKS, |_| {
        let (cache, calls) = (cache.clone(), calls.clone());
        async move {
            let mut loads = 0;
            for round in 0..rounds {
                calls.fetch_add(1, Relaxed);
                let load = async {
                    loads += 1;
                    while calls.load(Relaxed) < (round + 1) * TASKS {
                        yield_now().await;
                    }
                    Ok(round as u64)
                };
                assert_eq!(cache.call(&(round as u64), load).await.unwrap(), round as u64);
            }
            loads
        }
    });
    let loads: usize = callers.await.iter().sum();
    let sample = watch.stop(rounds * TASKS);
    assert_eq!(loads, rounds);
    sample
}
