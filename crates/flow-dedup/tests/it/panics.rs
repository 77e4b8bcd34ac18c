//! A panic in any of a user's code hangs nobody and leaves the cache whole.

use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::task::Poll;

use flow_dedup::{Dedup, DedupFn, Error};
use flow_testkit::{Census, Counted, Env, WakeProbe, expected_panic, ms, on_every_runtime};
use futures_lite::FutureExt;
use futures_lite::future::{yield_now, zip};

use crate::support::*;

thread_local! {
    /// How many more times a user's code runs before it panics.
    static FUSE: Cell<Option<usize>> = const { Cell::new(None) };
}

fn users_code() {
    let left = FUSE.take();
    match left {
        Some(0) => expected_panic(),
        _ => FUSE.set(left.map(|left| left - 1)),
    }
}

/// A key or value, all of whose traits burn the fuse.
#[derive(Debug)]
struct Touchy(Counted<u64>);

impl Hash for Touchy {
    fn hash<H: Hasher>(&self, _: &mut H) {
        // All keys collide, so that `Eq` runs often.
        users_code();
    }
}

impl PartialEq for Touchy {
    fn eq(&self, other: &Self) -> bool {
        users_code();
        self.0 == other.0
    }
}

impl Eq for Touchy {}

impl Clone for Touchy {
    fn clone(&self) -> Self {
        users_code();
        Self(self.0.clone())
    }
}

impl Drop for Touchy {
    fn drop(&mut self) {
        users_code();
    }
}

type Fetch = DedupFn<u64, Touchy, Touchy, &'static str>;

fn touchy_function(env: &Env, census: &Census) -> Fetch {
    let (keys, values) = (census.clone(), census.clone());
    let key = move |&n: &u64| {
        users_code();
        Touchy(keys.count(n))
    };
    let function = move |n| {
        users_code();
        let value = Touchy(values.count(n));
        async move {
            yield_now().await;
            users_code();
            if n == 9 { Err("nine") } else { Ok(value) }
        }
    };
    let ttl_for = |_: &Touchy, _: &Touchy| {
        users_code();
        ms(100)
    };
    builder(env).max_size(2).ttl_for(ttl_for).refresh_after(ms(50)).wrap_by(key, function).unwrap()
}

/// Runs the calls side by side. Each must end, with its own value if it has one.
fn run_all(fetch: &Fetch, calls: &[(u64, bool)]) {
    let probe = WakeProbe::new();
    let begin = |&(n, forces): &(u64, bool)| {
        Box::pin(async move {
            let outcome = if forces { fetch.force(n).await } else { fetch.call(n).await };
            assert!(outcome.ok().is_none_or(|value| *value.0 == n));
        })
    };
    let mut calls: Vec<_> = calls.iter().map(begin).collect();
    while !calls.is_empty() {
        calls.retain_mut(|call| {
            let mut polled = Poll::Ready(());
            panics(|| polled = probe.poll(call));
            polled.is_pending()
        });
        assert!(calls.is_empty() || probe.take_woken(), "a caller hangs");
    }
}

async fn use_everything(env: &Env, fetch: &Fetch, census: &Census) {
    let (cache, touchy) = (fetch.dedup(), |n| Touchy(census.count(n)));
    run_all(fetch, &[(1, false), (1, false), (2, false), (9, false), (9, false)]);
    run_all(fetch, &[(3, false), (3, false), (3, true), (3, false), (2, true)]);
    // Enough reads for the last to skip the lock, on a small machine.
    for _ in 0..40 {
        panics(|| cache.get(&touchy(3)).map(drop));
    }
    panics(|| cache.insert(touchy(3), touchy(3)));
    panics(|| cache.insert(touchy(9), touchy(9)));
    env.advance(ms(50)).await;
    run_all(fetch, &[(3, false), (9, false)]);
    env.advance(ms(100)).await;
    run_all(fetch, &[(3, false)]);
    env.advance(secs(1)).await;
    assert!(cache.is_empty(), "the sweep has died");
    run_all(fetch, &[(1, false), (2, false)]);
    panics(|| cache.invalidate(&touchy(1)));
    cache.clear_cache();
}

/// Its `Drop` always panics.
#[derive(Clone, Hash, PartialEq, Eq)]
struct Grenade(Counted<u64>);

