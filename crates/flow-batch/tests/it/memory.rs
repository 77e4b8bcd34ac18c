//! Allocations, counted on the one thread that runs everything.

use std::sync::Arc;
use std::time::Duration;

use allocation_counter::{AllocationInfo, measure};
use flow_batch::{Batch, Batcher, Builder, Overflow};
use flow_testkit::Logs;
use futures_lite::future::{block_on, yield_now};
use tokio::runtime::Runtime;

use crate::support::Polled;

const BATCH: u64 = 1000;
const IDLE_BYTES: i64 = 16 << 10;

type Subject<T = u64> = Batcher<T, (), ()>;
type Mode<T> = (&'static str, Builder<T, (), ()>);

/// Each way to store and to settle items. `key` must tell all of them apart.
fn modes<T: Send + Sync + 'static>(key: fn(&T) -> &u64) -> Vec<Mode<T>> {
    let plain = || {
        Batcher::builder(|_: Batch<T>| async {
            yield_now().await;
            Ok(())
        })
    };
    let each = || Batcher::builder_each(|all: Batch<T>| async move { Ok(vec![Ok(()); all.len()]) });
    vec![
        ("plain", plain()),
        ("each", each()),
        ("drop oldest", plain().overflow(Overflow::DropOldest)),
        ("drop newest", plain().overflow(Overflow::DropNewest)),
        ("weighed", plain().weigher(|_| 1).max_batch_weight(BATCH as usize)),
        ("last write wins", plain().last_write_wins_ref(key)),
        ("merging in pairs", plain().merge(move |item| key(item) / 2, |_, _| ())),
        ("each, keyed", each().last_write_wins_ref(key)),
    ]
}

fn runtime() -> Runtime {
    // Other tests install a global subscriber, which must not arrive in mid-count.
    drop(Logs::capture());
    drop(tracing::info_span!("warm-up").entered());
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

fn measured(runtime: &Runtime, work: impl Future<Output = ()>) -> AllocationInfo {
    measure(|| runtime.block_on(work))
}

async fn rest() {
    tokio::time::sleep(Duration::from_secs(1)).await;
}

/// A constant for each batch is far below one allocation in twenty items.
fn assert_nothing_per_item(round: impl AsyncFn(&Subject)) {
    for (mode, builder) in modes(|item| item) {
        let runtime = runtime();
        let batcher = runtime.block_on(async { builder.build().unwrap() });
        runtime.block_on(round(&batcher));
        let before = batcher.metrics().adds;
        let allocations = measured(&runtime, round(&batcher)).count_total;
        let items = batcher.metrics().adds - before;
        assert!(allocations * 20 < items, "{mode}: {allocations} allocations for {items} items");
    }
}

#[test]
fn enqueue_allocates_nothing_per_item() {
    assert_nothing_per_item(async |batcher| {
        for item in 0..20 * BATCH {
            batcher.enqueue(item).await.unwrap();
        }
        _ = batcher.flush().await;
    });
}

#[test]
fn a_full_batcher_allocates_nothing_per_item() {
    assert_nothing_per_item(async |batcher| {
        (0..50 * BATCH).for_each(|item| _ = batcher.try_enqueue(item));
        _ = batcher.flush().await;
    });
}

#[test]
fn awaited_items_allocate_nothing_each() {
    assert_nothing_per_item(async |batcher| {
        let mut receipts = Vec::with_capacity(BATCH as usize);
        for _ in 0..20 {
            for item in 0..BATCH {
                let mut receipt = batcher.submit(item).await.unwrap();
                assert!(futures_lite::future::poll_once(&mut receipt).await.is_none());
                receipts.push(receipt);
            }
            for receipt in receipts.drain(..) {
                receipt.await.unwrap();
            }
        }
    });
}

fn assert_small_when_idle<T: Send + Sync + 'static>(
    key: fn(&T) -> &u64,
    options: impl Fn(Builder<T, (), ()>) -> Builder<T, (), ()>,
    burst: impl AsyncFn(&Subject<T>),
) {
    for ((_, warm_up), (mode, builder)) in modes(key).into_iter().zip(modes(key)) {
        let (runtime, mut kept) = (runtime(), Vec::with_capacity(2));
        let mut run = async |builder| {
            let batcher = options(builder).build().unwrap();
            burst(&batcher).await;
            kept.push(batcher);
            rest().await;
        };
        // Grows tokio's queues and the subscriber's table of spans, which never shrink.
        runtime.block_on(run(warm_up));
        let held = measured(&runtime, run(builder));
        assert_eq!(kept[1].health().held, 0);
        assert!(held.bytes_current < IDLE_BYTES, "{mode}: {} bytes", held.bytes_current);
    }
}

