//! Failures of the sink: retries, timeouts, batch ids and dead letters.

use std::collections::HashSet;
use std::time::Duration;

use flow_batch::{Batch, Batcher, Error, Retry, Verdict};
use flow_testkit::{Log, ms, on_every_runtime};

use crate::support::{PANIC, Rig, failed, ledger, outcomes, put};

on_every_store! {
    async fn a_retry_has_the_same_items_and_id(env, store) {
        let rig = Rig::failing(&env, |batch| (batch.attempt() < 3).then_some("busy"));
        let batcher = rig.on(store).retry(Retry::fixed(2, ms(10))).build().unwrap();
        assert_eq!(outcomes(put(&batcher, [1, 2])).await, [Ok(2), Ok(2)]);

        let calls = rig.calls.all();
        assert!(calls.iter().all(|call| call.items == [1, 2] && call.id == calls[0].id));
        assert_eq!(Vec::from_iter(calls.iter().map(|call| call.attempt)), [1, 2, 3]);
        assert_eq!(rig.times(), [50, 60, 70]);
        assert_eq!((batcher.metrics().flushes, batcher.metrics().retries), (1, 2));
        assert_eq!(rig.written.all(), [1, 2]);
    }

    async fn a_batch_out_of_retries_is_dead_lettered_with_its_last_error(env, store) {
        let rig = Rig::failing(&env, |batch| Some(["first", "last"][batch.attempt() as usize - 1]));
        let batcher = rig.on(store).retry(Retry::fixed(1, ms(10))).build().unwrap();
        let error = Err(failed("last"));
        assert_eq!(outcomes(put(&batcher, [1, 2])).await, [error.clone(), error]);
        assert_eq!(rig.dead.all(), [(vec![1, 2], failed("last"))]);
        assert_eq!(ledger(batcher.metrics()), [0, 0, 0, 2, 0]);
        assert!(rig.written.is_empty());
    }

    async fn with_one_flush_order_holds_across_retries(env, store) {
        let rig = Rig::failing(&env, |batch| (batch.attempt() == 1).then_some("busy"));
        let builder = rig.on(store).max_buffer(2).max_concurrent_flushes(1);
        let batcher = builder.retry(Retry::fixed(1, ms(500))).build().unwrap();
        for item in 0..6 {
            batcher.enqueue(item).await.unwrap();
        }
        batcher.close().await.unwrap();
        assert_eq!(rig.batches(), [[0, 1], [0, 1], [2, 3], [2, 3], [4, 5], [4, 5]]);
    }

    async fn an_attempt_that_times_out_is_dropped_and_not_retried(env, store) {
        let rig = Rig::stalled(&env);
        let builder = rig.on(store).timeout(ms(30)).retry(Retry::fixed(5, ms(1)));
        let batcher = builder.build().unwrap();
        assert_eq!(batcher.add(1).await, Err(Error::TimedOut { after: ms(30) }));
        assert_eq!((env.elapsed(), rig.calls.len(), rig.calls_alive()), (ms(80), 1, 0));
        assert_eq!(rig.dead.all(), [(vec![1], Error::TimedOut { after: ms(30) })]);
    }

    async fn an_idempotent_sink_gets_a_full_timeout_for_each_attempt(env, store) {
        let rig = Rig::stalled(&env);
        let builder = rig.on(store).timeout(ms(30)).retry(Retry::fixed(2, ms(5)));
        let batcher = builder.idempotent(true).build().unwrap();
        assert_eq!(batcher.add(1).await, Err(Error::TimedOut { after: ms(30) }));
        assert_eq!((rig.times(), env.elapsed()), (vec![50, 85, 120], ms(150)));
    }

    async fn a_panic_is_never_retried_and_frees_its_slot(env, store) {
        let rig = Rig::failing(&env, |batch| (batch[0] == 1).then_some(PANIC));
        let builder = rig.on(store).high_water_mark(1).max_concurrent_flushes(1);
        let batcher = builder.retry(Retry::fixed(5, ms(1))).idempotent(true).build().unwrap();
        assert_eq!(batcher.add(1).await, Err(Error::Panicked));
        assert_eq!(batcher.add(2).await, Ok(1));
        assert_eq!(rig.dead.all(), [(vec![1], Error::Panicked)]);
    }

    async fn the_dead_letter_hook_can_take_the_items(env, store) {
        let (rig, taken) = (Rig::failing(&env, |_| Some("down")), Log::new());
        let log = taken.clone();
        let builder = rig.on(store).on_dead_letter(move |items, _| log.push(items.try_into_vec()));
        let batcher = builder.build().unwrap();
        outcomes(put(&batcher, 0..20)).await;
        assert_eq!(taken.take().remove(0).unwrap(), Vec::from_iter(0..20));
    }
}

