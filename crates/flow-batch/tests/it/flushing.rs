//! `flush` as a barrier.

use std::time::Duration;

use flow_batch::{Reason, Retry};
use flow_testkit::ms;

use crate::support::{NEVER, Polled, Rig, put};

on_every_store! {
    async fn flush_sends_the_buffer_at_once(env, store) {
        let rig = Rig::new(&env);
        let batcher = rig.on(store).max_buffer(2).flush_age(NEVER).build().unwrap();
        batcher.flush().await.unwrap();
        assert!(rig.calls.is_empty());
        put(&batcher, 1..=3);
        batcher.flush().await.unwrap();
        assert_eq!((rig.written.all(), env.elapsed()), (vec![1, 2, 3], Duration::ZERO));

        put(&batcher, [4]);
        env.advance(ms(1000)).await;
        assert_eq!(batcher.health().buffered, 1, "the flush made a later item due");
    }

    async fn flush_waits_for_a_batch_in_the_sink_and_fails_with_it(env, store) {
        let rig = Rig::stalled(&env);
        let batcher = rig.on(store).max_buffer(2).build().unwrap();
        put(&batcher, 1..=4);
        env.settle().await;
        let mut flush = Polled::waiting(batcher.flush());
        rig.answer(0, Err("disk full")).await;
        assert_eq!(flush.output(), None);
        rig.answer(1, Ok(())).await;

        let unwritten = flush.output().unwrap().unwrap_err();
        assert_eq!((unwritten.count(), unwritten.count_of(Reason::Failed)), (2, 2));
        assert!(unwritten.to_string().contains("disk full"), "{unwritten}");
        assert_eq!(batcher.flush().await, Ok(()));
    }

    async fn later_adds_neither_extend_nor_fail_a_flush(env, store) {
        let rig = Rig::stalled(&env);
        let batcher = rig.on(store).max_buffer(1).build().unwrap();
        put(&batcher, [1]);
        let mut first = Polled::waiting(batcher.flush());
        put(&batcher, [2]);
        let mut second = Polled::waiting(batcher.flush());
        put(&batcher, [3]);
        rig.answer(1, Err("down")).await;
        assert_eq!((first.output(), second.output()), (None, None));
        rig.answer(0, Ok(())).await;
        assert_eq!(first.output(), Some(Ok(())));
        assert_eq!(second.output().unwrap().unwrap_err().count(), 1);
    }

    async fn a_flush_counts_only_its_own_items_of_a_shared_batch(env, store) {
        let rig = Rig::stalled(&env);
        let batcher = rig.on(store).build().unwrap();
        put(&batcher, [1, 2]);
        let mut flush = Polled::waiting(batcher.flush());
        put(&batcher, [3]);
        rig.answer(0, Err("down")).await;
        assert_eq!(rig.batches(), [[1, 2, 3]]);
        assert_eq!(flush.output().unwrap().unwrap_err().count(), 2);
    }

    async fn flush_waits_through_retries(env, store) {
        let rig = Rig::failing(&env, |batch| (batch.attempt() == 1).then_some("busy"));
        let batcher = rig.on(store).retry(Retry::fixed(1, ms(300))).build().unwrap();
        put(&batcher, [1]);
        batcher.flush().await.unwrap();
        assert_eq!((rig.written.all(), env.elapsed()), (vec![1], ms(300)));
    }
}
