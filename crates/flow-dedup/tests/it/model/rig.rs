//! Takes each step on the cache and on the reference, and compares them.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::time::Duration;

use flow_dedup::{Dedup, DedupFn, Error};
use flow_testkit::{Census, Counted, Env, WakeProbe, expected_panic, ms};

use super::reference::{Id, Reference, Seen};
use super::{Answer, Options, Step, own_lifetime};
use crate::support::panics;

type Item = Counted<u64>;

/// The loads under way, each with its answer once it has one.
#[derive(Clone, Default)]
struct Source(Arc<Mutex<BTreeMap<Id, Load>>>);

type Load = (Option<Answer>, Waker);

struct Loading(Source, Id);

impl Drop for Loading {
    fn drop(&mut self) {
        let _dropped_after_unlocking = self.0.0.lock().unwrap().remove(&self.1);
    }
}

impl Source {
    async fn load(self, id: Id, items: Census) -> Result<Item, Id> {
        let _loading = Loading(self.clone(), id);
        let answer = poll_fn(|cx| {
            let mut loads = self.0.lock().unwrap();
            let (answer, _) = loads.entry(id).or_insert((None, cx.waker().clone()));
            answer.map_or(Poll::Pending, Poll::Ready)
        });
        match answer.await {
            Answer::Value => Ok(items.count(id)),
            Answer::Error => Err(id),
            Answer::Panic => expected_panic(),
        }
    }
}

struct Caller {
    future: Pin<Box<dyn Future<Output = Result<Item, Error<Id>>>>>,
    probe: WakeProbe,
    was_woken: bool,
}

pub struct Rig {
    env: Env,
    fetch: DedupFn<(u64, Id), Item, Item, Id>,
    reference: Reference,
    source: Source,
    /// Every key and value.
    items: Census,
    callers: BTreeMap<Id, Caller>,
    last_id: Id,
}

impl Rig {
    pub fn new(env: Env, options: Options) -> Self {
        let or_never = |millis: Option<u64>| millis.map_or(Duration::MAX, ms);
        let mut builder = Dedup::builder()
            .runtime(env.runtime())
            .max_size(options.max_size)
            .eviction(options.eviction)
            .ttl(or_never(options.ttl))
            .refresh_after(or_never(options.refresh_after))
            .timeout(or_never(options.timeout));
        if options.has_ttl_for {
            builder = builder.ttl_for(|_, value: &Item| ms(own_lifetime(**value)));
        }
        let (source, items) = (Source::default(), Census::new());
        let (keys, values, loads) = (items.clone(), items.clone(), source.clone());
        let load = move |(_, id)| loads.clone().load(id, values.clone());
        let fetch = builder.wrap_by(move |&(key, _)| keys.count(key), load).unwrap();
        let reference = Reference::new(options);
        Self { env, fetch, reference, source, items, callers: BTreeMap::new(), last_id: 0 }
    }

    pub async fn take(&mut self, step: Step) {
        self.last_id += 1;
        let (id, cache) = (self.last_id, self.fetch.dedup());
        let caller =
            |pick: usize| self.callers.keys().nth(pick % self.callers.len().max(1)).copied();
        match step {
            Step::Call { key, forces } => self.call(id, key, forces),
            Step::Poll(pick) => caller(pick).into_iter().for_each(|id| self.poll_both(id)),
            Step::Drop(pick) => caller(pick).into_iter().for_each(|id| self.drop_caller(id)),
            Step::Answer { load, answer, then_poll } => self.answer(load, answer, then_poll),
            Step::Get { key, times } => {
                (0..times).for_each(|_| assert_eq!(self.get(key), self.reference.get(key)))
            }
            Step::Insert(key) => {
                cache.insert(self.items.count(key), self.items.count(id));
                self.reference.insert(key, id);
            }
            Step::Invalidate(key) => {
                cache.invalidate(&self.items.count(key));
                self.reference.invalidate(|other| other == key);
            }
            Step::Clear => {
                cache.clear_cache();
                self.reference.invalidate(|_| true);
            }
            Step::Advance(wait) => self.advance(wait).await,
        }
        self.env.settle().await;
        self.find_victim();
        self.compare();
    }

    fn get(&self, key: u64) -> Option<u64> {
        self.fetch.dedup().get(&self.items.count(key)).map(|value| *value)
    }

    fn call(&mut self, id: Id, key: u64, forces: bool) {
        let fetch = self.fetch.clone();
        let future = Box::pin(async move {
            if forces { fetch.force((key, id)).await } else { fetch.call((key, id)).await }
        });
        self.callers.insert(id, Caller { future, probe: WakeProbe::new(), was_woken: false });
        assert_eq!(self.poll(id), self.reference.call(id, key, forces));
    }

