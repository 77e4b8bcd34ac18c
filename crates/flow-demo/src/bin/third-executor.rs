//! All three primitives on an executor that flow knows nothing of: the `futures` thread pool.

use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use flow_batch::{Batch, Batcher, BoxFuture, Runtime};
use flow_dedup::Dedup;
use flow_pool::Pool;
use futures_executor::{ThreadPool, block_on};
use futures_timer::Delay;

#[derive(Clone)]
struct Futures(ThreadPool);

impl Runtime for Futures {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture {
        Box::pin(Delay::new(deadline.saturating_duration_since(Instant::now())))
    }

    fn spawn(&self, task: BoxFuture) {
        self.0.spawn_ok(task);
    }
}

fn main() -> Result<()> {
    block_on(run(Futures(ThreadPool::new()?)))
}

async fn run(runtime: Futures) -> Result<()> {
    let minute = Duration::from_mins(1);
    let pool = Pool::builder().runtime(runtime.clone()).limit(100).timeout(minute).build()?;
    let square =
        Dedup::builder().runtime(runtime.clone()).ttl(minute).wrap(|n: u64| async move {
            Delay::new(Duration::from_millis(10)).await;
            Ok::<_, Error>(n * n)
        })?;
    let output = Batcher::builder(|batch: Batch<u64>| async move {
        println!("a batch of {} sums to {}", batch.len(), batch.iter().sum::<u64>());
        Ok::<_, Error>(())
    })
    .runtime(runtime)
    .build()?;

    // No batch fills up, so each `add` ends only because the runtime's timer fires.
    let handle = async |n: u64| anyhow::Ok(output.add(square.call(n % 10).await?).await?);
    pool.map(0..300, handle).await?;
    output.close().await?;
    println!("{} loads, {} items written", square.dedup().stats().misses, output.metrics().written);
    Ok(())
}
