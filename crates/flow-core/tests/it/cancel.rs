use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use flow_core::CancelToken;
use flow_testkit::{WakeProbe, expected_panic};
use futures_lite::FutureExt;

#[test]
fn cancelling_any_clone_wakes_every_waiter_and_lasts() {
    let (token, probes) = (CancelToken::new(), [(); 3].map(|()| WakeProbe::new()));
    let mut waits = probes.each_ref().map(|probe| (probe, token.cancelled()));
    assert!(waits.iter_mut().all(|(probe, wait)| probe.poll(wait).is_pending()));
    assert!(!token.is_cancelled());
    token.clone().cancel();
    assert!(
        waits.iter_mut().all(|(probe, wait)| probe.take_woken() && probe.poll(wait).is_ready())
    );
    token.cancel();
    assert!(token.is_cancelled() && probes[0].poll(&mut token.cancelled()).is_ready());
}

#[test]
fn a_wait_keeps_only_its_last_waker_and_none_once_dropped() {
    let (token, first, last) = (CancelToken::new(), WakeProbe::new(), WakeProbe::new());
    let mut wait = token.cancelled();
    assert!(first.poll(&mut wait).is_pending() && last.poll(&mut wait).is_pending());
    assert_eq!((first.wakers_held(), last.wakers_held()), (0, 1));
    drop(wait);
    assert_eq!(last.wakers_held(), 0);
}

#[test]
fn waits_that_come_and_go_allocate_nothing() {
    let (token, probe) = (CancelToken::new(), WakeProbe::new());
    let wait = || assert!(probe.poll(&mut token.cancelled()).is_pending());
    wait();
    assert_eq!(allocation_counter::measure(|| (0..1000).for_each(|_| wait())).count_total, 0);
}

#[test]
fn a_waker_may_use_the_token_and_panic() {
    struct Meddler(CancelToken);
    impl Wake for Meddler {
        fn wake(self: Arc<Self>) {
            self.0.cancel();
            assert!(WakeProbe::new().poll(&mut self.0.cancelled()).is_ready());
            expected_panic();
        }
    }
    let (token, probe) = (CancelToken::new(), WakeProbe::new());
    let (mut first, mut second) = (token.cancelled(), token.cancelled());
    let meddler = Waker::from(Arc::new(Meddler(token.clone())));
    assert!(first.poll(&mut Context::from_waker(&meddler)).is_pending());
    assert!(probe.poll(&mut second).is_pending());
    token.cancel();
    assert!(probe.take_woken());
}

#[test]
fn the_token_and_its_future_can_be_shared_and_moved() {
    fn check<T: Send + Sync + Unpin + std::fmt::Debug + 'static>() {}
    check::<CancelToken>();
    check::<flow_core::Cancelled>();
}
