//! Flow's side of each row.

use std::future::ready as at_once;
use std::hint::black_box;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use flow_batch::{Batch, Batcher, Builder, Overflow};
use flow_harness::{Cx, Sample};
use smol::lock::OnceCell;

use crate::STREAM;
use crate::load::{Fault, Item, Key, Merging, Shape, Tally};

type Plain<T = u64> = Batcher<T, (), Fault>;

/// An option whose cost a row measures.
#[derive(Clone, Copy, PartialEq)]
pub enum Extra {
    None,
    TimeoutAndHooks,
    SplitIf,
    Weigher,
    /// The sink takes a millisecond.
    SlowSink,
}

fn sized<T: Send + Sync + 'static, R: Send + Sync + 'static>(
    cx: &Cx,
    shape: Shape,
    builder: Builder<T, R, Fault>,
) -> Builder<T, R, Fault> {
    cx.configure(builder, Builder::runtime).max_buffer(shape.batch).high_water_mark(shape.capacity)
}

/// A batcher that is ready to build, whose sink only adds up what `number` finds.
fn counting<T: Send + Sync + 'static, N: Item>(
    cx: &Cx,
    shape: Shape,
    extra: Extra,
    number: impl Fn(&T) -> &N + Copy + Send + Sync + 'static,
) -> (Tally, Builder<T, (), Fault>) {
    const ITEM_WEIGHT: usize = 100;
    let tally = Tally::default();
    let (sink, rt) = (tally.clone(), (**cx).clone());
    let builder = Batcher::builder(move |batch: Batch<T>| {
        sink.add(batch.iter().map(number));
        let slow = (extra == Extra::SlowSink).then(|| rt.clone());
        async move {
            if let Some(rt) = slow {
                Box::pin(rt.sleep(Duration::from_millis(1))).await;
            }
            Ok(())
        }
    });
    let builder = sized(cx, shape, builder);
    let builder = match extra {
        Extra::None | Extra::SlowSink => builder,
        Extra::TimeoutAndHooks => builder
            .timeout(Duration::from_mins(1))
            .on_flush(|items, ()| _ = black_box(items))
            .on_dead_letter(|_, error| panic!("{error}")),
        Extra::SplitIf => builder.split_if(|_| true),
        Extra::Weigher => builder
            .weigher(|_| ITEM_WEIGHT)
            .max_batch_weight(shape.batch * ITEM_WEIGHT)
            .max_held_weight(shape.capacity * ITEM_WEIGHT),
    };
    (tally, builder)
}

fn plain(cx: &Cx, shape: Shape) -> (Tally, Builder<u64, (), Fault>) {
    counting(cx, shape, Extra::None, |number: &u64| number)
}

async fn close<T: Send + Sync + 'static, R: Send + Sync + 'static>(batcher: Batcher<T, R, Fault>) {
    batcher.close().await.unwrap();
}

async fn enqueue_all<T: Item>(batcher: Plain<T>, numbers: Range<u64>) {
    for number in numbers {
        assert!(batcher.enqueue(T::new(number)).await.is_ok());
    }
}

pub async fn enqueue<T: Item>(cx: Cx, shape: Shape, extra: Extra) -> Sample {
    let (tally, builder) = counting(&cx, shape, extra, |item: &T| item);
    tally.time(&cx, shape, builder.build().unwrap(), enqueue_all, close).await
}

pub async fn try_enqueue(cx: Cx, shape: Shape) -> Sample {
    let (tally, builder) = plain(&cx, shape);
    let produce = |batcher: Plain, numbers| {
        let cx = cx.clone();
        async move {
            for number in numbers {
                while batcher.try_enqueue(number).is_err() {
                    cx.yield_now().await;
                }
            }
        }
    };
    tally.time(&cx, shape, builder.build().unwrap(), produce, close).await
}

pub async fn ready(cx: Cx, shape: Shape) -> Sample {
    let (tally, builder) = plain(&cx, shape);
    let produce = async |batcher: Plain, numbers| {
        for number in numbers {
            loop {
                batcher.ready().await;
                if batcher.try_enqueue(number).is_ok() {
                    break;
                }
            }
        }
    };
    tally.time(&cx, shape, builder.build().unwrap(), produce, close).await
}

