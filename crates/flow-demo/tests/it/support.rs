//! What the tests share.

/// Runs each `async fn(Store)` as two tests: on SQLite, and on a PostgreSQL cluster of its own.
macro_rules! on_both_databases {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use flow_demo::store::Store;

            #[tokio::test]
            async fn sqlite() {
                super::$test(Store::temporary_sqlite().await.unwrap()).await;
            }

            #[tokio::test]
            async fn postgres() {
                let Some(cluster) = flow_testdb::Cluster::for_test() else { return };
                super::$test(Store::temporary_postgres(&cluster.url(), 8).await.unwrap()).await;
            }
        }
    )*};
}
pub(crate) use on_both_databases;
