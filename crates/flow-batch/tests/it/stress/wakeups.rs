//! With no window to fall back on, one lost wake-up is a hang.

use std::time::Duration;

use flow_batch::{Batch, Batcher, Builder};

use super::{Host, on_real_runtimes, spawn, spawn_thread};
use crate::support::{Fault, NEVER, Store, ledger};

const PRODUCERS: u32 = 8;

fn echo(host: &Host, store: Store) -> Builder<u32, u32, Fault> {
    let sink = |batch: Batch<u32>| async move { Ok(batch.iter().copied().map(Ok).collect()) };
    store.select(Batcher::builder_each(sink)).runtime(host.clone())
}

/// Half of the producers are tasks, and half are threads.
fn run_producers<F>(host: &Host, producer: impl Fn(u32) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let start = |number| match number % 2 {
        0 => spawn(host, producer(number)),
        _ => spawn_thread(producer(number)),
    };
    Vec::from_iter((0..PRODUCERS).map(start)).into_iter().for_each(|join| join());
}

#[test]
fn every_awaited_add_is_woken_with_its_own_result() {
    on_real_runtimes(|start| {
        let (host, _running) = start();
        let all = PRODUCERS as usize;
        // A batch is due only by being full, only by the mark, or only by its age.
        let triggers =
            [(all, 99, NEVER), (99, all, NEVER), (99, 1, NEVER), (99, 99, Duration::ZERO)];
        for (store, (batch, mark, age)) in
            Store::ALL.into_iter().flat_map(|it| triggers.map(|t| (it, t)))
        {
            let builder = echo(&host, store).max_buffer(batch).high_water_mark(mark);
            let batcher = builder.flush_age(age).build().unwrap();
            run_producers(&host, |producer| {
                let batcher = batcher.clone();
                async move {
                    for item in (0..200).map(|step| step * PRODUCERS + producer) {
                        assert_eq!(batcher.add(item).await, Ok(item));
                    }
                }
            });
            assert_eq!(ledger(batcher.metrics()), [u64::from(200 * PRODUCERS), 0, 0, 0, 0]);
        }
    });
}

#[test]
fn a_flood_through_many_segments_keeps_each_producers_order() {
    const STEPS: u32 = 5000;
    on_real_runtimes(|start| {
        let (host, _running) = start();
        for store in Store::ALL {
            let written = flow_testkit::Log::new();
            let log = written.clone();
            let builder = echo(&host, store).max_buffer(100).max_concurrent_flushes(1);
            let builder =
                builder.flush_age(Duration::ZERO).on_flush(move |_, item| log.push(*item));
            let batcher = builder.high_water_mark(1000).build().unwrap();
            run_producers(&host, |producer| {
                let batcher = batcher.clone();
                async move {
                    for step in 0..STEPS {
                        batcher.enqueue(producer * STEPS + step).await.unwrap();
                    }
                }
            });
            smol::block_on(batcher.close()).unwrap();
            let mut written = written.take();
            written.sort_by_key(|item| item / STEPS);
            assert!(written.into_iter().eq(0..PRODUCERS * STEPS));
        }
    });
}
