use flow_core::internal::{Wakeups, contain};
use flow_testkit::{WakeProbe, expected_panic};

#[test]
fn wakers_are_touched_only_when_the_list_is_dropped() {
    let ([woken, discarded], mut wakeups) = (<[WakeProbe; 2]>::default(), Wakeups::default());
    wakeups.wake(woken.waker());
    wakeups.discard(discarded.waker());
    assert_eq!((woken.take_woken(), discarded.wakers_held()), (false, 1));
    drop(wakeups);
    assert_eq!((woken.take_woken(), discarded.take_woken()), (true, false));
    assert_eq!((woken.wakers_held(), discarded.wakers_held()), (0, 0));
}

#[test]
fn a_panic_is_contained_even_if_its_payload_panics_when_dropped() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            expected_panic();
        }
    }
    assert!(contain(|| std::panic::resume_unwind(Box::new(Bomb))).is_none());
}
