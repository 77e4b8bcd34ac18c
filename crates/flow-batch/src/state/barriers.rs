use std::task::{Poll, Waker};

use flow_core::internal::{Arena, Id, List, Wakeups};

use crate::batch::discard;
use crate::callbacks::Fault;
use crate::{Error, Unwritten};

/// The calls of `flush` and `close` that are waiting.
#[derive(Default)]
pub(crate) struct Barriers {
    barriers: Arena<Barrier>,
    standing: List,
    /// Kept from the start of the close, so that every caller gets the same answer.
    close: Option<Tally>,
}

struct Barrier {
    tally: Tally,
    waker: Option<Waker>,
}

/// What has become of the rows below one number.
#[derive(Clone)]
struct Tally {
    before_row: u64,
    unsettled: u64,
    unwritten: Unwritten,
}

impl Tally {
    fn new(before_row: u64, unsettled: u64) -> Self {
        Self { before_row, unsettled, unwritten: Unwritten::nothing() }
    }

    fn settle<E: Fault>(&mut self, rows_before: impl Fn(u64) -> usize, error: Option<&Error<E>>) {
        let rows = rows_before(self.before_row) as u64;
        self.unsettled -= rows;
        if let Some(error) = error.filter(|_| rows > 0) {
            self.unwritten.record(rows, error);
        }
    }
}

impl Barriers {
    pub(crate) fn raise(&mut self, before_row: u64, unsettled: u64) -> Id {
        self.stand(Tally::new(before_row, unsettled))
    }

    pub(crate) fn begin_close(&mut self, before_row: u64, unsettled: u64) {
        self.close = Some(Tally::new(before_row, unsettled));
    }

    pub(crate) fn join_close(&mut self) -> Id {
        self.stand(self.close.clone().expect("the close has begun"))
    }

    fn stand(&mut self, tally: Tally) -> Id {
        self.barriers.push_back(&mut self.standing, Barrier { tally, waker: None })
    }

    pub(crate) fn settle<E: Fault>(
        &mut self,
        rows_before: impl Fn(u64) -> usize,
        error: Option<&Error<E>>,
        wakeups: &mut Wakeups,
    ) {
        if let Some(close) = &mut self.close {
            close.settle(&rows_before, error);
        }
        let mut next = self.standing.front();
        while let Some(id) = next {
            next = self.barriers.next(id);
            let Barrier { tally, waker } = &mut self.barriers[id];
            tally.settle(&rows_before, error);
            if let Some(waker) = waker.take_if(|_| tally.unsettled == 0) {
                wakeups.wake(waker);
            }
        }
    }

    pub(crate) fn poll(&mut self, id: Id, task: &Waker, wakeups: &mut Wakeups) -> Poll<()> {
        let Barrier { tally, waker } = &mut self.barriers[id];
        if tally.unsettled == 0 {
            return Poll::Ready(());
        }
        wakeups.refresh(waker.get_or_insert_with(|| task.clone()), task);
        Poll::Pending
    }

    /// The result may hold the sink's error, so it is dropped after unlocking.
    pub(crate) fn lower(&mut self, id: Id, wakeups: &mut Wakeups) -> Unwritten {
        let Barrier { tally, waker } = self.barriers.remove_from(&mut self.standing, id);
        if let Some(waker) = waker {
            wakeups.discard(waker);
        }
        self.barriers.trim();
        tally.unwritten
    }
}

impl Drop for Barriers {
    fn drop(&mut self) {
        discard(self.close.take());
    }
}
