//! The high-water mark, and the line of producers behind it.

use flow_batch::Error;
use flow_testkit::{WakeProbe, ms};

use crate::support::{NEVER, Polled, Rig, Store, Subject, ledger, put};

/// Full, with the items 1 and 2 each in a stalled call.
async fn full(env: &flow_testkit::Env, store: Store) -> (Rig, Subject) {
    let rig = Rig::stalled(env);
    let batcher = rig.on(store).max_buffer(1).high_water_mark(2).build().unwrap();
    put(&batcher, [1, 2]);
    env.settle().await;
    (rig, batcher)
}

on_every_store! {
    async fn items_in_flight_count_against_the_mark(env, store) {
        let (rig, batcher) = full(&env, store).await;
        assert!(batcher.health().is_full);
        let rejected = batcher.try_enqueue(3).unwrap_err();
        assert!(rejected.is_full() && !rejected.is_closed() && !rejected.is_too_heavy());
        assert_eq!(rejected.into_inner(), 3);
        assert!(batcher.try_submit(3).unwrap_err().is_full());
        assert_eq!(ledger(batcher.metrics()), [0, 0, 0, 0, 2]);

        rig.answer(0, Err("down")).await;
        assert!(!batcher.health().is_full);
        batcher.try_enqueue(3).unwrap();
    }

    async fn blocked_producers_go_first_come_first_served(env, store) {
        let (rig, batcher) = full(&env, store).await;
        let mut line = Vec::from_iter((3..=6).map(|item| Polled::waiting(batcher.enqueue(item))));
        for call in 0..4 {
            rig.answer(call, Ok(())).await;
            assert!(batcher.try_enqueue(99).unwrap_err().is_full(), "a newcomer took the room");
            for later in line[call + 1..].iter_mut().rev() {
                later.probe.waker().wake();
                assert_eq!(later.output(), None);
            }
            assert_eq!(line[call].output(), Some(Ok(())));
            assert_eq!(batcher.health().held, 2);
        }
        rig.resume().await;
        assert_eq!(rig.batches().concat(), [1, 2, 3, 4, 5, 6]);
        assert_eq!(batcher.metrics().backpressured, 4);
    }

    async fn a_dropped_producer_writes_nothing_and_the_next_goes_on(env, store) {
        let (rig, batcher) = full(&env, store).await;
        let [first, mut second] = [3, 4].map(|item| Polled::waiting(batcher.enqueue(item)));
        first.cancel();
        rig.answer(0, Ok(())).await;
        assert_eq!(second.output(), Some(Ok(())));
        rig.resume().await;
        assert_eq!(rig.batches().concat(), [1, 2, 4]);
    }

    async fn a_producer_dropped_after_its_wake_passes_the_room_on(env, store) {
        let (rig, batcher) = full(&env, store).await;
        let [first, mut second] = [3, 4].map(|item| Polled::waiting(batcher.enqueue(item)));
        rig.answer(0, Ok(())).await;
        assert_eq!(second.output(), None);
        first.cancel();
        assert_eq!(second.output(), Some(Ok(())));
        rig.resume().await;
        assert_eq!(rig.batches().concat(), [1, 2, 4]);
    }

    async fn a_blocked_producer_is_woken_through_its_latest_waker(env, store) {
        let (rig, batcher) = full(&env, store).await;
        let (old, new) = (WakeProbe::new(), WakeProbe::new());
        let mut add = Box::pin(batcher.add(3));
        for call in [0, 2] {
            assert!(old.poll(&mut add).is_pending() && new.poll(&mut add).is_pending());
            assert_eq!(old.wakers_held(), 0);
            rig.answer(call, Ok(())).await;
            assert!(new.take_woken() && !old.take_woken());
        }
        assert_eq!(add.await, Ok(2));
    }

    async fn ready_waits_for_room_and_reserves_none(env, store) {
        let (rig, batcher) = full(&env, store).await;
        let mut waiters = [(); 3].map(|()| Polled::waiting(batcher.ready()));
        rig.answer(0, Ok(())).await;
        assert!(waiters.iter_mut().all(|ready| ready.output().is_some()));
        batcher.ready().await;
        batcher.try_enqueue(3).unwrap();
        assert_eq!(batcher.metrics().backpressured, 0);
    }

    async fn close_wakes_blocked_producers_and_hands_their_items_back(env, store) {
        let (rig, batcher) = full(&env, store).await;
        let mut served = Polled::waiting(batcher.enqueue(3));
        let mut submit = Polled::waiting(batcher.submit(4));
        let mut add = Polled::waiting(batcher.add(5));
        let mut ready = Polled::waiting(batcher.ready());
        rig.answer(0, Ok(())).await;

        let mut close = Polled::waiting(batcher.close());
        let rejected = served.output().unwrap().unwrap_err();
        assert!(rejected.is_closed());
        assert_eq!(rejected.into_inner(), 3);
        assert_eq!(submit.output().unwrap().unwrap_err().into_inner(), 4);
        assert_eq!(add.output(), Some(Err(Error::Closed)));
        assert_eq!(ready.output(), Some(()));
        rig.resume().await;
        assert_eq!(close.output(), Some(Ok(())));
        assert_eq!(ledger(batcher.metrics()), [2, 0, 0, 0, 0]);
    }

    async fn a_mark_below_the_batch_size_never_waits_for_the_window(env, store) {
        let rig = Rig::new(&env);
        let batcher = rig.on(store).high_water_mark(3).flush_age(NEVER).build().unwrap();
        for item in 0..30 {
            batcher.enqueue(item).await.unwrap();
        }
        env.settle().await;
        assert_eq!(rig.written.all(), Vec::from_iter(0..30));
        assert_eq!(rig.calls.len(), 10);
    }

    async fn many_producers_at_a_slow_sink_keep_their_order_and_the_mark(env, store) {
        let rig = Rig::stalled(&env);
        let builder = rig.on(store).max_buffer(7).max_concurrent_flushes(1);
        let batcher = builder.build().unwrap();
        for producer in 0..10 {
            let batcher = batcher.clone();
            env.spawn(async move {
                for step in 0..21 {
                    batcher.enqueue(producer * 100 + step).await.unwrap();
                }
            });
        }
        for call in 0..30 {
            env.advance(ms(1)).await;
            assert_eq!(batcher.health().held, (210 - 7 * call).min(14));
            rig.answer(call, Ok(())).await;
        }
        let mut written = rig.written.all();
        written.sort_by_key(|item| item / 100);
        assert!(written.len() == 210 && written.is_sorted());
    }
}
