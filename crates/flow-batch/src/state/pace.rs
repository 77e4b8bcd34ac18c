use std::time::{Duration, Instant};

/// Items between two yields of a producer that never has to wait. At a few nanoseconds an item,
/// fewer would make the yields the larger cost.
const ITEMS_A_TURN: u64 = 256;
/// A slow producer yields sooner, or it would hold back a batch that is due by age.
const TIME_A_TURN: Duration = Duration::from_millis(1);
/// Shorter runs are never worth a reading of the clock.
const FIRST_CHECK: u64 = 8;

/// Makes a loop over `enqueue` yield, so that on one thread the flushes get their turns.
pub(crate) struct Pace {
    offers_at_start: u64,
    /// No checkpoint comes before this many offers.
    next_check: u64,
    /// `None` until the first check after a rest.
    started: Option<Instant>,
}

impl Pace {
    pub(crate) fn new() -> Self {
        Self::starting(0, None)
    }

    fn starting(offers: u64, started: Option<Instant>) -> Self {
        Self { offers_at_start: offers, next_check: offers + FIRST_CHECK, started }
    }

    /// Whether the `nth` item of a run should look at the clock. The gaps double, so a steady
    /// producer is noticed within twice the time, at a cost that vanishes for a fast one.
    #[inline]
    pub(crate) fn is_checkpoint(nth: u64) -> bool {
        nth.is_multiple_of(FIRST_CHECK)
            && (nth.is_power_of_two() || nth.is_multiple_of(ITEMS_A_TURN))
    }

    #[inline]
    pub(crate) fn is_at_checkpoint(&self, offers: u64) -> bool {
        offers >= self.next_check
    }

    /// Whether producers should yield now.
    pub(crate) fn ends_turn(&mut self, offers: u64, now: Instant) -> bool {
        let started = *self.started.get_or_insert(now);
        let nth = offers - self.offers_at_start;
        let ends = nth >= ITEMS_A_TURN || now >= started + TIME_A_TURN;
        if ends {
            *self = Self::starting(offers, Some(now));
        } else {
            self.next_check = self.offers_at_start + (nth + 1).next_power_of_two().max(FIRST_CHECK);
        }
        ends
    }

    /// The batcher has drained, so a new burst starts with a whole turn.
    pub(crate) fn restart(&mut self, offers: u64) {
        *self = Self::starting(offers, None);
    }
}
