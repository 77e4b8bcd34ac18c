//! The clock, timers, spawning and signals of tokio, for the flow crates.
//!
//! Do not depend on this crate: turn on the `tokio` feature of `flow-pool`, `flow-dedup`,
//! `flow-batch` or `flow-core`, which re-export [`Tokio`] and implement `Runtime` for it.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::io;
use std::time::Instant;

use futures_lite::stream::{self, Stream};
use tokio::runtime::{self, Handle, RuntimeFlavor};
use tokio::task;

/// A tokio runtime. It needs its time driver, and its I/O driver for signals; `#[tokio::main]`
/// enables both.
///
/// ```
/// use flow_tokio::Tokio;
///
/// let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
/// let from_outside = Tokio::from(runtime.handle().clone());
/// let from_inside = runtime.block_on(async { Tokio::current() });
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Tokio {
    handle: Handle,
    /// Prefer the calling thread's runtime, and use `handle` only where there is none.
    follows_caller: bool,
    /// Only a current-thread runtime can pause its clock.
    pausable: bool,
}

impl Tokio {
    /// The runtime that surrounds the caller.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime. [`Tokio::try_current`] does not.
    #[track_caller]
    pub fn current() -> Self {
        Handle::current().into()
    }

    /// The runtime that surrounds the caller, if there is one.
    pub fn try_current() -> Option<Self> {
        Handle::try_current().ok().map(Self::from)
    }
}

#[doc(hidden)]
impl Tokio {
    pub fn following_caller(self) -> Self {
        Self { follows_caller: true, ..self }
    }

    #[inline]
    pub fn now(&self) -> Instant {
        let on_this_thread = || tokio::time::Instant::now().into_std();
        match (self.pausable, self.follows_caller) {
            (true, false) if task::try_id().and_then(runtime_of) == Some(self.handle.id()) => {
                on_this_thread()
            }
            (true, true) if task::try_id().is_some() => on_this_thread(),
            (true, _) => match Handle::try_current() {
                // In a thread-local's `Drop`, where tokio's clock would panic.
                Err(error) if error.is_thread_local_destroyed() => Instant::now(),
                Ok(current) if self.follows_caller || current.id() == self.handle.id() => {
                    on_this_thread()
                }
                _ => {
                    let _entered = self.handle.enter();
                    on_this_thread()
                }
            },
            (false, true) => on_this_thread(),
            (false, false) => Instant::now(),
        }
    }

    pub fn sleep_until(&self, deadline: Instant) -> tokio::time::Sleep {
        self.entered(|| tokio::time::sleep_until(deadline.into()))
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if self.uses_callers_runtime() {
            tokio::spawn(task);
        } else {
            self.handle.spawn(task);
        }
    }

    #[cfg(unix)]
    pub fn interrupts(&self) -> io::Result<impl Stream<Item = ()> + Send + use<>> {
        self.listen(tokio::signal::unix::SignalKind::interrupt())
    }

    #[cfg(unix)]
    pub fn terminations(&self) -> io::Result<impl Stream<Item = ()> + Send + use<>> {
        self.listen(tokio::signal::unix::SignalKind::terminate())
    }

    #[cfg(windows)]
    pub fn interrupts(&self) -> io::Result<impl Stream<Item = ()> + Send + use<>> {
        let mut signal = self.entered(tokio::signal::windows::ctrl_c)?;
        Ok(stream::poll_fn(move |cx| signal.poll_recv(cx)))
    }

    #[cfg(windows)]
    pub fn terminations(&self) -> io::Result<impl Stream<Item = ()> + Send + use<>> {
        let mut signal = self.entered(tokio::signal::windows::ctrl_shutdown)?;
        Ok(stream::poll_fn(move |cx| signal.poll_recv(cx)))
    }

    #[cfg(unix)]
    fn listen(
        &self,
        kind: tokio::signal::unix::SignalKind,
    ) -> io::Result<impl Stream<Item = ()> + Send + use<>> {
        let mut signal = self.entered(|| tokio::signal::unix::signal(kind))?;
        Ok(stream::poll_fn(move |cx| signal.poll_recv(cx)))
    }

    #[inline]
    fn uses_callers_runtime(&self) -> bool {
        // `try_id` reads a thread-local, whereas `try_current` also writes a shared count.
        self.follows_caller && (task::try_id().is_some() || Handle::try_current().is_ok())
    }

    #[inline]
    fn entered<T>(&self, action: impl FnOnce() -> T) -> T {
        if self.uses_callers_runtime() {
            return action();
        }
        let _entered = self.handle.enter();
        action()
    }
}

/// The runtime of the task that is running. A task never changes it, so one look is enough.
#[inline]
fn runtime_of(task: task::Id) -> Option<runtime::Id> {
    thread_local!(static LAST: Cell<Option<(task::Id, runtime::Id)>> = const { Cell::new(None) });
    if LAST.get().is_none_or(|(last, _)| last != task) {
        LAST.set(Some((task, Handle::try_current().ok()?.id())));
    }
    LAST.get().map(|(_, runtime)| runtime)
}

impl From<Handle> for Tokio {
    fn from(handle: Handle) -> Self {
        let pausable = handle.runtime_flavor() == RuntimeFlavor::CurrentThread;
        Self { handle, follows_caller: false, pausable }
    }
}
