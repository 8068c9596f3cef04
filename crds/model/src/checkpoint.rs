//! Saved work: snapshots, a job's numbered generations, and the Checkpoint resource.

use crate::{Digest, Name, Platform, Time};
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
    /// The milliseconds from its beginning until it was in the cluster's store.
    pub millis: Option<u32>,
    /// For how many of those the job was kept from its work.
    #[serde(rename = "stallMillis")]
    pub stall_millis: Option<u32>,
    /// Set if it holds the memory of the job's processes.
    pub memory: Option<Box<Memory>>,
    /// If the job committed it: the seconds since its checkpoint before, or since it started.
    pub after: Option<u32>,
    /// The UID of the newest request for a checkpoint that it answers.
    pub request: Option<Name>,
}

/// What decides where saved processes can be restored.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Memory {
    /// The processes of one node form a group, and stay together. The head node's comes first.
    pub groups: Vec<Groups>,
    /// The mebibytes that the largest group holds for each of its tasks.
    #[serde(rename = "mebibytesPerTask")]
    pub per_task: u32,
    /// What the processes ran on.
    pub platform: Platform,
    /// Names the directory that they expect on each node.
    pub anchor: Name,
}

/// Groups of one size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Groups {
    /// How many there are.
    pub count: u32,
    /// The tasks of each.
    pub tasks: u32,
}

impl Groups {
    pub fn of(tasks: &[u32]) -> Vec<Self> {
        let runs = tasks.chunk_by(|a, b| a == b);
        runs.map(|run| Self { count: run.len() as u32, tasks: run[0] }).collect()
    }
}

impl Memory {
    /// Each group's tasks. A peer may have written the figures, so they are bounded.
    pub fn tasks(&self) -> Vec<u32> {
        let each = |it: &Groups| std::iter::repeat_n(it.tasks.clamp(1, 10_000), it.count as usize);
        self.groups.iter().flat_map(each).take(100_000).collect()
    }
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
