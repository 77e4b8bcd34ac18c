use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use crate::{BoxFuture, Runtime};

/// Longer than any process lives, and short enough for every platform's `Instant` and timers.
const FOREVER: Duration = Duration::from_hours(30 * 365 * 24);

/// Whether `wait` means never.
#[inline]
pub fn is_forever(wait: Duration) -> bool {
    wait >= FOREVER
}

/// The end of a `wait` that begins at `start`; `None` means never.
#[inline]
pub fn deadline(start: Instant, wait: Duration) -> Option<Instant> {
    if is_forever(wait) { None } else { start.checked_add(wait) }
}

/// One runtime timer for a deadline that moves.
///
/// A deadline that moves later keeps the timer, which then fires early and is set again. So a
/// stream of deadlines that are never reached costs one timer for each length of the wait.
#[derive(Default)]
pub struct Timer {
    armed: Option<(Instant, BoxFuture)>,
}

impl Timer {
    pub async fn sleep(runtime: &dyn Runtime, wait: Duration) {
        let Some(deadline) = deadline(runtime.now(), wait) else {
            return std::future::pending().await;
        };
        let mut timer = Self::default();
        poll_fn(|cx| timer.poll_until(runtime, deadline, cx)).await;
    }

    /// Ready, with the time, once the clock has reached `deadline`.
    ///
    /// The clock decides: tokio's timers stay pending while a task's budget is spent.
    pub fn poll_until(
        &mut self,
        runtime: &dyn Runtime,
        deadline: Instant,
        cx: &mut Context<'_>,
    ) -> Poll<Instant> {
        loop {
            let now = runtime.now();
            if now >= deadline {
                self.armed.take_if(|(armed_for, _)| *armed_for <= now);
                return Poll::Ready(now);
            }
            self.armed.take_if(|(armed_for, _)| *armed_for > deadline || *armed_for <= now);
            let is_new = self.armed.is_none();
            let (_, sleep) =
                self.armed.get_or_insert_with(|| (deadline, runtime.sleep_until(deadline)));
            std::task::ready!(sleep.as_mut().poll(cx));
            self.armed = None;
            if is_new && runtime.now() < deadline {
                // The runtime's timers are coarser than its clock: yield rather than spin.
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
    }

    /// Cancels the runtime's timer.
    pub fn disarm(&mut self) {
        self.armed = None;
    }
}
