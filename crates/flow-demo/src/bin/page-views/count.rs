//! The part to copy: a pool, dedup and batchers in front of a database.

use std::time::Duration;

use anyhow::{Result, anyhow};
use flow_batch::{Batch, Batcher, Metrics};
use flow_dedup::Dedup;
use flow_demo::store::Store;
use flow_pool::Pool;
use futures_lite::{FutureExt, Stream, StreamExt};

pub const HANDLERS: usize = 256;

/// Adds one view of each of `paths` to the database. Gives how many pages had to be loaded, and
/// the batcher's ledger.
pub async fn count_views(
    store: &Store,
    paths: impl Stream<Item = Vec<u8>>,
) -> Result<(u64, Metrics)> {
    let handlers = Pool::builder().limit(HANDLERS).build()?;
    let pages = Dedup::builder().build()?;

    // Handlers wait for these, so there is no window: new paths that come together share a commit.
    let lookups = Batcher::builder_each_with(store.clone(), |store, paths: Batch<_>| async move {
        anyhow::Ok(store.page_ids(&paths).await?.into_iter().map(Ok).collect())
    })
    .flush_age(Duration::ZERO)
    .build()?;

    let (report_loss, loss) = smol::channel::bounded(1);
    let views =
        Batcher::builder_with(store.clone(), |store, batch: Batch<(i64, i64)>| async move {
            // The id is stored with the counts, so that a retry cannot add them twice.
            store.add_counts(batch.id().as_u128(), &batch).await
        })
        .merge(|&(page, _)| page, |(_, older), (_, newer)| *older += newer)
        .on_dead_letter(move |_, error| drop(report_loss.try_send(anyhow!("{error}"))))
        .build()?;

    let handle = async |path: Vec<u8>| {
        let page = pages.call(&path, || lookups.add(path.clone())).await?;
        views.enqueue((page, 1)).await?;
        anyhow::Ok(())
    };
    let all_handled =
        async { Ok(handlers.stream(paths, handle).try_for_each(|(_, result)| result).await?) };
    // Nobody awaits these writes, so only the hook can tell that the database has gone.
    let handled: Result<()> = all_handled.or(async { Err(loss.recv().await?) }).await;

    // Handlers first, then the drain: what was admitted is written even if a handler failed.
    let drained = views.close().await;
    handled?;
    drained?;
    Ok((pages.stats().misses, views.metrics()))
}
