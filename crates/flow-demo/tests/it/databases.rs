//! Real databases for the tests.

use flow_demo::store::Store;
use flow_testdb::Cluster;
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls};

/// A database that a test shares with the program that it runs.
pub enum Shared {
    Sqlite(TempDir),
    Postgres(Cluster),
}

impl Shared {
    pub fn sqlite() -> Self {
        Self::Sqlite(TempDir::new().unwrap())
    }

    /// SQLite, and PostgreSQL unless it is skipped.
    pub fn both() -> impl Iterator<Item = Self> {
        [Self::sqlite()].into_iter().chain(Cluster::for_test().map(Self::Postgres))
    }

    /// The program's option for it.
    pub fn option(&self) -> String {
        match self {
            Self::Sqlite(dir) => format!("--sqlite={}", dir.path().join("db").display()),
            Self::Postgres(cluster) => format!("--postgres={}", cluster.url()),
        }
    }

    pub fn read<T>(&self, read: impl AsyncFnOnce(Store) -> anyhow::Result<T>) -> T {
        let store = match self {
            Self::Sqlite(dir) => smol::block_on(Store::sqlite(&dir.path().join("db"))),
            Self::Postgres(server) => {
                smol::block_on(Store::postgres(&server.url(), "flow_demo", 1))
            }
        };
        smol::block_on(read(store.unwrap())).unwrap()
    }

    /// Makes every write wait until the result is dropped.
    pub fn stall(&self) -> Box<dyn std::any::Any> {
        match self {
            Self::Sqlite(dir) => {
                let db = rusqlite::Connection::open(dir.path().join("db")).unwrap();
                db.execute_batch("BEGIN IMMEDIATE").unwrap();
                Box::new(db)
            }
            Self::Postgres(cluster) => {
                let session = Session::open(cluster);
                session.run("SET search_path = flow_demo; BEGIN");
                session.run("LOCK counters, events, presence IN SHARE MODE");
                Box::new(session)
            }
        }
    }
}

/// One PostgreSQL connection, for a test that is not async.
pub struct Session(Client);

impl Session {
    pub fn open(cluster: &Cluster) -> Self {
        smol::block_on(async_compat::Compat::new(async {
            let (client, connection) =
                tokio_postgres::connect(&cluster.url(), NoTls).await.unwrap();
            tokio::spawn(connection);
            Self(client)
        }))
    }

    pub fn run(&self, sql: &str) {
        smol::block_on(self.0.batch_execute(sql)).unwrap();
    }

    pub fn texts(&self, sql: &str) -> Vec<String> {
        smol::block_on(self.0.query(sql, &[])).unwrap().iter().map(|row| row.get(0)).collect()
    }
}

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
