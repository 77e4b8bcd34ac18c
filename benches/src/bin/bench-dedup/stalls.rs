//! The longest that a caller is held up while a million entries are freed.

use std::time::{Duration, Instant};

use flow_harness::{Figure, Rt, SMOL_1, Suite, TOKIO_1, Unit, Value};

use crate::subjects::{Flow, Shape, flow};

/// A maximum is at the mercy of the scheduler, so the figure is the median of this many.
const ROUNDS: usize = 3;

pub fn rows(suite: &mut Suite) {
    suite.measure("longest stall", |options| {
        let entries = options.size(1_000_000, 10_000);
        let figure = |name, stall: &dyn Fn() -> Duration| {
            let micros = (0..options.size(ROUNDS, 1)).map(|_| stall().as_secs_f64() * 1e6);
            Figure::new(format!("longest stall, {name}"), Value::of(micros), Unit::Micros)
        };
        let sweep = |setup: flow_harness::Setup| {
            figure("sweep of 1,000,000", &|| setup.run(|rt| during_sweep(rt, entries))).on(setup)
        };
        Ok(vec![
            sweep(TOKIO_1),
            sweep(SMOL_1),
            figure("clear_cache of 1,000,000", &|| TOKIO_1.run(|rt| during_clear(rt, entries))),
            figure("growing to 1,000,000", &|| TOKIO_1.run(|rt| while_growing(rt, entries))),
        ])
    });
}

fn filled(rt: &Rt, entries: u64, ttl: Option<Duration>) -> Flow {
    let cache = flow(rt, Shape { capacity: usize::MAX, ttl });
    (0..entries).for_each(|key| cache.insert(key, key));
    cache
}

/// The caller shares its one thread with the sweep.
async fn during_sweep(rt: Rt, entries: u64) -> Duration {
    let cache = filled(&rt, entries, Some(Duration::from_millis(1)));
    let mut longest = Duration::ZERO;
    while !cache.is_empty() {
        let started = Instant::now();
        assert_eq!(cache.get(&entries), None);
        rt.yield_now().await;
        longest = longest.max(started.elapsed());
    }
    assert_eq!(cache.stats().expired, entries);
    longest
}

/// The caller is on another thread.
async fn during_clear(rt: Rt, entries: u64) -> Duration {
    let cache = filled(&rt, entries, None);
    let longest = std::thread::scope(|scope| {
        let clearing = scope.spawn(|| {
            std::thread::sleep(Duration::from_millis(2));
            cache.clear_cache();
        });
        let keys = (0..entries).cycle().take_while(|_| !clearing.is_finished());
        keys.map(|key| timed(|| assert!(cache.get(&key).is_none_or(|value| value == key)))).max()
    });
    assert!(cache.is_empty());
    longest.unwrap_or_default()
}

async fn while_growing(rt: Rt, entries: u64) -> Duration {
    let cache = filled(&rt, 0, None);
    let longest = (0..entries).map(|key| timed(|| cache.insert(key, key))).max();
    assert_eq!(cache.len() as u64, entries);
    longest.unwrap_or_default()
}

fn timed(work: impl FnOnce()) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}
