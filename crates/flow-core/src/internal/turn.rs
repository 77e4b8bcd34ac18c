//! Keeps a caller's loop over calls that are always ready from holding its thread for ever.

use std::cell::Cell;

/// A yield costs about as much as ten of the cheapest calls, so this keeps it to a few percent.
const CALLS_A_TURN: u32 = 256;

#[cfg(not(loom))]
thread_local!(static CALLS: Cell<u32> = const { Cell::new(0) });
#[cfg(loom)]
loom::thread_local!(static CALLS: Cell<u32> = Cell::new(0));

/// Counts a call, and says whether it should first yield to the executor.
#[inline]
pub fn is_over() -> bool {
    CALLS.with(|calls| {
        calls.set(calls.get().wrapping_add(1));
        calls.get() % CALLS_A_TURN == 0
    })
}

/// Takes back the count of a call that has to wait. The others' stay: the call may be one branch
/// of a `select!` whose other is always ready.
#[inline]
pub fn uncount() {
    CALLS.with(|calls| calls.set(calls.get().wrapping_sub(1)));
}
