//! Results for each row, and splitting a batch around a bad row.

use std::collections::HashSet;

use flow_batch::{Batch, Batcher, Error, Retry, Verdict};
use flow_testkit::{Log, ms, on_every_runtime};

use crate::support::{Fault, Polled, Rig, failed, ledger, outcomes, put};

const BAD_ROW: Fault = "bad row";

/// Odd rows fail once.
fn odd_rows_are_busy(item: &u32, batch: &Batch<u32>) -> Result<u32, Fault> {
    if item % 2 == 1 && batch.attempt() == 1 { Err("busy") } else { Ok(item * 10) }
}

fn distinct_ids(rig: &Rig) -> usize {
    rig.calls.all().iter().map(|call| call.id).collect::<HashSet<_>>().len()
}

on_every_store! {
    async fn each_add_gets_its_own_rows_result(env, store) {
        let (rig, hooked) = (Rig::new(&env), Log::new());
        let log = hooked.clone();
        let builder = store.select(rig.builder_each(|item: &u32, _| Ok(item * 10)));
        let batcher = builder.on_flush(move |row, id| log.push((row.to_vec(), *id))).build().unwrap();
        let mut receipts = Vec::new();
        for item in 0..100 {
            match item % 3 {
                0 => receipts.extend(put(&batcher, [item])),
                _ => batcher.try_enqueue(item).unwrap(),
            }
        }
        let results = Vec::from_iter((0..100).step_by(3).map(|item| Ok(item * 10)));
        assert_eq!(outcomes(receipts).await, results);
        assert_eq!(hooked.all(), Vec::from_iter((0..100).map(|item| (vec![item], item * 10))));
    }

    async fn only_the_rows_that_failed_are_retried(env, store) {
        let rig = Rig::new(&env);
        let builder = store.select(rig.builder_each(|item, batch| match item {
            2 if batch.attempt() == 1 => Err("busy"),
            3 => Err("permanent"),
            _ => Ok(*item),
        }));
        let builder = builder.retry(Retry::fixed(3, ms(10))).retry_if(|fault| *fault == "busy");
        let batcher = builder.build().unwrap();
        let mut receipts = Vec::from_iter(put(&batcher, 1..=3).into_iter().map(Polled::waiting));
        env.advance(ms(55)).await;
        let so_far = Vec::from_iter(receipts.iter_mut().map(Polled::output));
        assert_eq!(so_far, [Some(Ok(1)), None, Some(Err(failed("permanent")))]);
        assert_eq!((batcher.health().held, batcher.health().active_flushes), (1, 1));

        env.advance(ms(5)).await;
        assert_eq!(receipts[1].output(), Some(Ok(2)));
        assert_eq!((rig.batches(), distinct_ids(&rig)), (vec![vec![1, 2, 3], vec![2]], 2));
        assert_eq!(rig.dead.all(), [(vec![3], failed("permanent"))]);
        assert_eq!(ledger(batcher.metrics()), [2, 0, 0, 1, 0]);
    }

    async fn rows_that_all_fail_keep_their_id_and_run_out_of_retries(env, store) {
        let rig = Rig::new(&env);
        let builder = store.select(rig.builder_each(|_, _| Err::<(), _>("busy")));
        let batcher = builder.retry(Retry::fixed(2, ms(10))).build().unwrap();
        assert_eq!(outcomes(put(&batcher, [1, 2])).await, vec![Err(failed("busy")); 2]);
        assert_eq!((rig.times(), distinct_ids(&rig)), (vec![50, 60, 70], 1));
    }

    async fn failed_rows_retry_together_or_in_runs_if_the_sink_keeps_the_batch(env, store) {
        let (kept, rig) = (Log::new(), Rig::new(&env));
        let keeper = Rig::failing(&env, move |batch| {
            kept.push(batch.clone());
            None
        });
        for rig in [&rig, &keeper] {
            let builder = store.select(rig.builder_each(odd_rows_are_busy));
            let batcher = builder.retry(Retry::fixed(1, ms(10))).build().unwrap();
            let results = outcomes(put(&batcher, [1, 3, 4, 5, 6])).await;
            assert_eq!(results, [10, 30, 40, 50, 60].map(Ok));
            assert_eq!(distinct_ids(rig), rig.calls.len());
        }
        assert_eq!(rig.batches()[1..], [[1, 3, 5]]);
        assert_eq!(keeper.batches()[1..], [vec![1, 3], vec![5]]);
    }

    async fn a_result_list_of_the_wrong_length_fails_the_batch(env, store) {
        for results in [0, 1, 3] {
            let sink = move |_: Batch<u32>| async move { Ok(vec![Ok::<(), Fault>(()); results]) };
            let builder = store.select(Batcher::builder_each(sink)).runtime(env.runtime());
            let batcher = builder.build().unwrap();
            let error = Error::WrongResultCount { items: 2, results };
            assert!(error.to_string().contains(&format!("{results} results for 2 items")));
            assert_eq!(outcomes(put(&batcher, [1, 2])).await, vec![Err(error); 2]);
            assert_eq!((batcher.metrics().retries, batcher.metrics().dead_lettered), (0, 2));
        }
    }

    async fn a_flush_does_not_wait_for_the_retry_of_a_later_row(env, store) {
        let builder = store.select(Rig::new(&env).builder_each(odd_rows_are_busy));
        let batcher = builder.retry(Retry::fixed(1, ms(10))).build().unwrap();
        put(&batcher, [2]);
        let mut flush = Polled::waiting(batcher.flush());
        put(&batcher, [3]);
        env.settle().await;
        assert_eq!((flush.output(), batcher.health().held), (Some(Ok(())), 1));
    }

    async fn one_bad_row_in_256_takes_at_most_17_calls(env, store) {
        for bad in [0, 100, 255] {
            let rig = Rig::failing(&env, move |batch| batch.contains(&bad).then_some(BAD_ROW));
            let builder = rig.on(store).retry(Retry::fixed(3, ms(10)));
            let batcher = builder.split_if(|fault| *fault == BAD_ROW).build().unwrap();
            for (item, outcome) in (0..).zip(outcomes(put(&batcher, 0..256)).await) {
                assert_eq!(outcome.err(), (item == bad).then(|| failed(BAD_ROW)));
            }
            assert_eq!(rig.written.all(), Vec::from_iter((0..256).filter(|item| *item != bad)));
            assert_eq!(rig.dead.all(), [(vec![bad], failed(BAD_ROW))]);
            assert_eq!((rig.calls.len(), distinct_ids(&rig)), (17, 17));
            assert_eq!((batcher.metrics().splits, batcher.metrics().retries), (8, 0));
        }
    }

    async fn an_outage_splits_nothing(env, store) {
        let rig = Rig::failing(&env, |_| Some("down"));
        let builder = rig.on(store).retry(Retry::fixed(2, ms(10)));
        let batcher = builder.split_if(|fault| *fault == BAD_ROW).build().unwrap();
        outcomes(put(&batcher, 0..256)).await;
        assert_eq!((rig.calls.len(), distinct_ids(&rig), batcher.metrics().splits), (3, 1, 0));
    }

    async fn a_half_is_retried_and_the_deadline_spares_what_is_written(env, store) {
        let rig = Rig::stalled(&env);
        let builder = rig.on(store).max_buffer(4).retry(Retry::fixed(1, ms(0)));
        let batcher = builder.split_if(|fault| *fault == BAD_ROW).build().unwrap();
        let receipts = put(&batcher, 1..=4);
        rig.answer(0, Err(BAD_ROW)).await;
        rig.answer(1, Err("busy")).await;
        rig.answer(2, Ok(())).await;
        assert_eq!(batcher.close_timeout(ms(5)).await.unwrap_err().count(), 2);
        assert_eq!(rig.batches()[1..], [[1, 2], [1, 2], [3, 4]]);
        let doubt = Err(Error::InDoubt);
        assert_eq!(outcomes(receipts).await, [Ok(2), Ok(2), doubt.clone(), doubt]);
    }
}

