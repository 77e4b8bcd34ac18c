//! Everything happens at a few even milliseconds, so that ties are common, and is sampled at odd.

use std::collections::BTreeSet;

use flow_testkit::Flavor;
use proptest::collection::{btree_set, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::{End, Entry, Fault, Step};

#[derive(Clone, Debug)]
pub struct Scenario {
    pub flavor: Flavor,
    pub limit: usize,
    pub timeout: Option<u64>,
    pub retries: u32,
    pub delay: u64,
    pub cancelled_at: Option<u64>,
    pub jobs: Vec<Job>,
    pub sampled_at: BTreeSet<u64>,
}

/// One caller's use of one entry point.
#[derive(Clone, Debug)]
pub struct Job {
    pub entry: Entry,
    pub arrives: u64,
    pub gives_up: u64,
    /// Each task's attempts. The last one repeats.
    pub tasks: Vec<Vec<Step>>,
}

impl Job {
    pub fn step(&self, index: usize, attempt: usize) -> Step {
        let steps = &self.tasks[index];
        steps[attempt.min(steps.len()) - 1]
    }
}

fn even(most: u64) -> impl Strategy<Value = u64> {
    (0..=most / 2).prop_map(|half| half * 2)
}

fn step() -> impl Strategy<Value = Step> {
    let end = (0..40, even(6)).prop_map(|(choice, delay)| match choice {
        0..28 => End::Succeed,
        28..35 => End::Fail(Fault::Passing),
        35..38 => End::Fail(Fault::RetryAfter(delay)),
        38 => End::Fail(Fault::Fatal),
        _ => End::Panic,
    });
    (0..3u32, even(10), end).prop_map(|(yields, takes, end)| Step { yields, takes, end })
}

fn job() -> impl Strategy<Value = Job> {
    let tasks = vec(vec(step(), 1..=3), 1..=7);
    let parts = (select(&Entry::ALL[..]), even(16), option::weighted(0.25, even(24)), tasks);
    parts.prop_map(|(entry, arrives, patience, mut tasks)| {
        tasks.truncate(if entry.is_call() { 1 } else { usize::MAX });
        Job { entry, arrives, gives_up: arrives + patience.unwrap_or(100_000), tasks }
    })
}

prop_compose! {
    pub fn scenario()(
        flavor in select(&[Flavor::Custom, Flavor::Tokio, Flavor::Smol][..]),
        limit in 1..=4usize,
        timeout in option::of(even(8).prop_map(|time| time + 2)),
        retries in 0..=3u32,
        delay in even(4),
        cancelled_at in option::weighted(0.2, even(40)),
        jobs in vec(job(), 1..=5),
        sampled_at in btree_set(even(50).prop_map(|time| time + 1), 0..6),
    ) -> Scenario {
        Scenario { flavor, limit, timeout, retries, delay, cancelled_at, jobs, sampled_at }
    }
}
