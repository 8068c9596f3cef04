//! The profile's partitions as one set of nodes to plan for.

use super::Partition;
use decent_model::{Limits, Profile};
use decent_scheduler::{nodes::NodeGroup, offers};
use std::collections::{BTreeMap, HashMap};

/// One partition or queue, as its batch system shows it.
pub struct Pool {
    pub name: String,
    pub limits: Limits,
    pub machines: Vec<Machine>,
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub host: String,
    pub node: NodeGroup,
    /// Each `KEY=VALUE` by which it can be asked for. Of two with one value, the first is used.
    pub marks: Vec<String>,
}

impl Machine {
    fn gpu_types(&self, profile: &Profile) -> BTreeMap<String, String> {
        let marks = self.marks.iter().rev().filter(|_| self.node.whole.gpus > 0);
        let mut types: BTreeMap<String, String> = marks
            .filter_map(|mark| Some((mark.split_once('=')?.1.to_lowercase(), mark.clone())))
            .collect();
        for alias in &profile.gpu_types {
            let mark = types.get(&alias.native.to_lowercase()).cloned();
            types.extend(mark.map(|mark| (alias.name.to_lowercase(), mark)));
        }
        types
    }
}

/// With no jobs yet, and with the index of each host. A node that is in several is counted once.
pub fn merge(pools: Vec<Pool>, profile: &Profile) -> (Partition, HashMap<String, usize>) {
    let (mut all, mut indexes) = (Partition::default(), HashMap::new());
    let each = || pools.iter().map(|pool| pool.limits);
    all.limits = Limits {
        max_nodes: each().map(|it| it.max_nodes).reduce(loosest).flatten(),
        max_walltime: each().map(|it| it.max_walltime).reduce(loosest).flatten(),
    };
    for Pool { name, limits, machines } in pools {
        let mut kinds = BTreeMap::<_, u32>::new();
        for machine in machines {
            *kinds.entry((machine.node.whole, machine.gpu_types(profile))).or_default() += 1;
            let at = *indexes.entry(machine.host).or_insert(all.nodes.len());
            match all.nodes.get_mut(at) {
                Some(node) => node.up |= machine.node.up,
                None => all.nodes.push(machine.node),
            }
        }
        let kinds = kinds.into_iter().map(|((whole, gpu_types), count)| offers::Kind {
            count,
            whole,
            gpu_types,
        });
        all.pools.push(offers::Partition { name, limits, kinds: kinds.collect() });
    }
    (all, indexes)
}

fn loosest<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    Some(a?.max(b?))
}
