//! What Kubernetes and Prometheus ask of a replica, over plain HTTP.

use crate::{election::Election, metrics, server::accept_each, site::Site};
use axum::{Router, extract::State, http::StatusCode, routing::get};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use std::sync::{Arc, OnceLock};
use tokio::net::TcpListener;

pub struct Replica {
    pub election: Arc<Election>,
    /// Set once it leads.
    pub site: OnceLock<Arc<Site>>,
}

/// A standby is ready, since it passes connections on. Losing the apiserver changes nothing.
async fn readiness(State(replica): State<Arc<Replica>>) -> StatusCode {
    let is_ready = replica
        .site
        .get()
        .map_or(replica.election.leader().is_some(), |site| site.origin.is_ready());
    if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

/// It takes the locks that all work needs, so an operator that is stuck fails it.
async fn liveness(State(replica): State<Arc<Replica>>) {
    if let Some(site) = replica.site.get() {
        site.origin.touch();
        drop(site.federation.read());
    }
}

pub async fn listen(replica: Arc<Replica>, listener: TcpListener) {
    let scrape = async |State(replica): State<Arc<Replica>>| {
        let text =
            decent_link::blocking(move || metrics::text(replica.site.get().map(|site| &**site)))
                .await;
        ([("content-type", "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
    };
    let router = Router::new()
        .route("/healthz", get(liveness))
        .route("/readyz", get(readiness))
        .route("/metrics", get(scrape))
        .with_state(replica);
    accept_each(&listener, |socket, permit| {
        let service = TowerToHyperService::new(router.clone());
        async move {
            let (_permit, mut server) = (permit, hyper::server::conn::http1::Builder::new());
            Ok(server
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(socket), service)
                .await?)
        }
    })
    .await;
}
