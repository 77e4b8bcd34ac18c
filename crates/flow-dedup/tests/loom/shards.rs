//! The lock that readers skip. Loom fails a model in which a read and a write of its data race.

use std::sync::Arc;

use flow_core::internal::Shards;
use loom::thread;

use crate::model;

type Counters = Arc<Shards<u32, ()>>;

fn opened(count: usize) -> Counters {
    let shards = Arc::new(Shards::new(count));
    (0..count).for_each(|shard| shards.lock(shard).note_read());
    shards
}

fn read(shards: &Counters, shard: usize) -> Option<u32> {
    shards.open(shard)?.find(|&value| {
        // Lets the others run in the middle of the read.
        thread::yield_now();
        Some(value)
    })
}

fn reader(shards: &Counters, shard: usize) -> thread::JoinHandle<Option<u32>> {
    let shards = shards.clone();
    thread::spawn(move || read(&shards, shard))
}

fn increment(shards: &Counters, shard: usize) {
    *shards.lock(shard).write().0 += 1;
}

#[test]
fn a_writer_waits_for_a_reader_or_turns_it_away() {
    model(|| {
        let shards = opened(1);
        let reader = reader(&shards, 0);
        increment(&shards, 0);
        assert_ne!(reader.join().unwrap(), Some(1));
    });
}

#[test]
fn a_reader_of_a_reopened_shard_sees_the_write() {
    model(|| {
        let shards = opened(1);
        let reader = reader(&shards, 0);
        increment(&shards, 0);
        shards.lock(0).note_read();
        increment(&shards, 0);
        assert_ne!(reader.join().unwrap(), Some(2));
    });
}

#[test]
fn readers_who_share_a_seat_lose_no_count_and_hide_no_read_from_a_writer() {
    for other_shard in [0, 1] {
        model(move || {
            let shards = opened(2);
            let readers = [reader(&shards, 0), reader(&shards, other_shard)];
            increment(&shards, 0);
            let found = readers.into_iter().filter_map(|reader| reader.join().unwrap());
            assert_eq!(found.count() as u64, shards.finds());
        });
    }
}

#[test]
fn a_second_writer_is_ordered_after_the_reader_that_the_first_waited_for() {
    model(|| {
        let shards = opened(1);
        let (reader, other) = (reader(&shards, 0), shards.clone());
        let writer = thread::spawn(move || increment(&other, 0));
        increment(&shards, 0);
        _ = (reader.join().unwrap(), writer.join().unwrap());
        assert_eq!(*shards.lock(0).read().0, 2);
    });
}
