use std::fmt::{self, Debug};
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use flow_core::Signal;
use futures_lite::future::{block_on, or};

use crate::admit::{Add, Enqueue, Entrance, Producer, Submit};
use crate::barrier::Barrier;
use crate::receipt::Receipt;
use crate::signals::{Listeners, ShutdownError};
use crate::{Error, Health, Metrics, Rejected, Unwritten};

/// Turns a flood of items `T` into a few calls of a sink, which gives `R` or fails with `E`.
///
/// Clones share one batcher. Dropping the last drains it in the background, which the end of
/// `main` would cut short: await [`close`](Self::close) first.
///
/// | To add an item | Waits for room | Tells whether it was written |
/// |---|---|---|
/// | [`add`](Self::add) | yes | yes |
/// | [`submit`](Self::submit) | yes | through a [`Receipt`] |
/// | [`try_submit`](Self::try_submit) | no | through a [`Receipt`] |
/// | [`enqueue`](Self::enqueue) | yes | no |
/// | [`enqueue_blocking`](Self::enqueue_blocking) | yes, blocking the thread | no |
/// | [`try_enqueue`](Self::try_enqueue) | no | no |
///
/// ```
/// use flow_batch::{Batch, Batcher};
///
/// struct Service {
///     events: Batcher<String, (), anyhow::Error>,
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
/// let service = Service { events: Batcher::builder(|_: Batch<String>| async { Ok(()) }).build()? };
/// service.events.enqueue("started".into()).await?;
/// service.events.close().await?;
/// # Ok(()) }
/// ```
pub struct Batcher<T, R, E> {
    pub(crate) entrance: Arc<Entrance<T, R, E>>,
}

