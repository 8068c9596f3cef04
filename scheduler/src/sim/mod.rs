//! A discrete-event simulator that drives the production planners and dispatch rules over a
//! workload, beside baselines. No policy is shown the true run time of a job.
//!
//! A [`workload`] for each [`site`] goes into [`run`], and a schedule comes out, which [`check`]
//! verifies on its own terms and [`figures`] sums up.

mod batch;
pub mod check;
pub mod failures;
mod federation;
pub mod figures;
pub mod generate;
pub mod graph;
mod routing;
mod site;
#[cfg(test)]
mod tests;
pub mod workload;

pub use batch::BatchRule;
pub use federation::run;

use crate::{dispatch::Rule, planner::Stopping};
use decent_model::Scheduling;
use graph::Graph;
use std::{sync::Arc, time::Duration};
use workload::{Logged, Workload};

#[derive(Clone)]
pub struct Cluster {
    pub workload: Arc<Workload>,
    /// In percent, as in a Subsystem's profile.
    pub speed: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub planning: Planning,
    pub dispatch: Dispatch,
    pub graph: Graph,
    /// Our jobs have sizes by Amdahl's law.
    pub moldable: bool,
    /// Our jobs can be stopped at a checkpoint, which holds their nodes this long.
    pub stop_cost: Option<Duration>,
    /// Of those, only the jobs whose number has a tens digit below this.
    pub with_checkpoints: u64,
    /// The jobs whose number, modulo 10, is below this are ours. The rest go straight to their
    /// home cluster's queue, as logged.
    pub ours: u64,
    /// The planner sees which nodes are busy, but no job of anyone else.
    pub others_hidden: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Planning {
    /// The batch system alone.
    Batch(BatchRule),
    /// An agent, over a batch system with EASY backfilling.
    Agent(Scheduling),
}

#[derive(Clone, Copy, Debug)]
pub enum Dispatch {
    None,
    /// A central broker sends each job to the most free nodes, and moves those left waiting.
    Broker,
    /// Each job is offered to every cluster, and the first with room takes it.
    Offer,
    Peers(Rule),
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            planning: Planning::Agent(Scheduling::default()),
            dispatch: Dispatch::Peers(Rule::default()),
            graph: Graph::Full,
            moldable: false,
            stop_cost: None,
            with_checkpoints: 10,
            ours: 10,
            others_hidden: false,
        }
    }
}

impl Setup {
    /// The same jobs as their users submit them today: rigid, at home, under EASY backfilling.
    pub fn baseline(&self) -> Self {
        let (planning, dispatch) = (Planning::Batch(BatchRule::Easy), Dispatch::None);
        Self { planning, dispatch, ours: self.ours, ..Self::default() }
    }

    fn stopping(&self) -> Option<Stopping> {
        let Planning::Agent(settings) = self.planning else { return None };
        Some(Stopping::new(self.stop_cost?, settings.reshape_after()))
    }

    fn stopping_of(&self, job: &Logged) -> Option<Stopping> {
        self.stopping()
            .filter(|_| self.is_ours(job) && job.number / 10 % 10 < self.with_checkpoints)
    }

    pub fn is_ours(&self, job: &Logged) -> bool {
        job.number % 10 < self.ours
    }
}

/// One unbroken run of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub home: u32,
    /// The job's index in its home's workload.
    pub job: u32,
    pub site: u32,
    pub size: u32,
    pub start: u64,
    pub end: u64,
}

#[derive(Debug, Default)]
pub struct Schedule {
    /// In order of their ends.
    pub segments: Vec<Segment>,
    /// Jobs sent from one cluster to another.
    pub moves: u64,
    /// Load figures and jobs that peers sent to each other.
    pub messages: u64,
}
