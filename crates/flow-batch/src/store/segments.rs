use std::collections::VecDeque;
use std::time::Instant;

use flow_core::internal::buffer::{self, Inlet, Owner, Pushed, Sealed, Wants};

use super::{NextBatch, Store, Taken, TakenFrom};
use crate::callbacks::{Fault, Value};
use crate::options::Options;
use crate::outcome::Outcomes;
use crate::state::{Load, Room};

const SMALLEST_SEGMENT: usize = 8;
/// Bounds what is allocated ahead of need when batches are huge.
const LARGEST_SEGMENT: usize = 1 << 16;
/// The default mark is ten batches.
const GROUPS_KEPT_WHEN_IDLE: usize = 16;

/// Plain items, in core's lock-free buffer.
///
/// Batches are cut at admission: a segment never spans two, so the first item of each comes
/// through the lock and reads the clock. A segment is as large as the last batch was, so under
/// steady load a batch is one segment, whose storage the sink gets without a copy.
pub(crate) struct Segments<T, R, E> {
    buffer: Owner<T, Outcomes<R, E>>,
    /// The batches to come. The open segment, if any, belongs to the last.
    groups: VecDeque<Group<T, R, E>>,
    sealed_rows: u64,
    max_batch: u64,
    expected_batch: usize,
}

struct Group<T, R, E> {
    first_row: u64,
    since: Instant,
    segments: Vec<Sealed<T, Outcomes<R, E>>>,
}

impl<T, R, E> Segments<T, R, E> {
    pub(crate) fn new(options: &Options) -> (Inlet<T, Outcomes<R, E>>, Self) {
        let (inlet, buffer) = buffer::buffer();
        let max_batch = options.max_buffer.min(options.high_water_mark()) as u64;
        (
            inlet,
            Self { buffer, groups: VecDeque::new(), sealed_rows: 0, max_batch, expected_batch: 0 },
        )
    }

    /// Admits an item that found the lease used up. There must be room for it.
    pub(crate) fn push(
        &mut self,
        item: &mut Option<T>,
        wants: impl Fn() -> Wants,
        room: &mut Room,
        now: impl FnOnce() -> Instant,
    ) -> Pushed<Outcomes<R, E>> {
        let pushed = self.buffer.push_extra(item, wants()).or_else(|| {
            self.open_segment(room, now);
            self.buffer.push_extra(item, wants())
        });
        room.take(Load::rows(1));
        pushed.expect("a new segment has a slot")
    }

    fn open_segment(&mut self, room: &mut Room, now: impl FnOnce() -> Instant) {
        self.seal(room);
        let filled = self.groups.back().map(|group| self.sealed_rows - group.first_row);
        self.expected_batch = self.expected_batch.max(filled.unwrap_or(0) as usize);
        let filled = filled.filter(|&filled| filled < self.max_batch).unwrap_or_else(|| {
            let group = Group { first_row: self.sealed_rows, since: now(), segments: Vec::new() };
            self.groups.push_back(group);
            0
        });
        let slots = self.expected_batch.clamp(SMALLEST_SEGMENT, LARGEST_SEGMENT);
        let slots = slots.next_power_of_two().min((self.max_batch - filled) as usize);
        self.buffer.open(slots, Outcomes::new(slots));
    }

    fn seal(&mut self, room: &mut Room) {
        if let Some((segment, unused)) = self.buffer.seal() {
            room.release(Load::rows(unused));
            self.sealed_rows += segment.claimed() as u64;
            self.groups.back_mut().expect("an open segment has a group").segments.push(segment);
        }
    }
}

impl<T: Value, R: Value, E: Fault> Store for Segments<T, R, E> {
    type Item = T;
    type Output = R;
    type Fault = E;

    #[inline]
    fn admitted(&self) -> u64 {
        self.sealed_rows + self.buffer.claimed() as u64
    }

    fn oldest(&self) -> Option<Instant> {
        self.groups.front().map(|group| group.since)
    }

    fn next_batch(&self) -> Option<NextBatch> {
        let (first, last) = (self.groups.front()?, self.groups.back()?);
        let last_is_full = self.admitted() - last.first_row >= self.max_batch;
        let full_batches = self.groups.len() - 1 + usize::from(last_is_full);
        Some(NextBatch { first_row: first.first_row, since: first.since, full_batches })
    }

    fn take(&mut self, room: &mut Room) -> Option<(Instant, TakenFrom<Self>)> {
        if self.groups.len() == 1 {
            self.seal(room);
        }
        let Group { first_row, since, segments } = self.groups.pop_front()?;
        let taken = Taken::Segments { first_row, segments };
        // It shrinks slowly, so that one small batch does not cost the next large one a copy.
        self.expected_batch = taken.len().max(self.expected_batch / 2);
        Some((since, taken))
    }

    fn lease(&mut self, room: &mut Room) {
        room.take(Load::rows(self.buffer.allow(room.free().rows)));
    }

    fn stop(&mut self, room: &mut Room) {
        self.seal(room);
    }

    fn trim(&mut self) {
        self.groups.shrink_to(GROUPS_KEPT_WHEN_IDLE);
    }
}
