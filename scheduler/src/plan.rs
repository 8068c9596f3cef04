//! From a job's spec to the demands that a planner chooses among, and from its choice to what the
//! batch system is asked for.

use crate::{
    board::Demand,
    explain,
    fit::{self, Size},
    load::Load,
    piece::{self, Past, Piece},
    planner::{Stopping, Turn, Waiting, cheapest},
};
use decent_model::{JobSpec, Limits, Memory, Planner, Scheduling, Span, is_default};
use serde::{Deserialize, Serialize};
use std::{sync::Arc, time::Duration};

/// Taken as the cost of a stop until a checkpoint has shown it.
const ASSUMED_COST: Duration = Duration::from_secs(120);
/// Slurm rounds time limits up to minutes, and plans backfilling by the minute.
const LEAD: u64 = 120;

/// What to ask the batch system for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Plan {
    pub size: Size,
    pub piece: Piece,
    pub why: String,
    /// The job could run on fewer nodes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub can_shrink: bool,
}

/// The ways in which a job's next attempt can run on one cluster, in rising order of nodes.
pub struct Choices<'a> {
    spec: &'a JobSpec,
    past: Past,
    /// For each size.
    limits: Vec<Limits>,
    pub sizes: Vec<Size>,
    pub demands: Arc<[Demand]>,
}

impl<'a> Choices<'a> {
    /// An error says why no shape fits.
    pub fn of(spec: &'a JobSpec, load: &Load, past: Past) -> Result<Self, String> {
        Self::resuming(spec, load, past, None)
    }

    /// `memory` is that of the checkpoint that the attempt starts from.
    pub fn resuming(
        spec: &'a JobSpec,
        load: &Load,
        past: Past,
        memory: Option<&Memory>,
    ) -> Result<Self, String> {
        let mut sizes = match memory.filter(|_| spec.saves_memory()) {
            Some(memory) => fit::restart_sizes(spec, load, memory)?,
            None => fit::sizes(spec, load)?,
        };
        sizes.sort_by_key(|size| (size.nodes, size.tasks));
        let limits: Vec<Limits> =
            sizes.iter().map(|size| load.limits_for(spec, size).unwrap_or(load.limits)).collect();
        let demand =
            |(size, &limits)| demand(size, piece::cut(spec, size, limits, past).limit, past);
        let demands = sizes.iter().zip(&limits).map(demand).collect();
        Ok(Self { spec, past, limits, demands, sizes })
    }

    /// What stopping the job would cost, if its checkpoints allow it.
    pub fn stopping(&self, settings: &Scheduling) -> Option<Stopping> {
        let policy =
            self.spec.checkpoint.as_ref().filter(|policy| policy.reshape != Some(false))?;
        // Restoring is taken to last as long as saving.
        let cost = self.past.cost.map_or(ASSUMED_COST, |saving| 2 * saving);
        if !policy.reshapes_on_demand() {
            let at_a_commit =
                Stopping::new(cost + self.past.between_commits?, settings.reshape_after());
            return Some(Stopping { shortest_gap: None, ..at_a_commit });
        }
        let stopping = Stopping::new(cost, settings.reshape_after());
        // A gap ends whether or not the checkpoint works, which must not be the end of the job.
        let safe = !self.past.fruitless && (self.past.cost.is_some() || self.spec.may_start_over());
        let roomy = piece::shortest_limit(policy, self.past).as_secs();
        let shortest_gap = stopping.shortest_gap.filter(|_| safe).map(|gap| gap.max(roomy));
        Some(Stopping { shortest_gap, lead: LEAD, ..stopping })
    }

    /// Leaves out the sizes with more nodes than this, unless all have.
    pub fn within(mut self, most_nodes: u32) -> Self {
        self.sizes.truncate(self.sizes.partition_point(|size| size.nodes <= most_nodes).max(1));
        if self.sizes.len() < self.demands.len() {
            self.demands = self.demands[..self.sizes.len()].into();
        }
        self
    }

    pub fn piece(&self, chosen: usize, turn: Turn) -> Piece {
        let max_walltime = match turn {
            Turn::StartFor(seconds) => Some(Span::secs(seconds)),
            _ => None,
        };
        let limits = self.limits[chosen].and(Limits { max_walltime, max_nodes: None });
        piece::cut(self.spec, &self.sizes[chosen], limits, self.past)
    }

