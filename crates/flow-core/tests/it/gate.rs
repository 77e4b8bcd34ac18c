use std::task::Context;

use flow_core::internal::{Gate, Place};
use flow_testkit::WakeProbe;

#[derive(Default)]
pub struct Waiter {
    pub place: Option<Place>,
    pub probe: WakeProbe,
}

impl Waiter {
    pub fn acquires(&mut self, gate: &Gate) -> bool {
        gate.poll_acquire(&mut self.place, &mut Context::from_waker(&self.probe.waker())).is_ready()
    }

    fn finds_idle(&mut self, gate: &Gate) -> bool {
        gate.poll_idle(&mut self.place, &mut Context::from_waker(&self.probe.waker())).is_ready()
    }
}

#[test]
fn a_release_of_several_serves_the_line_in_order_and_frees_the_rest() {
    let (gate, mut waiters) = (Gate::new(5), <[Waiter; 3]>::default());
    assert_eq!(gate.try_acquire_up_to(9), 5);
    assert!(waiters.iter_mut().all(|waiter| !waiter.acquires(&gate)));
    gate.release(2);
    assert_eq!(waiters.each_ref().map(|waiter| waiter.probe.take_woken()), [true, true, false]);
    assert!(gate.has_waiters() && !gate.try_acquire());
    gate.release(3);
    assert!(waiters.iter_mut().all(|waiter| waiter.acquires(&gate)));
    assert_eq!((gate.held(), gate.try_acquire_up_to(9)), (3, 2));
}

#[test]
fn the_largest_gate_counts_right() {
    let gate = Gate::new(usize::MAX);
    assert!(Waiter::default().finds_idle(&gate));
    assert_eq!((gate.try_acquire_up_to(3), gate.held()), (3, 3));
    gate.release(3);
    assert_eq!(gate.held(), 0);
}

#[test]
fn a_moment_of_idleness_is_not_missed() {
    let (gate, mut watcher) = (Gate::new(2), Waiter::default());
    assert_eq!(gate.try_acquire_up_to(2), 2);
    assert!(!watcher.finds_idle(&gate));
    gate.release(1);
    assert!(!watcher.probe.take_woken() && !watcher.finds_idle(&gate));
    gate.release(1);
    assert!(gate.try_acquire());
    assert!(watcher.probe.take_woken() && watcher.finds_idle(&gate));
}

#[test]
fn a_permit_that_passes_to_a_waiter_is_no_idleness() {
    let (gate, [mut waiter, mut watcher]) = (Gate::new(1), <[Waiter; 2]>::default());
    assert!(gate.try_acquire() && !waiter.acquires(&gate) && !watcher.finds_idle(&gate));
    gate.release(1);
    assert!(!watcher.finds_idle(&gate));
    gate.leave(waiter.place.unwrap());
    assert!(watcher.finds_idle(&gate));
}
