use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use flow_core::internal::buffer::Ticket;

use crate::Error;
use crate::outcome::Outcomes;
use crate::seat::SeatWait;

/// The outcome of an item that was [submitted](crate::Batcher::submit): a future that resolves
/// as [`add`](crate::Batcher::add) does. It borrows nothing, and does not keep the batcher open.
///
/// ```
/// use flow_batch::{Batch, Batcher};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
/// let batcher = Batcher::builder(|batch: Batch<u32>| async move { anyhow::Ok(batch.len()) })
///     .build()?;
///
/// let first = batcher.submit(1).await?;
/// let second = batcher.submit(2).await?;
/// assert_eq!((first.await?, second.await?), (2, 2));
/// # Ok(()) }
/// ```
///
/// # Cancel safety
///
/// Dropping a receipt loses only the news: the item is written all the same.
#[must_use = "a receipt tells whether the item was written; use `enqueue` if nobody will ask"]
pub struct Receipt<R, E>(pub(crate) Claim<R, E>);

pub(crate) enum Claim<R, E> {
    /// On a slot of the lock-free buffer.
    Slot(Ticket<Outcomes<R, E>>),
    /// On a row, which other adds may share.
    Row(SeatWait<R, E>),
    /// The item never took room.
    TurnedAway(Error<E>),
}

impl<R: Clone, E> Future for Receipt<R, E> {
    type Output = Result<R, Error<E>>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Poll::Ready(match &mut self.0 {
            Claim::Slot(ticket) => loop {
                match ticket.payload().get(ticket.index()) {
                    Some(outcome) => break outcome.to_result(),
                    None => ready!(ticket.poll_released(cx.waker())),
                }
            },
            Claim::Row(seat) => ready!(seat.poll(cx.waker())).to_result(),
            Claim::TurnedAway(error) => Err(error.clone()),
        })
    }
}

impl<R, E> fmt::Debug for Receipt<R, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt").finish_non_exhaustive()
    }
}
