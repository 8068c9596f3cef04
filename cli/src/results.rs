//! Reading from the operator's store, through the apiserver. See [`decent_crds::access`].

use anyhow::{Context, Result, anyhow, bail, ensure};
use decent_crds::access::{
    LogFile, Member, Results, SERVICE, TOKEN_HEADER, TOKEN_KEY, TOKEN_SECRET,
};
use decent_model::{Digest, Name, Snapshot};
use http::{Method, Request, StatusCode};
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use serde::de::DeserializeOwned;
use std::{sync::Arc, time::Duration};
use tokio::sync::Mutex;

#[derive(Clone)]
pub struct Desk {
    client: Client,
    base: String,
    token: Arc<Mutex<Option<Vec<u8>>>>,
}

/// What the store has of one job, or of one member of an array.
pub struct Shelf {
    desk: Desk,
    base: String,
    query: String,
}

/// The apiserver or the operator is away, and may return.
#[derive(Debug)]
pub struct Unreachable;

impl std::fmt::Display for Unreachable {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("cannot reach the operator through the apiserver")
    }
}

fn query(member: Option<u32>) -> String {
    member.map(|index| format!("member={index}")).unwrap_or_default()
}

/// The apiserver's own sentence, without the structure around it.
pub fn plainly(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!(status.message),
        other => other.into(),
    }
}

impl Desk {
    pub fn new(client: Client, operator_namespace: &str) -> Self {
        let base = format!(
            "/api/v1/namespaces/{operator_namespace}/services/{SERVICE}/proxy/v1/{}",
            client.default_namespace()
        );
        Self { client, base, token: Arc::default() }
    }

    /// `None` if the token is refused.
    async fn send(
        &self,
        method: Method,
        (path, body): (&str, &[u8]),
        token: &[u8],
    ) -> Result<Option<Vec<u8>>> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/{path}", self.base))
            .header(TOKEN_HEADER, token);
        let response =
            self.client.send(request.body(body.to_vec().into())?).await.context(Unreachable)?;
        let (status, body) = (
            response.status(),
            response.into_body().collect().await.context(Unreachable)?.to_bytes(),
        );
        if status.is_success() {
            return Ok(Some(body.into()));
        }
        // The apiserver answers in JSON, and the operator in plain words.
        match serde_json::from_slice::<kube::core::Status>(&body) {
            Ok(refusal) if status.is_server_error() => {
                Err(anyhow!(refusal.message).context(Unreachable))
            }
            Ok(refusal) => bail!("{Unreachable}: {}", refusal.message),
            Err(_) if status == StatusCode::SERVICE_UNAVAILABLE => {
                Err(anyhow!("{}", String::from_utf8_lossy(&body)).context(Unreachable))
            }
            Err(_) if status == StatusCode::UNAUTHORIZED => Ok(None),
            Err(_) => bail!("{}", String::from_utf8_lossy(&body)),
        }
    }

    async fn token(&self, refused: Option<&[u8]>) -> Result<Vec<u8>> {
        let mut held = self.token.lock().await;
        if let Some(token) = held.as_deref().filter(|&token| Some(token) != refused) {
            return Ok(token.to_vec());
        }
        self.send(Method::POST, ("token", b""), b"").await?;
        let secret = Api::<Secret>::default_namespaced(self.client.clone())
            .get(TOKEN_SECRET)
            .await
            .map_err(plainly);
        let secret =
            secret.context("reading logs and outputs needs leave to get the namespace's token")?;
        let token = secret
            .data
            .and_then(|mut data| data.remove(TOKEN_KEY))
            .context("the token's Secret is empty")?;
        Ok(held.insert(token.0).clone())
    }

    async fn call(&self, method: Method, what: (&str, &[u8])) -> Result<Vec<u8>> {
        let token = self.token(None).await?;
        if let Some(body) = self.send(method.clone(), what, &token).await? {
            return Ok(body);
        }
        self.send(method, what, &self.token(Some(&token)).await?)
            .await?
            .context("the operator refuses the namespace's token")
    }

    /// Fails unless the operator is there. It refuses the empty token, and that is answer enough.
    pub async fn greet(&self) -> Result<()> {
        self.send(Method::GET, ("jobs/any", b""), b"").await.map(drop)
    }

    pub async fn post(&self, path: &str, body: &[u8]) -> Result<Vec<u8>> {
        self.call(Method::POST, (path, body)).await
    }

    async fn json<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        Ok(serde_json::from_slice(&self.call(Method::GET, (path, b"")).await?)?)
    }

    pub async fn results(&self, job: &str, member: Option<u32>) -> Result<Results> {
        self.json(&format!("jobs/{job}?{}", query(member))).await
    }

    /// Those that have changed since the page of the ledger that is `known`.
    pub async fn members(
        &self,
        job: &str,
        known: Option<Digest>,
    ) -> Result<(Results, Vec<Member>)> {
        self.json(&format!(
            "jobs/{job}/members?{}",
            known.map(|page| format!("known={page}")).unwrap_or_default()
        ))
        .await
    }

    /// The operator hears of a new Job a moment after its creator does.
    pub async fn await_job(&self, job: &str, uid: &str) -> Result<()> {
        for pause in 0..10 {
            if self.results(job, None).await.is_ok_and(|results| *results.uid == *uid) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(10 << pause)).await;
        }
        self.results(job, None).await.map(drop)
    }

    pub fn shelf(&self, uid: &Name, member: Option<u32>) -> Shelf {
        Shelf { desk: self.clone(), base: format!("uids/{uid}"), query: query(member) }
    }
}

impl Shelf {
    fn path(&self, below: &str) -> String {
        format!("{}/{below}?{}", self.base, self.query)
    }

    pub async fn get(&self, below: &str) -> Result<Vec<u8>> {
        self.desk.call(Method::GET, (&self.path(below), b"")).await
    }

    pub async fn logs(&self) -> Result<Vec<LogFile>> {
        self.desk.json(&self.path("logs")).await
    }

    /// A page that begins at `offset`, which is within the log.
    pub async fn log(&self, log: &LogFile, offset: u64) -> Result<Vec<u8>> {
        let page = self.get(&format!("logs/{}/{}/{offset}", log.placement, log.run)).await?;
        ensure!(!page.is_empty(), "the log was removed as it was being read");
        Ok(page)
    }

    /// Has a running job's files brought to the site's cache, from which this shelf then reads.
    pub async fn peek(&mut self) -> Result<Snapshot> {
        let snapshot = serde_json::from_slice(&self.desk.post(&self.path("peek"), b"").await?)?;
        self.query += "&cached=true";
        Ok(snapshot)
    }
}
