//! Random scripts, run on the batcher and on a reference model side by side.
//!
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` give a longer or another run.

mod combinations;
mod reference;
mod script;
mod subject;

use std::sync::Arc;

use flow_batch::{Error, Metrics, Receipt, Rejected, Unwritten};
use flow_testkit::{Census, Counted, Env, ms};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use self::reference::{Admission, Reference};
use self::script::{Action, Answer, Fault, Offer, Options, Step};
use self::subject::{Item, Subject, Wires, duration, uncounted};
use crate::support::Polled;

type Admitted = Result<Option<Receipt<Counted<usize>, Counted<Fault>>>, Rejected<Item>>;
type Settled = Result<Counted<usize>, Error<Counted<Fault>>>;
type Flushed = Result<(), Unwritten>;

struct Run<'a> {
    env: &'a Env,
    options: Options,
    batcher: &'a Subject,
    wires: &'a Wires,
    values: &'a Census,
    reference: Reference,
    numbers: std::ops::RangeFrom<usize>,
    /// In the order of the reference's line.
    producers: Vec<(usize, Offer, Polled<'a, Admitted>)>,
    receipts: Vec<(Option<usize>, Polled<'a, Settled>)>,
    barriers: Vec<(Vec<usize>, Polled<'a, Flushed>)>,
}

impl Run<'_> {
    async fn step(&mut self, Step { action, runs_tasks, runs_producers }: Step) {
        let batcher = self.batcher;
        match action {
            Action::Offer(offer) => self.offer(offer),
            Action::Answer(call, answer) => self.answer(call, answer).await,
            Action::Advance(milliseconds) => self.advance(milliseconds).await,
            Action::Flush => {
                self.reference.flush();
                self.barriers.push((self.reference.pending(), Polled::new(batcher.flush())));
            }
            Action::Close(within) => {
                self.reference.close(within);
                let close = Polled::new(batcher.close_timeout(duration(within)));
                self.barriers.push((self.reference.closed_on.clone().unwrap(), close));
            }
            Action::DropProducer(index) if index < self.producers.len() => {
                self.producers.remove(index).2.cancel();
                self.reference.line.remove(index);
                self.reference.serve();
            }
            Action::DropReceipt(index) if index < self.receipts.len() => {
                self.receipts.remove(index).1.cancel();
            }
            Action::DropBarrier(index) if index < self.barriers.len() => {
                self.barriers.remove(index).1.cancel();
            }
            Action::StopRuntime => {
                self.reference.close(Some(0));
                self.env.stop_runtime().await;
                self.run_tasks().await;
            }
            Action::DropProducer(_) | Action::DropReceipt(_) | Action::DropBarrier(_) => {}
        }
        self.check();
        if runs_producers {
            self.run_producers();
        }
        if runs_tasks {
            self.run_tasks().await;
        }
        self.check();
    }

    fn offer(&mut self, offer: Offer) {
        let (batcher, number) = (self.batcher, self.numbers.next().unwrap());
        let item = Item { contents: self.values.count(vec![number]), offer };
        let mut producer = Polled::new(async move {
            match (offer.waits, offer.wants_receipt) {
                (true, true) => batcher.submit(item).await.map(Some),
                (true, false) => batcher.enqueue(item).await.map(|()| None),
                (false, true) => batcher.try_submit(item).map(Some),
                (false, false) => batcher.try_enqueue(item).map(|()| None),
            }
        });
        let expected = self.reference.offer(number, offer, false);
        match producer.output() {
            Some(answer) => {
                assert!(expected != Admission::Full || !offer.waits, "it should have waited");
                self.admitted(number, answer, expected);
            }
            None => {
                assert_eq!(expected, Admission::Full);
                self.producers.push((number, offer, producer));
                self.reference.serve();
            }
        }
    }

    fn admitted(&mut self, number: usize, answer: Admitted, expected: Admission) {
        match (answer, expected) {
            (Ok(receipt), Admission::Accepted(row)) => {
                self.receipts.extend(receipt.map(|receipt| (row, Polled::new(receipt))));
            }
            (Ok(_), expected) => panic!("admitted, but expected {expected:?}"),
            (Err(rejected), expected) => {
                let reasons = [rejected.is_full(), rejected.is_closed(), rejected.is_too_heavy()];
                let refusals = [Admission::Full, Admission::Closed, Admission::TooHeavy];
                assert_eq!(reasons, refusals.map(|it| it == expected), "expected {expected:?}");
                assert_eq!(*rejected.into_inner().contents, [number]);
            }
        }
        assert_eq!(self.wires.events.take(), std::mem::take(&mut self.reference.evictions));
        self.reference.serve();
    }

    /// Exactly those at the front of the line for whom there is room must have been woken.
    fn run_producers(&mut self) {
        let is_closed = self.reference.closed_on.is_some();
        while self.reference.line.first().is_some_and(|first| first.is_served || is_closed) {
            let (number, offer, mut producer) = self.producers.remove(0);
            self.reference.line.remove(0);
            let expected = self.reference.offer(number, offer, true);
            self.admitted(number, producer.output().expect("a producer is stuck"), expected);
        }
        for (_, _, producer) in &mut self.producers {
            assert!(producer.output().is_none(), "a producer went out of turn");
        }
    }

    async fn answer(&mut self, call: usize, answer: Answer) {
        self.run_tasks().await;
        let calls = self.reference.calls();
        let Some(&(id, rows)) = calls.get(call % calls.len().max(1)) else { return };
        let (first, each) = (self.numbers.next().unwrap() * 100, self.options.each);
        let (values, failed) = (self.values, |fault| Error::Failed(Arc::new(fault)));
        let (reply, expected) = match answer {
            Answer::Panic => (None, Err(Error::Panicked)),
            Answer::Fail(fault) => (Some(Err(values.count(fault))), Err(failed(fault))),
            Answer::Rows(faults) => {
                let results = (0..rows).map(|row| match each {
                    true => faults[row % faults.len()].map_or(Ok(first + row), Err),
                    false => Ok(first),
                });
                let count =
                    |row: Result<_, _>| row.map(|r| values.count(r)).map_err(|e| values.count(e));
                let reply = results.clone().map(count).collect();
                (Some(Ok(reply)), Ok(results.map(|row| row.map_err(failed)).collect()))
            }
        };
        self.wires.reply(id, reply);
        self.reference.answered(id, expected);
        self.run_tasks().await;
    }

    async fn advance(&mut self, milliseconds: u64) {
        self.run_tasks().await;
        for _ in 0..milliseconds {
            self.env.sleep(ms(1)).await;
            self.reference.tick();
            self.run_tasks().await;
        }
    }

    async fn run_tasks(&mut self) {
        self.env.settle().await;
        self.wires.events.take().into_iter().for_each(|event| self.reference.follow(event));
        self.reference.assert_at_rest();
    }

    /// Receipts and barriers resolve when their rows have ended: no sooner, and no later.
    fn check(&mut self) {
        let reference = &self.reference;
        self.barriers.retain_mut(|(rows, barrier)| {
            let outcomes: Option<Vec<_>> = rows.iter().map(|&row| reference.outcome(row)).collect();
            let expected = outcomes.map(|all| all.iter().filter(|it| it.is_err()).count() as u64);
            let unwritten =
                barrier.output().map(|answer| answer.map_or_else(|it| it.count(), |()| 0));
            assert_eq!(unwritten, expected);
            unwritten.is_none()
        });
        self.receipts.retain_mut(|(row, receipt)| {
            let outcome = receipt.output().map(|it| it.map(|r| *r).map_err(|e| uncounted(&e)));
            assert_eq!(
                outcome,
                row.map_or(Some(Err(Error::Dropped)), |row| reference.outcome(row))
            );
            outcome.is_none()
        });
        reference.assert_matches(self.batcher.metrics(), self.batcher.health());
    }

    async fn drain(mut self) {
        let step = |action| Step { action, runs_tasks: true, runs_producers: true };
        self.step(step(Action::Close(None))).await;
        while !self.reference.pending().is_empty() {
            let action = match self.reference.calls().is_empty() {
                true => Action::Advance(1),
                false => Action::Answer(0, Answer::Rows(vec![None])),
            };
            self.step(step(action)).await;
        }
        assert!(self.producers.is_empty() && self.receipts.is_empty() && self.barriers.is_empty());
    }
}

async fn run(env: Env, options: Options, steps: Vec<Step>) -> Metrics {
    let (wires, values) = (Wires::default(), Census::new());
    let batcher = wires.build(&env, options);
    let mut run = Run {
        env: &env,
        options,
        batcher: &batcher,
        wires: &wires,
        values: &values,
        reference: Reference::new(options),
        numbers: 0..,
        producers: Vec::new(),
        receipts: Vec::new(),
        barriers: Vec::new(),
    };
    for step in steps {
        run.step(step).await;
    }
    run.drain().await;
    let metrics = batcher.metrics();
    drop((batcher, wires.kept.take()));
    assert_eq!((values.alive(), env.tasks(), env.timers()), (0, 0, 0));
    metrics
}

#[test]
fn the_batcher_agrees_with_the_reference_model() {
    let mut config = Config { failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = 1000;
    }
    let scripts = (script::options(), script::steps());
    let verdict = TestRunner::new(config).run(&scripts, |(options, steps)| {
        options.flavor.run(|env| run(env, options, steps));
        Ok(())
    });
    verdict.unwrap_or_else(|failure| panic!("{failure}"));
}
