//! The default planner. A job takes the size with the least
//!
//! ```text
//! (wait + time × (1 + charge for its nodes ÷ penalty)) ÷ weight
//! ```
//!
//! So it is wide on an idle cluster and efficient on a busy one, and may wait for a size that is not
//! free yet. On a dedicated queue the least work goes first.

use super::{
    Job, Place, Turn, Waiting,
    backfill::{self, Line, Sizer},
    cheapest,
    prices::{Crowd, Quote},
    sort,
};
use crate::{
    board::{Board, Demand},
    explain::Forecast,
};

/// A queued job is resized only for a gain above this share, since each resize is a command.
const INERTIA: f64 = 0.01;
/// The seconds that any job is taken to hold its nodes for, on top of its estimate.
const START_UP: f64 = 90.0;
/// An eager job counts a wait this many times more, up to this many seconds.
const EAGERNESS: (f64, f64) = (7.0, 30_000.0);

#[derive(Clone, Copy)]
pub struct Priced {
    pub crowd: Crowd,
    /// Jobs that can be stopped may run in gaps.
    pub gaps: bool,
}

impl Priced {
    /// The least goes first.
    fn rank(&self, job: &Job, now: u64) -> f64 {
        if job.is_overdue(now) {
            return job.arrived as f64 - now as f64;
        }
        let Demand { nodes, time, .. } = *job.narrowest();
        (time + START_UP) * f64::from(nodes) / job.penalty
    }

    pub fn order(&self, waiting: &mut [Waiting], now: u64) {
        sort(waiting, |job| self.rank(job, now));
    }

    /// Plans the jobs in the order given.
    pub fn fill(&self, board: &mut Board, waiting: &mut [Waiting]) {
        backfill::fill(board, waiting, self, self.gaps);
    }

    /// Plans a shared queue that happens to hold our jobs alone. The batch system keeps its order,
    /// but a job can wait at a size that does not fit yet, and lets others be backfilled. So sizes
    /// can bring about much of what a dedicated queue would do.
    pub fn steer(&self, board: &mut Board, waiting: &mut [Waiting]) {
        let mut ideal = board.clone();
        let mut order: Vec<_> = waiting
            .iter()
            .enumerate()
            .map(|(at, it)| (self.rank(&it.job, board.now), at))
            .collect();
        order.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        let mut line = Line::of(waiting);
        for (_, at) in order {
            backfill::take_turn(&mut ideal, &mut waiting[at], &mut line, self, self.gaps);
        }
        line = Line::of(waiting);
        for at in 0..waiting.len() {
            let (first, behind) = waiting[at..].split_at_mut(1);
            let steered = Steered { priced: self, behind };
            backfill::take_turn(board, &mut first[0], &mut line, &steered, self.gaps);
        }
    }
}

impl Sizer for Priced {
    fn choose(&self, board: &mut Board, waiting: &mut Waiting, line: Line) -> usize {
        let Waiting { job, place, forecasts, .. } = waiting;
        forecasts.iter_mut().for_each(Vec::clear);
        let cost = |(index, demand): (usize, &Demand)| {
            let Quote { wait, charge } = self.crowd.quote(board, demand, line);
            let (run, weight) = (demand.time, demand.weight);
            let impatience = if job.eager { (EAGERNESS.0 * wait).min(EAGERNESS.1) } else { 0.0 };
            let cost = (wait + impatience + run * (1.0 + charge / job.penalty)) / weight;
            let standing = *place == Place::Queued && index == job.chosen;
            let cost = if standing { cost * (1.0 - INERTIA) } else { cost };
            if let Some(forecasts) = forecasts {
                forecasts.push(Forecast { delivery: 0.0, wait, run, weight, cost });
            }
            cost
        };
        cheapest(job.demands.iter().enumerate().map(cost)).unwrap_or(0)
    }
}

/// Follows an ideal plan, which the jobs' sizes and turns hold, as far as the batch system would.
struct Steered<'a> {
    priced: &'a Priced,
    /// The jobs that have yet to take their turns.
    behind: &'a [Waiting],
}

impl Steered<'_> {
    /// How many of the ideal plan's starts a reservation for this would prevent.
    fn blocked_by(&self, board: &Board, demand: &Demand) -> usize {
        let mut starters = self.behind.iter().filter(|it| it.starts()).peekable();
        if starters.peek().is_none() {
            return 0;
        }
        let mut board = board.clone();
        board.reserve(demand);
        starters.filter(|it| !board.try_start(it.job.demand())).count()
    }
}

impl Sizer for Steered<'_> {
    fn choose(&self, board: &mut Board, waiting: &mut Waiting, line: Line) -> usize {
        let in_gap = matches!(waiting.turn, Turn::StartFor(_));
        if in_gap || waiting.starts() && board.can_start(waiting.job.demand()) {
            return waiting.job.chosen;
        }
        let demands = waiting.job.demands.clone();
        let would_wait = |board: &mut Board, demand: &Demand| {
            board.could_ever_run(demand) && !board.can_start(demand)
        };
        let widest = demands.iter().rposition(|demand| would_wait(board, demand));
        if waiting.starts() || widest.is_none() {
            let best = self.priced.choose(board, waiting, line);
            if board.can_start(&demands[best]) {
                return best;
            }
        }
        if board.reservation().is_some() {
            return widest.unwrap_or(0);
        }
        let waiting_sizes: Vec<usize> =
            (0..demands.len()).rev().filter(|&at| would_wait(board, &demands[at])).collect();
        waiting_sizes
            .into_iter()
            .min_by_key(|&at| self.blocked_by(board, &demands[at]))
            .unwrap_or(0)
    }
}
