//! The bytes that a cache holds for each entry of a `u64` key and a `u64` value.

use std::time::Duration;

use flow_dedup::{Builder, Dedup, Eviction};
use flow_harness::{Figure, Goal, Suite, TOKIO_1, Unit};

use crate::live_bytes;

const TTL: Duration = Duration::from_mins(10);
const LIMIT: Goal = Goal::AtMost(96.0);
/// A full cache has had this many times its size put into it, so it has evicted for a while.
const TURNOVER: u64 = 3;
/// The default `max_size`.
const USUAL: u64 = 100_000;

type Options = Builder<u64, u64, !>;

pub fn rows(suite: &mut Suite) {
    for (name, size) in [("1,000", 1000), ("100,000", USUAL), ("1,000,000", 1_000_000)] {
        let name = format!("entry with TTL, full at {name}");
        suite.measure(name.clone(), move |options| {
            let size = options.size(size, size.min(USUAL / 10));
            let figure = Figure::new(&name, full(Dedup::builder().ttl(TTL), size), Unit::Bytes);
            Ok(vec![figure.peer("moka", moka(size)).must(LIMIT)])
        });
    }
    let name = "entry with TTL, worst while filling";
    suite.measure(name, move |_| Ok(vec![Figure::new(name, filling(), Unit::Bytes).must(LIMIT)]));

    let name = "entry with TTL and Frequency";
    suite.measure(name, move |options| {
        let size = options.size(USUAL, USUAL / 10);
        let ours = full(Dedup::builder().ttl(TTL).eviction(Eviction::Frequency), size);
        Ok(vec![Figure::new(name, ours, Unit::Bytes).peer("moka", moka(size)).must(LIMIT)])
    });
    for (name, eviction) in
        [("entry without TTL", Eviction::Fifo), ("entry with Frequency", Eviction::Frequency)]
    {
        suite.measure(name, move |_| {
            let ours = full(Dedup::builder().eviction(eviction), USUAL);
            Ok(vec![Figure::new(name, ours, Unit::Bytes).peer("quick_cache", quick_cache(USUAL))])
        });
    }
}

fn bytes_each(before: usize, entries: u64) -> f64 {
    (live_bytes() - before) as f64 / entries as f64
}

fn full(options: Options, size: u64) -> f64 {
    TOKIO_1.run(async move |_| {
        let before = live_bytes();
        let cache = options.max_size(size as usize).build().unwrap();
        (0..TURNOVER * size).for_each(|key| cache.insert(key, key));
        assert_eq!(cache.len() as u64, size);
        bytes_each(before, size)
    })
}

/// Tables grow in steps, so the cost is greatest just after one. Below a thousand entries the
/// empty cache's own size would count for most of it.
fn filling() -> f64 {
    TOKIO_1.run(async |_| {
        let before = live_bytes();
        let cache = Options::default().ttl(TTL).build().unwrap();
        let costs = (1..=USUAL).map(|key| {
            cache.insert(key, key);
            bytes_each(before, key)
        });
        costs.skip(1000).fold(0.0, f64::max)
    })
}

fn moka(size: u64) -> f64 {
    TOKIO_1.run(async move |_| {
        let before = live_bytes();
        let cache = moka::future::Cache::builder().max_capacity(size).time_to_live(TTL).build();
        for key in 0..TURNOVER * size {
            cache.insert(key, key).await;
        }
        cache.run_pending_tasks().await;
        bytes_each(before, cache.entry_count())
    })
}

fn quick_cache(size: u64) -> f64 {
    let before = live_bytes();
    let cache = quick_cache::sync::Cache::new(size as usize);
    (0..TURNOVER * size).for_each(|key| cache.insert(key, key));
    bytes_each(before, cache.len() as u64)
}
