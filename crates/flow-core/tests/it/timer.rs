use std::future::poll_fn;
use std::task::Context;
use std::time::{Duration, Instant};

use flow_core::internal::{Timer, deadline};
use flow_core::{BoxFuture, Runtime};
use flow_testkit::{Flavor, WakeProbe, ms, on_every_runtime};
use futures_lite::future::{poll_once, yield_now};

on_every_runtime! {
    async fn a_sleep_lasts_exactly_and_leaves_no_timer(env) {
        Timer::sleep(&env.runtime(), ms(250)).await;
        assert_eq!((env.elapsed(), env.timers()), (ms(250), 0));
    }

    async fn no_wait_and_an_endless_one_set_no_timer(env) {
        let runtime = env.runtime();
        assert!(poll_once(Timer::sleep(&runtime, Duration::ZERO)).await.is_some());
        assert!(poll_once(Timer::sleep(&runtime, Duration::MAX)).await.is_none());
        assert_eq!((env.timers_made(), deadline(runtime.now(), Duration::MAX)), (0, None));
    }

    async fn a_deadline_that_moves_later_keeps_its_timer(env) {
        let (runtime, mut timer) = (env.runtime(), Timer::default());
        let start = runtime.now();
        for end in 100..200 {
            assert!(poll_once(poll_fn(|cx| timer.poll_until(&runtime, start + ms(end), cx))).await.is_none());
        }
        assert_eq!(env.timers_made(), 1);
        let woke_at = poll_fn(|cx| timer.poll_until(&runtime, start + ms(200), cx)).await;
        assert_eq!((woke_at - start, env.timers_made(), env.timers()), (ms(200), 2, 0));
    }

    async fn a_deadline_that_moves_earlier_is_kept(env) {
        let (runtime, mut timer) = (env.runtime(), Timer::default());
        let start = runtime.now();
        poll_once(poll_fn(|cx| timer.poll_until(&runtime, start + ms(100), cx))).await;
        poll_fn(|cx| timer.poll_until(&runtime, start + ms(10), cx)).await;
        assert_eq!(env.elapsed(), ms(10));
    }

    async fn disarming_drops_the_timer_and_its_waker(env) {
        let (runtime, mut timer, probe) = (env.runtime(), Timer::default(), WakeProbe::new());
        let end = runtime.now() + ms(100);
        assert!(probe.poll(&mut poll_fn(|cx| timer.poll_until(&runtime, end, cx))).is_pending());
        timer.disarm();
        assert_eq!((env.timers(), probe.wakers_held()), (0, 0));
    }
}

#[test]
fn a_deadline_is_seen_while_tokios_budget_is_spent() {
    Flavor::Tokio.run(|env| async move {
        let runtime = env.runtime();
        let mut sleep = std::pin::pin!(Timer::sleep(&runtime, ms(10)));
        assert!(poll_once(&mut sleep).await.is_none());
        env.burn(ms(10));
        yield_now().await;
        while tokio::task::coop::has_budget_remaining() {
            tokio::task::coop::consume_budget().await;
        }
        assert!(poll_once(&mut sleep).await.is_some());
    });
}

#[test]
fn timers_that_fire_early_make_it_yield_rather_than_spin() {
    struct Hasty(Instant);
    impl Runtime for Hasty {
        fn now(&self) -> Instant {
            self.0
        }
        fn sleep_until(&self, _: Instant) -> BoxFuture {
            Box::pin(async {})
        }
        fn spawn(&self, _: BoxFuture) {}
    }
    let (runtime, probe) = (Hasty(Instant::now()), WakeProbe::new());
    let (end, waker) = (runtime.0 + ms(1), probe.waker());
    let polled = Timer::default().poll_until(&runtime, end, &mut Context::from_waker(&waker));
    assert!(polled.is_pending() && probe.take_woken());

    let unsupported = runtime.signal(flow_core::Signal::Terminate).err().unwrap();
    assert_eq!(unsupported.kind(), std::io::ErrorKind::Unsupported);
}
