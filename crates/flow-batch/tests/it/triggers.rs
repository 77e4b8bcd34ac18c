//! When a batch is due, and what it holds.

use std::time::Duration;

use flow_testkit::ms;

use crate::support::{NEVER, Rig, ledger, outcomes, put};

on_every_store! {
    async fn the_default_window_is_50_ms_from_the_oldest_item(env, store) {
        let rig = Rig::new(&env);
        let batcher = rig.on(store).build().unwrap();
        env.advance(ms(7)).await;
        put(&batcher, [1]);
        env.advance(ms(49)).await;
        assert!(rig.calls.is_empty());
        assert_eq!(batcher.add(2).await, Ok(0));
        assert_eq!(batcher.add(3).await, Ok(1));
        assert_eq!(rig.batches(), [vec![1, 2], vec![3]]);
        assert_eq!(rig.times(), [57, 107]);
    }

    async fn a_full_batch_goes_at_once(env, store) {
        for size in [1, 2, 7, 8, 9, 100, 257] {
            let rig = Rig::new(&env);
            let batcher = rig.on(store).max_buffer(size as usize).flush_age(NEVER).build().unwrap();
            for first in [0, size, 2 * size] {
                put(&batcher, first..first + size - 1);
                env.settle().await;
                assert!(rig.calls.is_empty());
                put(&batcher, [first + size - 1]);
                env.settle().await;
                assert_eq!(rig.batches(), [Vec::from_iter(first..first + size)]);
                rig.calls.take();
            }
        }
    }

    async fn the_rest_of_a_full_batch_has_a_window_of_its_own(env, store) {
        let rig = Rig::new(&env);
        let batcher = rig.on(store).max_buffer(2).build().unwrap();
        put(&batcher, [1]);
        env.advance(ms(30)).await;
        assert_eq!(outcomes(put(&batcher, [2, 3])).await, [Ok(0), Ok(1)]);
        assert_eq!(rig.times(), [30, 80]);
    }

    async fn reaching_the_mark_makes_a_batch_due(env, store) {
        let rig = Rig::stalled(&env);
        let builder = rig.on(store).max_buffer(4).high_water_mark(6);
        let batcher = builder.flush_age(NEVER).build().unwrap();
        put(&batcher, 1..=5);
        env.settle().await;
        assert_eq!(rig.batches(), [[1, 2, 3, 4]]);
        put(&batcher, [6]);
        env.settle().await;
        assert_eq!(rig.batches()[1..], [[5, 6]]);
    }

    async fn a_due_batch_keeps_filling_while_every_slot_is_busy(env, store) {
        let rig = Rig::stalled(&env);
        let batcher = rig.on(store).max_concurrent_flushes(1).build().unwrap();
        for item in 1..=4 {
            put(&batcher, [item]);
            env.advance(ms(100)).await;
        }
        rig.answer(0, Ok(())).await;
        assert_eq!(rig.batches(), [vec![1], vec![2, 3, 4]]);
    }

    async fn with_a_zero_age_a_synchronous_burst_is_one_batch(env, store) {
        let rig = Rig::new(&env);
        let batcher = rig.on(store).flush_age(Duration::ZERO).build().unwrap();
        outcomes(put(&batcher, 0..900)).await;
        assert_eq!(rig.batches(), [Vec::from_iter(0..900)]);
        assert_eq!((env.elapsed(), env.timers_made()), (Duration::ZERO, 0));
    }

    async fn with_a_zero_age_callers_who_await_share_their_batches(env, store) {
        let rig = Rig::new(&env);
        let batcher = rig.on(store).flush_age(Duration::ZERO).build().unwrap();
        let callers = Vec::from_iter((0..20).map(|caller| {
            let batcher = batcher.clone();
            env.spawn(async move {
                for round in 0..10 {
                    batcher.add(round * 20 + caller).await.unwrap();
                }
            })
        }));
        for caller in callers {
            caller.await;
        }
        assert_eq!(rig.written.len(), 200);
        assert!(rig.calls.len() <= 20, "{:?}", rig.batches());
    }

    async fn by_default_five_batches_of_1000_fly_and_10_000_items_are_held(env, store) {
        let rig = Rig::stalled(&env);
        let batcher = rig.on(store).build().unwrap();
        put(&batcher, 0..10_000);
        assert!(batcher.try_enqueue(10_000).unwrap_err().is_full());
        env.advance(ms(1000)).await;
        assert_eq!(rig.calls.len(), 5);
        rig.answer(3, Ok(())).await;
        assert_eq!(rig.calls.len(), 6);

        rig.resume().await;
        batcher.close().await.unwrap();
        assert!(rig.batches().iter().all(|batch| batch.len() == 1000));
        assert_eq!(rig.batches().concat(), Vec::from_iter(0..10_000));
        assert_eq!(ledger(batcher.metrics()), [10_000, 0, 0, 0, 0]);
        assert_eq!(batcher.metrics().flushes, 10);
    }

    async fn batches_settle_in_any_order(env, store) {
        let rig = Rig::stalled(&env);
        let batcher = rig.on(store).max_buffer(1).build().unwrap();
        let mut receipts = put(&batcher, [1, 2]);
        rig.answer(1, Ok(())).await;
        assert_eq!(receipts.pop().unwrap().await, Ok(1));
        assert_eq!(ledger(batcher.metrics()), [1, 0, 0, 0, 1]);
    }

    async fn health_follows_an_item_through_buffer_flight_and_retry(env, store) {
        let rig = Rig::stalled(&env);
        let batcher = rig.on(store).retry(flow_batch::Retry::fixed(1, ms(100))).build().unwrap();
        let seen = || {
            let health = batcher.health();
            let ages = [health.oldest_pending_age, health.max_buffer_age];
            (health.buffered, health.held, health.active_flushes, ages.map(|age| age.as_millis()))
        };
        env.advance(ms(5)).await;
        assert_eq!(batcher.health(), Default::default());
        put(&batcher, [1, 2]);
        env.advance(ms(20)).await;
        assert_eq!(seen(), (2, 2, 0, [20, 20]));
        env.advance(ms(30)).await;
        env.advance(ms(30)).await;
        assert_eq!(seen(), (0, 2, 1, [80, 50]));
        rig.answer(0, Err("busy")).await;
        env.advance(ms(90)).await;
        put(&batcher, [3]);
        assert_eq!(seen(), (1, 3, 1, [170, 50]));
        env.advance(ms(10)).await;
        rig.answer(1, Ok(())).await;
        assert_eq!(seen(), (1, 1, 0, [10, 50]));
        assert_eq!(batcher.metrics().max_buffer_age, ms(50));
    }

    async fn an_idle_batcher_holds_no_timer(env, store) {
        let rig = Rig::new(&env);
        let batcher = rig.on(store).max_buffer(2).timeout(ms(500)).build().unwrap();
        env.advance(ms(1000)).await;
        assert_eq!(env.timers_made(), 0);
        put(&batcher, [1]);
        env.settle().await;
        batcher.add(2).await.unwrap();
        env.settle().await;
        assert_eq!((env.timers(), env.tasks()), (0, 1));
        let made = env.timers_made();
        env.advance(ms(10_000)).await;
        assert_eq!(env.timers_made(), made);
    }
}
