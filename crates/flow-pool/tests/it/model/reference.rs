//! The promises, as arithmetic on times.
//!
//! The order of events within one instant is the executor's choice, so the model takes each task's
//! start from the record. It derives all that follows from the start, and then checks that the
//! starts themselves kept the limit, wasted no slot and were fair.

use flow_pool::Error;
use flow_testkit::ms;

use super::scenario::{Job, Scenario};
use crate::support::{End, Entry, Fault, Outcome};

#[derive(Debug, PartialEq)]
pub enum Ending {
    Returned(Outcome),
    Panicked,
    Dropped,
}

/// What became of one job.
#[derive(Debug)]
pub struct Record {
    pub ending: Ending,
    pub ended_at: u64,
    pub begun: Vec<(usize, u64)>,
    pub pulled: usize,
}

/// What a task does if nothing interrupts it.
struct Life {
    attempts: Vec<(u64, u64)>,
    end: u64,
    /// `None` if it succeeds.
    failure: Option<Ending>,
}

/// When a job was there, and when each of its tasks held a slot.
struct Stay<'a> {
    job: &'a Job,
    ended_at: u64,
    slots: Vec<(u64, u64)>,
}

pub fn judge(scenario: &Scenario, records: &[Record], samples: &[(u64, usize)]) {
    let jobs = scenario.jobs.iter().zip(records);
    let stays: Vec<_> = jobs.map(|(job, record)| judge_job(scenario, job, record)).collect();
    let held = |time| stays.iter().map(|stay| stay.held(time)).sum::<usize>();
    for &(time, running) in samples {
        assert_eq!(running, held(time), "`running` at {time}");
    }
    for time in 0..stays.iter().map(|stay| stay.ended_at).max().unwrap_or(0) {
        assert!(held(time) <= scenario.limit, "over the limit at {time}");
        if stays.iter().any(|stay| stay.wants_a_slot(time)) {
            assert_eq!(held(time), scenario.limit, "a slot stood empty at {time}");
        }
    }
    // A stream goes to the back of the queue each time that it yields.
    for earlier in stays.iter().filter(|stay| stay.job.entry != Entry::Stream) {
        for (joined, left) in earlier.waits(scenario.limit) {
            for (other_joined, other_left) in stays.iter().flat_map(|s| s.served(scenario.limit)) {
                assert!(joined >= other_joined || left <= other_left, "passed at {other_left}");
            }
        }
    }
}

fn life(scenario: &Scenario, job: &Job, index: usize, start: u64) -> Life {
    let can_repeat = !matches!(job.entry, Entry::RunOnce | Entry::CallOnce);
    let (mut begins, mut spans) = (start, Vec::new());
    loop {
        let attempts = spans.len() as u32 + 1;
        let step = job.step(index, attempts as usize);
        let timeout = scenario.timeout.filter(|&timeout| step.takes > timeout);
        let end = begins + timeout.unwrap_or(step.takes);
        spans.push((begins, end));
        let (error, delay) = match (timeout, step.end) {
            (Some(after), _) => {
                (Error::TimedOut { index, attempts, after: ms(after) }, Some(scenario.delay))
            }
            (None, End::Succeed) => return Life { attempts: spans, end, failure: None },
            (None, End::Panic) => {
                return Life { attempts: spans, end, failure: Some(Ending::Panicked) };
            }
            (None, End::Fail(error)) => {
                let delay = match error {
                    Fault::Passing => Some(scenario.delay),
                    Fault::RetryAfter(delay) => Some(delay),
                    Fault::Fatal => None,
                };
                (Error::Failed { index, attempts, error }, delay)
            }
        };
        match delay.filter(|_| can_repeat && attempts <= scenario.retries) {
            Some(delay) => begins = end + delay,
            None => {
                return Life { attempts: spans, end, failure: Some(Ending::Returned(Err(error))) };
            }
        }
    }
}

