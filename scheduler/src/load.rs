//! A cluster's size and load, as its agent measures them and its neighbours hear of them.

use crate::fit::Size;
use decent_model::Limits;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The most future releases that a load lists.
const MAX_RELEASES: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    pub nodes: Vec<NodeGroup>,
    pub queued_jobs: u32,
    /// Node-seconds that the queued jobs have asked for.
    pub queued_work: u64,
    /// When running jobs reach their limits: seconds from now and nodes freed, soonest first.
    pub releases: Vec<(u64, u32)>,
    pub limits: Limits,
}

/// Nodes that are alike in kind and state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeGroup {
    pub count: u32,
    pub cpus: u32,
    /// In mebibytes.
    pub memory: u64,
    pub gpus: u32,
    pub free_cpus: u32,
    pub up: bool,
}

impl NodeGroup {
    fn holds(&self, size: &Size) -> bool {
        self.cpus >= size.cpus_per_node() && self.memory >= size.memory && self.gpus >= size.gpus
    }

    fn is_free_for(&self, size: &Size) -> bool {
        self.up && self.holds(size) && self.free_cpus >= size.cpus_per_node()
    }
}

impl Load {
    /// Summarises nodes and jobs, so that a load stays small on any cluster. Each job is given as
    /// its nodes and the seconds that it may yet run.
    pub fn new(
        nodes: &[NodeGroup],
        queued: &[(u32, u64)],
        running: &[(u32, u64)],
        limits: Limits,
    ) -> Self {
        let mut ends: Vec<_> = running.iter().map(|&(nodes, left)| (left, nodes)).collect();
        ends.sort_unstable();
        let batches = ends.chunks(ends.len().div_ceil(MAX_RELEASES).max(1));
        Self {
            nodes: grouped(nodes.iter().copied()),
            queued_jobs: queued.len() as u32,
            queued_work: queued.iter().map(|&(nodes, time)| u64::from(nodes) * time).sum(),
            releases: batches
                .map(|ends| (ends[ends.len() - 1].0, ends.iter().map(|end| end.1).sum()))
                .collect(),
            limits,
        }
    }

    pub fn count(&self, which: impl Fn(&NodeGroup) -> bool) -> u32 {
        self.nodes
            .iter()
            .filter(|group| which(group))
            .fold(0, |sum, group| sum.saturating_add(group.count))
    }

    /// Nodes that could ever run a part of this size.
    pub fn suitable(&self, size: &Size) -> u32 {
        self.count(|group| group.holds(size))
    }

    pub fn working(&self, size: &Size) -> u32 {
        self.count(|group| group.up && group.holds(size))
    }

    pub fn free(&self, size: &Size) -> u32 {
        self.count(|group| group.is_free_for(size))
    }

    /// The seconds that a job of this size can expect to wait, if every job uses its whole limit.
    pub fn wait(&self, size: &Size) -> f64 {
        let mut missing = size.nodes.saturating_sub(self.free(size));
        let mut until_free = 0;
        for &(seconds, nodes) in &self.releases {
            if missing == 0 {
                break;
            }
            (until_free, missing) = (seconds, missing.saturating_sub(nodes));
        }
        // Nodes held by jobs that we cannot see are taken to be held as long as ours would run.
        let unseen = if missing > 0 { size.walltime.as_secs() } else { 0 };
        until_free.max(unseen) as f64
            + self.queued_work as f64 / f64::from(self.working(size).max(1))
    }

    /// Counts a job that was sent since the load was measured, so that a burst does not herd.
    pub fn add(&mut self, size: &Size) {
        if self.queued_jobs > 0 || self.free(size) < size.nodes {
            self.queued_jobs = self.queued_jobs.saturating_add(1);
            self.queued_work =
                self.queued_work.saturating_add(u64::from(size.nodes) * size.walltime.as_secs());
            return;
        }
        let mut left = size.nodes;
        let mut taken = Vec::new();
        for group in self.nodes.iter_mut().filter(|group| group.is_free_for(size)) {
            let count = left.min(group.count);
            taken.push(NodeGroup {
                count,
                free_cpus: group.free_cpus - size.cpus_per_node(),
                ..*group
            });
            group.count -= count;
            left -= count;
        }
        self.nodes = grouped(self.nodes.iter().copied().chain(taken));
    }
}

fn grouped(nodes: impl Iterator<Item = NodeGroup>) -> Vec<NodeGroup> {
    let mut counts = BTreeMap::<NodeGroup, u32>::new();
    for group in nodes.filter(|group| group.count > 0) {
        let count = counts.entry(NodeGroup { count: 0, ..group }).or_default();
        *count = count.saturating_add(group.count);
    }
    counts.into_iter().map(|(group, count)| NodeGroup { count, ..group }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{examples::*, fit};
    use serde_json::json;

    fn size(nodes: u32, tasks_per_node: u32) -> Size {
        let shapes = json!([{"nodes": nodes, "walltime": "100s"}]);
        let spec = job(json!({"shapes": shapes, "resources": {"tasksPerNode": tasks_per_node}}));
        fit::sizes(&spec, &cluster(64, 0)).unwrap()[0]
    }

    #[test]
    fn small_jobs_share_nodes_until_the_cpus_run_out() {
        let mut load = cluster(2, 0);
        (0..4).for_each(|_| load.add(&size(1, 4)));
        assert_eq!((load.free(&size(1, 1)), load.queued_jobs), (0, 0));
        load.add(&size(2, 4));
        assert_eq!((load.queued_jobs, load.queued_work), (1, 200));
    }

    #[test]
    fn the_wait_is_until_enough_nodes_are_free_and_the_queue_has_drained() {
        let load =
            Load::new(&cluster(1, 3).nodes, &[(2, 20)], &[(2, 500), (1, 60)], Limits::default());
        assert_eq!([1, 2, 4].map(|nodes| load.wait(&size(nodes, 8))), [10.0, 70.0, 510.0]);
    }

    #[test]
    fn a_large_cluster_has_a_small_summary() {
        let nodes = vec![cluster(1, 0).nodes[0]; 10_000];
        let running: Vec<_> = (0..5_000).map(|n| (2, n)).collect();
        let load = Load::new(&nodes, &[], &running, Limits::default());
        assert_eq!((load.nodes.len(), load.nodes[0].count, load.releases.len()), (1, 10_000, 32));
        assert_eq!(load.releases.iter().map(|release| release.1).sum::<u32>(), 10_000);
    }
}
