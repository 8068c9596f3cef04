//! `decent explain`: the clusters and sizes that a job was placed among, and why each lost.

use crate::table::Table;
use decent_model::{Candidate, CandidateSize, ConditionKind, JobSpec, JobStatus};
use decent_scheduler::explain::{Forecast, nodes, roughly};
use std::fmt::Write;

pub fn explain(name: &str, spec: &JobSpec, status: &JobStatus) -> Result<String, std::fmt::Error> {
    let mut out = format!("The job {name} is {:?}.\n", status.phase);
    if let Some(stall) = status.holding(ConditionKind::Stalled) {
        writeln!(out, "It is stalled: {}.", stall.message)?;
    }
    match status.subsystem.as_ref().zip(status.why.as_ref()) {
        Some((subsystem, why)) => writeln!(out, "It was placed on {subsystem}: {why}.\n")?,
        None => writeln!(out, "It has not been placed yet.")?,
    }
    if !status.candidates.is_empty() {
        let mut table =
            Table::new(["CLUSTER", "NODES", "DELIVERY", "WAIT", "RUN", "COST", "VERDICT"]);
        status.candidates.iter().for_each(|candidate| rows(&mut table, spec, candidate));
        writeln!(out, "{table}")?;
    }
    for attempt in &status.attempts {
        let (placement, run, size) = (attempt.placement, attempt.run, nodes(attempt.nodes));
        write!(
            out,
            "Attempt {placement}.{run}, {size} on {}: {}.",
            attempt.subsystem, attempt.why
        )?;
        attempt.reason.iter().try_for_each(|ending| write!(out, " It ended as {ending:?}."))?;
        out.push('\n');
    }
    // Some of these words come from other sites.
    Ok(out.replace(|c: char| c.is_control() && c != '\n', " "))
}

fn rows(table: &mut Table<7>, spec: &JobSpec, candidate: &Candidate) {
    let (cluster, delivery) =
        (candidate.subsystem.to_string(), candidate.delivery.unwrap_or(0).into());
    let verdict = candidate.lost.as_ref().map_or("chosen".into(), |lost| format!("lost: {lost}"));
    let blank = String::new;
    if candidate.sizes.is_empty() {
        return table.push([cluster, blank(), blank(), blank(), blank(), blank(), verdict]);
    }
    let forecast = |(at, size): (usize, &CandidateSize)| {
        let or_never = |seconds: Option<u32>| seconds.map_or(f64::INFINITY, f64::from);
        let weight = spec.shapes.get(at).and_then(|shape| shape.weight).unwrap_or(1).into();
        let (wait, run, cost) = (or_never(size.wait), or_never(size.run), or_never(size.cost));
        Forecast { delivery, wait, run, weight, cost }
    };
    let forecasts = candidate.sizes.iter().enumerate().map(forecast);
    let mut sizes: Vec<_> = candidate.sizes.iter().zip(forecasts).collect();
    sizes.sort_by(|a, b| (a.1.cost.total_cmp(&b.1.cost)).then(a.0.misfit.cmp(&b.0.misfit)));
    for (rank, (size, forecast)) in sizes.iter().enumerate() {
        let verdict = match &size.misfit {
            Some(misfit) => format!("does not fit: {misfit}"),
            None if rank == 0 => verdict.clone(),
            None => {
                format!("lost to {}: it {}", nodes(sizes[0].0.nodes), forecast.lost_to(&sizes[0].1))
            }
        };
        let show = |seconds: f64| {
            if seconds.is_finite() && size.misfit.is_none() { roughly(seconds) } else { "-".into() }
        };
        let [delivery, wait, run, cost] =
            [delivery, forecast.wait, forecast.run, forecast.cost].map(show);
        table.push([cluster.clone(), size.nodes.to_string(), delivery, wait, run, cost, verdict]);
    }
}
