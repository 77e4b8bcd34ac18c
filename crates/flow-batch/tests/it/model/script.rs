//! The random part: a batcher's options, and what happens to it.

use flow_batch::Overflow;
use flow_testkit::Flavor;
use proptest::prelude::*;
use proptest::sample::select;

const UNLIMITED: usize = usize::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coalescing {
    Off,
    Replace,
    Merge,
}

/// Times are in milliseconds, and `None` is never.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub flavor: Flavor,
    pub coalescing: Coalescing,
    pub overflow: Overflow,
    pub age: Option<u64>,
    pub batch: usize,
    pub flushes: usize,
    pub mark: usize,
    /// The caps of a batch and of all that is held.
    pub weights: Option<(usize, usize)>,
    pub retries: u32,
    pub retry_delay: u64,
    pub timeout: Option<u64>,
    pub idempotent: bool,
    pub each: bool,
    pub splits: bool,
    pub sink_keeps_batches: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Offer {
    pub key: u8,
    pub weight: usize,
    pub breaks_merge: bool,
    pub waits: bool,
    pub wants_receipt: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Transient,
    Permanent,
    BadRow,
}

#[derive(Clone, Debug)]
pub enum Answer {
    /// The faults of the rows, repeated as needed. Only `builder_each` has any.
    Rows(Vec<Option<Fault>>),
    Fail(Fault),
    Panic,
}

/// An index picks among whatever exists at the time.
#[derive(Clone, Debug)]
pub enum Action {
    Offer(Offer),
    Answer(usize, Answer),
    Advance(u64),
    Flush,
    Close(Option<u64>),
    DropProducer(usize),
    DropReceipt(usize),
    DropBarrier(usize),
    StopRuntime,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub action: Action,
    /// Whether the batcher's tasks get a turn before the next step.
    pub runs_tasks: bool,
    /// Whether woken producers do.
    pub runs_producers: bool,
}

pub fn options() -> impl Strategy<Value = Options> {
    use {Coalescing::*, Overflow::*};

    let kinds = (
        select(&[Flavor::Custom, Flavor::Smol, Flavor::Tokio]),
        select(&[Off, Off, Replace, Merge]),
        select(&[Wait, Wait, DropOldest, DropNewest]),
    );
    let limits = (
        select(&[Some(0), Some(1), Some(3), None]),
        select(&[1, 2, 3, 5, 11, UNLIMITED]),
        select(&[1, 2, 3, UNLIMITED]),
        select(&[1, 2, 4, 7, 12, UNLIMITED]),
        prop::option::weighted(0.35, (select(&[5, 9, UNLIMITED]), select(&[5, 14, UNLIMITED]))),
    );
    let failures = (0..3u32, select(&[0, 2]), select(&[None, None, Some(3)]), any::<[bool; 4]>());
    (kinds, limits, failures).prop_map(|(kinds, limits, failures)| {
        let (flavor, coalescing, overflow) = kinds;
        let (age, batch, flushes, mark, weights) = limits;
        let (retries, retry_delay, timeout, switches) = failures;
        let [idempotent, each, splits, sink_keeps_batches] = switches;
        Options {
            flavor,
            coalescing,
            overflow,
            age,
            batch,
            flushes,
            mark,
            weights,
            retries,
            retry_delay,
            timeout,
            idempotent,
            each,
            splits,
            sink_keeps_batches,
        }
    })
}

pub fn steps() -> impl Strategy<Value = Vec<Step>> {
    let offer = (0..6u8, 0..7usize, prop::bool::weighted(0.05), any::<(bool, bool)>()).prop_map(
        |(key, weight, breaks_merge, (waits, wants_receipt))| {
            Action::Offer(Offer { key, weight, breaks_merge, waits, wants_receipt })
        },
    );
    let fault = || select(&[Fault::Transient, Fault::Transient, Fault::Permanent, Fault::BadRow]);
    let rows = prop::collection::vec(prop::option::weighted(0.4, fault()), 1..4);
    let answer = prop_oneof![
        8 => rows.prop_map(Answer::Rows),
        4 => fault().prop_map(Answer::Fail),
        2 => Just(Answer::Fail(Fault::BadRow)),
        1 => Just(Answer::Panic),
    ];
    let action = prop_oneof![
        200 => offer,
        90 => (0..4usize, answer).prop_map(|(call, answer)| Action::Answer(call, answer)),
        30 => (1..4u64).prop_map(Action::Advance),
        16 => Just(Action::Flush),
        4 => select(&[None, Some(0), Some(2), Some(5)]).prop_map(Action::Close),
        12 => (0..3usize).prop_map(Action::DropProducer),
        6 => (0..9usize).prop_map(Action::DropReceipt),
        3 => (0..3usize).prop_map(Action::DropBarrier),
        1 => Just(Action::StopRuntime),
    ];
    let step = (action, any::<bool>(), prop::bool::weighted(0.7));
    let step = step.prop_map(|(action, runs_tasks, runs_producers)| Step {
        action,
        runs_tasks,
        runs_producers,
    });
    prop::collection::vec(step, 0..70)
}
