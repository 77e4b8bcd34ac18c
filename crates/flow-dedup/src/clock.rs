use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use flow_core::Runtime;
use flow_core::internal::{Host, Timer, is_forever};

/// Nanoseconds since the cache was built, in half the bytes of an `Instant`.
///
/// It is signed because a cache in a `static` may go from a paused clock that ran ahead to one
/// that did not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tick(i64);

impl Tick {
    pub(crate) const EARLIEST: Self = Self(i64::MIN);
    pub(crate) const NEVER: Self = Self(i64::MAX);

    #[inline]
    pub(crate) fn after(self, wait: Duration) -> Self {
        if is_forever(wait) { Self::NEVER } else { Self(self.0.saturating_add(nanos(wait))) }
    }
}

impl Default for Tick {
    fn default() -> Self {
        Self::NEVER
    }
}

#[inline]
fn nanos(span: Duration) -> i64 {
    span.as_nanos() as i64
}

/// The runtime and its time. A cache whose options need neither has none, and never asks.
pub(crate) struct Clock(Option<(Host, Instant)>);

impl Clock {
    pub(crate) fn new(host: Option<Host>) -> Self {
        Self(host.map(|host| (host.clone(), host.now())))
    }

    #[inline]
    fn parts(&self) -> (&dyn Runtime, Instant) {
        let (host, start) = self.0.as_ref().expect("options that need time are given a runtime");
        (&**host, *start)
    }

    pub(crate) fn runtime(&self) -> &dyn Runtime {
        self.parts().0
    }

    #[inline]
    pub(crate) fn now(&self) -> Tick {
        let (runtime, start) = self.parts();
        let now = runtime.now();
        Tick(now.checked_duration_since(start).map_or_else(|| -nanos(start - now), nanos))
    }

    #[inline]
    pub(crate) fn after(&self, wait: Duration) -> Tick {
        if is_forever(wait) { Tick::NEVER } else { self.now().after(wait) }
    }

    #[inline]
    pub(crate) fn has_reached(&self, tick: Tick) -> bool {
        tick != Tick::NEVER && self.now() >= tick
    }

    pub(crate) fn poll_until(&self, timer: &mut Timer, tick: Tick, cx: &mut Context) -> Poll<()> {
        if tick == Tick::NEVER {
            return Poll::Pending;
        }
        let (runtime, start) = self.parts();
        let span = Duration::from_nanos(tick.0.unsigned_abs());
        let deadline = if tick.0 < 0 { start - span } else { start + span };
        timer.poll_until(runtime, deadline, cx).map(drop)
    }
}
