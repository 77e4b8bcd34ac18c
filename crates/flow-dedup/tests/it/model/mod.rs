//! Random options and operations, compared with a reference after every step.

mod reference;
mod rig;

use flow_dedup::{Dedup, Eviction};
use flow_testkit::Flavor;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use proptest::{collection, option, sample};

use self::rig::Rig;
use crate::support::Colliding;

const KEYS: u64 = 4;

/// Durations are in milliseconds.
#[derive(Clone, Copy, Debug)]
struct Options {
    max_size: usize,
    eviction: Eviction,
    ttl: Option<u64>,
    has_ttl_for: bool,
    refresh_after: Option<u64>,
    timeout: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Answer {
    Value,
    Error,
    Panic,
}

/// An index picks among the callers, or the loads, that exist at the time.
#[derive(Clone, Copy, Debug)]
enum Step {
    Call {
        key: u64,
        forces: bool,
    },
    Poll(usize),
    Drop(usize),
    Answer {
        load: usize,
        answer: Answer,
        then_poll: bool,
    },
    /// A long streak makes later reads skip the lock.
    Get {
        key: u64,
        times: usize,
    },
    Insert(u64),
    Invalidate(u64),
    Clear,
    Advance(u64),
}

/// What `ttl_for` says of a value.
fn own_lifetime(value: u64) -> u64 {
    [5000, 200, 0, 900, 1500][value as usize % 5]
}

fn options() -> impl Strategy<Value = Options> {
    let millis = |choices: &'static [u64]| option::of(sample::select(choices));
    let sizes = sample::select(&[0, 1, 2, 3, 100_000][..]);
    let times = (millis(&[300, 1200]), millis(&[100, 200]), millis(&[100, 700]));
    (sizes, any::<[bool; 2]>(), times).prop_map(|(max_size, flags, (ttl, refresh, timeout))| {
        let [by_frequency, has_ttl_for] = flags.map(|flag| flag && max_size > 0);
        let eviction = if by_frequency { Eviction::Frequency } else { Eviction::Fifo };
        let refresh_after = refresh.filter(|_| max_size > 0);
        Options { max_size, eviction, ttl, has_ttl_for, refresh_after, timeout }
    })
}

/// From one flat tuple, which is much quicker to generate than a union of strategies.
fn step() -> impl Strategy<Value = Step> {
    (0..32_u8, 0..120_usize).prop_map(|(kind, pick)| {
        // Low keys are the most likely, so that callers meet.
        let key = [0, 0, 0, 1, 1, 2, KEYS - 1][pick % 7];
        let answer = |answer| Step::Answer { load: pick / 4, answer, then_poll: pick % 4 > 0 };
        match kind {
            0..9 => Step::Call { key, forces: kind == 0 },
            9..13 => Step::Poll(pick),
            13..16 => Step::Drop(pick),
            16..21 => answer(Answer::Value),
            21 => answer(Answer::Error),
            22 => answer(Answer::Panic),
            23 => Step::Get { key, times: [1, 20, 130][pick % 3] },
            24..26 => Step::Insert(key),
            26 if pick % 3 == 0 => Step::Clear,
            26 => Step::Invalidate(key),
            _ => Step::Advance([1, 99, 100, 100, 200, 600][pick % 6]),
        }
    })
}

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` override the defaults.
fn config() -> Config {
    let config = Config { failure_persistence: None, ..Config::default() };
    match config.rng_seed {
        RngSeed::Random => Config { rng_seed: RngSeed::Fixed(1), ..config },
        RngSeed::Fixed(_) => config,
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn the_cache_agrees_with_its_reference(
        options in options(),
        steps in collection::vec(step(), 1..60),
    ) {
        Flavor::Custom.run(|env| async move {
            let mut rig = Rig::new(env, options);
            for step in steps {
                rig.take(step).await;
            }
            rig.finish().await;
        });
    }
}

/// Sharding needs more entries than a reference could follow quickly, so this checks the bound.
#[test]
fn a_sharded_cache_evicts_exactly_when_it_is_full() {
    const SIZE: usize = 1025;
    for (seed, eviction) in (0..4).zip([Eviction::Fifo, Eviction::Frequency].into_iter().cycle()) {
        let mut random = fastrand::Rng::with_seed(seed);
        let cache = Dedup::<_, _, ()>::builder().max_size(SIZE).eviction(eviction).build().unwrap();
        let hashes = if seed < 2 { 7 } else { 2000 };
        for step in 0..10_000 {
            let n = random.u64(..2000);
            let (key, len, evicted) =
                (Colliding(n % hashes, n), cache.len(), cache.stats().evicted);
            let was_absent = cache.get(&key).is_none();
            if random.u8(..10) == 0 {
                cache.invalidate(&key);
                assert_eq!((cache.len(), cache.get(&key)), (len - usize::from(!was_absent), None));
            } else {
                cache.insert(key, step);
                assert_eq!(cache.len(), SIZE.min(len + usize::from(was_absent)));
                assert_eq!(cache.stats().evicted - evicted, u64::from(was_absent && len == SIZE));
            }
        }
        cache.assert_invariants();
    }
}
