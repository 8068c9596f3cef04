//! A Subsystem: one batch cluster, served by this site's agents or reached through a peer.

use crate::{Condition, Mebibytes, Name, Scheduling, Span, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// One batch cluster. With `peer`, it belongs to another site. Without, this site's agents serve it.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.peer) || !(has(self.profile) || has(self.tenants) || has(self.agents))", "message": "a peer's cluster takes its profile and tenants from that peer", "fieldPath": ".peer"},
]))]
pub struct SubsystemSpec {
    /// The site that serves the cluster. Naming a site here also makes it a trusted neighbour.
    pub peer: Option<Peer>,
    /// How jobs are run on the cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub profile: Profile,
    /// Who may run jobs here. Nobody else may, including this site's own namespaces.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub tenants: Vec<Tenant>,
    /// Agents that need no token, as `decent-agent declare` prints them. Removing one shuts it out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub agents: Vec<DeclaredAgent>,
    /// Place no more jobs here. Those that are queued move if they can, and those that run go on.
    /// On a peer's cluster this and `drain` apply to this site's jobs only.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cordon: bool,
    /// The same, but queued jobs all leave, and running ones do so at a checkpoint. Those without
    /// checkpoints run to their end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drain: bool,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Peer {
    /// The site's name.
    pub site: Name,
    /// Its operator's HOST:PORT. Leave it out if that site accepts no connections; it then dials us.
    #[schemars(length(max = 300), regex(pattern = r"^[^\s/]+:[0-9]{1,5}$"))]
    pub address: Option<String>,
    /// Its certificate authority in PEM, as `decent-operator identity` prints it there.
    #[schemars(length(min = 1, max = 16_384))]
    pub ca: String,
    /// That site's name for the cluster. The default is this object's name.
    pub subsystem: Option<Name>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Profile {
    /// The partitions or queues to submit to, separated by commas. A job goes to those that can hold
    /// it, or to the one of them that it names. The default is the cluster's.
    pub partition: Option<String>,
    /// The account to charge. Only if none is set here may a job name one.
    pub account: Option<String>,
    /// The QOS, on the same terms.
    pub qos: Option<String>,
    /// More arguments for every sbatch or qsub, such as `[--constraint=cpu]`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub submit_options: Vec<String>,
    /// Names by which jobs may ask for this cluster's GPUs, beside the batch system's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpu_types: Vec<GpuType>,
    /// A directory that the login node and all compute nodes share. Work directories and cached
    /// inputs go below it. The default is the agent's own directory.
    #[schemars(length(max = 1024), regex(pattern = r"^/[^\x00]*$"))]
    pub scratch: Option<String>,
    /// The directories that jobs may take inputs from, or use in place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub data_roots: Vec<DataRoot>,
    /// Set this, if only to {}, where jobs may run in containers.
    pub apptainer: Option<Apptainer>,
    /// Whether a script's own `mpirun` works on this cluster. The default is true.
    pub mpirun: Option<bool>,
    /// The value of $DECENT_MPIRUN, such as `srun --mpi=pmix`. {tasks} and {nodes} are filled in.
    /// The default is `srun` on Slurm and `mpirun -n {tasks}` elsewhere.
    pub launcher: Option<String>,
    /// The software that jobs may ask for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub software: Vec<Software>,
    /// Limits on each job, on top of the partition's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: Limits,
    /// The most jobs that one agent has in the batch system, queued or running. It holds the rest.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub max_submitted: Option<u32>,
    /// The most that one agent has running. The batch system may start any that it has, so no more
    /// than this are submitted either.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub max_running: Option<u32>,
    /// How fast its nodes are, in percent of those that walltimes are estimated for. The default is
    /// 100. Faster clusters are preferred, and on a slower one a job is given more time.
    #[schemars(range(min = 10, max = 10_000))]
    pub speed: Option<u32>,
    /// How jobs are sized and ordered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scheduling: Scheduling,
    /// Where checkpoints are written, and how DMTCP is found.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checkpoints: Checkpointing,
    /// A command that takes a host's name and a line of shell, such as `[ssh, -o, BatchMode=yes]`.
    /// If it is set, a job's nodes are reached through it, in a balanced tree, and not by srun or pbsdsh.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remote_shell: Vec<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Checkpointing {
    /// Lines for a bash login shell that put DMTCP or MANA on PATH, such as `module load dmtcp`.
    pub setup: Option<String>,
    /// A directory on each node's own disk. The default is $TMPDIR, or else /tmp.
    #[schemars(length(max = 1024), regex(pattern = r"^/[^\x00]*$"))]
    pub scratch: Option<String>,
    /// The most that one attempt's checkpoints may take in the agent's directory.
    pub quota: Option<Mebibytes>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Software {
    /// The name that jobs ask for, in any letter case.
    pub name: String,
    /// The modules that make it available, such as `[gcc/13, gromacs/2025.1]`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub modules: Vec<String>,
    /// Lines for a bash login shell that do, run after those are loaded.
    pub setup: Option<String>,
    /// The launcher for this software, if it differs from the profile's.
    pub launcher: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GpuType {
    /// The name that jobs ask for, such as a100.
    pub name: String,
    /// What the nodes have: a GRES type or feature on Slurm, a property on TORQUE, or the value of
    /// a resource on OpenPBS.
    pub native: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DataRoot {
    /// The name that jobs know it by.
    pub name: Name,
    /// Its path on the login node and the compute nodes.
    #[schemars(length(max = 1024), regex(pattern = r"^/[^\x00]*$"))]
    pub path: String,
    /// Whether outputs may be copied there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub writable: bool,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Apptainer {
    /// Lines for a bash login shell that put it on PATH.
    pub setup: Option<String>,
    /// The command, with any options of the site's. The default is `[apptainer, exec]`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    /// The most nodes for one job.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub max_nodes: Option<u32>,
    /// The longest allocation. A longer job with checkpoints is cut into pieces.
    pub max_walltime: Option<Span>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tenant {
    /// The site where the jobs are created: this one, or a peer.
    pub site: Name,
    /// Namespaces at that site. "*" stands for all.
    #[schemars(length(min = 1, max = 1024))]
    pub namespaces: Vec<String>,
    /// The agent that runs their jobs, as its own Unix account. The default is `default`.
    pub agent: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DeclaredAgent {
    /// Its name, as the tenants give it.
    pub name: Name,
    /// The hash of its public key.
    pub key: crate::Digest,
}

impl Tenant {
    pub fn agent(&self) -> &str {
        self.agent.as_deref().unwrap_or("default")
    }
}

/// Whether a tenant's list of namespaces includes one.
pub fn admits(namespaces: &[String], namespace: &str) -> bool {
    namespaces.iter().any(|listed| listed == "*" || listed == namespace)
}

impl Profile {
    /// None stands for the cluster's default.
    pub fn partitions(&self) -> Vec<&str> {
        let listed = self.partition.iter().flat_map(|list| list.split(','));
        listed.map(str::trim).filter(|name| !name.is_empty()).collect()
    }

    pub fn data_root(&self, name: &Name) -> Option<&DataRoot> {
        self.data_roots.iter().find(|root| root.name == *name)
    }

    pub fn software(&self, name: &str) -> Option<&Software> {
        self.software.iter().find(|software| software.name.eq_ignore_ascii_case(name))
    }
}

impl Limits {
    /// The stricter of each limit.
    pub fn and(self, other: Self) -> Self {
        Self {
            max_nodes: self.max_nodes.into_iter().chain(other.max_nodes).min(),
            max_walltime: self.max_walltime.into_iter().chain(other.max_walltime).min(),
        }
    }
}

/// The cluster as this site last heard of it. The figures are refreshed at most twice a minute.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SubsystemStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// The batch system.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system: Option<crate::System>,
    /// The types of GPU, and the other marks of nodes with GPUs, that a job may ask for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpu_types: Vec<String>,
    /// The data roots on offer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub data_roots: Vec<Name>,
    /// Working nodes.
    pub nodes: u32,
    /// Nodes with nothing on them.
    pub idle_nodes: u32,
    /// Jobs that wait in its queue, ours and others'.
    pub queued_jobs: u32,
    /// The software on offer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub software: Vec<String>,
    /// The checkpoint engines, and the kinds of job under them, that have passed their tests.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub engines: Vec<String>,
    /// The measured speed of the link to its site, in MB/s. It is absent for this site's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link_speed: Option<u32>,
    /// Ready: whether it takes jobs now, and if not, why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}
