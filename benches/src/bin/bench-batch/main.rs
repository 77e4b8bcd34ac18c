//! The `batch` group. `flow_harness` says how to add a row, and how to run one alone.

mod load;
mod ours;
mod peers;

use std::sync::Arc;

use flow_batch::Overflow;
use flow_harness::{SMOL_1, SMOL_2, SMOL_8, Setup, Suite, TOKIO_1, TOKIO_2, TOKIO_8};

use crate::load::{Item, Key, Padded, Shape};
use crate::ours::Extra;

const EVERYWHERE: [Setup; 4] = [TOKIO_1, TOKIO_2, SMOL_1, SMOL_2];
const USUAL: [Setup; 3] = [TOKIO_1, TOKIO_2, SMOL_2];

/// One producer a thread, and the batcher's default sizes.
const STREAM: Shape = Shape { producers: None, batch: 1000, capacity: 10_000, keys: 1000 };
/// Many callers, who each wait for their item's result.
const CALLERS: Shape = Shape { producers: Some(1024), batch: 256, ..STREAM };

const MPSC: &str = "tokio mpsc + recv_many";
const ONESHOTS: &str = "tokio mpsc + oneshots";
const MPSC_MAP: &str = "tokio mpsc + hash map";

fn main() -> anyhow::Result<()> {
    flow_harness::main(&[("batch", |suite| {
        targets(suite);
        preempted(suite);
        entry_points(suite);
        items_and_keys(suite);
        sizes(suite);
        full_buffers(suite);
        options(suite);
    })])
}

fn targets(suite: &mut Suite) {
    suite
        .compare("enqueue", |cx| ours::enqueue::<u64>(cx, STREAM, Extra::None))
        .peer(MPSC, |cx| peers::mpsc::<u64>(cx, STREAM))
        .ops(500_000)
        .target(TOKIO_1, 3.0, 5.0)
        .target(TOKIO_2, 2.0, 4.0)
        .on([SMOL_1, SMOL_2]);
    suite
        .compare("try_enqueue", |cx| ours::try_enqueue(cx, STREAM))
        .peer("emit_batcher", |cx| peers::emit_batcher(cx, STREAM))
        .ops(1_000_000)
        .target(TOKIO_1, 1.0, 2.0)
        .target(TOKIO_2, 1.0, 2.0);
    suite
        .compare("add, 1,024 tasks", |cx| ours::add(cx, CALLERS))
        .peer(ONESHOTS, |cx| peers::oneshots(cx, CALLERS))
        .target(TOKIO_1, 1.6, 2.5)
        .target(TOKIO_2, 1.0, 2.5)
        .on([SMOL_1, SMOL_2]);
    suite
        .compare("add, 1,024 tasks", |cx| ours::add(cx, CALLERS))
        .peer("batch-aint-one", |cx| peers::batch_aint_one(cx, CALLERS))
        .ops(100_000)
        .target(TOKIO_1, 5.0, 8.0)
        .target(TOKIO_2, 3.5, 8.0);
    suite
        .compare("merge, 1,000 keys", |cx| ours::merge::<u64>(cx, STREAM, Extra::None))
        .peer(MPSC_MAP, |cx| peers::mpsc_map::<u64>(cx, STREAM))
        .ops(500_000)
        .target(TOKIO_1, 2.0, 3.0)
        .target(TOKIO_2, 2.0, 3.0)
        .on([SMOL_1, SMOL_2]);
}

/// More threads than a small machine has cores, so that producers are stopped in mid-write.
fn preempted(suite: &mut Suite) {
    suite
        .compare("enqueue", |cx| ours::enqueue::<u64>(cx, STREAM, Extra::None))
        .peer(MPSC, |cx| peers::mpsc::<u64>(cx, STREAM))
        .on([TOKIO_8, SMOL_8]);
    suite
        .compare("try_enqueue", |cx| ours::try_enqueue(cx, STREAM))
        .peer("emit_batcher", |cx| peers::emit_batcher(cx, STREAM))
        .ops(400_000)
        .on([TOKIO_8]);
    suite
        .compare("add, 1,024 tasks", |cx| ours::add(cx, CALLERS))
        .peer(ONESHOTS, |cx| peers::oneshots(cx, CALLERS))
        .ops(100_000)
        .on([TOKIO_8, SMOL_8]);
    suite
        .compare("merge, 1,000 keys", |cx| ours::merge::<u64>(cx, STREAM, Extra::None))
        .peer(MPSC_MAP, |cx| peers::mpsc_map::<u64>(cx, STREAM))
        .on([TOKIO_8, SMOL_8]);
}

