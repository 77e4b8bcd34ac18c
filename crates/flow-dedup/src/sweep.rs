//! The task that frees expired entries. It runs only while some entry has a lifetime.

use std::sync::Arc;
use std::time::Duration;

use flow_core::CancelToken;
use flow_core::internal::sync::Mutex;
use flow_core::internal::sync::atomic::{AtomicU64, Ordering::Relaxed};
use flow_core::internal::{Timer, is_forever};
use futures_lite::FutureExt;
use futures_lite::future::yield_now;

use crate::cache::Cache;
use crate::clock::Tick;
use crate::{Failure, Key, Value};

const MIN_PERIOD_MS: u64 = 500;
const MAX_PERIOD_MS: u64 = 60_000;
/// Holds a lock, and the executor's thread, for some microseconds at a time.
const PLACES_A_STEP: usize = 512;
const NONE: u64 = u64::MAX;

pub(crate) struct Sweep {
    /// The running task's, in milliseconds, or `NONE`. It changes under `task`.
    period: AtomicU64,
    /// That of a task which its runtime dropped, or `NONE`.
    orphaned_period: AtomicU64,
    /// Names the running task, and ends it.
    task: Mutex<Option<Arc<CancelToken>>>,
}

impl Default for Sweep {
    fn default() -> Self {
        let (period, orphaned_period) = (AtomicU64::new(NONE), AtomicU64::new(NONE));
        Self { period, orphaned_period, task: Mutex::default() }
    }
}

impl<K: Key, V: Value, E: Failure> Cache<K, V, E> {
    /// Call this after storing an entry, outside the lock.
    #[inline]
    pub(crate) fn ensure_sweep(self: &Arc<Self>, lifetime: Duration) {
        if is_forever(lifetime) {
            return;
        }
        let mut period = (lifetime.as_millis() as u64 / 2).clamp(MIN_PERIOD_MS, MAX_PERIOD_MS);
        if period < self.sweep.period.load(Relaxed) {
            if lifetime < self.options.ttl {
                // In a few steps, or lifetimes that keep shrinking would each start a task.
                period = MIN_PERIOD_MS << (period / MIN_PERIOD_MS).ilog2();
            }
            self.start_sweep(period);
        }
    }

    /// A cache in a `static` outlives its runtime, and the next one may only read it.
    #[inline]
    pub(crate) fn revive_sweep(self: &Arc<Self>) {
        let period = self.sweep.orphaned_period.load(Relaxed);
        if period != NONE {
            self.start_sweep(period);
        }
    }

    #[cold]
    fn start_sweep(self: &Arc<Self>, period: u64) {
        let period = period.min(self.sweep.orphaned_period.swap(NONE, Relaxed));
        let mut task = self.sweep.task.lock();
        if period >= self.sweep.period.load(Relaxed) {
            return;
        }
        self.sweep.period.store(period, Relaxed);
        let replaced = Arc::new(CancelToken::new());
        let slower = task.replace(replaced.clone());
        drop(task);
        if let Some(slower) = slower {
            slower.cancel();
        }
        let ended = replaced.cancelled().or(self.closed.cancelled());
        let sweeper = Sweeper { cache: self.clone(), period, replaced };
        self.clock.runtime().spawn(Box::pin(ended.or(sweeper.run())));
        // A runtime that has stopped drops the task at once. Reads should not keep trying it.
        self.sweep.orphaned_period.store(NONE, Relaxed);
    }
}

struct Sweeper<K, V, E> {
    cache: Arc<Cache<K, V, E>>,
    period: u64,
    replaced: Arc<CancelToken>,
}

impl<K: Key, V: Value, E: Failure> Sweeper<K, V, E> {
    async fn run(self) {
        while self.has_work() {
            Timer::sleep(self.cache.clock.runtime(), Duration::from_millis(self.period)).await;
            let now = self.cache.clock.now();
            for shard in 0..self.cache.shard_count() {
                while !self.cache.sweep_step(shard, now, PLACES_A_STEP) {
                    yield_now().await;
                }
            }
        }
        // Whoever stored an entry just now either is seen here, or sees that no task runs.
        if self.retire() && self.has_work() {
            self.cache.start_sweep(self.period);
        }
    }
}

impl<K, V, E> Sweeper<K, V, E> {
    fn has_work(&self) -> bool {
        self.cache.each_shard().any(|mut shard| shard.read().0.first_expiry() != Tick::NEVER)
    }

    /// Whether this was still the running task.
    fn retire(&self) -> bool {
        let sweep = &self.cache.sweep;
        let mut task = sweep.task.lock();
        let was_running = task.take_if(|running| Arc::ptr_eq(running, &self.replaced)).is_some();
        if was_running {
            sweep.period.store(NONE, Relaxed);
        }
        was_running
    }
}

impl<K, V, E> Drop for Sweeper<K, V, E> {
    fn drop(&mut self) {
        if self.retire() {
            self.cache.sweep.orphaned_period.store(self.period, Relaxed);
        }
    }
}
