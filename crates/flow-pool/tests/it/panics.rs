use std::assert_matches;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use flow_pool::{Error, Pool, Retry};
use flow_testkit::{Env, expected_panic, ms, on_every_runtime};
use futures_lite::{StreamExt, future, stream};

use crate::support::*;

/// Panics when it is dropped.
#[derive(Debug, Clone)]
struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        expected_panic();
    }
}

/// The panic must reach the caller, and free every slot even though the future is still held.
async fn assert_resumes(env: &Env, pool: &Pool, future: impl Future) {
    let mut future = std::pin::pin!(future);
    assert!(survive(future.as_mut()).await.is_none(), "the panic was lost");
    pool.idle().await;
    assert_clean(env, pool, 3).await;
}

fn retrying(env: &Env) -> Pool {
    builder(env).limit(3).timeout(ms(100)).retry(Retry::fixed(1, ms(1))).build().unwrap()
}

fn third_panics(n: usize) -> usize {
    if n == 2 { expected_panic() } else { n }
}

through! { Entry::ALL;
    async fn a_tasks_panic_resumes_in_the_caller_and_is_not_retried(env, entry) {
        for time in [0, 5] {
            let pool = retrying(&env);
            let script = move |n, _| [Step { end: End::Panic, ..takes(time) }, takes(50)][n % 2];
            let tasks = Tasks::new(&env, script);
            assert_resumes(&env, &pool, entry.start(&pool, &tasks, 2)).await;
            assert_eq!((tasks.times(0).len(), tasks.attempts.alive()), (1, 0));
        }
    }

    async fn a_waker_that_panics_keeps_nobody_else_waiting(env, entry) {
        struct Panicking;
        impl Wake for Panicking {
            fn wake(self: Arc<Self>) {
                expected_panic();
            }
        }
        let (pool, tasks) = (pool(&env, 1), Tasks::taking(&env, 10));
        let holder = env.spawn(Entry::Call.start(&pool, &tasks, 1));
        env.settle().await;
        let (mut waiter, mut idle) = (entry.start(&pool, &tasks, 1), Box::pin(pool.idle()));
        let waker = Waker::from(Arc::new(Panicking));
        assert!(waiter.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        assert!(idle.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        let behind = env.spawn(Entry::Call.start(&pool, &tasks, 1));
        assert_eq!(holder.await, Ok(vec![0]));
        drop(waiter);
        assert_eq!(behind.await, Ok(vec![0]));
        assert_clean(&env, &pool, 1).await;
    }
}

on_every_runtime! {
    async fn the_payload_of_a_panic_is_kept(env) {
        let run = pool(&env, 1).run_spawned([|| async { ok(third_panics(2)).await }]);
        let panic = future::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(run)).await;
        assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"an expected panic"));
    }

    async fn a_panic_in_the_input_resumes(env) {
        let (pool, tasks) = (retrying(&env), Tasks::taking(&env, 5));
        let (input, attempt) = (|| (0..9).map(third_panics), |n| tasks.attempt(n));
        assert_resumes(&env, &pool, pool.map(input(), attempt)).await;
        assert_resumes(&env, &pool, pool.run_spawned(input().map(|n| move || ok(n)))).await;
        let mut results = pool.stream(stream::iter(input()), attempt);
        assert_resumes(&env, &pool, results.next()).await;
        assert_eq!(results.next().await, None);
    }

    async fn a_panic_while_making_an_attempt_resumes(env) {
        let (pool, tasks) = (retrying(&env), Tasks::taking(&env, 5));
        assert_resumes(&env, &pool, pool.map(0..9, |n| tasks.attempt(third_panics(n)))).await;
        assert_resumes(&env, &pool, pool.call(|| ok(third_panics(2)))).await;
        assert_resumes(&env, &pool, pool.run_spawned([|| ok(third_panics(2))])).await;
    }

    async fn a_panic_in_clone_resumes(env) {
        struct Item(usize);
        impl Clone for Item {
            fn clone(&self) -> Self {
                Self(third_panics(self.0))
            }
        }
        let (pool, tasks) = (retrying(&env), Tasks::taking(&env, 5));
        assert_resumes(&env, &pool, pool.map((0..9).map(Item), |item| tasks.attempt(item.0))).await;
    }

    async fn a_panic_in_retry_if_resumes(env) {
        let pool = retrying(&env);
        let (task, judge) = (|| async { Err::<(), _>(2) }, |n: &usize| third_panics(*n) > 0);
        assert_resumes(&env, &pool, pool.call(task).retry_if(judge)).await;
        assert_resumes(&env, &pool, pool.run([task; 4]).retry_if(judge)).await;
        assert_resumes(&env, &pool, pool.run_spawned([task; 4]).retry_if(judge)).await;
    }

    async fn a_panic_in_dropping_an_error_or_an_attempt_that_timed_out_resumes(env) {
        let pool = retrying(&env);
        let fail = || async { Err::<(), _>(Bomb) };
        assert_resumes(&env, &pool, pool.call(fail)).await;
        assert_resumes(&env, &pool, pool.run([fail; 3])).await;
        assert_resumes(&env, &pool, pool.run_spawned([fail; 3])).await;
        assert_resumes(&env, &pool, pool.call(hang_with_bomb)).await;
        assert_resumes(&env, &pool, pool.run([hang_with_bomb; 3])).await;
        assert_resumes(&env, &pool, pool.run_spawned([hang_with_bomb; 3])).await;
    }

    async fn panics_in_dropping_the_tasks_of_a_run_that_ends_early_go_nowhere(env) {
        let pool = retrying(&env);
        let run = pool.map((0..9).map(|_| Bomb), |bomb| {
            std::mem::forget(bomb);
            hang_with_bomb()
        });
        assert_eq!(future::poll_once(run).await, None);
        assert_clean(&env, &pool, 3).await;
    }

    async fn a_panic_in_dropping_a_task_that_waits_for_a_slot_goes_nowhere(env) {
        let pool = pool(&env, 3);
        let mut holder = pool.run([future::pending::<Result<(), ()>>; 3]);
        assert_eq!(future::poll_once(&mut holder).await, None);
        let task = |bomb: Bomb| move || ok(size_of_val(&bomb));
        assert_eq!(future::poll_once(pool.run([task(Bomb)])).await, None);
        assert_eq!(future::poll_once(pool.run_spawned([task(Bomb)])).await, None);
        drop(holder);
        assert_clean(&env, &pool, 3).await;
    }

    async fn panics_in_dropping_the_results_of_a_run_that_ends_early_go_nowhere(env) {
        let pool = pool(&env, 3);
        let task = |n: usize| {
            let pause = env.sleep(ms([1, 1, 99, 1, 1][n]));
            async move {
                pause.await;
                if n == 2 { Err(()) } else { Ok(Bomb) }
            }
        };
        assert_matches!(pool.map(0..5, task).await, Err(Error::Failed { index: 2, .. }));

        let mut results = pool.stream(stream::iter([0; 3]), task);
        assert!(future::poll_once(results.next()).await.is_none());
        env.advance(ms(1)).await;
        std::mem::forget(results.next().await);
        drop(results);
        assert_clean(&env, &pool, 3).await;
    }

    async fn panics_of_attempts_left_running_go_nowhere(env) {
        let pool = retrying(&env);
        let task = |n: usize| {
            let env = env.clone();
            move || {
                let pause = env.sleep(ms(10));
                async move {
                    pause.await;
                    if third_panics(n) == 0 { Ok(Bomb) } else { Err(Bomb) }
                }
            }
        };
        let mut run = pool.run_spawned((0..3).map(task));
        assert!(future::poll_once(&mut run).await.is_none());
        env.settle().await;
        drop(run);
        pool.idle().await;
        assert_clean(&env, &pool, 3).await;
    }

    async fn a_panic_that_a_task_catches_from_an_inner_pool_disturbs_nothing(env) {
        let (outer, inner) = (pool(&env, 3), pool(&env, 3));
        let task = async |()| {
            assert!(survive(inner.map([2], |n| ok(third_panics(n)))).await.is_none());
            future::yield_now().await;
            ok((inner.call(|| ok(1)).await, outer.call(|| ok(1)).await)).await
        };
        assert_eq!(outer.map([()], task).await, Ok(vec![(Ok(1), Err(Error::Nested))]));
    }
}

async fn hang_with_bomb() -> Result<(), ()> {
    let _bomb = Bomb;
    future::pending().await
}
