//! Loops over calls that are always ready must let other tasks run.

use std::time::Duration;

use flow_batch::{Batch, Batcher, Overflow, Retry};
use flow_testkit::{Env, ms, on_every_runtime};
use futures_lite::future::poll_once;

use crate::support::{NEVER, Rig, put};

/// Far more calls than any loop should make in one turn.
const CALLS: u32 = 5000;

async fn assert_yields(env: &Env, mut call: impl AsyncFnMut(u32)) {
    for round in 0..3 {
        let sibling = env.spawn(async {});
        let mut items = round * CALLS..(round + 1) * CALLS;
        while !sibling.is_finished() {
            call(items.next().expect("the loop never yields")).await;
        }
    }
}

on_every_store! {
    async fn a_loop_over_enqueue_or_submit_yields(env, store) {
        let builder = Rig::new(&env).on(store).flush_age(NEVER);
        let batcher = builder.max_buffer(usize::MAX).high_water_mark(usize::MAX).build().unwrap();
        assert_yields(&env, async |item| batcher.enqueue(item).await.unwrap()).await;
        assert_yields(&env, async |item| drop(batcher.submit(item).await.unwrap())).await;
    }

    async fn a_loop_whose_items_are_shed_yields(env, store) {
        for how in [Overflow::DropNewest, Overflow::DropOldest] {
            let builder = Rig::stalled(&env).on(store).high_water_mark(1).overflow(how);
            let batcher = builder.build().unwrap();
            put(&batcher, [u32::MAX]);
            env.settle().await;
            assert_yields(&env, async |item| batcher.enqueue(item).await.unwrap()).await;
            assert_yields(&env, async |item| drop(batcher.add(item).await.unwrap_err())).await;
        }
    }

    async fn a_loop_whose_items_are_refused_yields(env, store) {
        let batcher = Rig::new(&env).on(store).build().unwrap();
        batcher.close().await.unwrap();
        assert_yields(&env, async |item| _ = batcher.enqueue(item).await.unwrap_err()).await;
        assert_yields(&env, async |item| drop(batcher.add(item).await.unwrap_err())).await;
    }

    async fn a_loop_over_ready_yields(env, store) {
        let batcher = Rig::new(&env).on(store).build().unwrap();
        assert_yields(&env, async |_| batcher.ready().await).await;
    }

    async fn a_loop_over_flush_yields(env, store) {
        let batcher = Rig::new(&env).on(store).build().unwrap();
        assert_yields(&env, async |_| batcher.flush().await.unwrap()).await;
    }

    async fn a_slow_loop_cannot_keep_a_due_batch_from_the_sink(env, store) {
        let rig = Rig::new(&env);
        let batcher = rig.on(store).build().unwrap();
        let clock = env.clone();
        let producer = env.spawn(async move {
            for item in 0..900 {
                batcher.enqueue(item).await.unwrap();
                clock.burn(ms(1));
            }
            batcher.health().max_buffer_age
        });
        let longest_wait = producer.await;
        assert!(longest_wait <= ms(100), "{longest_wait:?} in a window of 50 ms");
    }

    async fn a_sink_that_fails_at_once_does_not_hold_the_thread(env, store) {
        let rig = Rig::failing(&env, |batch| (batch.attempt() < CALLS).then_some("down"));
        let builder = rig.on(store).retry(Retry::fixed(u32::MAX, Duration::ZERO));
        let batcher = builder.max_buffer(1).build().unwrap();
        put(&batcher, [1]);
        while rig.calls.is_empty() {
            futures_lite::future::yield_now().await;
        }
        assert!(rig.calls.len() < 1000);
    }
}

on_every_runtime! {
    async fn a_producer_that_is_dropped_at_its_yield_ends_the_turn_all_the_same(env) {
        let batcher = Rig::new(&env).builder().build().unwrap();
        put(&batcher, 0..300);
        assert!(poll_once(batcher.enqueue(300)).await.is_none());
        assert!(poll_once(batcher.enqueue(301)).await.is_some());
    }

    async fn a_loop_of_merges_yields(env) {
        let batcher = Rig::new(&env).builder().last_write_wins(|_| ()).build().unwrap();
        assert_yields(&env, async |item| batcher.enqueue(item).await.unwrap()).await;
    }

    async fn try_enqueue_and_ready_get_a_heavy_item_in(env) {
        let builder = Rig::new(&env).builder().weigher(|item: &u32| *item as usize);
        let batcher = builder.max_held_weight(100).flush_age(NEVER).build().unwrap();
        put(&batcher, [60]);
        let mut tries = 0..CALLS;
        while batcher.try_enqueue(50).is_err() {
            tries.next().expect("the loop spins, and nothing makes room");
            batcher.ready().await;
        }
    }

    async fn calls_joined_in_one_task_keep_their_order_through_the_yields(env) {
        let rig = Rig::new(&env);
        let batcher = rig.builder().max_buffer(100).max_concurrent_flushes(1).build().unwrap();
        for first in (0..3000).step_by(3) {
            let [a, b, c] = [0, 1, 2].map(|step| batcher.enqueue(first + step));
            futures_lite::future::try_zip(a, futures_lite::future::try_zip(b, c)).await.unwrap();
        }
        batcher.close().await.unwrap();
        assert_eq!(rig.written.all(), Vec::from_iter(0..3000));
    }
}

#[test]
fn a_retry_delay_that_is_over_at_once_does_not_hold_the_thread() {
    // It takes a real clock to pass between two readings.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async {
        let retry = Retry::fixed(CALLS, Duration::from_nanos(1));
        let sink = |_: Batch<u32>| async { Err::<(), _>("down") };
        let batcher = Batcher::builder(sink).max_buffer(1).retry(retry).build().unwrap();
        put(&batcher, [1]);
        while batcher.metrics().retries == 0 {
            tokio::task::yield_now().await;
        }
        assert_eq!(batcher.metrics().pending, 1);
    });
}
