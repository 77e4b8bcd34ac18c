use std::assert_matches;

use flow_pool::{CancelToken, Error, Retry};
use flow_testkit::{ms, on_every_runtime};
use futures_lite::{StreamExt, future, stream};

use crate::support::*;

on_every_runtime! {
    async fn results_come_as_they_finish_and_an_error_ends_nothing(env) {
        let script = |index, _| [takes(30), fails(10, Fault::Fatal), takes(5), takes(40)][index];
        let tasks = Tasks::new(&env, script);
        let mut results = pool(&env, 2).stream(stream::iter(0..4), |n| tasks.attempt(n));
        let failure = Err(Error::Failed { index: 1, attempts: 1, error: Fault::Fatal });
        for (time, result) in [(10, (1, failure)), (15, (2, Ok(2))), (30, (0, Ok(0))), (55, (3, Ok(3)))] {
            assert_eq!((results.next().await, now(&env)), (Some(result), time));
        }
        assert_eq!((results.next().await, results.next().await), (None, None));
    }

    async fn the_consumer_can_use_the_pool(env) {
        for (limit, time) in [(1, 0), (1, 5), (2, 5), (7, 5)] {
            let (pool, tasks) = (pool(&env, limit), Tasks::taking(&env, time));
            let mut results = pool.stream(stream::iter(0..20), |n| tasks.attempt(n));
            while let Some((index, _)) = results.next().await {
                assert_eq!(pool.call(|| tasks.attempt(index)).await, Ok(index));
            }
            assert_eq!(tasks.begun.len(), 40);
        }
    }

    async fn the_stream_leaves_the_queue_before_it_yields(env) {
        let (pool, tasks) = (pool(&env, 3), Tasks::taking(&env, 5));
        env.spawn(Entry::Map.start(&pool, &Tasks::new(&env, |_, _| HANGS), 2));
        env.settle().await;
        let mut results = pool.stream(stream::iter(0..5), |n| tasks.attempt(n));
        while let Some((index, _)) = results.next().await {
            pool.call(|| tasks.attempt(index)).await.unwrap();
        }
        assert_eq!(now(&env), 50);
    }

    async fn a_slow_consumer_causes_no_false_timeouts(env) {
        let pool = builder(&env).limit(4).timeout(ms(100)).build().unwrap();
        // Two waits, so that a task cannot finish unless it is polled in between.
        let task = async |n: u64| {
            env.sleep(ms(10 + n)).await;
            env.sleep(ms(10)).await;
            ok(n).await
        };
        let mut results = pool.stream(stream::iter(0..12), task);
        while let Some((index, result)) = results.next().await {
            assert_eq!(result, Ok(index as u64));
            env.sleep(ms(1000)).await;
        }
    }

    async fn a_timeout_runs_on_from_where_the_consumer_paused_it(env) {
        let pool = builder(&env).timeout(ms(100)).build().unwrap();
        let tasks = Tasks::new(&env, |index, _| [takes(30), HANGS][index]);
        let mut results = pool.stream(stream::iter(0..2), |n| tasks.attempt(n));
        assert_eq!(results.next().await, Some((0, Ok(0))));
        env.sleep(ms(1000)).await;
        assert_matches!(results.next().await, Some((1, Err(Error::TimedOut { .. }))));
        assert_eq!(now(&env), 1100);
    }

    async fn a_retry_delay_passes_while_the_consumer_is_busy(env) {
        let pool = builder(&env).retry(Retry::fixed(1, ms(100))).build().unwrap();
        let script = |index, n| if (index, n) == (0, 1) { fails(0, Fault::Passing) } else { takes(0) };
        let tasks = Tasks::new(&env, script);
        let mut results = pool.stream(stream::iter(0..2), |n| tasks.attempt(n));
        assert_eq!(results.next().await, Some((1, Ok(1))));
        env.sleep(ms(100)).await;
        assert_eq!((results.next().await, now(&env)), (Some((0, Ok(0))), 100));
    }

    async fn endless_input_is_taken_no_faster_than_results_are(env) {
        for (limit, time, most_ahead) in [(4, 0, 0), (4, 1, 3), (usize::MAX, 0, 0)] {
            let tasks = Tasks::taking(&env, time);
            let source = stream::iter(tasks.indexes(usize::MAX));
            let mut results = pool(&env, limit).stream(source, |n| tasks.attempt(n));
            for taken in 1..200 {
                results.next().await.unwrap().1.unwrap();
                assert!(tasks.pulled.len() <= taken + most_ahead);
            }
        }
    }

    async fn tasks_that_never_wait_do_not_starve_one_that_did(env) {
        let tasks = Tasks::new(&env, |index, _| Step { yields: (index == 0).into(), ..takes(0) });
        let results = pool(&env, 4).stream(stream::iter(0..), |n| tasks.attempt(n));
        assert!(results.take(3).any(|(index, _)| index == 0).await);
    }

    async fn a_source_that_waits_wakes_the_stream(env) {
        let source = stream::iter(0..3).then(|n| {
            let pause = env.sleep(ms(10));
            async move {
                pause.await;
                n
            }
        });
        let times = pool(&env, 2).stream(source, |_| ok(now(&env))).map(|(_, time)| time.unwrap());
        assert_eq!(times.collect::<Vec<_>>().await, [10, 20, 30]);
    }

    async fn dropping_next_loses_nothing(env) {
        let tasks = Tasks::taking(&env, 3);
        let mut results = pool(&env, 2).stream(stream::iter(0..10), |n| tasks.attempt(n));
        let mut values = Vec::new();
        while values.len() < 10 {
            let next = future::poll_once(results.next()).await;
            values.extend(next.flatten().map(|(_, value)| value.unwrap()));
            env.sleep(ms(1)).await;
        }
        values.sort_unstable();
        assert_eq!((values, tasks.begun.len()), ((0..10).collect(), 10));
    }

    async fn cancelling_answers_for_every_item_that_was_taken(env) {
        let token = CancelToken::new();
        let pool = builder(&env).limit(4).cancel_token(token.clone()).build().unwrap();
        let tasks = Tasks::new(&env, |index, _| [HANGS, takes(5)][index % 2]);
        let mut results = pool.stream(stream::iter(0..), |n| tasks.attempt(n));
        assert!(future::poll_once(results.next()).await.is_none());
        env.advance(ms(5)).await;
        assert_eq!(results.next().await, Some((1, Ok(1))));
        token.cancel();
        assert_eq!(results.next().await, Some((3, Ok(3))));
        assert_eq!((tasks.attempts.alive(), pool.running()), (0, 0));
        let rest: Vec<_> = results.collect().await;
        assert_eq!(rest, [(0, Err(Error::Cancelled)), (2, Err(Error::Cancelled))]);
    }

    async fn a_cancelled_stream_looks_complete_only_if_it_is(env) {
        for (items, rest) in [(1, vec![]), (2, vec![(1, Err(Error::Cancelled))])] {
            let token = CancelToken::new();
            let pool = builder(&env).cancel_token(token.clone()).build().unwrap();
            let mut results = pool.stream(stream::iter(0..items), ok);
            assert_eq!(results.next().await, Some((0, Ok(0))));
            token.cancel();
            assert_eq!(results.collect::<Vec<_>>().await, rest);
        }
    }
}
