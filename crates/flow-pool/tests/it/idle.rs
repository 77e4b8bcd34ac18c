use flow_pool::Pool;
use flow_testkit::{WakeProbe, on_every_runtime};
use futures_lite::{StreamExt, future, stream};

use crate::support::*;

through! { Entry::ALL;
    async fn idle_waits_for_running_and_queued_tasks(env, entry) {
        let (pool, tasks) = (pool(&env, 1), Tasks::taking(&env, 10));
        pool.idle().await;
        env.spawn(entry.start(&pool, &tasks, 1));
        env.spawn(entry.start(&pool, &tasks, 1));
        env.settle().await;
        assert_eq!(pool.running(), 1);
        future::zip(pool.idle(), pool.idle()).await;
        assert_eq!((now(&env), pool.running()), (20, 0));
    }

    async fn the_moment_between_two_runs_or_calls_is_not_missed(env, entry) {
        let (pool, tasks) = (pool(&env, 1), Tasks::taking(&env, 10));
        let user = pool.clone();
        env.spawn(async move {
            for _ in 0..5 {
                entry.start(&user, &tasks, 1).await.unwrap();
            }
        });
        env.settle().await;
        pool.idle().await;
        assert_eq!(now(&env), 10);
    }
}

through! { Entry::RUNS;
    async fn the_pool_is_not_idle_between_two_tasks_of_a_run(env, entry) {
        let (pool, tasks) = (pool(&env, 1), Tasks::taking(&env, 0));
        let mut run = entry.start(&pool, &tasks, 3000);
        assert!(future::poll_once(&mut run).await.is_none());
        env.spawn(run);
        pool.idle().await;
        assert_eq!(tasks.begun.len(), 3000);
    }
}

on_every_runtime! {
    async fn a_stream_that_waits_for_input_leaves_the_pool_idle(env) {
        let pool = pool(&env, 1);
        let mut results = pool.stream(stream::once(1).chain(stream::pending()), ok);
        assert_eq!(results.next().await, Some((0, Ok(1))));
        assert!(future::poll_once(results.next()).await.is_none());
        pool.idle().await;
        assert_eq!(pool.running(), 0);
    }

    async fn a_run_that_begins_during_the_wait_is_waited_for(env) {
        let (pool, tasks) = (pool(&env, 2), Tasks::taking(&env, 0));
        let (mut call, mut idle) = (pool.call(future::pending::<Result<(), ()>>), pool.idle());
        let (mut run, probe) = (Entry::Map.start(&pool, &tasks, 3000), WakeProbe::new());
        assert!(WakeProbe::new().poll(&mut call).is_pending() && probe.poll(&mut idle).is_pending());
        assert!(WakeProbe::new().poll(&mut run).is_pending());
        drop(call);
        assert_eq!(pool.running(), 0);
        assert!(probe.poll(&mut idle).is_pending());
        probe.take_woken();
        run.await.unwrap();
        assert!(probe.take_woken() && probe.poll(&mut idle).is_ready());
    }

    async fn idle_wakes_the_task_that_polled_last(env) {
        for entry in [Entry::Call, Entry::Map] {
            let pool = pool(&env, 1);
            let run = env.spawn(entry.start(&pool, &Tasks::taking(&env, 10), 1));
            env.settle().await;
            let (mut idle, first, last) = (pool.idle(), WakeProbe::new(), WakeProbe::new());
            assert!(first.poll(&mut idle).is_pending() && last.poll(&mut idle).is_pending());
            run.await.unwrap();
            assert_eq!((last.take_woken(), first.wakers_held()), (true, 0));
            drop(idle);
            assert_eq!(last.wakers_held(), 0);
        }
    }

    async fn a_dropped_idle_leaves_no_waker_behind(env) {
        for entry in [Entry::Call, Entry::Map] {
            let (pool, probe) = (pool(&env, 1), WakeProbe::new());
            env.spawn(entry.start(&pool, &Tasks::taking(&env, 10), 1));
            env.settle().await;
            let mut idle = pool.idle();
            assert!(probe.poll(&mut idle).is_pending());
            assert_eq!(probe.wakers_held(), 1);
            drop(idle);
            assert_eq!(probe.wakers_held(), 0);
        }
    }
}

#[test]
#[should_panic(expected = "awaited `idle` on its own pool")]
fn a_task_that_awaits_idle_on_its_own_pool_panics_rather_than_hangs() {
    let pool = Pool::builder().build().unwrap();
    _ = future::block_on(pool.call(|| async {
        pool.idle().await;
        ok(()).await
    }));
}
