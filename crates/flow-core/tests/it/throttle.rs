use std::time::Instant;

use flow_core::internal::Throttle;
use flow_testkit::ms;

#[test]
fn one_report_a_second_counts_every_event_once() {
    let (throttle, start) = (Throttle::default(), Instant::now());
    let reports = [0, 1, 999, 1000, 1500].map(|time| throttle.record(start + ms(time), 2));
    assert_eq!(reports, [Some(2), None, None, Some(6), None]);
    assert_eq!((throttle.take_unreported(), throttle.take_unreported()), (Some(2), None));
}
