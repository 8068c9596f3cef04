//! A Job's status. It is also all that the origin stores about the job.

use crate::{
    ArrayStatus, Candidate, Digest, Generation, Host, Name, Snapshot, Span, Time, is_default,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use std::sync::Arc;

/// The most attempts that a status lists. The oldest are dropped.
pub const MAX_ATTEMPTS: usize = 20;

/// Where the job is, and what has happened to it.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobStatus {
    /// Pending (in no batch queue yet), Queued, Running, Suspended (paused, or by spec.suspend), Succeeded or Failed.
    #[serde(default)]
    pub phase: Phase,
    /// The generation of the spec that this status describes.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,
    /// The Subsystem that has the job, or last had it.
    pub subsystem: Option<Name>,
    /// For an array: how far its members are.
    pub array: Option<Box<ArrayStatus>>,
    /// The number of nodes of the latest attempt.
    pub nodes: Option<u32>,
    /// Why this cluster was chosen. Each attempt says why its size was.
    pub why: Option<String>,
    /// The clusters and sizes that it was chosen from, best first. `decent explain` prints them.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub candidates: Arc<[Candidate]>,
    /// The job's exit code, or 128 plus the signal that killed it.
    pub exit_code: Option<i32>,
    /// Why the job failed, in one word.
    pub reason: Option<Failure>,
    /// How the job ended, in a sentence.
    pub message: Option<String>,
    /// When the job first started.
    pub started_at: Option<Time>,
    /// When the job ended.
    pub finished_at: Option<Time>,
    /// The latest attempts, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<Attempt>,
    /// The retries used.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    /// The last checkpoint held off the cluster, in this site's store.
    pub checkpoint: Option<Generation>,
    /// Those before it that are kept too, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_checkpoints: Vec<Generation>,
    /// The input files, as they were read.
    pub inputs: Option<Snapshot>,
    /// The new and changed files, which `decent get` fetches.
    pub outputs: Option<Snapshot>,
    /// The hash of spec.outputs, once the outputs have been copied there.
    pub published: Option<Digest>,
    /// The placement in force.
    pub placement: Option<Placement>,
    /// The placement that was out of reach when the job ended. Its files are left on its cluster.
    pub abandoned: Option<u32>,
    /// The highest placement number so far.
    #[serde(default, skip_serializing_if = "is_default")]
    pub placements: u32,
    /// The highest checkpoint number so far.
    #[serde(default, skip_serializing_if = "is_default")]
    pub generations: u32,
    /// The highest value of spec.rerun so far.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rerun: u32,
    /// Complete, Failed, Reconciling, Stalled, Witnessed and CheckpointsFailing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// Flux skips its check of the generation when the field is absent.
fn unobserved() -> i64 {
    -1
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Queued,
    Running,
    Suspended,
    Succeeded,
    Failed,
}

impl Phase {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Failure {
    Error,
    Walltime,
    MaxRunTime,
    RetriesExhausted,
    RestartForbidden,
    Cancelled,
    Invalid,
    OutputsUncollected,
    CheckpointsUnusable,
    MembersFailed,
}

/// One submission to a batch system.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    /// The placement that it belongs to.
    pub placement: u32,
    /// Its number within that placement.
    pub run: u32,
    /// The cluster.
    pub subsystem: Name,
    /// The batch system's id for it.
    pub native_id: Option<String>,
    /// The number of nodes.
    pub nodes: u32,
    /// The number of tasks.
    pub tasks: u32,
    /// Why this size was chosen.
    pub why: String,
    /// The Checkpoint that it resumed from.
    pub restored_from: Option<String>,
    /// Why a newer Checkpoint was passed over for that one.
    pub passed_over: Option<String>,
    /// An earlier attempt had run but left no checkpoint, so this one began again from the start.
    #[serde(default, skip_serializing_if = "is_default")]
    pub started_over: bool,
    /// When it was allowed to start.
    pub started_at: Option<Time>,
    /// When it ended.
    pub ended_at: Option<Time>,
    /// Why it ended. Failed is the job's own error; Paused means that its time ran out after it
    /// had been paused; Interrupted, that the batch system cancelled, preempted or lost it; Reshaped,
    /// that it was stopped at a checkpoint to change its size or to make way; Vacated, that it
    /// was stopped at one to be suspended or moved; Unfit, that these nodes could not take its
    /// checkpoint; RestoreFailed, that the checkpoint would not start; EngineFailed, that DMTCP
    /// died or hung.
    pub reason: Option<Ending>,
    /// More on why it ended.
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Ending {
    Succeeded,
    Failed,
    Walltime,
    Paused,
    NodeFailure,
    Interrupted,
    SetupFailed,
    Unfit,
    RestoreFailed,
    EngineFailed,
    Reshaped,
    Vacated,
    Withdrawn,
    Cancelled,
    ClusterLost,
}

/// The terms on which one agent holds the job. Only `fenced` ever changes.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Placement {
    /// Counts the job's placements from 1.
    pub number: u32,
    /// This site's name for the cluster.
    pub subsystem: Name,
    /// The agent.
    pub host: Host,
    /// How long each grant lasts. Without a lease, the first grant lasts for ever.
    pub lease: Option<Span>,
    /// The site that also renews the lease.
    pub witness: Option<Witness>,
    /// The origin will grant this placement nothing more.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fenced: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Witness {
    /// The witness's site.
    pub site: Name,
    /// Rises each time that site is restored from a backup.
    #[serde(default, skip_serializing_if = "is_default")]
    pub era: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    pub kind: ConditionKind,
    /// True or False.
    pub status: Truth,
    /// The cause, in one word.
    pub reason: String,
    /// The cause, in a sentence.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When the status last changed.
    pub last_transition_time: Time,
    /// The generation of the spec that the condition describes.
    pub observed_generation: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum ConditionKind {
    Complete,
    Failed,
    Reconciling,
    Stalled,
    Witnessed,
    CheckpointsFailing,
    Ready,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Truth {
    True,
    False,
}

impl Condition {
    /// A condition that keeps the transition time of its forerunner in `old`, if that had the
    /// same status.
    pub fn after(
        old: &[Condition],
        (kind, holds): (ConditionKind, bool),
        (reason, message): (&str, &str),
        observed_generation: i64,
        now: Time,
    ) -> Self {
        let status = if holds { Truth::True } else { Truth::False };
        let since = old.iter().find(|old| (old.kind, old.status) == (kind, status));
        Self {
            kind,
            status,
            reason: reason.to_owned(),
            message: message.to_owned(),
            last_transition_time: since.map_or(now, |old| old.last_transition_time),
            observed_generation,
        }
    }
}

impl JobStatus {
    /// Whether its outputs have yet to go where the spec says.
    pub fn owes_outputs(&self, spec: &crate::JobSpec) -> bool {
        self.phase == Phase::Succeeded
            && spec.destinations().is_some_and(|to| Some(to) != self.published)
    }

    /// The attempts whose ends an earlier status does not show.
    pub fn attempts_ended_since<'a>(
        &'a self,
        before: &'a Self,
    ) -> impl Iterator<Item = (&'a Attempt, Ending)> {
        let key = |attempt: &Attempt| (attempt.placement, attempt.run, attempt.reason);
        let new = self
            .attempts
            .iter()
            .filter(move |new| before.attempts.iter().all(|old| key(old) != key(new)));
        new.filter_map(|attempt| Some((attempt, attempt.reason?)))
    }

    /// The condition of this kind, if it is True.
    pub fn holding(&self, kind: ConditionKind) -> Option<&Condition> {
        self.conditions.iter().find(|held| (held.kind, held.status) == (kind, Truth::True))
    }
}