    /// `load` is the cluster as the pass found it.
    pub fn plan(&self, waiting: &Waiting, planner: Planner, load: &Load) -> Plan {
        let chosen = waiting.job.chosen;
        let mut why = self.why(waiting, planner, load);
        if let Turn::StartFor(seconds) = waiting.turn {
            why += &format!("; it runs in a gap of {}", explain::roughly(seconds as f64));
        }
        Plan {
            size: self.sizes[chosen],
            piece: self.piece(chosen, waiting.turn),
            why,
            can_shrink: self.sizes[0].nodes < self.sizes[chosen].nodes,
        }
    }

    fn why(&self, waiting: &Waiting, planner: Planner, load: &Load) -> String {
        let (chosen, count) = (waiting.job.chosen, self.sizes.len());
        if count == 1 {
            return if self.spec.shapes.len() == 1 {
                "its only shape"
            } else {
                "its only shape that fits"
            }
            .into();
        }
        let each = self.demands[chosen].each;
        let scene = format!(
            "of {count} shapes that fit, with {} of {} nodes free",
            load.nodes.free(each),
            load.nodes.working(each)
        );
        let forecasts = waiting.forecasts.as_deref().unwrap_or_default();
        match (planner, cheapest(forecasts.iter().map(|forecast| forecast.cost))) {
            (Planner::Shelves, _) => format!("the shelf plan's choice {scene}"),
            (Planner::Maui, _) => format!("the Maui rule's choice {scene}"),
            (_, Some(best)) if best == chosen => {
                let losers = (0..count).filter(|&other| other != chosen).map(|other| {
                    let lost = forecasts[other].lost_to(&forecasts[chosen]);
                    format!("on {} it {lost}", explain::nodes(self.sizes[other].nodes))
                });
                format!("the best {scene}: {}", losers.collect::<Vec<_>>().join("; "))
            }
            _ if waiting.starts() => {
                format!("the best for all the cluster's jobs together, {scene}")
            }
            _ => format!("the one to wait with {scene}; it may be resized when nodes come free"),
        }
    }
}

/// What a planner needs to know of a size that runs under this limit.
pub fn demand(size: &Size, limit: Duration, past: Past) -> Demand {
    Demand {
        nodes: size.nodes,
        each: size.each(),
        time: size.walltime.as_secs_f64() * piece::share_left(past.done),
        limit: limit.as_secs(),
        weight: size.weight.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::*;
    use serde_json::{Value, json};

    /// The cost of a stop, and the shortest gap.
    fn stopping(checkpoint: Value, past: Past) -> Option<(u64, Option<u64>)> {
        let spec =
            job(json!({"shapes": [{"nodes": 1, "walltime": "9h"}], "checkpoint": checkpoint}));
        let stopping =
            Choices::of(&spec, &cluster(1, 0), past).unwrap().stopping(&Scheduling::default());
        stopping.map(|stopping| (stopping.cost, stopping.shortest_gap))
    }

    #[test]
    fn a_job_is_reshaped_by_default_only_in_ways_that_lose_no_work() {
        let timed = Past { cost: Some(Duration::from_secs(10)), ..Past::default() };
        let committed = Past { between_commits: Some(Duration::from_secs(300)), ..timed };
        assert_eq!(stopping(json!({"stopSignal": "TERM"}), timed), Some((20, Some(1820))));
        assert_eq!(
            stopping(json!({"stopSignal": "TERM", "stopTimeout": "19m"}), timed),
            Some((20, Some(4800)))
        );
        assert_eq!(
            stopping(json!({"stopSignal": "TERM"}), Past { fruitless: true, ..timed }),
            Some((20, None))
        );
        assert_eq!(stopping(json!({}), committed), Some((320, None)));
        assert_eq!(stopping(json!({"crashSafe": true}), timed), None);
        assert_eq!(
            stopping(json!({"crashSafe": true, "reshape": true}), timed),
            Some((20, Some(1820)))
        );
        assert_eq!(stopping(json!({"stopFile": "STOP", "reshape": false}), committed), None);
    }
}
