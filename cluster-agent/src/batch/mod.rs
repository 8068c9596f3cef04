//! What the agent needs of a batch system. Jobs are known by a name that is never used twice.

mod hostlist;
mod local;
mod slurm;
mod slurm_output;

pub use local::Local;
pub use slurm::Slurm;

use anyhow::Result;
use decent_model::{Limits, Profile};
use decent_protocol::hosted::{BatchState, Done};
use decent_scheduler::{
    fit::Size,
    nodes::{NodeGroup, Room},
    plan::Plan,
};
use futures::future::BoxFuture;
use std::{collections::HashMap, path::PathBuf, time::Duration};

pub trait Backend: Send + Sync {
    /// Queues `SIDECAR run DIR`. An error means that it may or may not have been queued.
    fn submit<'a>(
        &'a self,
        submission: Submission,
        profile: &'a Profile,
    ) -> BoxFuture<'a, Result<Done>>;
    fn survey<'a>(&'a self, profile: &'a Profile) -> BoxFuture<'a, Result<Survey>>;
    /// Changes a queued job in place, and says which plan it has afterwards. It may be asked again.
    fn resize<'a>(&'a self, old: &'a Plan, new: Submission) -> BoxFuture<'a, Result<Done>>;
    /// Keeps a job from starting. False if it already has, in which case it is left alone.
    fn hold<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<bool>>;
    /// Succeeds if there is no such job.
    fn cancel<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<()>>;
    fn hints(&self, size: &Size) -> Hints;
}

pub struct Submission {
    pub name: String,
    pub dir: PathBuf,
    pub sidecar: PathBuf,
    pub size: Size,
    /// Every node has the same number of tasks, at any size that the job may be given.
    pub even: bool,
    pub limit: Duration,
}

pub struct Survey {
    /// This account's jobs by name, with their ids.
    pub jobs: HashMap<String, (String, BatchState)>,
    /// A wrong partition hides the load, but not the jobs that were submitted before.
    pub partition: Result<Partition, String>,
}

#[derive(Debug, Default)]
pub struct Partition {
    /// One for each node, with no `until`.
    pub nodes: Vec<NodeGroup>,
    /// Everyone's, as far as they show. Those that wait are in the order that they will be tried in.
    pub jobs: Vec<Listed>,
    pub limits: Limits,
    /// The batch system is keeping nodes for a job that it does not show.
    pub hidden_queue: bool,
    pub backfills: bool,
}

/// A job that holds nodes, or competes for them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listed {
    pub id: String,
    pub pending: bool,
    /// It waits for something other than nodes, such as a hold or a limit.
    pub parked: bool,
    /// What parks it is a limit on size.
    pub too_large: bool,
    /// It is over, and its nodes are being cleared.
    pub ending: bool,
    pub nodes: u32,
    pub each: Room,
    /// The seconds that it may yet run.
    pub left: u64,
    /// Indexes into [`Partition::nodes`].
    pub on: Vec<usize>,
}

/// How things are done inside an allocation. See [`decent_protocol::spool::RunSpec`].
pub struct Hints {
    pub launcher: &'static str,
    pub on_each_node: Vec<String>,
    pub still_allocated: Option<&'static str>,
    pub env: Vec<(&'static str, String)>,
}
