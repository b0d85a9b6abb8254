//! The four routes, all read-only.

use std::time::Instant;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};

use super::address::cannot_be_rebound;
use super::{Monitor, metrics, page};
use crate::console::lock;

/// `is_local` says that only this machine is meant to see the monitor.
pub(super) fn router(monitor: Monitor, is_local: bool) -> Router {
    Router::new()
        .route("/", get(async || Html(page::DOCUMENT.as_str())))
        .route("/api/status", get(status))
        .route("/metrics", get(prometheus))
        .route("/healthz", get(health))
        .fallback(async || (StatusCode::NOT_FOUND, "the monitor has /, /api/status, /metrics and /healthz\n"))
        .layer(middleware::from_fn_with_state(is_local, guard))
        .with_state(monitor)
}

async fn guard(State(is_local): State<bool>, request: Request, next: Next) -> Response {
    // A browser always names a host; a load balancer's check may not.
    let is_foreign =
        request.headers().get(header::HOST).is_some_and(|host| !host.to_str().is_ok_and(cannot_be_rebound));
    let response = if is_local && is_foreign {
        (StatusCode::FORBIDDEN, "the monitor listens on loopback: ask for it as localhost or by IP address\n")
            .into_response()
    } else {
        next.run(request).await
    };
    let headers = [
        ("content-security-policy", page::POLICY.as_str()),
        ("cache-control", "no-store"),
        ("x-content-type-options", "nosniff"),
        ("cross-origin-resource-policy", "same-origin"),
    ];
    (headers, response).into_response()
}

async fn status(State(monitor): State<Monitor>) -> impl IntoResponse {
    // In this order, whoever is woken by the look knows that the snapshot is no older than its own last change.
    monitor.looked.send_replace(Some(Instant::now()));
    Json(monitor.snapshot())
}

async fn prometheus(State(monitor): State<Monitor>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::render(&lock(&monitor.board), Instant::now()))
}

async fn health(State(monitor): State<Monitor>) -> impl IntoResponse {
    match monitor.snapshot().problem {
        None => (StatusCode::OK, "ok\n".to_owned()),
        Some(problem) => (StatusCode::SERVICE_UNAVAILABLE, format!("stuck: {}\n", problem.message)),
    }
}
