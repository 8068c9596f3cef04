//! Saved work: snapshots, a job's numbered generations, and the Checkpoint resource.

use crate::{Digest, Name, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// A set of files in a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Snapshot {
    /// The hash of the list of files, which in turn holds the hashes of their contents.
    pub manifest: Digest,
    /// The number of files.
    pub files: u32,
    /// Their total size, uncompressed.
    pub bytes: u64,
}

/// How much running a checkpoint contains.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    /// The time run, at any size.
    pub seconds: u32,
    /// The same time, in millionths of the walltime of the shapes that it was run at.
    pub millionths: u32,
}

/// One checkpoint of a job.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Generation {
    /// Counts the job's checkpoints from 1. It is 0 for one that came from another job.
    pub number: u32,
    /// The placement that took it.
    pub placement: u32,
    /// The run that took it.
    pub run: u32,
    /// When it was taken.
    pub time: Time,
    /// The saved files.
    pub snapshot: Snapshot,
    /// The running that it contains.
    pub progress: Progress,
    /// The milliseconds that it took to stop or pause the job and save its files.
    pub millis: Option<u32>,
    /// If the job committed it: the seconds since its checkpoint before, or since it started.
    pub after: Option<u32>,
    /// The UID of the newest request for a checkpoint that it answers.
    pub request: Option<Name>,
}

/// Names the job. Creating a Checkpoint asks that job for one now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self == oldSelf", "message": "a Checkpoint's spec cannot be changed"},
]))]
pub struct CheckpointSpec {
    /// The name of a Job in this namespace.
    #[schemars(length(min = 1, max = 253))]
    pub job: String,
}

/// What is held, or why nothing is yet.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckpointStatus {
    /// Pending, Ready or Failed.
    #[serde(default)]
    pub phase: CheckpointPhase,
    /// Why it is not ready.
    pub message: Option<String>,
    /// The UID of the Job that it belongs to.
    pub job_uid: Option<Name>,
    /// The generation, whose every hash was verified as it reached this site's store.
    pub generation: Option<Generation>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CheckpointPhase {
    #[default]
    Pending,
    Ready,
    Failed,
}

/// The name of the Checkpoint that the operator creates for a generation.
pub fn checkpoint_name(job: &str, uid: &Name, generation: u32) -> String {
    format!("{}-{}-{generation}", crate::name_stem(job, 200), crate::name_stem(uid, 5))
}
