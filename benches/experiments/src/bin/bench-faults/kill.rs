//! SIGKILL under load, and what the process had promised before it.

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use flow_batch::{Batch, Batcher, Builder};
use flow_demo::store::Event;
use flow_experiments::{Count, Lab};
use flow_harness::{Figure, Options};
use futures_lite::future::try_zip;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use crate::child::{Child, Role, report};
use crate::{KEYS, count};

const CALLERS: usize = 20;
/// Counts are enqueued this many at a time, with a millisecond between.
const STRIDE: i64 = 100;
/// Whenever the kill comes, some counts are in flight, which `health` must have owned up to.
const SINK_DELAY: Duration = Duration::from_millis(20);
/// Later than any time that the victim writes.
const NEXT_UPDATE: i64 = i64::MAX;

#[derive(Serialize, Deserialize)]
enum Report {
    /// `add` has returned this id for this user's event.
    Acknowledged { id: i64, user_id: i64 },
    /// Of the counts that are `enqueued`, the first `safe` are older than what `health` calls the
    /// oldest pending item. The key of each is its place in the order.
    Health { enqueued: i64, safe: i64 },
}

pub async fn kill(lab: Lab, options: Options) -> Result<Vec<Figure>> {
    let (enough_safe, enough_acknowledged) = options.size((200_000, 5000), (2000, 100));
    let mut victim = Child::start(&lab, Role::Victim)?;
    let (mut acknowledged, mut enqueued, mut safe) = (Vec::new(), 0, 0);
    let mut is_killed = false;
    // The reports that are still in the pipe after the kill are promises too.
    while let Some(report) = victim.next().await? {
        match report {
            Report::Acknowledged { id, user_id } => acknowledged.push((id, user_id)),
            Report::Health { enqueued: all, safe: old } => (enqueued, safe) = (all, safe.max(old)),
        }
        if !is_killed && safe >= enough_safe && acknowledged.len() >= enough_acknowledged {
            victim.signal(Signal::KILL)?;
            is_killed = true;
        }
    }
    let status = victim.wait().await?;
    ensure!(status.signal() == Some(Signal::KILL.as_raw()), "the victim ended by itself: {status}");

    let events: HashMap<_, _> = lab.store.events().await?.into_iter().collect();
    for (id, user_id) in &acknowledged {
        let is_stored = events.get(id).is_some_and(|event| event.user_id == *user_id);
        ensure!(is_stored, "event {id} was acknowledged, but is not stored");
    }
    let counts = lab.store.counts().await?;
    ensure!(counts.iter().all(|&(_, total)| total == 1), "a count was stored twice");
    let stored_below = |end| counts.partition_point(|&(key, _)| key < end) as i64;
    let missing = safe - stored_below(safe);
    ensure!(missing == 0, "{missing} counts are missing that are older than `health` reported");

    Child::<Report>::start(&lab, Role::Successor)?.succeed().await?;
    let presence = lab.store.presence().await?;
    let right = presence.iter().filter(|&&(_, seen_at)| seen_at == NEXT_UPDATE).count();
    ensure!(right == KEYS as usize, "{right} of {KEYS} keys are right after their next update");
    Ok(vec![
        count("acknowledged, all stored", acknowledged.len()),
        count("older than health's window, all stored", safe),
        count("inside that window, and lost", enqueued - stored_below(enqueued)),
        count("keys right after their next update", right),
    ])
}

/// Writes awaited events, counts that nobody awaits, and presence, until it is killed.
pub async fn victim(lab: Lab) -> Result<()> {
    let builder =
        Batcher::builder_each_with(lab.store.clone(), async |store, batch: Batch<Event>| {
            let ids = store.insert_events(batch.id().as_u128(), &batch).await?;
            Ok(ids.into_iter().map(Ok).collect())
        });
    let events = lab.rt.configure(builder, Builder::runtime).flush_age(Duration::ZERO).build()?;
    let callers = lab.rt.fan_out(CALLERS, |caller| insert_events(events.clone(), caller as i64));
    let callers = async { callers.await.into_iter().collect::<Result<Vec<_>>>() };
    try_zip(callers, enqueue_counts(&lab)).await.map(drop)
}

async fn insert_events(events: Batcher<Event, i64, anyhow::Error>, first: i64) -> Result<!> {
    let mut user_id = first;
    loop {
        let id = events.add(Event { user_id, name: "visit".into() }).await?;
        report(Report::Acknowledged { id, user_id });
        user_id += CALLERS as i64;
    }
}

async fn enqueue_counts(lab: &Lab) -> Result<!> {
    let builder = Batcher::builder_with(lab.clone(), async |lab, batch: Batch<Count>| {
        lab.rt.sleep(SINK_DELAY).await;
        lab.store.add_counts(batch.id().as_u128(), &batch).await
    });
    let (counts, presence) = (lab.rt.configure(builder, Builder::runtime).build()?, presence(lab)?);
    let mut admitted_by = Vec::new();
    loop {
        let first = admitted_by.len() as i64;
        for key in first..first + STRIDE {
            counts.enqueue((key, 1)).await?;
            admitted_by.push(Instant::now());
            presence.enqueue((key % KEYS, key)).await?;
        }
        lab.rt.sleep(Duration::from_millis(1)).await;
        // The clock is read first, so the oldest pending item is no older than this.
        let oldest = Instant::now() - counts.health().oldest_pending_age;
        let safe = admitted_by.partition_point(|&time| time < oldest) as i64;
        report(Report::Health { enqueued: first + STRIDE, safe });
    }
}

/// Gives each key its next update.
pub async fn successor(lab: Lab) -> Result<()> {
    let presence = presence(&lab)?;
    for user in 0..KEYS {
        presence.enqueue((user, NEXT_UPDATE)).await?;
    }
    Ok(presence.close().await?)
}

fn presence(lab: &Lab) -> Result<Batcher<(i64, i64), (), anyhow::Error>> {
    let builder =
        Batcher::builder_with(lab.store.clone(), async |store, batch: Batch<(i64, i64)>| {
            store.set_presence(&batch).await
        });
    Ok(lab.rt.configure(builder, Builder::runtime).last_write_wins(|seen| seen.0).build()?)
}
