//! Reading from the operator's store, through the apiserver. See [`decent_crds::access`].

use anyhow::{Context, Result, anyhow, bail};
use decent_crds::access::{Results, SERVICE, TOKEN_HEADER, TOKEN_KEY, TOKEN_SECRET};
use http::{Method, Request, StatusCode};
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use tokio::sync::Mutex;

pub struct Desk {
    client: Client,
    base: String,
    token: Mutex<Option<Vec<u8>>>,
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
        Self { client, base, token: Mutex::default() }
    }

    /// `None` if the token is refused.
    async fn send(&self, method: Method, path: &str, token: &[u8]) -> Result<Option<Vec<u8>>> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/{path}", self.base))
            .header(TOKEN_HEADER, token);
        let response = self.client.send(request.body(Vec::new().into())?).await.map_err(plainly)?;
        let (status, body) = (response.status(), response.into_body().collect().await?.to_bytes());
        if status.is_success() {
            return Ok(Some(body.into()));
        }
        // The apiserver answers in JSON, and the operator in plain words.
        match serde_json::from_slice::<kube::core::Status>(&body) {
            Ok(refusal) => {
                bail!("cannot reach the operator through the apiserver: {}", refusal.message)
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
        self.send(Method::POST, "token", b"").await?;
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

    pub async fn get(&self, path: &str) -> Result<Vec<u8>> {
        let token = self.token(None).await?;
        if let Some(body) = self.send(Method::GET, path, &token).await? {
            return Ok(body);
        }
        self.send(Method::GET, path, &self.token(Some(&token)).await?)
            .await?
            .context("the operator refuses the namespace's token")
    }

    pub async fn results(&self, job: &str) -> Result<Results> {
        Ok(serde_json::from_slice(&self.get(&format!("jobs/{job}")).await?)?)
    }
}
