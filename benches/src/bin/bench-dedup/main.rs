//! The `dedup` group. `flow_harness` says how to add a row, and how to run one alone.

mod data;
mod hit_rate;
mod stalls;
mod subjects;
mod workloads;

use std::sync::Arc;
use std::time::Duration;

use flow_harness::{Rt, SMOL_1, SMOL_2, SMOL_8, Suite, TOKIO_1, TOKIO_2, TOKIO_8};

use crate::data::Datum;
use crate::subjects::*;
use crate::workloads::{hits, misses, mixed, slow_misses, stampede};

const KEYS: usize = 10_000;
const TTL: Option<Duration> = Some(LONG);
const HITS: usize = 1_000_000;

fn main() -> anyhow::Result<()> {
    flow_harness::main(&[("dedup", |suite| {
        targets(suite);
        sizes(suite);
        traffic(suite);
        entry_points(suite);
        second_layer(suite);
        stalls::rows(suite);
        hit_rate::rows(suite);
    })])
}

fn targets(suite: &mut Suite) {
    let (flow, moka, quick) = (flow::<u64, u64>, moka::<u64, u64>, quick::<u64, u64>);
    suite
        .compare("hit with TTL, 10,000 keys", move |cx| hits(cx, flow, KEYS, TTL))
        .peer("moka", move |cx| hits(cx, moka, KEYS, TTL))
        .target(TOKIO_1, 4.0, 7.0)
        .target(TOKIO_2, 4.0, 7.0)
        .on([SMOL_1, SMOL_2]);
    suite
        .compare("hit with TTL, 10,000 keys", move |cx| hits(cx, flow, KEYS, TTL))
        .peer("rs-singleflight", |cx| hits(cx, cached_group, KEYS, TTL))
        .ops(400_000)
        .target(TOKIO_1, 1.3, 2.0)
        .target(TOKIO_2, 2.0, 4.0);
    for (name, keys, aims) in [("10,000 keys", KEYS, [1.3, 2.0]), ("one hot key", 1, [2.0, 4.0])] {
        suite
            .compare(format!("hit without TTL, {name}"), move |cx| hits(cx, flow, keys, None))
            .peer("quick_cache", move |cx| hits(cx, quick, keys, None))
            .ops(HITS)
            .target(TOKIO_1, 0.9, aims[0])
            .target(TOKIO_2, 0.9, aims[1])
            .on([SMOL_1, SMOL_2]);
    }
    suite
        .compare("miss and evict, with TTL", move |cx| misses(cx, flow, KEYS, TTL))
        .peer("moka", move |cx| misses(cx, moka, KEYS, TTL))
        .ops(40_000)
        .target(TOKIO_1, 6.0, 12.0)
        .target(TOKIO_2, 6.0, 12.0)
        .on([SMOL_2]);
    suite
        .compare("miss and evict, no TTL", move |cx| misses(cx, flow, KEYS, None))
        .peer("quick_cache", move |cx| misses(cx, quick, KEYS, None))
        .target(TOKIO_1, 0.9, 2.0)
        .target(TOKIO_2, 0.9, 2.0)
        .on([SMOL_1, SMOL_2]);
    suite
        .compare("single flight only, distinct keys", move |cx| misses(cx, flow, 0, None))
        .peer("rs-singleflight", |cx| misses(cx, group, 0, None))
        .target(TOKIO_1, 2.0, 4.0)
        .target(TOKIO_2, 2.0, 4.0)
        .on([SMOL_2]);
}

fn sizes(suite: &mut Suite) {
    hit_and_miss::<u64, u64>(suite, "100 entries", 100);
    hit_and_miss::<u64, u64>(suite, "100,000 entries", 100_000);
    hit_and_miss::<u64, u64>(suite, "1,000,000 entries", 1_000_000);
    hit_and_miss::<String, u64>(suite, "String keys", KEYS);
    hit_and_miss::<u64, Arc<[u64; 8]>>(suite, "Arc values", KEYS);
    hit_and_miss::<u64, [u64; 8]>(suite, "64-byte values", KEYS);
    hit_and_miss::<u64, [u64; 128]>(suite, "1,024-byte values", KEYS);
}

fn hit_and_miss<K: Datum, V: Datum>(suite: &mut Suite, name: &str, entries: usize) {
    // Filling a large cache takes longer than timing it.
    let setups = [TOKIO_1, SMOL_2].into_iter().take(if entries > 100_000 { 1 } else { 2 });
    suite
        .compare(format!("hit, {name}"), move |cx| hits(cx, flow::<K, V>, entries, None))
        .peer("quick_cache", move |cx| hits(cx, quick::<K, V>, entries, None))
        .ops(HITS / 2)
        .on(setups.clone());
    suite
        .compare(format!("miss and evict, {name}"), move |cx| {
            misses(cx, flow::<K, V>, entries, None)
        })
        .peer("quick_cache", move |cx| misses(cx, quick::<K, V>, entries, None))
        .ops(100_000)
        .on(setups);
}

