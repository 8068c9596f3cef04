//! What the agent needs of a batch system. Jobs are known by a name that is never used twice.

mod command;
mod local;
mod pbs;
mod pbs_output;
mod pools;
mod slurm;
mod slurm_output;

pub use local::Local;
pub use pbs::Pbs;
pub use slurm::Slurm;

use anyhow::Result;
use decent_model::{JobSpec, Limits, Passed, Profile, System};
use decent_protocol::hosted::{BatchState, Done};
use decent_scheduler::{
    fit::Size,
    nodes::{NodeGroup, Room},
    offers::{self, Offers},
    plan::Plan,
};
use futures::future::BoxFuture;
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::PathBuf,
    time::Duration,
};

/// The seconds that a job without a time limit is taken to have left.
const UNLIMITED: u64 = 7 * 86_400;

pub trait Backend: Send + Sync {
    fn system(&self) -> System;
    /// Queues `SIDECAR VERB DIR`. An error means that it may or may not have been queued.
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
    pub verb: &'static str,
    pub size: Size,
    /// Every node has the same number of tasks, at any size that the job may be given.
    pub even: bool,
    pub limit: Duration,
    /// Those that can hold it, in the profile's order. With none, the cluster's default.
    pub partitions: Vec<String>,
    /// The batch system's `KEY=VALUE` for its type of GPU.
    pub gpu: Option<String>,
    /// By the names of [`Passed`].
    pub options: BTreeMap<String, String>,
}

impl Submission {
    /// For `decent-ckpt run`. `offers` are the cluster's, as last surveyed.
    pub fn of(
        (name, dir, sidecar): (String, PathBuf, PathBuf),
        spec: &JobSpec,
        plan: &Plan,
        offers: &Offers,
    ) -> Self {
        let (size, limit) = (plan.size, plan.piece.limit);
        let lasts =
            |it: &&offers::Partition| it.limits.max_walltime.is_none_or(|most| limit <= most.0);
        let mut roomy: Vec<_> = offers.partitions_for(spec, &size).filter(lasts).collect();
        let gpu = roomy.first().and_then(|first| first.gpu_selector(spec, &size));
        roomy.retain(|it| it.gpu_selector(spec, &size) == gpu);
        // The cluster has changed since the plan. Its own refusal will say how.
        if roomy.is_empty() {
            roomy.extend(offers.partitions.first());
        }
        let partitions = roomy.iter().map(|it| it.name.clone()).collect();
        let options = spec.batch.as_ref().map(|batch| batch.options.clone()).unwrap_or_default();
        let (even, gpu) = (size.is_even_like_all(spec), gpu.map(String::from));
        Self { name, dir, sidecar, verb: "run", size, even, limit, partitions, gpu, options }
    }

    /// The job's options and the profile's, as arguments. Where both have one, the profile's wins.
    fn passed(&self, system: System, profile: &Profile) -> Vec<String> {
        let mut options = self.options.clone();
        let set = [("account", &profile.account), ("qos", &profile.qos)];
        options.extend(
            set.into_iter().filter_map(|(name, value)| Some((name.into(), value.clone()?))),
        );
        let known = options
            .iter()
            .filter_map(|(name, value)| Some(Passed::named(name)?.words(system, value)));
        known.flatten().chain(profile.submit_options.iter().cloned()).collect()
    }
}

/// What came of a resize. `found` is whether the job still waits and the outline of its plan now, to
/// compare with the old and the new.
fn resized(
    found: Option<(bool, [u64; 3])>,
    complaint: Option<String>,
    [old, new]: [[u64; 3]; 2],
) -> Done {
    match (found, complaint) {
        (Some((_, now)), _) if now == new => Done::Resized,
        // A request that timed out may yet be carried out.
        (_, Some(words)) if command::is_passing(&words) => Done::Failed(words),
        (Some((_, now)), _) if now != old => Done::Misshapen,
        (Some((true, _)), Some(words)) => Done::Refused(words),
        _ => Done::Ok,
    }
}

pub struct Survey {
    /// This account's jobs by name, with their ids.
    pub jobs: HashMap<String, (String, BatchState)>,
    /// A wrong partition hides the load, but not the jobs that were submitted before.
    pub partition: Result<Partition, String>,
}

/// All the profile's partitions, taken together.
#[derive(Debug, Default)]
pub struct Partition {
    pub pools: Vec<offers::Partition>,
    /// One for each node, with no `until`.
    pub nodes: Vec<NodeGroup>,
    /// Everyone's, as far as they show. Those that wait are in the order that they will be tried in.
    pub jobs: Vec<Listed>,
    pub limits: Limits,
    /// The batch system is keeping nodes for a job that it does not show.
    pub hidden_queue: bool,
    pub backfills: bool,
}

impl Partition {
    pub fn offers(&self, system: System, profile: &Profile) -> Offers {
        Offers {
            system,
            partitions: self.pools.clone(),
            data_roots: profile.data_roots.iter().map(|root| root.name.clone()).collect(),
            containers: profile.apptainer.is_some(),
            mpirun: profile.mpirun != Some(false),
        }
    }

    /// The nodes that are in use, though no listed job is on them.
    fn unexplained(&self) -> impl Iterator<Item = usize> + '_ {
        let used: HashSet<usize> = self.jobs.iter().flat_map(|job| &job.on).copied().collect();
        (0..self.nodes.len()).filter(move |at| {
            let node = &self.nodes[*at];
            node.up && node.free != node.whole && !used.contains(at)
        })
    }

    /// Frees those of them that a later look finds free.
    fn recheck(&mut self, later: &Self) {
        for at in self.unexplained().collect::<Vec<_>>() {
            let node = later.nodes.get(at).filter(|_| later.nodes.len() == self.nodes.len());
            if let Some(node) = node.filter(|node| node.free == node.whole) {
                self.nodes[at] = *node;
            }
        }
    }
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
#[derive(Default)]
pub struct Hints {
    pub launcher: &'static str,
    pub on_each_node: Vec<String>,
    pub still_allocated: Option<&'static str>,
    pub env: Vec<(&'static str, String)>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_ends_between_two_listings_is_not_taken_for_a_hidden_one() {
        let whole = Room { cpus: 8, memory: 1000, gpus: 0 };
        let (idle, busy) = (NodeGroup::idle(1, whole), NodeGroup::busy(1, whole, 0));
        let jobs = vec![Listed { on: vec![0], ..Listed::default() }];
        let mut first = Partition { nodes: vec![busy; 3], jobs, ..Partition::default() };
        first.recheck(&Partition { nodes: vec![idle, idle, busy], ..Partition::default() });
        assert_eq!(first.nodes, [busy, idle, busy]);
    }
}
