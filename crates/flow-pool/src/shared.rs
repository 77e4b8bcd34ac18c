use std::time::Duration;

use flow_core::internal::{Gate, Host};
use flow_core::{CancelToken, Retry, Runtime};

use crate::events::Events;
use crate::{Error, nesting};

/// What every clone of a pool and every run on it shares.
pub(crate) struct Shared {
    pub limit: usize,
    pub timeout: Option<Duration>,
    pub retry: Retry,
    pub cancel_token: Option<CancelToken>,
    pub host: Option<Host>,
    pub events: Events,
    /// A permit for each slot.
    pub slots: Gate,
    /// An endless supply, of which each unfinished run holds one. Between two of its tasks a run
    /// may hold no slot, and the pool is not idle then.
    pub runs: Gate,
}

impl Shared {
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.cancel_token.as_ref().is_some_and(CancelToken::is_cancelled)
    }

    /// Runs are counted on both sides of the slots: one may end and leave its workers running, and
    /// one may begin as the last slot is freed.
    pub fn is_idle(&self) -> bool {
        self.runs.held() == 0 && self.slots.held() == 0 && self.runs.held() == 0
    }

    /// Whether a run or a call that is being polled may go on.
    #[inline]
    pub fn check_entry<E>(&self) -> Result<(), Error<E>> {
        if nesting::is_inside(self) {
            return Err(Error::Nested);
        }
        if self.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// The runtime, for code that already has a deadline to keep.
    #[inline]
    pub fn runtime(&self) -> &dyn Runtime {
        self.host.as_deref().expect("a pool without a runtime sets no deadline")
    }
}
