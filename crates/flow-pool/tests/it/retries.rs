use std::time::Duration;

use flow_pool::{Error, Retry};
use flow_testkit::{Census, Log, ms, on_every_runtime};
use futures_lite::future;

use crate::support::*;

through! { Entry::RETRYING;
    async fn a_task_is_retried_until_it_succeeds(env, entry) {
        let pool = builder(&env).retry(Retry::fixed(2, ms(100))).build().unwrap();
        let tasks = Tasks::new(&env, |_, n| if n < 3 { fails(5, Fault::Passing) } else { takes(5) });
        assert_eq!(entry.start(&pool, &tasks, 1).await, Ok(vec![0]));
        assert_eq!(tasks.times(0), [0, 105, 210]);
    }

    async fn a_task_out_of_retries_gives_its_last_error_without_a_last_delay(env, entry) {
        let pool = builder(&env).retry(Retry::fixed(2, ms(100))).build().unwrap();
        let tasks = Tasks::new(&env, |_, n| fails(0, Fault::RetryAfter(n as u64)));
        assert_eq!(entry.start(&pool, &tasks, 1).await, failed(0, 3, Fault::RetryAfter(3)));
        assert_eq!(now(&env), 1 + 2);
    }

    async fn nothing_is_retried_by_default(env, entry) {
        let tasks = Tasks::new(&env, |_, _| fails(0, Fault::Passing));
        assert_eq!(entry.start(&pool(&env, 1), &tasks, 1).await, failed(0, 1, Fault::Passing));
    }

    async fn delays_follow_the_policy(env, entry) {
        let retry = Retry::exponential(4, ms(10)).max_delay(ms(50)).jitter(false);
        let pool = builder(&env).retry(retry).build().unwrap();
        let tasks = Tasks::new(&env, |_, _| fails(0, Fault::Passing));
        entry.start(&pool, &tasks, 1).await.unwrap_err();
        assert_eq!(tasks.times(0), [0, 10, 30, 70, 120]);
    }

    async fn retry_if_can_make_an_error_final(env, entry) {
        let pool = builder(&env).retry(Retry::fixed(9, ms(1))).build().unwrap();
        let tasks = Tasks::new(&env, |_, n| fails(0, [Fault::Passing, Fault::Fatal][n - 1]));
        assert_eq!(entry.start(&pool, &tasks, 1).await, failed(0, 2, Fault::Fatal));
    }

    async fn a_retry_after_is_waited_in_full_or_stops_if_above_the_cap(env, entry) {
        let retry = Retry::fixed(9, ms(1)).max_delay(ms(7000));
        let pool = builder(&env).retry(retry).build().unwrap();
        let tasks = Tasks::new(&env, |_, n| fails(0, Fault::RetryAfter(6999 + n as u64)));
        assert_eq!(entry.start(&pool, &tasks, 1).await, failed(0, 2, Fault::RetryAfter(7001)));
        assert_eq!((tasks.times(0), now(&env)), (vec![0, 7000], 7000));
    }

    async fn a_task_keeps_its_slot_through_its_delays(env, entry) {
        let pool = builder(&env).limit(1).retry(Retry::fixed(1, ms(100))).build().unwrap();
        let tasks = Tasks::new(&env, |_, n| [fails(0, Fault::Passing), takes(0)][n - 1]);
        env.spawn(entry.start(&pool, &tasks, 1));
        env.advance(ms(50)).await;
        assert_eq!(pool.running(), 1);
        assert_eq!(pool.call(|| ok(now(&env))).await, Ok(100));
    }

    async fn a_delay_of_forever_makes_the_error_final(env, entry) {
        let pool = builder(&env).retry(Retry::fixed(u32::MAX, Duration::MAX)).build().unwrap();
        let tasks = Tasks::new(&env, |_, _| fails(0, Fault::Passing));
        assert_eq!(entry.start(&pool, &tasks, 1).await, failed(0, 1, Fault::Passing));
    }
}

through! { [Entry::RunOnce, Entry::CallOnce];
    async fn a_plain_future_is_never_retried(env, entry) {
        let pool = builder(&env).timeout(ms(10)).retry(Retry::fixed(3, ms(1))).build().unwrap();
        let failing = Tasks::new(&env, |_, _| fails(0, Fault::Passing));
        assert_eq!(entry.start(&pool, &failing, 1).await, failed(0, 1, Fault::Passing));
        let timed_out = entry.start(&pool, &Tasks::new(&env, |_, _| HANGS), 1).await;
        assert_eq!(timed_out, Err(Error::TimedOut { index: 0, attempts: 1, after: ms(10) }));
    }
}

on_every_runtime! {
    async fn an_item_is_cloned_only_while_a_retry_remains(env) {
        struct Item(Log<()>);
        impl Clone for Item {
            fn clone(&self) -> Self {
                self.0.push(());
                Self(self.0.clone())
            }
        }
        for retries in 0..3 {
            let pool = builder(&env).retry(Retry::fixed(retries, ms(1))).build().unwrap();
            let clones = Log::new();
            pool.map([Item(clones.clone())], |_| async { Err::<(), _>(()) }).await.unwrap_err();
            assert_eq!(clones.len(), retries as usize);
        }
    }

    async fn an_item_is_dropped_as_soon_as_its_task_ends(env) {
        let pool = builder(&env).limit(2).retry(Retry::fixed(1, ms(1))).build().unwrap();
        let (items, tasks) = (Census::new(), Tasks::new(&env, |index, _| takes(index as u64 * 10)));
        let mut run = pool.map([items.count(0), items.count(1)], |item| tasks.attempt(*item));
        assert!(future::poll_once(&mut run).await.is_none());
        assert_eq!(items.alive(), 1);
    }

    async fn retry_if_is_asked_only_while_a_retry_remains(env) {
        let pool = builder(&env).retry(Retry::fixed(2, ms(1))).build().unwrap();
        let mut asked = 0;
        let call = pool.call(|| async { Err::<(), _>(()) }).retry_if(|()| {
            asked += 1;
            true
        });
        assert_eq!(call.await, Err(Error::Failed { index: 0, attempts: 3, error: () }));
        assert_eq!(asked, 2);
    }

    async fn a_stale_waker_does_not_cut_a_delay_short(env) {
        let pool = builder(&env).retry(Retry::fixed(1, ms(100))).build().unwrap();
        let (wakers, begun) = (Log::new(), Log::new());
        let attempt = |()| {
            begun.push(now(&env));
            future::poll_fn(|cx| {
                wakers.push(cx.waker().clone());
                Err::<(), _>(()).into()
            })
        };
        let both = future::zip(pool.map([()], attempt), pool.call(|| attempt(())));
        let meddle = async {
            env.sleep(ms(10)).await;
            wakers.take().into_iter().for_each(std::task::Waker::wake);
        };
        _ = future::zip(both, meddle).await;
        assert_eq!(begun.all(), [0, 0, 100, 100]);
    }
}
