//! Last write wins and merging, and the order of each key's values.

use flow_batch::{Builder, Error, Overflow, Retry};
use flow_testkit::{expected_panic, ms, on_every_runtime};

use crate::support::{Fault, NEVER, Polled, Rig, failed, ledger, outcomes, put};

/// The first letter is the key.
fn texts<const N: usize>(texts: [&str; N]) -> Vec<String> {
    texts.map(String::from).into()
}

fn appending(rig: &Rig<String>) -> Builder<String, usize, Fault> {
    rig.builder().merge_ref(|text| &text[..1], |older, newer| older.push_str(&newer[1..]))
}

fn replacing(rig: &Rig<String>) -> Builder<String, usize, Fault> {
    rig.builder().last_write_wins(|text| text.as_bytes()[0])
}

on_every_runtime! {
    async fn a_key_is_once_in_a_batch_and_all_its_receipts_resolve(env) {
        let rig = Rig::new(&env);
        for builder in [
            replacing(&rig),
            rig.builder().last_write_wins_ref(|text| &text[..1]),
            appending(&rig),
            rig.builder().merge(|text| text.as_bytes()[0], |older, newer| *older += &newer[1..]),
        ] {
            let (batcher, call) = (builder.build().unwrap(), rig.calls.len());
            let receipts = put(&batcher, texts(["a1", "b1", "a2"]));
            assert_eq!(ledger(batcher.metrics()), [0, 1, 0, 0, 2]);
            assert_eq!(outcomes(receipts).await, vec![Ok(call); 3]);
        }
        assert_eq!(rig.batches(), [["a2", "b1"], ["a2", "b1"], ["a12", "b1"], ["a12", "b1"]]);
    }

    async fn a_retry_never_lets_an_older_value_win(env) {
        let fails_once = |batch: &flow_batch::Batch<String>| batch[0] == "k1" && batch.attempt() == 1;
        let rig = Rig::failing(&env, move |batch| fails_once(batch).then_some("busy"));
        let batcher = replacing(&rig).retry(Retry::fixed(1, ms(500))).build().unwrap();
        put(&batcher, texts(["k1"]));
        env.advance(ms(100)).await;
        outcomes(put(&batcher, texts(["k2", "x1"]))).await;
        assert_eq!(rig.written.all(), ["x1", "k1", "k2"]);
        assert_eq!(rig.times(), [50, 150, 550, 550]);
    }

    async fn values_of_a_key_in_flight_merge_behind_it_while_other_keys_go_on(env) {
        let rig = Rig::stalled(&env);
        let batcher = appending(&rig).max_buffer(1).build().unwrap();
        for text in texts(["a1", "a2", "b1", "a3"]) {
            put(&batcher, [text]);
            env.advance(ms(100)).await;
        }
        assert_eq!(rig.batches(), [["a1"], ["b1"]]);
        assert_eq!((batcher.health().buffered, batcher.health().max_buffer_age), (1, ms(300)));
        rig.answer(0, Err("down")).await;
        assert_eq!(rig.batches()[2..], [["a23"]]);
    }

    async fn a_million_adds_to_50_keys_hold_50_items_and_are_one_call(env) {
        let rig = Rig::new(&env);
        let builder = rig.builder().merge(|(key, _): &(u32, u32)| *key, |older, new| older.1 += new.1);
        let batcher = builder.high_water_mark(51).build().unwrap();
        for add in 0..1_000_000 {
            batcher.try_enqueue((add % 50, 1)).unwrap();
        }
        assert_eq!(ledger(batcher.metrics()), [0, 999_950, 0, 0, 50]);
        env.advance(ms(50)).await;
        assert_eq!(rig.batches(), [Vec::from_iter((0..50).map(|key| (key, 20_000)))]);
    }

    async fn a_merge_needs_no_room_and_sheds_nothing(env) {
        for how in [Overflow::Wait, Overflow::DropOldest, Overflow::DropNewest] {
            let rig = Rig::new(&env);
            let batcher = appending(&rig).high_water_mark(2).overflow(how).build().unwrap();
            outcomes(put(&batcher, texts(["a1", "b1", "a2", "b2"]))).await;
            assert_eq!(rig.batches(), [["a12", "b12"]]);
        }
    }

    async fn merging_does_not_restart_the_window(env) {
        let rig = Rig::new(&env);
        let batcher = replacing(&rig).build().unwrap();
        put(&batcher, texts(["a1"]));
        env.advance(ms(40)).await;
        put(&batcher, texts(["a2"]));
        assert_eq!(batcher.health().oldest_pending_age, ms(40));
        env.advance(ms(10)).await;
        assert_eq!(rig.written.all(), ["a2"]);
    }

    async fn a_merged_add_shares_the_fate_of_the_item_that_absorbed_it(env) {
        let rig = Rig::failing(&env, |_| Some("down"));
        let builder = appending(&rig).high_water_mark(1).overflow(Overflow::DropOldest);
        let batcher = builder.build().unwrap();
        let receipts = put(&batcher, texts(["a1", "a2", "b1", "b2"]));
        let errors = [Error::Dropped, Error::Dropped, failed("down"), failed("down")];
        assert_eq!(outcomes(receipts).await, errors.map(Err));
        assert_eq!(rig.shed.all(), ["a12"]);
        assert_eq!(ledger(batcher.metrics()), [0, 2, 1, 1, 0]);
    }

    async fn a_blocked_producer_merges_once_it_is_served(env) {
        let rig = Rig::stalled(&env);
        let batcher = appending(&rig).high_water_mark(2).flush_age(NEVER).build().unwrap();
        put(&batcher, texts(["x1", "y1"]));
        let mut line = ["a1", "a2", "b1"].map(|text| Polled::waiting(batcher.enqueue(text.into())));
        rig.answer(0, Ok(())).await;
        assert!(line.iter_mut().all(|producer| producer.output() == Some(Ok(()))));
        env.settle().await;
        assert_eq!(rig.batches()[1], ["a12", "b1"]);
    }

    async fn flush_and_close_wait_for_a_value_behind_its_key(env) {
        let rig = Rig::stalled(&env);
        let batcher = replacing(&rig).max_buffer(1).flush_age(NEVER).build().unwrap();
        put(&batcher, texts(["a1"]));
        env.settle().await;
        put(&batcher, texts(["a2"]));
        let mut barriers = [Polled::waiting(batcher.flush()), Polled::waiting(batcher.close())];
        rig.answer(0, Ok(())).await;
        assert!(barriers.iter_mut().all(|barrier| barrier.output().is_none()));
        rig.answer(1, Ok(())).await;
        assert!(barriers.iter_mut().all(|barrier| barrier.output() == Some(Ok(()))));
    }

    async fn at_the_deadline_the_hook_gets_each_keys_values_in_order(env) {
        let rig = Rig::stalled(&env);
        let batcher = replacing(&rig).build().unwrap();
        put(&batcher, texts(["a1"]));
        env.advance(ms(50)).await;
        put(&batcher, texts(["a2"]));
        batcher.close_timeout(ms(10)).await.unwrap_err();
        let dead = [(texts(["a1"]), Error::InDoubt), (texts(["a2"]), Error::Closed)];
        assert_eq!(rig.dead.all(), dead);
    }

    async fn a_half_merged_item_is_dead_lettered_and_never_written(env) {
        let rig = Rig::<String>::new(&env);
        let builder = rig.builder().merge_ref(|text| &text[..1], |older, _| {
            older.push('?');
            expected_panic()
        });
        let batcher = builder.build().unwrap();
        let mut receipts = put(&batcher, texts(["a1", "b1"]));
        let mut flush = Polled::waiting(batcher.flush());
        receipts.extend(put(&batcher, texts(["a2", "a3"])));

        let panicked = Err(Error::Panicked);
        assert_eq!(outcomes(receipts).await, [panicked.clone(), Ok(0), panicked, Ok(0)]);
        assert_eq!(rig.dead.all(), [(texts(["a1?"]), Error::Panicked)]);
        assert_eq!(rig.written.all(), ["b1", "a3"]);
        assert_eq!(flush.output().unwrap().unwrap_err().count(), 1);
        assert_eq!(ledger(batcher.metrics()), [2, 1, 0, 1, 0]);
    }

    async fn keys_that_hash_alike_are_neither_merged_nor_reordered(env) {
        #[derive(PartialEq, Eq)]
        struct Colliding(u8);

        impl std::hash::Hash for Colliding {
            fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
        }

        let rig = Rig::<String>::stalled(&env);
        let batcher = rig.builder().last_write_wins(|text| Colliding(text.as_bytes()[0]));
        let batcher = batcher.build().unwrap();
        put(&batcher, texts(["a1", "b1", "a2"]));
        env.advance(ms(50)).await;
        put(&batcher, texts(["b2"]));
        env.advance(ms(50)).await;
        assert_eq!(rig.calls.len(), 1);
        rig.resume().await;
        assert_eq!(rig.written.all(), ["a2", "b1", "b2"]);
    }
}
