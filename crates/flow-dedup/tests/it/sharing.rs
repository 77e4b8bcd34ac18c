//! One load a key, and what is kept of it.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use flow_dedup::{Dedup, Error};
use flow_testkit::{Log, ms, on_every_runtime};
use futures_lite::future::{yield_now, zip};

use crate::support::*;

#[test]
fn each_cache_hashes_with_a_seed_of_its_own() {
    thread_local!(static HASH: Cell<u64> = const { Cell::new(0) });
    #[derive(PartialEq, Eq)]
    struct Spy;
    impl std::hash::Hash for Spy {
        fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
            state.write_u64(7);
            HASH.set(state.finish());
        }
    }
    let [first, second] = [(); 2].map(|()| {
        Dedup::<Spy, (), ()>::builder().build().unwrap().get(&Spy);
        HASH.get()
    });
    assert_ne!(first, second);
}

on_every_runtime! {
    async fn concurrent_calls_share_one_load(env) {
        let (cache, loads) = (plain(), Log::new());
        let callers: Vec<_> = (0..100).map(|caller| {
            let (cache, loads, wait) = (cache.clone(), loads.clone(), env.sleep(ms(10)));
            let loader = move || async move {
                loads.push(caller);
                wait.await;
                Ok(caller)
            };
            env.spawn(async move { cache.call(&1, loader).await })
        }).collect();
        for caller in callers {
            assert_eq!(caller.await, Ok(loads.all()[0]));
        }
        assert_eq!(load(&cache, 1, 999).await, loads.all()[0]);
        let stats = cache.stats();
        assert_eq!((loads.len(), stats.misses, stats.joined, stats.hits), (1, 1, 99, 1));
        assert_eq!(stats.in_flight, 0);
    }

    async fn different_keys_load_side_by_side(_env) {
        let cache = plain();
        let callers: Vec<_> = (0..1000).map(|key| Caller::call(&cache, key)).collect();
        assert_eq!((cache.stats().in_flight, cache.len()), (1000, 0));
        for (key, caller) in (0..).zip(callers) {
            assert_eq!(caller.finish(Ok(key)), Ok(key));
        }
        assert!((0..1000).all(|key| cache.get(&key) == Some(key)));
    }

    async fn keys_with_one_hash_are_told_apart(env) {
        let cache: Dedup<Colliding, u64, _> = builder(&env).build().unwrap();
        let call = |n| {
            let cache = &cache;
            async move {
                cache.call(&Colliding(0, n), || async { yield_now().await; Ok(n) }).await.unwrap()
            }
        };
        assert_eq!(zip(call(1), zip(call(2), call(3))).await, (1, (2, 3)));
        cache.invalidate(&Colliding(0, 2));
        assert_eq!([1, 2, 3].map(|n| cache.get(&Colliding(0, n))), [Some(1), None, Some(3)]);
    }

    async fn an_error_is_shared_and_never_kept(_env) {
        let cache = plain();
        let [leader, waiter] = [(); 2].map(|()| Caller::call(&cache, 1));
        let (Err(Error::Failed(first)), Err(Error::Failed(second))) =
            (leader.finish(Err("down")), waiter.outcome())
        else {
            panic!("both fail")
        };
        assert!(Arc::ptr_eq(&first, &second));
        assert_eq!((cache.len(), cache.stats().failures), (0, 1));
        assert_eq!(load(&cache, 1, 5).await, 5);
    }

    async fn a_waiter_that_calls_again_on_an_error_starts_a_new_load(_env) {
        let cache = plain();
        let [leader, quick, slow] = [(); 3].map(|()| Caller::call(&cache, 1));
        _ = leader.finish(Err("down"));
        assert_eq!(quick.outcome(), failed("down"));
        assert_eq!(Caller::call(&cache, 1).finish(Ok(2)), Ok(2));
        assert_eq!(slow.outcome(), failed("down"));
    }

    async fn with_nothing_kept_loads_are_still_shared(env) {
        let base = || builder(&env);
        for builder in [base().cache(false), base().max_size(0), base().ttl(ms(0))] {
            let cache = builder.build().unwrap();
            let [leader, waiter] = [(); 2].map(|()| Caller::call(&cache, 1));
            assert_eq!((leader.finish(Ok(7)), waiter.outcome()), (Ok(7), Ok(7)));
            cache.insert(2, 2);
            assert_eq!((cache.get(&1), cache.get(&2), cache.len()), (None, None, 0));
            assert_eq!(load(&cache, 1, 8).await, 8);
        }
        assert_eq!((env.tasks(), env.timers_made()), (0, 0));
    }

    async fn get_neither_loads_nor_waits(_env) {
        let cache = plain();
        let leader = Caller::call(&cache, 1);
        assert_eq!(cache.get(&1), None);
        _ = leader.finish(Ok(1));
        assert_eq!(cache.get(&1), Some(1));
    }

    async fn keys_and_loaders_may_borrow(env) {
        let cache: Dedup<String, usize, _> = builder(&env).build().unwrap();
        let not_send = Rc::new(Cell::new(3));
        assert_eq!(cache.call("abc", || async { Ok(not_send.take()) }).await, Ok(3));
        assert_eq!(cache.get("abc"), Some(3));
        assert_eq!(cache.force("abc", || async { Ok(not_send.take()) }).await, Ok(0));
        cache.invalidate("abc");
        assert!(cache.is_empty());
    }

    async fn every_hit_is_counted(_env) {
        let cache = plain();
        for _ in 0..1000 {
            load(&cache, 1, 1).await;
            cache.get(&1);
            cache.get(&2);
        }
        assert_eq!((cache.stats().hits, cache.stats().misses), (1999, 1001));
    }

    async fn a_loop_of_hits_beside_a_pending_load_lets_other_tasks_run(env) {
        let (cache, other) = (plain(), env.spawn(async {}));
        let mut stuck = Caller::call(&cache, 1);
        for _ in 0..600 {
            assert!(stuck.poll().is_pending());
            load(&cache, 0, 0).await;
        }
        assert!(other.is_finished());
    }

    async fn a_loop_that_is_always_ready_lets_other_tasks_run(env) {
        let function = builder(&env).wrap(|key: u64| async move { Ok(key) }).unwrap();
        let cache = function.dedup();
        for entry_point in 0..5 {
            let other = env.spawn(async {});
            for turn in 0.. {
                assert!(turn < 1000, "entry point {entry_point} holds the thread");
                match entry_point {
                    _ if other.is_finished() => break,
                    0 => _ = load(cache, 0, 0).await,
                    1 => _ = load(cache, turn, 0).await,
                    2 => _ = cache.force(&0, || async { Ok(0) }).await,
                    3 => _ = function.call(0).await,
                    _ => _ = function.force(0).await,
                }
            }
        }
    }
}
