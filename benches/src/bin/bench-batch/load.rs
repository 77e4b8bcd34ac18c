//! The work that both sides of a row do, and the check that they did it.
//!
//! Producers share the numbers from 1 up, and the sink adds up what reaches it.

use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use flow_harness::{Cx, Sample};

/// The error of every sink.
pub type Fault = &'static str;

#[derive(Clone, Copy)]
pub struct Shape {
    /// `None` is one a thread.
    pub producers: Option<usize>,
    /// The most items in a batch.
    pub batch: usize,
    /// The most items held.
    pub capacity: usize,
    /// How many keys there are, in the rows that have keys.
    pub keys: u64,
}

impl Shape {
    /// A uniformly random key, which is cheap enough to make in the timed loop.
    #[inline]
    pub fn key_of(self, number: u64) -> u64 {
        let mixed = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let random = (mixed ^ (mixed >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 32;
        (random * self.keys) >> 32
    }
}

/// The sum of the numbers that have come out at the far end.
#[derive(Clone, Debug, Default)]
pub struct Tally(Arc<AtomicU64>);

impl Tally {
    /// The whole of a no-op sink.
    pub fn add<'a, T: Item>(&self, items: impl IntoIterator<Item = &'a T>) {
        self.0.fetch_add(items.into_iter().map(T::number).sum(), Relaxed);
    }

    /// Checks that the numbers from 1 to `count` came out.
    pub fn check(&self, count: usize) {
        let count = count as u64;
        assert_eq!(self.0.load(Relaxed), count * (count + 1) / 2, "items were lost or repeated");
    }

    /// Times the producers, who each get a clone of `handle` and their share of the numbers, and
    /// then `drain`, which gets `handle` itself.
    pub async fn time<H: Clone, P, D: Future<Output = ()>>(
        &self,
        cx: &Cx,
        shape: Shape,
        handle: H,
        produce: impl Fn(H, Range<u64>) -> P,
        drain: impl FnOnce(H) -> D,
    ) -> Sample
    where
        P: Future<Output = ()> + Send + 'static,
    {
        let producers = shape.producers.unwrap_or(cx.threads());
        let each = cx.ops.div_ceil(producers);
        let share = |index| (index * each) as u64 + 1..((index + 1) * each) as u64 + 1;
        let watch = cx.start();
        cx.fan_out(producers, |index| produce(handle.clone(), share(index))).await;
        drain(handle).await;
        let sample = watch.stop(each * producers);
        self.check(sample.ops);
        sample
    }
}

/// Something that carries a number.
pub trait Item: Send + Sync + 'static {
    fn new(number: u64) -> Self;
    fn number(&self) -> u64;
}

impl Item for u64 {
    fn new(number: u64) -> Self {
        number
    }

    fn number(&self) -> u64 {
        *self
    }
}

impl Item for Arc<u64> {
    fn new(number: u64) -> Self {
        Arc::new(number)
    }

    fn number(&self) -> u64 {
        **self
    }
}

pub struct Padded<const WORDS: usize>([u64; WORDS]);

impl<const WORDS: usize> Item for Padded<WORDS> {
    fn new(number: u64) -> Self {
        Self([number; WORDS])
    }

    fn number(&self) -> u64 {
        self.0[WORDS - 1]
    }
}

pub trait Key: Sized + Hash + Eq + Send + Sync + 'static {
    fn new(key: u64) -> Self;

    /// Makes `builder` add up each key's numbers, in the way that suits this type of key.
    fn merging(builder: Merging<Self>) -> Merging<Self>;
}

pub type Merging<K> = flow_batch::Builder<(K, u64), (), Fault>;

impl Key for u64 {
    fn new(key: u64) -> Self {
        key
    }

    fn merging(builder: Merging<Self>) -> Merging<Self> {
        builder.merge(|item| item.0, |older, newer| older.1 += newer.1)
    }
}

impl Key for String {
    fn new(key: u64) -> Self {
        format!("/pages/{key}")
    }

    fn merging(builder: Merging<Self>) -> Merging<Self> {
        builder.merge_ref(|item| &item.0, |older, newer| older.1 += newer.1)
    }
}
