use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use futures_lite::Stream;

/// A task or a timer, as it passes between flow and a [`Runtime`].
pub type BoxFuture = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Yields once each time that a [`Signal`] arrives.
pub type SignalStream = Pin<Box<dyn Stream<Item = ()> + Send>>;

/// The clock, timers and executor that flow runs on.
///
/// The `tokio` and `smol` features bring an implementation each. For any other executor, write
/// three methods and pass the value to a builder's `runtime`.
///
/// ```
/// use std::time::Instant;
/// use flow_core::{BoxFuture, Runtime};
///
/// struct ThreadPerTask;
///
/// impl Runtime for ThreadPerTask {
///     fn now(&self) -> Instant {
///         Instant::now()
///     }
///
///     fn sleep_until(&self, deadline: Instant) -> BoxFuture {
///         Box::pin(async move {
///             smol::Timer::at(deadline).await;
///         })
///     }
///
///     fn spawn(&self, task: BoxFuture) {
///         std::thread::spawn(|| smol::block_on(task));
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    note = "pass `Tokio::from(handle)`, `Smol::from(executor)` or your own `impl Runtime`"
)]
pub trait Runtime: Send + Sync + 'static {
    /// The current time, which never goes back. Flow reads no other clock, and may call this
    /// from any thread and under its own locks.
    fn now(&self) -> Instant;

    /// A future that completes once [`now`](Self::now) has reached `deadline`.
    ///
    /// The deadline is less than 30 years away. The future is not polled after it completes.
    fn sleep_until(&self, deadline: Instant) -> BoxFuture;

    /// Runs `task` in the background, and never polls it inside this call.
    ///
    /// A runtime that has stopped drops the task, which tells flow that it has.
    fn spawn(&self, task: BoxFuture);

    /// Starts to listen for `signal`. Only `Batcher::close_on_signals` calls this.
    ///
    /// # Errors
    ///
    /// By default, always: [`io::ErrorKind::Unsupported`].
    fn signal(&self, signal: Signal) -> io::Result<SignalStream> {
        let message = format!("this runtime does not implement `Runtime::signal` for {signal:?}");
        Err(io::Error::new(io::ErrorKind::Unsupported, message))
    }
}

impl<R: Runtime + ?Sized> Runtime for Arc<R> {
    fn now(&self) -> Instant {
        (**self).now()
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture {
        (**self).sleep_until(deadline)
    }

    fn spawn(&self, task: BoxFuture) {
        (**self).spawn(task);
    }

    fn signal(&self, signal: Signal) -> io::Result<SignalStream> {
        (**self).signal(signal)
    }
}

/// A request from the operating system that the process should end.
///
/// ```
/// use flow_core::Signal;
///
/// let shutdown = [Signal::Terminate, Signal::Interrupt];
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Signal {
    /// `SIGINT`, or Ctrl-C.
    Interrupt,
    /// `SIGTERM`, which service managers send.
    Terminate,
}
