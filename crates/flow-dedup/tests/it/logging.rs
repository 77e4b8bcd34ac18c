use flow_dedup::Dedup;
use flow_testkit::{Logs, ms, on_every_runtime};

use crate::support::*;

on_every_runtime! {
    async fn timeouts_are_logged_by_name_once_a_second_and_without_keys(env) {
        let logs = Logs::capture();
        let cache: Dedup<String, u64, _> = builder(&env).name("users").timeout(ms(10)).build().unwrap();
        for _ in 0..101 {
            _ = cache.call("secret", std::future::pending).await;
        }
        let lines = logs.matching("a load timed out");
        assert_eq!(lines.len(), 2);
        assert!(lines[1].contains(r#"name="users" count=100"#), "{lines:?}");
        assert!(logs.matching("secret").is_empty());
    }

    async fn a_failed_refresh_is_logged_with_its_error(env) {
        let logs = Logs::capture();
        let builder = builder(&env).name("rates").refresh_after(ms(10));
        let fetch = builder.wrap(|_: u64| async { Err("down") }).unwrap();
        (0..100).for_each(|key| fetch.dedup().insert(key, key));
        env.advance(ms(10)).await;
        for key in 0..100 {
            _ = fetch.call(key).await;
        }
        env.settle().await;
        let lines = logs.matching("a refresh failed");
        assert!(lines.len() == 1 && lines[0].contains("rates") && lines[0].contains("down"));
    }

    async fn hits_loads_and_errors_that_reach_a_caller_are_not_logged(env) {
        let logs = Logs::capture();
        let cache: Cache = builder(&env).ttl(ms(10)).max_size(1).build().unwrap();
        for key in [1, 1, 2] {
            load(&cache, key, key).await;
        }
        _ = cache.call(&3, || async { Err("down") }).await;
        env.advance(secs(1)).await;
        assert!(logs.matching("flow_dedup").is_empty());
    }
}
