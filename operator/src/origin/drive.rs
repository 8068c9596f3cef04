//! Carrying out what a job's state machine decides: status writes, offers, nudges and questions to
//! the witness. Each runs as a task of its own, so that nothing slow holds up another job.

use super::{
    catalogue,
    chooser::Chooser,
    events, inputs,
    table::{Table, Tracked, Wishes, Writing},
};
use crate::{api, relay, site::Site};
use decent_crds::Job;
use decent_link::{Failure, lock, now};
use decent_model::{JobStatus, Name, Placement, PlacementId};
use decent_protocol::{
    owner::Next,
    wire::{MAX_BATCH, Request, Terms, ToAgent},
};
use std::sync::Arc;

pub fn placement_id(site: &Site, uid: &Name, number: u32) -> PlacementId {
    PlacementId { origin: site.name.clone(), uid: uid.clone(), member: 0, number }
}

/// Changes a job, if it still exists, and lets it act on the change.
pub fn update(site: &Arc<Site>, uid: &Name, change: impl FnOnce(&mut Tracked)) {
    let mut table = site.origin.table();
    if let Some(job) = table.jobs.get_mut(uid) {
        change(job);
        advance(site, &mut table, uid);
    }
}

/// Takes in an object from the watch.
pub fn observed(site: &Arc<Site>, object: Job) {
    let Some(uid) = object.metadata.uid.as_ref().and_then(|uid| uid.parse::<Name>().ok()) else {
        return;
    };
    let mut table = site.origin.table();
    table.unreadable.remove(&uid);
    match table.jobs.get_mut(&uid).map(|job| &mut **job) {
        Some(job) if api::version(&object.metadata) <= job.version => return,
        Some(Tracked { writing: Writing::Busy(newest), .. }) => {
            return *newest = Some(object.into());
        }
        Some(job) => reload(site, job, object),
        None => {
            let on_hold = site.origin.restoring && !site.origin.is_ready();
            let Some(job) = Tracked::new(object, on_hold, now().mono) else { return };
            table.insert(job);
        }
    }
    advance(site, &mut table, &uid);
}

fn reload(site: &Arc<Site>, job: &mut Tracked, mut object: Job) {
    let (found, before) = (object.status.take().unwrap_or_default(), job.owner.recorded().clone());
    (job.version, job.writing) = (api::version(&object.metadata), Writing::Idle);
    let wishes = Wishes::of(object, job.wishes.on_hold);
    // A change of labels alone undoes no decision.
    if found != before || wishes.generation != job.wishes.generation {
        let ended = job.owner.reload(found, now().mono);
        recorded(site, job, &before, ended);
    }
    job.wishes = wishes;
}

/// What follows from a status being durable.
fn recorded(site: &Arc<Site>, job: &Tracked, before: &JobStatus, ended: Option<Placement>) {
    nudge(site, &job.uid, ended.as_ref());
    events::announce(site, job, before);
    let after = job.owner.recorded();
    if after.checkpoint != before.checkpoint || after.phase.is_final() && !before.phase.is_final() {
        catalogue::review(site, &job.namespace, &job.name);
    }
}

pub fn advance(site: &Arc<Site>, table: &mut Table, uid: &Name) {
    let (origin, at) = (&site.origin, now());
    let Some(job) = table.jobs.get_mut(uid).map(|job| &mut **job) else { return };
    let mut wake = Some(at.mono);
    if origin.is_ready() && site.election.is_leader() {
        let mut directory = site.federation.read();
        let mut chooser = Chooser::new(
            site,
            &mut directory,
            (&job.uid, &job.namespace),
            &job.wishes,
            &job.start,
            at.mono,
        );
        let next = job.owner.step(job.wishes.intent(), &mut chooser, at);
        let wants_inputs = chooser.wants_inputs;
        if let Some(placement) = job.owner.recorded().placement.as_ref().filter(|_| next.shun) {
            directory.shun(&placement.host, at.mono);
        }
        drop(directory);
        if wants_inputs {
            inputs::read(site, job);
        }
        send(site, job, &next);
        if matches!(job.writing, Writing::Idle) && job.owner.unrecorded().is_some() {
            job.writing = Writing::Busy(None);
            tokio::spawn(write(site.clone(), uid.clone()));
        }
        wake = next
            .wake
            .into_iter()
            .chain(job.start.retry_at().filter(|retry| *retry > at.mono))
            .min();
    }
    if table.set_timer(uid, wake) {
        origin.alarm.notify_one();
    }
}

