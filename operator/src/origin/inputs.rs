//! Reading what a job starts from into its store: ConfigMaps, and another job's Checkpoint.

use super::{
    drive,
    table::{Tracked, Wishes},
};
use crate::{api::in_time, site::Site};
use decent_crds::Checkpoint;
use decent_link::{blocking, now};
use decent_model::{ConfigMapKey, Generation, Input, Name, Progress, Snapshot};
use decent_protocol::{
    lease::Moment,
    owner::{Obstacle, Stall},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

/// The inputs, and the checkpoint to start from.
type Files = (Option<Snapshot>, Option<Generation>);

/// Each is for one generation of the spec.
pub enum Start {
    Unread,
    Reading,
    Read(i64, Box<Files>),
    Failed { generation: i64, stall: Stall, since: Moment, retry: Option<Moment> },
}

impl Start {
    /// Sets `wanted` if [`read`] should be called.
    pub fn files(
        &self,
        wishes: &Wishes,
        now: Moment,
        wanted: &mut bool,
    ) -> Result<Files, Obstacle> {
        let spec = &wishes.spec;
        match self {
            _ if spec.inputs.is_empty()
                && spec.checkpoint.as_ref().is_none_or(|policy| policy.from.is_none()) =>
            {
                Ok((None, None))
            }
            Self::Read(generation, files) if *generation == wishes.generation => {
                Ok((**files).clone())
            }
            Self::Failed { generation, stall, retry, .. } => {
                *wanted =
                    retry.is_some_and(|retry| now >= retry || *generation != wishes.generation);
                Err(Obstacle::Stalled(stall.clone()))
            }
            other => {
                *wanted = !matches!(other, Self::Reading);
                Err(Obstacle::NotYet)
            }
        }
    }

    pub fn retry_at(&self) -> Option<Moment> {
        if let Self::Failed { retry, .. } = self { *retry } else { None }
    }

    pub fn snapshots(&self) -> impl Iterator<Item = Snapshot> {
        let files = if let Self::Read(_, files) = self { Some(&**files) } else { None };
        files.into_iter().flat_map(|(inputs, from)| {
            inputs.iter().copied().chain(from.as_ref().map(|from| from.snapshot))
        })
    }
}

pub fn read(site: &Arc<Site>, job: &mut Tracked) {
    let since = match &mut job.start {
        Start::Failed { since, retry, .. } => {
            *retry = None;
            *since
        }
        start => {
            *start = Start::Reading;
            now().mono
        }
    };
    let (site, uid, namespace, arriving) =
        (site.clone(), job.uid.clone(), job.namespace.clone(), job.arriving.clone());
    let (generation, spec) = (job.wishes.generation, &job.wishes.spec);
    let (inputs, from) =
        (spec.inputs.clone(), spec.checkpoint.as_ref().and_then(|policy| policy.from.clone()));
    tokio::spawn(async move {
        let (_turn, _store) = (site.origin.readers.acquire().await, arriving.lock().await);
        let job = (&*site, &namespace, &uid);
        let files = async { Ok((config_maps(job, inputs).await?, checkpoint(job, from).await?)) };
        let start = match files.await {
            Ok(files) => Start::Read(generation, Box::new(files)),
            Err(stall) => {
                let at = now().mono;
                let wait = (since.until(at) / 4)
                    .clamp(Duration::from_millis(500), Duration::from_secs(20));
                Start::Failed { generation, stall, since, retry: Some(at + wait) }
            }
        };
        drive::update(&site, &uid, |job| job.start = start);
    });
}

fn missing(message: String) -> Stall {
    Stall { reason: "InputMissing", message }
}

fn unreadable(error: impl std::fmt::Display) -> Stall {
    Stall { reason: "InputUnreadable", message: format!("{error:#}") }
}

async fn config_maps(
    (site, namespace, uid): (&Site, &Name, &Name),
    inputs: Vec<Input>,
) -> Result<Option<Snapshot>, Stall> {
    let api = Api::<ConfigMap>::namespaced(site.client.clone(), namespace);
    let (mut maps, mut files) = (HashMap::new(), BTreeMap::new());
    for Input { path, config_map: ConfigMapKey { name, key } } in inputs {
        if !maps.contains_key(&name) {
            let found = in_time(api.get_opt(&name)).await.map_err(unreadable)?;
            maps.insert(
                name.clone(),
                found.ok_or_else(|| {
                    missing(format!("the namespace {namespace} has no ConfigMap {name}"))
                })?,
            );
        }
        let map = &maps[&name];
        let text =
            map.data.as_ref().and_then(|data| data.get(&key)).map(|text| text.clone().into_bytes());
        let bytes = text.or_else(|| Some(map.binary_data.as_ref()?.get(&key)?.0.clone()));
        files.insert(
            PathBuf::from(path),
            bytes.ok_or_else(|| missing(format!("the ConfigMap {name} has no key {key}")))?,
        );
    }
    let store = site.origin.archive.shelf(uid).store();
    blocking(move || (!files.is_empty()).then(|| store.snapshot_of(&files)).transpose())
        .await
        .map_err(unreadable)
}

async fn checkpoint(
    (site, namespace, uid): (&Site, &Name, &Name),
    from: Option<String>,
) -> Result<Option<Generation>, Stall> {
    let Some(name) = from else { return Ok(None) };
    let found =
        in_time(Api::<Checkpoint>::namespaced(site.client.clone(), namespace).get_opt(&name))
            .await
            .map_err(unreadable)?;
    let status = found
        .ok_or_else(|| missing(format!("the namespace {namespace} has no Checkpoint {name}")))?
        .status
        .unwrap_or_default();
    let source = status.job_uid.and_then(|owner| site.origin.shelf_in(namespace, &owner));
    let (source, generation) = source
        .zip(status.generation)
        .ok_or_else(|| missing(format!("the Checkpoint {name} is not ready")))?;
    let (store, manifest) = (site.origin.archive.shelf(uid).store(), generation.snapshot.manifest);
    blocking(move || store.copy_from(&source.store(), manifest)).await.map_err(unreadable)?;
    Ok(Some(Generation {
        number: 0,
        placement: 0,
        run: 0,
        progress: Progress::default(),
        request: None,
        ..generation
    }))
}
