//! `builder_each` and `split_if` in front of real tables.

use std::time::Duration;

use flow_batch::{Batch, Batcher};
use flow_demo::store::{Event, Store, is_bad_row};
use tokio::task::JoinSet;

use crate::databases::on_both_databases;

on_both_databases!(ten_bad_rows_in_ten_thousand_fail_alone, each_caller_gets_its_own_generated_id);

/// Has one task add each of `events`. Gives what each was told, in the same order.
async fn insert(
    store: &Store,
    events: &[Event],
) -> Vec<Result<i64, flow_batch::Error<anyhow::Error>>> {
    let inserts =
        Batcher::builder_each_with(store.clone(), |store, batch: Batch<Event>| async move {
            let ids = store.insert_events(batch.id().as_u128(), &batch).await?;
            Ok(ids.into_iter().map(Ok).collect())
        })
        .flush_age(Duration::ZERO)
        .split_if(is_bad_row)
        .retry_if(|error| !is_bad_row(error))
        .build()
        .unwrap();

    let mut callers = JoinSet::new();
    for (caller, event) in events.iter().cloned().enumerate() {
        let inserts = inserts.clone();
        callers.spawn(async move { (caller, inserts.add(event).await) });
    }
    let mut answers = callers.join_all().await;
    answers.sort_by_key(|&(caller, _)| caller);
    inserts.close().await.unwrap();

    let metrics = inserts.metrics();
    let failed = answers.iter().filter(|(_, answer)| answer.is_err()).count() as u64;
    assert_eq!((metrics.dead_lettered, metrics.written), (failed, metrics.adds - failed));
    assert_eq!(metrics.retries, 0);
    answers.into_iter().map(|(_, answer)| answer).collect()
}

fn events(count: i64) -> Vec<Event> {
    (0..count).map(|user_id| Event { user_id, name: format!("event {user_id}") }).collect()
}

async fn ten_bad_rows_in_ten_thousand_fail_alone(store: Store) {
    let bad = [0, 1, 999, 1000, 2500, 4242, 4244, 7777, 9000, 9999];
    let mut events = events(10_000);
    for row in bad {
        events[row].name.clear();
    }
    let answers = insert(&store, &events).await;

    let failed = Vec::from_iter((0..events.len()).filter(|&row| answers[row].is_err()));
    assert_eq!(failed, bad);
    let mut errors = answers.iter().filter_map(|answer| answer.as_ref().err());
    assert!(errors.all(|error| error.inner().is_some_and(is_bad_row)));
    // Halving costs two queries a level for each bad row, and 1,000 rows are ten levels deep.
    assert!(store.queries() < 400, "{} queries", store.queries());

    let mut stored = Vec::from_iter(store.events().await.unwrap().into_iter().map(|row| row.1));
    stored.sort();
    events.retain(|event| !event.name.is_empty());
    assert_eq!(stored.len(), 9_990);
    assert_eq!(stored, events);
}

async fn each_caller_gets_its_own_generated_id(store: Store) {
    let events = events(5_000);
    let ids = insert(&store, &events).await.into_iter().map(Result::unwrap);
    assert!(store.queries() < 200, "{} queries", store.queries());

    let mut told = Vec::from_iter(ids.zip(events));
    told.sort();
    assert_eq!(store.events().await.unwrap(), told);
}
