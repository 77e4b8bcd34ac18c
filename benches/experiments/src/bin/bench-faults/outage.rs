//! PostgreSQL goes away, or its answers do.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use flow_batch::{Batch, Batcher, Builder, Retry};
use flow_demo::store::Store;
use flow_experiments::{Count, Counters, Lab, Sums, counter_sink, merged};
use flow_harness::{Figure, Options};
use flow_testdb::Cluster;

use crate::proxy::Proxy;
use crate::{FLUSHES, KEYS, count};

const CALLERS: usize = 100;

#[derive(Default)]
struct Traffic {
    next_key: AtomicI64,
    acknowledged: AtomicI64,
    failed: AtomicI64,
    is_over: AtomicBool,
}

/// A quick restart, and then an outage that outlasts the default retries.
pub async fn restart(lab: Lab, options: Options) -> Result<Vec<Figure>> {
    let cluster = lab.cluster.clone().context("this needs a throwaway cluster")?;
    let control = |action: fn(&Cluster) -> Result<()>| {
        let cluster = cluster.clone();
        smol::unblock(move || action(&cluster))
    };
    let batcher = counter_sink(&lab.rt, &lab.store).flush_age(Duration::ZERO).build()?;
    let traffic = Arc::new(Traffic::default());
    let serve_a_while = async || {
        let enough = traffic.acknowledged.load(SeqCst) + options.size(50_000, 500);
        lab.until(|| traffic.acknowledged.load(SeqCst) >= enough).await;
    };
    let callers = lab.rt.fan_out(CALLERS, |_| call(batcher.clone(), traffic.clone()));

    serve_a_while().await;
    control(Cluster::restart).await?;
    serve_a_while().await;
    let failed_before = traffic.failed.load(SeqCst);
    control(Cluster::stop).await?;
    lab.until(|| traffic.failed.load(SeqCst) > failed_before).await;
    control(Cluster::resume).await?;
    serve_a_while().await;
    traffic.is_over.store(true, SeqCst);
    let acknowledged = callers.await.concat();
    batcher.close().await?;

    let stored: HashMap<_, _> = lab.store.counts().await?.into_iter().collect();
    ensure!(stored.values().all(|&total| total == 1), "a write was stored twice");
    let missing = acknowledged.iter().filter(|key| !stored.contains_key(key)).count();
    ensure!(missing == 0, "{missing} acknowledged writes are not stored");
    let (metrics, failed) = (batcher.metrics(), traffic.failed.load(SeqCst));
    ensure!(metrics.written == acknowledged.len() as u64, "{metrics:?}");
    ensure!(metrics.dead_lettered == failed as u64, "{failed} callers got an error: {metrics:?}");
    Ok(vec![
        count("acknowledged, all stored once", acknowledged.len()),
        count("answered with an error", failed),
        count("retries", metrics.retries),
    ])
}

/// Adds to keys that nobody else does, and gives those that were acknowledged.
async fn call(batcher: Counters, traffic: Arc<Traffic>) -> Vec<i64> {
    let mut acknowledged = Vec::new();
    while !traffic.is_over.load(SeqCst) {
        let key = traffic.next_key.fetch_add(1, SeqCst);
        if batcher.add((key, 1)).await.is_ok() {
            acknowledged.push(key);
            traffic.acknowledged.fetch_add(1, SeqCst);
        } else {
            traffic.failed.fetch_add(1, SeqCst);
        }
    }
    acknowledged
}

/// The documented sink ends with exact sums. One that records no batch id does not, which shows
/// that the replies really are lost after the commit.
pub async fn lost_replies(lab: Lab, options: Options) -> Result<Vec<Figure>> {
    let cluster = lab.cluster.as_ref().context("this needs a throwaway cluster")?;
    let proxy = Proxy::start(cluster.port()).await?;
    let schema = lab.store.schema().context("this needs PostgreSQL")?;
    let store = Store::postgres(&cluster.url_through(proxy.port()), schema, FLUSHES).await?;
    let rounds = options.size(100, 10);

    let sums = add_counts(&lab, counter_sink(&lab.rt, &store), rounds).await?;
    let lost = proxy.lost_replies();
    ensure!(lost > 0, "the proxy lost no reply");
    sums.check(&lab.store).await?;

    let careless = Batcher::builder_with(store, async |store, batch: Batch<Count>| {
        store.add_counts(fastrand::u128(..), &batch).await
    });
    let more = add_counts(&lab, lab.rt.configure(careless, Builder::runtime), rounds).await?;
    let stored: i64 = lab.store.counts().await?.iter().map(|&(_, total)| total).sum();
    let surplus = stored - sums.total() - more.total();
    ensure!(surplus > 0, "a sink with no batch id counted nothing twice, so no commit was hidden");
    Ok(vec![
        count("writes, exact sums", sums.total()),
        count("replies lost after the commit", lost),
        count("counted twice by a sink without ids", surplus),
    ])
}

async fn add_counts(
    lab: &Lab,
    sink: Builder<Count, (), anyhow::Error>,
    rounds: usize,
) -> Result<Sums> {
    // A third of all attempts fail, and no batch may run out of them.
    let retry = Retry::fixed(50, Duration::from_millis(1));
    let batcher = merged(sink).flush_age(Duration::ZERO).retry(retry).build()?;
    let callers = lab.rt.fan_out(CALLERS, |seed| {
        let (batcher, mut random) = (batcher.clone(), fastrand::Rng::with_seed(seed as u64));
        async move {
            let mut sums = Sums::default();
            for _ in 0..rounds {
                let count = (random.i64(0..KEYS), 1);
                batcher.add(count).await?;
                sums.add(count);
            }
            anyhow::Ok(sums)
        }
    });
    let sums = callers.await.into_iter().collect();
    batcher.close().await?;
    sums
}
