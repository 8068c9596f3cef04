//! Jobs and clusters for tests.

use crate::{
    load::Load,
    nodes::{NodeGroup, Room},
};
use decent_model::JobSpec;
use serde_json::Value;

pub const HOUR: u64 = 3600;
pub const NODE: Room = Room { cpus: 8, memory: 16_384, gpus: 0 };

pub fn job(mut spec: Value) -> JobSpec {
    spec["script"] = "true".into();
    serde_json::from_value(spec).unwrap()
}

pub fn cluster_of(groups: impl IntoIterator<Item = NodeGroup>) -> Load {
    Load { nodes: groups.into_iter().collect(), ..Load::default() }
}

/// The busy nodes come free in 100 hours.
pub fn cluster(idle: u32, busy: u32) -> Load {
    cluster_of([NodeGroup::idle(idle, NODE), NodeGroup::busy(busy, NODE, 100 * HOUR)])
}
