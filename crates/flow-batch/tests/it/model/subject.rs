//! The real batcher, wired to report everything and to wait for its answers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flow_batch::{Batch, BatchId, Batcher, Error, Retry};
use flow_testkit::{Counted, Env, Log, expected_panic, ms};
use smol::channel::{self, Sender};

use super::reference::{Contents, Event};
use super::script::{Coalescing, Fault, Offer, Options};

pub struct Item {
    pub contents: Counted<Contents>,
    pub offer: Offer,
}

pub type Subject = Batcher<Item, Counted<usize>, Counted<Fault>>;
type Rows = Vec<Result<Counted<usize>, Counted<Fault>>>;
pub type Reply = Result<Rows, Counted<Fault>>;

#[derive(Clone, Default)]
pub struct Wires {
    pub events: Log<Event>,
    pub kept: Log<Batch<Item>>,
    calls: Arc<Mutex<HashMap<BatchId, Sender<Reply>>>>,
}

impl Wires {
    /// With no reply, the sink panics.
    pub fn reply(&self, id: BatchId, reply: Option<Reply>) {
        let call = self.calls.lock().unwrap().remove(&id).unwrap();
        assert!(reply.is_none_or(|reply| call.try_send(reply).is_ok()), "the call was dropped");
    }

    async fn sink(self, batch: Batch<Item>, keeps: bool) -> Reply {
        let rows = batch.iter().map(|item| item.contents.to_vec()).collect();
        self.events.push(Event::Call { rows, id: batch.id(), attempt: batch.attempt() });
        let (call, reply) = channel::bounded(1);
        self.calls.lock().unwrap().insert(batch.id(), call);
        if keeps {
            self.kept.push(batch);
        }
        reply.recv().await.unwrap_or_else(|_| expected_panic())
    }

    pub fn build(&self, env: &Env, options: Options) -> Subject {
        let keeps = options.sink_keeps_batches;
        let mut builder = match options.each {
            true => {
                Batcher::builder_each_with(self.clone(), move |it, batch| it.sink(batch, keeps))
            }
            false => Batcher::builder_with(self.clone(), move |it, batch| async move {
                it.sink(batch, keeps).await?.remove(0)
            }),
        };
        builder = match options.coalescing {
            Coalescing::Off => builder,
            Coalescing::Replace => builder.last_write_wins_ref(|item| &item.offer.key),
            Coalescing::Merge => builder.merge(|item| item.offer.key, merge),
        };
        if let Some((batch, held)) = options.weights {
            builder = builder.weigher(|item| item.offer.weight);
            builder = builder.max_batch_weight(batch).max_held_weight(held);
        }
        if options.splits {
            builder = builder.split_if(|fault| **fault == Fault::BadRow);
        }
        let events = self.events.clone();
        let ended = move |items: &[Item], outcome: super::reference::Outcome| {
            for item in items {
                events.push(Event::Ended(item.contents.to_vec(), outcome.clone()));
            }
        };
        let (written, dead, shed) = (ended.clone(), ended.clone(), ended);
        builder
            .runtime(env.runtime())
            .overflow(options.overflow)
            .flush_age(duration(options.age))
            .max_buffer(options.batch)
            .max_concurrent_flushes(options.flushes)
            .high_water_mark(options.mark)
            .retry(Retry::fixed(options.retries, ms(options.retry_delay)))
            .retry_if(|fault| **fault != Fault::Permanent)
            .timeout(duration(options.timeout))
            .idempotent(options.idempotent)
            .on_flush(move |items, result| written(items, Ok(**result)))
            .on_dead_letter(move |items, error| dead(&items, Err(uncounted(error))))
            .on_drop(move |item| shed(&[item], Err(Error::Dropped)))
            .build()
            .unwrap()
    }
}

fn merge(older: &mut Item, newer: Item) {
    older.contents.extend(newer.contents.iter());
    older.offer.weight += newer.offer.weight;
    if newer.offer.breaks_merge {
        expected_panic();
    }
}

pub fn duration(milliseconds: Option<u64>) -> Duration {
    milliseconds.map_or(Duration::MAX, ms)
}

pub fn uncounted(error: &Error<Counted<Fault>>) -> Error<Fault> {
    match *error {
        Error::Failed(ref fault) => Error::Failed(Arc::new(***fault)),
        Error::TimedOut { after } => Error::TimedOut { after },
        Error::Panicked => Error::Panicked,
        Error::Dropped => Error::Dropped,
        Error::Closed => Error::Closed,
        Error::InDoubt => Error::InDoubt,
        _ => panic!("nothing in the model causes {error:?}"),
    }
}
