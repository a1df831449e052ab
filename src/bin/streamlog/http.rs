//! `serve --metrics`: the pages for Prometheus and for health checks.

use crate::metrics::Metrics;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

/// Scrapes take turns, so that they leave connections for the health checks.
const MAX_CONNECTIONS: usize = 64;
static SCRAPES: Semaphore = Semaphore::const_new(2);
const HEADER_TIME: Duration = Duration::from_secs(5);
const SCRAPE_TIME: Duration = Duration::from_secs(60);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(listener: TcpListener, metrics: Arc<Metrics>) {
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
        let metrics = Arc::clone(&metrics);
        let service = service_fn(move |request| {
            answer(request.uri().path().to_owned(), Arc::clone(&metrics))
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIME)
            .keep_alive(false)
            .half_close(true);
        connections
            .spawn(timeout(SCRAPE_TIME, http.serve_connection(TokioIo::new(socket), service)));
    }
}

async fn answer(path: String, metrics: Arc<Metrics>) -> Result<Response<String>, Infallible> {
    let plain = |status, text: &str| (status, "text/plain", format!("{text}\n"));
    let (store, cluster) = (metrics.served.store(), metrics.served.cluster());
    let (status, kind, body) = match &*path {
        "/readyz" if cluster.as_ref().is_some_and(|cluster| cluster.leader().is_none()) => {
            plain(StatusCode::SERVICE_UNAVAILABLE, "the node knows of no leader")
        }
        // A node opens its store again by itself, or ends its process.
        "/healthz" | "/readyz" if cluster.is_none() && store.activity().has_failed => {
            plain(StatusCode::SERVICE_UNAVAILABLE, "the store has failed, and needs a restart")
        }
        "/readyz" if matches!(store.remote_status(), Ok(Some(status)) if status.is_fenced) => {
            plain(StatusCode::SERVICE_UNAVAILABLE, "another store has taken over its bucket")
        }
        "/readyz" if !metrics.server.is_ready() => {
            plain(StatusCode::SERVICE_UNAVAILABLE, "clients are paused, or there are too many")
        }
        "/healthz" | "/readyz" => plain(StatusCode::OK, "ok"),
        "/metrics" => {
            let _turn = SCRAPES.acquire().await;
            match spawn_blocking(move || metrics.render()).await {
                Ok(Ok(text)) => (StatusCode::OK, OPEN_METRICS, text),
                _ => plain(StatusCode::INTERNAL_SERVER_ERROR, "cannot gather the metrics"),
            }
        }
        _ => plain(StatusCode::NOT_FOUND, "see /metrics, /healthz and /readyz"),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    Ok(response)
}
