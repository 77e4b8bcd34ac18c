use std::cell::Cell;
use std::sync::OnceLock;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use flow_core::Runtime;
use flow_core::internal::{Host, Timer, is_forever};

/// How far [`Clock::now_or_just_after`] may be ahead.
const SLACK: Duration = Duration::from_micros(100);

/// Tick zero, which all caches share so that they can share `RECENT`.
static START: OnceLock<Instant> = OnceLock::new();

thread_local! {
    /// The last time that this thread converted, `SLACK` after it, and the tick of the latter.
    static RECENT: Cell<Option<(Instant, Instant, Tick)>> = const { Cell::new(None) };
}

/// Nanoseconds since `START`, in half the bytes of an `Instant`.
///
/// It is signed because `START` may come from a paused clock that ran ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tick(i64);

impl Tick {
    pub(crate) const EARLIEST: Self = Self(i64::MIN);
    pub(crate) const NEVER: Self = Self(i64::MAX);

    #[inline]
    fn of(time: Instant, start: Instant) -> Self {
        Self(time.checked_duration_since(start).map_or_else(|| -nanos(start - time), nanos))
    }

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
        Self(host.map(|host| (host.clone(), *START.get_or_init(|| host.now()))))
    }

    #[inline]
    fn parts(&self) -> (&dyn Runtime, Instant) {
        let (host, start) = self.0.as_ref().expect("options that need time are given a runtime");
        (&**host, *start)
    }

    #[inline]
    pub(crate) fn runtime(&self) -> &dyn Runtime {
        self.parts().0
    }

    #[inline]
    pub(crate) fn now(&self) -> Tick {
        let (runtime, start) = self.parts();
        Tick::of(runtime.now(), start)
    }

    /// Never before now, so what is due after it is alive. It reads the clock every time, but
    /// seldom subtracts instants, which costs a tenth of a hit.
    #[inline]
    pub(crate) fn now_or_just_after(&self) -> Tick {
        let now = self.runtime().now();
        match RECENT.get() {
            Some((first, last, tick)) if first <= now && now <= last => tick,
            _ => self.convert_and_remember(now),
        }
    }

    #[cold]
    fn convert_and_remember(&self, now: Instant) -> Tick {
        let last = now + SLACK;
        let tick = Tick::of(last, self.parts().1);
        RECENT.set(Some((now, last, tick)));
        tick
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
