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
use decent_model::{JobSpec, Limits, Planner, Scheduling, Span};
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
}

/// The ways in which a job's next attempt can run on one cluster, in rising order of nodes.
pub struct Choices<'a> {
    spec: &'a JobSpec,
    past: Past,
    limits: Limits,
    pub sizes: Vec<Size>,
    pub demands: Arc<[Demand]>,
}

impl<'a> Choices<'a> {
    /// An error says why no shape fits.
    pub fn of(spec: &'a JobSpec, load: &Load, past: Past) -> Result<Self, String> {
        let mut sizes = fit::sizes(spec, load)?;
        sizes.sort_by_key(|size| (size.nodes, size.tasks));
        let demand =
            |size: &Size| demand(size, piece::cut(spec, size, load.limits, past).limit, past);
        Ok(Self {
            spec,
            past,
            limits: load.limits,
            demands: sizes.iter().map(demand).collect(),
            sizes,
        })
    }

    /// What stopping the job would cost, if its checkpoints allow it.
    pub fn stopping(&self, settings: &Scheduling) -> Option<Stopping> {
        self.spec.checkpoint.as_ref().filter(|policy| policy.allows_reshaping())?;
        // Restoring is taken to last as long as saving.
        let cost = self.past.cost.map_or(ASSUMED_COST, |saving| 2 * saving);
        // A gap ends whether or not the checkpoint works, which must not be the end of the job.
        let fills_gaps =
            !self.past.fruitless && (self.past.cost.is_some() || self.spec.may_start_over());
        Some(Stopping { fills_gaps, lead: LEAD, ..Stopping::new(cost, settings.reshape_after()) })
    }

    pub fn piece(&self, chosen: usize, turn: Turn) -> Piece {
        let max_walltime = match turn {
            Turn::StartFor(seconds) => Some(Span::secs(seconds)),
            _ => None,
        };
        let limits = self.limits.and(Limits { max_walltime, max_nodes: None });
        piece::cut(self.spec, &self.sizes[chosen], limits, self.past)
    }

    /// `load` is the cluster as the pass found it.
    pub fn plan(&self, waiting: &Waiting, planner: Planner, load: &Load) -> Plan {
        let chosen = waiting.job.chosen;
        let mut why = self.why(waiting, planner, load);
        if let Turn::StartFor(seconds) = waiting.turn {
            why += &format!("; it runs in a gap of {}", explain::roughly(seconds as f64));
        }
        Plan { size: self.sizes[chosen], piece: self.piece(chosen, waiting.turn), why }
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
