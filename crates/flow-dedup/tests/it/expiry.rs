//! Lifetimes, and the sweep.

use std::time::Duration;

use flow_dedup::{Dedup, Eviction};
use flow_testkit::{Census, Counted, Env, ms, on_every_runtime};
use futures_lite::future::yield_now;

use crate::support::*;

/// Each value is its own lifetime, in milliseconds.
fn own_lifetimes(env: &Env, ttl: Duration) -> Cache {
    builder(env).ttl(ttl).ttl_for(|_, &value| ms(value)).build().unwrap()
}

on_every_runtime! {
    async fn the_ttl_runs_from_the_loads_completion_and_reads_do_not_extend_it(env) {
        let cache = builder(&env).ttl(ms(100)).build().unwrap();
        let leader = Caller::call(&cache, 1);
        env.advance(ms(70)).await;
        _ = leader.finish(Ok(1));
        env.advance(ms(99)).await;
        // Enough reads for those that follow to skip the lock.
        assert!((0..500).all(|_| cache.get(&1) == Some(1)));
        env.advance(ms(1)).await;
        assert_eq!(load(&cache, 1, 2).await, 2);
        env.advance(ms(100)).await;
        assert_eq!((cache.get(&1), cache.len(), cache.stats().expired), (None, 0, 2));
    }

    async fn a_hot_entry_lives_to_its_last_nanosecond_and_no_longer(env) {
        for left in [1, 50_000, 100_000, 100_001].map(Duration::from_nanos) {
            let cache: Cache = builder(&env).ttl(ms(100)).build().unwrap();
            cache.insert(1, 1);
            env.burn(ms(100) - left);
            assert!((0..500).all(|_| cache.get(&1) == Some(1)), "{left:?} left");
            env.burn(left);
            assert_eq!(cache.get(&1), None, "after the last {left:?}");
        }
    }

    async fn an_insert_gives_a_full_lifetime(env) {
        let cache: Cache = builder(&env).ttl(ms(100)).build().unwrap();
        cache.insert(1, 1);
        env.advance(ms(60)).await;
        cache.insert(1, 2);
        env.advance(ms(99)).await;
        assert_eq!(cache.get(&1), Some(2));
    }

    async fn the_sweep_runs_every_half_ttl_within_its_limits(env) {
        // The first sweep at or after the expiry.
        for (ttl, freed_after) in [(10, 500), (3001, 4500), (130_000, 180_000)] {
            let values = Census::new();
            let cache: Dedup<u64, Counted<()>, _> = builder(&env).ttl(ms(ttl)).build().unwrap();
            (0..3000).for_each(|key| cache.insert(key, values.count(())));
            env.advance(ms(freed_after - 1)).await;
            assert_eq!(values.alive(), 3000);
            env.advance(ms(1)).await;
            assert_eq!((values.alive(), cache.len(), cache.stats().expired), (0, 0, 3000));
        }
    }

    async fn an_empty_cache_has_no_task_and_no_timer(env) {
        let cache: Cache = builder(&env).ttl(secs(1)).build().unwrap();
        for _ in 0..2 {
            let timers_made = env.timers_made();
            env.advance(secs(60)).await;
            assert_eq!((env.tasks(), env.timers(), env.timers_made()), (0, 0, timers_made));
            (0..100).for_each(|key| cache.insert(key, key));
            env.settle().await;
            assert_eq!((env.tasks(), env.timers()), (1, 1));
            env.advance(secs(1)).await;
            assert!(cache.is_empty());
        }
    }

    async fn the_sweep_ends_once_the_entries_are_removed_by_hand(env) {
        let empties: [fn(&Cache); 2] = [Cache::clear_cache, |cache| cache.invalidate(&1)];
        for empty in empties {
            let cache: Cache = builder(&env).ttl(secs(3600)).build().unwrap();
            cache.insert(1, 1);
            env.settle().await;
            empty(&cache);
            env.advance(secs(60)).await;
            assert_eq!((env.tasks(), env.timers()), (0, 0));
        }
    }

    async fn the_last_handle_frees_the_entries_and_ends_the_sweep(env) {
        let values = Census::new();
        let cache: Dedup<u64, Counted<()>, _> = builder(&env).ttl(secs(60)).build().unwrap();
        cache.insert(1, values.count(()));
        let last = cache.clone();
        drop(cache);
        env.settle().await;
        assert_eq!((values.alive(), env.tasks()), (1, 1));
        drop(last);
        assert_eq!(values.alive(), 0);
        env.settle().await;
        assert_eq!((env.tasks(), env.timers()), (0, 0));
    }

    async fn a_large_sweep_lets_callers_in_between_its_steps(env) {
        let cache: Cache = builder(&env).ttl(ms(1)).build().unwrap();
        (0..50_000).for_each(|key| cache.insert(key, key));
        env.settle().await;
        env.burn(ms(500));
        let watched = cache.clone();
        let largest_step = env.spawn(async move {
            let mut largest = 0;
            while !watched.is_empty() {
                let before = watched.len();
                yield_now().await;
                largest = largest.max(before - watched.len());
            }
            largest
        });
        assert!(largest_step.await <= 2048);
    }

    async fn each_value_has_its_own_lifetime_up_to_the_ttl(env) {
        let cache = own_lifetimes(&env, ms(300));
        load(&cache, 1, 100).await;
        cache.insert(2, 200);
        load(&cache, 3, 9000).await;
        for expiring in 1..=3 {
            env.advance(ms(99)).await;
            assert!((expiring..=3).all(|key| cache.get(&key).is_some()));
            env.advance(ms(1)).await;
            assert_eq!(cache.get(&expiring), None);
        }
    }

    async fn ttl_for_sees_the_key_even_after_a_hand_over(env) {
        let cache = builder(&env).ttl_for(|&key, _| ms(key)).build().unwrap();
        let [leader, mut waiter] = [(); 2].map(|()| Caller::call(&cache, 40));
        drop(leader);
        waiter.take_over();
        _ = waiter.finish(Ok(1));
        env.advance(ms(39)).await;
        assert_eq!(cache.get(&40), Some(1));
        env.advance(ms(1)).await;
        assert_eq!(cache.get(&40), None);
    }

    async fn a_value_with_no_lifetime_is_shared_and_replaces_the_old_one_with_nothing(env) {
        let cache = own_lifetimes(&env, Duration::MAX);
        let [leader, waiter] = [(); 2].map(|()| Caller::call(&cache, 1));
        assert_eq!((leader.finish(Ok(0)), waiter.outcome(), cache.len()), (Ok(0), Ok(0), 0));
        cache.insert(1, 100);
        cache.insert(1, 0);
        assert_eq!(cache.get(&1), None);
    }

    async fn the_sweep_speeds_up_for_a_short_life_behind_long_ones(env) {
        let cache = own_lifetimes(&env, secs(3600));
        (0..2000).for_each(|key| cache.insert(key, 3_600_000));
        env.advance(secs(1)).await;
        (2000..4000).for_each(|key| cache.insert(key, 1000));
        env.advance(ms(1000)).await;
        assert_eq!((cache.len(), env.tasks(), env.timers()), (2000, 1, 1));
    }

    async fn lifetimes_that_keep_shrinking_restart_the_sweep_only_a_few_times(env) {
        let cache = own_lifetimes(&env, Duration::MAX);
        for lifetime in (1..=200).rev() {
            cache.insert(lifetime, lifetime * 1000);
            env.settle().await;
        }
        assert!(env.timers_made() <= 8);
    }

    async fn values_that_never_expire_need_no_sweep(env) {
        let cache = own_lifetimes(&env, Duration::MAX);
        cache.insert(1, u64::MAX);
        cache.insert(2, 100);
        env.advance(secs(1)).await;
        assert_eq!((cache.len(), env.tasks()), (1, 0));
    }

    async fn the_sweep_frees_entries_however_often_they_were_read(env) {
        let builder = builder(&env).ttl(secs(1)).max_size(100).eviction(Eviction::Frequency);
        let cache: Cache = builder.build().unwrap();
        for read in 0..1000 {
            load(&cache, read % 20, 0).await;
            load(&cache, 20 + read, 0).await;
        }
        env.advance(secs(1)).await;
        assert!(cache.is_empty());
    }
}
