//! Every future, dropped at every await point.

use std::mem::DropGuard;

use flow_pool::{CancelToken, Retry};
use flow_testkit::{Log, WakeProbe, ms, on_every_runtime};
use futures_lite::future;

use crate::support::*;

through! { Entry::ALL;
    async fn a_future_dropped_after_any_poll_leaves_nothing_behind(env, entry) {
        // It waits for a slot, yields, sleeps, fails, waits to retry, times out and succeeds.
        let script = |_, n| match n {
            1 => Step { yields: 1, ..fails(2, Fault::Passing) },
            2 => HANGS,
            _ => takes(1),
        };
        for (polls, is_woken) in (0..).flat_map(|polls| [(polls, false), (polls, true)]) {
            let builder = builder(&env).limit(2).timeout(ms(5)).retry(Retry::fixed(2, ms(2)));
            let pool = builder.cancel_token(CancelToken::new()).build().unwrap();
            let ahead = env.spawn(Entry::Map.start(&pool, &Tasks::taking(&env, 3), 2));
            env.settle().await;
            let (tasks, probe) = (Tasks::new(&env, script), WakeProbe::new());
            let mut run = entry.start(&pool, &tasks, 3);
            let behind = env.spawn(Entry::Call.start(&pool, &Tasks::taking(&env, 1), 1));

            let mut has_ended = false;
            for poll in 1..=polls {
                has_ended = probe.poll(&mut run).is_ready();
                while !has_ended && (poll < polls || is_woken) && !probe.take_woken() {
                    env.advance(ms(1)).await;
                }
                if has_ended {
                    break;
                }
            }
            let begun = tasks.begun.len();
            drop(run);
            assert_eq!(probe.wakers_held(), 0, "after {polls} polls");
            assert!(entry == Entry::Spawned || tasks.attempts.alive() == 0);

            future::try_zip(ahead, behind).await.unwrap();
            pool.idle().await;
            assert_clean(&env, &pool, 2).await;
            assert_eq!((tasks.begun.len(), tasks.attempts.alive()), (begun, 0));
            if has_ended {
                assert!(polls >= 3, "the script had no await points");
                break;
            }
        }
    }

    async fn a_slot_granted_to_a_waiter_that_is_dropped_goes_to_the_next(env, entry) {
        let (pool, tasks) = (pool(&env, 1), Tasks::taking(&env, 10));
        let [mut holder, mut dropped, mut next] =
            [Entry::Call, entry, Entry::Call].map(|entry| entry.start(&pool, &tasks, 1));
        let probe = WakeProbe::new();
        assert!(WakeProbe::new().poll(&mut holder).is_pending());
        assert!(WakeProbe::new().poll(&mut dropped).is_pending());
        assert!(probe.poll(&mut next).is_pending());
        drop(holder);
        assert!(!probe.take_woken());
        drop(dropped);
        assert!(probe.take_woken());
        assert_eq!(next.await, Ok(vec![0]));
    }

    async fn a_future_outlives_the_pools_handle(env, entry) {
        let run = entry.start(&pool(&env, 1), &Tasks::taking(&env, 1), 1);
        assert_eq!(run.await, Ok(vec![0]));
    }
}

on_every_runtime! {
    async fn a_call_that_loses_a_select_has_not_taken_its_value(env) {
        let (pool, mut messages) = (pool(&env, 1), 0..);
        for expected in 0..5000 {
            let mut receive = || future::ready(Ok::<_, ()>(messages.next().unwrap()));
            let message = loop {
                if let Some(message) = future::poll_once(pool.call(&mut receive)).await {
                    break message;
                }
            };
            assert_eq!((message, pool.running()), (Ok(expected), 0));
        }
    }

    async fn a_tasks_waker_may_outlive_its_run(env) {
        let (wakers, probe) = (Log::new(), WakeProbe::new());
        let mut run = pool(&env, 100).map(0..100, |_| {
            future::poll_fn(|cx| {
                wakers.push(cx.waker().clone());
                std::task::Poll::<Result<(), ()>>::Pending
            })
        });
        assert!(probe.poll(&mut run).is_pending());
        drop(run);
        assert_eq!((wakers.len(), probe.wakers_held()), (100, 0));
        wakers.take().into_iter().for_each(std::task::Waker::wake);
        assert!(!probe.take_woken());
    }

    async fn a_task_is_dropped_before_its_slot_is_free(env) {
        let (pool, seen) = (pool(&env, 1), Log::new());
        let task = || async {
            let _witness = DropGuard::new((), |()| seen.push(pool.running()));
            future::pending::<Result<(), ()>>().await
        };
        future::poll_once(pool.call(task)).await;
        future::poll_once(pool.run([task])).await;
        assert_eq!((seen.all(), pool.running()), (vec![1, 1], 0));
    }
}
