//! The primitives that the handlers share, each set up for its kind of traffic.

use std::time::Duration;

use anyhow::{Error, Result};
use flow_batch::{Batch, Batcher};
use flow_dedup::{Dedup, DedupFn};
use flow_demo::store::{Event, Store, is_bad_row};
use flow_pool::Pool;

const QUERY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct App {
    /// Shared by both caches, so that a flood of misses cannot take every connection.
    pub reads: Pool,
    pub event_by_id: DedupFn<i64, i64, Option<Event>, flow_pool::Error<Error>>,
    pub views_by_page: DedupFn<i64, i64, i64, flow_pool::Error<Error>>,
    /// Each add gets its row's id.
    pub events: Batcher<Event, i64, Error>,
    /// `(page, views)`
    pub views: Batcher<(i64, i64), (), Error>,
    /// `(user, seen_at)`
    pub presence: Batcher<(i64, i64), (), Error>,
}

impl App {
    pub fn new(store: &Store, max_held: usize) -> Result<Self> {
        let reads = Pool::builder().name("reads").limit(16).timeout(QUERY_TIMEOUT).build()?;

        // An event never changes, but one that is missing now may exist in a moment.
        let event_by_id = Dedup::builder()
            .name("event_by_id")
            .ttl_for(|_, event: &Option<_>| Duration::from_secs(event.as_ref().map_or(0, |_| 60)))
            .timeout(QUERY_TIMEOUT)
            .wrap_with((reads.clone(), store.clone()), |(reads, store), id| async move {
                reads.call(|| store.event(id)).await
            })?;

        let views_by_page = Dedup::builder()
            .name("views_by_page")
            .ttl(Duration::from_secs(1))
            .timeout(QUERY_TIMEOUT)
            .wrap_with((reads.clone(), store.clone()), |(reads, store), page| async move {
                reads.call(|| store.count(page)).await
            })?;

        // Callers wait for these rows, so there is no window: a batch is whatever arrived while
        // the one before it was being written.
        let events =
            Batcher::builder_each_with(store.clone(), |store, batch: Batch<Event>| async move {
                let ids = store.insert_events(batch.id().as_u128(), &batch).await?;
                Ok(ids.into_iter().map(Ok).collect())
            })
            .name("events")
            .flush_age(Duration::ZERO)
            .max_concurrent_flushes(1)
            .split_if(is_bad_row)
            .retry_if(|error| !is_bad_row(error))
            // Each caller is told of its failure, so there is no loss to log.
            .on_dead_letter(|_, _| {})
            .high_water_mark(max_held)
            .timeout(QUERY_TIMEOUT)
            .idempotent(true)
            .build()?;

        let views =
            Batcher::builder_with(store.clone(), |store, batch: Batch<(i64, i64)>| async move {
                store.add_counts(batch.id().as_u128(), &batch).await
            })
            .name("views")
            .merge(|&(page, _)| page, |(_, older), (_, newer)| *older += newer)
            .high_water_mark(max_held)
            .timeout(QUERY_TIMEOUT)
            .idempotent(true)
            .build()?;

        let presence =
            Batcher::builder_with(store.clone(), |store, batch: Batch<(i64, i64)>| async move {
                store.set_presence(&batch).await
            })
            .name("presence")
            .last_write_wins(|&(user, _)| user)
            .flush_age(Duration::from_secs(1))
            .high_water_mark(max_held)
            .timeout(QUERY_TIMEOUT)
            .build()?;

        Ok(Self { reads, event_by_id, views_by_page, events, views, presence })
    }

    /// Drains the batchers side by side. One that fails does not cut the others short.
    pub async fn close(&self, deadline: Duration) -> Result<()> {
        let (events, views, presence) = tokio::join!(
            self.events.close_timeout(deadline),
            self.views.close_timeout(deadline),
            self.presence.close_timeout(deadline),
        );
        Ok(events.and(views).and(presence)?)
    }
}
