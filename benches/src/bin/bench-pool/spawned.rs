//! Runs whose tasks are spread over the executor's threads.

use flow_harness::{Cx, Sample};
use tokio::task::JoinSet;

use crate::runs::{Shape, collect_buffered, time_runs};
use crate::work::{Work, YieldOnce, pool};

pub async fn run_spawned(cx: Cx, shape: Shape) -> Sample {
    time_runs::<YieldOnce, _, _>(&cx, shape, pool(&cx, shape.limit), |pool, length| async move {
        pool.run_spawned((0..length).map(|n| move || YieldOnce::task(n))).await.unwrap()
    })
    .await
}

pub async fn join_set(cx: Cx, shape: Shape) -> Sample {
    time_runs::<YieldOnce, _, _>(&cx, shape, (), move |(), length| async move {
        let (mut tasks, mut values) = (JoinSet::new(), Vec::with_capacity(length));
        let mut numbers = 0..length;
        loop {
            for n in numbers.by_ref().take(shape.limit - tasks.len()) {
                tasks.spawn(YieldOnce::task(n));
            }
            let Some(joined) = tasks.join_next().await else { break values };
            values.push(joined.unwrap().unwrap());
        }
    })
    .await
}

/// Smol has no `JoinSet`.
pub async fn spawn_buffered(cx: Cx, shape: Shape) -> Sample {
    time_runs::<YieldOnce, _, _>(&cx, shape, cx.clone(), move |cx, length| async move {
        collect_buffered(shape.limit, length, |n| cx.spawn(YieldOnce::task(n)), Result::unwrap)
            .await
    })
    .await
}
