//! A Job's spec: what to run, at which sizes, and what to do when it is interrupted.

use crate::{ids::object_name, *};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// The fields of a spec that say what runs. They are frozen once the job has started.
pub const FROZEN_FIELDS: [&str; 19] = [
    "script",
    "command",
    "args",
    "env",
    "envFrom",
    "container",
    "dataRoots",
    "batch",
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
    {"rule": "has(self.array) == has(oldSelf.array)", "message": "a Job cannot become an array, or cease to be one", "fieldPath": ".array"},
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
    /// Arguments for the script or the command.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024), inner(length(max = 32_768)))]
    pub args: Vec<String>,
    /// Environment variables to set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub env: Vec<EnvVar>,
    /// ConfigMaps and Secrets whose every key becomes a variable. Those in env win.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub env_from: Vec<EnvFrom>,
    /// Run once for each of many indices.
    pub array: Option<Box<ArraySpec>>,
    /// Jobs to wait for, wherever they run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub after: Vec<Dependency>,
    /// What a script that was written for Slurm or PBS expects. `decent submit` fills it in.
    pub batch: Option<Box<Batch>>,
    /// A container to run in, on clusters whose profile has Apptainer.
    pub container: Option<Box<Container>>,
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
    /// Data roots that the job uses in place, so that the cluster's profile must have them. The path
    /// of `my-set` is in $DECENT_DATA_MY_SET.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub data_roots: Vec<Name>,
    /// Files and folders to put in the work directory. They are read once, before the first start.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["path"]))]
    pub inputs: Vec<Input>,
    /// Where else the outputs go, once the job has succeeded. It is Complete when they are there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub outputs: Vec<Output>,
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
    /// For an array: raise this in the same way to run again only the members that have failed.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 1_000_000_000))]
    pub rerun_failed: u32,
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
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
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
    /// Memory for each CPU, in place of memoryPerNode.
    pub memory_per_cpu: Option<Mebibytes>,
    /// The type of GPU, such as a100, in any letter case.
    #[schemars(length(min = 1, max = 128))]
    pub gpu_type: Option<String>,
    /// GPUs on each node.
    #[schemars(range(max = 1024))]
    pub gpus_per_node: Option<u32>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Container {
    /// An Apptainer image: a URI such as docker://python:3.13, or the path of a file or folder.
    #[schemars(length(max = 1024), regex(pattern = r"^[^-\x00][^\x00]*$"))]
    pub image: String,
    /// Job (the default): all of it runs in the container, on one node. Tasks: the script runs
    /// outside, and each task that $DECENT_MPIRUN starts runs inside.
    pub scope: Option<Scope>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Scope {
    Job,
    Tasks,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Dependency {
    /// The name of a Job in this namespace.
    #[schemars(transform = object_name)]
    pub job: String,
    /// What it must have done: Succeeded (the default), Failed, Ended or Started.
    pub when: Option<When>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum When {
    #[default]
    Succeeded,
    Failed,
    Ended,
    Started,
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

    /// Each Job that it waits for, and what for.
    pub fn parents(&self) -> impl Iterator<Item = (&str, When)> {
        let after = self.after.iter().map(|it| (&*it.job, it.when.unwrap_or_default()));
        let sources = self.inputs.iter().filter_map(|input| Some(&*input.job.as_ref()?.name));
        let is_named = |name: &&str| self.after.iter().any(|it| it.job == *name);
        after.chain(sources.filter(move |name| !is_named(name)).map(|name| (name, When::Succeeded)))
    }

    /// Whether it takes variables from ConfigMaps or Secrets.
    pub fn has_outside_env(&self) -> bool {
        !self.env_from.is_empty() || self.env.iter().any(|it| it.value_from.is_some())
    }

    /// Stands for where its outputs are to go, if anywhere.
    pub fn destinations(&self) -> Option<Digest> {
        let json = || serde_json::to_vec(&self.outputs).unwrap_or_default();
        (!self.outputs.is_empty()).then(|| Digest::of(&json()))
    }

    /// Without what is its origin's business alone.
    pub fn for_host(&self) -> Self {
        let (inputs, outputs, after, env_from, array) = Default::default();
        let env = self.env.iter().filter(|it| it.value_from.is_none()).cloned().collect();
        Self { inputs, outputs, after, env_from, array, env, ..self.clone() }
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