impl<T, R, E> Batcher<T, R, E>
where
    T: Send + Sync + 'static,
    R: Send + Sync + 'static,
    E: Debug + Send + Sync + 'static,
{
    /// Adds an item, and waits until its batch has been written.
    ///
    /// Callers who await their writes wait out the window, so give their batcher a zero
    /// [`flush_age`](crate::Builder::flush_age).
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use flow_batch::{Batch, Batcher};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// let rows = Batcher::builder(|batch: Batch<u32>| async move { anyhow::Ok(batch.len()) })
    ///     .flush_age(Duration::ZERO)
    ///     .build()?;
    /// assert_eq!(tokio::try_join!(rows.add(1), rows.add(2))?, (2, 2));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the item was not written, or may not have been. An item that is refused is dropped;
    /// [`submit`](Self::submit) hands it back.
    ///
    /// # Cancel safety
    ///
    /// Dropped while it waits for room, it writes nothing. Dropped later, the item is written
    /// all the same. `submit` tells the two apart.
    #[inline]
    pub fn add(&self, item: T) -> impl Future<Output = Result<R, Error<E>>> + Send
    where
        R: Clone,
    {
        Add { producer: Producer::new(&self.entrance, Some(item)), receipt: None }
    }

    /// Adds an item, and waits only for room. It will be written, or handed to a hook.
    ///
    /// ```
    /// # use flow_batch::{Batch, Batcher};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// # let events = Batcher::builder(|_: Batch<u32>| async { anyhow::Ok(()) }).build()?;
    /// for event in 0..100_000 {
    ///     events.enqueue(event).await?;
    /// }
    /// events.close().await?;
    /// assert_eq!(events.metrics().flushes, 100);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Hands the item back if the batcher is closed, or if the item is too heavy.
    ///
    /// # Cancel safety
    ///
    /// Dropped before it completes, it has admitted nothing: the item is dropped with it, and
    /// its place in line goes to the next producer.
    #[inline]
    pub fn enqueue(&self, item: T) -> impl Future<Output = Result<(), Rejected<T>>> + Send {
        Enqueue(Producer::new(&self.entrance, Some(item)))
    }

    /// [`enqueue`](Self::enqueue) without the wait, from any thread.
    ///
    /// It cannot yield, so a task that calls it in a loop should await [`ready`](Self::ready)
    /// when it is refused.
    ///
    /// ```
    /// # use flow_batch::{Batch, Batcher};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// let events = Batcher::builder(|_: Batch<u32>| async { anyhow::Ok(()) })
    ///     .high_water_mark(1)
    ///     .build()?;
    /// events.try_enqueue(1)?;
    /// assert!(events.try_enqueue(2).unwrap_err().is_full());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As `enqueue`, and also if the batcher is full under [`Overflow::Wait`](crate::Overflow).
    #[inline(always)]
    pub fn try_enqueue(&self, item: T) -> Result<(), Rejected<T>> {
        self.entrance.try_admit(item, None)
    }

    /// [`enqueue`](Self::enqueue) for a thread that is not async. On one of the runtime's own
    /// threads it could block the very flush that it waits for.
    ///
    /// ```
    /// # use flow_batch::{Batch, Batcher};
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let events = Batcher::builder(|_: Batch<u32>| async { anyhow::Ok(()) }).build()?;
    /// let producer = events.clone();
    /// tokio::task::spawn_blocking(move || producer.enqueue_blocking(1)).await??;
    /// events.close().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As `enqueue`.
    #[inline]
    pub fn enqueue_blocking(&self, item: T) -> Result<(), Rejected<T>> {
        match self.try_enqueue(item) {
            Err(rejected) if rejected.is_full() => block_on(self.enqueue(rejected.into_inner())),
            answer => answer,
        }
    }

    /// Adds an item, waits for room, and gives a [`Receipt`] to await later.
    ///
    /// ```
    /// # use flow_batch::{Batch, Batcher};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// # let events = Batcher::builder(|_: Batch<u32>| async { anyhow::Ok(()) }).build()?;
    /// let receipt = events.submit(1).await?;
    /// // ... other work ...
    /// receipt.await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As [`enqueue`](Self::enqueue).
    ///
    /// # Cancel safety
    ///
    /// As `enqueue`: dropped before it completes, it has admitted nothing.
    #[inline]
    pub fn submit(
        &self,
        item: T,
    ) -> impl Future<Output = Result<Receipt<R, E>, Rejected<T>>> + Send {
        Submit(Producer::new(&self.entrance, Some(item)))
    }

    /// [`submit`](Self::submit) without the wait, for a handler that answers "busy" when the
    /// batcher is full and awaits its write otherwise.
    ///
    /// ```
    /// # use flow_batch::{Batch, Batcher};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// # let events = Batcher::builder(|_: Batch<u32>| async { anyhow::Ok(()) }).build()?;
    /// let status = match events.try_submit(1) {
    ///     Ok(receipt) => receipt.await.map_or(500, |()| 201),
    ///     Err(_) => 503,
    /// };
    /// assert_eq!(status, 201);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As [`try_enqueue`](Self::try_enqueue).
    #[inline]
    pub fn try_submit(&self, item: T) -> Result<Receipt<R, E>, Rejected<T>> {
        let mut receipt = None;
        self.entrance.try_admit(item, Some(&mut receipt))?;
        Ok(receipt.expect("a receipt was asked for"))
    }

    /// Waits until there was room just now, or the batcher is closed. It reserves nothing.
    ///
    /// ```
    /// # use flow_batch::{Batch, Batcher};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// # let events = Batcher::builder(|_: Batch<u32>| async { anyhow::Ok(()) }).build()?;
    /// // Take a message off the wire only when it can go somewhere.
    /// events.ready().await;
    /// events.enqueue(1).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping it loses only its place in line.
    #[inline]
    pub fn ready(&self) -> impl Future<Output = ()> + Send {
        let mut producer = Producer::new(&self.entrance, None);
        poll_fn(move |cx| producer.poll_room(cx))
    }

    /// Makes all that has been admitted due, and waits for it, in flight or not. Later adds do
    /// not extend the wait.
    ///
    /// ```
    /// # use flow_batch::{Batch, Batcher};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// # let events = Batcher::builder(|_: Batch<u32>| async { anyhow::Ok(()) }).build()?;
    /// events.enqueue(1).await?;
    /// events.flush().await?;
    /// assert_eq!(events.metrics().written, 1);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If any item that was pending at its first poll goes unwritten.
    ///
    /// # Cancel safety
    ///
    /// Dropping it loses only the answer. The items stay due.
    pub async fn flush(&self) -> Result<(), Unwritten> {
        Barrier::flush(&self.entrance.shared).wait().await
    }

    /// Refuses new items, wakes blocked producers, and waits until all else has been written.
    ///
    /// ```
    /// # use flow_batch::{Batch, Batcher};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// # let events = Batcher::builder(|_: Batch<u32>| async { anyhow::Ok(()) }).build()?;
    /// events.enqueue(1).await?;
    /// events.close().await?;
    /// assert_eq!(events.metrics().pending, 0);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If any item that was pending when the close began goes unwritten. Every caller, then or
    /// later, gets the same answer.
    ///
    /// # Cancel safety
    ///
    /// Once polled, the close goes on without it. Call it again for the answer.
    pub async fn close(&self) -> Result<(), Unwritten> {
        self.close_timeout(Duration::MAX).await
    }

    /// [`close`](Self::close) with a deadline, at which sinks are dropped and every receipt
    /// settles: as [`Error::Closed`] if its item was never sent, else as [`Error::InDoubt`].
    /// Both kinds go to the dead-letter hook.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use flow_batch::{Batch, Batcher};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// # let events = Batcher::builder(|_: Batch<u32>| async { anyhow::Ok(()) }).build()?;
    /// if let Err(unwritten) = events.close_timeout(Duration::from_secs(10)).await {
    ///     eprintln!("{unwritten}");
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As `close`. The earliest deadline of all callers holds for them all.
    ///
    /// # Cancel safety
    ///
    /// Once polled, the close and its deadline stand without it.
    pub async fn close_timeout(&self, timeout: Duration) -> Result<(), Unwritten> {
        let shared = &self.entrance.shared;
        let drained = Barrier::close(shared, timeout).wait().await;
        shared.log_last_losses();
        drained
    }

    /// Waits for one of `signals`, then does [`close_timeout`](Self::close_timeout). A second
    /// signal ends the drain as the deadline would. It never exits the process: await it in
    /// `main`, and return.
    ///
    /// It listens from this call on, and the signals no longer kill the process, even after it
    /// has ended. If the batcher is closed in another way, it waits for that drain instead. A
    /// server should not use it, but finish its requests first and then call `close_timeout`.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # use flow_batch::{Batch, Batcher, Signal};
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let events = Batcher::builder(|_: Batch<u32>| async { anyhow::Ok(()) }).build()?;
    /// let producer = events.clone();
    /// tokio::spawn(async move { while producer.enqueue(1).await.is_ok() {} });
    ///
    /// let signals = [Signal::Terminate, Signal::Interrupt];
    /// events.close_on_signals(signals, Duration::from_secs(10)).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the runtime cannot listen for the signals, or as `close_timeout`.
    ///
    /// # Panics
    ///
    /// As tokio does, on a tokio runtime that was built without `enable_io`.
    ///
    /// # Cancel safety
    ///
    /// Dropped before a signal, it leaves the batcher open. Dropped later, the close and its
    /// deadline stand.
    pub fn close_on_signals(
        &self,
        signals: impl IntoIterator<Item = Signal>,
        timeout: Duration,
    ) -> impl Future<Output = Result<(), ShutdownError>> + Send {
        let shared = &self.entrance.shared;
        let listeners = Listeners::new(&*shared.runtime, signals.into_iter().collect());
        async move {
            let mut listeners = listeners.map_err(ShutdownError::Listen)?;
            let signalled = async {
                listeners.next().await;
                drop(Barrier::close(shared, timeout));
                listeners.next().await;
                shared.abort();
                std::future::pending().await
            };
            let drained = async {
                shared.closing.cancelled().await;
                self.close().await
            };
            or(signalled, drained).await.map_err(ShutdownError::Unwritten)
        }
    }

    /// The counters so far.
    pub fn metrics(&self) -> Metrics {
        let shared = &self.entrance.shared;
        shared.state.lock().metrics(shared.runtime.now())
    }

    /// The state right now.
    pub fn health(&self) -> Health {
        let shared = &self.entrance.shared;
        shared.state.lock().health(shared.runtime.now())
    }
}

impl<T, R, E> Clone for Batcher<T, R, E> {
    fn clone(&self) -> Self {
        Self { entrance: self.entrance.clone() }
    }
}

impl<T, R, E> Debug for Batcher<T, R, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.entrance.shared.options.name;
        f.debug_struct("Batcher").field("name", name).finish_non_exhaustive()
    }
}
