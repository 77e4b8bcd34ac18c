//! Callers who each make one call after another, under a shared limit.

use std::sync::Arc;

use flow_harness::{Cx, Sample};
use tokio::sync::Semaphore;

use crate::work::{self, Ready, Work, YieldOnce, guarded_pool, is_tokio, pool, sum_below};

const LIMIT: usize = 64;
const GUARDED_CALLERS: usize = 32;

/// Spawns `$callers` tasks, each of which awaits `$call` for one number `$n` after another.
/// A macro, because a closure's future could not borrow the caller's `$shared`.
macro_rules! time_calls {
    ($cx:expr, $callers:expr, $shared:ident, |$n:ident| $call:expr) => {{
        let each = $cx.ops.div_ceil($callers);
        let watch = $cx.start();
        let sums = $cx.fan_out($callers, |_| {
            let $shared = $shared.clone();
            async move {
                let mut sum = 0;
                for $n in 0..each {
                    sum += $call;
                }
                sum
            }
        });
        let sums = sums.await;
        let sample = watch.stop(each * $callers);
        assert!(sums.iter().all(|&sum| sum == sum_below(each)));
        sample
    }};
}

pub async fn call<W: Work<Item = usize>>(cx: Cx, callers: usize) -> Sample {
    let pool = pool(&cx, LIMIT);
    time_calls!(cx, callers, pool, |n| pool.call(|| W::task(n)).await.unwrap())
}

pub async fn call_once(cx: Cx) -> Sample {
    let pool = pool(&cx, LIMIT);
    time_calls!(cx, 1, pool, |n| pool.call_once(Ready::task(n)).await.unwrap())
}

pub async fn guarded_call(cx: Cx) -> Sample {
    let pool = guarded_pool(&cx, LIMIT);
    time_calls!(cx, GUARDED_CALLERS, pool, |n| pool.call(|| YieldOnce::task(n)).await.unwrap())
}

pub async fn semaphore<W: Work<Item = usize>>(cx: Cx, callers: usize) -> Sample {
    let semaphore = Arc::new(Semaphore::new(LIMIT));
    time_calls!(cx, callers, semaphore, |n| {
        let _permit = semaphore.acquire().await.unwrap();
        W::task(n).await.unwrap()
    })
}

pub async fn guarded_semaphore(cx: Cx) -> Sample {
    let (semaphore, is_tokio) = (Arc::new(Semaphore::new(LIMIT)), is_tokio(&cx));
    time_calls!(cx, GUARDED_CALLERS, semaphore, |n| {
        let _permit = semaphore.acquire().await.unwrap();
        match is_tokio {
            true => work::guarded_on_tokio::<YieldOnce>(n).await,
            false => work::guarded_on_smol::<YieldOnce>(n).await,
        }
    })
}
