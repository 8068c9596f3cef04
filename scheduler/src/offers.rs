//! What a cluster offers beside its nodes, and whether that is enough for a job.

use crate::{fit::Size, nodes::Room};
use decent_model::{Dialect, JobSpec, Limits, Name, Need, PARTITION, Passed, System};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Offers {
    pub system: System,
    pub partitions: Vec<Partition>,
    pub data_roots: Vec<Name>,
    pub containers: bool,
    pub mpirun: bool,
}

/// A partition or a queue.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Partition {
    pub name: String,
    pub limits: Limits,
    pub kinds: Vec<Kind>,
}

/// Nodes that are alike.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Kind {
    pub count: u32,
    pub whole: Room,
    /// Each name for their GPUs, in lower case, with the batch system's `KEY=VALUE` for it.
    pub gpu_types: BTreeMap<String, String>,
}

impl Kind {
    /// The outer `None` means that these nodes will not do.
    fn selector(&self, spec: &JobSpec, size: &Size) -> Option<Option<&str>> {
        self.whole.holds(size.each()).then_some(())?;
        spec.resources.gpu_type.as_ref().map_or(Some(None), |wanted| {
            self.gpu_types.get(&wanted.to_lowercase()).map(|selector| Some(&**selector))
        })
    }
}

impl Partition {
    /// How to ask for the job's type of GPU there.
    pub fn gpu_selector(&self, spec: &JobSpec, size: &Size) -> Option<&str> {
        self.kinds.iter().find_map(|kind| kind.selector(spec, size))?
    }

    fn holds(&self, spec: &JobSpec, size: &Size) -> bool {
        let suitable = self.kinds.iter().filter(|kind| kind.selector(spec, size).is_some());
        suitable.map(|kind| u64::from(kind.count)).sum::<u64>() >= size.nodes.into()
            && self.limits.max_nodes.is_none_or(|most| size.nodes <= most)
    }
}

impl Offers {
    /// Those that can hold a size, for however short a time. A job that names some gets no others.
    pub fn partitions_for(&self, spec: &JobSpec, size: &Size) -> impl Iterator<Item = &Partition> {
        let wish = spec.batch.as_ref().and_then(|batch| batch.options.get(PARTITION));
        let is_named = move |it: &Partition| {
            wish.is_some_and(|names| names.split(',').any(|name| name == it.name))
        };
        let has_named = self.partitions.iter().any(is_named);
        self.partitions
            .iter()
            .filter(move |it| (!has_named || is_named(it)) && it.holds(spec, size))
    }

    fn lacks(&self, spec: &JobSpec) -> Option<String> {
        if let Some(root) = spec.data_roots.iter().find(|root| !self.data_roots.contains(root)) {
            return Some(format!("it has no data root {root}"));
        }
        if spec.container.is_some() && !self.containers {
            return Some("its profile has no Apptainer".into());
        }
        let (batch, system) = (spec.batch.as_ref()?, self.system);
        let unmet = |need: &Need| match need {
            Need::Slurm if system.dialect() != Some(Dialect::Slurm) => {
                Some(format!("the script uses Slurm's own commands, and it runs {system}"))
            }
            Need::Pbs if system.dialect() != Some(Dialect::Pbs) => {
                Some(format!("the script uses PBS's own commands, and it runs {system}"))
            }
            Need::Srun if system == System::Slurm => None,
            Need::Srun | Need::Mpirun if !self.mpirun => {
                Some("a script's own launcher does not work there; use $DECENT_MPIRUN".into())
            }
            _ => None,
        };
        let mut options = batch.options.keys().filter_map(|name| Passed::named(name));
        batch.needs.iter().find_map(unmet).or_else(|| {
            let foreign =
                options.find(|it| it.binds && !it.systems().any(|known| known == system))?;
            Some(format!("it runs {system}, which has no option {}", foreign.name))
        })
    }
}

