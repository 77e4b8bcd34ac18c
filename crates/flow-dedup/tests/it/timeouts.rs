use std::task::Poll;
use std::time::Duration;

use flow_dedup::Error;
use flow_testkit::{Census, Env, ms, on_every_runtime};

use crate::support::*;

const TIMED_OUT: Outcome = Err(Error::TimedOut { after: ms(100) });

fn timed(env: &Env) -> Cache {
    builder(env).timeout(ms(100)).build().unwrap()
}

on_every_runtime! {
    async fn a_load_that_times_out_is_dropped_and_its_callers_are_told(env) {
        let (cache, loads) = (timed(&env), Census::new());
        let hang = || async {
            let _loading = loads.count(());
            std::future::pending().await
        };
        let late = async {
            env.sleep(ms(60)).await;
            cache.call(&1, hang).await
        };
        assert_eq!(futures_lite::future::zip(cache.call(&1, hang), late).await, (TIMED_OUT, TIMED_OUT));
        assert_eq!((env.elapsed(), loads.peak(), loads.alive()), (ms(100), 1, 0));
        assert_eq!((cache.stats().failures, cache.stats().in_flight, env.timers()), (1, 0, 0));
        assert_eq!(load(&cache, 1, 2).await, 2);
    }

    async fn a_leader_that_is_no_longer_polled_cannot_hold_its_waiters(env) {
        let cache = timed(&env);
        let [leader, mut waiter] = [(); 2].map(|()| Caller::call(&cache, 1));
        env.advance(ms(99)).await;
        assert_eq!(waiter.poll(), Poll::Pending);
        env.advance(ms(1)).await;
        assert_eq!(waiter.outcome(), TIMED_OUT);

        let successor = Caller::call(&cache, 1);
        assert_eq!(leader.finish(Ok(1)), TIMED_OUT);
        assert_eq!(cache.get(&1), None);
        assert_eq!(successor.finish(Ok(2)), Ok(2));
        assert_eq!((cache.get(&1), cache.stats().failures), (Some(2), 1));
    }

    async fn a_call_after_a_leaked_leaders_deadline_loads_at_once(env) {
        let cache = timed(&env);
        // Never polled or dropped while the key is in use, as if it were leaked.
        let _leaked = Caller::call(&cache, 1);
        env.advance(ms(100)).await;
        assert_eq!(load(&cache, 1, 2).await, 2);
        assert_eq!(cache.stats().in_flight, 0);
    }

    async fn without_a_timeout_force_frees_a_key_from_a_leaked_leader(_env) {
        let cache = plain();
        let _leaked = Caller::call(&cache, 1);
        assert_eq!(Caller::force(&cache, 1).finish(Ok(2)), Ok(2));
        assert_eq!(load(&cache, 1, 3).await, 2);
    }

    async fn a_load_that_takes_over_has_a_full_window(env) {
        let cache = timed(&env);
        let [leader, mut successor, mut waiter] = [(); 3].map(|()| Caller::call(&cache, 1));
        env.advance(ms(90)).await;
        drop(leader);
        successor.take_over();
        env.advance(ms(99)).await;
        assert_eq!((successor.poll(), waiter.poll()), (Poll::Pending, Poll::Pending));
        env.advance(ms(1)).await;
        assert_eq!((waiter.outcome(), successor.outcome()), (TIMED_OUT, TIMED_OUT));
    }

    async fn a_successor_that_is_no_longer_polled_is_replaced_at_the_deadline(env) {
        let cache = timed(&env);
        let [leader, _called, mut waiter] = [(); 3].map(|()| Caller::call(&cache, 1));
        drop(leader);
        env.advance(ms(100)).await;
        waiter.take_over();
    }

    async fn a_stale_load_times_out_without_disturbing_its_successor(env) {
        let cache = timed(&env);
        let [_leader, waiter] = [(); 2].map(|()| Caller::call(&cache, 1));
        env.advance(ms(50)).await;
        let forced = Caller::force(&cache, 1);
        env.advance(ms(50)).await;
        assert_eq!((waiter.outcome(), forced.finish(Ok(2))), (TIMED_OUT, Ok(2)));
        assert_eq!(cache.get(&1), Some(2));
    }

    async fn a_load_that_is_ready_at_once_arms_no_timer(env) {
        assert_eq!(load(&timed(&env), 1, 1).await, 1);
        assert_eq!(env.timers_made(), 0);
    }

    async fn a_loop_of_loads_that_time_out_in_their_first_poll_lets_other_tasks_run(env) {
        let (cache, other) = (timed(&env), env.spawn(async {}));
        let overrun = || {
            env.burn(ms(100));
            std::future::pending()
        };
        for _ in 0..600 {
            assert_eq!(cache.call(&1, overrun).await, TIMED_OUT);
        }
        assert!(other.is_finished());
    }

    async fn the_largest_durations_mean_never(env) {
        for never in [Duration::MAX, secs(u64::MAX / 2), secs(100 * 365 * 86_400)] {
            let builder = builder(&env).ttl(never).timeout(never).ttl_for(move |_, _| never);
            let cache = builder.max_size(usize::MAX).build().unwrap();
            let [leader, waiter] = [(); 2].map(|()| Caller::call(&cache, 1));
            env.advance(secs(86_400)).await;
            assert_eq!((leader.finish(Ok(1)), waiter.outcome()), (Ok(1), Ok(1)));
            env.advance(secs(86_400)).await;
            assert_eq!((cache.get(&1), env.timers_made(), env.tasks()), (Some(1), 0, 0));
        }
    }
}
