use std::time::{Duration, Instant};

use super::sync::Mutex;
use super::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Often enough to follow an incident, and seldom enough for any log.
const INTERVAL: Duration = Duration::from_secs(1);

/// Lets one kind of event into the log once a second, and counts what it held back.
#[derive(Default)]
pub struct Throttle {
    unreported: AtomicU64,
    last_report: Mutex<Option<Instant>>,
}

impl Throttle {
    /// Counts `events`. If it is time to log, gives their number since the last report.
    pub fn record(&self, now: Instant, events: u64) -> Option<u64> {
        self.unreported.fetch_add(events, Relaxed);
        let mut last_report = self.last_report.lock();
        if last_report.is_some_and(|last| (last..last + INTERVAL).contains(&now)) {
            return None;
        }
        *last_report = Some(now);
        self.take_unreported()
    }

    /// The events that no report has counted yet, for a last one.
    pub fn take_unreported(&self) -> Option<u64> {
        Some(self.unreported.swap(0, Relaxed)).filter(|&events| events > 0)
    }
}
