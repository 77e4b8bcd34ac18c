//! One small schema on two databases, usable from any executor.
//!
//! | Table | Columns | Written by |
//! |---|---|---|
//! | `pages` | `id`, `path` | [`Store::page_ids`] |
//! | `counters` | `key`, `total` | [`Store::add_counts`], [`Store::add_count`] |
//! | `presence` | `user_id`, `seen_at` | [`Store::set_presence`] |
//! | `events` | `id`, `user_id`, `name` | [`Store::insert_events`], [`Store::insert_event`] |
//! | `batches` | `id`, `written_at` | [`Store::add_counts`] |
//!
//! Each bulk write is one transaction, and is safe to repeat (with the same batch id, if it takes
//! one) even if its first reply was lost after the commit.

mod postgres;
mod sqlite;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;

use self::postgres::Postgres;
use self::sqlite::Sqlite;

/// A row of `events`. The database refuses an empty name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    /// Who did it.
    pub user_id: i64,
    /// What they did.
    pub name: String,
}

/// A handle to the database. Clones share its connections.
#[derive(Clone, Debug)]
pub struct Store(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    backend: Backend,
    queries: AtomicU64,
}

#[derive(Debug)]
enum Backend {
    Sqlite(Sqlite),
    Postgres(Postgres),
}

/// Counts one query, and runs it on whichever database this is.
macro_rules! query {
    ($store:ident.$method:ident($($argument:expr),*)) => {{
        $store.0.queries.fetch_add(1, Ordering::Relaxed);
        match &$store.0.backend {
            Backend::Sqlite(db) => db.$method($($argument),*).await,
            Backend::Postgres(db) => db.$method($($argument),*).await,
        }
    }};
}

impl Store {
    /// A SQLite database in a temporary file, which goes with the last handle.
    pub async fn temporary_sqlite() -> Result<Self> {
        Ok(Self::new(Backend::Sqlite(Sqlite::temporary().await?)))
    }

    /// The SQLite database at `path`, created if need be, and kept.
    pub async fn sqlite(path: &Path) -> Result<Self> {
        Ok(Self::new(Backend::Sqlite(Sqlite::open(path).await?)))
    }

    /// A fresh PostgreSQL schema with a random name, which [`remove`](Self::remove) drops.
    pub async fn temporary_postgres(url: &str, connections: usize) -> Result<Self> {
        Ok(Self::new(Backend::Postgres(Postgres::temporary(url, connections).await?)))
    }

    /// The PostgreSQL schema of this name, created if need be, and kept.
    pub async fn postgres(url: &str, schema: &str, connections: usize) -> Result<Self> {
        Ok(Self::new(Backend::Postgres(Postgres::open(url, schema, connections).await?)))
    }

    fn new(backend: Backend) -> Self {
        Self(Arc::new(Shared { backend, queries: AtomicU64::new(0) }))
    }

    /// Drops the schema if it is a temporary one, and nothing else.
    pub async fn remove(self) -> Result<()> {
        match &self.0.backend {
            Backend::Sqlite(_) => Ok(()),
            Backend::Postgres(db) => db.remove().await,
        }
    }

    /// The PostgreSQL schema's name, by which another process can open it.
    pub fn schema(&self) -> Option<&str> {
        match &self.0.backend {
            Backend::Sqlite(_) => None,
            Backend::Postgres(db) => Some(db.schema()),
        }
    }

    /// How many queries all clones have sent: one for each call of a method below.
    pub fn queries(&self) -> u64 {
        self.0.queries.load(Ordering::Relaxed)
    }

    /// Looks up or creates the page of each path, which may be any bytes. Gives their ids in the
    /// same order.
    pub async fn page_ids(&self, paths: &[Vec<u8>]) -> Result<Vec<i64>> {
        query!(self.page_ids(paths))
    }

    /// [`page_ids`](Self::page_ids) for one path.
    pub async fn page_id(&self, path: &[u8]) -> Result<i64> {
        Ok(self.page_ids(&[path.to_vec()]).await?[0])
    }

    /// The counter sink: adds each `(key, amount)`, unless this batch was written before.
    pub async fn add_counts(&self, batch_id: u128, rows: &[(i64, i64)]) -> Result<()> {
        query!(self.add_counts(batch_id.to_be_bytes(), rows))
    }

    /// Adds to one counter, as a program without a batcher would.
    pub async fn add_count(&self, key: i64, amount: i64) -> Result<()> {
        query!(self.add_count(key, amount))
    }

    /// Stores each `(user_id, seen_at)`, unless a later time is there. No user may appear twice.
    pub async fn set_presence(&self, rows: &[(i64, i64)]) -> Result<()> {
        query!(self.set_presence(rows))
    }

    /// Inserts all of `events` or none, and gives their ids in the same order. A batch that was
    /// written before gives the ids that it got then.
    pub async fn insert_events(&self, batch_id: u128, events: &[Event]) -> Result<Vec<i64>> {
        query!(self.insert_events(batch_id.to_be_bytes(), events))
    }

    /// Inserts one event, as a program without a batcher would, and gives its id.
    pub async fn insert_event(&self, event: &Event) -> Result<i64> {
        query!(self.insert_event(event))
    }

    /// Deletes the batch ids that are at least `age` old, and says how many.
    pub async fn forget_batches(&self, age: Duration) -> Result<u64> {
        query!(self.forget_batches(age))
    }

    /// The total of one counter, which is zero until something is added.
    pub async fn count(&self, key: i64) -> Result<i64> {
        Ok(query!(self.count(key))?.unwrap_or(0))
    }

    /// The event with this id.
    pub async fn event(&self, id: i64) -> Result<Option<Event>> {
        query!(self.event(id))
    }

    /// Every event with its id, by id.
    pub async fn events(&self) -> Result<Vec<(i64, Event)>> {
        query!(self.events())
    }

    /// Every `(key, total)`, by key.
    pub async fn counts(&self) -> Result<Vec<(i64, i64)>> {
        query!(self.pairs("SELECT key, total FROM counters ORDER BY key"))
    }

    /// Every `(user_id, seen_at)`, by user.
    pub async fn presence(&self) -> Result<Vec<(i64, i64)>> {
        query!(self.pairs("SELECT user_id, seen_at FROM presence ORDER BY user_id"))
    }

    /// The `(path, total)` of every page whose id has a counter.
    pub async fn page_views(&self) -> Result<Vec<(Vec<u8>, i64)>> {
        query!(self.pairs("SELECT path, total FROM pages JOIN counters ON key = id"))
    }
}

/// Whether the database refused the contents of some row, as opposed to being unavailable. This
/// is what a batcher's `split_if` asks.
pub fn is_bad_row(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(sqlite::is_bad_row)
        || error.downcast_ref().is_some_and(postgres::is_bad_row)
}
