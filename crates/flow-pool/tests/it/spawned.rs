use flow_pool::{Error, Retry};
use flow_testkit::{Census, ms, on_every_runtime};
use futures_lite::future;

use crate::support::*;

on_every_runtime! {
    async fn attempts_left_running_keep_their_slots_and_are_not_retried(env) {
        let pool = builder(&env).limit(3).retry(Retry::fixed(5, ms(0))).build().unwrap();
        let script = |index, _| [fails(10, Fault::Fatal), takes(50), fails(80, Fault::Passing)][index];
        let tasks = Tasks::new(&env, script);
        assert_eq!(Entry::Spawned.start(&pool, &tasks, 9).await, failed(0, 1, Fault::Fatal));
        assert_eq!(pool.running(), 2);
        env.advance(ms(40)).await;
        assert_eq!(pool.running(), 1);
        pool.idle().await;
        assert_eq!((now(&env), tasks.begun.len()), (80, 3));
        assert_clean(&env, &pool, 3).await;
    }

    async fn an_attempt_left_running_still_times_out(env) {
        let pool = builder(&env).timeout(ms(100)).build().unwrap();
        let tasks = Tasks::new(&env, |index, _| [HANGS, fails(10, Fault::Fatal)][index]);
        Entry::Spawned.start(&pool, &tasks, 2).await.unwrap_err();
        pool.idle().await;
        assert_eq!((now(&env), tasks.attempts.alive()), (100, 0));
    }

    async fn the_value_of_an_attempt_left_running_is_dropped(env) {
        let (pool, values) = (pool(&env, 2), Census::new());
        let task = {
            let (env, values) = (env.clone(), values.clone());
            move || {
                let (pause, values) = (env.sleep(ms(10)), values.clone());
                async move {
                    pause.await;
                    ok(values.count(())).await
                }
            }
        };
        let mut run = pool.run_spawned([task]);
        assert!(future::poll_once(&mut run).await.is_none());
        env.settle().await;
        drop(run);
        env.advance(ms(10)).await;
        assert_eq!((values.peak(), values.alive(), env.tasks()), (1, 0, 0));
    }

    async fn tasks_free_their_slots_while_the_run_is_not_polled(env) {
        let (pool, tasks) = (pool(&env, 3), Tasks::taking(&env, 10));
        let mut run = Entry::Spawned.start(&pool, &tasks, 2);
        assert!(future::poll_once(&mut run).await.is_none());
        pool.idle().await;
        assert_eq!((now(&env), run.await), (10, Ok(vec![0, 1])));
    }

    async fn a_run_spawns_no_more_workers_than_the_limit(env) {
        let run = env.spawn(Entry::Spawned.start(&pool(&env, 4), &Tasks::taking(&env, 1), 100));
        for _ in 0..20 {
            env.advance(ms(1)).await;
            assert_eq!(env.tasks(), 4);
        }
        run.await.unwrap();
    }

    async fn a_runtime_that_stops_ends_the_run(env) {
        let (pool, tasks) = (pool(&env, 2), Tasks::new(&env, |_, _| HANGS));
        let run = env.spawn(Entry::Spawned.start(&pool, &tasks, 5));
        env.settle().await;
        env.stop_runtime().await;
        assert_eq!(run.await, Err(Error::NoRuntime));
        assert_eq!(Entry::Spawned.start(&pool, &tasks, 5).await, Err(Error::NoRuntime));
        assert_eq!((tasks.begun.len(), tasks.attempts.alive()), (2, 0));
        assert_clean(&env, &pool, 2).await;
    }

    async fn the_iterator_may_borrow_and_need_not_be_send(env) {
        let names = std::rc::Rc::new(["a", "bb"].map(String::from));
        let tasks = (0..2).map(|n| names[n].len()).map(|length| move || ok(length));
        assert_eq!(pool(&env, 1).run_spawned(tasks).await, Ok(vec![1, 2]));
    }
}
