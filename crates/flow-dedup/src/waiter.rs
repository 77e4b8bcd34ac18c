use std::ops::ControlFlow;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use flow_core::internal::{Place, Timer, Wakeups, turn};

use crate::Error;
use crate::cache::Cache;
use crate::clock::Tick;
use crate::flights::{Flight, Outcome, Ticket};

/// A caller who has joined a flight. It breaks with the flight's outcome, or continues as the
/// leader, with a deadline.
pub(crate) struct Waiter<'a, K, V, E> {
    cache: &'a Cache<K, V, E>,
    ticket: Ticket,
    outcome: Arc<Outcome<V, E>>,
    place: Option<Place>,
    /// Its own, since the leader may no longer be polled.
    timer: Timer,
    has_taken_over: bool,
}

enum Seen {
    Ended,
    Loading { deadline: Tick },
    TookOver { deadline: Tick },
}

impl<'a, K, V, E> Waiter<'a, K, V, E> {
    pub(crate) fn new(
        cache: &'a Cache<K, V, E>,
        ticket: Ticket,
        outcome: Arc<Outcome<V, E>>,
    ) -> Self {
        Self { cache, ticket, outcome, place: None, timer: Timer::default(), has_taken_over: false }
    }

    fn look(&mut self, waker: &Waker) -> Seen {
        let mut wakeups = Wakeups::default();
        let mut shard = self.cache.lock(self.ticket.hash);
        let Some(flight) = shard.read().1.flights.get(self.ticket) else { return Seen::Ended };
        // Whoever looks first takes over, so a successor that is slow to run holds up no newcomer.
        if !flight.is_led {
            flight.deadline = self.cache.clock.after(self.cache.options.timeout);
            leave(flight, self.place.take(), &mut wakeups);
            (flight.is_led, self.has_taken_over) = (true, true);
            return Seen::TookOver { deadline: flight.deadline };
        }
        let line = &mut flight.waiters.as_mut().expect("we have joined").line;
        if let Some(called) =
            self.place.take_if(|own| line.poll(own, waker, &mut wakeups).is_ready())
        {
            line.leave(called, &mut wakeups);
        }
        self.place.get_or_insert_with(|| line.join((), waker));
        Seen::Loading { deadline: flight.deadline }
    }
}

impl<K: Eq, V: Clone, E> Future for Waiter<'_, K, V, E> {
    type Output = ControlFlow<Result<V, Error<E>>, Tick>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            if let Some(outcome) = self.outcome.get() {
                return Poll::Ready(ControlFlow::Break(outcome.clone()));
            }
            match self.look(cx.waker()) {
                Seen::Ended => assert!(self.outcome.get().is_some(), "a flight ended unanswered"),
                Seen::TookOver { deadline } => return Poll::Ready(ControlFlow::Continue(deadline)),
                Seen::Loading { deadline } => {
                    turn::end();
                    ready!(self.cache.clock.poll_until(&mut self.timer, deadline, cx));
                    self.cache.time_out_if_overdue(self.ticket);
                }
            }
        }
    }
}

impl<K, V, E> Drop for Waiter<'_, K, V, E> {
    fn drop(&mut self) {
        if !self.has_taken_over && self.outcome.get().is_none() {
            let place = self.place.take();
            self.cache.desert(self.ticket, |flight, wakeups| leave(flight, place, wakeups));
        }
    }
}

fn leave<K, V, E>(flight: &mut Flight<K, V, E>, place: Option<Place>, wakeups: &mut Wakeups) {
    let waiters = flight.waiters.as_mut().expect("we have joined");
    waiters.count -= 1;
    if let Some(place) = place {
        waiters.line.leave(place, wakeups);
    }
}
