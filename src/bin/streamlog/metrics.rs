//! `serve --metrics`: the store's figures for Prometheus.

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use std::convert::Infallible;
use std::sync::atomic::AtomicU64;
use std::time::Duration;
use streamlog::{GroupStats, Name, Stats, Store, StreamStats};
use tokio::net::TcpListener;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

const MAX_CONNECTIONS: usize = 16;
const HEADER_TIME: Duration = Duration::from_secs(5);
const SCRAPE_TIME: Duration = Duration::from_secs(60);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Gauges = Family<Vec<(&'static str, String)>, Gauge<f64, AtomicU64>>;
/// A gauge's name, its help text, and how to read it.
type Reading<T> = (&'static str, &'static str, fn(&T) -> f64);

const OF_STREAMS: [Reading<StreamStats>; 4] = [
    ("stream_length", "Entries in the stream", |stream| stream.len as f64),
    ("stream_entries_added", "Entries that it has ever had", |stream| stream.entries_added as f64),
    ("stream_scheduled", "Entries that are scheduled for it", |stream| stream.scheduled as f64),
    ("stream_stored_bytes", "What its entries take", |stream| stream.stored_bytes as f64),
];

const OF_GROUPS: [Reading<GroupStats>; 9] = [
    ("group_consumers", "Consumers in the group", |group| group.consumers as f64),
    ("group_backlog", "Entries that it has not been given", |group| group.backlog as f64),
    ("group_pending", "Entries that it has not acknowledged", |group| group.pending as f64),
    ("group_waiting", "Entries that wait for a retry or their key", |group| group.waiting as f64),
    ("group_dead", "Its dead letters", |group| group.dead as f64),
    ("group_missed", "Entries that were trimmed before it read them", |group| group.missed as f64),
    ("group_paused", "1 while it is paused", |group| f64::from(group.is_paused)),
    ("group_oldest_pending_age_seconds", "Age of its oldest pending entry, by its ID", |group| {
        group.oldest_pending_age.unwrap_or_default().as_secs_f64()
    }),
    ("group_longest_idle_seconds", "Longest time since a held entry was delivered", |group| {
        group.longest_idle.unwrap_or_default().as_secs_f64()
    }),
];

pub async fn serve(listener: TcpListener, store: Store) {
    let mut connections = JoinSet::new();
    loop {
        while connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((socket, _)) = listener.accept().await else {
            // It is usually out of descriptors, which trying at once would not mend.
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let store = store.clone();
        let service =
            service_fn(move |request| answer(request.uri().path() == "/metrics", store.clone()));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIME).keep_alive(false);
        connections
            .spawn(timeout(SCRAPE_TIME, http.serve_connection(TokioIo::new(socket), service)));
    }
}

async fn answer(is_scrape: bool, store: Store) -> Result<Response<String>, Infallible> {
    let (status, kind, body) = if !is_scrape {
        (StatusCode::NOT_FOUND, "text/plain", "see /metrics\n".into())
    } else if let Ok(Ok(text)) = spawn_blocking(move || render(&store)).await {
        (StatusCode::OK, OPEN_METRICS, text)
    } else {
        (StatusCode::INTERNAL_SERVER_ERROR, "text/plain", "cannot gather the metrics\n".into())
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    Ok(response)
}

fn render(store: &Store) -> Result<String, std::fmt::Error> {
    let (mut registry, done) = (Registry::with_prefix("streamlog"), store.activity());
    for (name, help, count) in [
        ("commits", "Commits since the start", done.commits),
        ("syncs", "Syncs of the journal", done.syncs),
        ("checkpoints", "Checkpoints made", done.checkpoints),
        ("compactions", "Segments rewritten without their dead entries", done.compactions),
        ("evicted_entries", "Entries that were trimmed for the cap", done.evicted),
        ("background_errors", "Failures of background work", done.background_errors),
    ] {
        registry.register(name, help, ConstCounter::new(count));
    }
    let has_failed = ConstGauge::new(i64::from(done.has_failed));
    registry.register("failed", "1 if the store takes no writes until a restart", has_failed);
    // A store that has failed may tell no more, and is when the above matters most.
    match store.stats().and_then(|stats| Ok((stats, store.damaged_streams()?.len()))) {
        Ok((stats, damaged)) => register_content(&mut registry, &stats, damaged),
        Err(error) => tracing::warn!(%error, "cannot gather the streams' metrics"),
    }
    let mut text = String::new();
    encode(&mut text, &registry).map(|()| text)
}

fn register_content(registry: &mut Registry, stats: &Stats, damaged: usize) {
    for (name, help, value) in [
        ("disk_bytes", "Size of the store's files", stats.disk_bytes as f64),
        ("streams", "Streams in the store", (stats.streams.len() + stats.damaged.len()) as f64),
        ("damaged_streams", "Streams with entries that a read has found damaged", damaged as f64),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
    for (name, help, read) in OF_STREAMS {
        let gauges = Gauges::default();
        for stream in &stats.streams {
            gauges.get_or_create(&vec![("stream", label(&stream.name))]).set(read(stream));
        }
        registry.register(name, help, gauges);
    }
    for (name, help, read) in OF_GROUPS {
        let gauges = Gauges::default();
        for (stream, group) in
            stats.streams.iter().flat_map(|s| s.groups.iter().map(move |g| (s, g)))
        {
            let labels = vec![("stream", label(&stream.name)), ("group", label(&group.name))];
            gauges.get_or_create(&labels).set(read(group));
        }
        registry.register(name, help, gauges);
    }
}

/// As the name is displayed, but with backslashes doubled, so that no two names share a label.
fn label(name: &Name) -> String {
    let parts = name.split(|&byte| byte == b'\\').map(|part| Name::new(part).to_string());
    parts.collect::<Vec<_>>().join(r"\\")
}
