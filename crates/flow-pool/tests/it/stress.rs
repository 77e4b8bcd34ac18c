//! Real threads, real timers.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread;

use flow_core::{Smol, Tokio};
use flow_pool::{CancelToken, Error, Pool, Retry, Runtime};
use flow_testkit::{Census, ms};
use futures_lite::{StreamExt, future, stream};

use crate::support::{Boxed, ok};

const THREADS: usize = 4;

/// Spawns `callers` on real tokio and then on real smol, and waits for them all.
fn on_both(callers: impl Fn(Arc<dyn Runtime>) -> Vec<Boxed<()>>) {
    let mut tokio = tokio::runtime::Builder::new_multi_thread();
    let tokio = tokio.worker_threads(THREADS).enable_time().build().unwrap();
    let tasks = callers(Arc::new(Tokio::from(tokio.handle().clone())));
    let tasks: Vec<_> = tasks.into_iter().map(|caller| tokio.spawn(caller)).collect();
    tasks.into_iter().for_each(|task| tokio.block_on(task).unwrap());

    let (executor, done) = (Arc::new(smol::Executor::new()), CancelToken::new());
    let tasks = callers(Arc::new(Smol::from(executor.clone())));
    let tasks: Vec<_> = tasks.into_iter().map(|caller| executor.spawn(caller)).collect();
    let threads = [(); THREADS].map(|()| {
        let (executor, done) = (executor.clone(), done.cancelled());
        thread::spawn(move || smol::block_on(executor.run(done)))
    });
    tasks.into_iter().for_each(future::block_on);
    done.cancel();
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

/// A task that is woken from another of the runtime's tasks, and often fails.
#[derive(Clone)]
struct Work {
    runtime: Arc<dyn Runtime>,
    running: Census,
    attempts: Arc<AtomicUsize>,
}

impl Work {
    fn new(runtime: Arc<dyn Runtime>) -> Self {
        Self { runtime, running: Census::new(), attempts: Arc::default() }
    }

    async fn attempt(self, n: usize) -> Result<usize, ()> {
        let _running = self.running.count(());
        let (reply, attempt) = (CancelToken::new(), self.attempts.fetch_add(1, SeqCst));
        let replied = reply.cancelled();
        self.runtime.spawn(Box::pin(async move { reply.cancel() }));
        replied.await;
        if attempt % 7 == 0 { Err(()) } else { Ok(n) }
    }

    /// Runs `0..count` through an entry point that `choice` picks.
    async fn run(self, pool: &Pool, choice: usize, count: usize) -> Result<Vec<usize>, Error<()>> {
        let attempt = move |n| self.clone().attempt(n);
        let closures = (0..count).map(|n| {
            let attempt = attempt.clone();
            move || attempt(n)
        });
        match choice % 4 {
            0 => pool.run(closures).await,
            1 => pool.run_spawned(closures).await,
            2 => stream::iter(closures).then(|task| pool.call(task)).try_collect().await,
            _ => {
                let results = pool.stream(stream::iter(0..count), &attempt);
                let mut values: Vec<_> = results.map(|(_, value)| value).try_collect().await?;
                values.sort_unstable();
                Ok(values)
            }
        }
    }
}

fn patient(runtime: Arc<dyn Runtime>, limit: usize) -> flow_pool::Builder {
    let retry = Retry::fixed(u32::MAX, ms(0));
    Pool::builder().runtime(runtime).limit(limit).timeout(ms(3_600_000)).retry(retry)
}

#[test]
fn mixed_callers_get_their_own_results_within_the_limit() {
    for limit in [1, 3, 70] {
        on_both(|runtime| {
            let pool = patient(runtime.clone(), limit).build().unwrap();
            let work = Work::new(runtime);
            let caller = |choice| -> Boxed<()> {
                let (pool, work) = (pool.clone(), work.clone());
                Box::pin(async move {
                    let values = work.clone().run(&pool, choice, 150).await;
                    assert_eq!(values, Ok((0..150).collect()));
                    pool.idle().await;
                    assert!(work.running.peak() <= limit);
                })
            };
            (0..8).map(caller).collect()
        });
    }
}

#[test]
fn callers_that_give_up_at_any_moment_leak_no_slot() {
    on_both(|runtime| {
        let (pool, work) = (patient(runtime.clone(), 3).build().unwrap(), Work::new(runtime));
        let caller = |choice: usize| -> Boxed<()> {
            let (pool, work) = (pool.clone(), work.clone());
            Box::pin(async move {
                for patience in 0..60 {
                    let give_up = async {
                        for _ in 0..patience % 20 {
                            future::yield_now().await;
                        }
                    };
                    let run = async { _ = work.clone().run(&pool, choice + patience, 9).await };
                    future::or(run, give_up).await;
                }
                // This hangs if a slot has leaked.
                pool.idle().await;
                assert!(work.running.peak() <= 3);
            })
        };
        (0..6).map(caller).collect()
    });
}

#[test]
fn a_cancellation_from_another_thread_reaches_every_caller() {
    for after in [0, 5, 50] {
        on_both(|runtime| {
            let token = CancelToken::new();
            let pool = patient(runtime.clone(), 3).cancel_token(token.clone()).build().unwrap();
            let work = Work::new(runtime);
            let caller = |choice| -> Boxed<()> {
                let (pool, work) = (pool.clone(), work.clone());
                Box::pin(async move {
                    assert_eq!(work.run(&pool, choice, usize::MAX).await, Err(Error::Cancelled));
                    pool.idle().await;
                })
            };
            let attempts = work.attempts.clone();
            let canceller: Boxed<()> = Box::pin(async move {
                while attempts.load(SeqCst) < after {
                    future::yield_now().await;
                }
                token.cancel();
            });
            (0..8).map(caller).chain([canceller]).collect()
        });
    }
}

#[test]
fn real_timers_end_hung_attempts_and_retry_delays() {
    on_both(|runtime| {
        let pool = Pool::builder().runtime(runtime).timeout(ms(2)).retry(Retry::fixed(1, ms(1)));
        let (pool, hang) = (pool.build().unwrap(), future::pending::<Result<(), ()>>);
        vec![Box::pin(async move {
            let is_timeout = |error| matches!(error, Error::TimedOut { attempts: 2, .. });
            assert!(pool.call(hang).await.is_err_and(is_timeout));
            assert!(pool.run([hang; 9]).await.is_err_and(is_timeout));
            assert!(pool.run_spawned([hang; 9]).await.is_err_and(is_timeout));
            pool.idle().await;
        })]
    });
}

#[test]
fn spawned_tasks_run_on_several_threads_at_once() {
    on_both(|runtime| {
        let pool = Pool::builder().runtime(runtime).build().unwrap();
        let both = Arc::new(Barrier::new(2));
        let meet = move || ok(both.wait().is_leader());
        vec![Box::pin(async move {
            let leaders = pool.run_spawned([meet.clone(), meet]).await.unwrap();
            assert_ne!(leaders[0], leaders[1]);
        })]
    });
}
