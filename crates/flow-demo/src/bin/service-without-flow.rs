//! The routes of `service` with one query a request, to load beside it.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, Result};
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use clap::Parser;
use flow_demo::cli::{Database, exit_status};
use flow_demo::store::{Event, Store, is_bad_row};
use serde_json::{Value, json};
use tokio::net::TcpListener;

/// Serves events, view counters and presence, with one query a request.
#[derive(Parser)]
struct Options {
    /// The address to serve on
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    #[command(flatten)]
    database: Database,
}

#[tokio::main]
async fn main() -> ExitCode {
    exit_status(serve(Options::parse()).await)
}

async fn serve(Options { listen, database }: Options) -> Result<()> {
    let router = Router::new()
        .route("/users/{user}/events", post(create_event))
        .route("/events/{id}", get(event))
        .route("/pages/{page}/views", post(count_view).get(views))
        .route("/users/{user}/presence", put(mark_present))
        .layer(DefaultBodyLimit::max(1024))
        .with_state(database.open().await?);
    let listener =
        TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, router).await?)
}

type Reply<T> = Result<T, StatusCode>;

async fn create_event(
    State(store): State<Store>,
    Path(user_id): Path<i64>,
    name: String,
) -> Reply<(StatusCode, Json<Value>)> {
    let id = store.insert_event(&Event { user_id, name }).await.map_err(status)?;
    Ok((StatusCode::CREATED, Json(json!({ "id": id }))))
}

async fn event(State(store): State<Store>, Path(id): Path<i64>) -> Reply<Json<Value>> {
    let Event { user_id, name } =
        store.event(id).await.map_err(status)?.ok_or(StatusCode::NOT_FOUND)?;
    Ok(Json(json!({ "id": id, "user_id": user_id, "name": name })))
}

async fn count_view(State(store): State<Store>, Path(page): Path<i64>) -> Reply<StatusCode> {
    store.add_count(page, 1).await.map_err(status)?;
    Ok(StatusCode::ACCEPTED)
}

async fn views(State(store): State<Store>, Path(page): Path<i64>) -> Reply<Json<Value>> {
    Ok(Json(json!({ "views": store.count(page).await.map_err(status)? })))
}

async fn mark_present(State(store): State<Store>, Path(user): Path<i64>) -> Reply<StatusCode> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    store.set_presence(&[(user, now.as_secs() as i64)]).await.map_err(status)?;
    Ok(StatusCode::ACCEPTED)
}

fn status(error: anyhow::Error) -> StatusCode {
    match is_bad_row(&error) {
        true => StatusCode::UNPROCESSABLE_ENTITY,
        false => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