/// Why no size of a job could run on a cluster. A site that sends no offers would pass over the parts
/// of a spec that it does not know, and run the rest.
pub fn lacks(offers: Option<&Offers>, spec: &JobSpec) -> Option<String> {
    let Some(offers) = offers else {
        let resources = &spec.resources;
        let is_plain = spec.args.is_empty()
            && spec.data_roots.is_empty()
            && !spec.has_outside_env()
            && (&spec.array, &spec.batch, &spec.container) == (&None, &None, &None)
            && (&resources.gpu_type, resources.memory_per_cpu) == (&None, None);
        return (!is_plain).then(|| "its agent or operator is too old for this job".into());
    };
    offers.lacks(spec)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{examples::*, load::Load, piece::Past, plan::Choices, planner::Turn};
    use decent_model::Span;
    use serde_json::{Value, json};

    fn offering(system: System) -> Load {
        let partition = |name: &str, hours, whole, gpu_types| Partition {
            name: name.into(),
            limits: Limits { max_nodes: None, max_walltime: Some(Span::secs(hours * HOUR)) },
            kinds: vec![Kind { count: 2, whole, gpu_types }],
        };
        let (fat, a100) = (Room { gpus: 4, ..NODE }, [("a100".into(), "gres=A100".into())].into());
        let partitions =
            vec![partition("long", 90, NODE, [].into()), partition("gpu", 10, fat, a100)];
        let offers =
            Offers { system, partitions, data_roots: Vec::new(), containers: false, mpirun: true };
        let nodes = [NODE, fat].map(|whole| crate::nodes::NodeGroup::idle(2, whole));
        Load { offers: Some(offers.into()), ..cluster_of(nodes) }
    }

    /// The hours of the first piece of a job of 50.
    fn hours(load: &Load, mut spec: Value) -> Result<u64, String> {
        spec["shapes"] = json!([{"nodes": 2, "walltime": "50h"}]);
        let spec = job(spec);
        Ok(Choices::of(&spec, load, Past::default())?.piece(0, Turn::Next).limit.as_secs() / HOUR)
    }

    #[test]
    fn a_job_is_cut_to_the_limit_of_the_partitions_that_can_hold_it() {
        let (load, gpus) = (offering(System::Slurm), json!({"gpusPerNode": 1, "gpuType": "A100"}));
        let named = |name| json!({"dialect": "Slurm", "options": {"partition": name}});
        assert_eq!(hours(&load, json!({})), Ok(50));
        assert_eq!(hours(&load, json!({"resources": gpus, "checkpoint": {}})), Ok(10));
        assert_eq!(hours(&load, json!({"batch": named("gpu"), "checkpoint": {}})), Ok(10));
        assert_eq!(hours(&load, json!({"batch": named("unknown"), "checkpoint": {}})), Ok(50));
        assert!(hours(&load, json!({"resources": gpus})).unwrap_err().contains("limit of 10h"));
        let other = json!({"resources": {"gpusPerNode": 1, "gpuType": "v100"}});
        assert!(hours(&load, other).unwrap_err().contains("GPUs of type v100"));
    }

    #[test]
    fn a_script_goes_only_where_its_commands_and_binding_options_work() {
        let fits = |batch: Value| {
            let loads = [offering(System::Slurm), offering(System::Torque), cluster(4, 0)];
            loads.map(|load| hours(&load, json!({"batch": batch})).is_ok())
        };
        assert_eq!(fits(json!({"dialect": "Slurm", "needs": ["srun"]})), [true, true, false]);
        assert_eq!(fits(json!({"dialect": "Slurm", "needs": ["Slurm"]})), [true, false, false]);
        assert_eq!(fits(json!({"dialect": "PBS", "needs": ["PBS"]})), [false, true, false]);
        assert_eq!(
            fits(json!({"dialect": "PBS", "options": {"project": "x"}})),
            [true, true, false]
        );
        assert_eq!(
            fits(json!({"dialect": "PBS", "options": {"feature": "x"}})),
            [false, true, false]
        );
    }
}
