use std::sync::{Arc, Mutex};
use std::time::Duration;

use flow_dedup::{Builder, DedupFn, Error};
use flow_testkit::{Census, Env, Log, expected_panic, ms, on_every_runtime};

use crate::support::*;

/// Each load takes 10 ms, and gives the number of loads so far.
#[derive(Clone)]
struct Source {
    env: Env,
    started: Log<Duration>,
    running: Census,
    mood: Arc<Mutex<Mood>>,
}

#[derive(Clone, Copy)]
enum Mood {
    Works,
    Fails,
    Panics,
    Hangs,
}

type Fetch = DedupFn<u64, u64, u64, &'static str>;

impl Source {
    /// With key 1 cached as 0, and due for a refresh.
    async fn due(env: &Env, builder: Builder<u64, u64, &'static str>) -> (Fetch, Self) {
        let (started, running) = Default::default();
        let source =
            Self { env: env.clone(), started, running, mood: Arc::new(Mutex::new(Mood::Works)) };
        let fetch = builder.refresh_after(ms(100)).wrap_with(source.clone(), Self::load).unwrap();
        fetch.dedup().insert(1, 0);
        env.advance(ms(100)).await;
        (fetch, source)
    }

    async fn load(self, _key: u64) -> Loaded {
        let (_running, mood) = (self.running.count(()), *self.mood.lock().unwrap());
        self.started.push(self.env.elapsed());
        let number = self.started.len() as u64;
        self.env.sleep(ms(10)).await;
        match mood {
            Mood::Works => Ok(number),
            Mood::Fails => Err("down"),
            Mood::Panics => expected_panic(),
            Mood::Hangs => std::future::pending().await,
        }
    }

    fn turns(&self, mood: Mood) {
        *self.mood.lock().unwrap() = mood;
    }
}

