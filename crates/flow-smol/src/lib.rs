//! The clock, timers, spawning and signals of smol, for the flow crates.
//!
//! Do not depend on this crate: turn on the `smol` feature of `flow-pool`, `flow-dedup`,
//! `flow-batch` or `flow-core`, which re-export [`Smol`] and implement `Runtime` for it.

#![forbid(unsafe_code)]

use std::io;
use std::sync::{Arc, Weak};
use std::time::Instant;

use async_signal::{Signal, Signals};
use futures_lite::{Stream, StreamExt};
use smol::Executor;

/// A smol executor, with the timers of `async-io`.
///
/// An executor of your own is not kept alive by this: dropping it shuts the runtime down.
///
/// ```
/// use std::sync::Arc;
/// use flow_smol::Smol;
///
/// let global = Smol::global();
/// let executor = Arc::new(smol::Executor::new());
/// let own = Smol::from(executor.clone());
/// ```
#[derive(Clone, Debug)]
pub struct Smol {
    /// Weak, because the executor owns flow's tasks and those own this.
    executor: Option<Weak<Executor<'static>>>,
}

impl Smol {
    /// The executor behind `smol::spawn`.
    pub const fn global() -> Self {
        Self { executor: None }
    }
}

#[doc(hidden)]
impl Smol {
    #[inline]
    pub fn now(&self) -> Instant {
        Instant::now()
    }

    pub fn sleep_until(&self, deadline: Instant) -> impl Future<Output = ()> + Send + use<> {
        let timer = async_io::Timer::at(deadline);
        async {
            timer.await;
        }
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        match self.executor.as_ref().map(Weak::upgrade) {
            None => smol::spawn(task).detach(),
            Some(Some(executor)) => executor.spawn(task).detach(),
            Some(None) => drop(task),
        }
    }

    pub fn interrupts(&self) -> io::Result<impl Stream<Item = ()> + Send + use<>> {
        listen(Signal::Int)
    }

    pub fn terminations(&self) -> io::Result<impl Stream<Item = ()> + Send + use<>> {
        listen(Signal::Term)
    }
}

impl From<Arc<Executor<'static>>> for Smol {
    fn from(executor: Arc<Executor<'static>>) -> Self {
        Self { executor: Some(Arc::downgrade(&executor)) }
    }
}

fn listen(signal: Signal) -> io::Result<impl Stream<Item = ()> + Send> {
    Ok(Signals::new([signal])?.map_while(|received| received.ok().map(drop)))
}
