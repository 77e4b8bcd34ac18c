//! What core shares with its sibling crates. It is not public API, and changes in any release.

#![allow(missing_docs, missing_debug_implementations)]

mod arena;
pub mod buffer;
mod gate;
mod host;
mod latch;
mod line;
mod pinned;
mod shards;
pub mod sync;
mod throttle;
mod timer;
pub mod turn;
mod unwind;
mod wake_set;
mod wakeups;

pub use arena::{Arena, Id, List};
pub use gate::Gate;
pub use host::Host;
pub use latch::{Latch, LatchWait};
pub use line::{Line, Place};
pub use pinned::pinned_at;
pub use shards::{OpenShard, ShardGuard, Shards};
pub use throttle::Throttle;
pub use timer::{Timer, deadline, is_forever};
pub use unwind::{Panic, catch, contain, discard, discard_each};
pub use wake_set::{PAGE_SLOTS, SlotWaker, WakeSet};
pub use wakeups::Wakeups;
