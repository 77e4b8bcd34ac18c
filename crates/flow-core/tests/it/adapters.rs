//! The real adapters, and how one is picked.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use flow_core::internal::{Host, Timer};
use flow_core::{Runtime, Smol, Tokio};
use flow_testkit::{Census, ms};
use futures_lite::future::{block_on, pending, poll_once};
use tokio::runtime::{Builder, Handle};

const HOUR: Duration = Duration::from_hours(1);

fn paused() -> tokio::runtime::Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

fn threaded() -> tokio::runtime::Runtime {
    Builder::new_multi_thread().worker_threads(1).enable_time().build().unwrap()
}

/// The tokio runtime, if any, on which `runtime` runs a task.
async fn home_of_a_task(runtime: &dyn Runtime) -> Option<tokio::runtime::Id> {
    let (sender, receiver) = smol::channel::bounded(1);
    let report = async move { _ = sender.try_send(Handle::try_current().ok().map(|h| h.id())) };
    runtime.spawn(Box::pin(report));
    receiver.recv().await.unwrap()
}

#[test]
fn tokio_is_picked_inside_it_and_smol_elsewhere() {
    let tokio = threaded();
    for pick in [Host::pick_fixed, Host::pick_following] {
        let (outside, inside) = (pick().unwrap(), tokio.block_on(async { pick().unwrap() }));
        assert_eq!(block_on(home_of_a_task(&*outside)), None);
        assert_eq!(block_on(home_of_a_task(&*inside)), Some(tokio.handle().id()));
    }
}

#[test]
fn only_a_following_host_moves_to_its_callers_runtime() {
    let (first, second) = (threaded(), paused());
    let [fixed, following, passed] = first.block_on(async {
        [Host::pick_fixed().unwrap(), Host::pick_following().unwrap(), Host::new(Tokio::current())]
    });
    second.block_on(async {
        assert_eq!(home_of_a_task(&*fixed).await, Some(first.handle().id()));
        assert_eq!(home_of_a_task(&*passed).await, Some(first.handle().id()));
        assert_eq!(home_of_a_task(&*following).await, Some(second.handle().id()));
        tokio::time::advance(HOUR).await;
        assert_eq!(following.now(), tokio::time::Instant::now().into_std());
        assert!(fixed.now() <= Instant::now());
    });
}

#[test]
fn a_following_host_outlives_the_runtime_that_it_was_picked_on() {
    let host = paused().block_on(async { Host::pick_following().unwrap() });
    paused().block_on(async {
        let start = tokio::time::Instant::now();
        Timer::sleep(&*host, HOUR).await;
        assert_eq!(start.elapsed(), HOUR);
        assert_eq!(home_of_a_task(&*host).await, Some(Handle::current().id()));
    });
}

#[test]
fn a_paused_clock_is_seen_from_any_thread() {
    let tokio = paused();
    let runtime = Tokio::from(tokio.handle().clone());
    let start = Runtime::now(&runtime);
    tokio.block_on(async { tokio::time::advance(HOUR).await });
    assert_eq!(thread::spawn(move || Runtime::now(&runtime)).join().unwrap() - start, HOUR);
}

#[test]
fn a_runtime_that_has_stopped_drops_its_tasks_now_and_later() {
    fn check<E>(executor: E, adapt: impl FnOnce(&E) -> Box<dyn Runtime>) {
        let (runtime, tasks) = (adapt(&executor), Census::new());
        let spawn = || {
            let alive = tasks.count(());
            runtime.spawn(Box::pin(async move {
                pending::<()>().await;
                drop(alive);
            }));
        };
        spawn();
        assert_eq!(tasks.alive(), 1);
        drop(executor);
        spawn();
        assert_eq!(tasks.alive(), 0);
        assert!(runtime.now() <= runtime.now(), "its clock can still be read");
    }
    for tokio in [paused(), threaded()] {
        check(tokio, |tokio| Box::new(Tokio::from(tokio.handle().clone())));
    }
    check(Arc::new(smol::Executor::new()), |smol| Box::new(Smol::from(smol.clone())));
}

#[test]
fn real_timers_work_from_outside_their_runtime_and_never_end_early() {
    let tokio = threaded();
    let runtimes: [&dyn Runtime; 2] = [&Tokio::from(tokio.handle().clone()), &Smol::global()];
    for runtime in runtimes {
        let deadline = runtime.now() + ms(2);
        block_on(runtime.sleep_until(deadline));
        assert!(runtime.now() >= deadline);
        let distant = runtime.sleep_until(deadline + HOUR * 24 * 365 * 29);
        assert!(block_on(poll_once(distant)).is_none());
    }
}

#[test]
fn the_error_for_a_missing_runtime_names_the_need_and_both_fixes() {
    let error = Host::missing("`ttl`");
    assert_eq!(error.option(), "runtime");
    assert!(
        ["`ttl`", "feature", ".runtime(..)"].iter().all(|part| error.to_string().contains(part))
    );
}
