use std::collections::BTreeMap;

use anyhow::{Result, bail};
use flow_batch::{Batch, Batcher, Builder};
use flow_demo::store::Store;
use flow_harness::Rt;

/// A key, and the amount to add to its counter.
pub type Count = (i64, i64);

/// A batcher of [`Count`]s.
pub type Counters = Batcher<Count, (), anyhow::Error>;

/// A builder with the documented counter sink, and every option at its default.
pub fn counter_sink(rt: &Rt, store: &Store) -> Builder<Count, (), anyhow::Error> {
    let builder = Batcher::builder_with(store.clone(), async |store, batch: Batch<Count>| {
        store.add_counts(batch.id().as_u128(), &batch).await
    });
    rt.configure(builder, Builder::runtime)
}

/// Makes `builder` add up the amounts of each key.
pub fn merged(builder: Builder<Count, (), anyhow::Error>) -> Builder<Count, (), anyhow::Error> {
    builder.merge(|count| count.0, |older, newer| older.1 += newer.1)
}

/// What each counter should hold, worked out without the batcher.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Sums(Vec<i64>);

impl Sums {
    /// Zeroes for the keys below `keys`, which can then be added to without allocating.
    pub fn zeroes(keys: i64) -> Self {
        Self(vec![0; keys as usize])
    }

    /// Adds one count, whose key is not negative.
    pub fn add(&mut self, (key, amount): Count) {
        let key = key as usize;
        self.0.resize(self.0.len().max(key + 1), 0);
        self.0[key] += amount;
    }

    /// These sums, less those of `other`.
    pub fn minus(mut self, other: &Self) -> Self {
        other.counts().for_each(|(key, amount)| self.add((key, -amount)));
        self
    }

    /// The sum of all keys.
    pub fn total(&self) -> i64 {
        self.0.iter().sum()
    }

    /// Reads the counters back, and fails on any difference.
    pub async fn check(&self, store: &Store) -> Result<()> {
        let mut totals: BTreeMap<_, _> = self.counts().map(|(key, sum)| (key, (sum, 0))).collect();
        for (key, stored) in store.counts().await? {
            totals.entry(key).or_default().1 = stored;
        }
        totals.retain(|_, (expected, stored)| expected != stored);
        if let Some((key, (expected, stored))) = totals.first_key_value() {
            bail!("{} counters are wrong; key {key} holds {stored}, not {expected}", totals.len());
        }
        Ok(())
    }

    fn counts(&self) -> impl Iterator<Item = Count> {
        (0..).zip(self.0.iter().copied())
    }
}

impl FromIterator<Sums> for Sums {
    fn from_iter<I: IntoIterator<Item = Sums>>(parts: I) -> Self {
        let mut sums = Self::default();
        parts.into_iter().for_each(|part| part.counts().for_each(|count| sums.add(count)));
        sums
    }
}
