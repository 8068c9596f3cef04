//! Serving logs and outputs to users, and taking their uploads, through the apiserver's service proxy. See
//! [`decent_crds::access`] for how RBAC decides who may read them.

use crate::{
    api::in_time,
    origin::{archive::Shelf, uploads, users},
    server::accept_each,
    site::Site,
};
use axum::{
    Json, Router,
    body::{Body, to_bytes},
    extract::{Path, Query, State},
    http::{HeaderMap, StatusCode},
    routing::{get, post},
};
use decent_crds::access::{LogFile, Member, Results, TOKEN_HEADER, TOKEN_KEY, TOKEN_SECRET};
use decent_link::{blocking, identity::random_secret, lock, now, tls};
use decent_model::{Digest, Name, Snapshot};
use decent_protocol::{lease::Moment, wire::LOG_PAGE};
use decent_store::{MAX_OBJECT, Store, disk};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, Patch, PatchParams};
use serde::Deserialize;
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::net::TcpListener;

/// A token is handed out for this long, and accepted for as long again.
const TOKEN_LIFE: Duration = Duration::from_secs(600);
/// The least time between writes of one namespace's Secret, since anyone may ask for one.
const WRITE_PACE: Duration = Duration::from_secs(2);

type Answer<T> = Result<T, (StatusCode, String)>;

struct Desk {
    site: Arc<Site>,
    /// Each namespace's tokens and when they were made, newest last.
    tokens: Mutex<HashMap<Name, Vec<(String, Moment)>>>,
    written: tokio::sync::Mutex<HashMap<Name, Moment>>,
}

pub async fn listen(site: Arc<Site>, listener: TcpListener) {
    let desk = Arc::new(Desk {
        site: site.clone(),
        tokens: Mutex::default(),
        written: Default::default(),
    });
    let router = Router::new()
        .route("/v1/{namespace}/token", post(issue_token))
        .route("/v1/{namespace}/jobs/{name}", get(results))
        .route("/v1/{namespace}/jobs/{name}/members", get(members))
        .route("/v1/{namespace}/uids/{uid}/peek", post(peek))
        .route("/v1/{namespace}/uids/{uid}/logs", get(logs))
        .route("/v1/{namespace}/uids/{uid}/logs/{placement}/{run}/{offset}", get(log))
        .route("/v1/{namespace}/uids/{uid}/{kind}/{digest}", get(object).post(upload))
        .with_state(desk);
    accept_each(&listener, |socket, permit| {
        let (site, service) = (site.clone(), TowerToHyperService::new(router.clone()));
        async move {
            let _permit = permit;
            let stream =
                tls::accept_anonymous(socket, site.authority.operator_credentials()?).await?;
            Ok(hyper::server::conn::http1::Builder::new()
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(stream), service)
                .await?)
        }
    })
    .await;
}

fn failed(error: impl std::fmt::Display) -> (StatusCode, String) {
    (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))
}

fn no_such_job(namespace: &Name) -> (StatusCode, String) {
    (
        StatusCode::NOT_FOUND,
        format!("the namespace {namespace} has no such Job, and none that was lately deleted"),
    )
}

async fn issue_token(State(desk): State<Arc<Desk>>, Path(namespace): Path<Name>) -> Answer<()> {
    if !desk.site.origin.is_ready() {
        return Err((StatusCode::SERVICE_UNAVAILABLE, "the operator is starting".into()));
    }
    if !desk.site.origin.has_namespace(&namespace) {
        return Err(no_such_job(&namespace));
    }
    let (mut written, at) = (desk.written.lock().await, now().mono);
    if written.get(&namespace).is_some_and(|&last| at < last + WRITE_PACE) {
        return Ok(());
    }
    let token = {
        let mut tokens = lock(&desk.tokens);
        let tokens = tokens.entry(namespace.clone()).or_default();
        tokens.retain(|(_, made)| at < *made + 2 * TOKEN_LIFE);
        if tokens.last().is_none_or(|(_, made)| at >= *made + TOKEN_LIFE) {
            tokens.push((random_secret().map_err(failed)?, at));
        }
        tokens[tokens.len() - 1].0.clone()
    };
    let secret = serde_json::json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": TOKEN_SECRET}, "stringData": {TOKEN_KEY: token}});
    let secrets = Api::<Secret>::namespaced(desk.site.client.clone(), &namespace);
    in_time(secrets.patch(
        TOKEN_SECRET,
        &PatchParams::apply("decent-operator").force(),
        &Patch::Apply(secret),
    ))
    .await
    .map_err(failed)?;
    written.insert(namespace, at);
    Ok(())
}

