//! The arena, the line and the gate, each against a `VecDeque`.

use std::collections::VecDeque;

use flow_core::internal::{Arena, Gate, Line, List, Wakeups};
use flow_testkit::WakeProbe;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::gate::Waiter;

fn config() -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(0xF10);
    ProptestConfig { failure_persistence: None, rng_seed, ..ProptestConfig::default() }
}

/// Which of four things to do, and to whom.
fn steps() -> impl Strategy<Value = Vec<(u8, Index)>> {
    vec((0..4u8, any::<Index>()), 0..80)
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_list_keeps_its_order_through_any_insertion_and_removal(steps in steps()) {
        let (mut arena, mut list, mut model) = (Arena::default(), List::default(), VecDeque::new());
        for (value, (action, pick)) in steps.into_iter().enumerate() {
            match action {
                0 => model.push_back((arena.push_back(&mut list, value), value)),
                1 => {
                    let (at, id) = (pick.index(model.len() + 1), arena.insert(value));
                    arena.link_before(&mut list, model.get(at).map(|(next, _)| *next), id);
                    model.insert(at, (id, value));
                }
                2 if !model.is_empty() => {
                    let (id, value) = model.remove(pick.index(model.len())).unwrap();
                    assert_eq!(arena.remove_from(&mut list, id), value);
                }
                _ => assert_eq!(arena.pop_front(&mut list), model.pop_front().map(|(_, v)| v)),
            }
            arena.trim();
            assert_eq!(arena.len(), model.len());
            assert!(arena.iter(&list).eq(model.iter().map(|(_, value)| value)));
            let backwards = std::iter::successors(list.back(), |&id| arena.previous(id));
            assert!(backwards.eq(model.iter().rev().map(|(id, _)| *id)));
        }
    }

    #[test]
    fn a_line_serves_from_the_front_and_nobody_passes_a_large_demand(steps in steps()) {
        let (mut line, mut model) = (Line::<usize>::default(), Vec::new());
        for (action, pick) in steps {
            let mut wakeups = Wakeups::default();
            let mut newly_served = Vec::new();
            match action {
                0 | 1 => {
                    let (demand, probe) = (pick.index(4), WakeProbe::new());
                    model.push((line.join(demand, &probe.waker()), demand, probe, false));
                }
                2 if !model.is_empty() => {
                    let (place, demand, _, is_served) = model.remove(pick.index(model.len()));
                    assert_eq!(line.leave(place, &mut wakeups), is_served.then_some(demand));
                }
                _ => {
                    let most = pick.index(4);
                    line.serve(&mut wakeups, |demand| *demand <= most);
                    let unserved = (0..model.len()).filter(|&n| !model[n].3);
                    newly_served.extend(unserved.take_while(|&n| model[n].1 <= most));
                }
            }
            drop(wakeups);
            for (n, (place, _, probe, is_served)) in model.iter_mut().enumerate() {
                assert_eq!(probe.take_woken(), newly_served.contains(&n));
                *is_served |= newly_served.contains(&n);
                let polled = line.poll(place, &probe.waker(), &mut Wakeups::default());
                assert_eq!(polled.is_ready(), *is_served);
            }
            assert_eq!(line.has_waiters(), model.iter().any(|waiter| !waiter.3));
        }
    }

    #[test]
    fn a_gates_permits_always_belong_to_the_first_who_came(permits in 1..4usize, steps in steps()) {
        let (gate, mut comers) = (Gate::new(permits), Vec::<Waiter>::new());
        for (action, pick) in steps {
            let mut moved_up = None;
            if action < 2 || comers.is_empty() {
                let mut newcomer = Waiter::default();
                assert_eq!(newcomer.acquires(&gate), comers.len() < permits);
                comers.push(newcomer);
            } else {
                let n = pick.index(comers.len());
                if action == 2 && comers[n].place.is_some() {
                    assert_eq!(comers[n].acquires(&gate), n < permits);
                } else {
                    let Waiter { place, probe } = comers.remove(n);
                    place.map_or_else(|| gate.release(1), |place| gate.leave(place));
                    assert_eq!(probe.wakers_held(), 0);
                    moved_up = (n < permits).then_some(permits - 1);
                }
            }
            for (n, comer) in comers.iter().enumerate() {
                assert_eq!(comer.probe.take_woken(), Some(n) == moved_up);
            }
            assert_eq!(gate.held(), comers.len().min(permits));
            assert_eq!(gate.has_waiters(), comers.len() > permits);
        }
    }
}
