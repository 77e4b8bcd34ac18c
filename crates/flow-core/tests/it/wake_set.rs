use std::task::Waker;

use flow_core::internal::{PAGE_SLOTS, WakeSet, contain};
use flow_testkit::{WakeProbe, expected_panic};

fn round(set: &mut WakeSet) -> Vec<usize> {
    set.begin_round();
    let mut slots: Vec<_> = std::iter::from_fn(|| set.next_woken()).collect();
    slots.sort_unstable();
    slots
}

#[test]
fn each_waker_names_its_own_slot_in_any_page() {
    // Enough pages for three to share each of the root's bits.
    let (pages, mut set) = (190, WakeSet::default());
    (1..pages).for_each(|_| set.add_page());
    for slot in 0..pages * PAGE_SLOTS {
        let waker = set.waker(slot).lend(Waker::clone);
        match slot % 3 {
            0 => waker.wake(),
            1 => (0..2).for_each(|_| waker.wake_by_ref()),
            _ => set.waker(slot).lend(Waker::wake_by_ref),
        }
        assert!(set.has_woken());
        assert_eq!(round(&mut set), [slot]);
        assert!(!set.has_woken());
    }
}

#[test]
fn a_slot_that_is_woken_again_waits_for_the_rest_of_its_round() {
    let mut set = WakeSet::default();
    (0..3).for_each(|slot| set.waker(slot).wake());
    let mut order = Vec::new();
    for _ in 0..6 {
        set.begin_round();
        order.push(set.next_woken().unwrap());
        set.waker(order[order.len() - 1]).wake();
    }
    assert_eq!(order, [0, 1, 2, 0, 1, 2]);
}

#[test]
fn the_owner_is_woken_once_for_a_burst_and_at_once_if_it_parks_with_work() {
    let (mut set, owner) = (WakeSet::default(), WakeProbe::new());
    let wakers = [0, 1].map(|slot| set.waker(slot).lend(Waker::clone));
    set.park(&owner.waker());
    assert!(!owner.take_woken());
    assert_eq!(wakers.map(|waker| (waker.wake(), owner.take_woken()).1), [true, false]);
    set.park(&owner.waker());
    assert!(owner.take_woken());
}

#[test]
fn a_wake_is_not_lost_inside_or_after_another_sets_poll() {
    let (mut outer, mut inner) = (WakeSet::default(), WakeSet::default());
    outer.waker(1).lend(|waker| inner.waker(2).lend(|_| waker.wake_by_ref()));
    assert_eq!((round(&mut outer), round(&mut inner)), (vec![1], vec![]));
    outer.waker(1).lend(|waker| {
        waker.wake_by_ref();
        inner.waker(2).lend(|_| {});
    });
    assert_eq!((round(&mut outer), round(&mut inner)), (vec![1], vec![]));
}

#[test]
fn a_wake_is_not_lost_after_a_poll_that_panicked() {
    let mut set = WakeSet::default();
    let waker = set.waker(7).lend(Waker::clone);
    contain(|| set.waker(7).lend(|_| expected_panic()));
    waker.wake_by_ref();
    assert_eq!(round(&mut set), [7]);
}

#[test]
fn the_last_waker_frees_the_pages() {
    let left = allocation_counter::measure(|| {
        let mut set = WakeSet::default();
        set.add_page();
        let [woken, dropped] = [3, 70].map(|slot| set.waker(slot).lend(Waker::clone));
        drop(set);
        woken.wake();
        dropped.wake_by_ref();
    });
    assert_eq!(left.count_current, 0);
}
