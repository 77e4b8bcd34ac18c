use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use flow_core::{BoxFuture, Runtime, Smol, Tokio};

use crate::clock::VirtualClock;
use crate::queue_executor::QueueExecutor;
use crate::{Env, WakeProbe};

/// A test that is still waiting after this much virtual time hangs.
const PATIENCE: Duration = Duration::from_hours(30 * 24);

/// A single-threaded runtime whose clock jumps to the next timer whenever every task waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// The tokio adapter, with tokio's own paused clock.
    Tokio,
    /// The smol adapter's executor. Smol's clock cannot be paused, so the timers are ours.
    Smol,
    /// An executor and a clock that know nothing of flow but the public trait.
    Custom,
}

impl Flavor {
    /// Runs `test` to its end, and panics if it hangs.
    pub fn run<F: Future>(self, test: impl FnOnce(Env) -> F) -> F::Output {
        let clock = VirtualClock::new();
        match self {
            Self::Tokio => {
                let mut builder = tokio::runtime::Builder::new_current_thread();
                builder.enable_time().start_paused(true).build().unwrap().block_on(async {
                    let env = Env::new(Tokio::current(), None);
                    tokio::time::timeout(PATIENCE, test(env)).await.expect("the test hangs")
                })
            }
            Self::Smol => {
                let executor = Arc::new(smol::Executor::new());
                let smol = Smol::from(executor.clone());
                let spawn = move |task| Runtime::spawn(&smol, task);
                run_in_virtual_time(clock, spawn, || executor.try_tick(), test)
            }
            Self::Custom => {
                let executor = Arc::new(QueueExecutor::default());
                let weak = Arc::downgrade(&executor);
                let spawn = move |task| _ = Weak::upgrade(&weak).map(|alive| alive.spawn(task));
                run_in_virtual_time(clock, spawn, || executor.try_tick(), test)
            }
        }
    }
}

struct VirtualRuntime<S> {
    clock: VirtualClock,
    spawn: S,
}

impl<S: Fn(BoxFuture) + Send + Sync + 'static> Runtime for VirtualRuntime<S> {
    fn now(&self) -> Instant {
        self.clock.now()
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture {
        Box::pin(self.clock.sleep_until(deadline))
    }

    fn spawn(&self, task: BoxFuture) {
        (self.spawn)(task);
    }
}

fn run_in_virtual_time<F: Future>(
    clock: VirtualClock,
    spawn: impl Fn(BoxFuture) + Send + Sync + 'static,
    try_tick: impl Fn() -> bool,
    test: impl FnOnce(Env) -> F,
) -> F::Output {
    // As many tasks as tokio runs between two polls of its main future.
    const TICKS_A_TURN: usize = 61;

    let give_up = clock.now() + PATIENCE;
    let env = Env::new(VirtualRuntime { clock: clock.clone(), spawn }, Some(clock.clone()));
    let mut test = pin!(test(env));
    let probe = WakeProbe::new();
    let waker = probe.waker();
    waker.wake_by_ref();
    loop {
        let was_woken = probe.take_woken();
        if was_woken
            && let Poll::Ready(output) = test.as_mut().poll(&mut Context::from_waker(&waker))
        {
            return output;
        }
        let ticks = (0..TICKS_A_TURN).take_while(|_| try_tick()).count();
        if !was_woken && ticks == 0 {
            let next = clock.next_deadline().filter(|next| *next < give_up);
            clock.jump_to(next.expect("the test hangs"));
        }
    }
}
