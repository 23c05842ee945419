//! `/healthz`, `/readyz` and `/metrics`, on a port of their own that needs no token.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::{Router, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use prometheus_client::{encoding::text::encode, registry::Registry};

/// What `/readyz` answers. It starts as not ready.
#[derive(Clone, Default)]
pub struct Readiness(Arc<AtomicBool>);

impl Readiness {
    pub fn set(&self, ready: bool) {
        self.0.store(ready, Ordering::Relaxed);
    }

    fn status(&self) -> StatusCode {
        if self.0.load(Ordering::Relaxed) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
    }
}

/// Serves until the process ends.
pub async fn serve(address: SocketAddr, metrics: Registry) -> anyhow::Result<Readiness> {
    let readiness = Readiness::default();
    let (probed, metrics) = (readiness.clone(), Arc::new(metrics));
    let scrape = async move || {
        let mut text = String::new();
        encode(&mut text, &metrics)
            .map(|()| ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let routes = Router::new()
        .route("/healthz", get(async || "ok"))
        .route("/readyz", get(async move || probed.status()))
        .route("/metrics", get(scrape));
    tokio::spawn(axum::serve(super::listen(address).await?, routes).into_future());
    Ok(readiness)
}