on_every_runtime! {
    async fn reads_during_a_refresh_get_the_old_value_at_once(env) {
        let (fetch, source) = Source::due(&env, builder(&env).ttl(secs(1))).await;
        for _ in 0..100 {
            assert_eq!(fetch.call(1).await, Ok(0));
            env.settle().await;
        }
        assert_eq!(env.elapsed(), ms(100));
        env.advance(ms(10)).await;
        assert_eq!((fetch.call(1).await, source.started.len()), (Ok(1), 1));
        let stats = fetch.dedup().stats();
        assert_eq!((stats.hits, stats.misses, stats.refreshes, stats.in_flight), (101, 0, 1, 0));
    }

    async fn a_hot_key_never_waits_and_a_young_value_is_not_refreshed(env) {
        for ttl in [ms(150), Duration::MAX] {
            let (fetch, source) = Source::due(&env, builder(&env).ttl(ttl)).await;
            let start = env.elapsed();
            for waited in 0..400 {
                assert!(fetch.call(1).await.is_ok());
                assert_eq!(env.elapsed(), start + ms(waited));
                env.advance(ms(1)).await;
            }
            assert_eq!(source.started.all(), [0, 110, 220, 330].map(|at| start + ms(at)));
        }
    }

    async fn a_key_that_nobody_calls_is_left_to_expire(env) {
        let (fetch, source) = Source::due(&env, builder(&env).ttl(secs(1))).await;
        assert_eq!((fetch.dedup().get(&1), load(fetch.dedup(), 1, 9).await), (Some(0), 0));
        env.advance(ms(899)).await;
        assert_eq!(fetch.dedup().len(), 1);
        env.advance(ms(1)).await;
        assert_eq!((fetch.dedup().len(), source.started.len()), (0, 0));
    }

    async fn a_failing_source_is_not_hammered_and_the_old_value_lasts_to_its_ttl(env) {
        for mood in [Mood::Fails, Mood::Panics, Mood::Hangs] {
            let builder = builder(&env).ttl(ms(400)).timeout(ms(if let Mood::Hangs = mood { 10 } else { 50 }));
            let (fetch, source) = Source::due(&env, builder).await;
            let start = env.elapsed();
            source.turns(mood);
            for _ in 0..300 {
                assert_eq!(fetch.call(1).await, Ok(0));
                env.advance(ms(1)).await;
            }
            assert_eq!(source.started.all(), [0, 110, 220].map(|at| start + ms(at)));
            assert_eq!((fetch.dedup().get(&1), fetch.dedup().stats().failures), (None, 3));
        }
    }

    async fn a_slow_refresh_is_the_only_one_and_is_joined_once_the_value_expires(env) {
        let (fetch, source) = Source::due(&env, builder(&env).ttl(ms(500)).timeout(ms(600))).await;
        source.turns(Mood::Hangs);
        for _ in 0..400 {
            assert_eq!(fetch.call(1).await, Ok(0));
            env.advance(ms(1)).await;
        }
        assert_eq!(fetch.call(1).await, Err(Error::TimedOut { after: ms(600) }));
        assert_eq!((env.elapsed(), source.started.len()), (ms(700), 1));
    }

    async fn a_retry_after_a_pool_has_timed_out_on_a_hung_refresh_really_loads(env) {
        let (fetch, source) = Source::due(&env, builder(&env).ttl(ms(200))).await;
        source.turns(Mood::Hangs);
        _ = fetch.call(1).await;
        env.advance(ms(100)).await;
        source.turns(Mood::Works);

        let pool = flow_pool::Pool::builder().runtime(env.runtime()).timeout(ms(100));
        let pool = pool.retry(flow_pool::Retry::fixed(1, ms(0))).build().unwrap();
        assert_eq!(pool.call(|| fetch.call(1)).await.unwrap(), 2);
        assert_eq!((source.running.peak(), fetch.dedup().stats().in_flight), (1, 0));
    }

    async fn a_waiter_that_gives_up_on_a_refresh_hands_its_flight_to_the_next(env) {
        for has_started in [false, true] {
            let (fetch, source) = Source::due(&env, builder(&env).max_size(1)).await;
            source.turns(Mood::Hangs);
            _ = fetch.call(1).await;
            if has_started {
                env.settle().await;
            }
            fetch.dedup().insert(2, 2);
            let [impatient, mut next] = [(); 2].map(|()| Caller::call(fetch.dedup(), 1));
            drop(impatient);
            env.settle().await;
            assert_eq!((source.running.alive(), env.tasks()), (0, 0));
            next.take_over();
            assert_eq!((next.finish(Ok(7)), fetch.dedup().get(&1)), (Ok(7), Some(7)));
        }
    }

    async fn a_refresh_never_overwrites_what_came_after_it_began(env) {
        let overtakers: [(fn(&Cache), _); 4] = [
            (|cache| cache.insert(1, 50), Some(50)),
            (|cache| _ = Caller::force(cache, 1).finish(Ok(60)), Some(60)),
            (|cache| cache.invalidate(&1), None),
            (Cache::clear_cache, None),
        ];
        for (overtake, expected) in overtakers {
            let (fetch, source) = Source::due(&env, builder(&env)).await;
            _ = fetch.call(1).await;
            env.advance(ms(5)).await;
            overtake(fetch.dedup());
            env.advance(ms(5)).await;
            assert_eq!((fetch.dedup().get(&1), source.running.alive()), (expected, 0));
        }
    }

    async fn a_refresh_outlives_the_eviction_of_its_entry(env) {
        let (fetch, source) = Source::due(&env, builder(&env).max_size(1)).await;
        _ = fetch.call(1).await;
        fetch.dedup().insert(2, 2);
        assert_eq!((fetch.call(1).await, source.started.len()), (Ok(1), 1));
        assert_eq!((fetch.dedup().get(&1), fetch.dedup().len()), (Some(1), 1));
    }

    async fn a_refreshed_value_gets_its_own_lifetime(env) {
        let lifetime = |_: &u64, &value: &u64| if value == 0 { secs(9) } else { ms(0) };
        let (fetch, _) = Source::due(&env, builder(&env).ttl_for(lifetime)).await;
        _ = fetch.call(1).await;
        env.advance(ms(10)).await;
        assert!(fetch.dedup().is_empty());
    }

    async fn the_last_handle_ends_a_refresh(env) {
        for has_started in [false, true] {
            let (fetch, source) = Source::due(&env, builder(&env).ttl(secs(1))).await;
            _ = fetch.call(1).await;
            if has_started {
                env.settle().await;
            }
            drop(fetch);
            env.settle().await;
            assert_eq!((source.running.alive(), env.tasks(), env.timers()), (0, 0, 0));
            assert_eq!(source.started.len(), usize::from(has_started));
        }
    }

    async fn a_waiter_takes_over_a_refresh_whose_runtime_stops(env) {
        let (fetch, _) = Source::due(&env, builder(&env).ttl(ms(105))).await;
        _ = fetch.call(1).await;
        env.advance(ms(5)).await;
        let mut waiter = Caller::call(fetch.dedup(), 1);
        env.stop_runtime().await;
        waiter.take_over();
        assert_eq!((waiter.finish(Ok(7)), fetch.dedup().get(&1)), (Ok(7), Some(7)));
    }

    async fn a_refresh_that_cannot_be_spawned_leaves_nothing_in_flight(env) {
        let (fetch, _) = Source::due(&env, builder(&env).ttl(ms(200))).await;
        env.stop_runtime().await;
        assert_eq!((fetch.call(1).await, fetch.dedup().stats().in_flight), (Ok(0), 0));
        env.advance(ms(100)).await;
        assert_eq!(fetch.call(1).await, Ok(1));
    }

    async fn a_callers_busy_loop_does_not_keep_a_refresh_from_running(env) {
        let builder = builder(&env).refresh_after(ms(1));
        let fetch = builder.wrap(|key: u64| async move { Ok(key) }).unwrap();
        fetch.dedup().insert(1, 0);
        env.advance(ms(1)).await;
        let mut calls = 0;
        while fetch.call(1).await == Ok(0) {
            calls += 1;
            assert!(calls < 1000);
        }
    }
}
