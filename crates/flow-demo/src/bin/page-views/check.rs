//! What flow is held against: a count made without it, and one query a view.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use flow_demo::store::Store;
use flow_pool::Pool;

use crate::count::HANDLERS;

const SAMPLE_VIEWS: u64 = 10_000;
const SAMPLE_TIME: Duration = Duration::from_secs(1);

/// The views that were handed to the pool.
#[derive(Default)]
pub struct Tally {
    pub views: u64,
    by_path: HashMap<Vec<u8>, i64>,
    /// The first views, as counter keys. They are negative, and so belong to no page.
    sample: Vec<i64>,
    hasher: RandomState,
}

impl Tally {
    pub fn add(&mut self, path: &[u8]) {
        self.views += 1;
        match self.by_path.get_mut(path) {
            Some(views) => *views += 1,
            None => drop(self.by_path.insert(path.to_vec(), 1)),
        }
        if self.views <= SAMPLE_VIEWS {
            self.sample.push(self.hasher.hash_one(path) as i64 | i64::MIN);
        }
    }

    /// Writes the sample with one upsert a view, as many at once as the handlers would. Gives how
    /// many views that was, and how long they took.
    pub async fn one_query_a_view(&self, store: &Store) -> Result<(u64, Duration)> {
        let started = Instant::now();
        let keys = self.sample.iter().take_while(|_| started.elapsed() < SAMPLE_TIME);
        let pool = Pool::builder().limit(HANDLERS).build()?;
        let written = pool.map(keys, |&key| store.add_count(key, 1)).await?;
        Ok((written.len() as u64, started.elapsed()))
    }

    /// Fails unless `table` holds exactly these views.
    pub fn verify(mut self, table: &[(Vec<u8>, i64)]) -> Result<()> {
        for (path, stored) in table {
            let expected = self.by_path.remove(path).unwrap_or(0);
            if *stored != expected {
                bail!(
                    "{} has {stored} views in the table, but {expected} in the input",
                    show(path)
                );
            }
        }
        match self.by_path.keys().next() {
            Some(path) => bail!("{} is in the input, but not in the table", show(path)),
            None => Ok(()),
        }
    }
}

/// A path as it is safe to print to a terminal.
pub fn show(path: &[u8]) -> String {
    let shown = String::from_utf8_lossy(path);
    shown.chars().take(100).map(|c| if c.is_control() { '\u{fffd}' } else { c }).collect()
}
