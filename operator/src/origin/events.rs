//! Events, for what went wrong. A job whose life is ordinary costs none.

use super::table::Tracked;
use crate::{api::in_time, site::Site};
use decent_crds::API_VERSION;
use decent_model::{ConditionKind, Ending, JobStatus, name_stem};
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::api::{Api, ObjectMeta, PostParams};
use std::sync::Arc;

/// The reason and message of each thing that a person would want to know has happened.
fn between(before: &JobStatus, after: &JobStatus) -> Vec<(String, String)> {
    let mut events = Vec::new();
    for attempt in &after.attempts {
        let told = before.attempts.iter().any(|old| {
            (old.placement, old.run, old.reason) == (attempt.placement, attempt.run, attempt.reason)
        });
        if let Some(
            ending @ (Ending::NodeFailure
            | Ending::Interrupted
            | Ending::SetupFailed
            | Ending::Unfit
            | Ending::RestoreFailed
            | Ending::EngineFailed
            | Ending::ClusterLost
            | Ending::Paused),
        ) = attempt.reason
            && !told
        {
            let why = attempt.message.as_deref().unwrap_or_default();
            events.push((
                format!("{ending:?}"),
                format!(
                    "attempt {}.{} on {}: {why}",
                    attempt.placement, attempt.run, attempt.subsystem
                ),
            ));
        }
    }
    let passed_over =
        |status: &JobStatus| status.attempts.last().and_then(|attempt| attempt.passed_over.clone());
    let why = passed_over(after).filter(|_| passed_over(before) != passed_over(after));
    events.extend(why.map(|why| ("CheckpointPassedOver".into(), why)));
    for kind in [ConditionKind::Stalled, ConditionKind::CheckpointsFailing] {
        let new = after
            .holding(kind)
            .filter(|new| before.holding(kind).is_none_or(|old| old.reason != new.reason));
        events.extend(new.map(|new| (new.reason.clone(), new.message.clone())));
    }
    events
}

pub fn announce(site: &Arc<Site>, job: &Tracked, before: &JobStatus) {
    for (reason, message) in between(before, job.owner.recorded()) {
        let time = Some(Time(Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{}-", name_stem(&job.name, 50))),
                ..ObjectMeta::default()
            },
            involved_object: ObjectReference {
                api_version: Some(API_VERSION.into()),
                kind: Some("Job".into()),
                namespace: Some(job.namespace.to_string()),
                name: Some(job.name.clone()),
                uid: Some(job.uid.to_string()),
                ..ObjectReference::default()
            },
            type_: Some("Warning".into()),
            reason: Some(reason),
            message: Some(message),
            source: Some(EventSource { component: Some("decent-operator".into()), host: None }),
            first_timestamp: time.clone(),
            last_timestamp: time,
            ..Event::default()
        };
        let (site, events) =
            (site.clone(), Api::<Event>::namespaced(site.client.clone(), &job.namespace));
        tokio::spawn(async move {
            let _turn = site.origin.readers.acquire().await;
            if let Err(error) = in_time(events.create(&PostParams::default(), &event)).await {
                tracing::warn!(%error, "cannot write an Event");
            }
        });
    }
}