on_every_runtime! {
    async fn by_default_three_retries_back_off_from_100_ms(env) {
        let rig = Rig::failing(&env, |_| Some("down"));
        assert_eq!(rig.bare().build().unwrap().add(1).await, Err(failed("down")));
        let times = rig.times();
        assert_eq!(times.len(), 4);
        for (pair, longest) in times.windows(2).zip([100, 200, 400]) {
            assert!((longest / 2..=longest + 1).contains(&(pair[1] - pair[0])), "{times:?}");
        }
    }

    async fn retry_if_stops_retries_or_sets_their_delay(env) {
        let faults = ["busy", "slow down", "fatal"];
        let rig = Rig::failing(&env, move |batch| Some(faults[batch.attempt() as usize - 1]));
        let builder = rig.builder().retry(Retry::fixed(9, ms(10))).retry_if(|fault| match *fault {
            "slow down" => Verdict::RetryAfter(ms(700)),
            fault => (fault == "busy").into(),
        });
        assert_eq!(builder.build().unwrap().add(1).await, Err(failed("fatal")));
        assert_eq!(rig.times(), [50, 60, 760]);
    }

    async fn a_retry_after_above_the_cap_gives_up(env) {
        let rig = Rig::failing(&env, |_| Some("slow down"));
        let builder = rig.builder().retry(Retry::fixed(9, ms(10)));
        let batcher = builder.retry_if(|_| Verdict::RetryAfter(Duration::from_secs(301))).build();
        assert_eq!(batcher.unwrap().add(1).await, Err(failed("slow down")));
        assert_eq!(rig.calls.len(), 1);
    }

    async fn ids_are_unique_across_batches_and_batchers(env) {
        let rig = Rig::new(&env);
        for _ in 0..10 {
            outcomes(put(&rig.builder().max_buffer(1).build().unwrap(), [7; 10])).await;
        }
        let ids = rig.calls.all().into_iter().map(|call| call.id);
        assert_eq!(ids.map(|id| id.as_u128()).collect::<HashSet<_>>().len(), 100);
    }

    async fn a_batch_that_the_sink_keeps_outlives_the_batcher(env) {
        let kept = Log::new();
        let sink = |kept: Log<Batch<String>>, batch| async move {
            kept.push(batch);
            Ok::<_, ()>(())
        };
        let batcher = Batcher::builder_with(kept.clone(), sink).runtime(env.runtime());
        batcher.build().unwrap().add("kept".into()).await.unwrap();
        env.settle().await;

        let batch = kept.take().remove(0);
        let clone = batch.clone();
        let batch = batch.try_into_vec().unwrap_err();
        drop(clone);
        assert_eq!(batch.try_into_vec().unwrap(), ["kept"]);
    }
}

#[test]
fn ids_are_unique_across_restarts() {
    const AS_CHILD: &str = "FLOW_PRINT_AN_ID";
    if std::env::var_os(AS_CHILD).is_some() {
        return eprint!("{}", flow_batch::Batch::from(vec![()]).id());
    }
    let [first, second] = [(); 2].map(|()| {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        child.args(["ids_are_unique_across_restarts", "--nocapture"]).env(AS_CHILD, "1");
        child.output().unwrap().stderr
    });
    assert_eq!((first.len(), second.len()), (32, 32));
    assert_ne!(first, second);
}