fn unlimited<T: Send + Sync + 'static>(builder: Builder<T, (), ()>) -> Builder<T, (), ()> {
    builder.max_buffer(usize::MAX).max_concurrent_flushes(usize::MAX).high_water_mark(usize::MAX)
}

#[test]
fn no_limit_allocates_nothing_up_front() {
    for (mode, builder) in modes::<u64>(|item| item) {
        let one_add = async { unlimited(builder).build().unwrap().add(1).await.unwrap() };
        let peak = measured(&runtime(), one_add).bytes_max;
        assert!(peak < IDLE_BYTES as u64, "{mode}: {peak} bytes");
    }
}

#[test]
fn an_idle_batcher_is_small_after_a_burst_of_large_items() {
    let burst = async |batcher: &Subject<[u64; 128]>| {
        (0..20_000).for_each(|item| _ = batcher.try_submit([item; 128]));
    };
    assert_small_when_idle::<[u64; 128]>(|item| &item[0], |builder| builder, burst);
    assert_small_when_idle::<[u64; 128]>(|item| &item[0], unlimited, burst);
}

#[test]
fn an_idle_batcher_is_small_after_a_burst_of_blocked_producers() {
    let small = |builder: Builder<_, _, _>| builder.high_water_mark(100);
    assert_small_when_idle(
        |item| item,
        small,
        async |batcher| {
            let mut adds = Vec::from_iter((0..2000).map(|item| Polled::new(batcher.add(item))));
            while !adds.is_empty() {
                adds.retain_mut(|add| add.output().is_none());
                rest().await;
            }
        },
    );
}

#[test]
fn an_idle_batcher_is_small_after_a_burst_of_flush_calls() {
    assert_small_when_idle(
        |item| item,
        unlimited,
        async |batcher| {
            batcher.enqueue(1).await.unwrap();
            let flushes = Vec::from_iter((0..2000).map(|_| Polled::waiting(batcher.flush())));
            rest().await;
            flushes.into_iter().for_each(|mut flush| flush.output().unwrap().unwrap());
        },
    );
}

#[test]
fn an_idle_batcher_is_small_after_a_burst_of_concurrent_flushes() {
    let singly = |builder| unlimited(builder).max_buffer(1);
    assert_small_when_idle(
        |item| item,
        singly,
        async |batcher| {
            (0..2000).for_each(|item| batcher.try_enqueue(item).unwrap());
        },
    );
}

#[test]
fn ten_times_the_flood_takes_no_more_memory() {
    for ((mode, small), (_, large)) in modes(|item| item).into_iter().zip(modes(|item| item)) {
        let peak = |builder: Builder<u64, (), ()>, items| {
            let flood = async {
                let batcher = builder.max_buffer(100).build().unwrap();
                for item in 0..items {
                    drop(batcher.submit(item).await.unwrap());
                    (0..3).for_each(|more| _ = batcher.try_enqueue(items * (more + 1) + item));
                }
                _ = batcher.close().await;
            };
            measured(&runtime(), flood).bytes_max
        };
        let (small, large) = (peak(small, 3000), peak(large, 30_000));
        assert!(large <= small + small / 2, "{mode}: {small} bytes, then {large}");
    }
}

#[test]
fn a_receipt_keeps_neither_the_items_nor_the_sink_alive() {
    let (runtime, shared) = (runtime(), Arc::new(()));
    let receipt = runtime.block_on(async {
        let sink = |_, _: Batch<Arc<()>>| async { Ok::<_, ()>(7) };
        let batcher = Batcher::builder_with(shared.clone(), sink).build().unwrap();
        batcher.submit(shared.clone()).await
    });
    runtime.block_on(rest());
    assert_eq!((Arc::strong_count(&shared), block_on(receipt.unwrap())), (1, Ok(7)));
}
