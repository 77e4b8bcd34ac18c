//! All that a batcher logs. It never logs an item or a key.

use std::time::Duration;

use flow_core::internal::{Throttle, contain};
use tracing::{Span, error, info_span, warn};

use crate::callbacks::{Fault, Value};
use crate::shared::Shared;
use crate::{Batch, Error};

#[derive(Default)]
pub(crate) struct Throttles {
    retries: Throttle,
    timeouts: Throttle,
    splits: Throttle,
    dead_letters: Throttle,
    shedding: Throttle,
}

/// Without a hook to hand an item to, giving it up is a loss and logged as an error.
macro_rules! handed_back_or_lost {
    ($has_hook:expr, $handed_back:literal, $lost:literal, $($field:tt)*) => {
        if $has_hook {
            warn!($($field)*, $handed_back);
        } else {
            error!($($field)*, $lost);
        }
    };
}

impl<T: Value, R: Value, E: Fault> Shared<T, R, E> {
    pub(crate) fn flush_span(&self, batch: &Batch<T>) -> Span {
        info_span!("flush", name = self.name(), id = %batch.id(), items = batch.len())
    }

    pub(crate) fn log_retry(&self, attempt: u32, delay: Duration, error: &Error<E>) {
        self.throttled(&self.throttles.retries, 1, |count| {
            warn!(name = self.name(), attempt, ?delay, ?error, count, "retrying a batch");
        });
    }

    pub(crate) fn log_timeout(&self, after: Duration) {
        self.throttled(&self.throttles.timeouts, 1, |count| {
            warn!(name = self.name(), ?after, count, "the sink timed out");
        });
    }

    pub(crate) fn log_split(&self, error: &Error<E>) {
        self.throttled(&self.throttles.splits, 1, |count| {
            warn!(name = self.name(), ?error, count, "splitting a batch to find a bad row");
        });
    }

    pub(crate) fn log_dead_letter(&self, items: usize, error: &Error<E>) {
        self.throttled(&self.throttles.dead_letters, items as u64, |items| {
            self.report_dead_letters(items, Some(error));
        });
    }

    pub(crate) fn log_shed(&self) {
        self.throttled(&self.throttles.shedding, 1, |items| self.report_shedding(items));
    }

    /// Logs the losses that the throttles still hold back.
    pub(crate) fn log_last_losses(&self) {
        if let Some(items) = self.throttles.dead_letters.take_unreported() {
            self.report_dead_letters(items, None);
        }
        if let Some(items) = self.throttles.shedding.take_unreported() {
            self.report_shedding(items);
        }
    }

    pub(crate) fn log_dropped_unclosed(&self, pending: usize) {
        warn!(
            name = self.name(),
            pending,
            "a batcher was dropped with items pending; they drain in the background and are lost \
             if the process ends first: await `close()` before `main` returns"
        );
    }

    fn report_dead_letters(&self, items: u64, error: Option<&Error<E>>) {
        let error = error.map(tracing::field::debug);
        handed_back_or_lost!(
            self.callbacks.on_dead_letter.is_some(),
            "items were dead-lettered",
            "items were lost; set `on_dead_letter` to keep them",
            name = self.name(),
            items,
            error
        );
    }

    fn report_shedding(&self, items: u64) {
        handed_back_or_lost!(
            self.callbacks.on_drop.is_some(),
            "the batcher is full, and items were shed",
            "the batcher is full, and items were shed and lost; set `on_drop` to keep them",
            name = self.name(),
            items
        );
    }

    fn throttled(&self, throttle: &Throttle, events: u64, log: impl FnOnce(u64)) {
        // An error's `Debug` is the user's code.
        contain(|| throttle.record(self.runtime.now(), events).map(log));
    }

    fn name(&self) -> &str {
        &self.options.name
    }
}
