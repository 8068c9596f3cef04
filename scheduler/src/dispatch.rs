//! The choice of cluster: the DecentSched rule of Polyakov et al.
//!
//! ```text
//! C(j) = t_j/t_max                           if c_j ≥ r and q_j = 0
//! C(j) = t_j/t_max + c_max/c_j + w_j/w_max   otherwise, with w_j = q_j/n_j
//! ```

use crate::{fit::Size, load::Load, plan};
use std::time::Duration;

/// Δ: how often the search is repeated for a job that is still queued.
pub const REVIEW_INTERVAL: Duration = Duration::from_secs(120);
/// ε: how much lower another cluster's cost must be for a queued job to move there.
const MOVE_THRESHOLD: f64 = 0.2;

/// A cluster that the job fits.
pub struct Candidate<'a> {
    pub load: &'a Load,
    /// From [`crate::fit::sizes`].
    pub sizes: &'a [Size],
    /// The seconds that it would take to deliver the job's files.
    pub delivery: f64,
}

/// The figures that the rule uses for one cluster, and its cost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Score {
    pub working: u32,
    pub free: u32,
    pub queued: u32,
    /// Infinite if too few nodes are working.
    pub cost: f64,
}

pub fn scores(candidates: &[Candidate]) -> Vec<Score> {
    let figures: Vec<(Score, u32)> = candidates
        .iter()
        .map(|Candidate { load, sizes, .. }| {
            let smallest = sizes.iter().min_by_key(|size| size.nodes);
            let (working, free, need) = smallest
                .map_or((0, 0, 1), |size| (load.working(size), load.free(size), size.nodes));
            (Score { working, free, queued: load.queued_jobs, cost: 0.0 }, need)
        })
        .collect();
    let pressure = |score: &Score| ratio(f64::from(score.queued), f64::from(score.working));
    let t_max = candidates.iter().map(|candidate| candidate.delivery).fold(0.0, f64::max);
    let c_max = figures.iter().map(|(score, _)| score.free).max().unwrap_or(0);
    let w_max = figures.iter().map(|(score, _)| pressure(score)).fold(0.0, f64::max);

    let cost = |candidate: &Candidate, score: &Score, need| {
        let delivery = ratio(candidate.delivery, t_max);
        if score.working < need {
            f64::INFINITY
        } else if score.free >= need && score.queued == 0 {
            delivery
        } else {
            delivery
                + f64::from(c_max) / f64::from(score.free.max(1))
                + ratio(pressure(score), w_max)
        }
    };
    let pairs = candidates.iter().zip(figures);
    pairs
        .map(|(candidate, (score, need))| Score { cost: cost(candidate, &score, need), ..score })
        .collect()
}

fn ratio(part: f64, most: f64) -> f64 {
    if most > 0.0 { part / most } else { 0.0 }
}

/// The candidate of least cost. Among equals it is the one that would finish soonest, then the first.
pub fn choose(candidates: &[Candidate]) -> Option<(usize, Score)> {
    let finish = |candidate: &Candidate| {
        let size = plan::size(candidate.sizes, candidate.load, 1.0);
        size.map_or(f64::INFINITY, |size| candidate.load.wait(&size) + size.walltime.as_secs_f64())
    };
    scores(candidates).into_iter().enumerate().min_by(|(i, a), (j, b)| {
        a.cost
            .total_cmp(&b.cost)
            .then_with(|| finish(&candidates[*i]).total_cmp(&finish(&candidates[*j])))
    })
}

/// Whether a job that is queued at `candidates[current]` should be withdrawn and placed again.
pub fn should_move(candidates: &[Candidate], current: usize) -> bool {
    let scores = scores(candidates);
    scores.iter().any(|other| scores[current].cost - other.cost > MOVE_THRESHOLD)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{examples::*, fit};
    use serde_json::json;

    fn with<T>(clusters: &[(Load, f64)], ask: impl Fn(&[Candidate]) -> T) -> T {
        let spec = job(
            json!({"shapes": [{"nodes": 2, "walltime": "10h"}, {"nodes": 4, "walltime": "6h"}]}),
        );
        let sizes = fit::sizes(&spec, &cluster(4, 0)).unwrap();
        let all = clusters.iter().map(|(load, delivery)| Candidate {
            load,
            sizes: &sizes,
            delivery: *delivery,
        });
        ask(&all.collect::<Vec<_>>())
    }

    fn queued(idle: u32, busy: u32, queued_jobs: u32) -> Load {
        Load { queued_jobs, ..cluster(idle, busy) }
    }

    #[test]
    fn costs_follow_the_published_formula() {
        let clusters = [(queued(0, 4, 2), 0.0), (queued(4, 4, 1), 5.0), (queued(2, 2, 0), 10.0)];
        let costs: Vec<f64> = with(&clusters, scores).iter().map(|score| score.cost).collect();
        assert_eq!(costs, [0.0 + 4.0 + 1.0, 0.5 + 1.0 + 0.25, 1.0]);
    }

    #[test]
    fn a_tie_goes_to_the_cluster_that_finishes_soonest() {
        let clusters = [(cluster(2, 2), 0.0), (cluster(4, 0), 0.0), (cluster(4, 0), 0.0)];
        assert_eq!(with(&clusters, choose).unwrap().0, 1);
    }

    #[test]
    fn a_cluster_whose_nodes_are_down_loses_to_a_busy_one() {
        let mut broken = cluster(1, 3);
        broken.nodes[1].up = false;
        assert_eq!(with(&[(broken, 0.0), (queued(0, 4, 9), 9.0)], choose).unwrap().0, 1);
    }

    #[test]
    fn a_queued_job_moves_only_for_a_clear_gain() {
        let moves =
            |other| with(&[(queued(0, 4, 10), 0.0), (other, 0.0)], |all| should_move(all, 0));
        assert!(!moves(queued(0, 4, 9)));
        assert!(moves(queued(0, 4, 7)));
    }
}
