//! What the agent needs of a batch system. Jobs are known by a name that is never used twice.

mod local;
mod slurm;
mod slurm_output;

pub use local::Local;
pub use slurm::Slurm;

use anyhow::Result;
use decent_model::Profile;
use decent_protocol::hosted::{BatchState, Done};
use decent_scheduler::{fit::Size, load::Load};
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
    pub limit: Duration,
}

pub struct Survey {
    /// This account's jobs by name, with their ids.
    pub jobs: HashMap<String, (String, BatchState)>,
    /// A wrong partition hides the load, but not the jobs that were submitted before.
    pub load: Result<Load, String>,
}

/// How things are done inside an allocation. See [`decent_protocol::spool::RunSpec`].
pub struct Hints {
    pub launcher: &'static str,
    pub on_each_node: Vec<String>,
    pub still_allocated: Option<&'static str>,
    pub env: Vec<(&'static str, String)>,
}
