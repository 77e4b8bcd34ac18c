//! Every future, dropped at every point where it waits.

use std::pin::Pin;

use flow_batch::Signal;
use flow_testkit::{Env, WakeProbe, ms};

use crate::support::{NEVER, Polled, Rig, Store, Subject, ledger, put};

type Call = for<'a> fn(&'a Subject) -> Pin<Box<dyn Future<Output = ()> + 'a>>;

const ITEM: u32 = 99;

/// Starts `call` on a full batcher, lets the sink answer `answers` times, and drops the call
/// either before or after it has seen the last answer. Says whether it had ended.
async fn drop_midway(env: &Env, store: Store, call: Call, answers: usize, is_seen: bool) -> bool {
    let rig = Rig::stalled(env);
    let batcher = rig.on(store).max_buffer(1).max_concurrent_flushes(1).build().unwrap();
    put(&batcher, [1, 2]);
    let mut future = Polled::waiting(call(&batcher));
    for answer in 0..answers {
        rig.answer(answer, Ok(())).await;
        if (is_seen || answer + 1 < answers) && future.output().is_some() {
            future.cancel();
            rig.resume().await;
            return true;
        }
    }
    let admitted = batcher.metrics().adds;
    future.cancel();

    rig.resume().await;
    assert_eq!(rig.written.all(), [1, 2, ITEM][..admitted as usize]);
    assert_eq!(ledger(batcher.metrics()), [admitted, 0, 0, 0, 0]);
    if !batcher.health().is_closed {
        put(&batcher, [3, 4]);
        assert!(batcher.try_enqueue(5).unwrap_err().is_full(), "the room has changed");
    }
    batcher.close().await.unwrap();
    false
}

on_every_store! {
    async fn a_future_dropped_at_any_point_leaks_no_room_and_no_waker(env, store) {
        let calls: [Call; 7] = [
            |batcher| Box::pin(async { _ = batcher.add(ITEM).await.unwrap() }),
            |batcher| Box::pin(async { batcher.enqueue(ITEM).await.unwrap() }),
            |batcher| Box::pin(async { _ = batcher.submit(ITEM).await.unwrap().await.unwrap() }),
            |batcher| Box::pin(batcher.ready()),
            |batcher| Box::pin(async { batcher.flush().await.unwrap() }),
            |batcher| Box::pin(async { batcher.close().await.unwrap() }),
            |batcher| Box::pin(async { batcher.close_timeout(ms(10)).await.unwrap() }),
        ];
        for call in calls {
            for answers in 0.. {
                drop_midway(&env, store, call, answers, false).await;
                if drop_midway(&env, store, call, answers, true).await {
                    break;
                }
            }
        }
        env.settle().await;
        assert_eq!((env.tasks(), env.timers()), (0, 0));
    }

    async fn a_future_that_is_never_polled_does_nothing(env, store) {
        let batcher = Rig::new(&env).on(store).flush_age(NEVER).build().unwrap();
        put(&batcher, [1]);
        drop((batcher.add(2), batcher.enqueue(3), batcher.submit(4), batcher.ready()));
        drop((batcher.flush(), batcher.close(), batcher.close_timeout(ms(0))));
        env.settle().await;
        assert_eq!(ledger(batcher.metrics()), [0, 0, 0, 0, 1]);
        assert!(!batcher.health().is_closed);
    }

    async fn an_enqueue_dropped_in_its_yield_has_admitted_nothing(env, store) {
        let batcher = Rig::new(&env).on(store).build().unwrap();
        let probe = WakeProbe::new();
        let is_admitted = |item: &u32| probe.poll(&mut Box::pin(batcher.enqueue(*item))).is_ready();
        let admitted = (0..5000).take_while(is_admitted).count() as u64;
        assert!(admitted < 5000 && probe.take_woken());
        assert_eq!((batcher.metrics().adds, probe.wakers_held()), (admitted, 0));
        batcher.enqueue(5000).await.unwrap();
    }

    async fn a_dropped_flush_leaves_its_items_due(env, store) {
        let rig = Rig::new(&env);
        let batcher = rig.on(store).flush_age(NEVER).build().unwrap();
        put(&batcher, [1]);
        Polled::waiting(batcher.flush()).cancel();
        env.settle().await;
        assert_eq!(rig.written.all(), [1]);
    }

    async fn a_listener_dropped_after_the_signal_leaves_its_deadline(env, store) {
        let batcher = Rig::stalled(&env).on(store).build().unwrap();
        put(&batcher, [1]);
        let mut shutdown = Polled::waiting(batcher.close_on_signals([Signal::Interrupt], ms(10)));
        env.raise(Signal::Interrupt);
        assert!(shutdown.output().is_none());
        shutdown.cancel();
        env.advance(ms(10)).await;
        assert_eq!(ledger(batcher.metrics()), [0, 0, 0, 1, 0]);
    }
}
