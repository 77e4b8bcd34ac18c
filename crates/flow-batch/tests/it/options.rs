//! Options that are refused, and extreme ones that must work.

use std::time::Duration;

use flow_batch::{Batch, Batcher, Builder, Overflow, Retry};
use flow_testkit::{ms, on_every_runtime};

use crate::support::{Fault, NEVER, Rig, failed, ledger, outcomes, put};

#[track_caller]
fn assert_refused(builder: Builder<u32, usize, Fault>, option: &str, hint: &str) {
    let error = builder.build().unwrap_err();
    assert_eq!(error.option(), option);
    assert!(error.to_string().contains(option) && error.to_string().contains(hint), "{error}");
}

on_every_runtime! {
    async fn a_bad_option_is_refused_by_name(env) {
        let builder = || Rig::new(&env).builder();
        assert_refused(builder().max_buffer(0), "max_buffer", "at least 1");
        assert_refused(builder().max_concurrent_flushes(0), "max_concurrent_flushes", "at least 1");
        assert_refused(builder().high_water_mark(0), "high_water_mark", "at least 1");
        assert_refused(builder().timeout(Duration::ZERO), "timeout", "above zero");
        let weighed = || builder().weigher(|_| 1);
        assert_refused(weighed().max_batch_weight(0), "max_batch_weight", "at least 1");
        assert_refused(weighed().max_held_weight(0), "max_held_weight", "at least 1");
        assert_eq!(env.tasks(), 0);
    }

    async fn options_that_cannot_work_together_are_both_named(env) {
        let builder = || Rig::new(&env).builder();
        assert_refused(builder().max_batch_weight(9), "max_batch_weight", "weigher");
        assert_refused(builder().max_held_weight(9), "max_held_weight", "weigher");
        let both = builder().last_write_wins(|_| ()).merge(|_| (), |_, _| ());
        assert_refused(both, "merge", "last_write_wins");
    }

    async fn items_may_have_no_size_or_a_large_alignment(env) {
        #[derive(Clone, Debug, PartialEq)]
        #[repr(align(256))]
        struct Aligned(u8);

        let (units, aligned) = (Rig::new(&env), Rig::new(&env));
        outcomes(put(&units.builder().build().unwrap(), [(); 1500])).await;
        assert_eq!(units.written.len(), 1500);
        outcomes(put(&aligned.builder().build().unwrap(), (0..20).map(Aligned))).await;
        assert_eq!(aligned.written.all(), Vec::from_iter((0..20).map(Aligned)));
    }
}

on_every_store! {
    async fn every_mix_of_extreme_counts_writes_everything(env, store) {
        const COUNTS: [usize; 4] = [1, usize::MAX / 4, usize::MAX - 1, usize::MAX];
        for (batch, flushes) in COUNTS.into_iter().flat_map(|a| COUNTS.map(|b| (a, b))) {
            for mark in COUNTS.map(Some).into_iter().chain([None]) {
                let rig = Rig::new(&env);
                let builder = rig.on(store).max_buffer(batch).max_concurrent_flushes(flushes);
                let builder = mark.into_iter().fold(builder, Builder::high_water_mark);
                let batcher = builder.flush_age(NEVER).build().unwrap();
                for item in 0..20 {
                    batcher.enqueue(item).await.unwrap();
                }
                batcher.close().await.unwrap();
                assert_eq!(ledger(batcher.metrics()), [20, 0, 0, 0, 0]);
            }
        }
    }

    async fn the_mark_follows_the_other_limits_or_is_10_000(env, store) {
        for (batch, flushes, mark) in [(3, 4, 24), (usize::MAX, 1, 10_000), (1, usize::MAX, 10_000)] {
            let builder = Rig::new(&env).on(store).max_buffer(batch).max_concurrent_flushes(flushes);
            let batcher = builder.overflow(Overflow::Wait).build().unwrap();
            assert_eq!((0..20_000).take_while(|item| batcher.try_enqueue(*item).is_ok()).count(), mark);
        }
    }

    async fn huge_durations_mean_never(env, store) {
        for never in [NEVER, Duration::from_secs(u64::MAX / 2), Duration::from_secs(1 << 33)] {
            let rig = Rig::stalled(&env);
            let builder = rig.on(store).flush_age(never).timeout(never);
            let batcher = builder.retry(Retry::fixed(u32::MAX, never)).build().unwrap();
            let receipts = put(&batcher, [1]);
            env.advance(ms(86_400_000)).await;
            assert!(rig.calls.is_empty());
            let close = env.spawn(async move { batcher.close_timeout(never).await });
            env.advance(ms(86_400_000)).await;
            rig.answer(0, Err("down")).await;
            assert_eq!(close.await.unwrap_err().count(), 1);
            assert_eq!(outcomes(receipts).await, [Err(failed("down"))]);
        }
        assert_eq!(env.timers_made(), 0);
    }

    async fn durations_of_a_nanosecond_end(env, store) {
        let tiny = Duration::from_nanos(1);
        let rig = Rig::stalled(&env);
        let builder = rig.on(store).flush_age(tiny).timeout(tiny).idempotent(true);
        let batcher = builder.retry(Retry::exponential(3, tiny)).build().unwrap();
        batcher.add(1).await.unwrap_err();
        assert_eq!(rig.calls.len(), 4);
        put(&batcher, [2]);
        batcher.close_timeout(tiny).await.unwrap_err();
    }
}

#[test]
fn without_a_runtime_build_takes_smol_or_names_both_fixes() {
    let built = Batcher::builder(|_: Batch<u32>| async { Ok::<_, Fault>(7) }).max_buffer(1).build();
    match built {
        Ok(batcher) => assert_eq!(smol::block_on(batcher.add(1)), Ok(7)),
        Err(error) => {
            assert!(["feature", ".runtime("].iter().all(|fix| error.to_string().contains(fix)))
        }
    }
}

#[tokio::test(start_paused = true)]
async fn build_takes_the_surrounding_tokio_runtime_and_its_clock() {
    let sink = |_: Batch<u32>| async { tokio::runtime::Handle::try_current().map(drop) };
    let batcher = Batcher::builder(sink).flush_age(ms(3_600_000)).build().unwrap();
    let start = tokio::time::Instant::now();
    batcher.add(1).await.unwrap();
    assert_eq!(start.elapsed(), ms(3_600_000));
}
