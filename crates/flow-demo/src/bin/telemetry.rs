//! A producer that is not async: a thread receives UDP datagrams and never waits for the database.
//! Under a flood it sheds the oldest readings, and counts them.

use std::net::{SocketAddr, UdpSocket};
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Error, Result};
use clap::Parser;
use flow_batch::{Batch, Batcher, Metrics, Overflow, Signal};
use flow_demo::cli::{Database, exit_status};
use flow_demo::store::Event;

const LONGEST_DATAGRAM: usize = 1024;

static MALFORMED: AtomicU64 = AtomicU64::new(0);

/// Stores each datagram `DEVICE READING`, such as `7 temperature=21.5`, as a row of `events`.
/// SIGTERM or Ctrl-C drains.
#[derive(Parser)]
struct Options {
    /// The address to receive on
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8125")]
    listen: SocketAddr,
    /// How many unwritten readings to hold before shedding the oldest
    #[arg(long, value_name = "ITEMS", default_value_t = 10_000)]
    max_held: usize,
    #[command(flatten)]
    database: Database,
}

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    exit_status(run(Options::parse()).await)
}

async fn run(Options { listen, max_held, database }: Options) -> Result<()> {
    let readings =
        Batcher::builder_with(database.open().await?, |store, batch: Batch<Event>| async move {
            store.insert_events(batch.id().as_u128(), &batch).await.map(drop)
        })
        .name("readings")
        .high_water_mark(max_held)
        .overflow(Overflow::DropOldest)
        .build()?;
    let closed =
        readings.close_on_signals([Signal::Terminate, Signal::Interrupt], Duration::from_secs(10));

    let socket = UdpSocket::bind(listen).with_context(|| format!("cannot listen on {listen}"))?;
    println!("listening on {}", socket.local_addr()?);
    let (report_failure, failure) = tokio::sync::oneshot::channel();
    let producer = readings.clone();
    std::thread::spawn(move || report_failure.send(receive(&socket, &producer)));

    let outcome = tokio::select! {
        drained = closed => drained.map_err(Error::from),
        Ok(Err(error)) = failure => readings.close().await.map_err(Error::from).and(Err(error)),
        never = report_changes(&readings) => never,
    };
    println!("{}", status(&readings));
    outcome
}

/// Returns once the batcher is closed.
fn receive(socket: &UdpSocket, readings: &Batcher<Event, (), Error>) -> Result<()> {
    // The spare byte tells a datagram that was cut from one that just fits.
    let mut buffer = [0; LONGEST_DATAGRAM + 1];
    loop {
        let length = socket.recv(&mut buffer).context("cannot receive")?;
        let Some(reading) = parse(&buffer[..length]) else {
            MALFORMED.fetch_add(1, Ordering::Relaxed);
            continue;
        };
        // A full batcher sheds, so only a closed one refuses.
        if readings.try_enqueue(reading).is_err() {
            return Ok(());
        }
    }
}

fn parse(datagram: &[u8]) -> Option<Event> {
    let (device, reading) = std::str::from_utf8(datagram).ok()?.trim().split_once(' ')?;
    // PostgreSQL's text cannot hold NUL.
    let is_storable = datagram.len() <= LONGEST_DATAGRAM && !reading.contains('\0');
    is_storable.then_some(Event { user_id: device.parse().ok()?, name: reading.to_owned() })
}

async fn report_changes(readings: &Batcher<Event, (), Error>) -> Result<()> {
    let mut last = status(readings);
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let now = status(readings);
        if now != last {
            println!("{now}");
        }
        last = now;
    }
}

fn status(readings: &Batcher<Event, (), Error>) -> String {
    let Metrics { adds, written, dropped, dead_lettered, pending, .. } = readings.metrics();
    let malformed = MALFORMED.load(Ordering::Relaxed);
    format!(
        "received {adds} = stored {written} + shed {dropped} + failed {dead_lettered} \
         + pending {pending}; malformed {malformed}"
    )
}
