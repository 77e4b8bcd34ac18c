use flow_pool::Retry;
use flow_testkit::ms;

use crate::support::*;

through! { Entry::RUNS;
    async fn the_first_failure_ends_the_run_at_once_and_nothing_more_starts(env, entry) {
        let script = |index, _| if index == 1 { fails(10, Fault::Fatal) } else { takes(50) };
        let (pool, tasks) = (pool(&env, 3), Tasks::new(&env, script));
        let mut run = entry.start(&pool, &tasks, 100);
        assert_eq!(((&mut run).await, now(&env)), (failed(1, 1, Fault::Fatal), 10));
        let left_running = if entry == Entry::Spawned { 2 } else { 0 };
        assert_eq!((tasks.attempts.alive(), pool.running()), (left_running, left_running));
        env.advance(ms(100)).await;
        assert_eq!((tasks.begun.len(), tasks.pulled.len()), (3, 3));
        assert_clean(&env, &pool, 3).await;
    }

    async fn a_failure_in_the_first_poll_stops_the_tasks_behind_it(env, entry) {
        let tasks = Tasks::new(&env, |_, _| fails(0, Fault::Fatal));
        let pool = pool(&env, 50);
        assert_eq!(entry.start(&pool, &tasks, usize::MAX).await, failed(0, 1, Fault::Fatal));
        assert_clean(&env, &pool, 50).await;
        assert_eq!(tasks.begun.len(), 1);
    }
}

through! { [Entry::Run, Entry::Map, Entry::Spawned];
    async fn a_failure_cuts_the_retry_delays_of_other_tasks_short(env, entry) {
        let pool = builder(&env).retry(Retry::fixed(5, ms(1000))).build().unwrap();
        let script = |index, _| [fails(1, Fault::Passing), fails(10, Fault::Fatal)][index];
        let tasks = Tasks::new(&env, script);
        assert_eq!(entry.start(&pool, &tasks, 2).await, failed(1, 1, Fault::Fatal));
        assert_clean(&env, &pool, 5).await;
        assert_eq!((now(&env), tasks.times(0)), (10, vec![0]));
    }
}
