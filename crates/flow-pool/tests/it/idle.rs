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
    _ = future::block_on(pool.call(|| async { ok(pool.idle().await).await }));
}
