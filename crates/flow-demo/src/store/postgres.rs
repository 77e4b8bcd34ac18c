//! PostgreSQL, through a pool that replaces the connections that a restart has closed.

use std::mem::DropGuard;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use async_compat::CompatExt;
use deadpool_postgres::{Client, Manager, Pool, PoolError, Runtime};
use tokio_postgres::types::{FromSqlOwned, ToSql};
use tokio_postgres::{Config, NoTls, Row};

use super::Event;

/// Paths are indexed by hash, because an index entry holds only about 2,700 bytes.
const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS pages (id bigserial PRIMARY KEY, path bytea NOT NULL);
    CREATE UNIQUE INDEX IF NOT EXISTS pages_once ON pages (sha256(path));
    CREATE TABLE IF NOT EXISTS counters (key bigint PRIMARY KEY, total bigint NOT NULL);
    CREATE TABLE IF NOT EXISTS presence (user_id bigint PRIMARY KEY, seen_at bigint NOT NULL);
    CREATE TABLE IF NOT EXISTS events (
        id bigserial PRIMARY KEY, user_id bigint NOT NULL, name text NOT NULL CHECK (name <> ''),
        batch bytea, place bigint);
    CREATE UNIQUE INDEX IF NOT EXISTS events_once ON events (batch, place) WHERE batch IS NOT NULL;
    CREATE TABLE IF NOT EXISTS batches (
        id bytea PRIMARY KEY, written_at timestamptz NOT NULL DEFAULT now());";

/// Unlike `DO NOTHING`, the update also returns the rows that exist.
const PAGE_IDS: &str = "
    WITH wanted AS (SELECT * FROM unnest($1::bytea[]) WITH ORDINALITY AS given (path, place)),
    stored AS (
        INSERT INTO pages (path) SELECT DISTINCT path FROM wanted ORDER BY path
        ON CONFLICT (sha256(path)) DO UPDATE SET path = excluded.path RETURNING id, path)
    SELECT id FROM wanted JOIN stored USING (path) ORDER BY place";

/// One statement is one transaction, so the id is recorded exactly if the counts are. Every
/// writer locks its rows in key order, so none can deadlock with another.
const ADD_COUNTS: &str = "
    WITH first_time AS (INSERT INTO batches (id) VALUES ($1) ON CONFLICT DO NOTHING RETURNING id)
    INSERT INTO counters (key, total)
    SELECT key, sum(amount) FROM unnest($2::bigint[], $3::bigint[]) AS added (key, amount)
    WHERE EXISTS (SELECT FROM first_time)
    GROUP BY key ORDER BY key
    ON CONFLICT (key) DO UPDATE SET total = counters.total + excluded.total";

const ADD_COUNT: &str = "
    INSERT INTO counters (key, total) VALUES ($1, $2)
    ON CONFLICT (key) DO UPDATE SET total = counters.total + excluded.total";

const SET_PRESENCE: &str = "
    INSERT INTO presence (user_id, seen_at)
    SELECT * FROM unnest($1::bigint[], $2::bigint[]) ORDER BY 1
    ON CONFLICT (user_id) DO UPDATE SET seen_at = excluded.seen_at
    WHERE excluded.seen_at >= presence.seen_at";

/// `RETURNING` promises no order, hence the sort. The update returns a repeated batch's old ids.
const INSERT_EVENTS: &str = "
    WITH stored AS (
        INSERT INTO events (batch, user_id, name, place)
        SELECT $1, * FROM unnest($2::bigint[], $3::text[]) WITH ORDINALITY
        ON CONFLICT (batch, place) WHERE batch IS NOT NULL DO UPDATE SET place = excluded.place
        RETURNING id, place)
    SELECT id FROM stored ORDER BY place";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The server does not notice that a client has given up while its query waits for a lock.
const LOCK_TIMEOUT: &str = "30s";

#[derive(Debug)]
pub(super) struct Postgres {
    pool: Pool,
    schema: String,
    is_temporary: bool,
}

impl Postgres {
    pub(super) async fn temporary(url: &str, connections: usize) -> Result<Self> {
        let schema = format!("flow_{:032x}", fastrand::u128(..));
        Ok(Self { is_temporary: true, ..Self::open(url, &schema, connections).await? })
    }

    pub(super) async fn open(url: &str, schema: &str, connections: usize) -> Result<Self> {
        // A name cannot be a bound parameter, so only those that need no escaping are taken.
        let is_plain = schema.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        ensure!(is_plain, "the schema name {schema:?} may hold only a-z, 0-9 and _");

        let mut config: Config = url.parse().context("cannot read the PostgreSQL URL")?;
        let options = config.get_options().unwrap_or_default();
        config.options(format!("{options} -c search_path={schema} -c lock_timeout={LOCK_TIMEOUT}"));
        let pool = Pool::builder(Manager::new(config, NoTls))
            .max_size(connections)
            .create_timeout(Some(CONNECT_TIMEOUT))
            .runtime(Runtime::Tokio1)
            .build()?;
        let db = Self { pool, schema: schema.to_owned(), is_temporary: false };

        // `IF NOT EXISTS` alone fails when two processes start together.
        let create = format!(
            "SELECT pg_advisory_xact_lock(hashtext('{schema}'));
             CREATE SCHEMA IF NOT EXISTS \"{schema}\"; {TABLES}"
        );
        db.call(async |client| client.batch_execute(&create).await).await?;
        Ok(db)
    }

