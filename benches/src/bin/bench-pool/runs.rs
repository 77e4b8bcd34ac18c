//! Runs inside the caller's task. The peers collect their values too, but need not order them.

use std::sync::Arc;

use flow_harness::{Cx, Sample};
use flow_pool::Pool;
use futures_buffered::BufferedStreamExt;
use futures_lite::{StreamExt, stream};
use tokio::sync::Semaphore;

use crate::USUAL;
use crate::work::{self, Work, YieldOnce, guarded_pool, is_tokio, pool, sum_below};

#[derive(Clone, Copy)]
pub struct Shape {
    pub limit: usize,
    /// Each caller makes runs of at most this many tasks, one after another.
    pub run_length: usize,
    pub callers: usize,
}

/// Times `run`, which is given the number of tasks, and checks the values that it gives back.
pub async fn time_runs<W: Work, S, Fut>(
    cx: &Cx,
    shape: Shape,
    shared: S,
    run: impl Fn(S, usize) -> Fut + Copy + Send + 'static,
) -> Sample
where
    S: Clone + Send + 'static,
    Fut: Future<Output = Vec<W::Item>> + Send,
{
    let each = cx.ops.div_ceil(shape.callers);
    let length = shape.run_length.min(each);
    let runs = each / length;
    let watch = cx.start();
    let last_values = cx.fan_out(shape.callers, |_| {
        let shared = shared.clone();
        async move {
            let mut values = Vec::new();
            for _ in 0..runs {
                values = run(shared.clone(), length).await;
                assert_eq!(values.len(), length);
            }
            values
        }
    });
    let last_values = last_values.await;
    let sample = watch.stop(shape.callers * runs * length);
    for values in last_values {
        assert_eq!(values.iter().map(W::number).sum::<usize>(), sum_below(length));
    }
    sample
}

async fn time_map<W: Work>(cx: &Cx, shape: Shape, pool: Pool) -> Sample {
    time_runs::<W, _, _>(cx, shape, pool, |pool, length| async move {
        pool.map((0..length).map(W::item), W::task).await.unwrap()
    })
    .await
}

pub async fn map<W: Work>(cx: Cx, shape: Shape) -> Sample {
    time_map::<W>(&cx, shape, pool(&cx, shape.limit)).await
}

pub async fn guarded_map<W: Work>(cx: Cx) -> Sample {
    time_map::<W>(&cx, USUAL, guarded_pool(&cx, USUAL.limit)).await
}

pub async fn run(cx: Cx) -> Sample {
    time_runs::<YieldOnce, _, _>(&cx, USUAL, pool(&cx, USUAL.limit), |pool, length| async move {
        pool.run((0..length).map(|n| move || YieldOnce::task(n))).await.unwrap()
    })
    .await
}

pub async fn run_once(cx: Cx) -> Sample {
    time_runs::<YieldOnce, _, _>(&cx, USUAL, pool(&cx, USUAL.limit), |pool, length| async move {
        pool.run_once((0..length).map(YieldOnce::task)).await.unwrap()
    })
    .await
}

async fn time_stream<W: Work>(cx: &Cx, pool: Pool) -> Sample {
    time_runs::<W, _, _>(cx, USUAL, pool, |pool, length| async move {
        let mut results = pool.stream(stream::iter((0..length).map(W::item)), W::task);
        let mut values = Vec::with_capacity(length);
        while let Some((_, result)) = results.next().await {
            values.push(result.unwrap());
        }
        values
    })
    .await
}

pub async fn stream<W: Work>(cx: Cx) -> Sample {
    time_stream::<W>(&cx, pool(&cx, USUAL.limit)).await
}

pub async fn guarded_stream(cx: Cx) -> Sample {
    time_stream::<YieldOnce>(&cx, guarded_pool(&cx, USUAL.limit)).await
}

pub async fn collect_buffered<Fut: Future, T>(
    limit: usize,
    length: usize,
    task: impl FnMut(usize) -> Fut,
    value: impl Fn(Fut::Output) -> T,
) -> Vec<T> {
    let mut outputs = stream::iter((0..length).map(task)).buffered_unordered(limit.min(length));
    let mut values = Vec::with_capacity(length);
    while let Some(output) = outputs.next().await {
        values.push(value(output));
    }
    values
}

pub async fn buffered<W: Work>(cx: Cx, shape: Shape) -> Sample {
    time_runs::<W, _, _>(&cx, shape, (), move |(), length| {
        collect_buffered(shape.limit, length, |n| W::task(W::item(n)), Result::unwrap)
    })
    .await
}

pub async fn guarded_buffered<W: Work>(cx: Cx) -> Sample {
    time_runs::<W, _, _>(&cx, USUAL, is_tokio(&cx), |is_tokio, length| async move {
        if is_tokio {
            let task = |n| work::guarded_on_tokio::<W>(W::item(n));
            collect_buffered(USUAL.limit, length, task, |value| value).await
        } else {
            let task = |n| work::guarded_on_smol::<W>(W::item(n));
            collect_buffered(USUAL.limit, length, task, |value| value).await
        }
    })
    .await
}

/// A buffer's limit is its own, so runs that share one need a semaphore as well.
pub async fn buffered_semaphore(cx: Cx, shape: Shape) -> Sample {
    let semaphore = Arc::new(Semaphore::new(shape.limit));
    time_runs::<YieldOnce, _, _>(&cx, shape, semaphore, move |semaphore, length| async move {
        let semaphore = &*semaphore;
        let task = |n| async move {
            let _permit = semaphore.acquire().await.unwrap();
            YieldOnce::task(n).await
        };
        collect_buffered(shape.limit, length, task, Result::unwrap).await
    })
    .await
}
