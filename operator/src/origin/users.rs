//! What users read of a job beside its status: its logs, its members, and its outputs so far.

use super::{
    archive::Shelf,
    ledger,
    staging::{cache::Cache, errands},
};
use crate::site::Site;
use anyhow::{Context, Result};
use decent_crds::access::{Member, Results};
use decent_link::blocking;
use decent_model::{Digest, JobStatus, Name, Snapshot};
use decent_protocol::wire::Chore;
use decent_store::Store;
use std::ops::ControlFlow;

/// The shelf and results, without logs, of the Job with this name, or else of the last that had it.
async fn find(site: &Site, namespace: &Name, name: &str) -> Result<Option<(Shelf, Results)>> {
    let origin = &site.origin;
    let live = origin
        .table()
        .find(namespace, name)
        .map(|job| (job.uid.clone(), Some(job.owner.recorded().clone())));
    let Some((uid, status)) =
        live.or_else(|| Some((origin.archive.last_named(namespace, name)?, None)))
    else {
        return Ok(None);
    };
    let (shelf, deleted) = (origin.archive.shelf(&uid), status.is_none());
    let kept = shelf.clone();
    let status = match status {
        Some(status) => status,
        None => {
            blocking(move || kept.record()).await?.map(|record| record.status).unwrap_or_default()
        }
    };
    Ok(Some((shelf, Results { uid, status, deleted, logs: Vec::new() })))
}

pub async fn results(
    site: &Site,
    namespace: &Name,
    name: &str,
    member: Option<u32>,
) -> Result<Option<Results>> {
    let Some((shelf, mut results)) = find(site, namespace, name).await? else { return Ok(None) };
    let own = site.origin.archive.member(&results.uid, member);
    blocking(move || {
        if let Some(index) = member {
            let whole = std::mem::take(&mut results.status);
            let (array, mut found) = (whole.array.context("the Job is not an array")?, None);
            let take = |_, status: JobStatus| {
                found = Some(status).filter(|status| status.rerun >= array.since);
                ControlFlow::Break(())
            };
            ledger::replay(&shelf, (array.ledger.as_ref(), None), |it| it == index, take)?;
            let waits = (!whole.phase.is_final()).then(JobStatus::default);
            results.status = found
                .or(waits)
                .with_context(|| format!("the array has no member {index} that ran"))?;
        }
        Ok(Some(Results { logs: own.logs()?, ..results }))
    })
    .await
}

/// An array's own results, and its members that have changed since the page `known`.
pub async fn members(
    site: &Site,
    namespace: &Name,
    name: &str,
    known: Option<Digest>,
) -> Result<Option<(Results, Vec<Member>)>> {
    let Some((shelf, results)) = find(site, namespace, name).await? else { return Ok(None) };
    blocking(move || {
        Ok(Some(
            ledger::members(&shelf, (&results.status, known), Member::of)
                .map(|all| (results, all))?,
        ))
    })
    .await
}

/// The outputs of a job that runs, as they are now. They are in [`cache`].
pub async fn peek(site: &Site, (namespace, uid): (&Name, &Name), member: u32) -> Result<Snapshot> {
    let placement = site
        .origin
        .table()
        .jobs
        .get(uid)
        .filter(|job| job.namespace == *namespace)
        .and_then(|job| job.owner_of(member)?.recorded().placement.clone());
    let placement = placement.context("it is on no cluster")?;
    Ok(errands::run(site, (namespace, uid), &placement.host, Chore::Peek(member, placement.number))
        .await?)
}

pub fn cache(site: &Site, namespace: &Name) -> Store {
    Cache::of(site, namespace).store()
}
