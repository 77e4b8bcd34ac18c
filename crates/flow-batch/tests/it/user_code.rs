//! Every kind of a user's code may panic, and most may call back into the batcher.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Wake};
use std::time::Duration;

use flow_batch::{Batch, Batcher, Overflow, Retry};
use flow_core::internal::catch;
use flow_testkit::{Census, Counted, Env, Flavor, Logs, expected_panic, ms, on_every_runtime};

use crate::support::{Polled, ledger};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Site {
    Sink,
    SinkPoll,
    SinkDrop,
    Key,
    Hash,
    Eq,
    Merge,
    Weigher,
    RetryIf,
    SplitIf,
    OnFlush,
    OnDeadLetter,
    OnDrop,
    ResultClone,
    ItemDrop,
    ResultDrop,
    ErrorDrop,
    KeyDrop,
    ErrorDebug,
    Wake,
    WakerDrop,
}

/// These may run under the batcher's lock.
const LOCKED: [Site; 5] = [Site::Key, Site::Hash, Site::Eq, Site::Merge, Site::Weigher];
const UNLOCKED: [Site; 16] = {
    use Site::*;
    [
        Sink,
        SinkPoll,
        SinkDrop,
        RetryIf,
        SplitIf,
        OnFlush,
        OnDeadLetter,
        OnDrop,
        ResultClone,
        ItemDrop,
        ResultDrop,
        ErrorDrop,
        KeyDrop,
        ErrorDebug,
        Wake,
        WakerDrop,
    ]
};

type Subject = Batcher<Item, Value, Value>;

/// Springs at one site: with a panic, or with calls of the batcher.
#[derive(Clone)]
struct Trap(Arc<TrapState>);

struct TrapState {
    site: Site,
    panics_every: Option<usize>,
    visits: AtomicUsize,
    batcher: Mutex<Option<Subject>>,
    values: Census,
}

impl Trap {
    fn new(site: Site, panics_every: Option<usize>) -> Self {
        let (visits, batcher, values) = Default::default();
        Self(Arc::new(TrapState { site, panics_every, visits, batcher, values }))
    }

    fn visit(&self, site: Site) {
        if site != self.0.site || std::thread::panicking() {
            return;
        }
        let visit = self.0.visits.fetch_add(1, SeqCst);
        match self.0.panics_every {
            Some(period) if visit % period == period - 1 => expected_panic(),
            Some(_) => {}
            None => self.call_back(visit),
        }
    }

    fn call_back(&self, visit: usize) {
        // Taken out, so that what these calls drop or wake does not recurse.
        let Some(batcher) = self.0.batcher.lock().unwrap().take() else { return };
        ledger(batcher.metrics());
        assert!(batcher.health().held <= MARK);
        if visit < 50 {
            drop(batcher.try_submit(self.item(visit as u32)));
            Polled::new(batcher.flush()).output();
            Polled::new(batcher.ready()).output();
        }
        *self.0.batcher.lock().unwrap() = Some(batcher);
    }

    fn value(&self, on_drop: Site) -> Value {
        Value { trap: self.0.values.count(self.clone()), on_drop }
    }

    fn item(&self, number: u32) -> Item {
        Item { number, value: self.value(Site::ItemDrop) }
    }
}

struct Value {
    trap: Counted<Trap>,
    on_drop: Site,
}

impl Drop for Value {
    fn drop(&mut self) {
        self.trap.visit(self.on_drop);
    }
}

impl Clone for Value {
    fn clone(&self) -> Self {
        self.trap.visit(Site::ResultClone);
        self.trap.value(self.on_drop)
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.trap.visit(Site::ErrorDebug);
        f.write_str("an error")
    }
}

impl Wake for Value {
    fn wake(self: Arc<Self>) {
        self.trap.visit(Site::Wake);
    }
}

struct Item {
    number: u32,
    value: Value,
}

