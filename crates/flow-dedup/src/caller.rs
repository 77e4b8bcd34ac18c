//! One caller's part in a flight. However the caller goes, the flight ends or is handed on.

use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use flow_core::internal::{Place, Timer, Wakeups};

use crate::cache::Cache;
use crate::clock::Tick;
use crate::flights::{Flight, Outcome, Ticket};
use crate::leftover::Leftover;
use crate::{Error, Failure, Key, Value};

pub(crate) struct Caller<'a, K, V, E> {
    pub(crate) cache: &'a Arc<Cache<K, V, E>>,
    pub(crate) role: Role<V, E>,
    /// These two mean something once it leads or waits.
    ticket: Ticket,
    deadline: Tick,
    /// A waiter has its own, since the leader may no longer be polled.
    timer: Timer,
}

pub(crate) enum Role<V, E> {
    New,
    /// It has let other tasks run, and has not looked at the cache yet.
    Yielded,
    Leading,
    Waiting {
        outcome: Arc<Outcome<V, E>>,
        place: Option<Place>,
    },
    Done,
}

impl<'a, K, V, E> Caller<'a, K, V, E> {
    #[inline]
    pub(crate) fn new(cache: &'a Arc<Cache<K, V, E>>) -> Self {
        let (ticket, deadline) = (Ticket::default(), Tick::NEVER);
        Self { cache, role: Role::New, ticket, deadline, timer: Timer::default() }
    }

    #[inline]
    pub(crate) fn lead(&mut self, ticket: Ticket, deadline: Tick) {
        (self.role, self.ticket, self.deadline) = (Role::Leading, ticket, deadline);
    }

    /// Call it under the shard's lock.
    pub(crate) fn join(&mut self, flight: &mut Flight<K, V, E>, ticket: Ticket, waker: &Waker) {
        (self.role, self.ticket) = (Role::Waiting { outcome: flight.join(), place: None }, ticket);
        // A newcomer has no earlier waker to drop.
        self.wait_or_take_over(flight, waker, &mut Wakeups::default());
    }

    #[inline]
    pub(crate) fn poll_deadline(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.cache.clock.poll_until(&mut self.timer, self.deadline, cx)
    }

    /// False if the flight has ended.
    fn look_again(&mut self, waker: &Waker) -> bool {
        let mut wakeups = Wakeups::default();
        let mut shard = self.cache.lock(self.ticket.hash);
        let flight = shard.read().1.flights.get(self.ticket);
        flight.map(|flight| self.wait_or_take_over(flight, waker, &mut wakeups)).is_some()
    }

    fn wait_or_take_over(
        &mut self,
        flight: &mut Flight<K, V, E>,
        waker: &Waker,
        wakeups: &mut Wakeups,
    ) {
        let Role::Waiting { place, .. } = &mut self.role else { unreachable!("it has joined") };
        if flight.is_led {
            flight.get_in_line(place, waker, wakeups);
        } else {
            // Whoever looks first takes over, so a successor that is slow to run delays no newcomer.
            flight.deadline = self.cache.clock.after(self.cache.options.timeout);
            flight.leave(place.take(), wakeups);
            (flight.is_led, self.role) = (true, Role::Leading);
        }
        self.deadline = flight.deadline;
    }

    #[cold]
    fn desert(&mut self) {
        let mut refresh_task = None;
        self.cache.desert(self.ticket, |flight, wakeups| match &mut self.role {
            Role::Waiting { place, .. } => {
                flight.leave(place.take(), wakeups);
                refresh_task = flight.refresh_task().take();
            }
            _ => flight.is_led = false,
        });
        // A refresh has no caller of its own to give up on it, so one that hangs would hold its
        // key for good. It stands in for this caller's load, and goes as that would have.
        if let Some(task) = refresh_task {
            task.cancel();
        }
    }
}

impl<K: Key, V: Value, E: Failure> Caller<'_, K, V, E> {
    /// Ready with the flight's outcome, or with `None` once this caller leads.
    pub(crate) fn poll_wait(
        &mut self,
        mut is_in_line: bool,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<V, Error<E>>>> {
        loop {
            let outcome = match &self.role {
                Role::Waiting { outcome, .. } => outcome,
                Role::Leading => return Poll::Ready(None),
                _ => panic!("a call was polled after it had ended"),
            };
            if let Some(Leftover(Some(outcome))) = outcome.get() {
                let outcome = outcome.clone();
                self.end();
                return Poll::Ready(Some(outcome));
            }
            if is_in_line {
                ready!(self.poll_deadline(cx));
                self.cache.time_out_if_overdue(self.ticket);
            }
            is_in_line = self.look_again(cx.waker());
        }
    }

    /// Ends the flight that it leads. False if a waiter has timed it out.
    #[inline]
    pub(crate) fn succeed(&mut self, value: &V) -> bool {
        let was_in_time = self.cache.succeed(self.ticket, value);
        self.end();
        was_in_time
    }

    /// Ends the flight that it leads, and gives the error that the waiters got.
    #[cold]
    pub(crate) fn fail(&mut self, error: Error<E>) -> Error<E> {
        let was_in_time = self.cache.fail(self.ticket, &error);
        self.end();
        if was_in_time { error } else { self.cache.timed_out() }
    }

    #[inline]
    fn end(&mut self) {
        self.timer = Timer::default();
        self.role = Role::Done;
    }
}

impl<K, V, E> Drop for Caller<'_, K, V, E> {
    #[inline]
    fn drop(&mut self) {
        if let Role::Leading | Role::Waiting { .. } = self.role {
            self.desert();
        }
    }
}
