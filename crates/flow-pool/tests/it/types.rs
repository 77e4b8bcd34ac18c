use std::cell::Cell;
use std::fmt::Debug;
use std::marker::PhantomPinned;

use flow_pool::{Error, Pool};
use futures_lite::{StreamExt, future, stream};

use crate::support::*;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

fn is_shareable<T: Send + Sync + Debug>(_: &T) {}
fn is_send_and_unpin<T: Send + Unpin + Debug>(_: &T) {}

#[test]
fn handles_and_futures_have_the_auto_traits_that_their_inputs_allow() {
    let pool = Pool::builder().build().unwrap();
    is_shareable(&pool.clone());
    is_shareable(&Pool::builder().clone());
    is_shareable(&pool.idle());
    is_shareable(&Error::<BoxError>::Cancelled);
    is_send_and_unpin(&pool.idle());
    is_send_and_unpin(&pool.call(|| future::ready(Ok::<_, ()>(1))));

    // These tasks, values and sources are neither `Sync` nor `Unpin`.
    let task = || ok((Cell::new(1), PhantomPinned));
    is_send_and_unpin(&pool.run([task]).retry_if(|_| true));
    is_send_and_unpin(&pool.run_once([task()]));
    is_send_and_unpin(&pool.run_spawned([task]));
    is_send_and_unpin(&pool.map([Cell::new(1)], |_| task()));
    is_send_and_unpin(&pool.stream(stream::once(1).then(ok), |_| task()));
}

#[test]
fn a_future_is_held_once() {
    const SIZE: usize = 10_000;
    let large = || async {
        let buffer = [0u8; SIZE];
        future::yield_now().await;
        ok(std::hint::black_box(&buffer).len()).await
    };
    let pool = Pool::builder().build().unwrap();
    assert!(size_of_val(&pool.call(large)) < SIZE + 300);
    assert!(size_of_val(&pool.call_once(large())) < SIZE + 300);
    // A run keeps its tasks on the heap.
    assert!(size_of_val(&pool.run([large])) < 600);
    assert!(size_of_val(&pool.run_once(std::iter::repeat_with(large))) < 600);
}

async fn measure(name: &str, unit: &str) -> Result<usize, BoxError> {
    Ok(name.len() + unit.len())
}

/// That this compiles inside `spawn` is the test (rust-lang/rust#89976).
async fn borrowing_handler(pool: Pool, names: Vec<String>) -> Result<usize, BoxError> {
    let unit = String::from("cm");
    let long_names = || names.iter().map(|name| name.as_str()).filter(|name| name.len() > 1);
    let mapped = pool
        .map(names.iter().map(|name| name.as_str()).filter(|name| name.len() > 1), |name| {
            measure(name, &unit)
        })
        .retry_if(|error| error.is::<std::io::Error>())
        .await?;
    let (run, once, spawned) = tokio::try_join!(
        pool.run(long_names().map(|name| || measure(name, &unit))),
        pool.run_once(long_names().map(|name| measure(name, &unit))),
        pool.run_spawned(long_names().map(|name| name.len()).map(|_| || measure("ab", "cm")))
            .retry_if(|error| error.is::<std::io::Error>()),
    )?;
    let (first, second) = tokio::try_join!(
        pool.call(|| measure(&names[0], &unit)).retry_if(|_| false),
        pool.call_once(measure(&names[1], &unit)),
    )?;
    let mut streamed = pool.stream(stream::iter(long_names()), |name| measure(name, &unit));
    let mut total = first + second + [mapped, run, once, spawned].concat().iter().sum::<usize>();
    while let Some((_, size)) = streamed.next().await {
        total += size?;
    }
    Ok(total)
}

#[tokio::test]
async fn runs_over_borrowing_iterators_can_be_spawned() {
    let pool = Pool::builder().build().unwrap();
    let handler = || borrowing_handler(pool.clone(), vec!["a".into(), "bb".into()]);
    assert_eq!(tokio::spawn(handler()).await.unwrap().unwrap(), 27);
    assert_eq!(smol::spawn(handler()).await.unwrap(), 27);
}

#[test]
fn the_question_mark_works_with_the_usual_errors() {
    fn convert<E: Debug + std::fmt::Display + Send + Sync + 'static>(
        error: E,
    ) -> anyhow::Result<()> {
        let (pool, failing) = (Pool::builder().build()?, async { Err::<(), _>(error) });
        Ok(future::block_on(pool.call_once(failing))?)
    }
    let failures = [
        convert(anyhow::anyhow!("no")),
        convert(BoxError::from("no")),
        convert(String::from("no")),
    ];
    for failure in failures {
        assert_eq!(failure.unwrap_err().to_string(), "task 0 failed on attempt 1: no");
    }
}
