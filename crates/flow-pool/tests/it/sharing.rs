use flow_testkit::{WakeProbe, ms, on_every_runtime};
use futures_lite::future;

use crate::support::*;

through! { Entry::ALL;
    async fn the_limit_is_shared_by_all_runs_and_clones(env, entry) {
        let (pool, tasks) = (pool(&env, 3), Tasks::taking(&env, 10));
        let others = Entry::ALL.map(|other| env.spawn(other.start(&pool.clone(), &tasks, 4)));
        entry.start(&pool, &tasks, 4).await.unwrap();
        for other in others {
            other.await.unwrap();
        }
        assert_eq!(tasks.attempts.peak(), 3);
        assert_eq!(now(&env), tasks.begun.len().div_ceil(3) as u64 * 10, "a slot stood empty");
    }

    async fn a_long_run_cannot_starve_a_call(env, entry) {
        let (pool, late) = (pool(&env, 1), Tasks::taking(&env, 1));
        env.spawn(entry.start(&pool, &Tasks::taking(&env, 10), 1000));
        env.advance(ms(5)).await;
        Entry::Call.start(&pool, &late, 1).await.unwrap();
        assert_eq!(late.times(0), [10]);
    }

    async fn slots_are_given_first_come_first_served(env, entry) {
        let pool = pool(&env, 1);
        let callers: Vec<_> = (0..5).map(|_| Tasks::taking(&env, 10)).collect();
        for (n, tasks) in callers.iter().enumerate() {
            env.spawn([entry, Entry::Call][n % 2].start(&pool, tasks, 1));
            env.advance(ms(1)).await;
        }
        pool.idle().await;
        assert!(callers.iter().map(|tasks| tasks.times(0)[0]).eq([0, 10, 20, 30, 40]));
    }
}

through! { Entry::RUNS;
    async fn runs_take_turns(env, entry) {
        let pool = pool(&env, 1);
        let (first, second) = (Tasks::taking(&env, 10), Tasks::taking(&env, 10));
        let both = future::try_zip(entry.start(&pool, &first, 3), entry.start(&pool, &second, 3));
        both.await.unwrap();
        assert_eq!(first.begun.all(), [(0, 0), (1, 20), (2, 40)]);
        assert_eq!(second.begun.all(), [(0, 10), (1, 30), (2, 50)]);
    }

    async fn a_run_ends_without_waiting_for_a_slot_that_it_does_not_need(env, entry) {
        let pool = pool(&env, 1);
        let run = env.spawn(entry.start(&pool, &Tasks::taking(&env, 10), 1));
        env.settle().await;
        env.spawn(Entry::Call.start(&pool, &Tasks::taking(&env, 1000), 1));
        assert_eq!((run.await, now(&env)), (Ok(vec![0]), 10));
    }

    async fn a_run_that_is_not_polled_is_granted_one_slot_at_most(env, entry) {
        let (pool, tasks) = (pool(&env, 3), Tasks::taking(&env, 10));
        let first = env.spawn(Entry::Map.start(&pool, &tasks, 3));
        env.settle().await;
        let mut stalled = entry.start(&pool, &tasks, 100);
        assert!(WakeProbe::new().poll(&mut stalled).is_pending());
        first.await.unwrap();
        assert_eq!(pool.running(), 1);
        drop(stalled);
        assert_clean(&env, &pool, 3).await;
    }
}

on_every_runtime! {
    async fn a_newcomer_cannot_take_a_slot_that_was_granted_to_a_waiter(env) {
        let (pool, probe) = (pool(&env, 1), WakeProbe::new());
        let mut holder = pool.call(future::pending::<Result<(), Fault>>);
        let mut waiter = pool.call(|| future::ready(Ok::<_, Fault>(1)));
        let mut newcomer = pool.call(|| future::ready(Ok::<_, Fault>(2)));
        assert!(probe.poll(&mut holder).is_pending() && probe.poll(&mut waiter).is_pending());
        drop(holder);
        assert!(probe.poll(&mut newcomer).is_pending());
        assert_eq!((waiter.await, newcomer.await), (Ok(1), Ok(2)));
    }
}
