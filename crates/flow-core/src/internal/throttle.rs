use std::time::{Duration, Instant};

use super::sync::Mutex;

/// Often enough to follow an incident, and seldom enough for any log.
const INTERVAL: Duration = Duration::from_secs(1);

/// Lets one kind of event into the log once a second, and counts what it held back.
#[derive(Default)]
pub struct Throttle(Mutex<State>);

#[derive(Default)]
struct State {
    unreported: u64,
    last_report: Option<Instant>,
}

impl Throttle {
    /// Counts `events`. If it is time to log, gives their number since the last report.
    pub fn record(&self, now: Instant, events: u64) -> Option<u64> {
        let mut state = self.0.lock_in_turn();
        state.unreported += events;
        if state.last_report.is_some_and(|last| (last..last + INTERVAL).contains(&now)) {
            return None;
        }
        state.last_report = Some(now);
        state.take_unreported()
    }

    /// The events that no report has counted yet, for a last one.
    pub fn take_unreported(&self) -> Option<u64> {
        self.0.lock().take_unreported()
    }
}

impl State {
    fn take_unreported(&mut self) -> Option<u64> {
        Some(std::mem::take(&mut self.unreported)).filter(|&events| events > 0)
    }
}
