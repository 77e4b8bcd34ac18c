//! The tasks that both sides run, and the pools and wrappers that they run in.

use std::hint::black_box;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use flow_harness::{Cx, Flavor};
use flow_pool::{Builder, Pool, Retry};
use futures_lite::{FutureExt, future};

const TIMEOUT: Duration = Duration::from_secs(10);
const RETRIES: u32 = 2;
const RETRY_DELAY: Duration = Duration::from_millis(10);

/// A task that gives its item back.
pub trait Work: 'static {
    type Item: Copy + Send + Sync + 'static;

    fn item(number: usize) -> Self::Item;
    fn number(item: &Self::Item) -> usize;
    fn task(item: Self::Item) -> impl Future<Output = Result<Self::Item, !>> + Send;
}

macro_rules! work_on_numbers {
    ($(#[$doc:meta])* $name:ident, $($wait:expr)?) => {
        $(#[$doc])*
        pub struct $name;

        impl Work for $name {
            type Item = usize;

            fn item(number: usize) -> usize {
                number
            }

            fn number(item: &usize) -> usize {
                *item
            }

            async fn task(item: usize) -> Result<usize, !> {
                $($wait.await;)?
                Ok(black_box(item))
            }
        }
    };
}

work_on_numbers!(
    /// Never waits.
    Ready,
);
work_on_numbers!(
    /// Wakes itself once.
    YieldOnce,
    future::yield_now()
);
work_on_numbers!(
    /// Leaves a clone of its waker with tokio and is woken later, as a task that does I/O is.
    Deferred,
    tokio::task::yield_now()
);

/// [`YieldOnce`], with an item and a value of `N` bytes.
pub struct Bytes<const N: usize>;

impl<const N: usize> Work for Bytes<N> {
    type Item = [u8; N];

    fn item(number: usize) -> [u8; N] {
        let mut bytes = [0; N];
        *bytes.first_chunk_mut().unwrap() = number.to_ne_bytes();
        bytes
    }

    fn number(item: &[u8; N]) -> usize {
        usize::from_ne_bytes(*item.first_chunk().unwrap())
    }

    async fn task(item: [u8; N]) -> Result<[u8; N], !> {
        future::yield_now().await;
        Ok(black_box(item))
    }
}

/// The sum of the numbers that a run of `length` tasks gives back.
pub fn sum_below(length: usize) -> usize {
    length * (length - 1) / 2
}

pub fn pool(cx: &Cx, limit: usize) -> Pool {
    builder(cx, limit).build().unwrap()
}

/// A pool with a timeout and retries, neither of which the tasks come to need.
pub fn guarded_pool(cx: &Cx, limit: usize) -> Pool {
    builder(cx, limit).timeout(TIMEOUT).retry(Retry::fixed(RETRIES, RETRY_DELAY)).build().unwrap()
}

fn builder(cx: &Cx, limit: usize) -> Builder {
    cx.configure(Pool::builder(), Builder::runtime).limit(limit)
}

/// What [`guarded_pool`] does for a task, from tokio's timeout and backon.
pub async fn guarded_on_tokio<W: Work>(item: W::Item) -> W::Item {
    let attempt = || tokio::time::timeout(TIMEOUT, W::task(item));
    attempt.retry(backoff()).await.unwrap().unwrap()
}

/// The same from smol's timer.
pub async fn guarded_on_smol<W: Work>(item: W::Item) -> W::Item {
    let expiry = || async { Err(smol::Timer::after(TIMEOUT).await) };
    let attempt = || async { Ok(W::task(item).await) }.or(expiry());
    let sleep = |delay| async move { _ = smol::Timer::after(delay).await };
    attempt.retry(backoff()).sleep(sleep).await.unwrap().unwrap()
}

fn backoff() -> ConstantBuilder {
    ConstantBuilder::new().with_delay(RETRY_DELAY).with_max_times(RETRIES as usize)
}

pub fn is_tokio(cx: &Cx) -> bool {
    cx.setup().flavor == Flavor::Tokio
}