fn entry_points(suite: &mut Suite) {
    let enqueue = |cx| ours::enqueue::<u64>(cx, STREAM, Extra::None);
    let alone = Shape { producers: Some(1), ..CALLERS };
    suite
        .compare("try_enqueue", |cx| ours::try_enqueue(cx, STREAM))
        .peer("enqueue", enqueue)
        .ops(500_000)
        .on([SMOL_1, SMOL_2]);
    suite
        .compare("ready, then try_enqueue", |cx| ours::ready(cx, STREAM))
        .peer("enqueue", enqueue)
        .ops(300_000)
        .on(EVERYWHERE);
    suite
        .compare("enqueue_blocking", |cx| ours::enqueue_blocking(cx, STREAM))
        .peer("tokio mpsc blocking_send", |cx| peers::mpsc_blocking(cx, STREAM))
        .on(EVERYWHERE);
    suite
        .compare("submit, 1,024 tasks", |cx| ours::submit(cx, CALLERS, 1))
        .peer("add", |cx| ours::add(cx, CALLERS))
        .on(EVERYWHERE);
    let pipelined = Shape { producers: Some(4), ..CALLERS };
    suite
        .compare("submit, 4 tasks of 256 receipts", move |cx| ours::submit(cx, pipelined, 256))
        .peer("add, 1,024 tasks", |cx| ours::add(cx, CALLERS))
        .on(EVERYWHERE);
    suite
        .compare("enqueue, then flush", move |cx| ours::flush(cx, alone))
        .peer("add, 1 task", move |cx| ours::add(cx, alone))
        .ops(10_000)
        .on(EVERYWHERE);
    suite
        .compare("last_write_wins, 1,000 keys", |cx| ours::last_write_wins(cx, STREAM))
        .peer("merge", |cx| ours::merge::<u64>(cx, STREAM, Extra::None))
        .ops(300_000)
        .on(EVERYWHERE);
    suite
        .compare("build, enqueue, close", ours::life_cycle)
        .peer(MPSC, peers::mpsc_life_cycle)
        .ops(3000)
        .on(EVERYWHERE);
    suite
        .compare("health, 5,000 items held", |cx| ours::inspect(cx, |b| b.health().held as u64))
        .peer("metrics", |cx| ours::inspect(cx, |b| b.metrics().pending))
        .on([TOKIO_1, SMOL_1]);
}

fn items_and_keys(suite: &mut Suite) {
    fn item<T: Item>(suite: &mut Suite, name: &str, ops: usize) {
        suite
            .compare(format!("enqueue, {name}"), |cx| ours::enqueue::<T>(cx, STREAM, Extra::None))
            .peer(MPSC, |cx| peers::mpsc::<T>(cx, STREAM))
            .ops(ops)
            .on(USUAL);
    }
    fn key<K: Key>(suite: &mut Suite, name: &str, shape: Shape) {
        suite
            .compare(name, move |cx| ours::merge::<K>(cx, shape, Extra::None))
            .peer(MPSC_MAP, move |cx| peers::mpsc_map::<K>(cx, shape))
            .on(USUAL);
    }
    item::<Padded<8>>(suite, "64-byte items", 200_000);
    item::<Padded<128>>(suite, "1,024-byte items", 100_000);
    item::<Arc<u64>>(suite, "Arc items", 200_000);
    key::<String>(suite, "merge_ref, 1,000 String keys", STREAM);
    key::<u64>(suite, "merge, 1 key", Shape { keys: 1, ..STREAM });
    key::<u64>(suite, "merge, 10,000 keys", Shape { keys: 10_000, ..STREAM });
    key::<u64>(suite, "merge, 1,000,000 keys", Shape { keys: 1_000_000, ..STREAM });

    // Both fit under the mark twice, so that the sink's speed holds no producer back.
    for (name, keys) in [("50", 50), ("4,000", 4000)] {
        let shape = Shape { keys, ..STREAM };
        let merge = move |extra| move |cx| ours::merge::<u64>(cx, shape, extra);
        suite
            .compare(format!("merge, slow sink, {name} keys in flight"), merge(Extra::SlowSink))
            .peer("a fast sink", merge(Extra::None))
            .ops(500_000)
            .on(USUAL);
    }
}

