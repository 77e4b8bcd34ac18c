//! Signals, and runtimes that stop.

use std::assert_matches;
use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Instant;

use flow_batch::{Batch, Batcher, BoxFuture, Error, Reason, Runtime, ShutdownError, Signal};
use flow_core::{Smol, Tokio};
use flow_testkit::{Log, ms, on_every_runtime};

use crate::support::{Fault, NEVER, Polled, Rig, Store, Subject, ledger, put};

const BOTH: [Signal; 2] = [Signal::Terminate, Signal::Interrupt];

fn unwritten(answer: Result<(), ShutdownError>) -> u64 {
    match answer {
        Ok(()) => 0,
        Err(ShutdownError::Unwritten(unwritten)) => unwritten.count(),
        Err(error) => panic!("{error}"),
    }
}

on_every_runtime! {
    async fn a_signal_drains_and_then_resolves(env) {
        for signal in BOTH {
            let rig = Rig::stalled(&env);
            let batcher = rig.builder().flush_age(NEVER).build().unwrap();
            let mut shutdown = Polled::waiting(batcher.close_on_signals(BOTH, ms(100)));
            put(&batcher, [1]);
            env.advance(ms(1000)).await;
            assert!(shutdown.output().is_none() && !batcher.health().is_closed);

            env.raise(signal);
            assert!(shutdown.output().is_none() && batcher.health().is_closed);
            rig.resume().await;
            assert_eq!((shutdown.output().map(unwritten), rig.written.all()), (Some(0), vec![1]));
        }
    }

    async fn it_listens_from_the_call_and_its_deadline_runs_from_the_signal(env) {
        let batcher = Rig::stalled(&env).builder().build().unwrap();
        put(&batcher, [1]);
        let shutdown = batcher.close_on_signals([Signal::Terminate; 2], ms(100));
        env.advance(ms(500)).await;
        env.raise(Signal::Terminate);
        assert_eq!((unwritten(shutdown.await), env.elapsed()), (1, ms(600)));
    }

    async fn a_second_signal_ends_the_drain_as_the_deadline_would(env) {
        for second in BOTH {
            let rig = Rig::stalled(&env);
            let batcher = rig.builder().max_buffer(1).max_concurrent_flushes(1).build().unwrap();
            put(&batcher, [1, 2]);
            let shutdown = batcher.close_on_signals(BOTH, NEVER);
            env.raise(Signal::Terminate);
            let (answer, ()) = futures_lite::future::zip(shutdown, async {
                env.advance(ms(10)).await;
                env.raise(second);
            })
            .await;
            assert_eq!(unwritten(answer), 2);
            assert_eq!(rig.dead.all(), [(vec![1], Error::InDoubt), (vec![2], Error::Closed)]);
        }
    }

    async fn other_signals_and_a_dropped_listener_leave_the_batcher_open(env) {
        let batcher = Rig::new(&env).builder().build().unwrap();
        let mut shutdown = Polled::waiting(batcher.close_on_signals([Signal::Terminate], NEVER));
        env.raise(Signal::Interrupt);
        assert!(shutdown.output().is_none());
        shutdown.cancel();
        env.raise(Signal::Terminate);
        assert_eq!(batcher.add(1).await, Ok(0));
    }

    async fn the_listener_resolves_when_the_batcher_closes_in_another_way(env) {
        let batcher = Rig::failing(&env, |_| Some("down")).builder().build().unwrap();
        let mut shutdown = Polled::waiting(batcher.close_on_signals(BOTH, NEVER));
        put(&batcher, [1]);
        batcher.close().await.unwrap_err();
        assert_eq!(shutdown.output().map(unwritten), Some(1));
    }

    async fn signals_that_cannot_be_heard_are_an_error_and_close_nothing(env) {
        struct Deaf<R>(R);

        impl<R: Runtime> Runtime for Deaf<R> {
            fn now(&self) -> Instant {
                self.0.now()
            }

            fn sleep_until(&self, deadline: Instant) -> BoxFuture {
                self.0.sleep_until(deadline)
            }

            fn spawn(&self, task: BoxFuture) {
                self.0.spawn(task);
            }
        }

        let batcher = Rig::new(&env).builder().runtime(Deaf(env.runtime())).build().unwrap();
        for signals in [&BOTH[..], &[]] {
            let answer = batcher.close_on_signals(signals.iter().copied(), NEVER).await;
            assert_matches!(answer, Err(ShutdownError::Listen(_)));
        }
        assert_eq!(batcher.add(1).await, Ok(0));
    }
}

/// Has an item in flight, one buffered and a producer blocked when the runtime stops.
async fn assert_all_are_answered(batcher: &Subject, run_and_stop: impl Future<Output = ()>) {
    let mut adds = [1, 2, 3].map(|item| Polled::waiting(batcher.add(item)));
    let mut flush = Polled::waiting(batcher.flush());
    run_and_stop.await;

    let errors = adds.each_mut().map(|add| add.output().unwrap().unwrap_err());
    assert_eq!(errors, [Error::InDoubt, Error::Closed, Error::Closed]);
    let unwritten = flush.output().unwrap().unwrap_err();
    assert_eq!(unwritten.count_of(Reason::InDoubt), 1);
    assert_eq!(batcher.add(4).await, Err(Error::Closed));
    assert_eq!(batcher.close().await, Err(unwritten));
    assert_eq!(ledger(batcher.metrics()), [0, 0, 0, 2, 0]);
}

