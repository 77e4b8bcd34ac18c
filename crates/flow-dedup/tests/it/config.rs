use flow_dedup::{Builder, ConfigError, Dedup, Eviction};
use flow_testkit::{ms, on_every_runtime};

use crate::support::*;

type Options = Builder<u64, u64, &'static str>;

fn wrapped(options: Options) -> Result<(), ConfigError> {
    options.wrap(|key| async move { Ok(key) }).map(drop)
}

#[track_caller]
fn assert_names(error: ConfigError, option: &str, other: &str) {
    assert_eq!(error.option(), option);
    assert!(error.to_string().contains(other), "{error}");
}

#[test]
fn a_zero_timeout_or_refresh_is_refused() {
    assert_names(wrapped(Dedup::builder().timeout(ms(0))).unwrap_err(), "timeout", "above zero");
    let error = wrapped(Dedup::builder().refresh_after(ms(0))).unwrap_err();
    assert_names(error, "refresh_after", "above zero");
}

#[test]
fn build_refuses_refresh_after_and_names_the_fix() {
    let error = Cache::builder().refresh_after(secs(1)).build().unwrap_err();
    assert_names(error.clone(), "refresh_after", "`build`");
    assert_names(error, "refresh_after", "`wrap`");
}

#[test]
fn options_about_entries_are_refused_where_nothing_is_kept() {
    type Set = fn(Options) -> Options;
    let options: [(_, Set); 3] = [
        ("refresh_after", |options| options.refresh_after(secs(1))),
        ("ttl_for", |options| options.ttl_for(|_, _| secs(1))),
        ("eviction", |options| options.eviction(Eviction::Frequency)),
    ];
    let keep_nothing: [(_, Set); 3] = [
        ("`cache(false)`", |options| options.cache(false)),
        ("`max_size`", |options| options.max_size(0)),
        ("`ttl`", |options| options.ttl(ms(0))),
    ];
    for (option, set) in options {
        for (other, set_other) in keep_nothing {
            assert_names(wrapped(set(set_other(Dedup::builder()))).unwrap_err(), option, other);
        }
    }
}

#[test]
fn options_that_need_no_clock_need_no_runtime() {
    let options = Cache::builder;
    for options in [
        options().eviction(Eviction::Frequency).max_size(usize::MAX),
        options().ttl(ms(0)),
        options().ttl(secs(1)).cache(false),
        options().ttl(std::time::Duration::MAX).timeout(std::time::Duration::MAX),
    ] {
        let cache = options.build().unwrap();
        assert_eq!(futures_lite::future::block_on(load(&cache, 1, 1)), 1);
    }
}

on_every_runtime! {
    async fn refresh_after_must_be_below_the_ttl(env) {
        let refreshing = |after| wrapped(builder(&env).ttl(ms(100)).refresh_after(ms(after)));
        assert_names(refreshing(100).unwrap_err(), "refresh_after", "`ttl`");
        assert_eq!(refreshing(99), Ok(()));
    }
}
