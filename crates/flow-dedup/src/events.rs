//! What is logged: never a key or a value, and each kind at most once a second.

use std::fmt::Debug;

use flow_core::internal::Throttle;

use crate::Error;
use crate::cache::Cache;

#[derive(Default)]
pub(crate) struct Events {
    timeouts: Throttle,
    failed_refreshes: Throttle,
}

impl<K, V, E> Cache<K, V, E> {
    pub(crate) fn log_timeout(&self) {
        if let Some(count) = self.events.timeouts.record(self.clock.runtime().now(), 1) {
            let (name, after) = (&*self.options.name, self.options.timeout);
            tracing::warn!(target: "flow_dedup", name, count, ?after, "a load timed out");
        }
    }

    /// No caller may ever see this error.
    pub(crate) fn log_failed_refresh(&self, error: &Error<E>)
    where
        E: Debug,
    {
        if let Some(count) = self.events.failed_refreshes.record(self.clock.runtime().now(), 1) {
            let name = &*self.options.name;
            tracing::warn!(target: "flow_dedup", name, count, ?error, "a refresh failed");
        }
    }
}