struct Key(u32, Value);

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.1.trap.visit(Site::Hash);
        self.0.hash(state);
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.1.trap.visit(Site::Eq);
        self.0 == other.0
    }
}

impl Eq for Key {}

/// A sink's future, which visits its site when it is dropped rather than when it ends.
struct SinkCall<T>(Pin<Box<dyn Future<Output = T> + Send>>, Value);

impl<T> Future for SinkCall<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        self.1.trap.visit(Site::SinkPoll);
        self.0.as_mut().poll(cx)
    }
}

/// Hangs, fails or succeeds, by the numbers of the items.
fn sink<T: 'static>(
    env: &Env,
    batch: Batch<Item>,
    reply: fn(&Batch<Item>) -> T,
) -> SinkCall<Result<T, Value>> {
    let trap = Trap::clone(&batch[0].value.trap);
    trap.visit(Site::Sink);
    let wait = env.sleep(ms(if batch[0].number % 11 == 10 { 1000 } else { 1 }));
    let call = async move {
        wait.await;
        match batch.iter().find(|item| item.number % 7 == 6) {
            Some(item) => Err(item.value.trap.value(Site::ErrorDrop)),
            None => Ok(reply(&batch)),
        }
    };
    SinkCall(Box::pin(call), trap.value(Site::SinkDrop))
}

const MARK: usize = 6;

#[derive(Clone, Copy, Debug)]
enum Coalescing {
    Off,
    Replace,
    Merge,
}

fn build(env: &Env, trap: &Trap, (each, coalescing, how): (bool, Coalescing, Overflow)) -> Subject {
    let builder = match each {
        true => Batcher::builder_each_with(env.clone(), |env, batch| {
            sink(&env, batch, |batch| batch.iter().map(row_result).collect())
        }),
        false => Batcher::builder_with(env.clone(), |env, batch| {
            sink(&env, batch, |batch| batch[0].value.trap.value(Site::ResultDrop))
        }),
    };
    let key = |item: &Item| {
        item.value.trap.visit(Site::Key);
        Key(item.number / 2 % 9, item.value.trap.value(Site::KeyDrop))
    };
    let builder = match coalescing {
        Coalescing::Off => builder,
        Coalescing::Replace => builder.last_write_wins(key),
        Coalescing::Merge => builder
            .weigher(|item| {
                item.value.trap.visit(Site::Weigher);
                1
            })
            .merge(key, |older, mut newer| {
                // It is the merge function that drops the newer item, under the lock.
                newer.value.on_drop = Site::Merge;
                older.number = newer.number;
            }),
    };
    let (splits, trap) = (AtomicUsize::new(0), trap.clone());
    builder
        .runtime(env.runtime())
        .max_buffer(3)
        .max_concurrent_flushes(2)
        .high_water_mark(MARK)
        .overflow(how)
        .flush_age(ms(2))
        .timeout(ms(20))
        .retry(Retry::fixed(1, ms(1)))
        .retry_if(|error| {
            error.trap.visit(Site::RetryIf);
            true
        })
        .split_if(move |error| {
            error.trap.visit(Site::SplitIf);
            splits.fetch_add(1, SeqCst) % 2 == 0
        })
        .on_flush(|_, result| result.trap.visit(Site::OnFlush))
        .on_dead_letter(move |_, _| trap.visit(Site::OnDeadLetter))
        .on_drop(|item| item.value.trap.visit(Site::OnDrop))
        .build()
        .unwrap()
}

fn row_result(item: &Item) -> Result<Value, Value> {
    match item.number % 5 {
        4 => Err(item.value.trap.value(Site::ErrorDrop)),
        _ => Ok(item.value.trap.value(Site::ResultDrop)),
    }
}

/// Leaves `future` waiting with a waker that visits the trap, in place of an earlier one.
fn park<F: Future>(trap: &Trap, future: F) -> Pin<Box<F>> {
    let mut future = Box::pin(future);
    for _ in 0..2 {
        let is_pending = catch(|| {
            let waker = Arc::new(trap.value(Site::WakerDrop)).into();
            future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending()
        });
        if !is_pending.unwrap_or(false) {
            break;
        }
    }
    future
}

