//! Which of a job's shapes a cluster can run at all.

use crate::{load::Load, nodes::Room, offers, remap};
use decent_model::{Ability, JobSpec, Memory, Mpi, Shape};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, time::Duration};

/// The share of run time that is allowed for each doubling of the tasks on a node.
const CROWDING_COST: f64 = 0.25;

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
        // Saved processes may be packed onto fewer nodes.
        self.tasks.is_multiple_of(self.nodes)
            && !spec.saves_memory()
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
    fitting(shapes(spec, load))
}

/// The same for saved processes. They keep their number of tasks, and so their shape, but their
/// groups may be spread over as many nodes as there are groups, or packed onto fewer.
pub fn restart_sizes(spec: &JobSpec, load: &Load, memory: &Memory) -> Result<Vec<Size>, String> {
    let by_rank = spec.checkpoint.as_ref().is_some_and(|policy| policy.mpi == Some(Mpi::Mana));
    let mut platform = load.abilities.platform.clone();
    // MANA brings a DMTCP of its own, whose release only the sidecar sees.
    if let Some(there) = platform.as_mut().filter(|_| by_rank) {
        there.dmtcp.clone_from(&memory.platform.dmtcp);
    }
    platform.and_then(|there| memory.platform.clash(&there)).map_or(Ok(()), Err)?;
    let mut groups = memory.tasks();
    let (tasks, widest): (u32, _) = (groups.iter().sum(), groups.len() as u32);
    let sizes = spec.shapes.iter().map(|shape| size(spec, shape, load));
    let shape = sizes.min_by_key(|size| (size.tasks.abs_diff(tasks), size.nodes.abs_diff(widest)));
    let shape = shape.filter(|_| tasks > 0).ok_or("the checkpoint holds no processes")?;
    // MANA's ranks share nothing, and the launcher starts one for each task of the allocation.
    if by_rank {
        groups = vec![1; tasks as usize];
    }
    let widest = shape.nodes.min(groups.len() as u32).max(widest);
    // Small nodes may need more of them than it had, and a small cluster has only so many.
    let most_tasks =
        load.nodes.groups().iter().map(|group| group.whole.cpus / shape.cpus_per_task).max();
    let fewest = tasks.div_ceil(most_tasks.unwrap_or(1).max(1)).min(groups.len() as u32);
    let working = load.nodes.count(|group| group.up).clamp(1, widest);
    let halvings =
        std::iter::successors(Some(widest), |&nodes| (nodes > 1).then(|| nodes.div_ceil(2)));
    let counts: BTreeSet<u32> = halvings.chain([fewest, working]).collect();
    let packed = |nodes| {
        let (nodes, slots) = remap::tightest(&groups, nodes);
        let crowding = f64::from(slots) / f64::from(shape.tasks_per_node());
        let size = Size {
            nodes,
            tasks: if by_rank { tasks } else { nodes * slots },
            memory: (shape.memory as f64 * crowding).ceil() as u64,
            // Tasks that share a node share its memory bandwidth.
            walltime: shape.walltime.mul_f64(1.0 + CROWDING_COST * crowding.log2().max(0.0)),
            ..shape
        };
        // With no memory asked for, only the checkpoint tells how much the nodes must have.
        let held =
            Size { memory: size.memory.max(u64::from(memory.per_task) * u64::from(slots)), ..size };
        (size, misfit(spec, if crowding > 1.0 { &held } else { &size }, load))
    };
    let mut sizes: Vec<_> = counts.into_iter().map(packed).collect();
    sizes.dedup();
    // The widest is the one whose misfit a user would understand.
    let widest = sizes.iter().rev().find_map(|(_, misfit)| misfit.clone());
    fitting(sizes).map_err(|why| widest.unwrap_or(why))
}

fn fitting(sizes: Vec<(Size, Option<String>)>) -> Result<Vec<Size>, String> {
    let (fitting, misfits): (Vec<_>, Vec<_>) =
        sizes.into_iter().partition(|(_, misfit)| misfit.is_none());
    if fitting.is_empty() {
        let smallest = misfits.into_iter().min_by_key(|(size, _)| size.nodes);
        return Err(smallest.and_then(|(_, misfit)| misfit).unwrap_or_default());
    }
    Ok(fitting.into_iter().map(|(size, _)| size).collect())
}

