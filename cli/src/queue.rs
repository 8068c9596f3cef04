//! `decent queue` and `decent clusters`.

use crate::{
    print::{self, Format},
    results::{Desk, plainly},
    table::Table,
};
use anyhow::Result;
use decent_crds::{Job, Subsystem, access::Member};
use decent_model::{ConditionKind, JobStatus, Phase, array};
use decent_scheduler::explain::roughly;
use kube::{Api, ResourceExt, api::ListParams};
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// A page at a time, as kubectl does.
pub async fn list<K: Clone + DeserializeOwned + std::fmt::Debug>(
    api: &Api<K>,
    selector: Option<&str>,
) -> Result<Vec<K>> {
    let (mut all, mut asked) =
        (Vec::new(), ListParams::default().labels(selector.unwrap_or_default()).limit(2000));
    loop {
        let page = api.list(&asked).await.map_err(plainly)?;
        all.extend(page.items);
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => asked = asked.continue_token(&token),
            None => return Ok(all),
        }
    }
}

/// What a person would want to know beside the phase.
pub fn note(status: &JobStatus) -> String {
    let troubles = [ConditionKind::Stalled, ConditionKind::CheckpointsFailing];
    let trouble = troubles.into_iter().find_map(|kind| status.holding(kind));
    let waits =
        status.holding(ConditionKind::Reconciling).filter(|_| status.phase == Phase::Pending);
    match (trouble.or(waits.filter(|it| it.reason == "Waiting")), &status.array) {
        (Some(condition), _) => condition.message.clone(),
        (None, Some(it)) => format!(
            "{} of {} succeeded, {} failed, {} running",
            it.succeeded, it.members, it.failed, it.running
        ),
        _ => status.message.clone().filter(|_| status.phase == Phase::Failed).unwrap_or_default(),
    }
}

pub fn jobs(mut jobs: Vec<Job>, with_namespace: bool, format: Option<Format>) -> Result<()> {
    if let Some(format) = format {
        return print::list(&jobs, format);
    }
    jobs.sort_by_key(ResourceExt::creation_timestamp);
    let now = jiff::Timestamp::now().as_second();
    let since = |from: i64, to: i64| roughly((to - from).max(0) as f64);
    let mut table =
        Table::new(["NAME", "PHASE", "CLUSTER", "NODES", "TIME", "SAVED", "AGE", "NOTE"]);
    for job in &jobs {
        let status = job.status.clone().unwrap_or_default();
        let spread = status
            .array
            .as_ref()
            .map(|it| it.subsystems.keys().map(|name| &**name).collect::<Vec<_>>().join(","));
        table.push([
            job.namespace().filter(|_| with_namespace).map_or(String::new(), |it| it + "/")
                + &job.name_any(),
            format!("{:?}", status.phase),
            or_dash(
                spread
                    .filter(|names| !names.is_empty())
                    .or(status.subsystem.as_ref().map(ToString::to_string)),
            ),
            or_dash(status.nodes),
            or_dash(
                status
                    .started_at
                    .map(|start| since(start.0, status.finished_at.map_or(now, |end| end.0))),
            ),
            or_dash(status.checkpoint.as_ref().map(|saved| since(saved.time.0, now) + " ago")),
            or_dash(job.creation_timestamp().map(|made| since(made.0.as_second(), now))),
            note(&status),
        ]);
    }
    print::text(table)
}

/// Also those that have yet to be placed.
pub async fn members(desk: &Desk, job: &Job, format: Option<Format>) -> Result<()> {
    let indices = job.spec.array.iter().flat_map(|it| array::indices(&it.indices)).flatten();
    let mut all: BTreeMap<u32, Member> =
        indices.map(|index| (index, Member::of(index, JobStatus::default()))).collect();
    all.extend(
        desk.members(&job.name_any(), None)
            .await?
            .1
            .into_iter()
            .map(|member| (member.index, member)),
    );
    if let Some(format) = format {
        return print::data(&all.values().collect::<Vec<_>>(), format);
    }
    let mut table = Table::new(["INDEX", "PHASE", "CLUSTER", "RETRIES", "EXIT", "REASON"]);
    for it in all.into_values() {
        let (phase, reason) =
            (format!("{:?}", it.phase), it.reason.map(|reason| format!("{reason:?}")));
        table.push([
            it.index.to_string(),
            phase,
            or_dash(it.subsystem),
            it.retries.to_string(),
            or_dash(it.exit_code),
            or_dash(reason),
        ]);
    }
    print::text(table)
}

pub fn clusters(all: Vec<Subsystem>, format: Option<Format>) -> Result<()> {
    if let Some(format) = format {
        return print::list(&all, format);
    }
    let mut table = Table::new([
        "NAME", "SITE", "SYSTEM", "STATE", "NODES", "IDLE", "QUEUED", "GPUS", "SOFTWARE", "DATA",
    ]);
    for cluster in &all {
        let status = cluster.status.clone().unwrap_or_default();
        let listed =
            |names: Vec<String>| or_dash(Some(names.join(",")).filter(|names| !names.is_empty()));
        let ready = status.conditions.iter().find(|it| it.kind == ConditionKind::Ready);
        let is_ready = ready.is_some_and(|it| it.status == decent_model::Truth::True);
        table.push([
            cluster.name_any(),
            cluster.spec.peer.as_ref().map_or("here".into(), |peer| peer.site.to_string()),
            or_dash(status.system),
            if is_ready { "Ready".into() } else { or_dash(ready.map(|it| &it.reason)) },
            status.nodes.to_string(),
            status.idle_nodes.to_string(),
            status.queued_jobs.to_string(),
            listed(status.gpu_types),
            listed(status.software),
            listed(status.data_roots.iter().map(ToString::to_string).collect()),
        ]);
    }
    print::text(table)
}
