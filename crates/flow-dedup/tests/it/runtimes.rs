//! A cache that outlives the runtime it was built on, as one in a `static` does.

use std::time::Duration;

use flow_testkit::{ms, on_every_runtime};
use tokio::time::sleep;

use crate::support::*;

/// As one `#[tokio::test(start_paused = true)]` does.
fn on_a_new_runtime<T>(test: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().unwrap().block_on(test)
}

fn built_elsewhere(ahead: Duration) -> Cache {
    on_a_new_runtime(async {
        sleep(ahead).await;
        Cache::builder().ttl(secs(60)).timeout(secs(1)).build().unwrap()
    })
}

#[test]
fn the_sweep_restarts_on_each_runtime_that_stores_an_entry() {
    let cache = built_elsewhere(ms(0));
    for key in 0..3 {
        on_a_new_runtime(async {
            load(&cache, key, key).await;
            sleep(secs(100)).await;
            assert!(cache.is_empty());
            load(&cache, key + 10, key).await;
            cache.clear_cache();
        });
    }
}

#[test]
fn the_sweep_restarts_on_a_runtime_that_only_reads() {
    let cache = built_elsewhere(ms(0));
    on_a_new_runtime(load(&cache, 1, 1));
    on_a_new_runtime(async {
        assert_eq!(cache.get(&1), Some(1));
        sleep(secs(100)).await;
        assert!(cache.is_empty());
    });
}

#[test]
fn ttls_and_timeouts_hold_on_a_clock_that_is_behind_the_first_one() {
    let cache = built_elsewhere(secs(3600));
    on_a_new_runtime(async {
        let start = tokio::time::Instant::now();
        assert!(cache.call(&1, std::future::pending).await.is_err());
        assert_eq!(start.elapsed(), secs(1));
        cache.insert(1, 1);
        sleep(secs(59)).await;
        assert_eq!(cache.get(&1), Some(1));
        sleep(secs(1)).await;
        assert_eq!(cache.get(&1), None);
    });
}

#[test]
fn a_thread_outside_any_runtime_can_use_it_after_its_runtime_has_gone() {
    let cache = built_elsewhere(ms(0));
    cache.insert(1, 1);
    assert_eq!(cache.get(&1), Some(1));
}

on_every_runtime! {
    async fn values_still_expire_once_the_runtime_has_stopped(env) {
        let cache: Cache = builder(&env).ttl(ms(100)).build().unwrap();
        cache.insert(1, 1);
        env.stop_runtime().await;
        assert_eq!((load(&cache, 1, 0).await, load(&cache, 2, 2).await), (1, 2));
        env.advance(ms(100)).await;
        assert_eq!((cache.get(&1), cache.get(&2)), (None, None));
    }
}
