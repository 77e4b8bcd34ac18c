use std::fmt::{self, Debug};
use std::sync::Arc;

use futures_lite::Stream;

use crate::recipe::{Arguments, Closures, Futures};
use crate::shared::Shared;
use crate::{Builder, Call, Idle, NeverRetry, RetryAll, Run, RunSpawned, RunStream};

/// A limit on how many tasks run at once, with a timeout and retries for each.
///
/// All clones, runs and calls share the limit, and get slots first come, first served.
///
/// A task must not await its own pool, which could deadlock: it gets
/// [`Error::Nested`](crate::Error::Nested) at once. Use a second pool for the inner work. A wait
/// through a spawned task cannot be seen, so it is not caught.
///
/// ```
/// use flow_pool::Pool;
///
/// # smol::block_on(async {
/// let pool = Pool::builder().limit(2).build()?;
/// let squares = pool.map(1..=4, |n| async move { anyhow::Ok(n * n) }).await?;
/// assert_eq!(squares, [1, 4, 9, 16]);
/// # anyhow::Ok(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Pool(pub(crate) Arc<Shared>);

impl Pool {
    /// The default options: a limit of 5, no timeout and no retries.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Runs `tasks` inside the caller's task, so they may borrow, need not be `Send`, and are
    /// dropped if the run ends early. Gives their values in input order.
    ///
    /// A task is a closure that is called once for each attempt. Tasks start in input order, and
    /// the iterator is read only as they do. A task's panic resumes in the caller.
    ///
    /// # Errors
    ///
    /// The first task that is out of retries ends the run at once, with its last error. So does
    /// cancellation.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the tasks that are running and the values so far, and frees
    /// their slots.
    ///
    /// ```
    /// # async fn ping(host: &str) -> std::io::Result<usize> { Ok(host.len()) }
    /// # smol::block_on(async {
    /// let pool = flow_pool::Pool::builder().build()?;
    /// let hosts = ["db", "cache"];
    /// let times = pool.run(hosts.iter().map(|host| || ping(host))).await?;
    /// assert_eq!(times.len(), 2);
    /// # anyhow::Ok(()) }).unwrap();
    /// ```
    pub fn run<I, F, Fut, T, E>(&self, tasks: I) -> Run<I::IntoIter, (), F, Fut, T, E>
    where
        I: IntoIterator<Item = F>,
        F: FnMut() -> Fut,
        Fut: Future<Output = Result<T, E>>,
        E: Debug,
    {
        Run::new::<Closures>(self.0.clone(), tasks.into_iter(), (), RetryAll)
    }

    /// Runs `function` on each item inside the caller's task, so it may borrow, need not be
    /// `Send`, and is dropped if the run ends early. Gives the values in input order.
    ///
    /// It is [`run`](Self::run) in every other way. An item is cloned only for an attempt that a
    /// retry could follow; for items that are not `Clone`, pass references or use
    /// [`run_once`](Self::run_once).
    ///
    /// # Errors
    ///
    /// The first task that is out of retries ends the run at once, with its last error. So does
    /// cancellation.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the tasks that are running and the values so far, and frees
    /// their slots.
    ///
    /// ```
    /// # smol::block_on(async {
    /// let pool = flow_pool::Pool::builder().build()?;
    /// let numbers = pool.map(["1", "20"], |text| async move { text.parse::<u8>() }).await?;
    /// assert_eq!(numbers, [1, 20]);
    /// # anyhow::Ok(()) }).unwrap();
    /// ```
    pub fn map<I, F, Item, Fut, T, E>(
        &self,
        items: I,
        function: F,
    ) -> Run<I::IntoIter, F, Item, Fut, T, E>
    where
        I: IntoIterator<Item = Item>,
        F: FnMut(Item) -> Fut,
        Item: Clone,
        Fut: Future<Output = Result<T, E>>,
        E: Debug,
    {
        Run::new::<Arguments>(self.0.clone(), items.into_iter(), function, RetryAll)
    }

