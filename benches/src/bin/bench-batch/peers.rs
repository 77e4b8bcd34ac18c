//! The same work on other crates, and on the channels that people write batchers with.

use std::time::Duration;

use batch_aint_one::{BatchingPolicy, Limits, Processor};
use flow_harness::{Cx, Sample, Task};
use foldhash::{HashMap, HashMapExt};
use tokio::sync::{mpsc, oneshot};

use crate::load::{Item, Key, Shape, Tally};

/// A channel into a task that hands `sink` whatever has arrived, a batch at a time.
fn channel<T: Send + 'static>(
    cx: &Cx,
    shape: Shape,
    mut sink: impl FnMut(&mut Vec<T>) + Send + 'static,
) -> (mpsc::Sender<T>, Task<()>) {
    let (sender, mut receiver) = mpsc::channel(shape.capacity);
    let consumer = cx.spawn(async move {
        let mut batch = Vec::with_capacity(shape.batch);
        while receiver.recv_many(&mut batch, shape.batch).await > 0 {
            sink(&mut batch);
            batch.clear();
        }
    });
    (sender, consumer)
}

/// A channel into a no-op sink.
fn plain<T: Item>(cx: &Cx, shape: Shape) -> (Tally, mpsc::Sender<T>, Task<()>) {
    let tally = Tally::default();
    let sink = tally.clone();
    let (sender, consumer) = channel(cx, shape, move |batch| sink.add(&*batch));
    (tally, sender, consumer)
}

async fn hang_up<S>(sender: S, consumer: Task<()>) {
    drop(sender);
    consumer.await;
}

pub async fn mpsc<T: Item>(cx: Cx, shape: Shape) -> Sample {
    let (tally, sender, consumer) = plain(&cx, shape);
    let produce = async |sender: mpsc::Sender<T>, numbers| {
        for number in numbers {
            sender.send(T::new(number)).await.unwrap();
        }
    };
    tally.time(&cx, shape, sender, produce, |sender| hang_up(sender, consumer)).await
}

pub async fn mpsc_blocking(cx: Cx, shape: Shape) -> Sample {
    let (tally, sender, consumer) = plain::<u64>(&cx, shape);
    let produce = |sender: mpsc::Sender<u64>, numbers| {
        smol::unblock(move || {
            for number in numbers {
                sender.blocking_send(number).unwrap();
            }
        })
    };
    tally.time(&cx, shape, sender, produce, |sender| hang_up(sender, consumer)).await
}

pub async fn mpsc_life_cycle(cx: Cx) -> Sample {
    let watch = cx.start();
    for _ in 0..cx.ops {
        let (tally, sender, consumer) = plain::<u64>(&cx, crate::STREAM);
        sender.send(1).await.unwrap();
        hang_up(sender, consumer).await;
        tally.check(1);
    }
    watch.stop(cx.ops)
}

pub async fn oneshots(cx: Cx, shape: Shape) -> Sample {
    type Request = (u64, oneshot::Sender<u64>);
    let tally = Tally::default();
    let sink = tally.clone();
    let (sender, consumer) = channel(&cx, shape, move |batch: &mut Vec<Request>| {
        sink.add(batch.iter().map(|(number, _)| number));
        batch.drain(..).for_each(|(number, reply)| reply.send(number).unwrap());
    });
    let produce = async |sender: mpsc::Sender<Request>, numbers| {
        for number in numbers {
            let (reply, result) = oneshot::channel();
            sender.send((number, reply)).await.unwrap();
            assert_eq!(result.await, Ok(number));
        }
    };
    tally.time(&cx, shape, sender, produce, |sender| hang_up(sender, consumer)).await
}

