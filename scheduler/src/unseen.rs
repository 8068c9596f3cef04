//! What is assumed of other people's jobs where the batch system hides them. Busy nodes still show.

use crate::{
    board::Demand,
    nodes::{Nodes, Room},
};

/// The seconds that a hidden job is taken to have left.
pub const RUN_LEFT: u64 = 4 * 3600;

/// How many hidden jobs hold this many nodes. In logs, the number of running jobs grows about as
/// the square root of the cluster.
pub fn running(nodes: u32) -> u32 {
    (2 * nodes.isqrt()).min(nodes)
}

/// Stands for a hidden queue: one job that waits for the free nodes, and more.
pub(crate) fn queue(nodes: &Nodes) -> Demand {
    let each = Room { cpus: 1, ..Room::default() };
    let nodes = nodes.free(each).saturating_add(1).min(nodes.working(each));
    Demand { nodes, each, time: RUN_LEFT as f64, limit: RUN_LEFT, weight: 1.0 }
}
