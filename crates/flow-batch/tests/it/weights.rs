//! The two weight caps.

use flow_batch::{Builder, Error, Overflow};
use flow_testkit::{ms, on_every_runtime};

use crate::support::{Fault, NEVER, Polled, Rig, ledger, outcomes, put};

/// An item is its own weight.
fn weighed(rig: &Rig) -> Builder<u32, usize, Fault> {
    rig.builder().weigher(|item| *item as usize)
}

/// An item is a key and a weight.
fn summing(rig: &Rig<(char, usize)>) -> Builder<(char, usize), usize, Fault> {
    rig.builder().weigher(|item| item.1).merge(|item| item.0, |older, newer| older.1 += newer.1)
}

on_every_runtime! {
    async fn a_batch_is_cut_before_it_passes_its_weight(env) {
        let rig = Rig::new(&env);
        let batcher = weighed(&rig).max_batch_weight(100).flush_age(NEVER).build().unwrap();
        outcomes(put(&batcher, [60, 60, 40])).await;
        assert_eq!(rig.batches(), [vec![60], vec![60, 40]]);
    }

    async fn an_item_that_can_never_fit_is_handed_back_at_once(env) {
        let rig = Rig::new(&env);
        for cap in [Builder::max_held_weight, Builder::max_batch_weight] {
            for how in [Overflow::Wait, Overflow::DropOldest, Overflow::DropNewest] {
                let batcher = cap(weighed(&rig), 1000).overflow(how).build().unwrap();
                let rejected = batcher.enqueue(1200).await.unwrap_err();
                assert!(rejected.is_too_heavy() && !rejected.is_full());
                assert!(["1200", "1000"].iter().all(|part| rejected.to_string().contains(part)));
                assert_eq!(rejected.into_inner(), 1200);
                let too_heavy = Error::TooHeavy { weight: 1001, limit: 1000 };
                assert_eq!(batcher.add(1001).await, Err(too_heavy));
                assert_eq!((batcher.metrics().adds, batcher.health().held_weight), (0, 0));
                batcher.add(1000).await.unwrap();
            }
        }
        assert_eq!(env.elapsed(), ms(0));
    }

    async fn a_heavy_item_is_not_starved_by_light_ones(env) {
        let rig = Rig::stalled(&env);
        let batcher = weighed(&rig).max_held_weight(100).max_buffer(1).build().unwrap();
        put(&batcher, [30, 31]);
        let [mut heavy, mut light] = [95, 6].map(|item| Polled::waiting(batcher.enqueue(item)));
        assert!(batcher.try_enqueue(1).unwrap_err().is_full());
        rig.answer(0, Ok(())).await;
        assert_eq!((heavy.output(), light.output(), batcher.health().held_weight), (None, None, 31));
        rig.answer(1, Ok(())).await;
        assert_eq!((light.output(), heavy.output()), (None, Some(Ok(()))));
        assert_eq!(batcher.health().held_weight, 95);
    }

    async fn light_items_go_on_when_a_heavy_one_gives_up(env) {
        let batcher = weighed(&Rig::stalled(&env)).max_held_weight(100).build().unwrap();
        put(&batcher, [30]);
        let [heavy, mut light] = [95, 6].map(|item| Polled::waiting(batcher.enqueue(item)));
        heavy.cancel();
        assert_eq!(light.output(), Some(Ok(())));
    }

    async fn a_wait_for_weight_makes_the_buffer_due(env) {
        let batcher = weighed(&Rig::new(&env)).max_held_weight(100).flush_age(NEVER).build();
        let batcher = batcher.unwrap();
        for item in [60, 61, 62] {
            batcher.enqueue(item).await.unwrap();
        }
        assert_eq!(ledger(batcher.metrics()), [2, 0, 0, 0, 1]);
    }

    async fn drop_oldest_sheds_just_enough_weight_and_none_in_vain(env) {
        let rig = Rig::stalled(&env);
        let builder = weighed(&rig).max_held_weight(100).max_concurrent_flushes(1);
        let batcher = builder.overflow(Overflow::DropOldest).build().unwrap();
        put(&batcher, [30]);
        env.advance(ms(50)).await;
        put(&batcher, [20, 21, 22, 45]);
        assert_eq!((rig.shed.take(), batcher.health().held_weight), (vec![20, 21], 97));
        put(&batcher, [71]);
        assert_eq!((rig.shed.take(), batcher.health().held_weight), (vec![71], 97));
    }

    async fn weightless_items_still_count_against_the_mark(env) {
        let builder = weighed(&Rig::stalled(&env)).max_held_weight(5).high_water_mark(3);
        let batcher = builder.build().unwrap();
        put(&batcher, [5, 0, 0]);
        assert!(batcher.try_enqueue(0).unwrap_err().is_full());
    }

    async fn a_merge_that_would_pass_the_cap_starts_an_item_behind_the_old_one(env) {
        let rig = Rig::stalled(&env);
        let batcher = summing(&rig).max_batch_weight(100).build().unwrap();
        let receipts = put(&batcher, [('a', 40), ('a', 50), ('a', 20), ('a', 5), ('b', 1)]);
        assert_eq!((batcher.health().held, batcher.health().held_weight), (3, 116));
        env.advance(ms(100)).await;
        assert_eq!(rig.batches(), [[('a', 90), ('b', 1)]]);
        rig.resume().await;
        assert_eq!(rig.batches()[1..], [[('a', 25)]]);
        assert_eq!(outcomes(receipts).await, [0, 0, 1, 1, 0].map(Ok));
        assert_eq!(batcher.health().held_weight, 0);
    }

    async fn a_merge_waits_for_the_weight_that_it_adds(env) {
        let rig = Rig::stalled(&env);
        let batcher = summing(&rig).max_held_weight(100).build().unwrap();
        put(&batcher, [('x', 60)]);
        env.advance(ms(50)).await;
        put(&batcher, [('a', 30), ('a', 10)]);
        assert!(batcher.try_enqueue(('a', 1)).unwrap_err().is_full());
        assert_eq!(batcher.health().held_weight, 100);
    }

    async fn a_lighter_replacement_frees_weight_for_a_blocked_producer(env) {
        let builder = Rig::<(char, usize)>::stalled(&env).builder().weigher(|item| item.1);
        let batcher = builder.last_write_wins(|item| item.0).max_held_weight(100).build().unwrap();
        put(&batcher, [('a', 60), ('a', 90)]);
        let mut blocked = Polled::waiting(batcher.enqueue(('b', 50)));
        put(&batcher, [('a', 10)]);
        assert_eq!((blocked.output(), batcher.health().held_weight), (Some(Ok(())), 60));
    }

    async fn a_merge_that_outgrows_its_parts_never_passes_a_cap(env) {
        let rig = Rig::new(&env);
        let builder = weighed(&rig).merge(|_| (), |older, newer| *older *= newer);
        let batcher = builder.max_batch_weight(100).build().unwrap();
        let too_heavy = Error::TooHeavy { weight: 120, limit: 100 };
        assert_eq!(outcomes(put(&batcher, [4, 5, 6])).await, vec![Err(too_heavy.clone()); 3]);
        assert_eq!(rig.dead.all(), [(vec![120], too_heavy)]);
        assert_eq!((batcher.health().held_weight, rig.calls.len()), (0, 0));
    }

    async fn the_largest_weights_do_not_overflow(env) {
        let rig = Rig::new(&env);
        let builder = rig.builder().weigher(|item: &(char, usize)| item.1);
        let batcher = builder.merge(|item| item.0, |old, new| old.1 += new.1).build().unwrap();
        for weight in [usize::MAX, usize::MAX, 1, usize::MAX / 2 + 1, usize::MAX / 2 + 1] {
            batcher.enqueue(('a', weight)).await.unwrap();
        }
        batcher.close().await.unwrap();
        assert_eq!((batcher.health().held_weight, ledger(batcher.metrics())), (0, [4, 1, 0, 0, 0]));
    }
}
