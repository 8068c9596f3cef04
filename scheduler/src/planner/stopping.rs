//! When a job can be stopped at a checkpoint, and what that would free.

use super::Running;
use crate::nodes::{Amount, Room};
use std::time::Duration;

/// A job runs for this many times the cost of a stop before it is stopped again.
const RUN_PER_COST: u64 = 15;

/// What a stop at a checkpoint means for one job. Times are in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stopping {
    /// For how long it holds its nodes without getting on.
    pub cost: u64,
    pub shortest_run: u64,
    /// The least time limit that it may be given to fit a gap. `None` if it may not.
    pub shortest_gap: Option<u64>,
    /// How long before a reservation its allocation must end, for the batch system to agree.
    pub lead: u64,
}

impl Stopping {
    pub fn new(cost: Duration, at_least: Duration) -> Self {
        let cost = cost.as_secs_f64().ceil() as u64;
        let shortest_run = at_least.as_secs().max(RUN_PER_COST * cost);
        Self { cost, shortest_run, shortest_gap: Some(shortest_run + cost), lead: 0 }
    }
}

impl Running {
    pub(super) fn stoppable_at(&self) -> Option<u64> {
        let stopping = self.job.stopping?;
        let at = self.started + stopping.shortest_run;
        (at + stopping.cost < self.until).then_some(at)
    }

    /// Whether a plan may count on its nodes.
    pub(super) fn is_loose(&self, now: u64) -> bool {
        self.stops || self.stoppable_at().is_some_and(|at| at <= now)
    }

    pub(super) fn held(&self) -> Amount {
        Amount::of(self.job.demand().nodes, self.job.demand().each)
    }

    /// The nodes that would come to have room for this, if it stopped.
    pub(super) fn frees(&self, need: Room) -> u32 {
        let demand = self.job.demand();
        let opens = !self.beside.holds(need) && self.beside.holds(need.less(demand.each));
        if opens { demand.nodes } else { 0 }
    }
}
