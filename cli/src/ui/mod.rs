//! `decent ui`: a page on loopback, which shows what the user's kubeconfig may see.
//!
//! Other users and other pages can reach the port, so all data wants a secret. It is in the address's
//! fragment, which a browser sends nowhere, and the page puts it in a header, which no other page can.
//! A cookie would go to every other port of this machine too.

mod overview;

use crate::{explain::explain, logs, results::Desk};
use anyhow::{Context, Result};
use axum::{
    Json, Router,
    extract::{Path, Query, Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use decent_crds::Job;
use decent_model::{Digest, Name};
use kube::{Api, Client, Config, ResourceExt};
use overview::Overview;
use serde::Deserialize;
use serde_json::{Value, json};
use std::{
    collections::HashMap,
    net::Ipv4Addr,
    sync::{Arc, Mutex, PoisonError},
};

const TOKEN_HEADER: &str = "x-decent-token";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; frame-ancestors 'none'; require-trusted-types-for 'script'";
const LOG_LINES: u64 = 200;
const ASSETS: [(&str, &str, &str); 7] = [
    ("/", "text/html", include_str!("page/index.html")),
    ("/style.css", "text/css", include_str!("page/style.css")),
    ("/main.js", "text/javascript", include_str!("page/main.js")),
    ("/parts.js", "text/javascript", include_str!("page/parts.js")),
    ("/map.js", "text/javascript", include_str!("page/map.js")),
    ("/timeline.js", "text/javascript", include_str!("page/timeline.js")),
    ("/job.js", "text/javascript", include_str!("page/job.js")),
];

#[derive(clap::Args)]
pub struct Options {
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Show the jobs of all namespaces, other sites' among them.
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

struct Server {
    config: Config,
    operator_namespace: String,
    token: Digest,
    overview: Overview,
    /// Each namespace has its own token for logs.
    desks: Mutex<HashMap<Name, (Client, Desk)>>,
}

type Answer = Result<Json<Value>, (StatusCode, String)>;

fn failed(error: impl Into<anyhow::Error>) -> (StatusCode, String) {
    (StatusCode::BAD_GATEWAY, format!("{:#}", error.into()))
}

impl Server {
    fn desk(&self, namespace: &Name, job: &str) -> Result<(Client, Desk)> {
        crate::job_name(job).ok().filter(|name| name == job).context("that is not a Job's name")?;
        let mut desks = self.desks.lock().unwrap_or_else(PoisonError::into_inner);
        if !desks.contains_key(namespace) {
            let mut config = self.config.clone();
            config.default_namespace = namespace.to_string();
            let client = Client::try_from(config)?;
            desks.insert(
                namespace.clone(),
                (client.clone(), Desk::new(client, &self.operator_namespace)),
            );
        }
        Ok(desks[namespace].clone())
    }
}

fn may_pass(server: &Server, request: &Request) -> bool {
    let said = |name| {
        request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    };
    // Another site's name may have been made to lead here. The port may be a tunnel's.
    let is_ours = said("host")
        .rsplit_once(':')
        .is_some_and(|(host, _)| ["127.0.0.1", "localhost"].contains(&host));
    let is_asset = ASSETS.iter().any(|asset| asset.0 == request.uri().path());
    is_ours && (is_asset || Digest::of(said(TOKEN_HEADER).as_bytes()) == server.token)
}

async fn guard(State(server): State<Arc<Server>>, request: Request, next: Next) -> Response {
    let mut response = match may_pass(&server, &request) {
        true => next.run(request).await,
        false => {
            (StatusCode::FORBIDDEN, "Open the address that `decent ui` printed.").into_response()
        }
    };
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

#[derive(Deserialize)]
struct Since {
    since: u64,
}

async fn changes(
    State(server): State<Arc<Server>>,
    Query(Since { since }): Query<Since>,
) -> Json<Value> {
    Json(server.overview.since(since))
}

async fn job(
    State(server): State<Arc<Server>>,
    Path((namespace, name)): Path<(Name, String)>,
) -> Answer {
    let client = server.desk(&namespace, &name).map_err(failed)?.0;
    let job: Job = Api::default_namespaced(client.clone())
        .get(&name)
        .await
        .map_err(|error| failed(crate::results::plainly(error)))?;
    let (status, uid) = (
        job.status.clone().unwrap_or_default(),
        job.uid().and_then(|uid| uid.parse::<Name>().ok()),
    );
    let kept = status.checkpoint.iter().chain(&status.earlier_checkpoints);
    let saved = kept.map(|it| json!({"name": uid.as_ref().map(|uid| decent_model::checkpoint_name(&name, uid, it.number)), "time": it.time, "bytes": it.snapshot.bytes, "stallMillis": it.stall_millis}));
    let why = explain(&name, &job.spec, &status).map_err(failed)?;
    Ok(Json(json!({"status": status, "checkpoints": saved.collect::<Vec<_>>(), "why": why})))
}

async fn log(
    State(server): State<Arc<Server>>,
    Path((namespace, name)): Path<(Name, String)>,
) -> Answer {
    let desk = server.desk(&namespace, &name).map_err(failed)?.1;
    Ok(Json(logs::tail(&desk, &name, LOG_LINES).await.map_err(failed)?.into()))
}

pub async fn serve(config: Config, operator_namespace: &str, options: Options) -> Result<()> {
    let mut random = [0; 32];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
    let (token, overview) = (
        Digest::of(&random).to_string(),
        Overview::follow(Client::try_from(config.clone())?, options.all_namespaces),
    );
    let server = Arc::new(Server {
        config,
        operator_namespace: operator_namespace.into(),
        token: Digest::of(token.as_bytes()),
        overview,
        desks: Mutex::default(),
    });
    let data = Router::new()
        .route("/api/changes", get(changes))
        .route("/api/jobs/{namespace}/{name}", get(job))
        .route("/api/logs/{namespace}/{name}", get(log));
    let with_asset = |router: Router<_>, (path, kind, text): (&str, &str, &'static str)| {
        let kind = format!("{kind}; charset=utf-8");
        router.route(path, get(async move || ([(header::CONTENT_TYPE, kind.clone())], text)))
    };
    let router = ASSETS
        .into_iter()
        .fold(data, with_asset)
        .layer(middleware::from_fn_with_state(server.clone(), guard))
        .with_state(server);
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, options.port))
        .await
        .context("cannot listen on that port")?;
    println!("http://{}/#{token}", listener.local_addr()?);
    eprintln!("Open that address, and keep it to yourself. Ctrl-C stops the page.");
    Ok(axum::serve(listener, router).await?)
}
