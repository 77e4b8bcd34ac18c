use std::borrow::Cow;
use std::fmt::{self, Debug};
use std::hash::Hash;
use std::marker::PhantomData;
use std::time::Duration;

use flow_core::internal::Host;
use flow_core::{ConfigError, Retry, Runtime, Verdict};

use crate::admit::Absorb;
use crate::assemble::Parts;
use crate::callbacks::{Callbacks, Reply, Replying, Sink};
use crate::options::{Options, Overflow};
use crate::store::{BorrowedKey, Keying, OwnedKey};
use crate::{Batch, Batcher, Error};

/// The options of a [`Batcher`]. For every count and duration, `MAX` means no limit.
///
/// ```
/// use std::time::Duration;
/// use flow_batch::{Batch, Batcher, Retry};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
/// let events = Batcher::builder(|_: Batch<String>| async { anyhow::Ok(()) })
///     .name("events")
///     .flush_age(Duration::from_millis(10))
///     .max_buffer(500)
///     .retry(Retry::exponential(5, Duration::from_millis(50)))
///     .on_dead_letter(|items, error| eprintln!("gave up on {} events: {error}", items.len()))
///     .build()?;
/// # Ok(()) }
/// ```
#[must_use = "a builder does nothing until `build` is called"]
pub struct Builder<T, R, E> {
    options: Options,
    callbacks: Callbacks<T, R, E>,
    runtime: Option<Host>,
    coalescing: Vec<(&'static str, Assemble<T, R, E>)>,
}

/// Keeps the types of the key and the merge function out of the builder's and the batcher's.
type Assemble<T, R, E> = Box<dyn FnOnce(Parts<T, R, E>) -> Batcher<T, R, E> + Send + Sync>;

impl<T, R, E> Batcher<T, R, E>
where
    T: Send + Sync + 'static,
    R: Send + Sync + 'static,
    E: Debug + Send + Sync + 'static,
{
    /// Starts a batcher whose `sink` writes a batch and gives one result for all of it.
    ///
    /// An `Err` from the sink must mean that writing the batch again is safe. Where a reply can
    /// be lost after the commit, record [`Batch::id`] in the same transaction and skip a batch
    /// whose id is already there.
    ///
    /// ```
    /// # use flow_batch::{Batch, Batcher};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// let lines = Batcher::builder(|batch: Batch<String>| async move {
    ///     println!("{}", batch.join("\n"));
    ///     anyhow::Ok(())
    /// })
    /// .build()?;
    /// # Ok(()) }
    /// ```
    pub fn builder<F>(sink: impl Fn(Batch<T>) -> F + Send + Sync + 'static) -> Builder<T, R, E>
    where
        F: Future<Output = Result<R, E>> + Send + 'static,
    {
        Builder::new(sink, Reply::All)
    }

    /// Like [`builder`](Self::builder), and gives the sink a clone of `state` for each call.
    ///
    /// ```
    /// # use std::sync::{Arc, Mutex};
    /// # use flow_batch::{Batch, Batcher};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// let table = Arc::new(Mutex::new(Vec::<u32>::new()));
    /// let rows = Batcher::builder_with(table, |table, batch: Batch<u32>| async move {
    ///     table.lock().unwrap().extend(&batch);
    ///     anyhow::Ok(())
    /// })
    /// .build()?;
    /// # Ok(()) }
    /// ```
    pub fn builder_with<S, F>(
        state: S,
        sink: impl Fn(S, Batch<T>) -> F + Send + Sync + 'static,
    ) -> Builder<T, R, E>
    where
        S: Clone + Send + Sync + 'static,
        F: Future<Output = Result<R, E>> + Send + 'static,
    {
        Self::builder(move |batch| sink(state.clone(), batch))
    }

    /// Starts a batcher whose `sink` gives a result for each item, in the batch's order.
    ///
    /// Every add gets its own row's result, and only the rows that failed are retried. An outer
    /// `Err` fails the whole batch, as with [`builder`](Self::builder).
    ///
    /// ```
    /// # use flow_batch::{Batch, Batcher};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// let numbers = Batcher::builder_each(|batch: Batch<&str>| async move {
    ///     Ok(batch.iter().map(|text| text.parse::<u32>()).collect())
    /// })
    /// .retry_if(|_| false)
    /// .build()?;
    ///
    /// let (good, bad) = tokio::join!(numbers.add("7"), numbers.add("seven"));
    /// assert_eq!(good?, 7);
    /// assert!(bad.is_err());
    /// # Ok(()) }
    /// ```
    pub fn builder_each<F>(sink: impl Fn(Batch<T>) -> F + Send + Sync + 'static) -> Builder<T, R, E>
    where
        F: Future<Output = Result<Vec<Result<R, E>>, E>> + Send + 'static,
    {
        Builder::new(sink, Reply::Each)
    }

    /// Like [`builder_each`](Self::builder_each), and gives the sink a clone of `state` for each
    /// call.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use std::sync::atomic::{AtomicU64, Ordering};
    /// # use flow_batch::{Batch, Batcher};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// let next_id = Arc::new(AtomicU64::new(1));
    /// let users = Batcher::builder_each_with(next_id, |next_id, batch: Batch<&str>| async move {
    ///     anyhow::Ok(batch.iter().map(|_| Ok(next_id.fetch_add(1, Ordering::Relaxed))).collect())
    /// })
    /// .build()?;
    /// assert_eq!(users.add("first").await?, 1);
    /// # Ok(()) }
    /// ```
    pub fn builder_each_with<S, F>(
        state: S,
        sink: impl Fn(S, Batch<T>) -> F + Send + Sync + 'static,
    ) -> Builder<T, R, E>
    where
        S: Clone + Send + Sync + 'static,
        F: Future<Output = Result<Vec<Result<R, E>>, E>> + Send + 'static,
    {
        Self::builder_each(move |batch| sink(state.clone(), batch))
    }
}

impl<T, R, E> Builder<T, R, E>
where
    T: Send + Sync + 'static,
    R: Send + Sync + 'static,
    E: Debug + Send + Sync + 'static,
{
    fn new<F, Output: 'static>(
        sink: impl Fn(Batch<T>) -> F + Send + Sync + 'static,
        reply: fn(Output) -> Reply<R, E>,
    ) -> Self
    where
        F: Future<Output = Result<Output, E>> + Send + 'static,
    {
        let sink: Sink<T, R, E> =
            Box::new(move |batch| Box::pin(Replying { future: sink(batch), reply }));
        let (options, callbacks) = (Options::default(), Callbacks::new(sink));
        Self { options, callbacks, runtime: None, coalescing: Vec::new() }
    }

    /// The name that this batcher's log events and spans carry. Default: `"batcher"`.
    pub fn name(mut self, name: impl Into<Cow<'static, str>>) -> Self {
        self.options.name = name.into();
        self
    }

    /// The runtime to flush on. Default: the tokio runtime around [`build`](Self::build) if that
    /// feature is on and there is one, else smol if that feature is on.
    pub fn runtime(mut self, runtime: impl Runtime) -> Self {
        self.runtime = Some(Host::new(runtime));
        self
    }

    /// How long the oldest item waits for others to join it. Default: 50 ms.
    ///
    /// Use zero if callers await their writes. That is group commit: a batch goes on the
    /// executor's next turn, and the next one fills while the flush slots are busy.
    pub fn flush_age(mut self, age: Duration) -> Self {
        self.options.flush_age = age;
        self
    }

    /// The most items in a batch. A full batch goes at once. Default: 1,000.
    pub fn max_buffer(mut self, items: usize) -> Self {
        self.options.max_buffer = items;
        self
    }

    /// The most batches in flight, retry delays included. With 1, plain items first reach the
    /// sink in order across batches too. Default: 5.
    pub fn max_concurrent_flushes(mut self, batches: usize) -> Self {
        self.options.max_concurrent_flushes = batches;
        self
    }

    /// The most items held, buffered or in flight. Default: `2 * max_buffer *
    /// max_concurrent_flushes`, or 10,000 if either has no limit.
    pub fn high_water_mark(mut self, items: usize) -> Self {
        self.options.high_water_mark = Some(items);
        self
    }

    /// What happens to a new item when the batcher is full. Default: [`Overflow::Wait`].
    pub fn overflow(mut self, overflow: Overflow) -> Self {
        self.options.overflow = overflow;
        self
    }

    /// How a failed batch is retried. Default: `Retry::exponential(3, 100 ms)`.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.options.retry = retry;
        self
    }

    /// Which of the sink's errors to retry, as a `bool` or a [`Verdict`]. Default: all.
    pub fn retry_if<V: Into<Verdict>>(
        mut self,
        judge: impl Fn(&E) -> V + Send + Sync + 'static,
    ) -> Self {
        self.callbacks.retry_if = Some(Box::new(move |error| judge(error).into()));
        self
    }

    /// Which of the sink's errors some row caused, such as a broken constraint.
    ///
    /// Such a batch is halved instead of retried, until the bad row stands alone and is
    /// dead-lettered. The sink must have written nothing of a batch that it fails this way.
    ///
    /// ```
    /// # use flow_batch::{Batch, Batcher};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// let prices = Batcher::builder(|batch: Batch<i32>| async move {
    ///     if batch.iter().any(|price| *price < 0) { Err("constraint") } else { Ok(()) }
    /// })
    /// .split_if(|error| *error == "constraint")
    /// .build()?;
    ///
    /// let (good, bad) = tokio::join!(prices.add(5), prices.add(-5));
    /// assert!(good.is_ok() && bad.is_err());
    /// # Ok(()) }
    /// ```
    pub fn split_if(mut self, blames_a_row: impl Fn(&E) -> bool + Send + Sync + 'static) -> Self {
        self.callbacks.split_if = Some(Box::new(blames_a_row));
        self
    }

    /// The time that each attempt may take before its future is dropped. Default: no limit.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = timeout;
        self
    }

