//! Which of a job's shapes a cluster can run at all.

use crate::{load::Load, nodes::Room};
use decent_model::{JobSpec, Shape};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, time::Duration};

/// A shape, worked out for one cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Size {
    pub nodes: u32,
    pub tasks: u32,
    pub cpus_per_task: u32,
    /// Mebibytes on each node; 0 for the cluster's default.
    pub memory: u64,
    pub gpus: u32,
    /// The estimate, stretched on a cluster that is slower than it assumes.
    pub walltime: Duration,
    pub weight: u32,
}

impl Size {
    pub fn tasks_per_node(&self) -> u32 {
        self.tasks.div_ceil(self.nodes)
    }

    /// Whether all its nodes have the same number of tasks, as they would at any of the job's shapes.
    pub fn is_even_like_all(&self, spec: &JobSpec) -> bool {
        let (per_node, asked) = (self.tasks_per_node(), spec.resources.tasks_per_node);
        let alike = |shape: &Shape| match shape.tasks {
            Some(tasks) => asked == Some(per_node) && tasks % per_node == 0,
            None => asked.unwrap_or(1) == per_node,
        };
        self.tasks.is_multiple_of(self.nodes)
            && (spec.shapes.len() == 1 || spec.shapes.iter().all(alike))
    }

    /// What it needs on each node. Every job needs some memory, even if it does not say how much.
    pub fn each(&self) -> Room {
        let cpus = self.tasks_per_node().saturating_mul(self.cpus_per_task);
        Room { cpus, memory: self.memory.max(1), gpus: self.gpus }
    }
}

/// Each shape in the spec's order, with why it does not fit if it does not.
pub fn shapes(spec: &JobSpec, load: &Load) -> Vec<(Size, Option<String>)> {
    let sizes = spec.shapes.iter().map(|shape| size(spec, shape, load));
    sizes.map(|size| (size, misfit(spec, &size, load))).collect()
}

/// The sizes that fit, or in words why the smallest does not.
pub fn sizes(spec: &JobSpec, load: &Load) -> Result<Vec<Size>, String> {
    let (fitting, misfits): (Vec<_>, Vec<_>) =
        shapes(spec, load).into_iter().partition(|(_, misfit)| misfit.is_none());
    if fitting.is_empty() {
        let smallest = misfits.into_iter().min_by_key(|(size, _)| size.nodes);
        return Err(smallest.and_then(|(_, misfit)| misfit).unwrap_or_default());
    }
    Ok(fitting.into_iter().map(|(size, _)| size).collect())
}

fn size(spec: &JobSpec, shape: &Shape, load: &Load) -> Size {
    let resources = &spec.resources;
    let cpus_per_task = resources.cpus_per_task.unwrap_or(1);
    let on = |nodes, tasks| Size {
        nodes,
        tasks,
        cpus_per_task,
        memory: resources.memory_per_node.unwrap_or_default().0,
        gpus: resources.gpus_per_node.unwrap_or(0),
        walltime: shape.walltime.0.div_f64(load.speed().min(1.0)),
        weight: shape.weight.unwrap_or(1),
    };
    let Some(tasks) = shape.tasks else {
        let nodes = shape.nodes.unwrap_or(1);
        return on(nodes, nodes * resources.tasks_per_node.unwrap_or(1));
    };
    let packed = |per_node: u32| on(tasks.div_ceil(per_node.max(1)), tasks);
    if let Some(per_node) = resources.tasks_per_node {
        return packed(per_node);
    }
    // There may be too few of the largest nodes, so each kind gets a try.
    let kinds = load.nodes.groups().iter().map(|group| group.whole.cpus).collect::<BTreeSet<_>>();
    let packings = kinds.into_iter().map(|cpus| packed(cpus / cpus_per_task));
    packings
        .min_by_key(|size| (load.nodes.suitable(size.each()) < size.nodes, size.nodes))
        .unwrap_or(packed(1))
}

fn misfit(spec: &JobSpec, size: &Size, load: &Load) -> Option<String> {
    let suitable = load.nodes.suitable(size.each());
    if suitable < size.nodes {
        let mut each = format!("{} CPUs", size.each().cpus);
        if size.memory > 0 {
            each += &format!(", {}Mi of memory", size.memory);
        }
        if size.gpus > 0 {
            each += &format!(", {} GPUs", size.gpus);
        }
        return Some(format!(
            "the job needs {} nodes with {each} each, and there are {suitable}",
            size.nodes
        ));
    }
    if let Some(most) = load.limits.max_nodes.filter(|&most| size.nodes > most) {
        return Some(format!("the job needs {} nodes, and the limit is {most}", size.nodes));
    }
    let longest = load.limits.max_walltime.filter(|longest| size.walltime > longest.0)?;
    let uncut = spec.checkpoint.is_none();
    uncut.then(|| format!("the walltime is above the limit of {longest}, and the job has no checkpoints to be cut at"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{examples::*, nodes::NodeGroup};
    use decent_model::Span;
    use serde_json::json;

    #[test]
    fn tasks_are_packed_onto_as_few_nodes_as_hold_them() {
        let spec = job(
            json!({"shapes": [{"tasks": 10, "walltime": "1h"}], "resources": {"cpusPerTask": 2}}),
        );
        let size = sizes(&spec, &cluster(4, 0)).unwrap()[0];
        assert_eq!((size.nodes, size.tasks, size.tasks_per_node()), (3, 10, 4));
    }

    #[test]
    fn one_fat_node_does_not_stop_tasks_from_using_the_thin_ones() {
        let load =
            cluster_of([NodeGroup::idle(8, NODE), NodeGroup::idle(1, Room { cpus: 32, ..NODE })]);
        let spec = job(json!({"shapes": [{"tasks": 64, "walltime": "1h"}]}));
        assert_eq!(sizes(&spec, &load).unwrap()[0].nodes, 8);
    }

    #[test]
    fn a_slow_cluster_allows_more_time_and_a_fast_one_no_less() {
        let spec = job(json!({"shapes": [{"nodes": 1, "walltime": "1h"}]}));
        let walltime = |speed| {
            sizes(&spec, &Load { speed: Some(speed), ..cluster(1, 0) }).unwrap()[0]
                .walltime
                .as_secs()
        };
        assert_eq!([50, 100, 200].map(walltime), [2 * HOUR, HOUR, HOUR]);
    }

    #[test]
    fn a_misfit_says_what_is_lacking() {
        let spec = job(
            json!({"shapes": [{"nodes": 2, "walltime": "1h"}], "resources": {"gpusPerNode": 1}}),
        );
        let why = sizes(&spec, &cluster(4, 0)).unwrap_err();
        assert_eq!(why, "the job needs 2 nodes with 1 CPUs, 1 GPUs each, and there are 0");
    }

    #[test]
    fn only_a_job_with_checkpoints_may_outlast_the_queues_limit() {
        let mut load = cluster(4, 0);
        load.limits.max_walltime = Some(Span::secs(3600));
        let shapes = json!([{"nodes": 1, "walltime": "2h"}, {"nodes": 4, "walltime": "1h"}]);
        assert_eq!(sizes(&job(json!({"shapes": shapes})), &load).unwrap().len(), 1);
        assert_eq!(
            sizes(&job(json!({"shapes": shapes, "checkpoint": {}})), &load).unwrap().len(),
            2
        );
    }
}
