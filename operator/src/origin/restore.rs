//! Catching up after a restore from a backup. The backup's jobs are held until every cluster has
//! said which placements it has, or has had.

use super::drive;
use crate::{api::RETRY, relay, site::Site};
use decent_link::{Failure, blocking, now};
use decent_model::{Host, Name};
use decent_protocol::wire::{Outcome, Stay, ToAgent};
use std::{collections::HashSet, sync::Arc};
use tokio::time::sleep;

pub async fn catch_up(site: Arc<Site>) {
    if !site.origin.restoring {
        return;
    }
    let (mut heard, mut stays) = (HashSet::new(), Vec::new());
    loop {
        let names: Vec<Name> = site
            .federation
            .read()
            .subsystems
            .keys()
            .filter(|name| !heard.contains(*name))
            .cloned()
            .collect();
        if names.is_empty() {
            break;
        }
        for name in names {
            match inventory(&site, &name).await {
                Ok(found) => {
                    stays.extend(found);
                    heard.insert(name);
                }
                Err(why) => {
                    tracing::warn!(subsystem = %name, %why, "the restore waits for this cluster; delete the Subsystem if it is gone")
                }
            }
        }
        sleep(2 * RETRY).await;
    }
    for stay in &mut stays {
        drop_lost_files(&site, stay).await;
    }
    for stay in stays
        .iter()
        .filter(|stay| !stay.over && !site.origin.table().jobs.contains_key(&stay.report.id.uid))
    {
        let (id, subsystem) = (&stay.report.id, &stay.placement.subsystem);
        tracing::warn!(%id, %subsystem, "this job is newer than the backup; it is left alone, and its files stay on its cluster");
    }
    // A write that loses to an edit drops what was adopted, so this goes on until all is recorded.
    while !adopt(&site, &stays) || site.vault.end_restore(site.era).await.is_err() {
        sleep(RETRY).await;
    }
    tracing::info!("every cluster has reported; the restore is complete");
    let mut table = site.origin.table();
    table.jobs.values_mut().for_each(|job| job.wishes.on_hold = false);
    table.wake_all();
    site.origin.alarm.notify_one();
}

async fn inventory(site: &Site, subsystem: &Name) -> Result<Vec<Stay>, Failure> {
    let seats = site
        .federation
        .read()
        .cluster(subsystem)
        .map(|cluster| cluster.seats.clone())
        .map_err(Failure::Unavailable)?;
    let hosts: Option<HashSet<Host>> = seats.into_iter().map(|seat| seat.host).collect();
    let mut stays = Vec::new();
    for host in hosts.ok_or_else(|| Failure::unavailable("an agent is not connected"))? {
        let mut after = None;
        loop {
            let page: Vec<Stay> =
                relay::to_agent(site, &host, ToAgent::Inventory { after: after.clone() })
                    .await?
                    .read()?;
            match page.last().map(|stay| stay.report.id.clone()) {
                last @ Some(_) if last > after => after = last,
                _ => break,
            }
            let own = |stay: &Stay| {
                stay.placement.host == host
                    && stay.report.id
                        == drive::placement_id(
                            site,
                            (&stay.report.id.uid, stay.report.id.member),
                            stay.placement.number,
                        )
            };
            stays.extend(page.into_iter().filter(own));
        }
    }
    Ok(stays)
}

/// The store may have been restored too, to a time before an ended placement delivered its files.
async fn drop_lost_files(site: &Site, stay: &mut Stay) {
    let id = &stay.report.id;
    let member = site.origin.table().jobs.get(&id.uid).and_then(|job| job.member(id.member));
    let store = site.origin.archive.member(&id.uid, member).store();
    let named: Vec<_> = stay.report.snapshots().collect();
    let lost: Vec<_> = blocking(move || {
        named.into_iter().filter(|snapshot| store.manifest(snapshot.manifest).is_err()).collect()
    })
    .await;
    stay.report.checkpoint.take_if(|generation| lost.contains(&generation.snapshot));
    if let Some(Outcome::Finished(finish)) = &mut stay.report.outcome
        && finish.outputs.take_if(|outputs| lost.contains(outputs)).is_some()
    {
        finish.message += "; its outputs were not in the restored store";
    }
}

/// True if there was nothing left to learn or to record.
fn adopt(site: &Arc<Site>, stays: &[Stay]) -> bool {
    let mut settled = true;
    for stays in stays.chunk_by(|a, b| a.report.id.uid == b.report.id.uid) {
        drive::update(site, &stays[0].report.id.uid, |job| {
            for stay in stays.iter().filter(|_| job.wishes.on_hold) {
                if job.wishes.spec.array.is_none() {
                    job.owner.adopt(stay, now());
                    settled &= job.owner.unrecorded().is_none();
                // An array whose ledger is lost stays stalled, and must not hold up the other jobs.
                } else if !job.members.has_failed() {
                    settled &=
                        job.members.value_mut().is_some_and(|it| it.array.adopt(stay, now()));
                }
            }
        });
    }
    settled
}
