//! Real threads.

use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::thread;

use flow_core::internal::{Gate, PAGE_SLOTS, WakeSet};
use flow_testkit::Census;
use futures_lite::future::{block_on, poll_once};

#[test]
fn a_gate_keeps_its_bound_while_waiters_give_up() {
    let (gate, holders) = (Gate::new(2), Census::new());
    let visit = |is_patient: bool| {
        let mut place = None;
        let acquire = poll_fn(|cx| gate.poll_acquire(&mut place, cx));
        if is_patient {
            block_on(acquire)
        } else {
            _ = block_on(poll_once(acquire))
        }
        if let Some(place) = place {
            return gate.leave(place);
        }
        let holder = holders.count(());
        thread::yield_now();
        drop(holder);
        gate.release(1);
    };
    thread::scope(|scope| {
        for _ in 0..5 {
            scope.spawn(|| (0..500).for_each(|turn| visit(turn % 3 > 0)));
        }
    });
    assert!(holders.peak() <= 2);
    assert_eq!(gate.try_acquire_up_to(9), 2);
}

#[test]
fn every_wake_from_other_threads_arrives_and_wakers_outlive_their_set() {
    const SLOTS: usize = 3 * PAGE_SLOTS;
    for _ in 0..20 {
        let mut set = WakeSet::default();
        (1..SLOTS / PAGE_SLOTS).for_each(|_| set.add_page());
        let threads = [0, 1, 2].map(|first| {
            let slots = (first..SLOTS).step_by(3);
            let wakers: Vec<_> = slots.map(|slot| set.waker(slot).lend(Waker::clone)).collect();
            thread::spawn(move || {
                wakers.iter().for_each(Waker::wake_by_ref);
                wakers.into_iter().for_each(Waker::wake);
            })
        });
        let mut is_woken = [false; SLOTS];
        block_on(poll_fn(|cx| {
            set.begin_round();
            std::iter::from_fn(|| set.next_woken()).for_each(|slot| is_woken[slot] = true);
            set.park(cx.waker());
            if is_woken.contains(&false) { Poll::Pending } else { Poll::Ready(()) }
        }));
        drop(set);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    }
}
