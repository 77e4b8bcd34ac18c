use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

/// A clock that moves only when it is told to.
#[derive(Clone)]
pub(crate) struct VirtualClock(Arc<Mutex<State>>);

struct State {
    now: Instant,
    sleeps_made: u64,
    sleepers: BTreeMap<(Instant, u64), Waker>,
}

impl VirtualClock {
    pub(crate) fn new() -> Self {
        let state = State { now: Instant::now(), sleeps_made: 0, sleepers: BTreeMap::new() };
        Self(Arc::new(Mutex::new(state)))
    }

    pub(crate) fn now(&self) -> Instant {
        self.0.lock().unwrap().now
    }

    pub(crate) fn sleep_until(&self, deadline: Instant) -> Sleep {
        let mut state = self.0.lock().unwrap();
        state.sleeps_made += 1;
        Sleep { clock: self.clone(), key: (deadline, state.sleeps_made) }
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.0.lock().unwrap().sleepers.keys().next().map(|&(deadline, _)| deadline)
    }

    pub(crate) fn jump_to(&self, now: Instant) {
        let mut state = self.0.lock().unwrap();
        state.now = now;
        let later = state.sleepers.split_off(&(now, u64::MAX));
        let due = std::mem::replace(&mut state.sleepers, later);
        drop(state);
        due.into_values().for_each(Waker::wake);
    }
}

pub(crate) struct Sleep {
    clock: VirtualClock,
    key: (Instant, u64),
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.clock.0.lock().unwrap();
        if state.now >= self.key.0 {
            return Poll::Ready(());
        }
        let replaced = state.sleepers.insert(self.key, cx.waker().clone());
        drop(state);
        drop(replaced);
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        let _dropped_after_unlocking = self.clock.0.lock().unwrap().sleepers.remove(&self.key);
    }
}