pub async fn enqueue_blocking(cx: Cx, shape: Shape) -> Sample {
    let (tally, builder) = plain(&cx, shape);
    let produce = |batcher: Plain, numbers| {
        smol::unblock(move || {
            for number in numbers {
                batcher.enqueue_blocking(number).unwrap();
            }
        })
    };
    tally.time(&cx, shape, builder.build().unwrap(), produce, close).await
}

pub async fn add(cx: Cx, shape: Shape) -> Sample {
    let (tally, builder) = plain(&cx, shape);
    let batcher = builder.flush_age(Duration::ZERO).build().unwrap();
    let produce = async |batcher: Plain, numbers| {
        for number in numbers {
            batcher.add(number).await.unwrap();
        }
    };
    tally.time(&cx, shape, batcher, produce, close).await
}

pub async fn add_each(cx: Cx, shape: Shape) -> Sample {
    let tally = Tally::default();
    let builder = Batcher::builder_each_with(tally.clone(), |tally, batch: Batch<u64>| {
        tally.add(&batch);
        at_once(Ok(batch.iter().copied().map(Ok).collect()))
    });
    let batcher = sized(&cx, shape, builder).flush_age(Duration::ZERO).build().unwrap();
    let produce = async |batcher: Batcher<u64, u64, Fault>, numbers| {
        for number in numbers {
            assert_eq!(batcher.add(number).await.unwrap(), number);
        }
    };
    tally.time(&cx, shape, batcher, produce, close).await
}

/// Each producer collects `depth` receipts before it awaits them.
pub async fn submit(cx: Cx, shape: Shape, depth: usize) -> Sample {
    let (tally, builder) = plain(&cx, shape);
    let batcher = builder.flush_age(Duration::ZERO).build().unwrap();
    let produce = |batcher: Plain, mut numbers: Range<u64>| async move {
        let mut receipts = Vec::with_capacity(depth);
        while !numbers.is_empty() {
            for number in numbers.by_ref().take(depth) {
                receipts.push(batcher.submit(number).await.unwrap());
            }
            for receipt in receipts.drain(..) {
                receipt.await.unwrap();
            }
        }
    };
    tally.time(&cx, shape, batcher, produce, close).await
}

pub async fn flush(cx: Cx, shape: Shape) -> Sample {
    let (tally, builder) = plain(&cx, shape);
    let produce = async |batcher: Plain, numbers| {
        for number in numbers {
            batcher.enqueue(number).await.unwrap();
            batcher.flush().await.unwrap();
        }
    };
    tally.time(&cx, shape, builder.build().unwrap(), produce, close).await
}

fn merging<K: Key>(cx: &Cx, shape: Shape, extra: Extra) -> (Tally, Merging<K>) {
    let (tally, builder) = counting(cx, shape, extra, |item: &(K, u64)| &item.1);
    (tally, K::merging(builder))
}

pub async fn merge<K: Key>(cx: Cx, shape: Shape, extra: Extra) -> Sample {
    let (tally, builder) = merging::<K>(&cx, shape, extra);
    let produce = |batcher: Plain<(K, u64)>, numbers| async move {
        for number in numbers {
            assert!(batcher.enqueue((K::new(shape.key_of(number)), number)).await.is_ok());
        }
    };
    tally.time(&cx, shape, builder.build().unwrap(), produce, close).await
}

pub async fn add_merged(cx: Cx, shape: Shape) -> Sample {
    let (tally, builder) = merging::<u64>(&cx, shape, Extra::None);
    let batcher = builder.flush_age(Duration::ZERO).build().unwrap();
    let produce = |batcher: Plain<(u64, u64)>, numbers| async move {
        for number in numbers {
            batcher.add((shape.key_of(number), number)).await.unwrap();
        }
    };
    tally.time(&cx, shape, batcher, produce, close).await
}

