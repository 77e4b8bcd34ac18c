use std::assert_matches;

use flow_pool::{Error, Retry};
use flow_testkit::{ms, on_every_runtime};
use futures_lite::future;

use crate::support::*;

through! { Entry::ALL;
    async fn an_attempt_that_times_out_is_dropped(env, entry) {
        let pool = builder(&env).timeout(ms(100)).build().unwrap();
        let tasks = Tasks::new(&env, |_, _| HANGS);
        let timed_out = Err(Error::TimedOut { index: 0, attempts: 1, after: ms(100) });
        assert_eq!(entry.start(&pool, &tasks, 1).await, timed_out);
        assert_eq!((now(&env), tasks.attempts.alive()), (100, 0));
        assert_clean(&env, &pool, 5).await;
    }

    async fn the_wait_for_a_slot_does_not_count(env, entry) {
        let pool = builder(&env).limit(1).timeout(ms(100)).build().unwrap();
        let tasks = Tasks::taking(&env, 99);
        env.spawn(Entry::Map.start(&pool, &tasks, 3));
        env.settle().await;
        assert!(entry.start(&pool, &tasks, 3).await.is_ok());
    }

    async fn an_attempt_that_yields_for_ever_times_out(env, entry) {
        let pool = builder(&env).timeout(ms(100)).build().unwrap();
        let tasks = Tasks::new(&env, |_, _| Step { yields: u32::MAX, ..takes(0) });
        let run = env.spawn(entry.start(&pool, &tasks, 1));
        while !run.is_finished() {
            assert!(now(&env) < 100_000);
            env.burn(ms(1));
            future::yield_now().await;
        }
        assert_matches!(run.await, Err(Error::TimedOut { .. }));
    }

    async fn attempts_that_are_ready_when_a_stalled_thread_resumes_do_not_time_out(env, entry) {
        let pool = builder(&env).limit(1000).timeout(ms(100)).build().unwrap();
        let run = env.spawn(entry.start(&pool, &Tasks::taking(&env, 50), 1000));
        env.advance(ms(1)).await;
        env.burn(ms(500));
        assert!(run.await.is_ok());
    }

    async fn a_timeout_of_forever_sets_no_timer(env, entry) {
        let pool = builder(&env).timeout(std::time::Duration::MAX).build().unwrap();
        assert!(entry.start(&pool, &Tasks::taking(&env, 5), 3).await.is_ok());
        assert_eq!(env.timers_made(), 0);
    }

    async fn attempts_that_never_wait_set_no_timer(env, entry) {
        let pool = builder(&env).timeout(ms(100)).build().unwrap();
        assert!(entry.start(&pool, &Tasks::taking(&env, 0), 100).await.is_ok());
        assert_eq!(env.timers_made(), 0);
    }
}

through! { Entry::RETRYING;
    async fn each_attempt_gets_a_full_window(env, entry) {
        let pool = builder(&env).timeout(ms(100)).retry(Retry::fixed(2, ms(10))).build().unwrap();
        let tasks = Tasks::new(&env, |_, n| [fails(60, Fault::Passing), HANGS, takes(99)][n - 1]);
        assert_eq!(entry.start(&pool, &tasks, 1).await, Ok(vec![0]));
        assert_eq!((tasks.times(0), tasks.attempts.peak()), (vec![0, 70, 180], 1));
    }
}

through! { Entry::RUNS;
    async fn each_task_has_its_own_deadline(env, entry) {
        let pool = builder(&env).limit(2).timeout(ms(100)).build().unwrap();
        let tasks = Tasks::new(&env, |index, _| [takes(30), takes(90), HANGS][index]);
        let timed_out = Err(Error::TimedOut { index: 2, attempts: 1, after: ms(100) });
        assert_eq!((entry.start(&pool, &tasks, 3).await, now(&env)), (timed_out, 130));
    }
}

on_every_runtime! {
    async fn a_run_sets_one_timer_for_each_length_of_the_timeout(env) {
        let pool = builder(&env).limit(10).timeout(ms(50)).build().unwrap();
        Entry::Map.start(&pool, &Tasks::taking(&env, 1), 1000).await.unwrap();
        assert_eq!(now(&env), 100);
        assert!(env.timers_made() <= 3, "{} timers", env.timers_made());
    }
}
