//! The record of a placement's choice, for the job's status and `decent explain`.

use super::chooser::Opening;
use decent_model::{Candidate, CandidateSize, JobSpec, Name};
use decent_scheduler::{dispatch::Appraisal, fit};

pub fn chosen(winner: &Opening, won: &Appraisal, openings: usize) -> String {
    let rank = match openings {
        1 => "the only cluster that could take the job".to_owned(),
        count => format!("the best of {count} clusters that could take the job"),
    };
    let (load, each) = (winner.load, winner.choices.demands[won.best].each);
    let (free, working) = (load.nodes.free(each), load.nodes.working(each));
    format!("{rank}: {free} of {working} nodes free and {} jobs queued", load.queued_jobs)
}

pub fn appraised(
    spec: &JobSpec,
    opening: &Opening,
    appraisal: &Appraisal,
    lost: Option<String>,
) -> Candidate {
    let whole = |seconds: f64| seconds.is_finite().then(|| seconds.round() as u32);
    let size = |(size, misfit): (fit::Size, Option<String>)| {
        let at = opening.choices.sizes.iter().position(|fitting| *fitting == size);
        let forecast = at.map(|at| appraisal.forecasts[at]);
        CandidateSize {
            nodes: size.nodes,
            wait: forecast.and_then(|forecast| whole(forecast.wait)),
            run: forecast.and_then(|forecast| whole(forecast.run)),
            cost: forecast.and_then(|forecast| whole(forecast.cost)),
            misfit,
        }
    };
    Candidate {
        subsystem: opening.subsystem.clone(),
        lost,
        delivery: whole(appraisal.forecast().delivery).filter(|&seconds| seconds > 0),
        sizes: fit::shapes(spec, opening.load).into_iter().map(size).collect(),
    }
}

pub fn barred(subsystem: &Name, why: String) -> Candidate {
    Candidate { subsystem: subsystem.clone(), lost: Some(why), delivery: None, sizes: Vec::new() }
}
