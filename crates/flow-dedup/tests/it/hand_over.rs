//! Callers who are dropped.

use std::task::Poll;

use flow_dedup::DedupFn;
use flow_testkit::{Census, WakeProbe, ms, on_every_runtime};
use futures_lite::FutureExt;
use futures_lite::future::yield_now;

use crate::support::*;

on_every_runtime! {
    async fn one_waiter_takes_over_and_the_rest_sleep_on(_env) {
        let cache = plain();
        let [leader, mut first, second] = [(); 3].map(|()| Caller::call(&cache, 1));
        drop(leader);
        first.take_over();
        assert!(!second.probe.take_woken());
        assert_eq!((first.finish(Ok(2)), second.outcome()), (Ok(2), Ok(2)));
        assert_eq!(cache.get(&1), Some(2));
    }

    async fn the_survivor_of_300_dropped_leaders_gets_a_value(_env) {
        let cache = plain();
        let mut leader = Caller::call(&cache, 1);
        for mut next in (0..300).map(|_| Caller::call(&cache, 1)).collect::<Vec<_>>() {
            drop(leader);
            next.take_over();
            leader = next;
        }
        assert_eq!(leader.finish(Ok(7)), Ok(7));
        assert_eq!(cache.stats().in_flight, 0);
    }

    async fn a_successor_that_is_dropped_before_it_runs_passes_the_call_on(_env) {
        let cache = plain();
        let [leader, called, mut last] = [(); 3].map(|()| Caller::call(&cache, 1));
        drop(leader);
        drop(called);
        last.take_over();
    }

    async fn a_newcomer_takes_over_from_a_successor_that_is_slow_to_run(_env) {
        let cache = plain();
        let [leader, mut slow] = [(); 2].map(|()| Caller::call(&cache, 1));
        drop(leader);
        let newcomer = Caller::call(&cache, 1);
        assert!(newcomer.is_loading());
        assert_eq!((slow.poll(), slow.is_loading()), (Poll::Pending, false));
        drop(newcomer);
        slow.take_over();
    }

    async fn a_flight_that_was_invalidated_stays_stale_through_a_hand_over(_env) {
        let cache = plain();
        let [leader, mut waiter] = [(); 2].map(|()| Caller::call(&cache, 1));
        let forced = Caller::force(&cache, 1);
        drop(leader);
        waiter.take_over();
        assert_eq!(waiter.finish(Ok(1)), Ok(1));
        assert_eq!(cache.get(&1), None);
        _ = forced.finish(Ok(2));
        assert_eq!(cache.get(&1), Some(2));
    }

    async fn callers_dropped_in_any_order_leave_no_flight_and_no_waker(env) {
        for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
            let cache = builder(&env).timeout(secs(1)).build().unwrap();
            let mut callers = [(); 3].map(|()| Some(Caller::call(&cache, 1)));
            for index in order {
                let probe = callers[index].take().unwrap().probe.clone();
                assert_eq!(probe.wakers_held(), 0);
                cache.assert_invariants();
            }
            assert_eq!((cache.stats().in_flight, cache.stats().failures, env.timers()), (0, 0, 0));
        }
    }

    async fn a_waiter_that_moves_to_another_task_is_woken_there(_env) {
        let cache = plain();
        let [leader, mut waiter] = [(); 2].map(|()| Caller::call(&cache, 1));
        let old = std::mem::take(&mut waiter.probe);
        assert_eq!((waiter.poll(), old.wakers_held()), (Poll::Pending, 0));
        _ = leader.finish(Ok(1));
        assert_eq!(waiter.outcome(), Ok(1));
    }

    async fn a_retry_after_a_pool_has_timed_the_load_out_really_loads(env) {
        let pool = flow_pool::Pool::builder().runtime(env.runtime()).timeout(ms(100));
        let pool = pool.retry(flow_pool::Retry::fixed(1, ms(0))).build().unwrap();
        let (cache, mut attempts) = (plain(), 0);
        let attempt = || {
            attempts += 1;
            let hangs = attempts == 1;
            cache.call(&1, move || async move {
                if hangs { std::future::pending().await } else { Ok(7) }
            })
        };
        assert_eq!(pool.call(attempt).await.unwrap(), 7);
        assert_eq!((env.elapsed(), cache.stats().misses), (ms(100), 2));
    }

    async fn every_future_can_be_dropped_at_every_await_point(env) {
        // Enough calls in a row that some of them are dropped at their yield to the executor.
        for (entry_point, polls, hits_before) in points() {
            let values = Census::new();
            let function: DedupFn<u64, u64, _, _> = builder(&env)
                .timeout(secs(1))
                .wrap_with(values.clone(), |values, _| slow(values))
                .unwrap();
            let (cache, probe) = (function.dedup(), WakeProbe::new());
            let start = |entry_point| match entry_point {
                0 => async { _ = cache.call(&1, || slow(values.clone())).await }.boxed_local(),
                1 => async { _ = cache.force(&1, || slow(values.clone())).await }.boxed_local(),
                2 => async { _ = function.call(1).await }.boxed_local(),
                3 => async { _ = function.force(1).await }.boxed_local(),
                _ => async { _ = function.raw(1).await }.boxed_local(),
            };
            // One that leads, and one that waits and then takes over.
            let mut callers = vec![start(entry_point), start(entry_point)];
            cache.insert(0, values.count(0));
            for _ in 0..hits_before {
                _ = function.call(0).await;
            }
            while !callers.is_empty() {
                for _ in 0..polls {
                    callers.retain_mut(|caller| probe.poll(caller).is_pending());
                }
                callers = callers.into_iter().skip(1).collect();
                cache.assert_invariants();
            }
            assert_eq!((cache.stats().in_flight, probe.wakers_held(), env.timers()), (0, 0, 0));
            assert_eq!(values.alive(), cache.len());
            assert!(function.call(1).await.is_ok());
        }
    }
}

fn points() -> impl Iterator<Item = (usize, usize, usize)> {
    let each = |entry_point| {
        (0..6).flat_map(move |polls| [0, 254, 255].map(|hits| (entry_point, polls, hits)))
    };
    (0..5).flat_map(each)
}

async fn slow(values: Census) -> Result<flow_testkit::Counted<u64>, &'static str> {
    let value = values.count(1);
    yield_now().await;
    yield_now().await;
    Ok(value)
}
