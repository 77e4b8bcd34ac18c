//! The `pool` group. `flow_harness` says how to add a row, and how to run one alone.

mod calls;
mod runs;
mod spawned;
mod work;

use flow_harness::{SMOL_1, SMOL_2, SMOL_8, Setup, Suite, TOKIO_1, TOKIO_2, TOKIO_8};

use crate::runs::Shape;
use crate::work::{Bytes, Deferred, Ready, Work, YieldOnce};

const BUFFERED: &str = "futures-buffered";
const LAYERED: &str = "buffered + timeout + backon";
const ONE_THREAD: [Setup; 2] = [TOKIO_1, SMOL_1];
const ANY_THREADS: [Setup; 6] = [TOKIO_1, TOKIO_2, TOKIO_8, SMOL_1, SMOL_2, SMOL_8];

/// One long run at a limit of 64.
const USUAL: Shape = Shape { limit: 64, run_length: usize::MAX, callers: 1 };

fn main() -> anyhow::Result<()> {
    flow_harness::main(&[("pool", rows)])
}

fn rows(suite: &mut Suite) {
    targets(suite);
    shapes(suite);
    siblings(suite);
    contention(suite);
}

fn targets(suite: &mut Suite) {
    map::<Ready>(suite, "map, ready tasks", USUAL)
        .ops(500_000)
        .target(TOKIO_1, 2.0, 5.0)
        .target(TOKIO_2, 2.0, 5.0)
        .on([SMOL_1]);
    map::<YieldOnce>(suite, "map, tasks that yield once", USUAL)
        .ops(500_000)
        .target(TOKIO_1, 2.0, 3.0)
        .target(TOKIO_2, 2.0, 3.0)
        .on([SMOL_1]);
    suite
        .compare("map with timeout and retries", runs::guarded_map::<YieldOnce>)
        .peer(LAYERED, runs::guarded_buffered::<YieldOnce>)
        .ops(100_000)
        .target(TOKIO_1, 3.0, 6.0)
        .target(TOKIO_2, 3.0, 6.0)
        .on([SMOL_1]);
    suite
        .compare("run_spawned, tasks that yield once", |cx| spawned::run_spawned(cx, USUAL))
        .peer("JoinSet", |cx| spawned::join_set(cx, USUAL))
        .ops(100_000)
        .target(TOKIO_1, 2.0, 5.0)
        .target(TOKIO_2, 2.0, 5.0)
        .on([TOKIO_8]);
    suite
        .compare("run_spawned, tasks that yield once", |cx| spawned::run_spawned(cx, USUAL))
        .peer("spawn + futures-buffered", |cx| spawned::spawn_buffered(cx, USUAL))
        .ops(50_000)
        .on([SMOL_1, SMOL_2, SMOL_8]);
}

fn shapes(suite: &mut Suite) {
    map::<Deferred>(suite, "map, tasks woken by the executor", USUAL).on([TOKIO_1]);
    suite
        .compare("map with timeout, woken by the executor", runs::guarded_map::<Deferred>)
        .peer(LAYERED, runs::guarded_buffered::<Deferred>)
        .ops(100_000)
        .on([TOKIO_1]);
    map::<Bytes<64>>(suite, "map, items of 64 bytes", USUAL).on(ONE_THREAD);
    map::<Bytes<1024>>(suite, "map, items of 1,024 bytes", USUAL).ops(10_000).on(ONE_THREAD);
    for (name, limit) in [("1", 1), ("5", 5), ("10,000", 10_000)] {
        let name = format!("map, limit {name}");
        map::<YieldOnce>(suite, &name, Shape { limit, ..USUAL }).on(ONE_THREAD);
    }
    for (name, run_length, ops) in [
        ("1 task", 1, 50_000),
        ("10 tasks", 10, 100_000),
        ("a million tasks", 1_000_000, 1_000_000),
    ] {
        let shape = Shape { limit: 5, run_length, ..USUAL };
        map::<YieldOnce>(suite, &format!("map, runs of {name}"), shape).ops(ops).on(ONE_THREAD);
    }
    for (name, shape) in [
        ("limit 1", Shape { limit: 1, ..USUAL }),
        ("limit 5", Shape { limit: 5, ..USUAL }),
        ("limit 10,000", Shape { limit: 10_000, ..USUAL }),
        ("runs of 1 task", Shape { run_length: 1, ..USUAL }),
        ("runs of 10 tasks", Shape { run_length: 10, ..USUAL }),
    ] {
        suite
            .compare(format!("run_spawned, {name}"), move |cx| spawned::run_spawned(cx, shape))
            .peer("JoinSet", move |cx| spawned::join_set(cx, shape))
            .ops(50_000)
            .on([TOKIO_1, TOKIO_2]);
    }
}

fn siblings(suite: &mut Suite) {
    let map = |cx| runs::map::<YieldOnce>(cx, USUAL);
    suite.compare("run", runs::run).peer("map", map).on(ONE_THREAD);
    suite.compare("run_once", runs::run_once).peer("map", map).on(ONE_THREAD);
    suite.compare("stream", runs::stream::<YieldOnce>).peer("map", map).on(ONE_THREAD);
    suite
        .compare("stream, tasks that yield once", runs::stream::<YieldOnce>)
        .peer(BUFFERED, |cx| runs::buffered::<YieldOnce>(cx, USUAL))
        .on(ONE_THREAD);
    suite
        .compare("stream, ready tasks", runs::stream::<Ready>)
        .peer(BUFFERED, |cx| runs::buffered::<Ready>(cx, USUAL))
        .on(ONE_THREAD);
    suite
        .compare("stream with timeout and retries", runs::guarded_stream)
        .peer(LAYERED, runs::guarded_buffered::<YieldOnce>)
        .ops(100_000)
        .on([TOKIO_1]);
    suite
        .compare("call_once", calls::call_once)
        .peer("call", |cx| calls::call::<Ready>(cx, 1))
        .on(ONE_THREAD);
}

fn contention(suite: &mut Suite) {
    suite
        .compare("call, one caller", |cx| calls::call::<Ready>(cx, 1))
        .peer("tokio Semaphore", |cx| calls::semaphore::<Ready>(cx, 1))
        .on(ONE_THREAD);
    for (name, callers) in [("32 callers", 32), ("1,000 callers", 1000)] {
        suite
            .compare(format!("call, {name}, limit 64"), move |cx| {
                calls::call::<YieldOnce>(cx, callers)
            })
            .peer("tokio Semaphore", move |cx| calls::semaphore::<YieldOnce>(cx, callers))
            .ops(100_000)
            .on(ANY_THREADS);
    }
    suite
        .compare("call with timeout and retries", calls::guarded_call)
        .peer("Semaphore + timeout + backon", calls::guarded_semaphore)
        .ops(50_000)
        .on([TOKIO_1, TOKIO_2, SMOL_1]);
    let shared = Shape { callers: 32, run_length: 100, ..USUAL };
    suite
        .compare("map, 32 runs share one pool", move |cx| runs::map::<YieldOnce>(cx, shared))
        .peer("buffered + tokio Semaphore", move |cx| runs::buffered_semaphore(cx, shared))
        .ops(100_000)
        .on(ANY_THREADS);
}

fn map<'a, W: Work>(
    suite: &'a mut Suite,
    name: &str,
    shape: Shape,
) -> &'a mut flow_harness::Comparison {
    suite
        .compare(name, move |cx| runs::map::<W>(cx, shape))
        .peer(BUFFERED, move |cx| runs::buffered::<W>(cx, shape))
}