on_every_runtime! {
    async fn a_merged_add_gets_the_result_of_the_row_that_absorbed_it(env) {
        let builder = Rig::new(&env).builder_each(|item: &u32, _| Ok(*item));
        let batcher = builder.last_write_wins(|item| item / 10).build().unwrap();
        assert_eq!(outcomes(put(&batcher, [11, 21, 12])).await, [12, 21, 12].map(Ok));
    }

    async fn keys_stay_in_flight_until_every_part_has_settled(env) {
        let rig = Rig::new(&env);
        let builder = rig.builder_each(odd_rows_are_busy).last_write_wins(|item| item / 10);
        let batcher = builder.retry(Retry::fixed(1, ms(500))).build().unwrap();
        put(&batcher, [10, 21]);
        env.advance(ms(50)).await;
        outcomes(put(&batcher, [12, 22])).await;
        assert_eq!(rig.batches(), [vec![10, 21], vec![21], vec![12, 22]]);
    }

    async fn rows_that_retry_together_wait_for_the_longest_retry_after(env) {
        let rig = Rig::new(&env);
        let builder = rig.builder_each(|item: &u32, _| Err::<(), _>(["300", "100"][*item as usize]));
        let builder = builder.retry_if(|wait| Verdict::RetryAfter(ms(wait.parse().unwrap())));
        outcomes(put(&builder.retry(Retry::fixed(1, ms(1))).build().unwrap(), [0, 1])).await;
        assert_eq!(rig.times(), [50, 350]);
    }
}
