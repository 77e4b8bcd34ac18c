//! Loom checks every access to a slot, a waker cell and a payload here, and fails a model that
//! leaks a `loom::sync::Arc`, which is what the items are.

use std::future::poll_fn;
use std::task::{Poll, Waker};

use flow_core::internal::buffer::{Inlet, Owner, Ticket, Wants, buffer};
use loom::future::block_on;
use loom::sync::Arc;
use loom::sync::atomic::AtomicUsize;
use loom::sync::atomic::Ordering::Relaxed;
use loom::thread::{self, JoinHandle};

type Item = Arc<u32>;

/// Loom fails a read of this that does not happen after its creation, or a drop that does not
/// happen after every read. The value is `Relaxed`, so only the buffer can make it visible.
#[derive(Default)]
struct News(AtomicUsize);

fn opened(capacity: usize, allowed: usize) -> (Inlet<Item, News>, Owner<Item, News>) {
    let (inlet, mut owner) = buffer();
    owner.open(capacity, News::default());
    assert_eq!(owner.allow(allowed), allowed);
    (inlet, owner)
}

/// Gives the values that the buffer took.
fn produce(inlet: &Inlet<Item, News>, values: &'static [u32]) -> JoinHandle<Vec<u32>> {
    let inlet = inlet.clone();
    let push = move |value: &u32| inlet.push(&mut Some(Arc::new(*value)), Wants::Nothing).is_some();
    thread::spawn(move || values.iter().copied().filter(push).collect())
}

fn drain(owner: &mut Owner<Item, News>) -> Vec<u32> {
    let (sealed, _) = owner.seal().unwrap();
    sealed.open().0.iter().map(|item| **item).collect()
}

fn ticket(inlet: &Inlet<Item, News>) -> Ticket<News> {
    inlet.push(&mut Some(Arc::new(0)), Wants::Ticket).unwrap().ticket.unwrap()
}

fn announce(mut owner: Owner<Item, News>) {
    let (_, counterfoils) = owner.seal().unwrap().0.open();
    counterfoils.payload().0.store(7, Relaxed);
    counterfoils.release(0);
}

fn bounded(model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(model);
}

#[test]
fn a_seal_takes_exactly_the_items_that_were_accepted() {
    bounded(|| {
        let (inlet, mut owner) = opened(2, 2);
        let producers = [produce(&inlet, &[1]), produce(&inlet, &[2])];
        let mut taken = drain(&mut owner);
        taken.sort_unstable();
        assert_eq!(taken, producers.map(|producer| producer.join().unwrap()).concat());
    });
}

#[test]
fn producers_never_pass_their_allowance() {
    loom::model(|| {
        let (inlet, mut owner) = opened(4, 2);
        let producers = [produce(&inlet, &[1, 2]), produce(&inlet, &[3])];
        assert_eq!(producers.map(|producer| producer.join().unwrap()).concat().len(), 2);
        assert_eq!(drain(&mut owner).len(), 2);
    });
}

#[test]
fn a_producer_keeps_its_order_while_segments_are_freed_and_replaced() {
    bounded(|| {
        let (inlet, mut owner) = opened(1, 1);
        let producer = produce(&inlet, &[1, 2]);
        let mut taken = drain(&mut owner);
        owner.open(2, News::default());
        owner.allow(2);
        let accepted = producer.join().unwrap();
        taken.extend(drain(&mut owner));
        assert_eq!(taken, accepted);
    });
}

#[test]
fn the_owners_extra_slot_is_never_also_a_producers() {
    bounded(|| {
        let (inlet, mut owner) = buffer();
        let producer = produce(&inlet, &[1, 2]);
        owner.open(3, News::default());
        assert!(owner.push_extra(&mut Some(Arc::new(0)), Wants::Nothing).is_some());
        owner.allow(1);
        let accepted = producer.join().unwrap();
        assert!(accepted.len() <= 1);
        assert_eq!(drain(&mut owner), [vec![0], accepted].concat());
    });
}

#[test]
fn dropping_the_owner_closes_the_buffer_and_frees_every_item() {
    bounded(|| {
        let (inlet, owner) = opened(2, 2);
        let producer = produce(&inlet, &[1, 2]);
        drop(owner);
        producer.join().unwrap();
        assert!(inlet.push(&mut Some(Arc::new(3)), Wants::Nothing).is_none());
    });
}

#[test]
fn a_ticket_is_woken_and_sees_what_came_before_its_release() {
    loom::model(|| {
        let (inlet, owner) = opened(1, 1);
        let mut ticket = ticket(&inlet);
        let waiter = thread::spawn(move || {
            block_on(poll_fn(|cx| ticket.poll_released(cx.waker())));
            ticket.payload().0.load(Relaxed)
        });
        announce(owner);
        assert_eq!(waiter.join().unwrap(), 7);
    });
}

#[test]
fn a_ticket_that_is_parked_by_its_push_is_woken() {
    loom::model(|| {
        let (inlet, owner) = opened(1, 1);
        let waiter = thread::spawn(move || {
            let mut ticket: Option<Ticket<News>> = None;
            block_on(poll_fn(|cx| match &mut ticket {
                Some(ticket) => ticket.poll_released(cx.waker()),
                None => {
                    let wants = Wants::ParkedTicket(cx.waker().clone());
                    ticket = inlet.push(&mut Some(Arc::new(0)), wants).unwrap().ticket;
                    Poll::Pending
                }
            }));
            ticket.unwrap().payload().0.load(Relaxed)
        });
        while owner.claimed() == 0 {
            thread::yield_now();
        }
        announce(owner);
        assert_eq!(waiter.join().unwrap(), 7);
    });
}

#[test]
fn a_ticket_that_changes_its_waker_is_woken_through_the_new_one() {
    loom::model(|| {
        let (inlet, owner) = opened(1, 1);
        let mut ticket = ticket(&inlet);
        let waiter = thread::spawn(move || {
            let _ = ticket.poll_released(Waker::noop());
            block_on(poll_fn(|cx| ticket.poll_released(cx.waker())));
            ticket.payload().0.load(Relaxed)
        });
        announce(owner);
        assert_eq!(waiter.join().unwrap(), 7);
    });
}

#[test]
fn a_ticket_dropped_during_its_release_frees_its_waker_once() {
    struct Idle;
    #[expect(clippy::manual_noop_waker, reason = "the test counts its references")]
    impl std::task::Wake for Idle {
        fn wake(self: std::sync::Arc<Self>) {}
    }

    for is_parked_by_its_push in [false, true] {
        loom::model(move || {
            let (inlet, owner) = opened(1, 1);
            let task = std::sync::Arc::new(Idle);
            let waker = Waker::from(task.clone());
            let wants = match is_parked_by_its_push {
                true => Wants::ParkedTicket(waker.clone()),
                false => Wants::Ticket,
            };
            let mut ticket = inlet.push(&mut Some(Arc::new(0)), wants).unwrap().ticket.unwrap();
            let waiter = thread::spawn(move || _ = ticket.poll_released(&waker));
            announce(owner);
            waiter.join().unwrap();
            assert_eq!(std::sync::Arc::strong_count(&task), 1);
        });
    }
}
