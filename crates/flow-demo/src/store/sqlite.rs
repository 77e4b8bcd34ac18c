//! SQLite, on a thread of its own so that it never blocks an executor.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rusqlite::types::FromSql;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Row, TransactionBehavior};
use smol::channel::{self, Sender};
use tempfile::TempDir;

use super::Event;

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS pages (id INTEGER PRIMARY KEY, path BLOB NOT NULL UNIQUE) STRICT;
    CREATE TABLE IF NOT EXISTS counters (key INTEGER PRIMARY KEY, total INTEGER NOT NULL) STRICT;
    CREATE TABLE IF NOT EXISTS presence (
        user_id INTEGER PRIMARY KEY, seen_at INTEGER NOT NULL) STRICT;
    CREATE TABLE IF NOT EXISTS events (
        id INTEGER PRIMARY KEY, user_id INTEGER NOT NULL, name TEXT NOT NULL CHECK (name <> ''),
        batch BLOB, place INTEGER) STRICT;
    CREATE UNIQUE INDEX IF NOT EXISTS events_once ON events (batch, place) WHERE batch IS NOT NULL;
    CREATE TABLE IF NOT EXISTS batches (
        id BLOB PRIMARY KEY, written_at INTEGER NOT NULL DEFAULT (unixepoch())
    ) STRICT, WITHOUT ROWID;";

const CREATE_PAGE: &str = "INSERT INTO pages (path) VALUES (?1)";

const ADD_COUNT: &str = "
    INSERT INTO counters (key, total) VALUES (?1, ?2)
    ON CONFLICT (key) DO UPDATE SET total = total + excluded.total";

const SET_PRESENCE: &str = "
    INSERT INTO presence (user_id, seen_at) VALUES (?1, ?2)
    ON CONFLICT (user_id) DO UPDATE SET seen_at = excluded.seen_at
    WHERE excluded.seen_at >= presence.seen_at";

/// Bounds the jobs left behind by callers who stopped waiting.
const QUEUED_JOBS: usize = 256;

type Job = Box<dyn FnOnce(&mut Connection) + Send>;

#[derive(Debug)]
pub(super) struct Sqlite {
    jobs: Sender<Job>,
    _temporary: Option<TempDir>,
}

impl Sqlite {
    pub(super) async fn temporary() -> Result<Self> {
        let dir = TempDir::with_prefix("flow-").context("cannot create a temporary directory")?;
        let db = Self::open(&dir.path().join("flow.sqlite")).await?;
        Ok(Self { _temporary: Some(dir), ..db })
    }

    pub(super) async fn open(path: &Path) -> Result<Self> {
        let file = path.to_owned();
        let opened = smol::unblock(|| {
            let db = Connection::open(file)?;
            db.execute_batch(SCHEMA).map(|()| db)
        });
        // rusqlite's error and its source say the same, so only the first is kept.
        let mut db = opened.await.map_err(|e| anyhow!("cannot open {}: {e}", path.display()))?;
        // A deferred transaction would fail at once, not wait, if another process wrote first.
        db.set_transaction_behavior(TransactionBehavior::Immediate);

        let (jobs, queue) = channel::bounded::<Job>(QUEUED_JOBS);
        std::thread::Builder::new().name("sqlite".into()).spawn(move || {
            while let Ok(job) = queue.recv_blocking() {
                job(&mut db);
            }
        })?;
        Ok(Self { jobs, _temporary: None })
    }

