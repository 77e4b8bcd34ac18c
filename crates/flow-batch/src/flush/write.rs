//! What follows each attempt: settle, retry, split or give up.

use std::slice;
use std::time::Duration;

use flow_core::Verdict;
use flow_core::internal::{Timer, discard, discard_each};
use futures_lite::future::yield_now;

use super::attempt::attempt;
use super::flight::Flight;
use super::part::{Part, Places};
use crate::Error;
use crate::callbacks::{Fault, Reply, Value};

/// Writes the flight's parts, one at a time and in order, until none is left.
pub(super) async fn write<T: Value, R: Value, E: Fault>(flight: &mut Flight<'_, T, R, E>) {
    let shared = flight.shared;
    while let Some(part) = flight.parts.last_mut() {
        if !part.delay.is_zero() {
            Timer::sleep(&*shared.runtime, std::mem::take(&mut part.delay)).await;
        }
        if flight.has_reached_sink {
            // A sink that fails at once must not hold the thread, and a short sleep may not wait.
            yield_now().await;
        }
        if shared.aborted.is_cancelled() {
            return;
        }
        if part.attempts > 0 {
            shared.state.lock().ledger.retries += 1;
        }
        part.attempts += 1;
        part.batch.set_attempt(part.attempts);
        flight.has_reached_sink = true;

        let reply = attempt(shared, part.batch.clone()).await;
        let part = flight.parts.pop().expect("the part that was just attempted");
        match reply {
            Ok(Reply::All(result)) => flight.written(part, result),
            Ok(Reply::Each(results)) => flight.sort_rows(part, results),
            Err(error) => flight.failed(part, error),
        }
    }
}

impl<T: Value, R: Value, E: Fault> Flight<'_, T, R, E> {
    fn failed(&mut self, mut part: Part<T>, error: Error<E>) {
        let is_a_rows_fault = self.blames_a_row(&error);
        if is_a_rows_fault && part.batch.len() > 1 {
            self.split(part, &error);
        } else if let Some(delay) = self.retry_delay(part.attempts, &error, is_a_rows_fault) {
            self.shared.log_retry(part.attempts, delay, &error);
            part.delay = delay;
            self.parts.push(part);
        } else {
            return self.dead_letter(part, error);
        }
        discard(error);
    }

    fn blames_a_row(&self, error: &Error<E>) -> bool {
        error.inner().is_some_and(|error| self.shared.callbacks.blames_a_row(error))
    }

    /// `None` gives up. A row that is itself at fault would only fail again.
    fn retry_delay(&self, attempts: u32, error: &Error<E>, is_own_fault: bool) -> Option<Duration> {
        let options = &self.shared.options;
        if is_own_fault || !options.retry.allows_another(attempts) {
            return None;
        }
        let verdict = match error {
            Error::Failed(error) => self.shared.callbacks.verdict(error),
            Error::TimedOut { .. } => options.idempotent.into(),
            _ => Verdict::Stop,
        };
        options.retry.delay_after(attempts, verdict)
    }

    fn split(&mut self, mut part: Part<T>, error: &Error<E>) {
        self.shared.state.lock().ledger.splits += 1;
        self.shared.log_split(error);
        let indices = Vec::from_iter(0..part.batch.len());
        let (first, second) = indices.split_at(indices.len() / 2);
        part.attempts = 0;
        let halves = part.divide(&[first, second], &self.shared.ids);
        self.parts.extend(halves.into_iter().flatten().rev());
    }

    /// Settles the rows that were written or have failed for good, and queues the others again.
    fn sort_rows(&mut self, mut part: Part<T>, results: Vec<Result<R, E>>) {
        let items = part.batch.len();
        if results.len() != items {
            let error = Error::WrongResultCount { items, results: results.len() };
            discard_each(results);
            return self.dead_letter(part, error);
        }

        let (mut written, mut values) = (Vec::with_capacity(items), Vec::with_capacity(items));
        let (mut dead, mut errors) = (Vec::new(), Vec::new());
        let (mut again, mut delay, mut cause) = (Vec::new(), Duration::ZERO, None);
        for (index, result) in results.into_iter().enumerate() {
            let error = match result {
                Ok(value) => {
                    self.shared.callbacks.flushed(slice::from_ref(&part.batch[index]), &value);
                    written.push(index);
                    values.push(Some(value));
                    continue;
                }
                Err(error) => Error::Failed(error.into()),
            };
            if let Some(wait) = self.retry_delay(part.attempts, &error, self.blames_a_row(&error)) {
                again.push(index);
                delay = delay.max(wait);
                discard(cause.replace(error));
            } else {
                dead.push(index);
                errors.push(error);
            }
        }
        if let Some(cause) = cause {
            self.shared.log_retry(part.attempts, delay, &cause);
            discard(cause);
        }

        if written.len() == items {
            drop(part.batch);
            return self.written_each(&part.places, values);
        }
        if again.len() == items {
            part.delay = delay;
            return self.parts.push(part);
        }
        let written: Places = part.places.pick(&written);
        let groups: Vec<&[usize]> = dead.chunks(1).chain([&again[..]]).collect();
        let mut parts = part.divide(&groups, &self.shared.ids);
        let mut again = parts.pop().expect("the last group");
        if let Some(first) = again.first_mut() {
            first.delay = delay;
        }
        self.parts.extend(again.into_iter().rev());
        if written.len() > 0 {
            self.written_each(&written, values);
        }
        for (row, error) in parts.into_iter().flatten().zip(errors) {
            self.dead_letter(row, error);
        }
    }
}
