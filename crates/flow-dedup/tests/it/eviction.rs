use flow_dedup::{Dedup, Eviction};
use flow_testkit::{Census, Counted, ms, on_every_runtime};

use crate::support::*;

const POLICIES: [Eviction; 2] = [Eviction::Fifo, Eviction::Frequency];

fn sized<K: std::hash::Hash + Eq + Send + Sync + 'static>(
    size: u64,
    policy: Eviction,
) -> Dedup<K, u64, &'static str> {
    Dedup::builder().max_size(size as usize).eviction(policy).build().unwrap()
}

/// Reads through the cache, and gives the share of hits.
fn hit_rate(cache: &Cache, keys: impl Iterator<Item = u64>) -> f64 {
    let (mut reads, mut hits) = (0, 0);
    for key in keys {
        reads += 1;
        match cache.get(&key) {
            Some(_) => hits += 1,
            None => cache.insert(key, key),
        }
    }
    f64::from(hits) / f64::from(reads)
}

#[test]
fn the_bound_is_hard_and_nothing_is_evicted_below_it() {
    for policy in POLICIES {
        for size in [1, 2, 1024, 1025, 5000] {
            let cache = sized(size, policy);
            for key in 0..3 * size {
                cache.insert(key, key);
                assert_eq!((cache.len() as u64, cache.get(&key)), (size.min(key + 1), Some(key)));
            }
            assert_eq!((0..3 * size).filter_map(|key| cache.get(&key)).count() as u64, size);
            assert_eq!(cache.stats().evicted, 2 * size);
            cache.assert_invariants();
        }
    }
}

#[test]
fn the_default_bound_is_100_000() {
    let cache = plain();
    (0..100_001).for_each(|key| cache.insert(key, key));
    assert_eq!((cache.len(), cache.stats().evicted), (100_000, 1));
}

#[test]
fn up_to_1024_exactly_the_oldest_goes_however_often_it_is_read() {
    let cache = sized(1024, Eviction::Fifo);
    (0..1024).for_each(|key| cache.insert(key, key));
    for oldest in 0..3000 {
        assert_eq!(cache.get(&oldest), Some(oldest));
        cache.insert(oldest + 1024, oldest + 1024);
        assert_eq!(cache.get(&oldest), None);
    }
}

#[test]
fn above_1024_the_oldest_go_roughly_first() {
    let cache = sized(10_000, Eviction::Fifo);
    (0..30_000).for_each(|key| cache.insert(key, key));
    assert!((0..15_000).all(|key| cache.get(&key).is_none()));
    assert!((25_000..30_000).all(|key| cache.get(&key).is_some()));
}

#[test]
fn replacing_a_value_evicts_nothing_and_makes_it_the_newest() {
    let cache = sized(3, Eviction::Fifo);
    [1, 2, 3, 1].into_iter().for_each(|key| cache.insert(key, key));
    assert_eq!(cache.stats().evicted, 0);
    cache.insert(4, 4);
    assert_eq!([1, 2, 3, 4].map(|key| cache.get(&key).is_some()), [true, false, true, true]);
}

#[test]
fn a_frequency_cache_keeps_its_popular_keys_through_a_scan() {
    for size in [500, 5000] {
        let rates = POLICIES.map(|policy| {
            let cache = sized(size, policy);
            hit_rate(&cache, (0..size / 2).cycle().take(2 * size as usize));
            hit_rate(&cache, size..10 * size);
            hit_rate(&cache, 0..size / 2)
        });
        assert_eq!(rates, [0.0, 1.0]);
    }
}

/// The guide's figure, on a trace in which the key of rank `n` has a share of about `1 / n`.
#[test]
fn frequency_gains_ten_points_over_fifo_where_some_keys_are_popular() {
    let [fifo, frequency] = POLICIES.map(|policy| {
        let mut random = fastrand::Rng::with_seed(1);
        hit_rate(&sized(200, policy), (0..200_000).map(|_| 20_000_f64.powf(random.f64()) as u64))
    });
    assert!(frequency - fifo > 0.1, "{fifo} and {frequency}");
}

#[test]
fn a_frequency_cache_lets_go_of_keys_that_were_once_popular() {
    let cache = sized(1000, Eviction::Frequency);
    let mut random = fastrand::Rng::with_seed(1);
    let mut phase = |first| hit_rate(&cache, (0..20_000).map(|_| first + random.u64(..900)));
    phase(0);
    phase(1000);
    assert!(phase(1000) > 0.95);
}

#[test]
fn a_popular_key_keeps_its_standing_when_its_value_is_replaced() {
    let cache = sized(100, Eviction::Frequency);
    hit_rate(&cache, [0, 0].into_iter());
    cache.insert(0, 7);
    hit_rate(&cache, 1..1000);
    assert_eq!(cache.get(&0), Some(7));
}

#[test]
fn a_popular_key_that_is_invalidated_comes_back_without_probation() {
    let cache = sized(100, Eviction::Frequency);
    hit_rate(&cache, (1..200).chain([0, 0]));
    cache.invalidate(&0);
    cache.insert(0, 7);
    hit_rate(&cache, 200..1000);
    assert_eq!(cache.get(&0), Some(7));
}

on_every_runtime! {
    async fn a_key_whose_shard_is_empty_is_stored_in_a_full_cache(_env) {
        for policy in POLICIES {
            let cache = sized(1025, policy);
            (0..1025).for_each(|n| cache.insert(Colliding(0, n), n));
            assert_eq!((cache.len(), cache.stats().evicted), (1025, 0));
            for hash in 1..50 {
                let key = Colliding(hash, 0);
                match policy {
                    Eviction::Fifo => cache.insert(key, 1),
                    _ => _ = cache.call(&key, || async { Ok(1) }).await,
                }
                assert_eq!((cache.get(&key), cache.len()), (Some(1), 1025));
                assert_eq!(cache.stats().evicted, hash);
            }
            cache.assert_invariants();
        }
    }

    async fn loads_under_way_and_loads_that_are_not_stored_evict_nothing(_env) {
        let cache = sized(1, Eviction::Fifo);
        cache.insert(0, 0);
        let [failing, stale] = [1, 2].map(|key| Caller::call(&cache, key));
        cache.invalidate(&2);
        _ = (failing.finish(Err("down")), stale.finish(Ok(2)));
        assert_eq!(cache.get(&0), Some(0));
    }

    async fn an_expired_entry_that_makes_way_counts_as_expired(env) {
        let cache: Cache = builder(&env).ttl(ms(10)).max_size(1).build().unwrap();
        cache.insert(1, 1);
        env.advance(ms(10)).await;
        cache.insert(2, 2);
        assert_eq!((cache.stats().expired, cache.stats().evicted), (1, 0));
    }

    async fn churn_keeps_keys_and_values_bounded_and_frees_them_all(env) {
        for policy in POLICIES {
            let (keys, values) = (Census::new(), Census::new());
            let builder = builder(&env).ttl(secs(60)).max_size(2000).eviction(policy);
            let cache: Dedup<Counted<u64>, Counted<u64>, _> = builder.build().unwrap();
            for key in 0..100_000 {
                _ = cache.call(&keys.count(key), || async { Ok(values.count(key)) }).await;
            }
            // The call under way has a copy of each too.
            assert!(keys.peak() <= 2002 && values.peak() <= 2002);
            drop(cache);
            assert_eq!((keys.alive(), values.alive()), (0, 0));
        }
    }
}
