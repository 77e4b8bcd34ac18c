//! The two overflow strategies that lose items.

use flow_batch::{Error, Overflow, Reason};
use flow_testkit::on_every_runtime;

use crate::support::{Polled, Rig, Store, Subject, ledger, outcomes, put};

/// Has the item 0 in a stalled call, and room for three more.
async fn behind_a_stall(env: &flow_testkit::Env, store: Store, how: Overflow) -> (Rig, Subject) {
    let rig = Rig::stalled(env);
    let builder = rig.on(store).max_concurrent_flushes(1).high_water_mark(4);
    let batcher = builder.overflow(how).build().unwrap();
    put(&batcher, [0]);
    env.advance(flow_testkit::ms(50)).await;
    (rig, batcher)
}

on_every_store! {
    async fn drop_newest_sheds_the_newcomer(env, store) {
        let (rig, batcher) = behind_a_stall(&env, store, Overflow::DropNewest).await;
        put(&batcher, 1..=3);
        assert_eq!(batcher.add(4).await, Err(Error::Dropped));
        assert_eq!(batcher.submit(5).await.unwrap().await, Err(Error::Dropped));
        assert_eq!(batcher.enqueue(6).await, Ok(()));
        assert_eq!(batcher.try_enqueue(7), Ok(()));
        assert_eq!(batcher.enqueue_blocking(8), Ok(()));
        assert_eq!(rig.shed.all(), [4, 5, 6, 7, 8]);
        assert_eq!(ledger(batcher.metrics()), [0, 0, 5, 0, 4]);

        rig.resume().await;
        batcher.close().await.unwrap();
        assert_eq!(rig.written.all(), [0, 1, 2, 3]);
        assert_eq!(batcher.metrics().backpressured, 0);
    }

    async fn drop_oldest_sheds_the_oldest_item_not_in_flight(env, store) {
        let (rig, batcher) = behind_a_stall(&env, store, Overflow::DropOldest).await;
        let mut first = Polled::waiting(batcher.add(1));
        let receipts = put(&batcher, 2..=5);
        assert_eq!(first.output(), Some(Err(Error::Dropped)));
        assert_eq!(rig.shed.all(), [1, 2]);
        assert_eq!(ledger(batcher.metrics()), [0, 0, 2, 0, 4]);
        assert_eq!((batcher.health().buffered, batcher.health().held), (3, 4));

        rig.resume().await;
        assert_eq!(outcomes(receipts).await, [Err(Error::Dropped), Ok(1), Ok(1), Ok(1)]);
        assert_eq!(rig.written.all(), [0, 3, 4, 5]);
    }

    async fn drop_oldest_sheds_the_newcomer_if_all_are_in_flight(env, store) {
        let rig = Rig::stalled(&env);
        let builder = rig.on(store).high_water_mark(2).overflow(Overflow::DropOldest);
        let batcher = builder.build().unwrap();
        put(&batcher, [1, 2]);
        env.settle().await;
        assert_eq!(batcher.add(3).await, Err(Error::Dropped));
        assert_eq!(rig.shed.all(), [3]);
    }

    async fn a_wait_for_ready_makes_drop_oldest_shed_no_more(env, store) {
        let (rig, batcher) = behind_a_stall(&env, store, Overflow::DropOldest).await;
        put(&batcher, 1..=3);
        let _ready = Polled::waiting(batcher.ready());
        put(&batcher, [4]);
        assert_eq!(rig.shed.all(), [1]);
    }

    async fn a_flush_fails_if_its_items_are_shed_and_not_if_later_ones_are(env, store) {
        for (how, shed) in [(Overflow::DropOldest, 1), (Overflow::DropNewest, 0)] {
            let (rig, batcher) = behind_a_stall(&env, store, how).await;
            put(&batcher, [1]);
            let mut flush = Polled::waiting(batcher.flush());
            put(&batcher, 2..10);
            rig.resume().await;
            let unwritten = flush.output().unwrap().err();
            assert_eq!(unwritten.map_or(0, |it| it.count_of(Reason::Dropped)), shed);
        }
    }

    async fn in_a_flood_every_item_is_written_or_shed_once(env, store) {
        for how in [Overflow::DropOldest, Overflow::DropNewest] {
            let (rig, batcher) = behind_a_stall(&env, store, how).await;
            for item in 1..2000 {
                batcher.enqueue(item).await.unwrap();
                assert!(batcher.health().held <= 4);
            }
            rig.resume().await;
            batcher.close().await.unwrap();
            let mut seen = [rig.written.all(), rig.shed.all()].concat();
            seen.sort_unstable();
            assert_eq!(seen, Vec::from_iter(0..2000));
            assert_eq!(ledger(batcher.metrics()), [4, 0, 1996, 0, 0]);
        }
    }
}

on_every_runtime! {
    async fn a_wait_for_room_does_not_get_a_merge_shed_or_refused(env) {
        for how in [Overflow::DropNewest, Overflow::DropOldest, Overflow::Wait] {
            let rig = Rig::<(u32, usize)>::stalled(&env);
            let builder = rig.builder().merge(|item| item.0, |old, new| old.1 += new.1);
            let builder = builder.weigher(|item| item.1).max_batch_weight(1000);
            let batcher = builder.high_water_mark(2).overflow(how).build().unwrap();
            put(&batcher, [(1, 1), (2, 1)]);
            let _ready = Polled::waiting(batcher.ready());
            put(&batcher, [(2, 1)]);
            assert_eq!((rig.shed.all(), batcher.metrics().coalesced), (vec![], 1), "{how:?}");
        }
    }

    async fn a_closed_batcher_refuses_instead_of_shedding(env) {
        for how in [Overflow::DropOldest, Overflow::DropNewest] {
            let (rig, batcher) = behind_a_stall(&env, Store::Plain, how).await;
            put(&batcher, 1..=3);
            let _close = Polled::waiting(batcher.close());
            assert!(batcher.try_enqueue(4).unwrap_err().is_closed());
            assert!(rig.shed.is_empty());
        }
    }
}