fn size(spec: &JobSpec, shape: &Shape, load: &Load) -> Size {
    let resources = &spec.resources;
    let cpus_per_task = resources.cpus_per_task.unwrap_or(1);
    let reserved = spec.checkpoint.as_ref().and_then(|policy| policy.memory);
    let memory = |nodes: u32, tasks: u32| {
        let cpus = u64::from(tasks.div_ceil(nodes)) * u64::from(cpus_per_task);
        let by_cpus = resources.memory_per_cpu.map(|each| each.0.saturating_mul(cpus));
        by_cpus.unwrap_or(resources.memory_per_node.unwrap_or_default().0)
    };
    let on = |nodes, tasks| Size {
        nodes,
        tasks,
        cpus_per_task,
        memory: memory(nodes, tasks) + reserved.unwrap_or_default().0,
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
    let passed = &load.abilities.passed;
    if let Some(lacking) = Ability::needed(spec, size.nodes).find(|need| !passed.contains(need)) {
        return Some(format!("{lacking} has not passed `decent-agent doctor` there"));
    }
    if let Some(why) = offers::lacks(load.offers.as_deref(), spec) {
        return Some(why);
    }
    let each = || {
        let mut each = format!("{} CPUs", size.each().cpus);
        if size.memory > 0 {
            each += &format!(", {}Mi of memory", size.memory);
        }
        if size.gpus > 0 {
            each += &format!(", {} GPUs", size.gpus);
        }
        each.extend(spec.resources.gpu_type.iter().map(|name| format!(" of type {name}")));
        format!("{} nodes with {each} each", size.nodes)
    };
    let suitable = load.nodes.suitable(size.each());
    if suitable < size.nodes {
        return Some(format!("the job needs {}, and there are {suitable}", each()));
    }
    if let Some(most) = load.limits.max_nodes.filter(|&most| size.nodes > most) {
        return Some(format!("the job needs {} nodes, and the limit is {most}", size.nodes));
    }
    let Some(limits) = load.limits_for(spec, size) else {
        return Some(format!("no partition that the job may use gives it {}", each()));
    };
    let longest = limits.max_walltime.filter(|longest| size.walltime > longest.0)?;
    let uncut = spec.checkpoint.is_none();
    uncut.then(|| format!("the walltime is above the limit of {longest}, and the job has no checkpoints to be cut at"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{examples::*, nodes::NodeGroup};
    use decent_model::{Abilities, Groups, Platform, Span};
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
    fn a_restart_asks_only_for_allocations_that_its_groups_fit() {
        let spec = job(json!({
            "shapes": [{"nodes": 4, "walltime": "4h"}, {"nodes": 2, "walltime": "7h"}],
            "resources": {"tasksPerNode": 3, "memoryPerNode": "1Gi"},
            "checkpoint": {"engine": "DMTCP"},
        }));
        let saved = Memory {
            groups: Groups::of(&[3; 4]),
            per_task: 1,
            platform: Platform::default(),
            anchor: "a".parse().unwrap(),
        };
        let able = |nodes, platform| {
            let passed = [Ability::Dmtcp, Ability::AcrossNodes].into();
            Load {
                abilities: Abilities { passed, platform: Some(platform) }.into(),
                ..cluster(nodes, 0)
            }
        };
        let outline = |load: &Load| {
            let sizes = restart_sizes(&spec, load, &saved)?.into_iter();
            Ok::<Vec<_>, String>(
                sizes
                    .map(|it| {
                        (it.nodes, it.tasks_per_node(), it.memory, it.walltime.as_secs() / HOUR)
                    })
                    .collect(),
            )
        };
        assert_eq!(
            outline(&able(9, Platform::default())).unwrap(),
            [(2, 6, 2048, 5), (4, 3, 1024, 4)]
        );
        assert_eq!(outline(&able(3, Platform::default())).unwrap(), [(2, 6, 2048, 5)]);
        assert!(outline(&able(1, Platform::default())).unwrap_err().contains("needs 4 nodes"));
        let other = Platform { libc: "musl".into(), ..Platform::default() };
        assert!(outline(&able(9, other)).unwrap_err().contains("its C library is musl"));
        assert!(outline(&cluster(9, 0)).unwrap_err().contains("DMTCP has not passed"));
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
