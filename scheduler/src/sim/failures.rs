//! What node failures would cost a schedule's runs, under each way of checkpointing.
//!
//! Nodes fail at random, each with the same mean life. A run that loses one restarts at once from
//! its last checkpoint, and the time that it loses does not delay other jobs. Every way meets the
//! same failures, and each cluster learns its failure rate as an agent does.

use super::{Segment, workload::Logged};
use crate::interval::{Fault, Record, pays};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde::{Deserialize, Serialize};
use std::{collections::HashMap, time::Duration};

/// A run that has failed this many times in a row is given up, with all its work wasted. Without a
/// limit, a wide job with no checkpoints would never end.
const RETRIES: u32 = 5;
/// Each schedule meets so many draws of failures: more where they are rare, so as to see `ENOUGH` in all.
const DRAWS: (f64, f64) = (32.0, 512.0);
const ENOUGH: f64 = 8000.0;

#[derive(Clone, Copy, Debug)]
pub struct Hazard {
    pub node_life: Duration,
    /// For how long a checkpoint holds a job up. So does restoring one.
    pub cost: Duration,
}

/// Means over the draws.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Waste {
    /// Spent on checkpoints, on restoring them, and on work that was lost.
    pub node_hours: f64,
    pub failures: f64,
    pub given_up: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wastes {
    pub none: Waste,
    pub hourly: Waste,
    pub ours: Waste,
}

impl Wastes {
    /// Ours over the better of the other two.
    pub fn ratio(&self) -> f64 {
        let best = self.none.node_hours.min(self.hourly.node_hours);
        if self.ours.node_hours == best { 1.0 } else { self.ours.node_hours / best }
    }
}

/// `runs` are in order of their ends.
pub fn waste(runs: &[(Segment, Logged)], hazard: Hazard) -> Wastes {
    let exposure: f64 =
        runs.iter().map(|(it, _)| (it.end - it.start) as f64 * f64::from(it.size)).sum();
    let draws = (ENOUGH * hazard.node_life.as_secs_f64() / exposure.max(1.0))
        .clamp(DRAWS.0, DRAWS.1) as u64;
    let under = |interval: &Interval| {
        let mut total = Waste::default();
        for draw in 0..draws {
            let mut records = HashMap::<u32, Record>::new();
            let mut seeds = StdRng::seed_from_u64(draw);
            for run in runs {
                let record = records.entry(run.0.site).or_default();
                live(run, hazard, (record, interval), seeds.random(), &mut total);
            }
        }
        let mean = |sum| sum / draws as f64;
        Waste {
            node_hours: mean(total.node_hours),
            failures: mean(total.failures),
            given_up: mean(total.given_up),
        }
    };
    Wastes {
        none: under(&|_, _, _, _| f64::MAX),
        hourly: under(&|_, _, _, _| 3600.0),
        ours: under(&|record, stall, nodes, left| {
            let interval = record.between_checkpoints(stall, nodes);
            if pays(interval, left.saturating_sub(interval)) {
                interval.as_secs_f64()
            } else {
                f64::MAX
            }
        }),
    }
}

/// The seconds to the next checkpoint, from a run's last stall, its nodes, and what is left of its limit.
type Interval = dyn Fn(&Record, Option<Duration>, u32, Duration) -> f64;

fn live(
    (segment, job): &(Segment, Logged),
    hazard: Hazard,
    (record, interval): (&mut Record, &Interval),
    (mut luck, seed): (f64, u64),
    total: &mut Waste,
) {
    let (work, cost, nodes) =
        ((segment.end - segment.start) as f64, hazard.cost.as_secs_f64(), segment.size);
    let limit = work * job.estimate as f64 / job.run as f64;
    let (mut saved, mut spent, mut retries, mut later) = (0.0, 0.0, 0, None);
    while saved < work && retries <= RETRIES {
        let life = -(1.0 - luck).ln() * hazard.node_life.as_secs_f64() / f64::from(nodes);
        let (before, mut time) = (saved, if saved > 0.0 { cost } else { 0.0 });
        while time < life && saved < work {
            let left = Duration::from_secs_f64((limit - saved).max(0.0));
            let step = interval(record, (saved > 0.0).then_some(hazard.cost), nodes, left);
            time += if step < work - saved { step + cost } else { work - saved };
            saved = if time < life { work.min(saved + step) } else { saved };
        }
        let failed = saved < work;
        record.ran(nodes, Duration::from_secs_f64(time.min(life)), failed.then_some(Fault::Node));
        if saved > before && (failed || time > work - before) {
            record.stalled(hazard.cost);
        }
        spent += time.min(life);
        retries += u32::from(failed && saved == before);
        if failed {
            total.failures += 1.0;
            luck = later.get_or_insert_with(|| StdRng::seed_from_u64(seed)).random();
        }
    }
    total.given_up += f64::from(u8::from(saved < work));
    total.node_hours += (spent - if saved < work { 0.0 } else { work }) * f64::from(nodes) / 3600.0;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::{Cluster, Setup, generate::generate, run};

    const DAY: Duration = Duration::from_secs(86_400);

    #[test]
    fn waste_agrees_with_the_formula_for_exponential_failures() {
        let job = Logged { number: 0, submit: 0, run: 36_000, estimate: 36_000, size: 10 };
        let runs = vec![
            (Segment { home: 0, job: 0, site: 0, size: 10, start: 0, end: 36_000 }, job);
            2000
        ];
        let found = waste(&runs, Hazard { node_life: 20 * DAY, cost: Duration::from_secs(60) });
        let life = 48.0_f64;
        let none = life * (10.0 / life).exp_m1() - 10.0;
        let (cost, piece) = (1.0 / 60.0, |time: f64| life * (time / life).exp_m1());
        let hourly =
            piece(1.0 + cost) + (cost / life).exp() * (8.0 * piece(1.0 + cost) + piece(1.0)) - 10.0;
        for (found, hours) in [(found.none, none), (found.hourly, hourly)] {
            assert!(
                (found.node_hours / (hours * 20_000.0) - 1.0).abs() < 0.03,
                "{found:?} {hours}"
            );
        }
    }

    #[test]
    fn ours_is_never_much_worse_than_the_better_of_none_and_hourly() {
        let clusters = [Cluster { workload: generate(256, 8000, 0.75, 1).into(), speed: 100 }];
        let schedule = run(&clusters, &Setup::default().baseline(), |_| {});
        let logged = |it: &Segment| (*it, clusters[0].workload.jobs[it.job as usize]);
        let runs: Vec<_> = schedule.segments.iter().map(logged).collect();
        for (days, cost) in [(10, 10), (30, 300), (365, 60), (365, 600), (3650, 60)] {
            let found =
                waste(&runs, Hazard { node_life: days * DAY, cost: Duration::from_secs(cost) });
            assert!(found.ratio() <= 1.02, "{days} days, {cost} s: {found:?}");
        }
    }
}
