//! `close`, its deadline, and the drop of the last handle.

use std::time::Duration;

use flow_batch::{Error, Reason, Retry};
use flow_testkit::{Log, ms};

use crate::support::{NEVER, Polled, Rig, ledger, outcomes, put};

on_every_store! {
    async fn close_writes_a_partial_batch_before_it_returns(env, store) {
        let rig = Rig::new(&env);
        let batcher = rig.on(store).max_buffer(100).flush_age(NEVER).build().unwrap();
        put(&batcher, 1..=3);
        batcher.close().await.unwrap();
        assert_eq!(rig.batches(), [[1, 2, 3]]);
        assert_eq!(ledger(batcher.metrics()), [3, 0, 0, 0, 0]);
        env.settle().await;
        assert_eq!((env.tasks(), env.timers()), (0, 0));
    }

    async fn a_closing_batcher_refuses_every_way_in(env, store) {
        let rig = Rig::stalled(&env);
        let batcher = rig.on(store).build().unwrap();
        put(&batcher, [1]);
        let _close = Polled::waiting(batcher.close());
        assert!(batcher.health().is_closed);
        assert!(batcher.try_enqueue(2).unwrap_err().is_closed());
        assert!(batcher.try_submit(2).unwrap_err().is_closed());
        assert!(batcher.enqueue_blocking(2).unwrap_err().is_closed());
        assert!(batcher.enqueue(2).await.unwrap_err().is_closed());
        assert!(batcher.submit(2).await.unwrap_err().is_closed());
        assert_eq!(batcher.add(2).await, Err(Error::Closed));
        batcher.ready().await;
        assert_eq!(ledger(batcher.metrics()), [0, 0, 0, 0, 1]);
    }

    async fn a_backlog_drains_in_batches_within_the_cap(env, store) {
        let rig = Rig::stalled(&env);
        let batcher = rig.on(store).max_concurrent_flushes(1).high_water_mark(10_000).build();
        let batcher = batcher.unwrap();
        put(&batcher, 0..10_000);
        let mut close = Polled::waiting(batcher.close());
        rig.resume().await;
        assert_eq!(close.output(), Some(Ok(())));
        assert_eq!(Vec::from_iter(rig.batches().iter().map(Vec::len)), [1000; 10]);
    }

    async fn every_caller_of_close_gets_the_same_answer(env, store) {
        let rig = Rig::stalled(&env);
        let batcher = rig.on(store).max_buffer(1).build().unwrap();
        put(&batcher, [1, 2]);
        let mut early = Polled::waiting(batcher.close());
        rig.answer(0, Err("down")).await;
        let mut late = Polled::waiting(batcher.close());
        rig.answer(1, Ok(())).await;

        let answer = batcher.close().await;
        assert_eq!(answer.as_ref().unwrap_err().count(), 1);
        assert_eq!([early.output(), late.output()], [Some(answer.clone()), Some(answer)]);
    }

    async fn a_failure_before_the_close_does_not_fail_it(env, store) {
        let batcher = Rig::failing(&env, |_| Some("down")).on(store).build().unwrap();
        batcher.add(1).await.unwrap_err();
        assert_eq!(batcher.close_timeout(Duration::ZERO).await, Ok(()));
    }

    async fn close_waits_through_retries(env, store) {
        let rig = Rig::failing(&env, |batch| (batch.attempt() == 1).then_some("busy"));
        let batcher = rig.on(store).retry(Retry::fixed(1, ms(300))).build().unwrap();
        put(&batcher, [1]);
        batcher.close_timeout(ms(10_000)).await.unwrap();
        assert_eq!((rig.written.all(), env.elapsed()), (vec![1], ms(300)));
        env.settle().await;
        assert_eq!((env.tasks(), env.timers()), (0, 0));
    }

    async fn at_the_deadline_every_receipt_settles(env, store) {
        let rig = Rig::stalled(&env);
        let batcher = rig.on(store).max_buffer(2).max_concurrent_flushes(1).high_water_mark(9);
        let batcher = batcher.build().unwrap();
        let mut waiting = Vec::from_iter(put(&batcher, 1..=5).into_iter().map(Polled::waiting));
        let mut flush = Polled::waiting(batcher.flush());

        let unwritten = batcher.close_timeout(ms(100)).await.unwrap_err();
        assert_eq!((env.elapsed(), rig.calls_alive()), (ms(100), 0));
        assert_eq!([Reason::InDoubt, Reason::Closed].map(|why| unwritten.count_of(why)), [2, 3]);
        assert_eq!(flush.output(), Some(Err(unwritten)));
        let (doubt, closed) = (Error::InDoubt, Error::Closed);
        let errors = waiting.iter_mut().map(|receipt| receipt.output().unwrap().unwrap_err());
        assert!(errors.eq([&doubt, &doubt, &closed, &closed, &closed].map(Clone::clone)));
        let dead = [(vec![1, 2], doubt), (vec![3, 4], closed.clone()), (vec![5], closed)];
        assert_eq!(rig.dead.all(), dead);
        assert_eq!(ledger(batcher.metrics()), [0, 0, 0, 5, 0]);
        assert_eq!(batcher.metrics().flushes, 1);
        env.settle().await;
        assert_eq!((env.tasks(), env.timers(), rig.calls.len()), (0, 0, 1));
    }

    async fn the_deadline_cuts_a_retry_delay_short(env, store) {
        let rig = Rig::failing(&env, |_| Some("down"));
        let batcher = rig.on(store).retry(Retry::fixed(9, ms(60_000))).build().unwrap();
        let receipts = put(&batcher, [1]);
        batcher.close_timeout(ms(100)).await.unwrap_err();
        assert_eq!((env.elapsed(), rig.calls.len()), (ms(100), 1));
        assert_eq!(outcomes(receipts).await, [Err(Error::InDoubt)]);
    }

    async fn a_zero_deadline_sends_nothing(env, store) {
        let rig = Rig::new(&env);
        let batcher = rig.on(store).build().unwrap();
        put(&batcher, [1]);
        let unwritten = batcher.close_timeout(Duration::ZERO).await.unwrap_err();
        assert_eq!((unwritten.count_of(Reason::Closed), rig.calls.len()), (1, 0));
    }

    async fn the_earliest_deadline_holds_for_every_caller(env, store) {
        let batcher = Rig::stalled(&env).on(store).build().unwrap();
        put(&batcher, [1]);
        let mut patient = Polled::waiting(batcher.close());
        let mut slow = Polled::waiting(batcher.close_timeout(ms(500)));
        env.advance(ms(10)).await;
        Polled::waiting(batcher.close_timeout(ms(20))).cancel();
        let answer = batcher.close_timeout(ms(900)).await;
        assert_eq!(env.elapsed(), ms(30));
        assert_eq!([patient.output(), slow.output()], [Some(answer.clone()), Some(answer)]);
    }

    async fn dropping_the_last_handle_drains_in_the_background(env, store) {
        let rig = Rig::new(&env);
        let batcher = rig.on(store).flush_age(NEVER).build().unwrap();
        let receipts = put(&batcher, [1, 2]);
        drop(batcher.clone());
        env.settle().await;
        assert!(rig.calls.is_empty() && !batcher.health().is_closed);
        drop(batcher);
        assert_eq!(outcomes(receipts).await, [Ok(0), Ok(0)]);
        env.settle().await;
        assert_eq!((env.tasks(), env.timers()), (0, 0));
    }

    async fn a_hook_may_drop_the_last_handle(env, store) {
        let (rig, handle) = (Rig::new(&env), Log::new());
        let last = handle.clone();
        let builder = rig.on(store).max_buffer(2).on_flush(move |_, _| drop(last.take()));
        let batcher = builder.flush_age(NEVER).build().unwrap();
        let receipts = put(&batcher, 1..=3);
        handle.push(batcher);
        assert_eq!(outcomes(receipts).await, [0, 0, 1].map(Ok));
    }

    async fn dropping_an_unused_batcher_ends_its_task(env, store) {
        let batcher = Rig::new(&env).on(store).build().unwrap();
        env.settle().await;
        drop(batcher);
        env.settle().await;
        assert_eq!(env.tasks(), 0);
    }
}
