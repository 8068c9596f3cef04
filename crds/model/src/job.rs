//! A Job's spec: what to run, at which sizes, and what to do when it is interrupted.

use crate::{CheckpointPolicy, Engine, Mebibytes, Name, Selector, Span, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// The fields of a spec that say what runs. They are frozen once the job has started.
pub const FROZEN_FIELDS: [&str; 14] = [
    "script",
    "command",
    "env",
    "shapes",
    "penalty",
    "resources",
    "software",
    "inputs",
    "workDir",
    "checkpoint",
    "restart",
    "retries",
    "retryOnFailure",
    "maxRunTime",
];

/// What to run, and at which sizes.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.script) != has(self.command)", "message": "give exactly one of script and command", "fieldPath": ".script"},
    {"rule": "!has(self.checkpoint) || !has(self.checkpoint.memory) || has(self.resources) && has(self.resources.memoryPerNode)", "message": "needs resources.memoryPerNode, to which it is added", "fieldPath": ".checkpoint.memory"},
    {"rule": "!has(self.checkpoint) || !has(self.checkpoint.mpi) || self.checkpoint.mpi != 'MANA' || has(self.command)", "message": "MANA takes a command: the MPI program, which is started once for each task", "fieldPath": ".checkpoint.mpi"},
]))]
pub struct JobSpec {
    /// A script, run once on the first node, in the work directory. Without a `#!` line it runs
    /// under bash. Start parallel programs with `$DECENT_MPIRUN`.
    #[schemars(length(min = 1, max = 262_144))]
    pub script: Option<String>,
    /// A program and its arguments, in place of a script. No shell reads them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 1024), inner(length(max = 32_768)))]
    pub command: Vec<String>,
    /// Environment variables to set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub env: Vec<EnvVar>,
    /// The sizes that the job can run at. One shape makes a rigid job. With several, the cluster's
    /// agent picks one for its load, and may pick another after a restart.
    #[schemars(length(min = 1, max = 32))]
    pub shapes: Vec<Shape>,
    /// What each second of this job's delay costs, beside other jobs'. A higher penalty gets a
    /// faster shape and, on a dedicated cluster, an earlier start. The default is 1.
    #[schemars(range(min = 1, max = 1000))]
    pub penalty: Option<u32>,
    /// What the job needs on each node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Resources,
    /// Software that the cluster's profile must offer. The profile loads it before the job starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(min = 1, max = 128)))]
    pub software: Vec<String>,
    /// Files to put in the work directory before the first start.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["path"]))]
    pub inputs: Vec<Input>,
    /// An existing directory on the cluster to run in, in place of a private one. It ties the job
    /// to the first cluster that has it, is never cleaned, and forbids a restart from the start.
    #[schemars(length(max = 1024), regex(pattern = r"^/[^\x00]*$"))]
    pub work_dir: Option<String>,
    /// How the job's progress is saved. Without this, the job fails at its walltime.
    pub checkpoint: Option<CheckpointPolicy>,
    /// Which Subsystems may run the job. The default is all that accept its namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub placement: PlacementPolicy,
    /// Whether a job with no checkpoint may start again after a failure of the infrastructure:
    /// FromStart (the default) or Never. A job with a checkpoint resumes from it either way.
    pub restart: Option<Restart>,
    /// How many attempts may end without adding a checkpoint before the job fails. The default is 5.
    #[schemars(range(max = 1000))]
    pub retries: Option<u32>,
    /// Also retry when the job itself exits with an error. Each such retry counts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry_on_failure: bool,
    /// The most time that all pieces of a job with checkpoints may run, in total. Work lost to a
    /// failure does not count. The default is twice the walltime.
    pub max_run_time: Option<Span>,
    /// What happens when the job's cluster falls silent. Automatic: the job holds a lease, pauses
    /// when that runs out, and is placed again. Manual: it runs on, and moves only after
    /// `decent declare-lost`. The default is Automatic if a third site can be the witness.
    pub failover: Option<Failover>,
    /// How long the job may run while cut off, if it holds a lease. The default is the site's,
    /// which is 30m unless changed; 5s is the least that takes effect.
    pub lease: Option<Span>,
    /// End the job without deleting it. Its outputs so far are collected.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cancel: bool,
    /// Stop the job at a checkpoint and give up its nodes, until this is unset. A running job
    /// without `checkpoint` is left to run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspend: bool,
    /// Raise this above its highest value so far to run the job again from the start. What the job
    /// runs may be changed in the same edit.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 1_000_000_000))]
    pub rerun: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct EnvVar {
    /// The variable's name. Names that begin with DECENT_ are reserved.
    #[schemars(length(max = 256), regex(pattern = r"^[A-Za-z_][A-Za-z0-9_]*$"), extend("x-kubernetes-validations" = [
        {"rule": "!self.startsWith('DECENT_')", "message": "names that begin with DECENT_ are reserved"},
    ]))]
    pub name: String,
    /// Its value, taken literally.
    #[serde(default)]
    #[schemars(length(max = 32_768))]
    pub value: String,
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.nodes) != has(self.tasks)", "message": "give exactly one of nodes and tasks", "fieldPath": ".nodes"},
]))]
pub struct Shape {
    /// The number of nodes.
    #[schemars(range(min = 1, max = 100_000))]
    pub nodes: Option<u32>,
    /// The number of tasks, in place of nodes. They are packed onto as few nodes as hold them.
    #[schemars(range(min = 1, max = 10_000_000))]
    pub tasks: Option<u32>,
    /// The estimated total run time at this size, such as 90m, 36h or 7d.
    pub walltime: Span,
    /// How much this size is preferred to the others. The default is 1.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub weight: Option<u32>,
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Resources {
    /// Tasks (MPI ranks) on each node. The default is 1, or as many as fit if a shape gives tasks.
    #[schemars(range(min = 1, max = 10_000))]
    pub tasks_per_node: Option<u32>,
    /// CPUs for each task. The default is 1.
    #[schemars(range(min = 1, max = 10_000))]
    pub cpus_per_task: Option<u32>,
    /// Memory on each node, such as 4Gi. The default is the cluster's.
    pub memory_per_node: Option<Mebibytes>,
    /// GPUs on each node.
    #[schemars(range(max = 1024))]
    pub gpus_per_node: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Input {
    /// Where the file goes, relative to the work directory.
    #[schemars(transform = inside_work_dir)]
    pub path: String,
    /// The ConfigMap, in the Job's namespace, that holds the file. It is read once, before the
    /// job first starts.
    pub config_map: ConfigMapKey,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct ConfigMapKey {
    /// The ConfigMap's name.
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$"))]
    pub name: String,
    /// The key, under data or binaryData.
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

/// The rule of [`crate::validate::is_inside`], for the apiserver.
pub(crate) fn inside_work_dir(schema: &mut schemars::Schema) {
    schema.insert("maxLength".into(), 1024.into());
    let rule = serde_json::json!([{
        "rule": r"!self.matches('(^|/)[.]{0,2}(/|$)|\\x00')",
        "message": "must be a relative path with no empty, '.' or '..' part",
    }]);
    schema.insert("x-kubernetes-validations".into(), rule);
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct PlacementPolicy {
    /// Only these Subsystems.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub subsystems: Vec<Name>,
    /// Only Subsystems with these labels.
    pub selector: Option<Selector>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Restart {
    FromStart,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Failover {
    Automatic,
    Manual,
}

impl JobSpec {
    /// Whether its checkpoints hold its processes' memory.
    pub fn saves_memory(&self) -> bool {
        self.checkpoint.as_ref().is_some_and(|policy| policy.engine == Engine::Dmtcp)
    }

    /// How many checkpoints are kept.
    pub fn generations_kept(&self) -> usize {
        self.checkpoint.as_ref().and_then(|policy| policy.keep).unwrap_or(2).clamp(1, 16) as usize
    }

    pub fn retry_limit(&self) -> u32 {
        self.retries.unwrap_or(5)
    }

    /// Whether its size or time limit may change while it is queued.
    pub fn may_be_resized(&self) -> bool {
        self.shapes.len() > 1 || self.checkpoint.as_ref().is_some_and(|it| it.reshapes_on_demand())
    }

    /// Whether the job may run again from nothing after it has once started.
    pub fn may_start_over(&self) -> bool {
        self.restart != Some(Restart::Never) && self.work_dir.is_none()
    }
}
