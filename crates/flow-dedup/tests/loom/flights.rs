//! Sharing, hand-over and invalidation. A caller who is never woken is a deadlock to loom.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Waker};

use flow_dedup::Dedup;
use loom::future::block_on;
use loom::sync::atomic::{AtomicU32, Ordering::Relaxed};
use loom::thread::{self, JoinHandle};

use crate::model;

type Cache = Dedup<u8, u32, ()>;

fn cache() -> Cache {
    Dedup::builder().max_size(1).build().unwrap()
}

fn call(cache: &Cache, value: u32) -> u32 {
    block_on(cache.call(&0, || async { Ok(value) })).unwrap()
}

fn spawn<T: 'static>(cache: &Cache, work: impl FnOnce(&Cache) -> T + 'static) -> JoinHandle<T> {
    let cache = cache.clone();
    thread::spawn(move || work(&cache))
}

/// A call that has begun, and whose load never ends.
fn stuck(cache: &Cache) -> Pin<Box<impl Future + use<>>> {
    let cache = cache.clone();
    let mut call = Box::pin(async move { cache.call(&0, std::future::pending).await });
    assert!(call.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    call
}

fn assert_at_rest(cache: &Cache, value: Option<u32>) {
    cache.assert_invariants();
    assert_eq!((cache.get(&0), cache.stats().in_flight), (value, 0));
}

#[test]
fn racing_calls_share_one_load() {
    model(|| {
        let cache = cache();
        let others = [1, 2].map(|value| spawn(&cache, move |cache| call(cache, value)));
        let value = call(&cache, 3);
        assert_eq!(others.map(|other| other.join().unwrap()), [value; 2]);
        assert_eq!(cache.stats().misses, 1);
        assert_at_rest(&cache, Some(value));
    });
}

#[test]
fn a_dropped_leader_hands_over_to_one_of_two_callers() {
    model(|| {
        let cache = cache();
        let leader = stuck(&cache);
        let others = [1, 2].map(|value| spawn(&cache, move |cache| call(cache, value)));
        drop(leader);
        let [first, second] = others.map(|other| other.join().unwrap());
        assert_eq!(first, second);
        assert_at_rest(&cache, Some(first));
    });
}

#[test]
fn a_leader_and_its_successor_dropped_together_strand_nobody() {
    model(|| {
        let cache = cache();
        let (leader, successor) = (stuck(&cache), stuck(&cache));
        let survivor = spawn(&cache, |cache| call(cache, 1));
        let dropping = thread::spawn(move || drop(successor));
        drop(leader);
        assert_eq!((survivor.join().unwrap(), dropping.join().unwrap()), (1, ()));
        assert_at_rest(&cache, Some(1));
    });
}

#[test]
fn a_hand_over_never_overwrites_an_insert() {
    model(|| {
        let cache = cache();
        let leader = stuck(&cache);
        let waiter = spawn(&cache, |cache| call(cache, 1));
        let inserting = spawn(&cache, |cache| cache.insert(0, 2));
        drop(leader);
        _ = (waiter.join().unwrap(), inserting.join().unwrap());
        assert_at_rest(&cache, Some(2));
    });
}

#[test]
fn what_was_read_before_an_invalidation_is_never_served_after_it() {
    let invalidations: [fn(&Cache); 3] = [
        |cache| cache.invalidate(&0),
        Cache::clear_cache,
        |cache| _ = block_on(cache.force(&0, || async { Ok(1) })),
    ];
    for invalidate in invalidations {
        model(move || {
            let (cache, source) = (cache(), Arc::new(AtomicU32::new(0)));
            let read = source.clone();
            let reader = spawn(&cache, move |cache| {
                // A load, a hit that opens the shard, and a hit without the lock.
                for _ in 0..3 {
                    block_on(cache.call(&0, || async { Ok(read.load(Relaxed)) })).unwrap();
                }
            });
            source.store(1, Relaxed);
            invalidate(&cache);
            assert_eq!(call(&cache, 1), 1);
            reader.join().unwrap();
            assert_at_rest(&cache, Some(1));
        });
    }
}

#[test]
fn a_caller_who_sees_an_error_never_joins_the_load_that_gave_it() {
    model(|| {
        let cache = cache();
        let failing = spawn(&cache, |cache| block_on(cache.call(&0, || async { Err(()) })));
        if block_on(cache.call(&0, || async { Ok(1) })).is_err() {
            assert_eq!(call(&cache, 1), 1);
        }
        _ = failing.join().unwrap();
        assert_at_rest(&cache, Some(1));
    });
}