/// Each producer has keys of its own, and sends each key's running sum. So the last values, and
/// no others, add up to the whole.
pub async fn last_write_wins(cx: Cx, shape: Shape) -> Sample {
    let own = Shape { keys: shape.keys / cx.threads() as u64, ..shape };
    let stored = Arc::new(std::sync::Mutex::new(vec![0; shape.keys as usize]));
    let builder = Batcher::builder_with(stored.clone(), |stored, batch: Batch<(u64, u64)>| {
        let mut stored = stored.lock().unwrap();
        batch.iter().for_each(|&(key, sum)| stored[key as usize] = sum);
        at_once(Ok(()))
    });
    let batcher = sized(&cx, shape, builder).last_write_wins(|item| item.0).build().unwrap();
    let produce = |batcher: Plain<(u64, u64)>, numbers: Range<u64>| async move {
        let first_key = numbers.start / (numbers.end - numbers.start) * own.keys;
        let mut sums = vec![0; own.keys as usize];
        for number in numbers {
            let key = own.key_of(number);
            sums[key as usize] += number;
            batcher.enqueue((first_key + key, sums[key as usize])).await.unwrap();
        }
    };
    let tally = Tally::default();
    let drain = |batcher| async {
        close(batcher).await;
        tally.add(&*stored.lock().unwrap());
    };
    tally.time(&cx, shape, batcher, produce, drain).await
}

/// The sink is stalled until the producers have finished.
pub async fn shed(cx: Cx, shape: Shape, overflow: Overflow) -> Sample {
    let (tally, resumed) = (Tally::default(), Arc::new(OnceCell::<()>::new()));
    let state = (tally.clone(), resumed.clone());
    let builder = Batcher::builder_with(state, |(tally, resumed), batch: Batch<u64>| async move {
        resumed.wait().await;
        tally.add(&batch);
        Ok(())
    });
    let shed = tally.clone();
    let builder = sized(&cx, shape, builder).overflow(overflow);
    let batcher = builder.on_drop(move |number| shed.add([&number])).build().unwrap();
    let drain = async |batcher: Plain| {
        assert!(batcher.metrics().dropped > 0);
        resumed.set(()).await.unwrap();
        close(batcher).await;
    };
    tally.time(&cx, shape, batcher, enqueue_all, drain).await
}

pub async fn split(cx: Cx, shape: Shape) -> Sample {
    let is_bad = |number: &u64| number % STREAM.batch as u64 == 500;
    let tally = Tally::default();
    let builder = Batcher::builder_with(tally.clone(), move |tally, batch: Batch<u64>| {
        let is_clean = !batch.iter().any(is_bad);
        at_once(is_clean.then(|| tally.add(&batch)).ok_or("a bad row"))
    });
    let refused = tally.clone();
    let builder = sized(&cx, shape, builder).split_if(|_| true).on_dead_letter(move |batch, _| {
        assert!(batch.iter().all(is_bad));
        refused.add(&batch);
    });
    // Whether a bad row is still there for `close` to fail on is a matter of timing.
    let drain = async |batcher: Plain| _ = batcher.close().await;
    tally.time(&cx, shape, builder.build().unwrap(), enqueue_all, drain).await
}

pub async fn life_cycle(cx: Cx) -> Sample {
    let watch = cx.start();
    for _ in 0..cx.ops {
        let (tally, builder) = plain(&cx, STREAM);
        let batcher = builder.build().unwrap();
        batcher.enqueue(1).await.unwrap();
        close(batcher).await;
        tally.check(1);
    }
    watch.stop(cx.ops)
}

/// Times `held`, which asks a batcher how many items it holds.
pub async fn inspect(cx: Cx, held: fn(&Plain) -> u64) -> Sample {
    const HELD: u64 = 5000;
    let (tally, builder) = plain(&cx, Shape { batch: STREAM.capacity, ..STREAM });
    let batcher = builder.flush_age(Duration::MAX).build().unwrap();
    enqueue_all(batcher.clone(), 1..HELD + 1).await;
    let watch = cx.start();
    (0..cx.ops).for_each(|_| assert_eq!(held(&batcher), HELD));
    let sample = watch.stop(cx.ops);
    close(batcher).await;
    tally.check(HELD as usize);
    sample
}