on_every_store! {
    async fn a_stopped_runtime_answers_every_waiter_and_every_later_add(env, store) {
        let rig = Rig::stalled(&env);
        let batcher = rig.on(store).max_buffer(1).max_concurrent_flushes(1).build().unwrap();
        env.settle().await;
        let run_and_stop = async {
            env.settle().await;
            env.stop_runtime().await;
        };
        assert_all_are_answered(&batcher, run_and_stop).await;
        assert_eq!(rig.dead.all(), [(vec![1], Error::InDoubt), (vec![2], Error::Closed)]);
        assert_eq!((env.tasks(), env.timers()), (0, 0));
    }

    async fn a_runtime_that_stops_within_the_window_hands_the_items_back(env, store) {
        let rig = Rig::new(&env);
        let batcher = rig.on(store).build().unwrap();
        put(&batcher, [1, 2]);
        env.stop_runtime().await;
        assert_eq!(rig.dead.all(), [(vec![1, 2], Error::Closed)]);
    }

    async fn a_batcher_built_on_a_stopped_runtime_is_closed(env, store) {
        env.stop_runtime().await;
        let batcher = Rig::new(&env).on(store).build().unwrap();
        assert!(batcher.enqueue(1).await.unwrap_err().is_closed());
        assert_eq!(batcher.close().await, Ok(()));
    }
}

/// Its sink never returns. The log has an entry for each call.
fn stuck_on(runtime: impl Runtime, store: Store) -> (Subject, Log<()>) {
    let calls = Log::new();
    let builder = Batcher::builder_with(calls.clone(), |calls, _: Batch<u32>| async move {
        calls.push(());
        std::future::pending::<Result<usize, Fault>>().await
    });
    let builder = store.select(builder).max_buffer(1).max_concurrent_flushes(1);
    (builder.timeout(ms(3_600_000)).runtime(runtime).build().unwrap(), calls)
}

#[test]
fn dropping_a_tokio_runtime_answers_everyone() {
    use tokio::runtime::Builder;

    for (store, mut builder) in Store::ALL.into_iter().flat_map(|store| {
        [Builder::new_current_thread(), Builder::new_multi_thread()].map(|kind| (store, kind))
    }) {
        let runtime = builder.enable_time().build().unwrap();
        let (batcher, calls) = stuck_on(Tokio::from(runtime.handle().clone()), store);
        let run_and_drop = async move {
            while calls.is_empty() {
                runtime.block_on(tokio::task::yield_now());
            }
        };
        smol::block_on(assert_all_are_answered(&batcher, run_and_drop));
    }
}

#[test]
fn dropping_a_smol_executor_answers_everyone() {
    for store in Store::ALL {
        let executor = Arc::new(smol::Executor::new());
        let (batcher, _) = stuck_on(Smol::from(executor.clone()), store);
        let run_and_drop = async move { while executor.try_tick() {} };
        smol::block_on(assert_all_are_answered(&batcher, run_and_drop));
    }
}

/// Keeps its tasks for the test to poll and to drop.
struct ByHand(Log<BoxFuture>);

impl Runtime for ByHand {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn sleep_until(&self, _: Instant) -> BoxFuture {
        Box::pin(std::future::pending())
    }

    fn spawn(&self, task: BoxFuture) {
        self.0.push(task);
    }
}

#[test]
fn close_reports_a_batch_in_doubt_whichever_task_the_runtime_drops_first() {
    for (store, first) in Store::ALL.into_iter().flat_map(|store| [(store, 0), (store, 1)]) {
        let spawned = Log::new();
        let (batcher, calls) = stuck_on(ByHand(spawned.clone()), store);
        put(&batcher, [1]);
        let mut tasks = Vec::from_iter(spawned.take().into_iter().map(Polled::waiting));
        assert_eq!(calls.len(), 1);
        tasks.rotate_left(first);
        drop(tasks);
        let unwritten = smol::block_on(batcher.close()).expect_err("an item was lost");
        assert_eq!(unwritten.count_of(Reason::InDoubt), 1);
    }
}

#[test]
fn a_thread_local_may_enqueue_as_its_thread_ends() {
    struct Farewell(Batcher<u32, (), Fault>);
    impl Drop for Farewell {
        fn drop(&mut self) {
            // A panic here would abort the process.
            _ = flow_core::internal::catch(|| self.0.try_enqueue(2));
        }
    }
    thread_local!(static LOCAL: OnceCell<Farewell> = const { OnceCell::new() });

    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let builder = Batcher::builder(|_: Batch<u32>| async { Ok(()) }).max_buffer(1);
    let batcher = builder.runtime(Tokio::from(runtime.handle().clone())).build().unwrap();
    let producer = batcher.clone();
    // Tokio's thread-local is made after ours, and so is gone before it.
    let work = || LOCAL.with(|local| local.get_or_init(|| Farewell(producer)).0.try_enqueue(1));
    std::thread::spawn(work).join().unwrap().unwrap();
    runtime.block_on(batcher.close()).unwrap();
    assert_eq!(batcher.metrics().written, 2);
}