    pub(super) fn schema(&self) -> &str {
        &self.schema
    }

    pub(super) async fn remove(&self) -> Result<()> {
        if !self.is_temporary {
            return Ok(());
        }
        let statement = format!("DROP SCHEMA IF EXISTS \"{}\" CASCADE", self.schema);
        let dropped = self.call(async |client| client.batch_execute(&statement).await).await;
        dropped.with_context(|| format!("cannot drop the schema {}", self.schema))
    }

    async fn call<T>(
        &self,
        job: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T> {
        // Only connecting needs tokio. Outside it, `compat` lends a runtime on its own thread.
        let client = self.pool.get().compat().await.map_err(|error| match error {
            PoolError::Backend(error) => error.into(),
            PoolError::Timeout(_) => anyhow!("no answer within {CONNECT_TIMEOUT:?}"),
            other => other.into(),
        });
        // If the caller gives up, the connection is closed. Back in the pool, it would make its
        // next user wait for the abandoned query.
        let client = client.context("cannot connect to PostgreSQL")?;
        let client = DropGuard::new(client, |abandoned| drop(Client::take(abandoned)));
        let result = job(&client).await;
        drop(DropGuard::dismiss(client));
        Ok(result?)
    }

    async fn query(&self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        self.call(async |db| db.query(&db.prepare_cached(sql).await?, parameters).await).await
    }

    async fn ids(&self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<i64>> {
        Ok(self.query(sql, parameters).await?.iter().map(|row| row.get(0)).collect())
    }

    pub(super) async fn page_ids(&self, paths: &[Vec<u8>]) -> Result<Vec<i64>> {
        self.ids(PAGE_IDS, &[&paths]).await
    }

    pub(super) async fn add_counts(&self, batch: [u8; 16], rows: &[(i64, i64)]) -> Result<()> {
        let (keys, amounts): (Vec<_>, Vec<_>) = rows.iter().copied().unzip();
        self.query(ADD_COUNTS, &[&&batch[..], &keys, &amounts]).await.map(drop)
    }

    pub(super) async fn add_count(&self, key: i64, amount: i64) -> Result<()> {
        self.query(ADD_COUNT, &[&key, &amount]).await.map(drop)
    }

    pub(super) async fn set_presence(&self, rows: &[(i64, i64)]) -> Result<()> {
        let (users, times): (Vec<_>, Vec<_>) = rows.iter().copied().unzip();
        self.query(SET_PRESENCE, &[&users, &times]).await.map(drop)
    }

    pub(super) async fn insert_events(&self, batch: [u8; 16], rows: &[Event]) -> Result<Vec<i64>> {
        let (users, names): (Vec<_>, Vec<_>) = rows.iter().map(|e| (e.user_id, &*e.name)).unzip();
        self.ids(INSERT_EVENTS, &[&&batch[..], &users, &names]).await
    }

    pub(super) async fn insert_event(&self, event: &Event) -> Result<i64> {
        let insert = "INSERT INTO events (user_id, name) VALUES ($1, $2) RETURNING id";
        self.ids(insert, &[&event.user_id, &event.name]).await?.pop().context("no id was returned")
    }

    pub(super) async fn forget_batches(&self, age: Duration) -> Result<u64> {
        let delete = "DELETE FROM batches WHERE written_at <= now() - make_interval(secs => $1)";
        self.call(async |client| client.execute(delete, &[&age.as_secs_f64()]).await).await
    }

    pub(super) async fn count(&self, key: i64) -> Result<Option<i64>> {
        let rows = self.query("SELECT total FROM counters WHERE key = $1", &[&key]).await?;
        Ok(rows.first().map(|row| row.get(0)))
    }

    pub(super) async fn event(&self, id: i64) -> Result<Option<Event>> {
        let rows = self.query("SELECT user_id, name FROM events WHERE id = $1", &[&id]).await?;
        Ok(rows.first().map(event))
    }

    pub(super) async fn events(&self) -> Result<Vec<(i64, Event)>> {
        let rows = self.query("SELECT user_id, name, id FROM events ORDER BY id", &[]).await?;
        Ok(rows.iter().map(|row| (row.get(2), event(row))).collect())
    }

    pub(super) async fn pairs<K: FromSqlOwned>(&self, select: &str) -> Result<Vec<(K, i64)>> {
        Ok(self.query(select, &[]).await?.iter().map(|row| (row.get(0), row.get(1))).collect())
    }
}

fn event(row: &Row) -> Event {
    Event { user_id: row.get(0), name: row.get(1) }
}

/// SQLSTATE class 22 is a value that cannot be stored, and class 23 a broken constraint.
pub(super) fn is_bad_row(error: &tokio_postgres::Error) -> bool {
    error.code().is_some_and(|state| matches!(&state.code()[..2], "22" | "23"))
}
