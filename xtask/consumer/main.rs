//! What `cargo xtask package` builds outside the checkout. Each primitive is given an option that
//! needs the runtime, which it must find by its feature alone.

use std::error::Error;
use std::time::Duration;

use flow_batch::{Batch, Batcher};
use flow_dedup::Dedup;
use flow_pool::Pool;

fn main() -> Result<(), Box<dyn Error>> {
    #[cfg(feature = "on-tokio")]
    return tokio::runtime::Runtime::new()?.block_on(run());
    #[cfg(feature = "on-smol")]
    return smol::block_on(run());
}

async fn run() -> Result<(), Box<dyn Error>> {
    let minute = Duration::from_mins(1);
    let pool = Pool::builder().limit(100).timeout(minute).build()?;
    let squares: Dedup<u64, u64, String> = Dedup::builder().ttl(minute).build()?;
    let writes: Batcher<u64, (), String> =
        Batcher::builder(|_batch: Batch<u64>| async { Ok(()) }).build()?;

    let handle = async |n: u64| {
        let square = squares.call(&n, || async { Ok(n * n) }).await?;
        writes.add(square).await?;
        Ok::<_, Box<dyn Error>>(square)
    };
    let results = pool.map((0..100).map(|n| n % 10), handle).await?;
    writes.close().await?;

    assert_eq!(results.iter().sum::<u64>(), 2850);
    assert_eq!(squares.stats().misses, 10);
    assert_eq!(writes.metrics().written, 100);
    println!("100 tasks, 10 loads, 100 items written");
    Ok(())
}
