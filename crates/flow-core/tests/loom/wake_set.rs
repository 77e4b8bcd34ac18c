//! Loom fails a model in which the owner waits for ever. The news is `Relaxed`, so only the wake
//! can make it visible.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use flow_core::internal::{PAGE_SLOTS, WakeSet};
use loom::future::block_on;
use loom::sync::atomic::{AtomicBool, Ordering::Relaxed};
use loom::thread;

fn model(scenario: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.check(scenario);
}

fn announce(set: &mut WakeSet, slot: usize) -> (usize, Arc<AtomicBool>) {
    let (news, waker) = (Arc::new(AtomicBool::new(false)), set.waker(slot).lend(Waker::clone));
    let sent = news.clone();
    thread::spawn(move || {
        sent.store(true, Relaxed);
        waker.wake();
    });
    (slot, news)
}

/// Looks at a slot's news only when the slot has been woken.
fn hear_all(set: &mut WakeSet, mut awaited: Vec<(usize, Arc<AtomicBool>)>) {
    block_on(poll_fn(|cx| {
        set.begin_round();
        while let Some(woken) = set.next_woken() {
            awaited.retain(|(slot, news)| *slot != woken || !news.load(Relaxed));
        }
        if awaited.is_empty() {
            return Poll::Ready(());
        }
        set.park(cx.waker());
        Poll::Pending
    }));
}

#[test]
fn no_wake_is_lost_in_one_slot_one_page_or_two_pages() {
    for slots in [[0, 0], [0, 1], [0, PAGE_SLOTS]] {
        model(move || {
            let mut set = WakeSet::default();
            set.add_page();
            let awaited = slots.map(|slot| announce(&mut set, slot));
            hear_all(&mut set, awaited.into());
        });
    }
}

#[test]
fn a_wake_from_another_thread_is_not_lost_behind_a_slots_own() {
    model(|| {
        let mut set = WakeSet::default();
        let awaited = announce(&mut set, 5);
        set.waker(5).lend(Waker::wake_by_ref);
        hear_all(&mut set, vec![awaited]);
    });
}

#[test]
fn a_wake_may_race_the_drop_of_the_set() {
    model(|| {
        let mut set = WakeSet::default();
        set.add_page();
        announce(&mut set, PAGE_SLOTS);
        block_on(poll_fn(|cx| {
            set.park(cx.waker());
            Poll::Ready(())
        }));
    });
}