    /// Runs one task inside the caller's task, so it may borrow, need not be `Send`, and is
    /// dropped with the call. `task` is called once for each attempt, after the wait for a slot.
    ///
    /// # Errors
    ///
    /// The task's last error once it is out of retries, or cancellation.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the attempt, and gives up its slot or its place in the queue. A
    /// value is returned by the poll that made it, so none is lost.
    ///
    /// ```
    /// # async fn count_users() -> std::io::Result<u64> { Ok(3) }
    /// # smol::block_on(async {
    /// let pool = flow_pool::Pool::builder().build()?;
    /// assert_eq!(pool.call(|| count_users()).await?, 3);
    /// # anyhow::Ok(()) }).unwrap();
    /// ```
    pub fn call<F, Fut, T, E>(&self, task: F) -> Call<F, Fut, T, E>
    where
        F: FnMut() -> Fut,
        Fut: Future<Output = Result<T, E>>,
        E: Debug,
    {
        Call::new::<Closures>(self.0.clone(), task, RetryAll)
    }

    /// Runs `function` on each item of `source` inside the consumer's task, so it may borrow, need
    /// not be `Send`, and is dropped with the stream. Yields each item's position and result as
    /// it finishes; an error does not end the stream.
    ///
    /// Memory follows the limit, not the input. Each item's slot is freed before it is yielded,
    /// so the consumer may use the pool. The other tasks keep their slots and stand still until
    /// the next poll, and that time does not count against their timeouts. `source` must not use
    /// this pool, and gets [`Nested`](crate::Error::Nested) if it does.
    ///
    /// On cancellation the stream yields what had finished, then
    /// [`Cancelled`](crate::Error::Cancelled) for each item that it had taken (or, if none, for
    /// the next position), and ends.
    ///
    /// # Cancel safety
    ///
    /// Dropping a `next()` future loses nothing. A stream that was left pending may hold slots
    /// or be granted one, so poll it again or drop it before you wait for the same pool.
    /// Dropping the stream drops its tasks and frees their slots.
    ///
    /// ```
    /// use futures_lite::{StreamExt, stream};
    ///
    /// # smol::block_on(async {
    /// let pool = flow_pool::Pool::builder().build()?;
    /// let lines = stream::iter(["1", "two", "3"]);
    /// let mut numbers = pool.stream(lines, |line| async move { line.parse::<u8>() });
    /// while let Some((index, number)) = numbers.next().await {
    ///     assert_eq!(number.is_err(), index == 1);
    /// }
    /// # anyhow::Ok(()) }).unwrap();
    /// ```
    pub fn stream<S, F, Item, Fut, T, E>(
        &self,
        source: S,
        function: F,
    ) -> RunStream<S, F, Item, Fut, T, E>
    where
        S: Stream<Item = Item>,
        F: FnMut(Item) -> Fut,
        Item: Clone,
        Fut: Future<Output = Result<T, E>>,
        E: Debug,
    {
        RunStream::new(self.0.clone(), source, function)
    }

