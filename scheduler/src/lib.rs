//! Where a job goes, at what size and for how long. Pure: no I/O, clock or runtime.
//!
//! The origin finds the clusters that a job can [`fit`] and asks [`dispatch`] for one. That
//! cluster's agent asks [`plan`] for a size, which [`piece`] cuts to the queue's limit. The sidecar
//! asks [`interval`] how often to checkpoint.

pub mod dispatch;
pub mod fit;
pub mod interval;
pub mod load;
pub mod piece;
pub mod plan;

#[cfg(test)]
mod examples {
    use crate::load::{Load, NodeGroup};
    use decent_model::JobSpec;
    use serde_json::Value;

    pub fn job(mut spec: Value) -> JobSpec {
        spec["script"] = "true".into();
        serde_json::from_value(spec).unwrap()
    }

    /// Nodes of 8 CPUs and 16 GiB.
    pub fn cluster(idle: u32, busy: u32) -> Load {
        let group = |count, free_cpus| NodeGroup {
            count,
            cpus: 8,
            memory: 16_384,
            gpus: 0,
            free_cpus,
            up: true,
        };
        Load { nodes: vec![group(idle, 8), group(busy, 0)], ..Load::default() }
    }
}