    /// Whether an attempt that timed out is retried, although it may have written. Default: no.
    pub fn idempotent(mut self, idempotent: bool) -> Self {
        self.options.idempotent = idempotent;
        self
    }

    /// Intermediate values never reach the sink, so this suits convergent state only: a new item
    /// replaces the buffered one of its key.
    ///
    /// The sink gets each key's values in the order of their admission.
    ///
    /// ```
    /// # use flow_batch::{Batch, Batcher};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// let presence = Batcher::builder(|batch: Batch<(u64, &str)>| async move {
    ///     anyhow::Ok(batch.to_vec())
    /// })
    /// .last_write_wins(|(user, _)| *user)
    /// .build()?;
    ///
    /// presence.enqueue((7, "online")).await?;
    /// assert_eq!(presence.add((7, "away")).await?, [(7, "away")]);
    /// # Ok(()) }
    /// ```
    pub fn last_write_wins<K>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self
    where
        K: Hash + Eq + Send + 'static,
    {
        self.coalesce("last_write_wins", OwnedKey(key), Absorb::replace())
    }

    /// Intermediate values never reach the sink: [`last_write_wins`](Self::last_write_wins) with
    /// a key that is borrowed from the item. `key` may run under the batcher's lock.
    pub fn last_write_wins_ref<K>(self, key: impl Fn(&T) -> &K + Send + Sync + 'static) -> Self
    where
        K: Hash + Eq + ?Sized + 'static,
    {
        self.coalesce("last_write_wins_ref", BorrowedKey(key, PhantomData), Absorb::replace())
    }

    /// Intermediate values never reach the sink, so this suits convergent state only: a new item
    /// is merged into the buffered one of its key.
    ///
    /// `merge` gets (older, newer), and runs under the batcher's lock, so neither it nor the
    /// `Drop` of what it lets go may call the batcher. It must not change the key. If it panics,
    /// the half-merged item is dead-lettered. The sink gets each key's values in the order of
    /// their admission.
    ///
    /// ```
    /// # use flow_batch::{Batch, Batcher};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// let views = Batcher::builder(|batch: Batch<(u64, u32)>| async move {
    ///     anyhow::Ok(batch.to_vec())
    /// })
    /// .merge(|(page, _)| *page, |(_, total), (_, more)| *total += more)
    /// .build()?;
    ///
    /// views.enqueue((7, 1)).await?;
    /// assert_eq!(views.add((7, 2)).await?, [(7, 3)]);
    /// # Ok(()) }
    /// ```
    pub fn merge<K>(
        self,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
        merge: impl Fn(&mut T, T) + Send + Sync + 'static,
    ) -> Self
    where
        K: Hash + Eq + Send + 'static,
    {
        self.coalesce("merge", OwnedKey(key), Absorb::Merge(merge))
    }

    /// Intermediate values never reach the sink: [`merge`](Self::merge) with a key that is
    /// borrowed from the item. `key` may run under the batcher's lock.
    ///
    /// ```
    /// # use flow_batch::{Batch, Batcher};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// let views = Batcher::builder(|_: Batch<(String, u32)>| async { anyhow::Ok(()) })
    ///     .merge_ref(|(path, _)| path, |(_, total), (_, more)| *total += more)
    ///     .build()?;
    /// # Ok(()) }
    /// ```
    pub fn merge_ref<K>(
        self,
        key: impl Fn(&T) -> &K + Send + Sync + 'static,
        merge: impl Fn(&mut T, T) + Send + Sync + 'static,
    ) -> Self
    where
        K: Hash + Eq + ?Sized + 'static,
    {
        self.coalesce("merge_ref", BorrowedKey(key, PhantomData), Absorb::Merge(merge))
    }

    fn coalesce(
        mut self,
        option: &'static str,
        keying: impl Keying<T>,
        absorb: Absorb<impl Fn(&mut T, T) + Send + Sync + 'static>,
    ) -> Self {
        self.coalescing.push((option, Box::new(|parts| parts.with_rows(keying, absorb))));
        self
    }

    /// What an item weighs, such as its size in bytes, for the two weight caps.
    ///
    /// An item that is heavier than either cap is [`Rejected`](crate::Rejected) at once. A merge
    /// happens only if the sum of the two weights fits; otherwise the new item waits its turn
    /// behind the old one. The merged item is weighed again, under the batcher's lock. If it has
    /// outgrown that sum and no longer fits, it is dead-lettered as [`Error::TooHeavy`], so weigh
    /// lengths rather than capacities.
    ///
    /// ```
    /// # use flow_batch::{Batch, Batcher};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// let logs = Batcher::builder(|_: Batch<String>| async { anyhow::Ok(()) })
    ///     .weigher(String::len)
    ///     .max_batch_weight(1 << 20)
    ///     .max_held_weight(16 << 20)
    ///     .build()?;
    ///
    /// assert!(logs.try_enqueue("x".repeat(2 << 20)).unwrap_err().is_too_heavy());
    /// # Ok(()) }
    /// ```
    pub fn weigher(mut self, weigher: impl Fn(&T) -> usize + Send + Sync + 'static) -> Self {
        self.callbacks.weigher = Some(Box::new(weigher));
        self
    }

    /// The most weight in a batch. Needs a [`weigher`](Self::weigher). Default: no limit.
    pub fn max_batch_weight(mut self, weight: usize) -> Self {
        self.options.max_batch_weight = weight;
        self
    }

    /// The most weight held, buffered or in flight. Needs a [`weigher`](Self::weigher). Default:
    /// no limit.
    pub fn max_held_weight(mut self, weight: usize) -> Self {
        self.options.max_held_weight = weight;
        self
    }

    /// Runs after each write, before its receipts settle. With
    /// [`builder_each`](Batcher::builder_each), it runs for each written row.
    pub fn on_flush(mut self, hook: impl Fn(&[T], &R) + Send + Sync + 'static) -> Self {
        self.callbacks.on_flush = Some(Box::new(hook));
        self
    }

    /// Gets the items that the batcher gives up on, before their receipts settle. Without it
    /// they are lost, and logged as an error.
    pub fn on_dead_letter(
        mut self,
        hook: impl Fn(Batch<T>, &Error<E>) + Send + Sync + 'static,
    ) -> Self {
        self.callbacks.on_dead_letter = Some(Box::new(hook));
        self
    }

    /// Gets each item that is shed, in the producer's call. Without it they are lost, and logged
    /// as an error.
    pub fn on_drop(mut self, hook: impl Fn(T) + Send + Sync + 'static) -> Self {
        self.callbacks.on_drop = Some(Box::new(hook));
        self
    }

    /// Makes the batcher, which stays on the runtime that it has now.
    ///
    /// # Errors
    ///
    /// If a count, a weight cap or the timeout is zero, a weight cap has no weigher, two ways to
    /// coalesce were given, or there is no runtime.
    pub fn build(mut self) -> Result<Batcher<T, R, E>, ConfigError> {
        self.options.check(self.callbacks.weigher.is_some())?;
        if let [(first, _), (second, _), ..] = self.coalescing[..] {
            let problem = format!("cannot follow `{first}`: a batcher coalesces in one way");
            return Err(ConfigError::new(second, problem));
        }
        let runtime = self.runtime.or_else(Host::pick_fixed);
        let runtime = runtime.ok_or_else(|| Host::missing("a batcher"))?;
        let parts = Parts { options: self.options, callbacks: self.callbacks, runtime };
        Ok(match self.coalescing.pop() {
            Some((_, assemble)) => assemble(parts),
            None => parts.without_coalescing(),
        })
    }
}

impl<T, R, E> Debug for Builder<T, R, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("options", &self.options).finish_non_exhaustive()
    }
}
