//! The user's sink and hooks. None of them runs under the lock.

use std::fmt::Debug;
use std::pin::Pin;
use std::task::{Context, Poll};

use flow_core::Verdict;
use flow_core::internal::contain;
use pin_project_lite::pin_project;

use crate::{Batch, Error};

/// The bounds on items and on results.
pub(crate) trait Value: Send + Sync + 'static {}
impl<T: Send + Sync + 'static> Value for T {}

/// The bounds on the sink's error.
pub(crate) trait Fault: Value + Debug {}
impl<E: Value + Debug> Fault for E {}

/// What a sink says of a batch that did not fail as a whole.
pub(crate) enum Reply<R, E> {
    All(R),
    Each(Vec<Result<R, E>>),
}

pin_project! {
    /// A sink's future, giving a [`Reply`]. An `async` block would hold the future twice.
    pub(crate) struct Replying<F, Output, R, E> {
        #[pin]
        pub future: F,
        pub reply: fn(Output) -> Reply<R, E>,
    }
}

impl<F: Future<Output = Result<Output, E>>, Output, R, E> Future for Replying<F, Output, R, E> {
    type Output = Result<Reply<R, E>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.future.poll(cx).map_ok(*this.reply)
    }
}

pub(crate) type SinkFuture<R, E> = Pin<Box<dyn Future<Output = Result<Reply<R, E>, E>> + Send>>;
pub(crate) type Sink<T, R, E> = Box<dyn Fn(Batch<T>) -> SinkFuture<R, E> + Send + Sync>;
type Judge<Subject, Answer> = Option<Box<dyn Fn(&Subject) -> Answer + Send + Sync>>;
type FlushHook<T, R> = Box<dyn Fn(&[T], &R) + Send + Sync>;
type DeadLetterHook<T, E> = Box<dyn Fn(Batch<T>, &Error<E>) + Send + Sync>;

pub(crate) struct Callbacks<T, R, E> {
    pub sink: Sink<T, R, E>,
    pub retry_if: Judge<E, Verdict>,
    pub split_if: Judge<E, bool>,
    pub weigher: Judge<T, usize>,
    pub on_flush: Option<FlushHook<T, R>>,
    pub on_dead_letter: Option<DeadLetterHook<T, E>>,
    pub on_drop: Option<Box<dyn Fn(T) + Send + Sync>>,
}

impl<T, R, E> Callbacks<T, R, E> {
    pub(crate) fn new(sink: Sink<T, R, E>) -> Self {
        Self {
            sink,
            retry_if: None,
            split_if: None,
            weigher: None,
            on_flush: None,
            on_dead_letter: None,
            on_drop: None,
        }
    }

    #[inline]
    pub(crate) fn weigh(&self, item: &T) -> usize {
        self.weigher.as_ref().map_or(0, |weigher| weigher(item))
    }

    pub(crate) fn verdict(&self, error: &E) -> Verdict {
        let Some(retry_if) = &self.retry_if else { return Verdict::Retry };
        contain(|| retry_if(error)).unwrap_or(Verdict::Stop)
    }

    pub(crate) fn blames_a_row(&self, error: &E) -> bool {
        self.split_if.as_ref().and_then(|split_if| contain(|| split_if(error))).unwrap_or(false)
    }

    pub(crate) fn flushed(&self, items: &[T], result: &R) {
        if let Some(on_flush) = &self.on_flush {
            contain(|| on_flush(items, result));
        }
    }
}