fn traffic(suite: &mut Suite) {
    let (flow, moka, quick) = (flow::<u64, u64>, moka::<u64, u64>, quick::<u64, u64>);
    let full = Shape { capacity: KEYS, ttl: None };
    suite
        .compare("9 hits in 10", move |cx| mixed(cx, flow, KEYS * 10 / 9, full))
        .peer("quick_cache", move |cx| mixed(cx, quick, KEYS * 10 / 9, full))
        .ops(HITS / 2)
        .on([TOKIO_1, TOKIO_2, TOKIO_8, SMOL_8]);
    let brief = Shape { capacity: KEYS, ttl: Some(Duration::from_millis(1)) };
    suite
        .compare("expiry under traffic, 1 ms TTL", move |cx| mixed(cx, flow, 1000, brief))
        .peer("moka", move |cx| mixed(cx, moka, 1000, brief))
        .ops(100_000)
        .on([TOKIO_1, TOKIO_2, SMOL_2]);
    suite
        .compare("1,000 waiters on one key", move |cx| stampede(cx, flow, full))
        .peer("quick_cache", move |cx| stampede(cx, quick, full))
        .ops(50_000)
        .on([TOKIO_1, TOKIO_2, SMOL_1, SMOL_2]);
    suite
        .compare("1,000 loads under way", move |cx| slow_misses(cx, flow))
        .peer("quick_cache", move |cx| slow_misses(cx, quick))
        .ops(100_000)
        .on([TOKIO_1, TOKIO_2, SMOL_2, TOKIO_8]);
}

fn entry_points(suite: &mut Suite) {
    let (flow, quick) = (flow::<u64, u64>, quick::<u64, u64>);
    let by_hand = move |rt: &Rt, shape| ByHand(flow(rt, shape));
    let quick_by_hand = move |rt: &Rt, shape| ByHand(quick(rt, shape));
    suite
        .compare("get, a hit", move |cx| hits(cx, by_hand, KEYS, None))
        .peer("quick_cache", move |cx| hits(cx, quick_by_hand, KEYS, None))
        .ops(HITS)
        .on([TOKIO_1, SMOL_2]);
    suite
        .compare("get that misses, then insert", move |cx| misses(cx, by_hand, KEYS, None))
        .peer("quick_cache", move |cx| misses(cx, quick_by_hand, KEYS, None))
        .on([TOKIO_1, SMOL_2]);
    let full = Shape { capacity: KEYS, ttl: None };
    let force = move |rt: &Rt, shape| Reload::Force(flow(rt, shape));
    let in_two_steps = move |rt: &Rt, shape| Reload::InvalidateAndCall(flow(rt, shape));
    suite
        .compare("force", move |cx| mixed(cx, force, KEYS, full))
        .peer("invalidate, then call", move |cx| mixed(cx, in_two_steps, KEYS, full))
        .on([TOKIO_1, SMOL_2]);
    for (name, wrap) in [("wrap", wrapped as fn(&Rt, Shape) -> Wrapped), ("wrap_by", wrapped_by)] {
        suite
            .compare(format!("hit through {name}"), move |cx| hits(cx, wrap, KEYS, None))
            .peer("call", move |cx| hits(cx, flow, KEYS, None))
            .ops(HITS)
            .on([TOKIO_1, SMOL_2]);
    }
    suite
        .compare("miss through wrap", |cx| misses(cx, wrapped, KEYS, None))
        .peer("call", move |cx| misses(cx, flow, KEYS, None))
        .on([TOKIO_1, SMOL_2]);
    let timed = |rt: &Rt, shape| builder::<u64, u64>(rt, shape).timeout(LONG).build().unwrap();
    suite
        .compare("1,000 loads under way, with timeout", move |cx| slow_misses(cx, timed))
        .peer("without", move |cx| slow_misses(cx, flow))
        .ops(50_000)
        .on([TOKIO_1, SMOL_2]);
}

fn second_layer(suite: &mut Suite) {
    let flow = flow::<u64, u64>;
    suite
        .compare("Frequency, a hit", |cx| hits(cx, frequency, KEYS, None))
        .peer("Fifo", move |cx| hits(cx, flow, KEYS, None))
        .ops(2 * HITS)
        .target(TOKIO_1, 1.0 / 1.2, None)
        .target(TOKIO_2, 1.0 / 1.2, None)
        .on([SMOL_2]);
    suite
        .compare("Frequency, miss and evict", |cx| misses(cx, frequency, KEYS, None))
        .peer("Fifo", move |cx| misses(cx, flow, KEYS, None))
        .on([TOKIO_1, SMOL_2]);
    suite
        .compare("ttl_for, a hit", |cx| hits(cx, ttl_for, KEYS, TTL))
        .peer("ttl", move |cx| hits(cx, flow, KEYS, TTL))
        .on([TOKIO_1, SMOL_2]);
    suite
        .compare("ttl_for, miss and evict", |cx| misses(cx, ttl_for, KEYS, TTL))
        .peer("ttl", move |cx| misses(cx, flow, KEYS, TTL))
        .on([TOKIO_1, SMOL_2]);
    for (name, after) in
        [("a hit", LONG / 2), ("1,000 keys due every 5 ms", Duration::from_millis(5))]
    {
        let refreshing = move |rt: &Rt, shape| refreshing(rt, shape, after);
        suite
            .compare(format!("refresh_after, {name}"), move |cx| hits(cx, refreshing, 1000, TTL))
            .peer("no refresh", |cx| hits(cx, wrapped, 1000, TTL))
            .ops(HITS)
            .on([TOKIO_1, SMOL_2]);
    }
}
