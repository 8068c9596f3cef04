//! One cluster's plan: a size for each waiting job, which of them start, and which running ones stop.
//!
//! The agent and the simulator both call [`Planner::pass`] whenever anything has changed.

mod backfill;
mod knapsack;
mod maui;
mod priced;
mod prices;
mod reshape;
mod shelves;
mod stopping;
#[cfg(test)]
mod tests;
mod worth;

pub(crate) use backfill::Line;
pub(crate) use prices::{Crowd, LEAST_WAIT, Quote};
pub use stopping::Stopping;

use crate::{
    board::{Board, Demand, Reservation},
    explain::Forecast,
    load::Load,
    nodes::{Nodes, Room},
    unseen,
};
use decent_model::{Planner as Rule, Scheduling};
use std::sync::Arc;

/// A job is overdue once it has waited this many seconds, plus twice its narrowest estimate. It
/// then goes before all that came after it, so none starves.
const OVERDUE: u64 = 86_400;
/// The seconds over which the usual number of jobs, and the count of recent arrivals, fade.
const USUAL_FADES: f64 = 2.0 * 86_400.0;
const RECENT_FADES: f64 = 180.0;

#[derive(Clone, Debug)]
pub struct Job {
    /// The caller's name for it.
    pub id: usize,
    /// Never empty, and in rising order of nodes.
    pub demands: Arc<[Demand]>,
    /// The demand that it waits or runs with.
    pub chosen: usize,
    /// When it came to this cluster.
    pub arrived: u64,
    /// The seconds that its earlier runs there have taken.
    pub ran: u64,
    pub penalty: f64,
    /// Other clusters could run it too, so it is slow to wait here for a better size.
    pub eager: bool,
    /// Set if it may be stopped at a checkpoint.
    pub stopping: Option<Stopping>,
}

impl Job {
    /// One that cannot be changed, such as someone else's.
    pub fn rigid(id: usize, demand: Demand, arrived: u64) -> Self {
        Self {
            id,
            demands: [demand].into(),
            chosen: 0,
            arrived,
            ran: 0,
            penalty: 1.0,
            eager: false,
            stopping: None,
        }
    }

    pub fn demand(&self) -> &Demand {
        &self.demands[self.chosen]
    }

    fn narrowest(&self) -> &Demand {
        &self.demands[0]
    }

    fn waited(&self, now: u64) -> u64 {
        now.saturating_sub(self.arrived + self.ran)
    }

    pub fn is_overdue(&self, now: u64) -> bool {
        self.waited(now) >= OVERDUE
            && self.waited(now) - OVERDUE >= 2 * self.narrowest().time as u64
    }

    /// The penalty that it has run up. It grows without bound, so an order by it starves no job.
    fn accrued(&self, now: u64) -> f64 {
        self.penalty * (self.waited(now) + 1) as f64
    }
}

#[derive(Clone, Debug)]
pub struct Waiting {
    pub job: Job,
    pub place: Place,
    pub turn: Turn,
    /// If it is [`Self::explained`]: what the default planner made of each demand, if it compared them.
    pub forecasts: Option<Vec<Forecast>>,
    /// Its place in a dedicated queue: the least goes first.
    rank: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// Not yet in the batch system's queue.
    Held,
    Queued,
    /// Someone else's, in the batch system's queue.
    Foreign,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Wait,
    /// It must wait, and holds the reservation.
    Next,
    Start,
    /// It starts, and must have stopped at a checkpoint within this many seconds.
    StartFor(u64),
}

impl Waiting {
    pub fn new(job: Job, place: Place) -> Self {
        Self { job, place, turn: Turn::Wait, forecasts: None, rank: 0.0 }
    }

    pub fn explained(self) -> Self {
        Self { forecasts: Some(Vec::new()), ..self }
    }

    pub fn starts(&self) -> bool {
        matches!(self.turn, Turn::Start | Turn::StartFor(_))
    }
}

#[derive(Clone, Debug)]
pub struct Running {
    pub job: Job,
    pub started: u64,
    /// When it reaches its limit.
    pub until: u64,
    /// The least that is free on any of its nodes.
    pub beside: Room,
    /// It has been told to stop at a checkpoint, by this pass or an earlier one.
    pub stops: bool,
}

/// What a pass reads, and where it writes its decisions.
pub struct Scene<'a> {
    pub now: u64,
    pub nodes: Nodes,
    /// In the batch system's order, with held jobs last. A dedicated queue is sorted by the pass.
    pub waiting: &'a mut [Waiting],
    /// Ours alone.
    pub running: &'a mut [Running],
    pub others_running: u32,
    /// The batch system is keeping free nodes for jobs that it does not show.
    pub hidden_queue: bool,
    /// The batch system can be relied on to start a later job that would delay no earlier one.
    pub backfills: bool,
}

