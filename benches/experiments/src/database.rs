use std::fmt;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flow_demo::store::Store;
use flow_harness::{Options, Rt, Setup};
use flow_testdb::Cluster;
use futures_lite::FutureExt;

/// An experiment takes seconds, so after this long it has hung, however busy the machine is.
const PATIENCE: Duration = Duration::from_secs(180);

/// A kind of database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// A temporary SQLite file.
    Sqlite,
    /// The server that `--postgres` names, or else a throwaway cluster.
    Postgres,
    /// Always a throwaway cluster, for experiments that interfere with the server.
    OwnPostgres,
}

impl Engine {
    /// The database, or `None`, with one line that says why, if no cluster can start here.
    pub fn start(self, options: &Options) -> Option<Database> {
        let (url, cluster) = match (self, &options.postgres) {
            (Self::Sqlite, _) => (None, None),
            (Self::Postgres, Some(url)) => (Some(url.clone()), None),
            _ => {
                let cluster =
                    Cluster::start().inspect_err(|why| eprintln!("SKIPPED: {why:#}")).ok()?;
                (Some(cluster.url()), Some(Arc::new(cluster)))
            }
        };
        Some(Database { url, cluster, patience: PATIENCE })
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Sqlite { "SQLite" } else { "PostgreSQL" })
    }
}

/// A running [`Engine`].
#[derive(Debug)]
pub struct Database {
    /// `None` is SQLite.
    url: Option<String>,
    cluster: Option<Arc<Cluster>>,
    patience: Duration,
}

impl Database {
    /// Allows for an experiment that is meant to take `time`.
    pub fn lasting(self, time: Duration) -> Self {
        Self { patience: time + PATIENCE, ..self }
    }

    /// Runs `experiment` on a new executor with fresh tables, which are removed however it ends.
    pub fn run<T, F>(
        &self,
        setup: Setup,
        connections: usize,
        experiment: impl FnOnce(Lab) -> F,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let executor = setup.start();
        let dir = tempfile::TempDir::with_prefix("flow-")?;
        let (store, location) =
            executor.run(create(self.url.clone(), dir.path().join("flow.sqlite"), connections))?;
        let (rt, cluster, patience) = (executor.rt(), self.cluster.clone(), self.patience);
        let experiment =
            experiment(Lab { rt: rt.clone(), store: store.clone(), location, cluster });
        executor.run(async move {
            let hung = async {
                rt.sleep(patience).await;
                bail!("the experiment hung: it had not ended after {patience:?}")
            };
            let outcome = AssertUnwindSafe(experiment.or(hung)).catch_unwind().await;
            let removed = store.remove().await;
            let result = outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
            removed.map(|()| result)
        })
    }
}

async fn create(
    url: Option<String>,
    file: PathBuf,
    connections: usize,
) -> Result<(Store, Location)> {
    let Some(url) = url else {
        return Ok((Store::sqlite(&file).await?, Location::Sqlite(file)));
    };
    let store = Store::temporary_postgres(&url, connections).await?;
    let schema = store.schema().context("a PostgreSQL store has a schema")?.to_owned();
    Ok((store, Location::Postgres { url, schema }))
}

/// What an experiment is given.
#[derive(Clone, Debug)]
pub struct Lab {
    /// The executor that it runs on.
    pub rt: Rt,
    /// Its tables, which start empty.
    pub store: Store,
    /// Where another process finds the same tables.
    pub location: Location,
    /// The server, if it is a throwaway one.
    pub cluster: Option<Arc<Cluster>>,
}

impl Lab {
    /// Waits until `condition` holds.
    pub async fn until(&self, mut condition: impl FnMut() -> bool) {
        while !condition() {
            self.rt.sleep(Duration::from_millis(1)).await;
        }
    }
}

/// Where an experiment's tables are.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Location {
    /// In this file.
    Sqlite(PathBuf),
    /// On a server.
    Postgres {
        /// The server.
        url: String,
        /// The schema on it.
        schema: String,
    },
}

impl Location {
    /// Opens the tables.
    pub async fn open(&self, connections: usize) -> Result<Store> {
        match self {
            Self::Sqlite(file) => Store::sqlite(file).await,
            Self::Postgres { url, schema } => Store::postgres(url, schema, connections).await,
        }
    }
}
