//! Functions with a cache of their own.

use flow_testkit::{Log, ms, on_every_runtime};
use futures_lite::future::{yield_now, zip};

use crate::support::*;

async fn logged(loads: Log<u64>, key: u64) -> Loaded {
    loads.push(key);
    yield_now().await;
    if key == 0 { Err("zero") } else { Ok(loads.len() as u64) }
}

on_every_runtime! {
    async fn clones_of_a_wrapped_function_share_its_loads_and_values(env) {
        let loads = Log::new();
        let fetch = builder(&env).wrap_with(loads.clone(), logged).unwrap();
        let clone = fetch.clone();
        assert_eq!(zip(fetch.call(7), clone.call(7)).await, (Ok(1), Ok(1)));
        assert_eq!((clone.call(7).await, fetch.dedup().get(&7)), (Ok(1), Some(1)));
        assert_eq!(fetch.call(0).await, failed("zero"));
        assert_eq!(loads.all(), [7, 0]);
    }

    async fn force_and_clear_cache_make_it_load_again(env) {
        let fetch = builder(&env).wrap_with(Log::new(), logged).unwrap();
        assert_eq!((fetch.call(7).await, fetch.force(7).await), (Ok(1), Ok(2)));
        assert_eq!(fetch.call(7).await, Ok(2));
        fetch.clear_cache();
        assert_eq!(fetch.call(7).await, Ok(3));
    }

    async fn raw_touches_nothing(env) {
        let slow = |env: flow_testkit::Env, key: u64| async move {
            env.sleep(ms(50)).await;
            if key == 0 { Err("zero") } else { Ok(key) }
        };
        let fetch = builder(&env).timeout(ms(10)).wrap_with(env.clone(), slow).unwrap();
        fetch.dedup().insert(1, 99);
        let stats = fetch.dedup().stats();
        assert_eq!((fetch.raw(1).await, fetch.raw(0).await), (Ok(1), Err("zero")));
        assert_eq!((fetch.dedup().stats(), fetch.dedup().get(&1)), (stats, Some(99)));
    }

    async fn arguments_with_the_same_key_share_a_value(env) {
        let key = |(text, _): &(String, u64)| text.to_lowercase();
        let search = builder(&env).wrap_by(key, |(_, tag)| async move { Ok(tag) }).unwrap();
        assert_eq!(search.call(("Rust".into(), 1)).await, Ok(1));
        assert_eq!(search.clone().call(("RUST".into(), 2)).await, Ok(1));
        assert_eq!(search.force(("rust".into(), 3)).await, Ok(3));
        assert_eq!(search.dedup().get("rust"), Some(3));
    }

    async fn a_waiter_takes_over_with_its_own_arguments(env) {
        let tagged = |tag: u64| async move {
            yield_now().await;
            Ok(tag)
        };
        let fetch = builder(&env).wrap_by(|_| (), tagged).unwrap();
        let probe = flow_testkit::WakeProbe::new();
        let [mut leader, mut waiter] = [1, 2].map(|tag| Box::pin(fetch.call(tag)));
        assert!(probe.poll(&mut leader).is_pending() && probe.poll(&mut waiter).is_pending());
        drop(leader);
        assert_eq!(waiter.await, Ok(2));
    }
}
