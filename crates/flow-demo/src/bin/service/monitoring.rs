//! `/health` and `/metrics`. Both read flow's snapshots when asked, so requests pay nothing.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use flow_batch::{Health, Metrics};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};

use crate::app::App;

/// A write that has waited this long means that the database is not keeping up.
const LONGEST_LOSS_WINDOW: Duration = Duration::from_secs(5);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

fn batchers(app: &App) -> [(&'static str, Health, Metrics); 3] {
    [
        ("events", app.events.health(), app.events.metrics()),
        ("views", app.views.health(), app.views.metrics()),
        ("presence", app.presence.health(), app.presence.metrics()),
    ]
}

pub async fn health(State(app): State<Arc<App>>) -> (StatusCode, Json<Value>) {
    let mut status = StatusCode::OK;
    let mut report = json!({});
    for (name, Health { held, is_full, oldest_pending_age, .. }, _) in batchers(&app) {
        if is_full || oldest_pending_age > LONGEST_LOSS_WINDOW {
            status = StatusCode::SERVICE_UNAVAILABLE;
        }
        let seconds = oldest_pending_age.as_secs_f64();
        report[name] = json!({ "held": held, "full": is_full, "loss_window_seconds": seconds });
    }
    (status, Json(report))
}

pub async fn metrics(State(app): State<Arc<App>>) -> impl IntoResponse {
    let (batchers, mut scrape) = (batchers(&app), Scrape(Registry::with_prefix("flow")));
    let each =
        |read: fn(&Metrics) -> u64| batchers.iter().map(move |(name, _, m)| (*name, read(m)));
    scrape.counter("batch_adds", "Items admitted", each(|m| m.adds));
    scrape.counter("batch_written", "Rows written", each(|m| m.written));
    scrape.counter("batch_coalesced", "Items merged into another", each(|m| m.coalesced));
    scrape.counter("batch_dead_lettered", "Rows given up on", each(|m| m.dead_lettered));
    scrape.counter("batch_flushes", "Batches sent", each(|m| m.flushes));
    scrape.counter("batch_retries", "Batches sent again", each(|m| m.retries));

    let each = |read: fn(&Health) -> f64| batchers.iter().map(move |(name, h, _)| (*name, read(h)));
    scrape.gauge("batch_held", "Items buffered or in flight", each(|h| h.held as f64));
    let ages = each(|h| h.oldest_pending_age.as_secs_f64());
    scrape.gauge("batch_loss_window_seconds", "Age of the oldest unwritten item", ages);

    let caches = [
        ("event_by_id", app.event_by_id.dedup().stats()),
        ("views_by_page", app.views_by_page.dedup().stats()),
    ];
    let each = |read: fn(&flow_dedup::Stats) -> u64| caches.iter().map(move |(n, s)| (*n, read(s)));
    scrape.counter("dedup_hits", "Reads answered from the cache", each(|s| s.hits));
    scrape.counter("dedup_joined", "Reads that shared a load", each(|s| s.joined));
    scrape.counter("dedup_misses", "Reads that started a load", each(|s| s.misses));
    scrape.counter("dedup_failures", "Loads that failed", each(|s| s.failures));
    scrape.gauge("pool_running", "Queries in flight", [("reads", app.reads.running() as f64)]);

    let mut text = String::new();
    encode(&mut text, &scrape.0).expect("writing to a String cannot fail");
    ([(CONTENT_TYPE, OPEN_METRICS)], text)
}

/// One reading of every metric, labelled with the name of its primitive.
struct Scrape(Registry);

type ByName<M> = Family<[(&'static str, &'static str); 1], M>;

impl Scrape {
    fn counter(
        &mut self,
        metric: &str,
        help: &str,
        values: impl IntoIterator<Item = (&'static str, u64)>,
    ) {
        let family = ByName::<Counter>::default();
        for (name, value) in values {
            family.get_or_create(&[("name", name)]).inc_by(value);
        }
        self.0.register(metric, help, family);
    }

    fn gauge(
        &mut self,
        metric: &str,
        help: &str,
        values: impl IntoIterator<Item = (&'static str, f64)>,
    ) {
        let family = ByName::<Gauge<f64, AtomicU64>>::default();
        for (name, value) in values {
            family.get_or_create(&[("name", name)]).set(value);
        }
        self.0.register(metric, help, family);
    }
}
