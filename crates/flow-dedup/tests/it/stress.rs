//! Real threads, on real tokio and real smol.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use flow_core::{Smol, Tokio};
use flow_dedup::{BoxFuture, Dedup, DedupFn, Eviction, Runtime};
use flow_testkit::{Census, ms};
use futures_lite::future::{block_on, poll_once, yield_now};

const THREADS: usize = 4;
const TASKS: u64 = 8;
const ROUNDS: u64 = 2000;

type Host = Arc<dyn Runtime>;

fn on_both_runtimes(test: impl Fn(Host)) {
    let mut tokio = tokio::runtime::Builder::new_multi_thread();
    let tokio = tokio.worker_threads(THREADS).enable_time().build().unwrap();
    test(Arc::new(Tokio::from(tokio.handle().clone())));

    let executor = Arc::new(smol::Executor::new());
    std::thread::scope(|scope| {
        let (_stop, stopped) = smol::channel::bounded::<()>(1);
        for _ in 0..THREADS {
            let (executor, stopped) = (&executor, stopped.clone());
            scope.spawn(move || smol::block_on(executor.run(stopped.recv())));
        }
        test(Arc::new(Smol::from(executor.clone())));
    });
}

/// Runs `TASKS` tasks to their end, each with a seeded generator.
fn run_tasks(host: &Host, task: impl Fn(fastrand::Rng) -> BoxFuture) {
    let (done, finished) = std::sync::mpsc::channel();
    for seed in 0..TASKS {
        let (task, done) = (task(fastrand::Rng::with_seed(seed)), done.clone());
        host.spawn(Box::pin(async move {
            task.await;
            done.send(()).unwrap();
        }));
    }
    drop(done);
    assert_eq!(finished.iter().count() as u64, TASKS, "a task panicked");
}

#[test]
fn a_key_has_one_load_at_a_time_while_its_callers_are_dropped() {
    on_both_runtimes(|host| {
        let cache: Dedup<u64, u64, ()> = Dedup::builder().cache(false).build().unwrap();
        let loads = Census::new();
        run_tasks(&host, |mut random| {
            let (cache, loads) = (cache.clone(), loads.clone());
            Box::pin(async move {
                for _ in 0..ROUNDS {
                    let call = cache.call(&1, || async {
                        let _loading = loads.count(());
                        yield_now().await;
                        Ok(7)
                    });
                    let outcome =
                        if random.bool() { poll_once(call).await } else { Some(call.await) };
                    assert!(outcome.is_none_or(|outcome| outcome == Ok(7)));
                }
            })
        });
        assert_eq!((loads.peak(), cache.stats().in_flight), (1, 0));
    });
}

#[test]
fn no_call_sees_a_value_from_before_an_invalidation_that_preceded_it() {
    on_both_runtimes(|host| {
        let [source, invalidated] = [(); 2].map(|()| Arc::new(AtomicU64::new(0)));
        let read = |source: Arc<AtomicU64>, _: u64| async move {
            // On the heap, so that a sanitizer sees a read that races with a free.
            let version = Box::new(source.load(SeqCst));
            yield_now().await;
            Ok(version)
        };
        let builder = Dedup::builder().runtime(host.clone()).ttl(ms(2)).refresh_after(ms(1) / 20);
        let fetch: DedupFn<_, _, _, ()> = builder.wrap_with(source.clone(), read).unwrap();
        run_tasks(&host, |mut random| {
            let (fetch, source, invalidated) = (fetch.clone(), source.clone(), invalidated.clone());
            Box::pin(async move {
                for _ in 0..5 * ROUNDS {
                    if random.u8(..100) > 0 {
                        let oldest_allowed = invalidated.load(SeqCst);
                        assert!(*fetch.call(1).await.unwrap() >= oldest_allowed);
                        continue;
                    }
                    let written = source.fetch_add(1, SeqCst) + 1;
                    match random.u8(..3) {
                        0 => fetch.dedup().invalidate(&1),
                        1 => fetch.clear_cache(),
                        _ => _ = fetch.force(1).await,
                    }
                    invalidated.fetch_max(written, SeqCst);
                }
            })
        });
        fetch.dedup().assert_invariants();
    });
}

#[test]
fn the_bound_and_the_counters_hold_across_shards() {
    const SIZE: usize = 1100;
    for eviction in [Eviction::Fifo, Eviction::Frequency] {
        on_both_runtimes(|host| {
            let values = Census::new();
            let cache =
                Dedup::<_, _, ()>::builder().max_size(SIZE).eviction(eviction).build().unwrap();
            run_tasks(&host, |mut random| {
                let (cache, values) = (cache.clone(), values.clone());
                Box::pin(async move {
                    for key in (0..ROUNDS).map(|_| random.usize(..SIZE + 50)) {
                        let loaded = cache.call(&key, || async { Ok(values.count(key)) }).await;
                        assert_eq!(*loaded.unwrap(), key);
                        assert!(cache.len() <= SIZE);
                    }
                })
            });
            cache.assert_invariants();
            let stats = cache.stats();
            assert_eq!(stats.hits + stats.misses + stats.joined, TASKS * ROUNDS);
            assert_eq!((stats.misses - stats.evicted, values.alive()), (SIZE as u64, SIZE));
        });
    }
}

#[test]
fn readers_never_see_half_of_a_write() {
    let cache: Dedup<u64, Vec<u64>, ()> = Dedup::builder().max_size(4).build().unwrap();
    std::thread::scope(|scope| {
        for thread in 0..TASKS {
            let cache = &cache;
            scope.spawn(move || {
                for round in 0..10 * ROUNDS {
                    if round % 200 == thread {
                        cache.insert(0, vec![round; 64]);
                    }
                    let value = block_on(cache.call(&0, || async { Ok(vec![0; 64]) })).unwrap();
                    assert!(value.len() == 64 && value.iter().all(|&word| word == value[0]));
                }
            });
        }
    });
    let stats = cache.stats();
    assert_eq!(stats.hits + stats.misses + stats.joined, TASKS * 10 * ROUNDS);
}