pub struct Planner {
    pub settings: Scheduling,
    /// The number of jobs queued or running, and when it was counted.
    counted: Option<(usize, u64)>,
    usual: f64,
    recent: f64,
    shelves: shelves::Shelves,
}

impl Planner {
    pub fn new(settings: Scheduling) -> Self {
        Self { settings, counted: None, usual: 0.0, recent: 0.0, shelves: Default::default() }
    }

    /// Notes how many jobs are queued or running from now on. A pass does so by itself.
    pub fn observe(&mut self, now: u64, present: usize) {
        let Some((before, then)) = self.counted.replace((present, now)) else {
            // One job alone is no sign that the cluster is in steady use.
            return self.usual = present.saturating_sub(1) as f64;
        };
        let seconds = now.saturating_sub(then) as f64;
        let weight = seconds / USUAL_FADES;
        self.usual = (self.usual + before as f64 * weight) / (1.0 + weight);
        self.recent /= 1.0 + seconds / RECENT_FADES;
        self.recent += present.saturating_sub(before) as f64;
    }

    /// Sets each waiting job's size and turn, and marks the running jobs that should stop. Returns
    /// the nodes as they are once the jobs have started.
    pub fn pass(&mut self, scene: Scene) -> Board {
        let Scene { now, nodes, waiting, running, others_running, hidden_queue, backfills } = scene;
        let queued = waiting.len() + usize::from(hidden_queue);
        let all_running = running.len() + others_running as usize;
        self.observe(now, queued + all_running);
        let crowd = Crowd {
            queued: queued as f64,
            queued_work: waiting.iter().map(|it| it.job.narrowest().work()).sum(),
            running: all_running as f64,
            usual: self.usual,
            recent: (self.recent - 1.0).max(0.0),
            has_others: others_running > 0
                || hidden_queue
                || waiting.iter().any(|it| it.place == Place::Foreign),
        };
        let (mut board, dedicated) = (Board::new(now, nodes, None), self.settings.is_dedicated());
        if hidden_queue {
            board.reserve(&unseen::queue(board.nodes()));
        }
        match self.settings.planner() {
            Rule::Priced => {
                let reshapes = self.settings.reshapes() && !hidden_queue;
                let gaps = reshapes && (dedicated || backfills);
                let priced = priced::Priced { crowd, gaps };
                if dedicated {
                    priced.order(waiting, now);
                }
                if reshapes && reshape::plan(&priced, dedicated, &mut board, waiting, running) {
                    return board;
                }
                if dedicated || !backfills || crowd.has_others || waiting.len() < 2 {
                    priced.fill(&mut board, waiting);
                } else {
                    priced.steer(&mut board, waiting);
                }
            }
            Rule::Maui => maui::plan(&mut board, waiting, dedicated),
            Rule::Shelves => self.shelves.plan(&self.settings, &mut board, waiting, running),
        }
        board
    }

    /// What neighbours are told, from a pass's board and jobs.
    pub fn load<'a>(
        &self,
        board: Board,
        waiting: impl Iterator<Item = &'a Waiting> + Clone,
        running_jobs: u32,
    ) -> Load {
        let queued = || waiting.clone().filter(|waiting| !waiting.starts());
        let (now, reservation, left) = (board.now, board.reservation(), queued().count() as u32);
        Load {
            reservation: reservation.map(|held| Reservation { at: held.at - now, ..held }),
            nodes: board.into_nodes().counted_from(now),
            // A queue that is hidden shows only in the reservation.
            queued_jobs: left.max(reservation.is_some().into()),
            queued_work: queued().map(|waiting| waiting.job.demand().work()).sum::<f64>() as u64,
            running_jobs: running_jobs + waiting.count() as u32 - left,
            usual_jobs: self.usual.round() as u32,
            ..Load::default()
        }
    }
}

/// Sorts a dedicated queue. What the batch system already has stays in front, in its order.
fn sort(waiting: &mut [Waiting], rank: impl Fn(&Job) -> f64) {
    for waiting in waiting.iter_mut() {
        waiting.rank = if waiting.place == Place::Held { rank(&waiting.job) } else { f64::MIN };
    }
    if !waiting.is_sorted_by_key(|waiting| waiting.rank) {
        waiting.sort_by(|a, b| a.rank.total_cmp(&b.rank));
    }
}

/// The index of the least of these.
pub(crate) fn cheapest(costs: impl Iterator<Item = f64>) -> Option<usize> {
    costs.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).map(|(index, _)| index)
}
