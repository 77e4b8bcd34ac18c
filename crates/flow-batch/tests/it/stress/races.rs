//! Producers of every kind against flushes, cancellation and each way to end.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flow_batch::{Batch, Batcher, Error, Overflow, Retry};
use flow_testkit::{Census, Counted, ms};
use futures_lite::future::{poll_once, yield_now};

use super::{Guard, Host, on_real_runtimes, spawn, spawn_thread};
use crate::support::{Fault, ledger};

const PRODUCERS: usize = 6;
const STEPS: usize = 300;
const BATCH: usize = 9;
const MARK: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Plain,
    /// Plain, with one flush at a time.
    Ordered,
    Weighed,
    /// By producer, with a weight cap that keeps items of a key apart.
    Merging,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ending {
    Close,
    Deadline,
    RuntimeStops,
}

struct Item {
    producer: usize,
    steps: Counted<Vec<usize>>,
}

type Subject = Batcher<Item, (), Fault>;

/// What the hooks were told, and what the producers were.
#[derive(Default)]
struct Books {
    /// For each step of each producer, whether it was written.
    ended: Mutex<[BTreeMap<usize, bool>; PRODUCERS]>,
    items: Census,
    calls: Census,
    /// Hooks and sinks cannot fail a test by panicking.
    broke_a_promise: AtomicBool,
    producers: Census,
}

impl Books {
    fn require(&self, holds: bool, promise: &str) {
        if !holds {
            eprintln!("broken: {promise}");
            self.broke_a_promise.store(true, SeqCst);
        }
    }

    fn end(&self, items: &[Item], is_written: bool, keeps_order: bool) {
        let mut ended = self.ended.lock().unwrap();
        for item in items {
            let ended = &mut ended[item.producer];
            for &step in item.steps.iter() {
                let is_overtaken = ended.range(step..).any(|(_, &later)| later);
                self.require(!(is_written && keeps_order && is_overtaken), "order");
                self.require(ended.insert(step, is_written).is_none(), "an item ends once");
            }
        }
    }

    fn was_written(&self, producer: usize, step: usize) -> Option<bool> {
        self.ended.lock().unwrap()[producer].get(&step).copied()
    }
}

fn build(host: &Host, books: &Arc<Books>, mode: Mode, how: Overflow, age: Duration) -> Subject {
    let sink = move |books: Arc<Books>, batch: Batch<Item>| async move {
        let _call = books.calls.count(());
        let steps: usize = batch.iter().map(|item| item.steps.len()).sum();
        books.require(steps <= BATCH, "the caps of a batch");
        yield_now().await;
        match batch[0].steps[0] % 17 {
            0 => Err("down"),
            1..4 if batch.attempt() == 1 => Err("busy"),
            _ => Ok(()),
        }
    };
    let builder = Batcher::builder_with(books.clone(), sink).max_concurrent_flushes(3);
    let builder = match mode {
        Mode::Plain => builder,
        Mode::Ordered => builder.max_concurrent_flushes(1),
        Mode::Weighed => builder.weigher(|_| 2).max_held_weight(MARK),
        Mode::Merging => builder
            .merge(|item| item.producer, |older, newer| older.steps.extend(newer.steps.iter()))
            .weigher(|item| item.steps.len())
            .max_batch_weight(BATCH),
    };
    let keeps_order = matches!(mode, Mode::Ordered | Mode::Merging);
    let (written, dead, shed) = (books.clone(), books.clone(), books.clone());
    builder
        .runtime(host.clone())
        .flush_age(age)
        .max_buffer(BATCH)
        .high_water_mark(MARK)
        .overflow(how)
        .retry(Retry::fixed(1, Duration::ZERO))
        .on_flush(move |items, ()| written.end(items, true, keeps_order))
        .on_dead_letter(move |items, _| dead.end(&items, false, false))
        .on_drop(move |item| shed.end(&[item], false, false))
        .build()
        .unwrap()
}

