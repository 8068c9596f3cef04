//! The little of each Job and Subsystem that the map and the timeline need, kept current by watches. The
//! page is sent only what has changed.

use crate::queue::note;
use decent_crds::{Job, Subsystem};
use futures::StreamExt;
use kube::{
    Api, Client, Resource, ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

#[derive(Default)]
struct Rows {
    version: u64,
    /// By key: when it last changed, and the row, which is null once its object has gone.
    rows: HashMap<String, (u64, Value)>,
    /// Why each kind cannot be watched.
    troubles: BTreeMap<String, String>,
}

impl Rows {
    fn put(&mut self, key: String, row: Value) {
        if self.rows.get(&key).is_none_or(|old| old.1 != row) {
            self.version += 1;
            self.rows.insert(key, (self.version, row));
        }
    }
}

#[derive(Clone, Default)]
pub struct Overview(Arc<Mutex<Rows>>);

fn job_row(job: &Job) -> Value {
    let status = job.status.clone().unwrap_or_default();
    let started = status.attempts.iter().filter_map(|it| {
        Some(json!({"cluster": it.subsystem, "start": it.started_at?.0, "end": it.ended_at.map(|end| end.0), "nodes": it.nodes, "ending": it.reason}))
    });
    let spread = status.array.iter().flat_map(|array| array.subsystems.keys()).filter_map(|cluster| {
        Some(json!({"cluster": cluster, "start": status.started_at?.0, "end": null, "nodes": 0, "ending": null}))
    });
    json!({
        "kind": "Job", "namespace": job.namespace(), "name": job.name_any(), "phase": status.phase, "cluster": status.subsystem,
        "created": job.creation_timestamp().map(|time| time.0.as_second()), "note": note(&status),
        "spans": started.chain(spread).collect::<Vec<_>>(),
    })
}

fn cluster_row(cluster: &Subsystem) -> Value {
    let status = cluster.status.clone().unwrap_or_default();
    let (state, message) =
        status.conditions.first().map_or(("Unknown", ""), |ready| (&ready.reason, &ready.message));
    json!({
        "kind": "Subsystem", "name": cluster.name_any(), "site": cluster.spec.peer.as_ref().map(|peer| &peer.site), "system": status.system,
        "state": state, "message": message, "nodes": status.nodes, "idle": status.idle_nodes, "queued": status.queued_jobs, "speed": status.link_speed,
    })
}

impl Overview {
    pub fn follow(client: Client, all_namespaces: bool) -> Self {
        let overview = Self::default();
        let jobs = if all_namespaces {
            Api::all(client.clone())
        } else {
            Api::default_namespaced(client.clone())
        };
        tokio::spawn(overview.clone().watch(jobs, job_row));
        tokio::spawn(overview.clone().watch(Api::all(client), cluster_row));
        overview
    }

    fn rows(&self) -> MutexGuard<'_, Rows> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn watch<K>(self, api: Api<K>, row: fn(&K) -> Value)
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug + Send + 'static,
    {
        let (kind, mut unlisted) = (K::kind(&()).into_owned(), HashSet::new());
        let key = |object: &K| {
            format!("{kind}/{}/{}", object.namespace().unwrap_or_default(), object.name_any())
        };
        let mut events = watcher(api, watcher::Config::default()).default_backoff().boxed();
        while let Some(event) = events.next().await {
            let mut rows = self.rows();
            if !matches!(event, Ok(watcher::Event::Init)) {
                rows.troubles.remove(&kind);
            }
            match event {
                Ok(watcher::Event::Init) => {
                    unlisted =
                        rows.rows.keys().filter(|key| key.starts_with(&kind)).cloned().collect()
                }
                Ok(watcher::Event::InitApply(object) | watcher::Event::Apply(object)) => {
                    unlisted.remove(&key(&object));
                    rows.put(key(&object), row(&object));
                }
                Ok(watcher::Event::Delete(object)) => rows.put(key(&object), Value::Null),
                Ok(watcher::Event::InitDone) => {
                    unlisted.drain().for_each(|key| rows.put(key, Value::Null))
                }
                Err(error) => drop(
                    rows.troubles
                        .insert(kind.clone(), format!("{kind}s cannot be watched: {error}")),
                ),
            }
        }
    }

    pub fn since(&self, version: u64) -> Value {
        let all = self.rows();
        let changed: BTreeMap<_, _> = all
            .rows
            .iter()
            .filter(|(_, row)| row.0 > version)
            .map(|(key, row)| (key, &row.1))
            .collect();
        json!({"version": all.version, "rows": changed, "troubles": all.troubles.values().collect::<Vec<_>>()})
    }
}
