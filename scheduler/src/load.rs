//! A cluster's size and load, as its agent measures them and its neighbours hear of them.

use crate::{
    board::{Board, Demand, Reservation},
    fit::Size,
    nodes::Nodes,
    offers::Offers,
};
use decent_model::{Abilities, JobSpec, Limits, is_default};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    /// Times count from the measurement.
    pub nodes: Nodes,
    pub reservation: Option<Reservation>,
    pub queued_jobs: u32,
    /// Node-seconds that the queued jobs have asked for.
    pub queued_work: u64,
    pub running_jobs: u32,
    /// The jobs that were queued or running, as a mean over the last day or so.
    pub usual_jobs: u32,
    pub limits: Limits,
    /// From the profile.
    pub speed: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub abilities: Arc<Abilities>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offers: Option<Arc<Offers>>,
}

impl Load {
    /// How many times faster than estimated jobs run here.
    pub fn speed(&self) -> f64 {
        f64::from(self.speed.unwrap_or(100).clamp(10, 10_000)) / 100.0
    }

    /// The limits on a job of this size, in the most generous partition that can hold it.
    pub fn limits_for(&self, spec: &JobSpec, size: &Size) -> Option<Limits> {
        let Some(offers) = &self.offers else { return Some(self.limits) };
        let all = offers.partitions_for(spec, size).map(|partition| partition.limits);
        let best = all.max_by_key(|limits| (limits.max_walltime.is_none(), limits.max_walltime))?;
        Some(best.and(self.limits))
    }

    pub fn board(&self) -> Board {
        Board::new(0, self.nodes.clone(), self.reservation)
    }

    /// Counts a job that was sent since the load was measured, so that a burst does not herd.
    pub fn add(&mut self, demand: &Demand) {
        let mut board = Board::new(0, std::mem::take(&mut self.nodes), self.reservation);
        if board.try_start(demand) {
            self.running_jobs = self.running_jobs.saturating_add(1);
        } else {
            board.reserve(demand);
            self.queued_jobs = self.queued_jobs.saturating_add(1);
            self.queued_work = self.queued_work.saturating_add(demand.work() as u64);
        }
        (self.reservation, self.nodes) = (board.reservation(), board.into_nodes());
    }
}
