//! Where the caller of `run_spawned` and its workers leave things for each other.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};

use flow_core::internal::sync::Mutex;
use flow_core::internal::{Panic, Wakeups, contain};
use flow_core::{CancelToken, Verdict};

use crate::Error;
use crate::shared::Shared;

pub(super) type SharedJudge<E> = Arc<dyn Fn(&E) -> Verdict + Send + Sync>;

pub(super) struct Board<F, T, E> {
    pub pool: Arc<Shared>,
    /// Cancelled once no further attempt may begin.
    pub stopped: CancelToken,
    state: Mutex<State<F, T, E>>,
}

struct State<F, T, E> {
    /// Each holds one of the pool's slots.
    tasks: VecDeque<(usize, F)>,
    values: Vec<(usize, T)>,
    ending: Option<Ending<E>>,
    caller: Option<Waker>,
    is_caller_gone: bool,
    /// For each worker, its waker while it is in `parked`.
    seats: Vec<Option<Waker>>,
    parked: Vec<usize>,
}

/// Why a run ends early.
pub(super) enum Ending<E> {
    Error(Error<E>),
    Panic(Panic),
}

/// The caller's buffers, which it keeps so that an exchange allocates nothing.
pub(super) struct Mail<F, T> {
    pub tasks: Vec<(usize, F)>,
    pub values: Vec<(usize, T)>,
    wakers: Vec<Waker>,
}

impl<F, T> Default for Mail<F, T> {
    fn default() -> Self {
        Self { tasks: Vec::new(), values: Vec::new(), wakers: Vec::new() }
    }
}

impl<F, T, E> Board<F, T, E> {
    pub fn new(pool: Arc<Shared>) -> Self {
        let state = State {
            tasks: VecDeque::new(),
            values: Vec::new(),
            ending: None,
            caller: None,
            is_caller_gone: false,
            seats: Vec::new(),
            parked: Vec::new(),
        };
        Self { pool, stopped: CancelToken::new(), state: Mutex::new(state) }
    }

    /// Moves the values so far into `mail`, and has the next news wake `caller`.
    pub fn collect(&self, mail: &mut Mail<F, T>, caller: &Waker) -> Option<Ending<E>> {
        let mut wakeups = Wakeups::default();
        let mut state = self.state.lock();
        mem::swap(&mut state.values, &mut mail.values);
        match &mut state.caller {
            Some(stored) => wakeups.refresh(stored, caller),
            empty => *empty = Some(caller.clone()),
        }
        state.ending.take()
    }

    /// Takes the tasks in `mail` with their slots, and wakes a worker for each. False, having
    /// taken nothing, if the run has stopped.
    pub fn post(&self, mail: &mut Mail<F, T>) -> bool {
        let mut guard = self.state.lock();
        if self.stopped.is_cancelled() {
            return false;
        }
        let State { tasks, seats, parked, .. } = &mut *guard;
        let stay_parked = parked.len().saturating_sub(mail.tasks.len());
        mail.wakers.extend(parked.drain(stay_parked..).filter_map(|seat| seats[seat].take()));
        tasks.extend(mail.tasks.drain(..));
        drop(guard);
        mail.wakers.drain(..).for_each(|waker| _ = contain(|| waker.wake()));
        true
    }

    pub fn add_seat(&self) -> usize {
        let seats = &mut self.state.lock().seats;
        seats.push(None);
        seats.len() - 1
    }

    /// Hands in the `value` of a worker's last task, and gives it the next, with its slot.
    /// `None` means that the run is over.
    pub fn poll_task(
        &self,
        seat: usize,
        value: &mut Option<(usize, T)>,
        worker: &Waker,
    ) -> Poll<Option<(usize, F)>> {
        let mut wakeups = Wakeups::default();
        let state = &mut *self.state.lock();
        if self.stopped.is_cancelled() {
            return Poll::Ready(None);
        }
        if let Some(value) = value.take() {
            state.values.push(value);
            state.caller.take().into_iter().for_each(|caller| wakeups.wake(caller));
        }
        if let Some(stored) = &mut state.seats[seat] {
            wakeups.refresh(stored, worker);
        } else if let Some(task) = state.tasks.pop_front() {
            return Poll::Ready(Some(task));
        } else {
            state.seats[seat] = Some(worker.clone());
            state.parked.push(seat);
        }
        Poll::Pending
    }

    /// Starts nothing further: cuts delays short, dismisses idle workers, and drops the tasks
    /// that no worker has taken.
    pub fn stop(&self) {
        self.stopped.cancel();
        let mut state = self.state.lock();
        let (tasks, seats) = (mem::take(&mut state.tasks), mem::take(&mut state.seats));
        drop(state);
        seats.into_iter().flatten().for_each(|waker| _ = contain(|| waker.wake()));
        let slots = tasks.len();
        tasks.into_iter().for_each(|task| _ = contain(|| drop(task)));
        self.pool.slots.release(slots);
    }

    /// Tells the caller why the run has stopped, unless another worker has or nobody listens.
    pub fn report(&self, ending: Ending<E>) {
        let mut wakeups = Wakeups::default();
        let mut state = self.state.lock();
        if state.is_caller_gone || state.ending.is_some() {
            drop(state);
            contain(|| drop(ending));
            return;
        }
        state.ending = Some(ending);
        state.caller.take().into_iter().for_each(|caller| wakeups.wake(caller));
    }

    /// Stops the run for a caller that is leaving, and drops what was left for it.
    pub fn close(&self) {
        self.stop();
        let mut state = self.state.lock();
        state.is_caller_gone = true;
        let left = (mem::take(&mut state.values), state.ending.take(), state.caller.take());
        drop(state);
        drop(left);
    }
}