async fn produce(batcher: Subject, books: Arc<Books>, producer: usize, may_block: bool) {
    let (mut accepted, mut refused) = (Vec::new(), Vec::new());
    for step in 0..STEPS {
        let item = Item { producer, steps: books.items.count(vec![step]) };
        let is_accepted = match (step + producer) % 23 {
            0 => {
                let outcome = batcher.add(item).await;
                let hooked = books.was_written(producer, step);
                let is_refused = outcome == Err(Error::Closed) && hooked.is_none();
                assert!(is_refused || hooked == Some(outcome.is_ok()), "{outcome:?}, {hooked:?}");
                !is_refused
            }
            1 => {
                let before = batcher.enqueue(item).await.is_ok();
                _ = batcher.flush().await;
                assert!(accepted.iter().all(|&step| books.was_written(producer, step).is_some()));
                before
            }
            2..6 => match poll_once(batcher.submit(item)).await {
                Some(Ok(receipt)) => {
                    poll_once(receipt).await;
                    true
                }
                _ => false,
            },
            6..12 => batcher.try_enqueue(item).is_ok(),
            12 => {
                batcher.ready().await;
                false
            }
            _ if may_block => batcher.enqueue_blocking(item).is_ok(),
            _ => batcher.enqueue(item).await.is_ok(),
        };
        if is_accepted { &mut accepted } else { &mut refused }.push(step);
    }
    _ = batcher.flush().await;
    assert!(accepted.iter().all(|&step| books.was_written(producer, step).is_some()));
    assert!(refused.iter().all(|&step| books.was_written(producer, step).is_none()));
}

fn race(start: fn() -> (Host, Guard), mode: Mode, how: Overflow, ending: Ending, age: Duration) {
    println!("{mode:?}, {how:?}, {ending:?}, {age:?}");
    let ((host, running), books) = (start(), Arc::<Books>::default());
    let batcher = build(&host, &books, mode, how, age);
    let producers = Vec::from_iter((0..PRODUCERS).map(|producer| {
        let is_thread = producer % 2 == 0 || ending == Ending::RuntimeStops;
        let work = produce(batcher.clone(), books.clone(), producer, is_thread);
        let alive = books.producers.count(());
        let work = async move {
            work.await;
            drop(alive);
        };
        if is_thread { spawn_thread(work) } else { spawn(&host, work) }
    }));
    while batcher.metrics().adds < STEPS as u64 * 2 && books.producers.alive() > 0 {
        assert!(ledger(batcher.metrics())[4] <= MARK as u64 && batcher.health().held <= MARK);
        std::thread::yield_now();
    }

    let deadline = if ending == Ending::Deadline { Duration::ZERO } else { Duration::MAX };
    let rival = batcher.clone();
    let rival = std::thread::spawn(move || smol::block_on(rival.close()));
    let _running = (ending != Ending::RuntimeStops).then_some(running);
    let answer = smol::block_on(batcher.close_timeout(deadline));
    assert_eq!(batcher.metrics().pending, 0);
    assert_eq!(answer, rival.join().unwrap());
    producers.into_iter().for_each(|join| join());

    let ended: usize = books.ended.lock().unwrap().iter().map(|steps| steps.len()).sum();
    assert_eq!(
        (ledger(batcher.metrics()).iter().sum::<u64>(), books.items.alive()),
        (ended as u64, 0)
    );
    assert!(books.calls.peak() <= if mode == Mode::Ordered { 1 } else { 3 });
    assert!(!books.broke_a_promise.load(SeqCst));
}

fn race_to(ending: Ending, start: fn() -> (Host, Guard)) {
    for mode in [Mode::Plain, Mode::Ordered, Mode::Weighed, Mode::Merging] {
        for how in [Overflow::Wait, Overflow::DropOldest, Overflow::DropNewest] {
            for age in [Duration::ZERO, ms(1)] {
                race(start, mode, how, ending, age);
            }
        }
    }
}

#[test]
fn every_accepted_item_ends_once_when_close_races_the_producers() {
    on_real_runtimes(|start| race_to(Ending::Close, start));
}

#[test]
fn every_accepted_item_ends_once_when_the_deadline_races_the_producers() {
    on_real_runtimes(|start| race_to(Ending::Deadline, start));
}

#[test]
fn every_accepted_item_ends_once_when_the_runtime_stops_under_the_producers() {
    on_real_runtimes(|start| race_to(Ending::RuntimeStops, start));
}
