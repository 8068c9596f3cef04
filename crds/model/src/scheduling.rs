//! How a cluster's agent plans, and the record of how an origin chose a cluster.

use crate::{Name, Span};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use std::time::Duration;

/// The most clusters that a status lists as candidates. The best are kept.
pub const MAX_CANDIDATES: usize = 32;

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Scheduling {
    /// The rule that picks sizes. Priced (the default): the soonest finish, with a price on nodes
    /// that rises with the load. Shelves: Monte-Carlo plans packed into shelves. Maui: the most
    /// weight for each node-second, or any shape that can be backfilled.
    pub planner: Option<Planner>,
    /// Shared (the default): others submit too, so jobs wait in the batch system's queue and are
    /// resized there. Dedicated (the default for Shelves): one agent has the partition to itself,
    /// holds the jobs, and submits each when the plan starts it.
    pub queue: Option<Queue>,
    /// Whether jobs whose checkpoints allow it may be stopped and resumed at another size,
    /// or run in a gap that is shorter than they are. The default is true. Only Priced does it.
    pub reshape: Option<bool>,
    /// The least that a job runs before it is reshaped. The default is 30m. A job whose checkpoints
    /// are slow runs longer: 15 times their measured cost.
    pub reshape_after: Option<Span>,
    /// For Shelves: the least mean of each chosen weight over its job's greatest, in percent. The
    /// default is 75.
    #[schemars(range(max = 100))]
    pub weight_floor: Option<u32>,
    /// For Shelves: a plan is settled once this many trials in a row bring no gain. The default is 20.
    #[schemars(range(min = 1, max = 1000))]
    pub trials: Option<u32>,
    /// For Shelves: a partial plan is made once this many nodes are free. The default is 1.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub partial_plan_at: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Planner {
    #[default]
    Priced,
    Shelves,
    Maui,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Queue {
    Shared,
    Dedicated,
}

impl Scheduling {
    pub fn planner(&self) -> Planner {
        self.planner.unwrap_or_default()
    }

    pub fn is_dedicated(&self) -> bool {
        self.queue.map_or(self.planner() == Planner::Shelves, |queue| queue == Queue::Dedicated)
    }

    pub fn reshapes(&self) -> bool {
        self.reshape != Some(false) && self.planner() == Planner::Priced
    }

    pub fn reshape_after(&self) -> Duration {
        self.reshape_after.unwrap_or(Span::secs(1800)).0
    }
}

/// One cluster that was looked at when the job was last placed.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Candidate {
    /// The cluster.
    pub subsystem: Name,
    /// Why it lost. It is absent for the one that was chosen.
    pub lost: Option<String>,
    /// The seconds expected for delivering the job's files.
    pub delivery: Option<u32>,
    /// What was expected of each of the job's shapes there, in the spec's order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sizes: Vec<CandidateSize>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct CandidateSize {
    /// The number of nodes.
    pub nodes: u32,
    /// The seconds expected in the queue.
    pub wait: Option<u32>,
    /// The seconds expected for the run.
    pub run: Option<u32>,
    /// Delivery, wait and run, with the price of the nodes, over the shape's weight. The least wins.
    pub cost: Option<u32>,
    /// Why the shape cannot run there.
    pub misfit: Option<String>,
}
