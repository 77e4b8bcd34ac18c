use allocation_counter::{AllocationInfo, measure};
use flow_pool::{CancelToken, Pool, Retry};
use flow_testkit::{WakeProbe, ms};
use futures_lite::{StreamExt, future, stream};

use crate::support::*;

async fn yield_once(n: usize) -> Result<usize, ()> {
    tokio::task::yield_now().await;
    Ok(n)
}

/// Counts all that `work` allocates the second time, on a runtime with no other thread.
fn allocations(limit: usize, work: impl AsyncFn(&Pool)) -> AllocationInfo {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _entered = runtime.enter();
    let builder = Pool::builder().limit(limit).timeout(ms(3_600_000));
    let pool = builder.retry(Retry::fixed(2, ms(1))).cancel_token(CancelToken::new()).build();
    let pool = pool.unwrap();
    runtime.block_on(work(&pool));
    measure(|| runtime.block_on(work(&pool)))
}

fn assert_none_per_task(name: &str, run: impl AsyncFn(&Pool, usize)) {
    for limit in [1, 5, 200] {
        let count = |tasks| allocations(limit, async |pool| run(pool, tasks).await).count_total;
        assert_eq!(count(1_000), count(10_000), "{name} at a limit of {limit}");
    }
}

#[test]
fn nothing_is_allocated_per_task() {
    assert_none_per_task("ready", async |pool, n| _ = pool.map(0..n, ok).await.unwrap());
    assert_none_per_task("map", async |pool, n| _ = pool.map(0..n, yield_once).await.unwrap());
    assert_none_per_task("run", async |pool, n| {
        pool.run((0..n).map(|n| move || yield_once(n))).await.unwrap();
    });
    assert_none_per_task("run_once", async |pool, n| {
        pool.run_once((0..n).map(yield_once)).await.unwrap();
    });
    assert_none_per_task("run_spawned", async |pool, n| {
        pool.run_spawned((0..n).map(|n| move || yield_once(n))).await.unwrap();
    });
    assert_none_per_task("stream", async |pool, n| {
        assert_eq!(pool.stream(stream::iter(0..n), yield_once).count().await, n);
    });
}

#[test]
fn runs_that_share_a_pool_allocate_nothing_per_task() {
    let count = |n| {
        let runs = async |pool: &Pool| {
            let run = || pool.map(0..n, yield_once);
            tokio::try_join!(run(), run(), run(), run()).unwrap();
        };
        allocations(8, runs).count_total
    };
    assert_eq!(count(1_000), count(10_000));
}

#[test]
fn a_call_allocates_nothing_unless_it_sets_a_timer() {
    assert_eq!(allocations(1, async |pool| _ = pool.call(|| ok(1)).await).count_total, 0);
    let waits = || async {
        future::yield_now().await;
        ok(()).await
    };
    assert_eq!(allocations(1, async |pool| _ = pool.call(waits).await).count_total, 1);
}

#[test]
fn no_limit_allocates_little_for_three_tasks() {
    // `filter` hides the length, so the pool cannot size anything by it.
    let input = || (0..usize::MAX).take_while(|&n| n < 3).filter(|_| true);
    let map = allocations(usize::MAX, async |pool| _ = pool.map(input(), yield_once).await);
    let spawned = allocations(usize::MAX, async |pool| {
        pool.run_spawned(input().map(|n| move || yield_once(n))).await.unwrap();
    });
    assert!(map.bytes_max.max(spawned.bytes_max) < 8192, "{map:?} {spawned:?}");
}

#[test]
fn room_for_large_futures_follows_how_many_run_at_once() {
    const SIZE: u64 = 20_000;
    let large = async |n| {
        let buffer = [0u8; SIZE as usize];
        yield_once(n).await?;
        Ok::<_, ()>(std::hint::black_box(&buffer).len())
    };
    for (limit, tasks, room) in [(5, 100, 5), (usize::MAX, 1, 1), (usize::MAX, 3, 4)] {
        let input = || (0..).take_while(|&n| n < tasks);
        let used = allocations(limit, async |pool| _ = pool.run_once(input().map(large)).await);
        assert_eq!(used.bytes_max / SIZE, room, "{tasks} tasks at a limit of {limit}");
    }
}

#[test]
fn a_streams_memory_follows_the_limit_even_behind_a_stuck_task() {
    let peak = |items| {
        let task = async |n| if n == 0 { future::pending().await } else { yield_once(n).await };
        let read = async |pool: &Pool| _ = pool.stream(stream::iter(0..), task).nth(items).await;
        allocations(8, read).bytes_max
    };
    assert_eq!(peak(100), peak(10_000));
}

#[test]
fn an_idle_pool_is_small_even_after_a_burst_of_waiters() {
    let mut pool = None;
    let held = measure(|| {
        let pool = pool.insert(Pool::builder().limit(1).build().unwrap());
        let call = |_| pool.call(future::pending::<Result<(), ()>>);
        let (mut calls, probe) = ((0..10_000).map(call).collect::<Vec<_>>(), WakeProbe::new());
        assert!(calls.iter_mut().all(|call| probe.poll(call).is_pending()));
    });
    assert!(held.bytes_current < 4096, "{held:?}");
}
