//! Hits in percent, on seeded traces, for a cache of 1% and of 10% of the keys.

use flow_harness::{Figure, Goal, Options, Rt, Suite, TOKIO_1, Unit};

use crate::subjects::{Shape, Subject, flow, frequency, moka, quick};

const KEYS: usize = 100_000;
const READS: usize = 3_000_000;
/// Scans and changes of keys come round this often.
const PHASE: usize = 200_000;
const SCAN: usize = 50_000;
/// The points by which Frequency may trail the better peer.
const TOLERANCE: f64 = 0.5;

#[derive(Clone, Copy)]
enum Twist {
    None,
    /// The end of each phase reads keys that are never read again.
    Scans,
    /// Each phase has keys of its own.
    Shifts,
}

pub fn rows(suite: &mut Suite) {
    for (name, exponent, twist) in [
        ("Zipf 0.7", 0.7, Twist::None),
        ("Zipf 0.9", 0.9, Twist::None),
        ("Zipf 1.2", 1.2, Twist::None),
        ("scans", 0.9, Twist::Scans),
        ("changing keys", 0.9, Twist::Shifts),
    ] {
        suite.measure(format!("hit rate, {name}"), move |options| {
            let trace = trace(exponent, twist, options);
            let at = |percent| {
                let shape = Shape { capacity: KEYS * percent / 100, ttl: None };
                let trace = trace.clone();
                let name = format!("hit rate, {name}, {percent}% cached");
                TOKIO_1.run(|rt| figures(rt, name, shape, trace))
            };
            // The sizes share nothing, and moka takes seconds over each.
            let sizes = std::thread::scope(|scope| {
                [1, 10].map(|percent| scope.spawn(move || at(percent))).map(|size| size.join())
            });
            Ok(sizes.into_iter().flat_map(Result::unwrap).collect())
        });
    }
}

async fn figures(rt: Rt, name: String, shape: Shape, trace: Vec<u64>) -> [Figure; 3] {
    let ours = hit_rate(frequency(&rt, shape), &trace).await;
    let beside = |peer, rate| Figure::new(&name, ours, Unit::Percent).peer(peer, rate);
    let rival = |peer, rate: f64| {
        beside(peer, rate).must(Goal::AtLeast(rate - TOLERANCE)).aim(Goal::AtLeast(rate))
    };
    [
        rival("quick_cache", hit_rate(quick(&rt, shape), &trace).await),
        rival("moka", hit_rate(moka(&rt, shape), &trace).await),
        beside("Fifo", hit_rate(flow(&rt, shape), &trace).await),
    ]
}

async fn hit_rate(cache: impl Subject<u64, u64>, trace: &[u64]) -> f64 {
    let mut loads = 0;
    for &key in trace {
        let load = async {
            loads += 1;
            Ok(key)
        };
        assert_eq!(cache.call(&key, load).await.unwrap(), key);
    }
    100.0 * (trace.len() - loads) as f64 / trace.len() as f64
}

fn trace(exponent: f64, twist: Twist, options: &Options) -> Vec<u64> {
    let add_weight = |sum: &mut f64, rank: usize| {
        *sum += (rank as f64).powf(-exponent);
        Some(*sum)
    };
    let sums: Vec<f64> = (1..=KEYS).scan(0.0, add_weight).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let key = |read: usize| {
        let point = random.f64() * sums[KEYS - 1];
        let rank = sums.partition_point(|&sum| sum < point);
        match twist {
            Twist::Scans if read % PHASE >= PHASE - SCAN => KEYS + read,
            Twist::Shifts => read / PHASE * KEYS + rank,
            Twist::None | Twist::Scans => rank,
        }
    };
    (0..options.size(READS, READS / 100)).map(key).map(|key| key as u64).collect()
}
