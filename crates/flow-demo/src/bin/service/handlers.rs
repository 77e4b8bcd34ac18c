//! The routes that read and write.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};
use flow_batch::Rejected;
use flow_demo::store::{Event, is_bad_row};
use serde_json::{Value, json};

use crate::app::App;

/// Answers once the row is committed.
pub async fn create_event(
    State(app): State<Arc<App>>,
    Path(user_id): Path<i64>,
    name: String,
) -> Result<(StatusCode, Json<Value>), Refusal> {
    match app.events.try_submit(Event { user_id, name })?.await {
        Ok(id) => Ok((StatusCode::CREATED, Json(json!({ "id": id })))),
        Err(error) if error.inner().is_some_and(is_bad_row) => Err(Refusal::BadName),
        Err(error) => Err(Refusal::database(error)),
    }
}

pub async fn event(
    State(app): State<Arc<App>>,
    Path(id): Path<i64>,
) -> Result<Json<Value>, Refusal> {
    let event = app.event_by_id.call(id).await.map_err(Refusal::database)?;
    let Event { user_id, name } = event.ok_or(Refusal::NotFound)?;
    Ok(Json(json!({ "id": id, "user_id": user_id, "name": name })))
}

/// Answers before the view is written, so a crash can lose the last window's views.
pub async fn count_view(
    State(app): State<Arc<App>>,
    Path(page): Path<i64>,
) -> Result<StatusCode, Refusal> {
    app.views.try_enqueue((page, 1))?;
    Ok(StatusCode::ACCEPTED)
}

pub async fn views(
    State(app): State<Arc<App>>,
    Path(page): Path<i64>,
) -> Result<Json<Value>, Refusal> {
    let views = app.views_by_page.call(page).await.map_err(Refusal::database)?;
    Ok(Json(json!({ "views": views })))
}

pub async fn mark_present(
    State(app): State<Arc<App>>,
    Path(user): Path<i64>,
) -> Result<StatusCode, Refusal> {
    app.presence.try_enqueue((user, unix_seconds() as i64))?;
    Ok(StatusCode::ACCEPTED)
}

fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

pub enum Refusal {
    /// Nothing was admitted, so the client can safely try again.
    Full,
    NotFound,
    BadName,
    Database,
}

impl Refusal {
    /// Logs the cause, at most once a second: an outage fails every request.
    fn database(error: impl Display) -> Self {
        static LOGGED_AT: AtomicU64 = AtomicU64::new(0);
        let now = unix_seconds();
        if LOGGED_AT.swap(now, Ordering::Relaxed) != now {
            tracing::error!("a request failed: {error}");
        }
        Self::Database
    }
}

impl<T> From<Rejected<T>> for Refusal {
    fn from(_: Rejected<T>) -> Self {
        Self::Full
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        match self {
            Self::Full => (
                StatusCode::SERVICE_UNAVAILABLE,
                [(RETRY_AFTER, "1")],
                "too many unwritten items\n",
            )
                .into_response(),
            Self::NotFound => (StatusCode::NOT_FOUND, "no such event\n").into_response(),
            Self::BadName => (StatusCode::UNPROCESSABLE_ENTITY, "the database refused this name\n")
                .into_response(),
            Self::Database => {
                (StatusCode::INTERNAL_SERVER_ERROR, "the database failed\n").into_response()
            }
        }
    }
}
