//! The size bound and the sweep, which all shards share.

use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use flow_dedup::{BoxFuture, Dedup, Runtime};
use loom::thread;

use crate::model;

type Cache = Dedup<u64, u64, ()>;

#[test]
fn racing_inserts_fill_the_cache_and_never_pass_its_bound() {
    // Several sets of keys, to spread them over the shards in different ways.
    for keys in (0..8).map(|first| [first, first + 8, first + 16, first + 24]) {
        model(move || {
            let cache: Cache = Dedup::builder().max_size(2).build().unwrap();
            cache.insert(keys[0], 0);
            let other = cache.clone();
            let inserting = thread::spawn(move || other.insert(keys[1], 0));
            cache.insert(keys[2], 0);
            cache.insert(keys[3], 0);
            inserting.join().unwrap();
            cache.assert_invariants();
            assert_eq!((cache.len(), cache.stats().evicted), (2, 2));
        });
    }
}

/// Keeps its tasks for the model to poll. Its clock stands still.
struct Tasks(Instant, Mutex<Vec<BoxFuture>>);

impl Tasks {
    /// Polls each task once, and gives how many still run.
    fn poll(&self) -> usize {
        let mut tasks = std::mem::take(&mut *self.1.lock().unwrap());
        let mut cx = Context::from_waker(Waker::noop());
        tasks.retain_mut(|task| task.as_mut().poll(&mut cx).is_pending());
        let mut all = self.1.lock().unwrap();
        all.append(&mut tasks);
        all.len()
    }
}

impl Runtime for Tasks {
    fn now(&self) -> Instant {
        self.0
    }

    fn sleep_until(&self, _: Instant) -> BoxFuture {
        Box::pin(std::future::pending())
    }

    fn spawn(&self, task: BoxFuture) {
        self.1.lock().unwrap().push(task);
    }
}

#[test]
fn an_entry_stored_as_the_sweep_retires_is_left_with_one_sweep() {
    model(|| {
        let tasks = Arc::new(Tasks(Instant::now(), Mutex::default()));
        let builder = Dedup::builder().runtime(tasks.clone()).ttl(Duration::from_secs(1));
        let cache: Cache = builder.max_size(1).build().unwrap();
        cache.insert(0, 0);
        cache.invalidate(&0);
        let other = cache.clone();
        let inserting = thread::spawn(move || other.insert(0, 0));
        tasks.poll();
        inserting.join().unwrap();
        assert_eq!(tasks.poll(), 1);
        drop(cache);
        assert_eq!(tasks.poll(), 0);
    });
}
