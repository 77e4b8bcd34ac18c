//! Loom models of the whole batcher, run by `cargo xtask loom`.

#![cfg(loom)]

mod executor;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use flow_batch::{Batch, Batcher, Builder, Error, Overflow};
use loom::future::block_on;
use loom::thread::{self, JoinHandle};

use crate::executor::Executor;

type Options = Builder<u32, (), ()>;
type Numbers = Batcher<u32, (), ()>;

/// Where the items ended up.
#[derive(Clone, Default)]
struct Fates {
    written: Arc<Mutex<Vec<u32>>>,
    handed_back: Arc<Mutex<Vec<u32>>>,
}

impl Fates {
    fn written(&self) -> Vec<u32> {
        self.written.lock().unwrap().clone()
    }

    fn all_sorted(&self) -> Vec<u32> {
        let mut all = [self.written(), self.handed_back.lock().unwrap().clone()].concat();
        all.sort_unstable();
        all
    }
}

fn model(configure: fn(Options) -> Options, test: fn(Numbers, &Executor, &Fates)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.max_branches = 10_000;
    model.check(move || {
        let (executor, fates) = (Executor::new(), Fates::default());
        let (dead, shed) = (fates.handed_back.clone(), fates.handed_back.clone());
        let builder = Batcher::builder_with(fates.clone(), |fates, batch: Batch<u32>| async move {
            fates.written.lock().unwrap().extend(&batch);
            Ok(())
        })
        .runtime(executor.clone())
        .flush_age(Duration::ZERO)
        .on_dead_letter(move |batch, _| dead.lock().unwrap().extend(&batch))
        .on_drop(move |item| shed.lock().unwrap().push(item));
        test(configure(builder).build().unwrap(), &executor, &fates);
    });
}

fn on_a_thread<T: 'static>(
    batcher: &Numbers,
    work: impl AsyncFnOnce(&Numbers) -> T + 'static,
) -> JoinHandle<T> {
    let batcher = batcher.clone();
    thread::spawn(move || block_on(work(&batcher)))
}

/// The second add races the flush of the first.
fn add_two(batcher: Numbers, executor: &Executor) -> [Result<(), Error<()>>; 2] {
    let first = batcher.try_submit(1).unwrap();
    let second = thread::spawn(move || block_on(batcher.add(2)));
    executor.run();
    [block_on(first), second.join().unwrap()]
}

#[test]
fn every_receipt_of_the_lock_free_buffer_settles() {
    model(
        |builder| builder,
        |batcher, executor, fates| {
            assert_eq!(add_two(batcher, executor), [Ok(()), Ok(())]);
            assert_eq!(fates.all_sorted(), [1, 2]);
        },
    );
}

#[test]
fn receipts_that_share_a_row_all_settle() {
    model(
        |builder| builder.merge(|_| (), |sum, more| *sum += more),
        |batcher, executor, fates| {
            assert_eq!(add_two(batcher, executor), [Ok(()), Ok(())]);
            assert_eq!(fates.written().iter().sum::<u32>(), 3);
        },
    );
}

#[test]
fn a_blocked_producer_gets_the_room_that_a_flush_frees() {
    model(
        |builder| builder.high_water_mark(1).flush_age(Duration::MAX),
        |batcher, executor, fates| {
            assert_eq!(add_two(batcher, executor), [Ok(()), Ok(())]);
            assert_eq!(fates.all_sorted(), [1, 2]);
        },
    );
}

#[test]
fn a_shed_receipt_settles_as_dropped_and_no_other_does() {
    model(
        |builder| builder.high_water_mark(1).overflow(Overflow::DropOldest),
        |batcher, executor, fates| {
            for (item, outcome) in (1..).zip(add_two(batcher, executor)) {
                let was_written = fates.written().contains(&item);
                assert_eq!(outcome, if was_written { Ok(()) } else { Err(Error::Dropped) });
            }
            assert_eq!(fates.all_sorted(), [1, 2]);
        },
    );
}

#[test]
fn a_close_waits_for_exactly_the_items_that_got_in_before_it() {
    model(
        |builder| builder.flush_age(Duration::MAX),
        |batcher, executor, fates| {
            batcher.try_enqueue(1).unwrap();
            let late = on_a_thread(&batcher, async |batcher| batcher.try_enqueue(2).is_ok());
            let seen = fates.clone();
            let close = on_a_thread(&batcher, async move |batcher| {
                batcher.close().await.unwrap();
                seen.written()
            });
            executor.run();
            let expected = if late.join().unwrap() { vec![1, 2] } else { vec![1] };
            assert_eq!(close.join().unwrap(), expected);
            assert_eq!(batcher.metrics().pending, 0);
        },
    );
}

#[test]
fn a_close_deadline_that_races_a_flush_loses_no_item() {
    model(
        |builder| builder.max_buffer(1).max_concurrent_flushes(1),
        |batcher, executor, fates| {
            (1..=2).for_each(|item| batcher.try_enqueue(item).unwrap());
            let close = on_a_thread(&batcher, async |b| b.close_timeout(Duration::ZERO).await);
            executor.run();
            let unwritten = close.join().unwrap().map_or_else(|lost| lost.count(), |()| 0);
            assert_eq!(unwritten as usize, 2 - fates.written().len());
            assert_eq!(fates.all_sorted(), [1, 2]);
        },
    );
}

#[test]
fn a_runtime_that_stops_during_a_push_hands_the_item_back() {
    model(
        |builder| builder.flush_age(Duration::MAX),
        |batcher, executor, fates| {
            batcher.try_enqueue(1).unwrap();
            let add = on_a_thread(&batcher, async |batcher| match batcher.submit(2).await {
                Ok(receipt) => Some(receipt.await),
                Err(_) => None,
            });
            executor.drop_tasks();
            match add.join().unwrap() {
                Some(outcome) => {
                    assert_eq!((outcome, fates.all_sorted()), (Err(Error::Closed), vec![1, 2]))
                }
                None => assert_eq!(fates.all_sorted(), [1]),
            }
        },
    );
}
