use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use flow_pool::{CancelToken, Retry};
use flow_testkit::{Env, Flavor, WakeProbe, ms, on_every_runtime};
use futures_lite::{StreamExt, future, stream};

use crate::support::*;

/// Far more than any loop may do without letting another task run.
const TOO_MANY: usize = 20_000;

/// A step of work that never waits, and fails the test if a task spawned now is kept waiting.
fn greedy_step(env: &Env) -> impl Fn() -> bool + Clone + Send + use<> {
    let (steps, sibling_ran) = (Arc::new(AtomicUsize::new(0)), CancelToken::new());
    let token = sibling_ran.clone();
    env.spawn(async move {
        // Behind whatever the test is about to spawn.
        future::yield_now().await;
        token.cancel();
    });
    move || {
        assert!(steps.fetch_add(1, Relaxed) < TOO_MANY, "the sibling never ran");
        sibling_ran.is_cancelled()
    }
}

on_every_runtime! {
    async fn a_run_of_ready_tasks_yields(env) {
        let step = greedy_step(&env);
        let run = pool(&env, 4).map(0.., |_| future::ready(if step() { Err(()) } else { Ok(()) }));
        assert!(run.await.is_err());
    }

    async fn a_loop_over_a_stream_of_ready_tasks_yields(env) {
        let step = greedy_step(&env);
        let mut results = pool(&env, 4).stream(stream::repeat(()), |()| ok(step()));
        assert!(results.any(|(_, has_run)| has_run.unwrap()).await);
    }

    async fn a_loop_of_ready_calls_or_runs_yields(env) {
        let (pool, step) = (pool(&env, 4), greedy_step(&env));
        while !pool.call(|| ok(step())).await.unwrap() {}
        let step = greedy_step(&env);
        while !pool.map([()], |()| ok(step())).await.unwrap()[0] {}
    }

    async fn a_loop_of_runs_that_are_each_too_short_to_yield_yields(env) {
        let (pool, step) = (pool(&env, 4), greedy_step(&env));
        while !pool.map(0..500, |_| ok(step())).await.unwrap()[0] {}
    }

    async fn a_loop_of_short_streams_yields(env) {
        for items in [0, 1, 500] {
            let (pool, step) = (pool(&env, 4), greedy_step(&env));
            while !step() {
                pool.stream(stream::iter(0..items), |_| ok(step())).count().await;
            }
        }
        let (pool, step) = (pool(&env, 4), greedy_step(&env));
        while pool.stream(stream::repeat(()), |()| ok(step())).next().await != Some((0, Ok(true))) {}
    }

    async fn a_loop_of_ready_calls_or_runs_yields_beside_one_that_waits(env) {
        let (pool, step) = (pool(&env, 4), greedy_step(&env));
        let mut waiting = pool.call(future::pending::<Result<bool, Fault>>);
        while !future::or(&mut waiting, pool.call(|| ok(step()))).await.unwrap() {}
        let step = greedy_step(&env);
        let mut waiting = pool.run([future::pending::<Result<bool, Fault>>]);
        while !future::or(&mut waiting, pool.run([|| ok(step())])).await.unwrap()[0] {}
    }

    async fn a_loop_over_an_idle_pool_yields(env) {
        let (pool, step) = (pool(&env, 4), greedy_step(&env));
        while !step() {
            pool.idle().await;
        }
    }

    async fn a_loop_over_a_cancelled_pool_yields(env) {
        let token = CancelToken::new();
        token.cancel();
        let pool = builder(&env).cancel_token(token).build().unwrap();
        for entry in Entry::ALL {
            let (tasks, step) = (Tasks::taking(&env, 0), greedy_step(&env));
            while !step() {
                entry.start(&pool, &tasks, 1).await.unwrap_err();
            }
        }
    }

    async fn retries_without_a_delay_yield(env) {
        let pool = builder(&env).retry(Retry::fixed(u32::MAX, ms(0))).build().unwrap();
        let task = || {
            let step = greedy_step(&env);
            move || future::ready(if step() { Ok(()) } else { Err(()) })
        };
        pool.call(task()).await.unwrap();
        pool.run([task()]).await.unwrap();
        pool.run_spawned([task()]).await.unwrap();
    }

    async fn a_task_that_keeps_yielding_reaches_the_executor_each_time(env) {
        let (polls, probe) = (AtomicUsize::new(0), WakeProbe::new());
        let mut run = pool(&env, 1).map([()], |()| {
            future::poll_fn(|cx| {
                polls.fetch_add(1, Relaxed);
                cx.waker().wake_by_ref();
                std::task::Poll::<Result<(), ()>>::Pending
            })
        });
        for _ in 0..10 {
            assert!(probe.poll(&mut run).is_pending() && probe.take_woken());
        }
        assert!(polls.load(Relaxed) <= 11);
    }

    async fn tasks_that_keep_yielding_do_not_keep_the_rest_from_starting(env) {
        let last_ran = CancelToken::new();
        let task = async |n| {
            if n == 4999 {
                last_ran.cancel();
            }
            for turn in 0.. {
                assert!(turn < TOO_MANY);
                if last_ran.is_cancelled() {
                    break;
                }
                future::yield_now().await;
            }
            ok(()).await
        };
        assert_eq!(pool(&env, 5000).map(0..5000, task).await.unwrap().len(), 5000);
    }

    async fn only_the_tasks_that_were_woken_are_polled(env) {
        let polls = AtomicUsize::new(0);
        let task = |n: u64| count_polls(&polls, env.sleep(ms(1 + n % 50)));
        pool(&env, usize::MAX).map(0..5000, task).await.unwrap();
        assert!(polls.into_inner() <= 2 * 5000);
    }
}

async fn count_polls(polls: &AtomicUsize, work: impl Future) -> Result<(), ()> {
    let mut work = std::pin::pin!(work);
    future::poll_fn(|cx| {
        polls.fetch_add(1, Relaxed);
        work.as_mut().poll(cx).map(|_| Ok(()))
    })
    .await
}

#[test]
fn polls_grow_linearly_when_tasks_contend_for_a_tokio_mutex() {
    for (tasks, holds_across_a_yield) in [(2_000, false), (20_000, false), (20_000, true)] {
        Flavor::Tokio.run(|env| async move {
            let (mutex, polls) = (tokio::sync::Mutex::new(0), AtomicUsize::new(0));
            let sibling = env.spawn(async {});
            let task = async || {
                let mut count = mutex.lock().await;
                *count += 1;
                assert!(*count < 1000 || sibling.is_finished(), "the sibling has not run");
                if holds_across_a_yield {
                    tokio::task::yield_now().await;
                }
            };
            pool(&env, tasks).map(0..tasks, |_| count_polls(&polls, task())).await.unwrap();
            let polls = polls.into_inner();
            assert!(polls <= 5 * tasks, "{polls} polls of {tasks} tasks");
        });
    }
}

#[test]
fn polls_grow_linearly_when_all_tasks_wake_at_once_on_tokio() {
    Flavor::Tokio.run(|env| async move {
        let polls = AtomicUsize::new(0);
        let task = |_| count_polls(&polls, env.sleep(ms(1000)));
        pool(&env, usize::MAX).map(0..20_000, task).await.unwrap();
        let polls = polls.into_inner();
        assert!(polls <= 5 * 20_000, "{polls} polls");
    });
}
