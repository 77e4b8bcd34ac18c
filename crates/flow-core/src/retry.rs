use std::time::Duration;

use crate::internal::is_forever;

const DEFAULT_BACKOFF_CAP: Duration = Duration::from_secs(30);
const DEFAULT_RETRY_AFTER_CAP: Duration = Duration::from_mins(5);

/// How often to try again after a failure, and how long to wait first.
///
/// `retries` counts the attempts after the first. A fixed delay of `Duration::MAX` means never:
/// the failure is final.
///
/// ```
/// use std::time::Duration;
/// use flow_core::Retry;
///
/// // Up to 6 attempts, 100, 200, 400, 500 and 500 ms apart.
/// const PATIENT: Retry = Retry::exponential(5, Duration::from_millis(100))
///     .max_delay(Duration::from_millis(500))
///     .jitter(false);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Retry {
    retries: u32,
    first_delay: Duration,
    doubles: bool,
    max_delay: Option<Duration>,
    jitter: bool,
}

impl Retry {
    /// The first failure is final.
    pub const fn none() -> Self {
        Self::fixed(0, Duration::ZERO)
    }

    /// Waits exactly `delay` before each retry.
    pub const fn fixed(retries: u32, delay: Duration) -> Self {
        Self { retries, first_delay: delay, doubles: false, max_delay: None, jitter: false }
    }

    /// Doubles the delay for each retry, with jitter, up to 30 seconds.
    pub const fn exponential(retries: u32, first_delay: Duration) -> Self {
        Self { retries, first_delay, doubles: true, max_delay: None, jitter: true }
    }

    /// Caps every delay. A [`Verdict::RetryAfter`] above the cap stops the retries; without this
    /// call, one above 5 minutes does.
    pub const fn max_delay(self, max_delay: Duration) -> Self {
        Self { max_delay: Some(max_delay), ..self }
    }

    /// Shortens each delay at random, by up to half, so that callers who failed together do not
    /// retry together.
    pub const fn jitter(self, jitter: bool) -> Self {
        Self { jitter, ..self }
    }
}

#[doc(hidden)]
impl Retry {
    /// Whether another attempt may follow once `attempts` have been made.
    #[inline]
    pub const fn allows_another(&self, attempts: u32) -> bool {
        attempts <= self.retries && attempts < u32::MAX
    }

    /// Whether the policy itself ever waits, and so needs a runtime.
    pub const fn waits(&self) -> bool {
        self.retries > 0 && !self.first_delay.is_zero()
    }

    /// The wait before the next attempt once `attempts` have failed, or `None` to give up.
    pub fn delay_after(&self, attempts: u32, verdict: Verdict) -> Option<Duration> {
        if !self.allows_another(attempts) {
            return None;
        }
        let delay = match verdict {
            Verdict::Retry => Some(self.backoff(attempts)),
            Verdict::RetryAfter(delay) => {
                (delay <= self.max_delay.unwrap_or(DEFAULT_RETRY_AFTER_CAP)).then_some(delay)
            }
            Verdict::Stop => None,
        };
        delay.filter(|delay| !is_forever(*delay))
    }

    fn backoff(&self, attempts: u32) -> Duration {
        // 96 doublings take one nanosecond past `Duration::MAX`.
        let (doublings, default_cap) = match self.doubles {
            true => (attempts.saturating_sub(1).min(96), DEFAULT_BACKOFF_CAP),
            false => (0, Duration::MAX),
        };
        let grown = (0..doublings).fold(self.first_delay, |delay, _| delay.saturating_mul(2));
        let delay = grown.min(self.max_delay.unwrap_or(default_cap));
        match self.jitter {
            true => delay - delay.mul_f64(fastrand::f64() / 2.0),
            false => delay,
        }
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self::none()
    }
}

/// What a `retry_if` function decides about an error. `true` and `false` convert into
/// [`Retry`](Self::Retry) and [`Stop`](Self::Stop).
///
/// ```
/// use std::time::Duration;
/// use flow_core::Verdict;
///
/// fn judge(status: u16, retry_after: Option<Duration>) -> Verdict {
///     match (status, retry_after) {
///         (429 | 503, Some(delay)) => Verdict::RetryAfter(delay),
///         _ => (status >= 500).into(),
///     }
/// }
/// assert_eq!(judge(404, None), Verdict::Stop);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// Try again after the policy's delay, if a retry remains.
    Retry,
    /// Try again after exactly this long, if a retry remains and this is within
    /// [`Retry::max_delay`].
    RetryAfter(Duration),
    /// The error is final.
    Stop,
}

impl From<bool> for Verdict {
    fn from(retry: bool) -> Self {
        if retry { Self::Retry } else { Self::Stop }
    }
}
