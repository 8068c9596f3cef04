//! The operator's few ways of talking to the apiserver.

use anyhow::{Context, Result};
use decent_crds::API_VERSION;
use futures::StreamExt;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, Resource,
    api::{Patch, PatchParams},
    core::{DeserializeGuard, ObjectMeta},
    runtime::watcher,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use std::{collections::HashSet, fmt::Debug, time::Duration};

const TIMEOUT: Duration = Duration::from_secs(30);
pub const RETRY: Duration = Duration::from_secs(1);

/// A frozen apiserver must not freeze its caller.
pub async fn in_time<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T> {
    Ok(tokio::time::timeout(TIMEOUT, call).await.context("the apiserver did not answer")??)
}

pub fn has_code(error: &anyhow::Error, code: u16) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == code)
}

/// Turns one expected failure, such as 404, into `None`.
pub fn unless<T>(code: u16, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if has_code(&error, code) => Ok(None),
        other => other.map(Some),
    }
}

/// Versions of one resource are increasing integers.
pub fn version(metadata: &ObjectMeta) -> u64 {
    metadata.resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or(0)
}

pub enum Change<K> {
    Put(K),
    /// The UID of an object that this release cannot read. It still exists.
    Unreadable(String),
    /// The UID of an object that is gone.
    Gone(String),
    /// Everything that exists has been reported.
    Listed,
}

/// Reports every change, for ever. Objects that went while the watch was broken are reported too.
pub async fn watch<K>(
    api: Api<DeserializeGuard<K>>,
    config: watcher::Config,
    mut report: impl FnMut(Change<K>),
) where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let (mut known, mut unlisted) = (HashSet::new(), HashSet::new());
    let mut events = watcher(api, config).boxed();
    let mut failing = false;
    while let Some(event) = events.next().await {
        let was_failing = std::mem::replace(&mut failing, event.is_err());
        match event {
            Ok(watcher::Event::Init) => unlisted.clone_from(&known),
            Ok(watcher::Event::InitApply(object) | watcher::Event::Apply(object)) => {
                let uid = object.meta().uid.clone().unwrap_or_default();
                unlisted.remove(&uid);
                known.insert(uid);
                report(object.0.map_or_else(
                    |invalid| {
                        tracing::error!(kind = %K::kind(&()), name = invalid.metadata.name, error = invalid.error, "unreadable");
                        Change::Unreadable(invalid.metadata.uid.unwrap_or_default())
                    },
                    Change::Put,
                ));
            }
            Ok(watcher::Event::Delete(object)) => {
                object
                    .meta()
                    .uid
                    .as_ref()
                    .and_then(|uid| known.take(uid))
                    .into_iter()
                    .for_each(|uid| report(Change::Gone(uid)));
            }
            Ok(watcher::Event::InitDone) => {
                for uid in std::mem::take(&mut unlisted) {
                    known.remove(&uid);
                    report(Change::Gone(uid));
                }
                report(Change::Listed);
            }
            Err(error) => {
                if !was_failing {
                    tracing::warn!(kind = %K::kind(&()), %error, "cannot watch");
                }
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}

/// Replaces an object's status, and returns the new version. With `only_if`, it fails with 409
/// unless the object still has that version.
pub async fn write_status<K: Resource<DynamicType = ()>>(
    client: &Client,
    (namespace, name): (Option<&str>, &str),
    only_if: Option<u64>,
    status: &impl Serialize,
) -> Result<u64> {
    #[derive(Deserialize)]
    struct Written {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        #[serde(rename = "resourceVersion")]
        version: String,
    }

    let url = format!("{}/{name}/status", K::url_path(&(), namespace));
    let (request, content_type, body) = match only_if {
        Some(version) => {
            let metadata = json!({"name": name, "namespace": namespace, "resourceVersion": version.to_string()});
            let object = json!({"apiVersion": API_VERSION, "kind": K::kind(&()), "metadata": metadata, "status": status});
            (http::Request::put(url), "application/json", object)
        }
        None => (
            http::Request::patch(url),
            "application/json-patch+json",
            json!([{"op": "add", "path": "/status", "value": status}]),
        ),
    };
    let request = request
        .header(http::header::CONTENT_TYPE, content_type)
        .header(http::header::USER_AGENT, "decent-operator")
        .header(
            http::header::ACCEPT,
            "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
        )
        .body(serde_json::to_vec(&body)?)?;
    Ok(in_time(client.request::<Written>(request)).await?.metadata.version.parse()?)
}

/// Takes over every field from whoever applied an earlier release's.
pub async fn apply_definitions(client: Client) -> Result<()> {
    let (api, how) = (
        Api::<CustomResourceDefinition>::all(client),
        PatchParams::apply("decent-operator").force(),
    );
    for (plural, definition) in decent_crds::definitions::all() {
        let name = format!("{plural}.{}", decent_crds::GROUP);
        in_time(api.patch(&name, &how, &Patch::Apply(definition))).await?;
        tracing::info!(name, "applied");
    }
    Ok(())
}