fn sizes(suite: &mut Suite) {
    let batches = [
        ("batches of 1", Shape { batch: 1, ..STREAM }, 30_000),
        ("batches of 10", Shape { batch: 10, ..STREAM }, 200_000),
        ("batches of 100", Shape { batch: 100, ..STREAM }, 200_000),
        ("batches of 10,000", Shape { batch: 10_000, capacity: 100_000, ..STREAM }, 400_000),
        ("100 producers", Shape { producers: Some(100), ..STREAM }, 200_000),
        ("10,000 producers", Shape { producers: Some(10_000), ..STREAM }, 200_000),
    ];
    for (name, shape, ops) in batches {
        let ours = move |cx| ours::enqueue::<u64>(cx, shape, Extra::None);
        suite
            .compare(format!("enqueue, {name}"), ours)
            .peer(MPSC, move |cx| peers::mpsc::<u64>(cx, shape))
            .ops(ops)
            .on(USUAL);
    }
    let callers =
        [("1 task", 1, 10_000), ("10 tasks", 10, 50_000), ("10,000 tasks", 10_000, 100_000)];
    for (name, tasks, ops) in callers {
        let shape = Shape { producers: Some(tasks), ..CALLERS };
        suite
            .compare(format!("add, {name}"), move |cx| ours::add(cx, shape))
            .peer(ONESHOTS, move |cx| peers::oneshots(cx, shape))
            .ops(ops)
            .on(USUAL);
    }
    suite
        .compare("add with merge, 1,024 tasks", |cx| ours::add_merged(cx, CALLERS))
        .peer("add", |cx| ours::add(cx, CALLERS))
        .on(USUAL);
}

fn full_buffers(suite: &mut Suite) {
    let crowded = Shape { producers: Some(1000), batch: 100, capacity: 100, ..STREAM };
    suite
        .compare("full, Wait, 1,000 producers", move |cx| {
            ours::enqueue::<u64>(cx, crowded, Extra::None)
        })
        .peer(MPSC, move |cx| peers::mpsc::<u64>(cx, crowded))
        .ops(100_000)
        .on(USUAL);
    suite
        .compare("full, DropNewest", |cx| ours::shed(cx, STREAM, Overflow::DropNewest))
        .peer("async-channel try_send", |cx| {
            peers::shed(cx, STREAM, |queue, item| Some(queue.try_send(item).err()?.into_inner()))
        })
        .ops(300_000)
        .on(USUAL);
    suite
        .compare("full, DropOldest", |cx| ours::shed(cx, STREAM, Overflow::DropOldest))
        .peer("async-channel force_send", |cx| {
            peers::shed(cx, STREAM, |queue, item| queue.force_send(item).unwrap())
        })
        .ops(300_000)
        .on(USUAL);
}

/// What each option costs, beside the same work without it.
fn options(suite: &mut Suite) {
    let enqueue = |extra| move |cx| ours::enqueue::<u64>(cx, STREAM, extra);
    let extras = [
        ("timeout and hooks", Extra::TimeoutAndHooks),
        ("split_if, no bad row", Extra::SplitIf),
        ("weigher", Extra::Weigher),
    ];
    for (name, extra) in extras {
        suite
            .compare(format!("enqueue, {name}"), enqueue(extra))
            .peer("enqueue", enqueue(Extra::None))
            .ops(300_000)
            .on(USUAL);
    }
    suite
        .compare("enqueue, split_if, 1 bad row a batch", |cx| ours::split(cx, STREAM))
        .peer("enqueue", enqueue(Extra::None))
        .ops(300_000)
        .on(USUAL);
    suite
        .compare("merge, weigher", |cx| ours::merge::<u64>(cx, STREAM, Extra::Weigher))
        .peer("merge", |cx| ours::merge::<u64>(cx, STREAM, Extra::None))
        .ops(300_000)
        .on(USUAL);
    suite
        .compare("builder_each, add, 1,024 tasks", |cx| ours::add_each(cx, CALLERS))
        .peer(ONESHOTS, |cx| peers::oneshots(cx, CALLERS))
        .on(EVERYWHERE);
}