impl Drop for Grenade {
    fn drop(&mut self) {
        expected_panic();
    }
}

on_every_runtime! {
    async fn a_loaders_panic_resumes_in_its_caller_and_the_waiters_are_told(_env) {
        let cache = plain();
        let leader = Caller::call(&cache, 1);
        let waiters: Vec<_> = (0..10).map(|_| Caller::call(&cache, 1)).collect();
        leader.panic();
        assert!(waiters.into_iter().all(|waiter| waiter.outcome() == Err(Error::Panicked)));
        assert_eq!((cache.stats().failures, cache.stats().in_flight), (1, 0));
        assert_eq!(load(&cache, 1, 2).await, 2);
    }

    async fn a_leader_dropped_by_an_unrelated_panic_hands_over(_env) {
        let cache = plain();
        let [leader, mut waiter] = [(); 2].map(|()| Caller::call(&cache, 1));
        assert!(panics(move || {
            let _dropped_while_unwinding = leader;
            expected_panic()
        }));
        waiter.take_over();
    }

    async fn a_load_that_panics_as_it_is_cancelled_hands_over(_env) {
        let (cache, probe) = (plain(), WakeProbe::new());
        let mut leader = cache.call(&1, || async {
            let _grenade = Grenade(Census::new().count(0));
            std::future::pending().await
        }).boxed();
        assert!(probe.poll(&mut leader).is_pending());
        let mut waiter = Caller::call(&cache, 1);
        assert!(panics(|| drop(leader)));
        waiter.take_over();
    }

    async fn a_panic_at_any_point_in_any_user_code_leaves_the_cache_whole(env) {
        for fuse in 0.. {
            let census = Census::new();
            let fetch = touchy_function(&env, &census);
            FUSE.set(Some(fuse));
            use_everything(&env, &fetch, &census).await;
            let never_panicked = FUSE.take().is_some();

            fetch.dedup().assert_invariants();
            assert_eq!((fetch.dedup().stats().in_flight, census.alive()), (0, 0), "fuse {fuse}");
            for n in 0..4 {
                assert_eq!(*fetch.call(n).await.unwrap().0, n);
            }
            assert_eq!(fetch.dedup().len(), 2, "capacity has leaked");
            if never_panicked {
                return assert!(fuse > 200);
            }
        }
    }

    async fn a_shared_value_whose_drop_panics_reaches_its_waiter(_env) {
        let (cache, census) = (Dedup::<u64, _, ()>::builder().build().unwrap(), Census::new());
        let load = || async {
            yield_now().await;
            Ok(Grenade(census.count(7)))
        };
        let (first, second) = zip(cache.call(&1, load), cache.call(&1, load)).await;
        assert!([first, second].into_iter().all(|outcome| panics(|| drop(outcome))));
        assert_eq!(census.alive(), 1);
    }

    async fn a_key_whose_drop_panics_does_not_fail_a_load_that_asks_ttl_for(env) {
        let census = Census::new();
        let cache: Dedup<_, _, _> = builder(&env).ttl_for(|_, _| secs(1)).build().unwrap();
        let (key, value) = (Grenade(census.count(1)), Grenade(census.count(7)));
        let outcome = cache.call(&key, || async { Ok(value) }).await;
        assert!(panics(|| drop(outcome)) && panics(|| drop(key)));
        assert_eq!((cache.len(), census.alive()), (1, 2));
    }

    async fn an_insert_that_is_not_kept_frees_a_key_and_value_whose_drops_panic(env) {
        let (cache, census) = (builder(&env).cache(false).build().unwrap(), Census::new());
        cache.insert(Grenade(census.count(1)), Grenade(census.count(7)));
        assert_eq!(census.alive(), 0);
    }

    async fn entries_whose_drop_panics_are_all_freed_and_harm_no_caller(env) {
        let census = Census::new();
        let cache: Dedup<_, _, _> = builder(&env).max_size(3).ttl(ms(10)).build().unwrap();
        let fill = || (0..9).for_each(|n| cache.insert(Grenade(census.count(n)), Grenade(census.count(n))));
        fill();
        cache.clear_cache();
        fill();
        env.advance(secs(1)).await;
        assert_eq!(census.alive(), 0);
        fill();
        drop(cache);
        assert_eq!(census.alive(), 0);
    }
}
