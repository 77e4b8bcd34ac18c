//! A user's code may call back into the cache. Under a lock, these tests would hang.

use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};

use flow_dedup::{Dedup, DedupFn};
use flow_testkit::{Log, ms, on_every_runtime};
use futures_lite::future::{yield_now, zip};

use crate::support::*;

type Visit = Arc<dyn Fn() + Send + Sync>;

/// Takes every lock of a cache, once it is given one.
#[derive(Clone, Default)]
struct Visitor {
    visit: Arc<Mutex<Option<Visit>>>,
    visits: Log<()>,
}

impl Visitor {
    fn aim_at<K: Send + Sync + 'static, V: Send + Sync + 'static>(
        &self,
        cache: &Dedup<K, V, &'static str>,
    ) {
        let cache = cache.clone();
        *self.visit.lock().unwrap() = Some(Arc::new(move || _ = cache.stats()));
    }

    fn visit(&self) {
        let visit = self.visit.lock().unwrap().clone();
        visit.inspect(|visit| visit());
        self.visits.push(());
    }

    fn let_go(&self) {
        let _dropped_after_unlocking = self.visit.lock().unwrap().take();
    }
}

/// A key, value or waker that visits as it is dropped.
#[derive(Clone)]
struct Visiting(u64, Visitor);

impl Drop for Visiting {
    fn drop(&mut self) {
        self.1.visit();
    }
}

impl Wake for Visiting {
    fn wake(self: Arc<Self>) {
        self.1.visit();
    }
}

impl PartialEq for Visiting {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Visiting {}

impl std::hash::Hash for Visiting {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

on_every_runtime! {
    async fn a_loader_may_use_the_cache(env) {
        let cache: Cache = builder(&env).max_size(10).build().unwrap();
        let loader = || async {
            cache.insert(3, 30);
            Ok(load(&cache, 2, 20).await + cache.get(&3).unwrap() + cache.stats().in_flight)
        };
        assert_eq!(cache.call(&1, loader).await, Ok(51));
        assert_eq!(cache.get(&1), Some(51));
    }

    async fn a_loader_may_invalidate_its_own_key(_env) {
        let cache = plain();
        let loader = || async {
            cache.invalidate(&1);
            Ok(1)
        };
        assert_eq!((cache.call(&1, loader).await, cache.get(&1)), (Ok(1), None));
    }

    async fn hooks_and_the_drop_of_keys_and_values_run_outside_the_locks(env) {
        let visitor = Visitor::default();
        let [in_ttl_for, in_key, in_load] = [(); 3].map(|()| visitor.clone());
        let fetch: DedupFn<u64, Visiting, Visiting, _> = builder(&env)
            .max_size(2)
            .refresh_after(ms(50))
            .ttl_for(move |_, _| {
                in_ttl_for.visit();
                ms(100)
            })
            .wrap_by(move |&n| Visiting(n, in_key.clone()), move |n| {
                let value = Visiting(n, in_load.clone());
                async move {
                    yield_now().await;
                    if n == 9 { Err("nine") } else { Ok(value) }
                }
            })
            .unwrap();
        let (cache, visiting) = (fetch.dedup(), |n| Visiting(n, visitor.clone()));
        visitor.aim_at(cache);

        // Shared, failed, evicted, forced, and deserted.
        for n in [1, 2, 3, 9] {
            _ = zip(fetch.call(n), fetch.call(n)).await;
        }
        _ = zip(fetch.call(4), zip(fetch.force(4), fetch.force(3))).await;
        futures_lite::future::poll_once(zip(fetch.call(5), fetch.call(5))).await;
        // Overtaken in each way, replaced, and invalidated.
        _ = zip(fetch.call(6), async { cache.insert(visiting(6), visiting(6)) }).await;
        cache.insert(visiting(6), visiting(6));
        cache.invalidate(&visiting(6));
        _ = zip(fetch.call(6), async { cache.invalidate(&visiting(6)) }).await;
        _ = zip(fetch.call(6), async { cache.clear_cache() }).await;
        // Refreshed, found expired by `get` and by `call`, and swept.
        for wait in [0, 50, 100] {
            env.advance(ms(wait)).await;
            _ = cache.get(&visiting(8));
            _ = zip(fetch.call(7), fetch.call(8)).await;
            env.settle().await;
        }
        env.advance(secs(1)).await;

        let stats = cache.stats();
        assert_eq!((stats.refreshes, stats.expired, cache.len()), (2, 4, 0));
        assert!(visitor.visits.len() > 100);
        visitor.let_go();
    }

    async fn wakers_are_woken_and_dropped_outside_the_locks(_env) {
        let endings: [fn(Caller); 3] = [|a| _ = a.finish(Ok(1)), |a| _ = a.finish(Err("down")), drop];
        for end in endings {
            let (cache, visitor) = (plain(), Visitor::default());
            visitor.aim_at(&cache);
            let leader = Caller::call(&cache, 1);
            let mut waiters = [(); 2].map(|()| Box::pin(load(&cache, 1, 0)));
            // The cache holds the last reference to each waker, and replaces the first.
            for waiter in [0, 0, 1] {
                let waker = Waker::from(Arc::new(Visiting(0, visitor.clone())));
                assert!(waiters[waiter].as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
            }
            let [first, second] = waiters;
            drop(second);
            end(leader);
            assert_eq!(visitor.visits.len(), 4, "three drops and a wake");
            drop(first);
        }
    }
}
