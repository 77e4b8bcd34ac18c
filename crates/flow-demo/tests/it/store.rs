use std::time::Duration;

use flow_demo::store::{Event, Store, is_bad_row};
use flow_testdb::Cluster;
use tokio::task::JoinSet;

use crate::support::on_both_databases;

on_both_databases!(a_repeated_batch_is_written_once, any_bytes_are_a_path);

async fn a_repeated_batch_is_written_once(store: Store) {
    for batch in [1, 1, 2] {
        store.add_counts(batch, &[(7, 2), (3, 1), (7, 3)]).await.unwrap();
    }
    store.add_count(3, 100).await.unwrap();
    assert_eq!(store.counts().await.unwrap(), [(3, 102), (7, 10)]);
    assert_eq!(store.forget_batches(Duration::from_secs(3600)).await.unwrap(), 0);
    assert_eq!(store.forget_batches(Duration::ZERO).await.unwrap(), 2);

    let events = ["b", "a", ""].map(|name| Event { user_id: 1, name: name.into() });
    assert!(is_bad_row(&store.insert_events(3, &events).await.unwrap_err()));
    let ids = store.insert_events(4, &events[..2]).await.unwrap();
    assert_eq!(store.insert_events(4, &events[..2]).await.unwrap(), ids);
    assert_eq!(store.events().await.unwrap(), Vec::from_iter(ids.into_iter().zip(events)));

    store.set_presence(&[(2, 9), (1, 9)]).await.unwrap();
    store.set_presence(&[(2, 5)]).await.unwrap();
    assert_eq!(store.presence().await.unwrap(), [(1, 9), (2, 5)]);
}

async fn any_bytes_are_a_path(store: Store) {
    let long = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(100_000));
    for path in [&b"/it's \"; --"[..], b"/\0", b"/\xff", &long] {
        let id = store.page_id(path).await.unwrap();
        assert_eq!(store.page_id(path).await.unwrap(), id);
        store.add_count(id, 1).await.unwrap();
        assert!(store.page_views().await.unwrap().contains(&(path.to_vec(), 1)));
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
