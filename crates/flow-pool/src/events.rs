use std::borrow::Cow;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use flow_core::internal::{Host, Throttle};

/// What a pool tells `tracing`. Each event's `count` is how many there were since the last.
pub(crate) struct Events {
    pub name: Cow<'static, str>,
    clock: Option<Host>,
    retries: Throttle,
    timeouts: Throttle,
}

impl Events {
    pub fn new(name: Cow<'static, str>, clock: Option<Host>) -> Self {
        Self { name, clock, retries: Throttle::default(), timeouts: Throttle::default() }
    }

    pub fn retrying(&self, attempt: u32, delay: Duration, error: &dyn Debug) {
        if let Some(count) = self.retries.record(self.now(), 1) {
            let name = &*self.name;
            tracing::warn!(target: "flow_pool", name, count, attempt, ?delay, ?error, "retrying a task");
        }
    }

    pub fn timed_out(&self, attempt: u32, after: Duration) {
        if let Some(count) = self.timeouts.record(self.now(), 1) {
            let name = &*self.name;
            tracing::warn!(target: "flow_pool", name, count, attempt, ?after, "an attempt timed out");
        }
    }

    /// A pool that retries without delay needs no runtime, but its log needs pacing all the same.
    fn now(&self) -> Instant {
        self.clock.as_ref().map_or_else(Instant::now, |clock| clock.now())
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        let name = &*self.name;
        if let Some(count) = self.retries.take_unreported() {
            tracing::warn!(target: "flow_pool", name, count, "retrying a task");
        }
        if let Some(count) = self.timeouts.take_unreported() {
            tracing::warn!(target: "flow_pool", name, count, "an attempt timed out");
        }
    }
}