    async fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = channel::bounded(1);
        // If the thread is gone, the job is dropped with `reply`, and `recv` reports it.
        let _ = self.jobs.send(Box::new(move |db| drop(reply.try_send(job(db))))).await.ok();
        Ok(answer.recv().await.context("the SQLite thread has stopped")??)
    }

    pub(super) async fn page_ids(&self, paths: &[Vec<u8>]) -> Result<Vec<i64>> {
        let paths = paths.to_vec();
        self.call(move |db| {
            let transaction = db.transaction()?;
            let page_id = |path| {
                let mut find =
                    transaction.prepare_cached("SELECT id FROM pages WHERE path = ?1")?;
                match find.query_one([path], |row| row.get(0)).optional()? {
                    Some(id) => Ok(id),
                    None => transaction.prepare_cached(CREATE_PAGE)?.insert([path]),
                }
            };
            let ids = paths.iter().map(page_id).collect::<Result<_, _>>()?;
            transaction.commit().map(|()| ids)
        })
        .await
    }

    pub(super) async fn add_counts(&self, batch: [u8; 16], rows: &[(i64, i64)]) -> Result<()> {
        let rows = rows.to_vec();
        self.call(move |db| {
            let transaction = db.transaction()?;
            let record = "INSERT OR IGNORE INTO batches (id) VALUES (?1)";
            if transaction.prepare_cached(record)?.execute([batch])? == 1 {
                execute_each(&transaction, ADD_COUNT, &rows)?;
            }
            transaction.commit()
        })
        .await
    }

    pub(super) async fn add_count(&self, key: i64, amount: i64) -> Result<()> {
        self.call(move |db| execute_each(db, ADD_COUNT, &[(key, amount)])).await
    }

    pub(super) async fn set_presence(&self, rows: &[(i64, i64)]) -> Result<()> {
        let rows = rows.to_vec();
        self.call(move |db| {
            let transaction = db.transaction()?;
            execute_each(&transaction, SET_PRESENCE, &rows)?;
            transaction.commit()
        })
        .await
    }

    pub(super) async fn insert_events(&self, batch: [u8; 16], rows: &[Event]) -> Result<Vec<i64>> {
        let rows = rows.to_vec();
        self.call(move |db| {
            let transaction = db.transaction()?;
            let mut ids: Vec<i64> = transaction
                .prepare_cached("SELECT id FROM events WHERE batch = ?1 ORDER BY place")?
                .query_map([batch], |row| row.get(0))?
                .collect::<Result<_, _>>()?;
            if ids.is_empty() {
                let mut insert = transaction.prepare_cached(
                    "INSERT INTO events (user_id, name, batch, place) VALUES (?1, ?2, ?3, ?4)",
                )?;
                for (place, event) in (1_i64..).zip(&rows) {
                    ids.push(insert.insert((event.user_id, &event.name, batch, place))?);
                }
            }
            transaction.commit().map(|()| ids)
        })
        .await
    }

    pub(super) async fn insert_event(&self, event: &Event) -> Result<i64> {
        let Event { user_id, name } = event.clone();
        let insert = "INSERT INTO events (user_id, name) VALUES (?1, ?2)";
        self.call(move |db| db.prepare_cached(insert)?.insert((user_id, name))).await
    }

    pub(super) async fn forget_batches(&self, age: Duration) -> Result<u64> {
        let delete = "DELETE FROM batches WHERE written_at <= unixepoch() - ?1";
        Ok(self.call(move |db| db.execute(delete, [age.as_secs_f64()])).await? as u64)
    }

    pub(super) async fn count(&self, key: i64) -> Result<Option<i64>> {
        let select = "SELECT total FROM counters WHERE key = ?1";
        self.call(move |db| {
            db.prepare_cached(select)?.query_one([key], |row| row.get(0)).optional()
        })
        .await
    }

    pub(super) async fn event(&self, id: i64) -> Result<Option<Event>> {
        let select = "SELECT user_id, name FROM events WHERE id = ?1";
        self.call(move |db| db.prepare_cached(select)?.query_one([id], event).optional()).await
    }

    pub(super) async fn events(&self) -> Result<Vec<(i64, Event)>> {
        self.call(|db| {
            db.prepare("SELECT user_id, name, id FROM events ORDER BY id")?
                .query_map([], |row| Ok((row.get(2)?, event(row)?)))?
                .collect()
        })
        .await
    }

    pub(super) async fn pairs<K>(&self, select: &'static str) -> Result<Vec<(K, i64)>>
    where
        K: FromSql + Send + 'static,
    {
        self.call(|db| db.prepare(select)?.query_map([], |row| row.try_into())?.collect()).await
    }
}

fn execute_each(db: &Connection, sql: &str, rows: &[(i64, i64)]) -> rusqlite::Result<()> {
    let mut statement = db.prepare_cached(sql)?;
    rows.iter().try_for_each(|&row| statement.execute(row).map(drop))
}

fn event(row: &Row<'_>) -> rusqlite::Result<Event> {
    Ok(Event { user_id: row.get(0)?, name: row.get(1)? })
}

pub(super) fn is_bad_row(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::ConstraintViolation | ErrorCode::TooBig))
}