impl Desk {
    fn check(&self, namespace: &Name, headers: &HeaderMap) -> Answer<()> {
        // Hashes are compared, so that the time taken says nothing about the token.
        let shown = headers.get(TOKEN_HEADER).map(|token| Digest::of(token.as_bytes()));
        let good = |(token, made): &(String, Moment)| {
            shown == Some(Digest::of(token.as_bytes())) && now().mono < *made + 2 * TOKEN_LIFE
        };
        if lock(&self.tokens).get(namespace).is_some_and(|tokens| tokens.iter().any(good)) {
            return Ok(());
        }
        Err((
            StatusCode::UNAUTHORIZED,
            format!(
                "this needs the token in the Secret {TOKEN_SECRET} of the namespace {namespace}"
            ),
        ))
    }

    fn shelf(
        &self,
        (namespace, uid, member): (&Name, &Name, Option<u32>),
        headers: &HeaderMap,
    ) -> Answer<Shelf> {
        self.check(namespace, headers)?;
        self.site.origin.shelf_in(namespace, uid, member).ok_or_else(|| no_such_job(namespace))
    }
}

/// What a request may narrow itself by.
#[derive(Deserialize)]
struct Which {
    member: Option<u32>,
    /// The last page of an array's ledger that the reader knows.
    known: Option<Digest>,
    /// The object is in the namespace's cache.
    #[serde(default)]
    cached: bool,
}

async fn results(
    State(desk): State<Arc<Desk>>,
    Path((namespace, name)): Path<(Name, String)>,
    Query(which): Query<Which>,
    headers: HeaderMap,
) -> Answer<Json<Results>> {
    desk.check(&namespace, &headers)?;
    let found = users::results(&desk.site, &namespace, &name, which.member).await;
    found.map_err(failed)?.map(Json).ok_or_else(|| no_such_job(&namespace))
}

async fn members(
    State(desk): State<Arc<Desk>>,
    Path((namespace, name)): Path<(Name, String)>,
    Query(which): Query<Which>,
    headers: HeaderMap,
) -> Answer<Json<(Results, Vec<Member>)>> {
    desk.check(&namespace, &headers)?;
    let found = users::members(&desk.site, &namespace, &name, which.known).await;
    found.map_err(failed)?.map(Json).ok_or_else(|| no_such_job(&namespace))
}

async fn logs(
    State(desk): State<Arc<Desk>>,
    Path((namespace, uid)): Path<(Name, Name)>,
    Query(which): Query<Which>,
    headers: HeaderMap,
) -> Answer<Json<Vec<LogFile>>> {
    let shelf = desk.shelf((&namespace, &uid, which.member), &headers)?;
    blocking(move || shelf.logs()).await.map(Json).map_err(failed)
}

async fn log(
    State(desk): State<Arc<Desk>>,
    Path((namespace, uid, placement, run, offset)): Path<(Name, Name, u32, u32, u64)>,
    Query(which): Query<Which>,
    headers: HeaderMap,
) -> Answer<Vec<u8>> {
    let path = desk.shelf((&namespace, &uid, which.member), &headers)?.log(placement, run);
    blocking(move || disk::read_range(&path, offset, LOG_PAGE)).await.map_err(failed)
}

async fn object(
    State(desk): State<Arc<Desk>>,
    Path((namespace, uid, kind, digest)): Path<(Name, Name, String, Digest)>,
    Query(which): Query<Which>,
    headers: HeaderMap,
) -> Answer<Vec<u8>> {
    let own = desk.shelf((&namespace, &uid, which.member), &headers)?.store();
    let store = if which.cached { users::cache(&desk.site, &namespace) } else { own };
    let read = if kind == "manifests" { Store::stored_manifest } else { Store::stored_chunk };
    blocking(move || read(&store, digest)).await.map_err(failed)
}

async fn peek(
    State(desk): State<Arc<Desk>>,
    Path((namespace, uid)): Path<(Name, Name)>,
    Query(which): Query<Which>,
    headers: HeaderMap,
) -> Answer<Json<Snapshot>> {
    desk.check(&namespace, &headers)?;
    users::peek(&desk.site, (&namespace, &uid), which.member.unwrap_or(0))
        .await
        .map(Json)
        .map_err(failed)
}

/// Answers with the chunks of a manifest that are missing.
async fn upload(
    State(desk): State<Arc<Desk>>,
    Path((namespace, uid, kind, digest)): Path<(Name, Name, String, Digest)>,
    headers: HeaderMap,
    body: Body,
) -> Answer<Json<Vec<Digest>>> {
    // Nothing is read from a stranger.
    desk.shelf((&namespace, &uid, None), &headers)?;
    let (job, stored) =
        ((&namespace, &uid), to_bytes(body, MAX_OBJECT).await.map_err(failed)?.into());
    let missing = match &*kind {
        "manifests" => uploads::manifest(&desk.site, job, digest, stored).await,
        _ => uploads::chunk(&desk.site, job, digest, stored).await.map(|()| Vec::new()),
    };
    missing.map(Json).map_err(failed)
}
