use flow_pool::Error;
use flow_testkit::{ms, on_every_runtime};
use futures_lite::{StreamExt, future, stream};

use crate::support::*;

through! { Entry::ALL;
    async fn a_task_that_awaits_its_own_pool_gets_nested_at_once(env, entry) {
        // There is room, but the answer must not depend on the load.
        let (pool, tasks) = (pool(&env, 10), Tasks::taking(&env, 1));
        let inner = {
            let (env, pool, tasks) = (env.clone(), pool.clone(), tasks.clone());
            move || {
                let (pause, inner) = (env.sleep(ms(1)), entry.start(&pool, &tasks, 1));
                async move {
                    pause.await;
                    ok(inner.await).await
                }
            }
        };
        let nested = Err(Error::Nested);
        assert_eq!(pool.call(inner.clone()).await.unwrap(), nested);
        assert_eq!(pool.run([inner.clone()]).await.unwrap()[0], nested);
        assert_eq!(pool.run_spawned([inner.clone()]).await.unwrap()[0], nested);
        let streamed = pool.stream(stream::once(()), |()| inner()).next().await;
        assert_eq!(streamed, Some((0, Ok(nested))));
        assert_eq!((now(&env), tasks.begun.len()), (4, 0));
        assert_clean(&env, &pool, 10).await;
    }

    async fn a_task_may_use_a_second_pool(env, entry) {
        let (outer, inner, tasks) = (pool(&env, 1), pool(&env, 1), Tasks::taking(&env, 1));
        let values = outer.map(0..2, |_| entry.start(&inner, &tasks, 1)).await;
        assert_eq!(values, Ok(vec![vec![0], vec![0]]));
    }

    async fn nesting_is_seen_through_other_pools(env, entry) {
        let ([a, b, c], tasks) = ([1; 3].map(|limit| pool(&env, limit)), Tasks::taking(&env, 1));
        let innermost = || async { ok(entry.start(&a, &tasks, 1).await).await };
        let outcome = a.call(|| b.map([()], |()| c.call(innermost))).await;
        assert_eq!(outcome, Ok(vec![Err(Error::Nested)]));
    }

    async fn a_neighbour_in_the_callers_task_is_not_nested(env, entry) {
        let (pool, tasks) = (pool(&env, 1), Tasks::taking(&env, 1));
        let both = future::try_zip(entry.start(&pool, &tasks, 2), entry.start(&pool, &tasks, 2));
        assert!(both.await.is_ok());
    }
}

on_every_runtime! {
    async fn a_streams_source_that_awaits_the_same_pool_gets_nested(env) {
        // The slot that the stream frees for its consumer would go to the source, and stay there.
        let (pool, tasks) = (pool(&env, 2), Tasks::taking(&env, 1));
        let first = pool.stream(stream::iter(0..20), |n| tasks.attempt(n));
        let second = pool.stream(first.map(|(_, n)| n == Err(Error::Nested)), ok);
        assert_eq!(second.collect::<Vec<_>>().await, [(0, Ok(true))]);
        assert_eq!(tasks.begun.len(), 0);
    }

    async fn each_stage_of_a_pipeline_may_have_a_pool_of_its_own(env) {
        for limit in [1, 2, 5] {
            let (a, b, tasks) = (pool(&env, limit), pool(&env, limit), Tasks::taking(&env, 1));
            let first = a.stream(stream::iter(0..20), |n| tasks.attempt(n));
            let second = b.stream(first, |(_, n)| tasks.attempt(n.unwrap()));
            let third = second.map(|(_, n)| n.unwrap()).then(|n| b.call_once(tasks.attempt(n)));
            assert_eq!(third.fold(0, |sum, n| sum + n.unwrap()).await, 190);
        }
    }

    async fn a_task_may_read_its_own_pool(env) {
        let pool = pool(&env, 3);
        let seen = pool.call(|| ok((pool.running(), format!("{pool:?}")))).await.unwrap();
        assert_eq!(seen, (1, r#"Pool { name: "pool", limit: 3, running: 1, .. }"#.into()));
    }
}
