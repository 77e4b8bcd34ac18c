use std::task::{Poll, Waker};

use flow_core::internal::{Arena, Id, List, Wakeups, discard};

use crate::callbacks::Fault;
use crate::{Error, Unwritten};

/// The calls of `flush` and `close` that are waiting.
#[derive(Default)]
pub(crate) struct Barriers {
    barriers: Arena<Barrier>,
    /// Those whose rows have not all settled, in the order of their rows.
    standing: List,
    settled: u64,
    /// Kept from the start of the close, so that every caller gets the same answer.
    close: Option<Tally>,
}

struct Barrier {
    tally: Tally,
    is_standing: bool,
    waker: Option<Waker>,
}

/// What has become of the rows below one number.
#[derive(Clone)]
struct Tally {
    before_row: u64,
    /// Later rows that have settled. Counting those spares the barriers that nothing has passed.
    passed_by: u64,
    unwritten: Unwritten,
}

impl Tally {
    fn new(before_row: u64) -> Self {
        Self { before_row, passed_by: 0, unwritten: Unwritten::nothing() }
    }

    fn is_complete(&self, settled: u64) -> bool {
        settled - self.passed_by == self.before_row
    }

    fn settle<E: Fault>(&mut self, ours: usize, later: usize, error: Option<&Error<E>>) {
        self.passed_by += later as u64;
        if let Some(error) = error.filter(|_| ours > 0) {
            self.unwritten.record(ours as u64, error);
        }
    }
}

impl Barriers {
    /// `before_row` is the number of rows admitted so far.
    pub(crate) fn raise(&mut self, before_row: u64) -> Id {
        self.stand(Tally::new(before_row))
    }

    pub(crate) fn begin_close(&mut self, before_row: u64) {
        self.close = Some(Tally::new(before_row));
    }

    pub(crate) fn join_close(&mut self) -> Id {
        self.stand(self.close.clone().expect("the close has begun"))
    }

    fn stand(&mut self, tally: Tally) -> Id {
        let is_standing = !tally.is_complete(self.settled);
        let id = self.barriers.insert(Barrier { tally, is_standing, waker: None });
        if is_standing {
            self.barriers.link_before(&mut self.standing, None, id);
        }
        id
    }

    /// Enters `rows` that have ended. `rows_before` counts those among them below a row number.
    pub(crate) fn settle<E: Fault>(
        &mut self,
        rows: usize,
        rows_before: impl Fn(u64) -> usize,
        error: Option<&Error<E>>,
        wakeups: &mut Wakeups,
    ) {
        self.settled += rows as u64;
        if let Some(close) = &mut self.close {
            close.settle(rows, 0, error);
        }
        let mut next = self.standing.front();
        while let Some(id) = next {
            next = self.barriers.next(id);
            let Barrier { tally, is_standing, waker } = &mut self.barriers[id];
            let ours = rows_before(tally.before_row);
            tally.settle(ours, rows - ours, error);
            if tally.is_complete(self.settled) {
                *is_standing = false;
                waker.take().into_iter().for_each(|waker| wakeups.wake(waker));
                self.barriers.unlink(&mut self.standing, id);
            } else if ours == rows && error.is_none() {
                // Nothing changes for the barriers behind this one either.
                break;
            }
        }
    }

    pub(crate) fn poll(&mut self, id: Id, task: &Waker, wakeups: &mut Wakeups) -> Poll<()> {
        let Barrier { is_standing, waker, .. } = &mut self.barriers[id];
        if !*is_standing {
            return Poll::Ready(());
        }
        wakeups.refresh(waker.get_or_insert_with(|| task.clone()), task);
        Poll::Pending
    }

    /// The result may hold the sink's error, so it is dropped after unlocking.
    pub(crate) fn lower(&mut self, id: Id, wakeups: &mut Wakeups) -> Unwritten {
        if self.barriers[id].is_standing {
            self.barriers.unlink(&mut self.standing, id);
        }
        let Barrier { tally, waker, .. } = self.barriers.remove(id);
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
