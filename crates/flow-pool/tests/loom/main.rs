//! The pool's own races, on the shipped code. Loom fails a model in which a thread waits for ever.

#![cfg(loom)]

use std::future::{pending, ready};
use std::time::Instant;

use flow_pool::{BoxFuture, CancelToken, Error, Pool, Runtime};
use futures_lite::future::poll_once;
use futures_lite::{StreamExt, stream};
use loom::future::block_on;
use loom::sync::Arc;
use loom::thread;

fn model(scenario: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.check(scenario);
}

struct ThreadPerTask;

impl Runtime for ThreadPerTask {
    fn now(&self) -> Instant {
        unreachable!("no model has a timer")
    }

    fn sleep_until(&self, _: Instant) -> BoxFuture {
        unreachable!("no model has a timer")
    }

    fn spawn(&self, task: BoxFuture) {
        thread::spawn(|| block_on(task));
    }
}

fn pool(limit: usize) -> Pool {
    Pool::builder().limit(limit).runtime(ThreadPerTask).build().unwrap()
}

/// Loom fails a model that leaks the `Arc` in one of these, or the value that it gives.
fn task(result: Result<u8, ()>) -> impl FnMut() -> std::future::Ready<Result<Arc<u8>, ()>> {
    let result = result.map(Arc::new);
    move || ready(result.clone())
}

#[test]
fn a_cancellation_reaches_a_run_and_a_call_wherever_they_are() {
    model(|| {
        let token = CancelToken::new();
        let pool = Pool::builder().limit(1).cancel_token(token.clone()).build().unwrap();
        let hang = pending::<Result<(), ()>>;
        let (call, run) = (pool.call(hang), pool.run([hang; 2]));
        let call = thread::spawn(|| block_on(call));
        thread::spawn(move || token.cancel());
        assert_eq!(block_on(run), Err(Error::Cancelled));
        assert_eq!((call.join().unwrap(), pool.running()), (Err(Error::Cancelled), 0));
    });
}

#[test]
fn a_stream_and_its_consumer_share_one_slot_with_a_call() {
    model(|| {
        let pool = pool(1);
        let call = pool.call(task(Ok(9)));
        let call = thread::spawn(|| block_on(call).unwrap());
        let mut results = pool.stream(stream::iter([1, 2]), |n| task(Ok(n))());
        while let Some((_, result)) = block_on(results.next()) {
            block_on(pool.call(task(Ok(*result.unwrap())))).unwrap();
        }
        assert_eq!((*call.join().unwrap(), pool.running()), (9, 0));
    });
}

#[test]
fn idle_outlasts_a_run_and_a_call_that_end_on_other_threads() {
    model(|| {
        let (pool, hang) = (pool(2), pending::<Result<(), ()>>);
        let (mut run, mut call) = (pool.run([hang]), pool.call(hang));
        assert!(block_on(poll_once(&mut run)).is_none());
        assert!(block_on(poll_once(&mut call)).is_none());
        thread::spawn(|| drop(run));
        thread::spawn(|| drop(call));
        block_on(pool.idle());
        assert_eq!(pool.running(), 0);
    });
}

#[test]
fn a_worker_gets_each_task_and_leaves_after_the_last() {
    model(|| {
        let pool = pool(1);
        let values = block_on(pool.run_spawned([task(Ok(1)), task(Ok(2))])).unwrap();
        assert_eq!((*values[0], *values[1], pool.running()), (1, 2, 0));
    });
}

#[test]
fn a_failure_on_one_worker_ends_the_run_and_leaks_no_slot() {
    model(|| {
        let pool = pool(2);
        let outcome = block_on(pool.run_spawned([task(Err(())), task(Ok(2))]));
        assert_eq!(outcome.err(), Some(Error::Failed { index: 0, attempts: 1, error: () }));
        block_on(pool.idle());
    });
}

#[test]
fn a_spawned_run_that_is_dropped_leaks_no_slot_task_or_value() {
    model(|| {
        let pool = pool(1);
        let mut run = pool.run_spawned([task(Ok(1)), task(Ok(2)), task(Ok(3))]);
        block_on(poll_once(&mut run));
        block_on(poll_once(&mut run));
        drop(run);
        block_on(pool.idle());
    });
}
