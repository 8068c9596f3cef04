//! The default dispatch rule: the cluster and size with the least delivery, wait and priced run.
//!
//! It asks what the default planner would do with the job there. Estimates are far too long to
//! forecast a wait from, so any wait counts heavily against a cluster that can start the job now.

use super::{Appraisal, Candidate};
use crate::{
    board::Demand,
    explain::Forecast,
    planner::{Crowd, LEAST_WAIT, Line, Quote, cheapest},
};

/// Delivery takes as long as it is reckoned to, where a run takes a fraction of its estimate.
const PER_DELIVERY: f64 = 4.0;
const PER_WAIT: f64 = 0.5;
/// Having to queue at all costs these seconds, and this many runs.
const QUEUEING: (f64, f64) = (3500.0, 2.0);
/// More seconds for the share of the cluster that must first come free, and for each job queued
/// per node.
const PER_MISSING: f64 = 14_000.0;
const PER_QUEUED: f64 = 42_000.0;
/// But all that is at most this many times the wait, which time limits may show to be short.
const MOST_PER_WAIT: f64 = 100.0;
/// The share of the planner's charge for nodes that counts, since neighbours take up the slack.
const PER_CHARGE: f64 = 0.15;
/// Taking the last free nodes of a cluster in use costs this share of the run. At another site it
/// costs these seconds too, since others may be sending there on the strength of the same figures.
const LAST_NODES: (f64, f64) = (0.16, 30.0);
/// A job moves to another queue only for a gain of this share of its wait.
const WORTH_MOVING: f64 = 0.5;
/// After this many moves it goes only where it can start at once, and after this many it stays and
/// ages, since such forecasts can be wrong every time.
const MOST_MOVES: (u32, u32) = (8, 32);

pub fn appraise(candidate: &Candidate, penalty: f64) -> Appraisal {
    let &Candidate { load, demands, delivery, remote, holds_it } = candidate;
    let crowd = Crowd {
        queued: f64::from(load.queued_jobs) + f64::from(!holds_it),
        queued_work: load.queued_work as f64,
        running: load.running_jobs.into(),
        usual: load.usual_jobs.into(),
        ..Crowd::default()
    };
    let (mut board, speed) = (load.board(), load.speed().max(1.0));
    let line = Line { work_ahead: crowd.queued_work, ..Line::default() };
    let forecast = |demand: &Demand| {
        let (run, weight) = (demand.time / speed, demand.weight);
        let Quote { wait, charge } =
            crowd.quote(&mut board, &Demand { time: run, ..*demand }, line);
        // A job that is still queued has not been able to start, whatever the figures say.
        let wait = if wait == 0.0 && holds_it && load.queued_jobs > 0 { LEAST_WAIT } else { wait };
        let [nodes, free, working] =
            [demand.nodes, board.free(demand.each), board.working(demand.each).max(1)]
                .map(f64::from);
        let risk = if wait > 0.0 {
            let crowding = PER_MISSING * (nodes - free).max(0.0) + PER_QUEUED * crowd.queued;
            (QUEUEING.0 + QUEUEING.1 * run + crowding / working).min(MOST_PER_WAIT * wait)
        } else {
            (nodes / free).powi(2)
                * (LAST_NODES.0 * crowd.in_use() * run + LAST_NODES.1 * f64::from(remote))
        };
        let priced_run = run * (1.0 + PER_CHARGE * charge / penalty);
        let cost = (PER_DELIVERY * delivery + PER_WAIT * wait + risk + priced_run) / weight;
        Forecast { delivery, wait, run, weight, cost }
    };
    let forecasts: Vec<_> = demands.iter().map(forecast).collect();
    let best = cheapest(forecasts.iter().map(|forecast| forecast.cost)).unwrap_or(0);
    Appraisal { cost: forecasts[best].cost, forecasts, best }
}

/// A move costs the job its place in the queue, so it must start at once or gain a good deal.
pub fn is_worth_moving(here: &Appraisal, there: &Appraisal, moves: u32) -> bool {
    let gain = here.cost - there.cost;
    match there.forecast().wait {
        _ if here.cost.is_infinite() => there.cost.is_finite(),
        0.0 => gain > 0.0 && moves < MOST_MOVES.1,
        _ => gain > WORTH_MOVING * here.forecast().wait && moves < MOST_MOVES.0,
    }
}
