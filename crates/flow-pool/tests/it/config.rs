use std::assert_matches;
use std::time::Duration;

use flow_pool::{Error, Pool, Retry};
use flow_testkit::{ms, on_every_runtime};
use futures_lite::future;

use crate::support::*;

#[test]
fn a_bad_option_is_named() {
    let error = Pool::builder().limit(0).build().unwrap_err();
    assert_eq!(error.to_string(), "`limit` must be at least 1 (`usize::MAX` is no limit)");
    assert_eq!(Pool::builder().timeout(Duration::ZERO).build().unwrap_err().option(), "timeout");
}

on_every_runtime! {
    async fn the_default_limit_is_five(env) {
        assert_clean(&env, &builder(&env).build().unwrap(), 5).await;
    }
}

through! { Entry::ALL;
    async fn extreme_options_work(env, entry) {
        let years = Duration::from_hours(29 * 365 * 24);
        for timeout in [years, Duration::MAX] {
            let retry = Retry::exponential(u32::MAX, Duration::MAX).max_delay(Duration::MAX);
            let pool = builder(&env).limit(usize::MAX).timeout(timeout).retry(retry).build();
            assert!(entry.start(&pool.unwrap(), &Tasks::taking(&env, 1), 3).await.is_ok());
        }
    }
}

#[test]
fn a_pool_without_timers_runs_on_any_executor() {
    let pool = Pool::builder().retry(Retry::fixed(1, Duration::ZERO)).build().unwrap();
    let mut results = [Err(()), Ok(7)].into_iter();
    assert_eq!(future::block_on(pool.call(|| future::ready(results.next().unwrap()))), Ok(7));
}

#[test]
fn a_pool_in_a_static_follows_its_callers_from_one_tokio_runtime_to_the_next() {
    static POOL: std::sync::LazyLock<Pool> =
        std::sync::LazyLock::new(|| Pool::builder().timeout(ms(60_000)).build().unwrap());
    for _ in 0..2 {
        flow_testkit::Flavor::Tokio.run(|env| async move {
            let hung = Entry::Spawned.start(&POOL, &Tasks::new(&env, |_, _| HANGS), 1).await;
            assert_matches!(hung, Err(Error::TimedOut { .. }));
            assert_eq!(now(&env), 60_000);
        });
    }
}

#[test]
fn errors_show_their_cause_and_hand_it_back() {
    let cause = anyhow::anyhow!("refused").context("connecting");
    let error = Error::Failed { index: 3, attempts: 2, error: cause };
    assert_eq!(error.to_string(), "task 3 failed on attempt 2: connecting: refused");
    assert_eq!(error.inner().unwrap().to_string(), "connecting");
    assert_eq!(error.into_inner().unwrap().root_cause().to_string(), "refused");

    let error = Error::<String>::TimedOut { index: 0, attempts: 1, after: ms(1500) };
    assert_eq!(error.to_string(), "task 0 timed out after 1.5s on attempt 1");
    assert_eq!((error.inner(), error.clone().into_inner()), (None, None));
    assert!(Error::<String>::Nested.to_string().contains("use a second pool"));
    assert!(Error::<String>::NoRuntime.to_string().contains(".runtime(..)"));
}
