use std::time::Duration;

use flow_core::{Retry, Verdict};
use flow_testkit::ms;

fn delays(retry: Retry) -> Vec<u128> {
    let delays = (1..).map_while(|attempts| retry.delay_after(attempts, Verdict::Retry));
    delays.map(|delay| delay.as_millis()).collect()
}

#[test]
fn retries_count_the_attempts_after_the_first() {
    assert_eq!(delays(Retry::none()), []);
    assert_eq!(Retry::default(), Retry::none());
    assert_eq!(delays(Retry::fixed(3, ms(70))), [70, 70, 70]);
}

#[test]
fn a_fixed_delay_is_capped_only_on_request() {
    assert_eq!(delays(Retry::fixed(1, ms(3_600_000))), [3_600_000]);
    assert_eq!(delays(Retry::fixed(1, ms(3_600_000)).max_delay(ms(5))), [5]);
}

#[test]
fn an_exponential_delay_doubles_up_to_its_cap() {
    let retry = Retry::exponential(5, ms(5000)).jitter(false);
    assert_eq!(delays(retry), [5000, 10_000, 20_000, 30_000, 30_000]);
    assert_eq!(delays(retry.max_delay(ms(50_000))), [5000, 10_000, 20_000, 40_000, 50_000]);
}

#[test]
fn jitter_spreads_delays_over_the_upper_half_and_never_passes_the_cap() {
    fastrand::seed(1);
    for retry in [Retry::exponential(1000, ms(1000)), Retry::fixed(1000, ms(1000)).jitter(true)] {
        let delays = delays(retry.max_delay(ms(1000)));
        assert!((500..520).contains(delays.iter().min().unwrap()));
        assert!((980..=1000).contains(delays.iter().max().unwrap()));
    }
}

#[test]
fn a_retry_after_is_waited_in_full_or_not_at_all() {
    let retry = Retry::exponential(1, ms(1));
    let after = |retry: Retry, delay| retry.delay_after(1, Verdict::RetryAfter(ms(delay)));
    assert_eq!((after(retry, 300_000), after(retry, 300_001)), (Some(ms(300_000)), None));
    let capped = retry.max_delay(ms(10));
    assert_eq!((after(capped, 10), after(capped, 11)), (Some(ms(10)), None));
    assert_eq!(after(Retry::none(), 1), None);
}

#[test]
fn a_bool_is_a_verdict_and_stop_is_final() {
    assert_eq!([true, false].map(Verdict::from), [Verdict::Retry, Verdict::Stop]);
    assert_eq!(Retry::fixed(9, ms(1)).delay_after(1, Verdict::Stop), None);
}

#[test]
fn extreme_values_neither_panic_nor_wait_for_ever() {
    let extremes = [Duration::ZERO, Duration::from_nanos(1), Duration::MAX];
    for (first, cap) in extremes.into_iter().flat_map(|first| extremes.map(|cap| (first, cap))) {
        for retry in [Retry::fixed(u32::MAX, first), Retry::exponential(u32::MAX, first)] {
            let retry = retry.max_delay(cap).jitter(true);
            for attempts in [1, 64, 200, u32::MAX - 1] {
                let delay = retry.delay_after(attempts, Verdict::Retry);
                assert!(delay.is_none_or(|delay| delay <= cap && delay.as_secs() < 1 << 30));
            }
            assert_eq!(retry.delay_after(u32::MAX, Verdict::Retry), None);
            assert_eq!(retry.delay_after(1, Verdict::RetryAfter(Duration::MAX)), None);
        }
    }
}