/// A panic may reach a caller through its own call, but it must hang nobody and leak nothing.
async fn exercise(env: &Env, trap: &Trap, batcher: Subject, deadline: Duration) {
    *trap.0.batcher.lock().unwrap() = Some(batcher.clone());
    let mut callers = Vec::new();
    let run = |callers: &mut Vec<Polled<'_, _>>| {
        callers.retain_mut(|caller| catch(|| caller.output().is_none()).unwrap_or(false));
    };
    for number in 0..61 {
        callers.push(Polled::new(batcher.add(trap.item(number))));
        run(&mut callers);
        if number % 16 == 15 {
            let add = park(trap, batcher.add(trap.item(number)));
            let (flush, ready) = (park(trap, batcher.flush()), park(trap, batcher.ready()));
            env.advance(ms(3)).await;
            _ = [catch(|| drop(add)), catch(|| drop(flush)), catch(|| drop(ready))];
        }
        assert!(batcher.health().held <= MARK);
    }
    let answer = batcher.close_timeout(deadline).await;
    _ = catch(|| drop(answer));
    run(&mut callers);
    assert!(callers.is_empty(), "a caller hangs");
    let health = batcher.health();
    assert_eq!((ledger(batcher.metrics())[4], health.held_weight, health.is_full), (0, 0, false));
    trap.0.batcher.lock().unwrap().take();
}

async fn spring_everywhere(env: &Env, site: Site, panics_every: Option<usize>) {
    let (_logs, trap) = (Logs::capture(), Trap::new(site, panics_every));
    for each in [false, true] {
        for coalescing in [Coalescing::Off, Coalescing::Replace, Coalescing::Merge] {
            for how in [Overflow::Wait, Overflow::DropOldest, Overflow::DropNewest] {
                for deadline in [ms(2), Duration::MAX] {
                    let mode = (each, coalescing, how);
                    println!("{site:?} in {mode:?}, closing within {deadline:?}");
                    exercise(env, &trap, build(env, &trap, mode), deadline).await;
                    env.settle().await;
                    assert_eq!((trap.0.values.alive(), env.tasks(), env.timers()), (0, 0, 0));
                }
            }
        }
    }
    assert!(trap.0.visits.load(SeqCst) >= 3, "{site:?} was hardly reached");
}

on_every_runtime! {
    async fn a_panic_anywhere_hangs_nobody_and_leaks_nothing(env) {
        for site in LOCKED.into_iter().chain(UNLOCKED) {
            for period in [1, 3] {
                spring_everywhere(&env, site, Some(period)).await;
            }
        }
    }
}

#[test]
fn sinks_hooks_wakers_and_drops_may_call_the_batcher() {
    for site in UNLOCKED {
        // On a thread of its own, so that a deadlock fails the test rather than hanging it.
        let (done, outcome) = mpsc::channel();
        std::thread::spawn(move || {
            for flavor in [Flavor::Tokio, Flavor::Smol, Flavor::Custom] {
                flavor.run(async |env| spring_everywhere(&env, site, None).await);
            }
            done.send(())
        });
        assert_eq!(outcome.recv_timeout(Duration::from_mins(1)), Ok(()), "{site:?}");
    }
}

#[test]
fn an_error_kept_for_close_may_panic_when_the_batcher_drops_it() {
    // This executor lets a task's panic through.
    Flavor::Custom.run(async |env| {
        let trap = Trap::new(Site::ErrorDrop, Some(1));
        let batcher = build(&env, &trap, (false, Coalescing::Off, Overflow::Wait));
        batcher.try_enqueue(trap.item(6)).unwrap();
        drop(batcher);
        env.advance(ms(100)).await;
        assert_eq!((trap.0.values.alive(), trap.0.visits.load(SeqCst)), (0, 1));
    });
}