async fn write(site: Arc<Site>, uid: Name) {
    let turn = site.origin.writers.acquire().await;
    // The status is taken only now, so that changes made during the wait share one write.
    let look = |job: &Tracked| {
        (job.namespace.clone(), job.name.clone(), job.version, job.owner.status().clone())
    };
    let Some((namespace, name, version, status)) =
        site.origin.table().jobs.get(&uid).map(|job| look(job))
    else {
        return;
    };
    let result =
        api::write_status::<Job>(&site.client, (Some(&namespace), &name), Some(version), &status)
            .await;
    let outdated = result.as_ref().is_err_and(|error| api::has_code(error, 409));
    if let Some(error) =
        result.as_ref().err().filter(|error| !outdated && !api::has_code(error, 404))
    {
        tracing::warn!(%namespace, name, %error, "cannot write the status");
    }
    drop(turn);
    if result.is_err() && !outdated {
        tokio::time::sleep(api::RETRY).await;
    }
    update(&site, &uid, |job| {
        let seen = std::mem::replace(
            &mut job.writing,
            if outdated { Writing::Outdated } else { Writing::Idle },
        );
        if let Ok(version) = result {
            let before = job.owner.recorded().clone();
            let ended = job.owner.wrote(status);
            job.version = version;
            recorded(&site, job, &before, ended);
        }
        if let Writing::Busy(Some(newest)) = seen
            && api::version(&newest.metadata) > job.version
        {
            reload(&site, job, *newest);
        }
    });
}

fn send(site: &Arc<Site>, job: &Tracked, next: &Next) {
    let Some(placement) = &job.owner.recorded().placement else { return };
    let (id, number) = (placement_id(site, &job.uid, placement.number), placement.number);
    if next.nudge {
        nudge(site, &job.uid, Some(placement));
    }
    if next.offer
        && let Some(offer) = job.owner.offer(
            id.clone(),
            (job.namespace.clone(), job.name.clone()),
            &job.wishes.spec,
            site.era,
        )
    {
        let (site, uid, host) = (site.clone(), job.uid.clone(), placement.host.clone());
        tokio::spawn(async move {
            match relay::to_agent(&site, &host, ToAgent::Offer(offer.into())).await {
                Ok(_) => site.federation.read().note_answer(&host, now().mono),
                Err(Failure::Refused(why)) => {
                    update(&site, &uid, |job| job.owner.offer_refused(number, &why, now().mono))
                }
                Err(Failure::Unavailable(_) | Failure::Lost(_)) => {}
            }
        });
    }
    if next.ask_promise
        && let Some(terms) = Terms::of(id, placement)
    {
        let (site, uid) = (site.clone(), job.uid.clone());
        tokio::spawn(async move {
            let link = site.federation.read().peer_link(&terms.witness.site)?;
            let promise = link.ask(&Request::Promise(terms)).await?;
            update(&site, &uid, |job| job.owner.witness_answered(number, promise, now().mono));
            Ok::<_, Failure>(())
        });
    }
}

/// Asks a placement's agent to report now. If that is lost, it reports soon anyway.
pub fn nudge(site: &Arc<Site>, uid: &Name, placement: Option<&Placement>) {
    let Some(Placement { host, number, .. }) = placement else { return };
    let mut nudges = lock(&site.origin.nudges);
    let waiting = nudges.entry(host.clone()).or_default();
    waiting.push(placement_id(site, uid, *number));
    if waiting.len() == 1 {
        let (site, host) = (site.clone(), host.clone());
        tokio::spawn(async move {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            let ids = lock(&site.origin.nudges).remove(&host).unwrap_or_default();
            for batch in ids.chunks(MAX_BATCH) {
                relay::to_agent(&site, &host, ToAgent::Nudge(batch.to_vec())).await?;
            }
            Ok::<_, Failure>(())
        });
    }
}
