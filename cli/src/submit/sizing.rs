//! Working out a job's shapes, and what it needs on each node, from the many ways of asking for them.

use super::request::{Per, Request};
use anyhow::{Result, ensure};
use decent_model::{Mebibytes, Shape, Span};

const MAX_SHAPES: usize = 32;
/// For a script that names no time limit.
const DEFAULT_TIME: Span = Span::secs(86_400);

impl Request {
    pub fn work_out_size(&mut self) -> Result<()> {
        self.infer();
        self.shapes()?;
        self.resources()
    }

    /// Slurm works the number of tasks out from GPUs, and PBS that of CPUs for each from a total.
    fn infer(&mut self) {
        let (gpus, resources) = (
            |per| self.gpus.get(&per).copied().filter(|&count| count > 0),
            &mut self.spec.resources,
        );
        let tasks_for = |all: u32| {
            Some(
                gpus(Per::Task)
                    .map(|each| all / each)
                    .or(self.tasks_per_gpu.map(|each| all.saturating_mul(each)))?
                    .max(1),
            )
        };
        if self.tasks.is_none() && resources.tasks_per_node.is_none() {
            (self.tasks, resources.tasks_per_node) =
                (gpus(Per::Job).and_then(tasks_for), gpus(Per::Node).and_then(tasks_for));
        }
        if let (Some(tasks), Some(each), true) =
            (self.tasks, self.tasks_per_gpu, self.gpus.is_empty())
        {
            self.gpus.insert(Per::Job, tasks.div_ceil(each));
        }
        let on_nodes =
            self.nodes.first().unwrap_or(&1).saturating_mul(resources.tasks_per_node.unwrap_or(1));
        let each = self
            .cpus
            .map(|all| all.div_ceil(self.tasks.unwrap_or(on_nodes)))
            .filter(|&each| each > 1);
        resources.cpus_per_task = resources.cpus_per_task.max(each);
    }

    /// The numbers of nodes and tasks of each shape.
    fn sizes(&mut self) -> Result<Vec<(Option<u32>, Option<u32>)>> {
        let (per_node, most) =
            (&mut self.spec.resources.tasks_per_node, self.nodes.last().copied());
        let (Some(tasks), Some(most)) = (self.tasks, most) else {
            let (all, kept) = (self.nodes.len(), self.nodes.len().min(MAX_SHAPES));
            if all > kept {
                self.warnings.push(format!(
                    "a job has at most {MAX_SHAPES} sizes, so not all {all} are kept"
                ));
            }
            let spread =
                (0..kept).map(|at| (Some(self.nodes[at * (all - 1) / (kept - 1).max(1)]), None));
            return Ok(if all == 0 {
                vec![(self.tasks.is_none().then_some(1), self.tasks)]
            } else {
                spread.collect()
            });
        };
        let room = per_node.map_or(u32::MAX, |each| each.saturating_mul(most));
        ensure!(tasks <= room, "{tasks} tasks do not fit on {most} nodes that hold {room} in all");
        let each = *per_node.insert(tasks.div_ceil(most));
        let nodes = tasks.div_ceil(each);
        if self.nodes != [nodes] {
            self.warnings
                .push(format!("the {tasks} tasks go on {nodes} nodes, at most {each} to a node"));
        }
        Ok(vec![if tasks == nodes * each { (Some(nodes), None) } else { (None, Some(tasks)) }])
    }

    fn shapes(&mut self) -> Result<()> {
        if self.spec.shapes.is_empty() {
            let walltime = self.seconds.map_or(DEFAULT_TIME, Span::secs);
            if self.seconds.is_none() {
                self.warn(format!(
                    "no time limit is given, so it is {DEFAULT_TIME}; --time sets one"
                ))?;
            }
            let shape = |(nodes, tasks)| Shape { nodes, tasks, walltime, weight: None };
            self.spec.shapes = self.sizes()?.into_iter().map(shape).collect();
        }
        Ok(())
    }

    fn resources(&mut self) -> Result<()> {
        let (shapes, resources) = (&self.spec.shapes, &mut self.spec.resources);
        self.gpus.retain(|_, count| *count > 0);
        // Loose tasks go as many to a node as fit, so nothing can be shared out among their nodes.
        let mut loose = shapes
            .iter()
            .find_map(|shape| shape.tasks)
            .filter(|&tasks| tasks > 1 && resources.tasks_per_node.is_none());
        let spread =
            [Per::Job, Per::Task].into_iter().find_map(|per| Some((per, *self.gpus.get(&per)?)));
        if let Some((tasks, (per, gpus))) =
            loose.zip(spread).filter(|_| !self.gpus.contains_key(&Per::Node))
        {
            let each = if per == Per::Job { tasks.div_ceil(gpus) } else { 1 };
            (resources.tasks_per_node, loose) = (Some(each), None);
            if each < tasks {
                let words = "to a node, with their GPUs; --nodes can pack them closer";
                self.warnings.push(format!("the {tasks} tasks go {each} {words}"));
            }
        }
        let per_node = resources.tasks_per_node.unwrap_or(1);
        // A total must be reached at every size.
        let nodes = shapes
            .iter()
            .filter_map(|shape| shape.nodes.or(shape.tasks.map(|tasks| tasks.div_ceil(per_node))))
            .min()
            .unwrap_or(1);
        let gpus_on_node = |(per, &gpus): (&Per, &u32)| match per {
            Per::Job if loose.is_none() => gpus.div_ceil(nodes),
            Per::Job => 1,
            Per::Task => gpus.saturating_mul(per_node),
            _ => gpus,
        };
        resources.gpus_per_node = self.gpus.iter().map(gpus_on_node).max();
        resources.gpu_type.take_if(|_| self.gpus.is_empty());
        let gpus = resources.gpus_per_node.unwrap_or(0);
        let needs_gpus = self.cpus_per_gpu.is_some()
            || self.tasks_per_gpu.is_some()
            || self.bytes.contains_key(&Per::Gpu);
        ensure!(gpus > 0 || !needs_gpus, "an amount for each GPU is given, but no GPUs");
        resources.cpus_per_task = resources
            .cpus_per_task
            .max(self.cpus_per_gpu.map(|each| each.saturating_mul(gpus).div_ceil(per_node)));

        let cpus = u64::from(resources.cpus_per_task.unwrap_or(1));
        let (mut of_node, mut of_cpu) = (0, 0);
        for (per, &bytes) in &self.bytes {
            match per {
                Per::Job if loose.is_some() => {
                    of_cpu = bytes.div_ceil(u64::from(nodes) * cpus).max(of_cpu)
                }
                Per::Job => of_node = bytes.div_ceil(nodes.into()).max(of_node),
                Per::Node => of_node = bytes.max(of_node),
                Per::Gpu => of_node = bytes.saturating_mul(gpus.into()).max(of_node),
                Per::Task => of_cpu = bytes.div_ceil(cpus).max(of_cpu),
                Per::Cpu => of_cpu = bytes.max(of_cpu),
            }
        }
        let by_cpu = of_cpu.saturating_mul(cpus * u64::from(per_node)) > of_node;
        let (field, bytes) = if by_cpu {
            (&mut resources.memory_per_cpu, of_cpu)
        } else {
            (&mut resources.memory_per_node, of_node)
        };
        *field = (bytes > 0).then(|| Mebibytes(bytes.div_ceil(1 << 20)));
        Ok(())
    }
}