    fn poll_both(&mut self, id: Id) {
        assert_eq!(self.poll(id), self.reference.poll(id));
    }

    fn poll(&mut self, id: Id) -> Seen {
        let caller = self.callers.get_mut(&id).unwrap();
        let mut seen = Seen::Unwound;
        caller.was_woken = false;
        caller.probe.take_woken();
        panics(|| {
            seen = match caller.probe.poll(&mut caller.future) {
                Poll::Pending => Seen::Pending,
                Poll::Ready(Ok(value)) => Seen::Value(*value),
                Poll::Ready(Err(Error::Failed(id))) => Seen::Failed(*id),
                Poll::Ready(Err(Error::TimedOut { .. })) => Seen::TimedOut,
                Poll::Ready(Err(_)) => Seen::Panicked,
            }
        });
        match seen {
            // It only yielded.
            Seen::Pending if caller.probe.take_woken() => return self.poll(id),
            Seen::Pending => {}
            _ => _ = self.callers.remove(&id),
        }
        seen
    }

    fn drop_caller(&mut self, id: Id) {
        let Caller { future, probe, .. } = self.callers.remove(&id).unwrap();
        drop(future);
        assert_eq!(probe.wakers_held(), 0);
        self.reference.give_up(id);
    }

    fn answer(&mut self, pick: usize, answer: Answer, then_poll: bool) {
        let mut loads = self.source.0.lock().unwrap();
        let pick = pick % loads.len().max(1);
        let Some((&id, (slot @ None, waker))) = loads.iter_mut().nth(pick) else { return };
        *slot = Some(answer);
        waker.wake_by_ref();
        drop(loads);
        self.reference.answers.push((id, answer));
        if !self.callers.contains_key(&id) {
            // A refresh, which the runtime will poll.
            self.reference.poll(id);
        } else if then_poll {
            self.poll_both(id);
        }
    }

    /// The sweep may run at any time, but must take only what has expired, and take it soon.
    async fn advance(&mut self, wait: u64) {
        self.env.advance(ms(wait)).await;
        let reference = &mut self.reference;
        reference.advance(wait);
        while reference.entries.len() > self.fetch.dedup().len() {
            let entries = reference.entries.iter().enumerate();
            let (index, first) = entries.min_by_key(|(_, entry)| entry.expiry).unwrap();
            assert!(first.expiry <= reference.now, "a live entry is gone");
            reference.evict(index);
        }
        for entry in &reference.entries {
            let period = reference.lifetime(entry.value).map_or(0, |life| (life / 2).max(500));
            // A sweep that is replaced by a faster one starts its wait again.
            assert!(reference.now.saturating_sub(entry.expiry) <= 2 * period, "the sweep is late");
        }
    }

    /// Frequency may evict any one of the older entries, so read them to see which.
    fn find_victim(&mut self) {
        if !self.reference.is_overfull() {
            return;
        }
        let older = self.reference.entries.len() - 1;
        let keys: Vec<_> = self.reference.entries[..older].iter().map(|entry| entry.key).collect();
        let mut victims = 0;
        for key in keys {
            let len = self.fetch.dedup().len();
            let value = self.get(key);
            if value.is_none() && self.fetch.dedup().len() == len {
                let index = self.reference.entries.iter().position(|entry| entry.key == key);
                self.reference.evict(index.unwrap());
                victims += 1;
            }
            assert_eq!(value, self.reference.get(key));
        }
        assert_eq!(victims, 1);
    }

    fn compare(&mut self) {
        let (cache, reference) = (self.fetch.dedup(), &self.reference);
        cache.assert_invariants();
        assert_eq!((cache.len(), cache.stats()), (reference.entries.len(), reference.stats));
        assert!(self.source.0.lock().unwrap().keys().eq(&reference.loads()));
        for (&id, caller) in &mut self.callers {
            caller.was_woken |= caller.probe.take_woken();
            assert!(caller.was_woken || !reference.is_ready(id), "caller {id} hangs");
        }
        for flight in reference.leaderless() {
            assert!(
                flight.waiters.iter().any(|id| self.callers[id].was_woken),
                "nobody takes over"
            );
        }
    }

    pub async fn finish(mut self) {
        for key in 0..super::KEYS {
            assert_eq!(self.get(key), self.reference.get(key));
        }
        drop((self.callers, self.fetch));
        self.env.settle().await;
        assert_eq!((self.items.alive(), self.env.tasks(), self.env.timers()), (0, 0, 0));
    }
}
