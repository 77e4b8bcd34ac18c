use flow_core::internal::buffer::Counterfoils;
use flow_core::internal::{Id, Wakeups};

use super::part::Places;
use crate::outcome::{Outcome, Outcomes, SharedOutcome};
use crate::state::Load;
use crate::store::{Stub, Taken};

/// What a flight owes its rows' receipts and the room, apart from the items themselves.
pub(super) enum Claims<R, E> {
    Segments { first_row: u64, segments: Vec<Counterfoils<Outcomes<R, E>>> },
    Rows { lane: Id, stubs: Vec<Stub<R, E>> },
}

impl<R, E> Claims<R, E> {
    /// Separates the items from the rest.
    pub(super) fn split_off<T>(taken: Taken<T, R, E>) -> (Vec<T>, Self) {
        let rows = taken.len();
        match taken {
            Taken::Segments { first_row, segments } => {
                let mut items = Vec::new();
                let open = |(mut more, counterfoils): (Vec<T>, _)| {
                    if more.len() == rows {
                        items = more;
                    } else {
                        items.reserve_exact(rows - items.len());
                        items.append(&mut more);
                    }
                    counterfoils
                };
                let segments = segments.into_iter().map(|sealed| sealed.open()).map(open).collect();
                (items, Self::Segments { first_row, segments })
            }
            Taken::Rows { lane, items, stubs, discard_keys } => {
                discard_keys();
                (items, Self::Rows { lane, stubs })
            }
        }
    }

    pub(super) fn load(&self, places: &Places) -> Load {
        let weight = match self {
            Self::Segments { .. } => 0,
            Self::Rows { stubs, .. } => places.iter().map(|place| stubs[place].weight).sum(),
        };
        Load { rows: places.len(), weight }
    }

    /// How many of the flight's places hold rows below this number.
    pub(super) fn places_before(&self, row: u64) -> usize {
        match self {
            Self::Segments { first_row, .. } => {
                usize::try_from(row.saturating_sub(*first_row)).unwrap_or(usize::MAX)
            }
            Self::Rows { stubs, .. } => stubs.partition_point(|stub| stub.number < row),
        }
    }

    /// Shows `outcome` to the receipts of `places`.
    pub(super) fn publish(&self, places: &Places, outcome: &SharedOutcome<R, E>) {
        let share = || Outcome::Shared(outcome.clone());
        match (self, places) {
            (Self::Segments { segments, .. }, Places::All(_)) => {
                awaited(segments).for_each(|segment| segment.payload().set_all(share()));
            }
            _ => places.iter().for_each(|place| self.publish_one(place, share)),
        }
    }

    /// Calls `outcome` only if the row has had a receipt.
    pub(super) fn publish_one(&self, place: usize, outcome: impl FnOnce() -> Outcome<R, E>) {
        match self {
            Self::Segments { segments, .. } => {
                let (segment, index) = locate(segments, place);
                if segment.has_ticket(index) {
                    segment.payload().set(index, outcome());
                }
            }
            Self::Rows { stubs, .. } => {
                if let Some(seat) = &stubs[place].seat {
                    seat.set(outcome());
                }
            }
        }
    }

    /// Wakes the receipts of `places`, whose outcomes are published.
    pub(super) fn wake(&self, places: &Places) {
        match (self, places) {
            (Self::Segments { segments, .. }, Places::All(_)) => {
                for segment in awaited(segments) {
                    (0..segment.slots()).for_each(|index| segment.release(index));
                }
            }
            (Self::Segments { segments, .. }, Places::Some(places)) => {
                for (segment, index) in places.iter().map(|&place| locate(segments, place)) {
                    segment.release(index);
                }
            }
            (Self::Rows { stubs, .. }, _) => {
                let seats = || places.iter().filter_map(|place| stubs[place].seat.as_ref());
                let mut wakeups = Wakeups::default();
                wakeups.reserve(seats().count());
                seats().for_each(|seat| seat.release(&mut wakeups));
            }
        }
    }
}

fn awaited<P>(segments: &[Counterfoils<P>]) -> impl Iterator<Item = &Counterfoils<P>> {
    segments.iter().filter(|segment| segment.tickets() > 0)
}

fn locate<P>(segments: &[Counterfoils<P>], mut place: usize) -> (&Counterfoils<P>, usize) {
    for segment in segments {
        if place < segment.slots() {
            return (segment, place);
        }
        place -= segment.slots();
    }
    unreachable!("a place is within its flight")
}
