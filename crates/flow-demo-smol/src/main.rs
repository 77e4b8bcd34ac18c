//! A smol program with no tokio in its tree: many callers want a few items from a flaky HTTP
//! server. Dedup makes one fetch of each, and the pool bounds, times and retries the requests.

mod flaky_server;
mod http;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use flow_dedup::Dedup;
use flow_pool::{Pool, Retry};

const CALLERS: u32 = 200;
const ITEMS: u32 = 10;

/// Has 200 callers fetch /items/0 to /items/9, with at most 4 requests at once.
#[derive(Parser)]
struct Options {
    /// The server to fetch from [default: a flaky one, started on loopback]
    #[arg(long, value_name = "ADDRESS")]
    server: Option<SocketAddr>,
}

fn main() -> ExitCode {
    let Err(error) = smol::block_on(run(Options::parse())) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

async fn run(Options { server }: Options) -> Result<()> {
    let server = match server {
        Some(server) => server,
        None => flaky_server::start().await?,
    };
    let pool = Pool::builder()
        .limit(4)
        .timeout(Duration::from_secs(1))
        .retry(Retry::exponential(3, Duration::from_millis(50)).max_delay(Duration::from_secs(30)))
        .build()?;
    // The pool is inside the load, so callers who share a fetch take no slot of their own.
    let items = Dedup::builder().ttl(Duration::from_mins(1)).wrap_with(
        pool,
        move |pool, item: u32| async move {
            let path = format!("/items/{item}");
            pool.call(|| http::get(server, &path)).retry_if(http::Failure::verdict).await
        },
    )?;

    let callers = Vec::from_iter((0..CALLERS).map(|caller| {
        let items = items.clone();
        smol::spawn(async move { items.call(caller % ITEMS).await })
    }));
    let mut failed = 0;
    for (caller, task) in (0..).zip(callers) {
        let answer = task.await;
        failed += u32::from(answer.is_err());
        if caller < ITEMS {
            println!("item {caller}: {}", answer.unwrap_or_else(|error| error.to_string()));
        }
    }
    println!("{CALLERS} callers, {} fetches", items.dedup().stats().misses);
    ensure!(failed == 0, "{failed} callers got no item");
    Ok(())
}
