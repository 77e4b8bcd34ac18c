use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

/// Names the exact contents of a [`Batch`](crate::Batch): the same on every retry, new for any
/// subset, and unique across batchers, processes and restarts.
///
/// A sink that stores the id in the same transaction as the rows can tell a retry of a write
/// that did commit. Both forms are stable, so either may be stored: the `u128`, or the same
/// number as 32 lower-case hexadecimal digits. Ids are random, and say nothing of order.
///
/// ```
/// let id = flow_batch::Batch::from(vec!["row"]).id();
/// assert_eq!(id.to_string(), format!("{:032x}", id.as_u128()));
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BatchId(u128);

impl BatchId {
    /// The id as a number, which fits a UUID column.
    pub const fn as_u128(self) -> u128 {
        self.0
    }
}

impl fmt::Display for BatchId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl fmt::Debug for BatchId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BatchId({self})")
    }
}

/// Counts up from a random 128-bit start.
pub(crate) struct BatchIds {
    start: u128,
    issued: AtomicU64,
}

impl BatchIds {
    pub(crate) fn new() -> Self {
        // The keys come from the operating system, but a fork or a restored snapshot repeats
        // them; the process id and the date tell those apart.
        let (keys, origin) = (RandomState::new(), (std::process::id(), SystemTime::now()));
        let half = |which: u8| u128::from(keys.hash_one((origin, which)));
        Self { start: half(0) << 64 | half(1), issued: AtomicU64::new(0) }
    }

    pub(crate) fn next(&self) -> BatchId {
        BatchId(self.start.wrapping_add(self.issued.fetch_add(1, Relaxed).into()))
    }
}

#[cfg(test)]
mod tests {
    use super::BatchId;

    #[test]
    fn stored_forms_never_change() {
        let id = BatchId(0x00ab_cdef_0123_4567_89ab_cdef_0000_0001);
        assert_eq!(id.to_string(), "00abcdef0123456789abcdef00000001");
        assert_eq!(id.as_u128(), 0x00ab_cdef_0123_4567_89ab_cdef_0000_0001);
    }
}