    /// Spreads `tasks` over the runtime's threads, and gives their values in input order. They get
    /// their slots in that order too, but the executor chooses which of those begins first.
    ///
    /// The tasks must be `Send` and `'static`; the iterator need not be. When the run ends early
    /// nothing further starts, but attempts that are running finish in the background, keep their
    /// slots until then, and have their results discarded. [`idle`](Self::idle) waits for them.
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run), and [`NoRuntime`](crate::Error::NoRuntime) if the pool has no
    /// runtime or it shuts down.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future ends the run early, as above.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// let pool = flow_pool::Pool::builder().build()?;
    /// let tasks = (1..=3u64).map(|n| move || async move { anyhow::Ok((1..=n * 10).sum::<u64>()) });
    /// assert_eq!(pool.run_spawned(tasks).await?, [55, 210, 465]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn run_spawned<I, F, Fut, T, E>(&self, tasks: I) -> RunSpawned<I::IntoIter, F, T, E>
    where
        I: IntoIterator<Item = F>,
        F: FnMut() -> Fut + Send + 'static,
        Fut: Future<Output = Result<T, E>> + Send + 'static,
        T: Send + 'static,
        E: Debug + Send + 'static,
    {
        RunSpawned::new(self.0.clone(), tasks.into_iter())
    }

    /// Runs plain `futures` inside the caller's task, so they may borrow, need not be `Send`, and
    /// are dropped if the run ends early. It is [`run`](Self::run) for work that cannot be
    /// repeated: the timeout applies, and nothing is retried.
    ///
    /// # Errors
    ///
    /// The first future that fails or times out ends the run at once. So does cancellation.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the futures that are running and the values so far, and frees
    /// their slots.
    ///
    /// ```
    /// # struct Letter;
    /// # async fn send(_: Letter) -> std::io::Result<()> { Ok(()) }
    /// # smol::block_on(async {
    /// let pool = flow_pool::Pool::builder().build()?;
    /// let letters = vec![Letter, Letter];
    /// pool.run_once(letters.into_iter().map(send)).await?;
    /// # anyhow::Ok(()) }).unwrap();
    /// ```
    pub fn run_once<I, Fut, T, E>(
        &self,
        futures: I,
    ) -> Run<I::IntoIter, (), (), Fut, T, E, NeverRetry>
    where
        I: IntoIterator<Item = Fut>,
        Fut: Future<Output = Result<T, E>>,
        E: Debug,
    {
        Run::new::<Futures>(self.0.clone(), futures.into_iter(), (), NeverRetry)
    }

    /// Runs one plain `future` inside the caller's task, so it may borrow, need not be `Send`, and
    /// is dropped with the call. It is [`call`](Self::call) for work that cannot be repeated: the
    /// timeout applies, and nothing is retried.
    ///
    /// # Errors
    ///
    /// The future's error, its timeout, or cancellation.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops `future`, and gives up its slot or its place in the queue.
    ///
    /// ```
    /// # async fn charge(cents: u32) -> std::io::Result<u32> { Ok(cents) }
    /// # smol::block_on(async {
    /// let pool = flow_pool::Pool::builder().build()?;
    /// assert_eq!(pool.call_once(charge(999)).await?, 999);
    /// # anyhow::Ok(()) }).unwrap();
    /// ```
    pub fn call_once<Fut, T, E>(&self, future: Fut) -> Call<(), Fut, T, E, NeverRetry>
    where
        Fut: Future<Output = Result<T, E>>,
        E: Debug,
    {
        Call::new::<Futures>(self.0.clone(), future, NeverRetry)
    }

    /// Waits for a moment when no run is under way and no task holds or awaits a slot. That
    /// includes the attempts that [`run_spawned`](Self::run_spawned) left in the background. A
    /// stream counts only while it has tasks.
    ///
    /// # Panics
    ///
    /// If one of the pool's own tasks awaits it, since it would wait for itself.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing and leaves no waker behind.
    ///
    /// ```
    /// # smol::block_on(async {
    /// let pool = flow_pool::Pool::builder().build()?;
    /// pool.idle().await;
    /// assert_eq!(pool.running(), 0);
    /// # anyhow::Ok(()) }).unwrap();
    /// ```
    pub fn idle(&self) -> Idle {
        Idle::new(self.0.clone())
    }

    /// How many slots are taken now, including by tasks that are in a retry delay.
    ///
    /// ```
    /// # smol::block_on(async {
    /// let pool = flow_pool::Pool::builder().build()?;
    /// assert_eq!(pool.call(|| async { anyhow::Ok(pool.running()) }).await?, 1);
    /// # anyhow::Ok(()) }).unwrap();
    /// ```
    pub fn running(&self) -> usize {
        self.0.slots.held()
    }
}

impl Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("name", &self.0.events.name)
            .field("limit", &self.0.limit)
            .field("running", &self.running())
            .finish_non_exhaustive()
    }
}
