//! The choice of cluster, among a site's own and its direct neighbours'.

mod published;
mod soonest;
#[cfg(test)]
mod tests;

use crate::{board::Demand, explain::Forecast, load::Load};
use std::{str::FromStr, time::Duration};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rule {
    /// The soonest finish, with a price on nodes.
    #[default]
    Soonest,
    /// As published by Polyakov et al.
    DecentSched,
}

/// A cluster that the job fits.
pub struct Candidate<'a> {
    pub load: &'a Load,
    /// Never empty.
    pub demands: &'a [Demand],
    /// The seconds that it would take to deliver the job's files.
    pub delivery: f64,
    /// Other sites may be sending to it on the strength of the same figures.
    pub remote: bool,
    /// The job is in its queue already, and counted in its load.
    pub holds_it: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Appraisal {
    /// By the rule in use. It is infinite if too few nodes are working.
    pub cost: f64,
    /// One for each demand.
    pub forecasts: Vec<Forecast>,
    /// The best of those.
    pub best: usize,
}

impl Appraisal {
    pub fn forecast(&self) -> Forecast {
        self.forecasts[self.best]
    }
}

impl FromStr for Rule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_lowercase().as_str() {
            "soonest" => Ok(Self::Soonest),
            "decentsched" => Ok(Self::DecentSched),
            _ => Err("the rules are soonest and decentsched"),
        }
    }
}

impl Rule {
    /// How often the search is repeated for a job that is still queued.
    pub fn review_interval(self) -> Duration {
        Duration::from_secs(match self {
            Self::Soonest => 60,
            Self::DecentSched => 120,
        })
    }

    pub fn appraise(self, candidates: &[Candidate], penalty: f64) -> Vec<Appraisal> {
        let by_finish = |candidate| soonest::appraise(candidate, penalty);
        let mut appraisals: Vec<_> = candidates.iter().map(by_finish).collect();
        if self == Self::DecentSched {
            for (appraisal, cost) in appraisals.iter_mut().zip(published::costs(candidates)) {
                appraisal.cost = cost;
            }
        }
        appraisals
    }

    /// Why a cluster lost, as the rest of a sentence about it.
    pub fn lost(self, loser: &Appraisal, winner: &Appraisal) -> String {
        match self {
            Self::DecentSched if loser.cost.is_finite() && loser.cost > winner.cost => {
                format!(
                    "has the published rule's cost {:.2}, against {:.2}",
                    loser.cost, winner.cost
                )
            }
            _ => loser.forecast().lost_to(&winner.forecast()),
        }
    }

    /// Where a queued job that has had so many `moves` should move to, if anywhere.
    pub fn better(self, appraisals: &[Appraisal], current: usize, moves: u32) -> Option<usize> {
        let best = ranking(appraisals).next()?;
        let (here, there) = (&appraisals[current], &appraisals[best]);
        let worth_it = match self {
            Self::Soonest => soonest::is_worth_moving(here, there, moves),
            Self::DecentSched => here.cost - there.cost > published::MOVE_THRESHOLD,
        };
        worth_it.then_some(best)
    }
}

/// Best first. Among equal costs that is the soonest finish, and then the first given.
pub fn ranking(appraisals: &[Appraisal]) -> impl Iterator<Item = usize> + use<> {
    let mut order: Vec<usize> = (0..appraisals.len()).collect();
    order.sort_by(|&a, &b| {
        let (a, b) = (&appraisals[a], &appraisals[b]);
        a.cost.total_cmp(&b.cost).then(a.forecast().cost.total_cmp(&b.forecast().cost))
    });
    order.into_iter()
}
