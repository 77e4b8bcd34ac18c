use flow_pool::{CancelToken, Error, Pool, Retry};
use flow_testkit::{Env, WakeProbe, ms};

use crate::support::*;

fn cancellable(env: &Env, limit: usize) -> (Pool, CancelToken) {
    let token = CancelToken::new();
    let builder = builder(env).limit(limit).retry(Retry::fixed(3, ms(1000)));
    (builder.cancel_token(token.clone()).build().unwrap(), token)
}

through! { Entry::ALL;
    async fn a_token_cancelled_beforehand_starts_nothing(env, entry) {
        let ((pool, token), tasks) = (cancellable(&env, 2), Tasks::taking(&env, 1));
        token.cancel();
        assert_eq!(entry.start(&pool, &tasks, 5).await, Err(Error::Cancelled));
        assert_eq!((tasks.pulled.len(), tasks.begun.len(), env.tasks()), (0, 0, 0));
    }

    async fn cancelling_ends_a_run_at_once(env, entry) {
        let ((pool, token), tasks) = (cancellable(&env, 1), Tasks::taking(&env, 50));
        let run = env.spawn(entry.start(&pool, &tasks, 5));
        env.advance(ms(10)).await;
        token.cancel();
        assert_eq!((run.await, now(&env)), (Err(Error::Cancelled), 10));
        assert_eq!(tasks.attempts.alive(), usize::from(entry == Entry::Spawned));
        pool.idle().await;
        assert_eq!(tasks.begun.len(), 1);
        assert_clean(&env, &pool, 1).await;
    }

    async fn cancelling_ends_a_wait_for_a_slot(env, entry) {
        let ((pool, token), tasks) = (cancellable(&env, 1), Tasks::taking(&env, 1));
        env.spawn(Entry::Spawned.start(&pool, &Tasks::taking(&env, 50), 1));
        env.settle().await;
        let run = env.spawn(entry.start(&pool, &tasks, 5));
        env.advance(ms(10)).await;
        token.cancel();
        assert_eq!((run.await, now(&env), tasks.begun.len()), (Err(Error::Cancelled), 10, 0));
    }

    async fn cancelling_wakes_the_task_that_polled_last(env, entry) {
        let (pool, token) = cancellable(&env, 1);
        let mut run = entry.start(&pool, &Tasks::taking(&env, 50), 1);
        let (first, last) = (WakeProbe::new(), WakeProbe::new());
        assert!(first.poll(&mut run).is_pending() && last.poll(&mut run).is_pending());
        token.cancel();
        assert_eq!((last.take_woken(), first.wakers_held()), (true, 0));
    }
}

through! { Entry::RETRYING;
    async fn cancelling_cuts_a_retry_delay_short(env, entry) {
        let (pool, token) = cancellable(&env, 1);
        let tasks = Tasks::new(&env, |_, _| fails(0, Fault::Passing));
        let run = env.spawn(entry.start(&pool, &tasks, 1));
        env.advance(ms(10)).await;
        token.cancel();
        assert_eq!(run.await, Err(Error::Cancelled));
        assert_clean(&env, &pool, 1).await;
        assert_eq!((now(&env), tasks.begun.len()), (10, 1));
    }
}

through! { Entry::RUNS;
    async fn nothing_starts_after_a_task_cancels_the_token(env, entry) {
        let (pool, token) = cancellable(&env, 10);
        let tasks = Tasks::new(&env, move |index, _| {
            if index == 2 {
                token.cancel();
            }
            takes(0)
        });
        assert_eq!(entry.start(&pool, &tasks, 100).await, Err(Error::Cancelled));
        assert_clean(&env, &pool, 10).await;
        assert_eq!(tasks.begun.len(), 3);
    }
}