fn judge_job<'a>(scenario: &Scenario, job: &'a Job, record: &Record) -> Stay<'a> {
    let ended_at = record.ended_at;
    let (mut lives, mut begun) = (Vec::new(), record.begun.clone());
    if job.entry == Entry::Spawned {
        // Tasks that are handed over in one instant begin in the order of the executor's choice.
        begun.sort_by_key(|&(index, time)| (time, index));
    }
    for (index, time) in begun {
        assert!(index <= lives.len(), "task {index} started out of order");
        assert!((job.arrives..=ended_at).contains(&time), "task {index} began at {time}");
        if index == lives.len() {
            lives.push(life(scenario, job, index, time));
        }
    }
    // A spawned task may be handed over and then stopped before its thread starts it.
    let unstarted = if job.entry == Entry::Spawned { scenario.limit } else { 1 };
    assert!(record.pulled <= lives.len() + unstarted, "the input was read ahead");

    let mut slots = Vec::new();
    for (index, life) in lives.iter().enumerate() {
        let begun: Vec<_> = record.begun.iter().filter(|b| b.0 == index).map(|b| b.1).collect();
        let due: Vec<_> = life.attempts.iter().map(|span| span.0).collect();
        assert!(due.starts_with(&begun), "task {index} began at {begun:?}, not {due:?}");
        assert!(due.get(begun.len()).is_none_or(|&next| next >= ended_at), "a retry is missing");
        let let_go = match job.entry {
            Entry::Spawned => ended_at.max(life.attempts[begun.len() - 1].1),
            _ => ended_at,
        };
        slots.push((begun[0], life.end.min(let_go)));
    }

    let endings = possible_endings(scenario, job, lives);
    let first = endings.iter().map(|(time, _)| *time).min();
    assert_eq!(Some(ended_at), first, "{record:?}");
    let is_allowed = |(time, ending): &(u64, Ending)| *time == ended_at && *ending == record.ending;
    assert!(endings.iter().any(is_allowed), "{record:?} is none of {endings:?}");
    Stay { job, ended_at, slots }
}

/// Each way in which the job could end, and when. The earliest must be what happened.
fn possible_endings(scenario: &Scenario, job: &Job, lives: Vec<Life>) -> Vec<(u64, Ending)> {
    let mut endings = vec![(job.gives_up, Ending::Dropped)];
    let cancelled_at = scenario.cancelled_at.map(|time| time.max(job.arrives));
    endings.extend(cancelled_at.map(|time| (time, Ending::Returned(Err(Error::Cancelled)))));
    let all_done_at = lives.iter().map(|life| life.end).max();
    let all_done_at = all_done_at.filter(|_| lives.len() == job.tasks.len());
    if lives.iter().all(|life| life.failure.is_none()) {
        let values = Ending::Returned(Ok((0..lives.len()).collect()));
        endings.extend(all_done_at.map(|time| (time, values)));
    }
    for life in lives {
        match life.failure {
            // The test reads a stream to its end, and reports an error only then.
            Some(Ending::Returned(error)) if job.entry == Entry::Stream => {
                let times = all_done_at.into_iter().chain(cancelled_at);
                endings.extend(times.map(|time| (time, Ending::Returned(error.clone()))));
            }
            failure => endings.extend(failure.map(|failure| (life.end, failure))),
        }
    }
    endings
}

impl Stay<'_> {
    fn held(&self, time: u64) -> usize {
        self.slots.iter().filter(|(from, to)| (*from..*to).contains(&time)).count()
    }

    fn wants_a_slot(&self, time: u64) -> bool {
        let started = self.slots.iter().filter(|(from, _)| *from <= time).count();
        (self.job.arrives..self.ended_at).contains(&time) && started < self.job.tasks.len()
    }

    /// When each task joined the queue and when it left, with a slot or without. A job that holds
    /// every slot does not queue.
    fn waits(&self, limit: usize) -> impl Iterator<Item = (u64, u64)> {
        let starts = || self.slots.iter().map(|(from, _)| *from);
        let turns = [self.job.arrives].into_iter().chain(starts());
        let waits = turns.zip(starts().chain([self.ended_at])).take(self.job.tasks.len());
        waits.map(move |(turn, left)| {
            ((turn..left).find(|&time| self.held(time) < limit).unwrap_or(left), left)
        })
    }

    fn served(&self, limit: usize) -> impl Iterator<Item = (u64, u64)> {
        self.waits(limit).take(self.slots.len())
    }
}
