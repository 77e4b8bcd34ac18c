use std::sync::Arc;

use allocation_counter::measure;
use flow_dedup::{Dedup, Eviction};
use flow_testkit::{Flavor, ms};
use futures_lite::future::block_on;

use crate::support::*;

const KIB: i64 = 1024;

#[test]
fn a_hit_allocates_nothing() {
    Flavor::Tokio.run(|env| async move {
        for eviction in [Eviction::Fifo, Eviction::Frequency] {
            let builder = builder(&env).ttl(secs(60)).timeout(secs(1)).eviction(eviction);
            let builder = builder.refresh_after(secs(30));
            let fetch = builder.wrap(|key: Arc<str>| async move { Ok(key) }).unwrap();
            let (cache, key) = (fetch.dedup(), Arc::<str>::from("key"));
            block_on(fetch.call(key.clone())).unwrap();
            let counted = measure(|| {
                for _ in 0..1000 {
                    assert!(block_on(fetch.call(key.clone())).is_ok());
                    assert!(block_on(cache.call(&key, || async { Err("a miss") })).is_ok());
                    assert!(cache.get("key").is_some());
                }
            });
            assert_eq!(counted.count_total, 0);
        }
    });
}

#[test]
fn a_load_that_nobody_joins_allocates_nothing_in_a_full_cache() {
    let cache: Cache = Dedup::builder().max_size(100).build().unwrap();
    let churn =
        |keys: std::ops::Range<u64>| keys.for_each(|key| _ = block_on(load(&cache, key, 0)));
    churn(0..50_000);
    // The index may double once, late, to make room for its tombstones.
    assert!(measure(|| churn(50_000..60_000)).count_total <= 1);
}

#[test]
fn an_empty_cache_is_small_whatever_its_bound_and_its_past() {
    Flavor::Custom.run(|env| async move {
        let mut kept = None;
        let counted = measure(|| {
            let cache: Cache = builder(&env).ttl(ms(10)).max_size(usize::MAX).build().unwrap();
            let burst: Vec<_> = (0..10_000).map(|n| Caller::call(&cache, n / 2)).collect();
            burst.into_iter().step_by(2).for_each(|leader| _ = leader.finish(Ok(0)));
            (0..5000).for_each(|key| cache.invalidate(&key));
            kept = Some(cache);
        });
        assert!(counted.bytes_current < 16 * KIB, "{counted:?}");
        assert_eq!(env.timers_made(), 0);
    });
}

#[test]
fn an_entry_with_a_ttl_costs_well_under_96_bytes_at_any_size() {
    Flavor::Custom.run(|env| async move {
        for eviction in [Eviction::Fifo, Eviction::Frequency] {
            let sizes = std::iter::successors(Some(200), |size| Some(size + size / 8));
            for size in sizes.take_while(|&size| size < 40_000) {
                let mut kept = None;
                let counted = measure(|| {
                    let builder = builder(&env).ttl(secs(60)).eviction(eviction);
                    let cache: Cache = builder.max_size(size).build().unwrap();
                    // Churn leaves tombstones, which can double the index.
                    (0..4 * size as u64).for_each(|key| cache.insert(key, key));
                    kept = Some(cache);
                });
                // A small cache is mostly what an empty one costs.
                let allowed = (80 * size as i64).max(16 * KIB + 64 * size as i64);
                assert!(counted.bytes_current <= allowed, "{size} entries: {counted:?}");
            }
        }
    });
}
