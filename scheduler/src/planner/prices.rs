//! What nodes cost, and how long a job would wait for them.
//!
//! The price stands for the delay that a job will cause others. Holding a share of the cluster slows
//! everyone who is there meanwhile by about that share. So the price is a count of jobs: those in
//! the queue while it drains, those running for the next hours, and the usual number after that.
//! docs/scheduling.md says how the constants were found.

use super::backfill::Line;
use crate::board::{Board, Demand};

/// The price on a cluster that nobody uses, and what any steady use adds to it.
const FLOOR: f64 = 0.02;
const IN_USE: f64 = 2.3;
const PER_JOB_QUEUED: f64 = 1.8;
/// On top of that, for each job that is behind it in the queue.
const PER_JOB_BEHIND: f64 = 1.0;
const PER_JOB_RUNNING: f64 = 0.25;
const PER_USUAL_JOB: f64 = 0.87;
/// For each of the last few minutes' arrivals, since more of a burst is likely to follow.
const PER_RECENT_JOB: f64 = 0.17;
/// What is left of the price where others submit too, since their jobs do not adapt to it.
const AMONG_OTHERS: f64 = 0.6;
/// The seconds for which the queue stays as it is, and the share of its work that adds to those.
const QUEUE_LASTS: (f64, f64) = (25_000.0, 0.3);
/// The seconds for which the number of running jobs says more than the usual number does.
const PRESENT_LASTS: f64 = 42_000.0;

/// In seconds: the least wait for nodes that are not free, and what a whole cluster's worth adds.
pub const LEAST_WAIT: f64 = 1000.0;
const TURNOVER: f64 = 900.0;
/// Most jobs end long before their limits, so only these shares of what limits foretell come true.
const OF_LIMITS: f64 = 0.1;
const OF_RESERVATION: f64 = 0.2;
const OF_WORK_AHEAD: f64 = 0.25;
/// A wait that has lasted is likely to last. This bounds the cost of holding out for a size.
const OF_WAIT_SO_FAR: f64 = 0.3;
/// A job that keeps nodes idle for itself pays this share of its wait for each job behind it.
const BLOCKING: f64 = 0.06;

/// The jobs on a cluster, the one being priced among them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Crowd {
    pub queued: f64,
    /// In node-seconds.
    pub queued_work: f64,
    pub running: f64,
    pub usual: f64,
    pub recent: f64,
    pub has_others: bool,
}

/// What one size would cost one job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quote {
    /// In seconds. It is 0 only if the job can start now, and infinite if too few nodes work.
    pub wait: f64,
    /// The seconds of delay to others, for each second that it runs.
    pub charge: f64,
}

impl Crowd {
    /// From 0 for a cluster that nobody uses, toward 1.
    pub fn in_use(&self) -> f64 {
        self.usual / (self.usual + 2.0)
    }

    #[inline]
    pub fn quote(&self, board: &mut Board, demand: &Demand, line: Line) -> Quote {
        let Some(wait) = wait(board, demand, line) else {
            return Quote { wait: f64::INFINITY, charge: 0.0 };
        };
        // The share of the run that falls within something that fades over this many seconds.
        let within = |lasts: f64| {
            let at_start = lasts + wait / 2.0;
            lasts * lasts / (at_start * (at_start + demand.time))
        };
        let working = f64::from(board.working(demand.each)).max(1.0);
        let queue =
            PER_JOB_QUEUED * (self.queued - 1.0).max(0.0) + PER_JOB_BEHIND * line.behind as f64;
        let present = within(PRESENT_LASTS);
        let price = FLOOR
            + IN_USE * self.in_use()
            + queue * within(QUEUE_LASTS.0 + QUEUE_LASTS.1 * self.queued_work / working)
            + PER_JOB_RUNNING * self.running * present
            + PER_USUAL_JOB * self.usual * (1.0 - present)
            + PER_RECENT_JOB * self.recent;
        // The last nodes of a cluster are worth more to others than the first.
        let share = board.share(demand);
        let charge = share * (1.0 + share) * price;
        Quote { wait, charge: if self.has_others { AMONG_OTHERS * charge } else { charge } }
    }
}

#[inline]
fn wait(board: &mut Board, demand: &Demand, line: Line) -> Option<f64> {
    if board.can_start(demand) {
        return Some(0.0);
    }
    let by_limits = (board.earliest(demand)? - board.now) as f64;
    let working = f64::from(board.working(demand.each));
    let missing = f64::from(demand.nodes.saturating_sub(board.free(demand.each))) / working;
    let own = LEAST_WAIT
        + TURNOVER * missing
        + OF_LIMITS * by_limits
        + OF_WAIT_SO_FAR * line.waited as f64;
    Some(match board.reservation() {
        None => own.min(by_limits) * (1.0 + BLOCKING * line.behind as f64),
        Some(reservation) => {
            // A narrow job is backfilled past most of what is ahead of it.
            let exposure = 0.3 + f64::from(demand.nodes) / working;
            own + OF_RESERVATION * (reservation.at - board.now) as f64
                + OF_WORK_AHEAD * exposure * line.work_ahead / working
        }
    })
}
