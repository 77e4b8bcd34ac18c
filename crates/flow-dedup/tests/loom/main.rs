//! Loom's models of the shipped code. Under loom a cache of two entries has two shards, and one
//! read opens a shard.

#![cfg(loom)]

mod bound;
mod flights;
mod shards;

/// Every order with up to three preemptions, unless `LOOM_MAX_PREEMPTIONS` says otherwise.
fn model(test: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.check(test);
}
