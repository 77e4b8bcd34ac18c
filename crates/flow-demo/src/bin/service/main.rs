//! An axum service on tokio, with flow between its handlers and its database.
//!
//! `app.rs` builds the primitives, `handlers.rs` uses them, and `monitoring.rs` reports on them.

mod app;
mod handlers;
mod monitoring;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::{get, post, put};
use clap::Parser;
use flow_demo::cli::{Database, exit_status};
use flow_demo::store::Store;
use flow_pool::CancelToken;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::app::App;

/// How long requests get to finish after a signal, and then how long the drain gets.
const GRACE: Duration = Duration::from_secs(10);
const DAY: Duration = Duration::from_hours(24);

/// Serves events, view counters and presence. SIGTERM or Ctrl-C finishes the requests, then drains.
#[derive(Parser)]
struct Options {
    /// The address to serve on
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// How many unwritten items of each kind to hold before answering 503
    #[arg(long, value_name = "ITEMS", default_value_t = 10_000)]
    max_held: usize,
    #[command(flatten)]
    database: Database,
}

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    exit_status(serve(Options::parse()).await)
}

async fn serve(Options { listen, max_held, database }: Options) -> Result<()> {
    let store = database.open().await?;
    let app = Arc::new(App::new(&store, max_held)?);
    tokio::spawn(forget_old_batches(store));
    let router = Router::new()
        .route("/users/{user}/events", post(handlers::create_event))
        .route("/events/{id}", get(handlers::event))
        .route("/pages/{page}/views", post(handlers::count_view).get(handlers::views))
        .route("/users/{user}/presence", put(handlers::mark_present))
        .route("/health", get(monitoring::health))
        .route("/metrics", get(monitoring::metrics))
        .layer(DefaultBodyLimit::max(1024))
        .with_state(app.clone());

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let listener =
        TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    println!("listening on {}", listener.local_addr()?);
    let stop = CancelToken::new();
    let server = axum::serve(listener, router).with_graceful_shutdown(stop.cancelled());
    let server = tokio::spawn(server.into_future());

    tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    // Requests first, since a closed batcher would refuse their writes. A client that never
    // finishes its request must not hold up the drain.
    stop.cancel();
    println!("finishing requests");
    if tokio::time::timeout(GRACE, server).await.is_err() {
        tracing::warn!("some requests did not finish in {GRACE:?}");
    }
    app.close(GRACE).await?;
    println!("drained");
    Ok(())
}

/// A batch's id is needed only while that batch may still be retried.
async fn forget_old_batches(store: Store) {
    loop {
        if let Err(error) = store.forget_batches(DAY).await {
            tracing::warn!("cannot delete old batch ids: {error:#}");
        }
        tokio::time::sleep(DAY / 24).await;
    }
}
