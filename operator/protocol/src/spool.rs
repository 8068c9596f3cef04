//! The files through which an agent and a sidecar talk, in the directory of one run.
//!
//! Each has one writer and is replaced whole. Any of them may be seen late.

use crate::lease::Grant;
use decent_model::{
    Ability, Checkpointing, Ending, Generation, JobSpec, Name, PlacementId, Platform, Snapshot,
    System, array::Extent,
};
use decent_scheduler::{interval::Record, plan::Plan};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, path::PathBuf, time::Duration};

pub const FORMAT: u32 = 1;

/// A [`SidecarState`].
pub const STATE_FILE: &str = "state.json";
/// An [`Answer`].
pub const ANSWER_FILE: &str = "answer.json";
/// The job's standard output and error.
pub const LOG_FILE: &str = "log";
/// The run's own checkpoints.
pub const STORE_DIR: &str = "store";

/// A `Vec<(Ability, RunSpec)>`: the trials that `decent-ckpt doctor` is to make.
pub const TRIALS_FILE: &str = "trials.json";
/// Its [`Findings`].
pub const FINDINGS_FILE: &str = "findings.json";

/// A [`RunSpec`], written by the agent before it submits, and again before each resize.
pub fn spec_file(revision: u32) -> String {
    if revision == 0 { "run.json".into() } else { format!("run.{revision}.json") }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunSpec {
    pub format: u32,
    pub id: PlacementId,
    pub run: u32,
    pub job: JobSpec,
    pub plan: Plan,
    pub work_dir: PathBuf,
    /// The checkpoint to start from, and the store that holds it.
    pub resumes: Option<Generation>,
    pub source: PathBuf,
    /// The job's inputs, and their store.
    pub inputs: Option<(PathBuf, Snapshot)>,
    /// The work directory of the attempt before, and whether all of its processes are surely gone.
    pub earlier_work: Option<(PathBuf, bool)>,
    pub checkpointing: Checkpointing,
    /// The failures and costs that the cluster has shown.
    pub record: Record,
    /// The highest checkpoint number so far.
    pub generations: u32,
    pub env: Vec<(String, String)>,
    /// The administrator's lines of bash that load the job's software.
    pub setup: String,
    /// A command that runs its arguments once on each node, joined to its standard input and
    /// output, if the batch system has one.
    pub on_each_node: Vec<String>,
    /// A remote shell to use in its place. With neither, nodes are reached by `pbsdsh`.
    pub shell: Option<Vec<String>>,
    pub system: Option<System>,
    /// Set for a member of an array.
    pub array: Option<Extent>,
    /// The command that runs its arguments in the job's container.
    #[serde(default)]
    pub container: Vec<String>,
    /// A shell command that fails with status 1 if the batch system is ending the allocation, and 2
    /// if it has given notice.
    pub still_allocated: Option<String>,
    pub heartbeat: Duration,
    /// The sidecar creates this file after it writes its state, so that the agent need watch only
    /// one directory.
    pub bell: PathBuf,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SidecarState {
    /// The number of its latest request for leave to run.
    pub request: u64,
    pub paused: bool,
    pub checkpoint: Option<Generation>,
    pub checkpoint_error: Option<String>,
    pub end: Option<RunEnd>,
}

/// The sidecar's own record of how a run ended. Only this can say that a job is done.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RunEnd {
    pub ending: Ending,
    pub exit_code: Option<i32>,
    pub message: String,
    /// Every node has said that the job's processes are gone.
    pub all_stopped: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    /// The request that `grant` counts from.
    pub request: u64,
    pub grant: Option<Grant>,
    /// The run is cancelled or replaced.
    pub stop: bool,
    /// The agent needs no checkpoint with a lower number.
    pub keep_from: u32,
    pub checkpoint_request: Option<Name>,
    /// Names the [`spec_file`] that matches the allocation.
    pub revision: u32,
    /// Take a checkpoint and end the run. If the checkpoint fails, carry on.
    pub reshape: bool,
    /// The same, for a person's sake, so by whatever means the job has.
    pub vacate: bool,
    /// The batch system will soon take the allocation away.
    pub preempted: bool,
    /// At the end, keep the allocation for a moment, or until told to stop.
    pub linger: bool,
}

impl Answer {
    pub fn stop() -> Self {
        Self { stop: true, ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    pub trials: BTreeMap<Ability, Finding>,
    pub platform: Option<Platform>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Finding {
    Passed,
    /// What it needs is not installed.
    Absent(String),
    Failed(String),
}
