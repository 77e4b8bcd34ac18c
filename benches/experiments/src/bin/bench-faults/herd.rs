//! A crowd misses one key while its source fails, hangs, and then recovers.

use std::future::pending;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use flow_dedup::{Builder, Dedup, Error};
use flow_experiments::Lab;
use flow_harness::{Figure, Options};

use crate::count;

const PATH: &str = "/the/one/key";
const FAILING_LOADS: usize = 10;
const HANGING_LOADS: usize = 2;
const TIMEOUT: Duration = Duration::from_millis(500);

type Pages = Dedup<String, i64, anyhow::Error>;

struct Source {
    lab: Lab,
    /// The callers that have not made their first call yet.
    absent: AtomicUsize,
    /// For each load so far, when it began; or nothing, once it has ended or been dropped.
    loads: Mutex<Vec<Weak<Instant>>>,
    overlaps: AtomicUsize,
    successes: AtomicUsize,
}

impl Source {
    async fn load(&self) -> Result<i64> {
        let began = Arc::new(Instant::now());
        let earlier_loads = {
            let mut loads = self.loads.lock().unwrap();
            // Waiters give up on a load at its timeout, without waiting for its caller to drop it.
            let is_current = |began: &Arc<Instant>| began.elapsed() < TIMEOUT / 2;
            let running = loads.iter().filter_map(Weak::upgrade).filter(is_current).count();
            self.overlaps.fetch_add(running, SeqCst);
            loads.push(Arc::downgrade(&began));
            loads.len() - 1
        };
        self.lab.until(|| self.absent.load(SeqCst) == 0).await;
        if earlier_loads < FAILING_LOADS {
            self.lab.rt.sleep(Duration::from_millis(20)).await;
            bail!("the source is down");
        }
        if earlier_loads < FAILING_LOADS + HANGING_LOADS {
            pending::<()>().await;
        }
        let id = self.lab.store.page_id(PATH.as_bytes()).await?;
        self.successes.fetch_add(1, SeqCst);
        Ok(id)
    }
}

pub async fn herd(lab: Lab, options: Options) -> Result<Vec<Figure>> {
    let callers = options.size(10_000, 500);
    let pages: Pages =
        lab.rt.configure(Dedup::builder(), Builder::runtime).timeout(TIMEOUT).build()?;
    let (loads, overlaps, successes) = Default::default();
    let source =
        Arc::new(Source { lab: lab.clone(), absent: callers.into(), loads, overlaps, successes });
    let answers = lab.rt.fan_out(callers, |_| insist(pages.clone(), source.clone())).await;
    let answers = answers.into_iter().collect::<Result<Vec<_>>>()?;

    let id = lab.store.page_id(PATH.as_bytes()).await?;
    ensure!(answers.iter().all(|answer| answer.id == id), "a caller got the wrong id");
    let (overlaps, successes) = (source.overlaps.load(SeqCst), source.successes.load(SeqCst));
    ensure!(overlaps == 0, "{overlaps} loads began while another was running");
    let failures: usize = answers.iter().map(|answer| answer.failures).sum();
    let timeouts: usize = answers.iter().map(|answer| answer.timeouts).sum();
    ensure!(timeouts >= HANGING_LOADS, "only {timeouts} calls timed out");
    let stats = pages.stats();
    ensure!(stats.in_flight == 0 && pages.get(PATH) == Some(id), "{stats:?}");
    let loads = source.loads.lock().unwrap().len();
    Ok(vec![
        count("callers, all answered", callers),
        count("failures and timeouts shared", failures + timeouts),
        count("loads, one at a time", loads),
        count("loads that succeeded", successes),
    ])
}

struct Answer {
    id: i64,
    failures: usize,
    timeouts: usize,
}

/// Calls again the moment that it sees an error.
async fn insist(pages: Pages, source: Arc<Source>) -> Result<Answer> {
    let (mut failures, mut timeouts) = (0, 0);
    source.absent.fetch_sub(1, SeqCst);
    loop {
        match pages.call(PATH, || source.load()).await {
            Ok(id) => return Ok(Answer { id, failures, timeouts }),
            Err(Error::Failed(_)) => failures += 1,
            Err(Error::TimedOut { .. }) => timeouts += 1,
            Err(other) => return Err(other.into()),
        }
    }
}