/// Flushes when the map holds a batch of keys, and at the end. It is spared a timer.
pub async fn mpsc_map<K: Key>(cx: Cx, shape: Shape) -> Sample {
    let tally = Tally::default();
    let sink = tally.clone();
    let (sender, mut receiver) = mpsc::channel(shape.capacity);
    let consumer = cx.spawn(async move {
        let mut arrived = Vec::with_capacity(shape.batch);
        let mut merged = HashMap::<K, u64>::with_capacity(shape.batch);
        while receiver.recv_many(&mut arrived, shape.batch).await > 0 {
            for (key, number) in arrived.drain(..) {
                *merged.entry(key).or_default() += number;
                if merged.len() == shape.batch {
                    sink.add(merged.values());
                    merged.clear();
                }
            }
        }
        sink.add(merged.values());
    });
    let produce = |sender: mpsc::Sender<(K, u64)>, numbers| async move {
        for number in numbers {
            sender.send((K::new(shape.key_of(number)), number)).await.unwrap();
        }
    };
    tally.time(&cx, shape, sender, produce, |sender| hang_up(sender, consumer)).await
}

/// A queue that nobody reads until the end. `push` gives the item that it sheds.
pub async fn shed(
    cx: Cx,
    shape: Shape,
    push: impl Fn(&smol::channel::Sender<u64>, u64) -> Option<u64> + Copy + Send + Sync + 'static,
) -> Sample {
    let tally = Tally::default();
    let (sender, receiver) = smol::channel::bounded(shape.capacity);
    let produce = |(sender, tally): (_, Tally), numbers| async move {
        for number in numbers {
            if let Some(shed) = push(&sender, number) {
                tally.add([&shed]);
            }
        }
    };
    let drain = |(_, tally): (_, Tally)| async move {
        tally.add(&std::iter::from_fn(|| receiver.try_recv().ok()).collect::<Vec<_>>());
    };
    tally.time(&cx, shape, (sender, tally.clone()), produce, drain).await
}

pub async fn emit_batcher(cx: Cx, shape: Shape) -> Sample {
    type Sender = std::sync::Arc<emit_batcher::Sender<Vec<u64>>>;
    let tally = Tally::default();
    let sink = tally.clone();
    let (sender, receiver) = emit_batcher::bounded::<Vec<u64>>(shape.capacity);
    let consumer = cx.spawn(emit_batcher::tokio::exec(receiver, move |batch| {
        sink.add(&batch);
        async { Ok(()) }
    }));
    let produce = async |sender: Sender, numbers| {
        for number in numbers {
            while sender.try_send(number).is_err() {
                tokio::task::yield_now().await;
            }
        }
    };
    let drain = async |sender: Sender| {
        assert!(emit_batcher::tokio::flush(&sender, Duration::from_mins(1)).await);
        hang_up(sender, consumer).await;
    };
    tally.time(&cx, shape, Sender::new(sender), produce, drain).await
}

/// With the fastest of its policies for this load, and as many concurrent batches as flow has.
pub async fn batch_aint_one(cx: Cx, shape: Shape) -> Sample {
    let tally = Tally::default();
    let limits = Limits::builder()
        .max_batch_size(shape.batch)
        .max_key_concurrency(5)
        .max_key_queued_items(shape.capacity)
        .build();
    let batcher = batch_aint_one::Batcher::builder()
        .name("bench")
        .processor(tally.clone())
        .limits(limits)
        .batching_policy(BatchingPolicy::Immediate)
        .build();
    let produce = async |batcher: batch_aint_one::Batcher<Tally>, numbers| {
        for number in numbers {
            assert_eq!(batcher.add((), number).await.unwrap(), number);
        }
    };
    // Every item has had its result, so there is nothing to drain.
    tally.time(&cx, shape, batcher, produce, async |_| {}).await
}

impl Processor for Tally {
    type Key = ();
    type Input = u64;
    type Output = u64;
    type Error = String;
    type Resources = ();

    async fn acquire_resources(&self, (): ()) -> Result<(), String> {
        Ok(())
    }

    async fn process(
        &self,
        (): (),
        inputs: impl Iterator<Item = u64> + Send,
        (): (),
    ) -> Result<Vec<u64>, String> {
        let numbers: Vec<u64> = inputs.collect();
        self.add(&numbers);
        Ok(numbers)
    }
}
