//! The DecentSched rule of Polyakov et al.
//!
//! ```text
//! C(j) = t_j/t_max                           if c_j ≥ r and q_j = 0
//! C(j) = t_j/t_max + c_max/c_j + w_j/w_max   otherwise, with w_j = q_j/n_j
//! ```

use super::Candidate;

/// ε: how much lower another cluster's cost must be for a queued job to move there.
pub const MOVE_THRESHOLD: f64 = 0.2;

struct Figures {
    need: u32,
    working: u32,
    free: u32,
    pressure: f64,
}

pub fn costs(candidates: &[Candidate]) -> Vec<f64> {
    let figures = |Candidate { load, demands, .. }: &Candidate| {
        let smallest = demands.iter().min_by_key(|demand| demand.nodes).unwrap_or(&demands[0]);
        let (working, free) = (load.nodes.working(smallest.each), load.nodes.free(smallest.each));
        let pressure = ratio(load.queued_jobs.into(), working.into());
        Figures { need: smallest.nodes, working, free, pressure }
    };
    let figures: Vec<Figures> = candidates.iter().map(figures).collect();
    let t_max = candidates.iter().map(|candidate| candidate.delivery).fold(0.0, f64::max);
    let c_max = figures.iter().map(|figures| figures.free).max().unwrap_or(0);
    let w_max = figures.iter().map(|figures| figures.pressure).fold(0.0, f64::max);

    let cost = |(candidate, Figures { need, working, free, pressure }): (&Candidate, Figures)| {
        let delivery = ratio(candidate.delivery, t_max);
        if working < need {
            f64::INFINITY
        } else if free >= need && candidate.load.queued_jobs == 0 {
            delivery
        } else {
            delivery + f64::from(c_max) / f64::from(free.max(1)) + ratio(pressure, w_max)
        }
    };
    candidates.iter().zip(figures).map(cost).collect()
}

fn ratio(part: f64, most: f64) -> f64 {
    if most > 0.0 { part / most } else { 0.0 }
}
