use std::time::Duration;

use flow_demo::store::{Event, Store, is_bad_row};
use flow_testdb::Cluster;
use futures_lite::future::poll_once;
use tokio::task::JoinSet;

use crate::databases::{Session, on_both_databases};
use crate::process::eventually;

on_both_databases!(a_repeated_batch_is_written_once, any_bytes_are_a_path);

async fn a_repeated_batch_is_written_once(store: Store) {
    for batch in [1, 1, 2] {
        store.add_counts(batch, &[(7, 2), (3, 1), (7, 3)]).await.unwrap();
    }
    store.add_count(3, 100).await.unwrap();
    assert_eq!(store.counts().await.unwrap(), [(3, 102), (7, 10)]);
    assert_eq!(store.forget_batches(Duration::from_hours(1)).await.unwrap(), 0);
    assert_eq!(store.forget_batches(Duration::ZERO).await.unwrap(), 2);

    let events = ["b", "a", ""].map(|name| Event { user_id: 1, name: name.into() });
    assert!(is_bad_row(&store.insert_events(3, &events).await.unwrap_err()));
    let ids = store.insert_events(4, &events[..2]).await.unwrap();
    assert_eq!(store.insert_events(4, &events[..2]).await.unwrap(), ids);
    assert_eq!(store.events().await.unwrap(), Vec::from_iter(ids.into_iter().zip(events)));

    store.set_presence(&[(2, 9), (1, 9)]).await.unwrap();
    store.set_presence(&[(2, 5), (1, 10)]).await.unwrap();
    assert_eq!(store.presence().await.unwrap(), [(1, 10), (2, 9)]);
}

async fn any_bytes_are_a_path(store: Store) {
    let long = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(100_000));
    let paths = [&b"/it's \"; --"[..], b"/\xff", b"/\0", &long, b"/\xff"].map(Vec::from);
    let ids = store.page_ids(&paths).await.unwrap();
    assert_eq!(ids[1], ids[4]);
    assert_eq!(store.page_ids(&paths[2..]).await.unwrap(), ids[2..]);
    for (total, (path, id)) in (1..5).zip(paths.into_iter().zip(ids)) {
        store.add_count(id, total).await.unwrap();
        assert!(store.page_views().await.unwrap().contains(&(path, total)));
    }
}

#[test]
fn postgres_works_from_smol_and_recovers_after_a_restart() {
    let Some(cluster) = Cluster::for_test() else { return };
    smol::block_on(async {
        let store = Store::temporary_postgres(&cluster.url(), 1).await.unwrap();
        store.add_counts(1, &[(1, 1)]).await.unwrap();
        cluster.stop().unwrap();
        assert!(!is_bad_row(&store.add_counts(2, &[(1, 1)]).await.unwrap_err()));
        cluster.resume().unwrap();
        store.add_counts(2, &[(1, 1)]).await.unwrap();
        assert_eq!(store.counts().await.unwrap(), [(1, 2)]);
    });
}

#[test]
fn an_abandoned_query_does_not_hold_up_the_next() {
    let Some(cluster) = Cluster::for_test() else { return };
    let store = smol::block_on(Store::postgres(&cluster.url(), "abandoned", 1)).unwrap();
    let session = Session::open(&cluster);
    session.run("BEGIN; LOCK abandoned.counters");
    let mut stuck = Box::pin(store.add_count(1, 1));
    eventually("the query waits", || {
        assert!(smol::block_on(poll_once(&mut stuck)).is_none());
        session.texts("SELECT mode FROM pg_locks WHERE NOT granted").pop()
    });
    drop(stuck);
    smol::block_on(store.set_presence(&[(1, 1)])).unwrap();
    assert_eq!(session.texts("SELECT mode FROM pg_locks WHERE NOT granted").len(), 1);
}

#[tokio::test]
async fn writers_with_keys_in_opposite_orders_do_not_deadlock() {
    let Some(cluster) = Cluster::for_test() else { return };
    let mut writers = JoinSet::new();
    for writer in 0..4 {
        let url = cluster.url();
        let mut rows = Vec::from_iter((0..1000 + writer * 500).map(|key| (key, 1)));
        fastrand::Rng::with_seed(writer as u64).shuffle(&mut rows);
        writers.spawn(async move {
            let store = Store::postgres(&url, "shared", 1).await.unwrap();
            for _ in 0..10 {
                store.add_counts(fastrand::u128(..), &rows).await.unwrap();
                store.set_presence(&rows).await.unwrap();
            }
            store
        });
    }
    let counts = writers.join_all().await[0].counts().await.unwrap();
    assert!(counts[..1000].iter().all(|&(_, total)| total == 40));
}

/// Doctests only compile the recipes, so their SQL must be what these tests run.
#[test]
fn the_recipes_show_the_statements_that_the_store_runs() {
    let words = |text: &str| String::from_iter(text.split_whitespace());
    let store = words(&include_str!("../../src/store/postgres.rs").replace("IF NOT EXISTS", ""));
    let recipes = include_str!("../../../../docs/recipes.md");
    for (opening, closing) in [("```sql", "```"), (": &str = \"", "\";")] {
        let blocks = recipes.split(opening).skip(1).map(|rest| rest.split_once(closing).unwrap().0);
        let blocks = Vec::from_iter(blocks.map(words));
        assert_eq!(blocks.len(), 3);
        for statement in blocks.iter().flat_map(|block| block.split(';')) {
            assert!(store.contains(statement), "{statement}");
        }
    }
}
