//! Real threads, more of them than cores, on real tokio and real smol with real clocks.

mod races;
mod wakeups;

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use flow_batch::Runtime;
use flow_core::{Smol, Tokio};
use smol::channel;

/// Only a hang takes this long, even under valgrind.
const PATIENCE: Duration = Duration::from_mins(5);

type Host = Arc<dyn Runtime>;

/// Keeps a runtime running.
type Guard = Box<dyn Send>;

fn threads() -> usize {
    thread::available_parallelism().map_or(2, usize::from).min(16) + 3
}

fn tokio() -> (Host, Guard) {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(threads()).enable_time().build().unwrap();
    (Arc::new(Tokio::from(runtime.handle().clone())), Box::new(runtime))
}

fn smol() -> (Host, Guard) {
    let (executor, (running, stop)) = (Arc::new(smol::Executor::new()), channel::bounded::<()>(1));
    for _ in 0..threads() {
        let (executor, stop) = (executor.clone(), stop.clone());
        thread::spawn(move || smol::block_on(executor.run(stop.recv())));
    }
    (Arc::new(Smol::from(executor)), Box::new(running))
}

type Start = fn() -> (Host, Guard);

/// Runs `test` with each way to start a runtime, and fails if it hangs.
fn on_real_runtimes(test: fn(Start)) {
    let (done, outcome) = mpsc::channel();
    thread::spawn(move || {
        test(tokio);
        test(smol);
        done.send(())
    });
    outcome.recv_timeout(PATIENCE).expect("the test has panicked or hangs");
}

/// Starts a task, and gives a function that blocks until it has ended.
fn spawn(host: &Host, work: impl Future<Output = ()> + Send + 'static) -> Box<dyn FnOnce()> {
    let (done, outcome) = mpsc::channel();
    host.spawn(Box::pin(async move {
        work.await;
        _ = done.send(());
    }));
    Box::new(move || outcome.recv().expect("a task has panicked"))
}

/// The same on a thread of its own, which outlives the runtime.
fn spawn_thread(work: impl Future<Output = ()> + Send + 'static) -> Box<dyn FnOnce()> {
    let thread = thread::spawn(|| smol::block_on(work));
    Box::new(|| thread.join().unwrap())
}
