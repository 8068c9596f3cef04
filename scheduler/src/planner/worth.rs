//! What each size of a job is worth to reshaping: how fast it makes the job go, times how much the
//! job's progress matters.

use super::{Job, Running, Waiting, knapsack::Item};
use crate::{board::Demand, nodes::Amount};

/// The price of the whole cluster's time, in jobs' time.
const PER_JOB_OUTLASTING: f64 = 1.8;
const PER_USUAL_JOB: f64 = 2.5;
/// A job matters twice as much once it has run this many seconds, so a long one is not slowed for ever.
const SENIORITY: f64 = 300_000.0;
/// How many times more an overdue job matters.
const OVERDUE_WORTH: f64 = 1000.0;
/// The size that a job has counts this many times, and more by this many times the share of its
/// remaining time that a stop would cost.
const STAYING: f64 = 1.06;
const COST_OF_STOP: f64 = 3.3;
/// Even idle nodes cost a little, so that a job does not take many for next to no gain.
const THRIFT: f64 = 0.3;

pub struct Worth {
    now: u64,
    whole: Amount,
    usual_jobs: f64,
    /// The work left of every job present, in rising order.
    works: Vec<f64>,
    /// When the first of the overdue jobs that wait arrived.
    pub first_overdue: Option<u64>,
}

/// Of the estimate that a job started with at `since`.
fn share_left(job: &Job, since: u64, now: u64) -> f64 {
    (1.0 - now.saturating_sub(since) as f64 / job.demand().time).max(0.0)
}

fn work_left(job: &Job, share_left: f64) -> f64 {
    job.narrowest().time * share_left * f64::from(job.narrowest().nodes + 1)
}

impl Worth {
    pub fn new(
        now: u64,
        whole: Amount,
        usual_jobs: f64,
        waiting: &[Waiting],
        running: &[Running],
    ) -> Self {
        let of_waiting = waiting.iter().map(|waiting| work_left(&waiting.job, 1.0));
        let of_running =
            running.iter().map(|run| work_left(&run.job, share_left(&run.job, run.started, now)));
        let mut works: Vec<f64> = of_waiting.chain(of_running).collect();
        works.sort_unstable_by(f64::total_cmp);
        Self { now, whole, usual_jobs, works, first_overdue: None }
    }

    /// Overdue jobs go by arrival, an order that never changes, so they do not stop each other in turn.
    pub fn has_precedence(&self, job: &Job, waited_until: u64) -> bool {
        job.is_overdue(waited_until) && self.first_overdue.is_none_or(|first| job.arrived <= first)
    }

    /// One for each demand. `started` is given for a job that would have to be stopped to change its size.
    pub fn items(&self, job: &Job, started: Option<u64>) -> Vec<Item> {
        let amount = |demand: &Demand| Amount::of(demand.nodes, demand.each);
        let share = |demand: &Demand| amount(demand).share_of(self.whole);
        let least =
            |of: &dyn Fn(&Demand) -> f64| job.demands.iter().map(of).fold(f64::MAX, f64::min);
        let since = started.unwrap_or(self.now);
        let (ran, left) = (self.now.saturating_sub(since), share_left(job, since, self.now));

        // Its progress is worth its own time, and its nodes' time to the jobs that will outlast it.
        let outlasting =
            self.works.len() - self.works.partition_point(|&it| it <= work_left(job, left));
        let price = PER_JOB_OUTLASTING * outlasting as f64 + PER_USUAL_JOB * self.usual_jobs;
        let matters = least(&|demand| demand.time * (job.penalty + price * share(demand)))
            * (1.0 + (job.ran + ran) as f64 / SENIORITY)
            * if self.has_precedence(job, since) { OVERDUE_WORTH } else { 1.0 };
        let heaviest = job.demands.iter().map(|demand| demand.weight).fold(0.0, f64::max);
        let time_left = (least(&|demand| demand.time) * left).max(1.0);
        let staying = started
            .and(job.stopping)
            .map_or(1.0, |stopping| STAYING + COST_OF_STOP * stopping.cost as f64 / time_left);
        let item = |(index, demand): (usize, &Demand)| {
            let speed = demand.weight
                / heaviest
                / demand.time
                / (1.0 + THRIFT * share(demand) / job.penalty);
            let value = matters * speed * if index == job.chosen { staying } else { 1.0 };
            Item { index, amount: amount(demand), share: share(demand), value }
        };
        job.demands.iter().enumerate().map(item).collect()
    }
}
