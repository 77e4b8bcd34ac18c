use flow_pool::Retry;
use flow_testkit::{Logs, ms, on_every_runtime};
use futures_lite::{StreamExt, stream};

use crate::support::*;

through! { Entry::RETRYING;
    async fn retries_and_timeouts_are_logged_with_the_pools_name(env, entry) {
        let logs = Logs::capture();
        let builder = builder(&env).name("billing").timeout(ms(10));
        let pool = builder.retry(Retry::fixed(2, ms(5))).build().unwrap();
        let tasks = Tasks::new(&env, |_, n| [fails(0, Fault::Passing), HANGS, takes(0)][n - 1]);
        entry.start(&pool, &tasks, 1).await.unwrap();
        assert_eq!(
            logs.matching("flow_pool").iter().map(|line| line.trim()).collect::<Vec<_>>(),
            [
                r#"WARN flow_pool: retrying a task name="billing" count=1 attempt=1 delay=5ms error=Passing"#,
                r#"WARN flow_pool: an attempt timed out name="billing" count=1 attempt=2 after=10ms"#,
            ]
        );
    }
}

on_every_runtime! {
    async fn a_flood_of_retries_is_a_line_a_second_and_every_one_is_counted(env) {
        let logs = Logs::capture();
        let pool = builder(&env).limit(100).retry(Retry::fixed(25, ms(100))).build().unwrap();
        let secrets = stream::iter(["a secret item"; 100]);
        pool.stream(secrets, |_| async { Err::<(), _>(Fault::Passing) }).count().await;
        drop(pool);
        let count = |line: &String| -> u32 {
            line.split("count=").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap()
        };
        let counts: Vec<_> = logs.matching("retrying").iter().map(count).collect();
        assert_eq!(counts, [1, 1000, 1000, 499]);
        assert!(logs.matching("secret").is_empty());
    }

    async fn tasks_that_succeed_log_nothing(env) {
        let logs = Logs::capture();
        let pool = builder(&env).timeout(ms(10)).retry(Retry::fixed(1, ms(1))).build().unwrap();
        for entry in Entry::ALL {
            entry.start(&pool, &Tasks::taking(&env, 1), 20).await.unwrap();
        }
        assert!(logs.matching("flow_pool").is_empty());
    }
}
