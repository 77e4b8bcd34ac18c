//! Loom fails a model in which a thread waits for ever, or in which two uses of the cell are not
//! ordered. Only the gate orders them.

#![expect(clippy::arc_with_non_send_sync, reason = "loom shares its cells between its threads")]

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Waker};

use flow_core::internal::{Gate, Place};
use loom::cell::Cell;
use loom::future::block_on;
use loom::thread::{self, JoinHandle};

struct Guarded {
    gate: Gate,
    uses: Cell<u32>,
}

impl Guarded {
    /// A gate of one permit, which is taken.
    fn held() -> Arc<Self> {
        let gate = Gate::new(1);
        assert!(gate.try_acquire());
        Arc::new(Self { gate, uses: Cell::new(0) })
    }

    fn poll(&self, place: &mut Option<Place>) -> bool {
        self.gate.poll_acquire(place, &mut Context::from_waker(Waker::noop())).is_ready()
    }

    fn acquire(&self, mut place: Option<Place>) {
        block_on(poll_fn(|cx| self.gate.poll_acquire(&mut place, cx)));
    }

    fn use_and_release(&self) {
        self.uses.set(self.uses.get() + 1);
        self.gate.release(1);
    }

    fn wait_until_idle(&self) {
        let mut place = None;
        block_on(poll_fn(|cx| self.gate.poll_idle(&mut place, cx)));
    }

    fn assert_one_permit_is_free(&self) {
        assert!(!self.gate.has_waiters());
        assert_eq!((self.gate.held(), self.gate.try_acquire_up_to(9)), (0, 1));
    }
}

fn spawn(guarded: &Arc<Guarded>, work: impl FnOnce(&Guarded) + 'static) -> JoinHandle<()> {
    let guarded = guarded.clone();
    thread::spawn(move || work(&guarded))
}

fn model(scenario: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.check(scenario);
}

#[test]
fn a_release_reaches_the_second_waiter_when_the_first_is_dropped() {
    model(|| {
        let guarded = Guarded::held();
        let (mut first, mut second) = (None, None);
        assert!(!guarded.poll(&mut first) && !guarded.poll(&mut second));
        let threads = [
            spawn(&guarded, Guarded::use_and_release),
            spawn(&guarded, |guarded| guarded.gate.leave(first.unwrap())),
        ];
        guarded.acquire(second);
        guarded.use_and_release();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        guarded.assert_one_permit_is_free();
    });
}

#[test]
fn a_release_against_the_only_waiter_leaving_frees_the_permit_for_a_newcomer() {
    model(|| {
        let (guarded, mut place) = (Guarded::held(), None);
        assert!(!guarded.poll(&mut place));
        let threads = [
            spawn(&guarded, Guarded::use_and_release),
            spawn(&guarded, |guarded| guarded.gate.leave(place.unwrap())),
        ];
        guarded.acquire(None);
        guarded.use_and_release();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        guarded.assert_one_permit_is_free();
    });
}

#[test]
fn each_holder_sees_the_work_of_the_last() {
    model(|| {
        let guarded = Guarded::held();
        let take_a_turn = |guarded: &Guarded| {
            guarded.acquire(None);
            guarded.use_and_release();
        };
        let threads = [spawn(&guarded, take_a_turn), spawn(&guarded, take_a_turn)];
        guarded.use_and_release();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(guarded.uses.get(), 3);
        guarded.assert_one_permit_is_free();
    });
}

#[test]
fn a_newcomer_never_passes_a_waiter() {
    model(|| {
        let (guarded, mut place) = (Guarded::held(), None);
        assert!(!guarded.poll(&mut place));
        let holder = spawn(&guarded, Guarded::use_and_release);
        assert!(!guarded.gate.try_acquire());
        holder.join().unwrap();
        assert!(guarded.poll(&mut place));
    });
}

#[test]
fn whoever_finds_the_gate_idle_sees_the_work_of_its_holders() {
    model(|| {
        let guarded = Guarded::held();
        spawn(&guarded, Guarded::use_and_release);
        if guarded.gate.held() > 0 {
            guarded.wait_until_idle();
        }
        assert_eq!(guarded.uses.get(), 1);
    });
}

#[test]
fn whoever_counts_no_holders_sees_their_work() {
    model(|| {
        let guarded = Guarded::held();
        spawn(&guarded, Guarded::use_and_release);
        while guarded.gate.held() > 0 {
            thread::yield_now();
        }
        assert_eq!(guarded.uses.get(), 1);
    });
}

#[test]
fn idleness_is_noticed_whichever_of_two_holders_is_last() {
    model(|| {
        let guarded = Arc::new(Guarded { gate: Gate::new(2), uses: Cell::new(0) });
        assert_eq!(guarded.gate.try_acquire_up_to(2), 2);
        spawn(&guarded, Guarded::use_and_release);
        spawn(&guarded, |guarded| guarded.gate.release(1));
        guarded.wait_until_idle();
        assert_eq!(guarded.uses.get(), 1);
    });
}
