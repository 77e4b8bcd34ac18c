use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use flow_core::internal::Timer;

use crate::callbacks::{Fault, Value};
use crate::shared::Shared;
use crate::state::Phase;

/// Starts the batcher's one standing task. It holds the timer for `flush_age` and the close
/// deadline, and by being dropped it tells that the runtime has stopped.
pub(crate) fn start_alarm<T: Value, R: Value, E: Fault>(shared: &Arc<Shared<T, R, E>>) {
    let mut alarm = Alarm { shared: shared.clone(), timer: Timer::default() };
    shared.runtime.spawn(Box::pin(async move { poll_fn(move |cx| alarm.poll(cx)).await }));
}

struct Alarm<T: Value, R: Value, E: Fault> {
    shared: Arc<Shared<T, R, E>>,
    timer: Timer,
}

impl<T: Value, R: Value, E: Fault> Alarm<T, R, E> {
    /// Ready when the drain has ended, or must end.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let runtime = &*self.shared.runtime;
        let mut now = runtime.now();
        loop {
            let mut locked = self.shared.lock();
            let (state, wakeups) = locked.parts();
            state.schedule.tell_time(now);
            let is_over = match state.phase {
                Phase::Open => false,
                Phase::Draining => state.held() == 0 || state.schedule.is_past_close_deadline(),
                Phase::Aborted => true,
            };
            if is_over {
                return Poll::Ready(());
            }
            let ring_at = state.schedule.reset_alarm(state.store.next_batch(), cx.waker(), wakeups);
            drop(locked);

            let Some(ring_at) = ring_at else {
                self.timer.disarm();
                return Poll::Pending;
            };
            now = ready!(self.timer.poll_until(runtime, ring_at, cx));
        }
    }
}

impl<T: Value, R: Value, E: Fault> Drop for Alarm<T, R, E> {
    fn drop(&mut self) {
        self.shared.abort();
    }
}
