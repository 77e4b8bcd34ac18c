//! A load that was overtaken answers its callers, and does nothing else.

use flow_testkit::{WakeProbe, on_every_runtime};

use crate::support::*;

const OVERTAKERS: [fn(&Cache); 2] = [|cache| cache.invalidate(&1), Cache::clear_cache];

on_every_runtime! {
    async fn an_invalidated_load_answers_its_callers_and_is_not_stored(_env) {
        for overtake in OVERTAKERS {
            let cache = plain();
            let [leader, waiter] = [(); 2].map(|()| Caller::call(&cache, 1));
            overtake(&cache);
            assert_eq!(cache.stats().in_flight, 1);
            assert_eq!((leader.finish(Ok(1)), waiter.outcome()), (Ok(1), Ok(1)));
            assert_eq!(load(&cache, 1, 2).await, 2);
        }
    }

    async fn an_invalidated_load_is_joined_by_nobody_new(_env) {
        for overtake in OVERTAKERS {
            let cache = plain();
            let old = Caller::call(&cache, 1);
            overtake(&cache);
            assert_eq!(Caller::call(&cache, 1).finish(Ok(2)), Ok(2));
            assert_eq!(old.finish(Ok(1)), Ok(1));
            assert_eq!(cache.get(&1), Some(2));
        }
    }

    async fn an_older_load_does_not_overwrite_an_insert(_env) {
        let cache = plain();
        let old = Caller::call(&cache, 1);
        cache.insert(1, 2);
        assert_eq!(load(&cache, 1, 3).await, 2);
        assert_eq!(old.finish(Ok(1)), Ok(1));
        assert_eq!((cache.get(&1), cache.len()), (Some(2), 1));
    }

    async fn an_insert_that_keeps_nothing_still_overtakes_a_load(env) {
        let cache = builder(&env).cache(false).build().unwrap();
        let _old = Caller::call(&cache, 1);
        cache.insert(1, 2);
        assert!(Caller::call(&cache, 1).is_loading());
    }

    async fn however_an_older_load_ends_it_does_not_disturb_a_forced_one(_env) {
        let endings: [fn(Caller); 4] =
            [|a| _ = a.finish(Ok(1)), |a| _ = a.finish(Err("down")), Caller::panic, drop];
        for end in endings {
            let cache = plain();
            let (a, b) = (Caller::call(&cache, 1), Caller::force(&cache, 1));
            end(a);
            let c = Caller::call(&cache, 1);
            assert!(!c.is_loading());
            assert_eq!((b.finish(Ok(2)), c.outcome()), (Ok(2), Ok(2)));
            assert_eq!((cache.get(&1), cache.stats().misses), (Some(2), 2));
        }
    }

    async fn force_drops_the_entry_even_if_its_load_fails(_env) {
        let cache = plain();
        cache.insert(1, 1);
        let forced = Caller::force(&cache, 1);
        assert_eq!(cache.get(&1), None);
        assert_eq!(forced.finish(Err("down")), failed("down"));
        assert_eq!(cache.get(&1), None);
    }

    async fn a_force_that_is_dropped_at_its_yield_has_dropped_the_entry(_env) {
        let (cache, probe) = (plain(), WakeProbe::new());
        let mut yields = 0;
        for _ in 0..256 {
            cache.insert(1, 1);
            let mut forced = Box::pin(cache.force(&1, || async { Err("down") }));
            yields += u32::from(probe.poll(&mut forced).is_pending());
            drop(forced);
            assert_eq!((cache.get(&1), cache.stats().in_flight), (None, 0));
        }
        assert_eq!(yields, 1);
    }

    async fn of_many_forced_loads_the_last_to_begin_is_kept(_env) {
        let cache = plain();
        let pair = |_| (Caller::force(&cache, 1), Caller::call(&cache, 1));
        let pairs: Vec<_> = (0..500).map(pair).collect();
        for (n, (forced, waiter)) in pairs.into_iter().enumerate().rev() {
            assert_eq!((forced.finish(Ok(n as u64)), waiter.outcome()), (Ok(n as u64), Ok(n as u64)));
        }
        assert_eq!((cache.get(&1), cache.stats().in_flight), (Some(499), 0));
    }

    async fn invalidating_one_key_leaves_the_loads_of_others(env) {
        let cache = builder(&env).max_size(10).build().unwrap();
        let other = Caller::call(&cache, 2);
        cache.invalidate(&1);
        _ = other.finish(Ok(2));
        assert_eq!(cache.get(&2), Some(2));
    }

    async fn clear_cache_reaches_the_loads_of_every_shard(_env) {
        let cache = plain();
        let callers: Vec<_> = (0..500).map(|key| Caller::call(&cache, key)).collect();
        (500..1000).for_each(|key| cache.insert(key, key));
        cache.clear_cache();
        assert!(callers.into_iter().all(|caller| caller.finish(Ok(0)) == Ok(0)));
        assert!(cache.is_empty() && (0..1000).all(|key| cache.get(&key).is_none()));
    }
}
