//! Showing other sites' jobs with kubectl while this site's agents run them. A guest Job is only a
//! picture, drawn from the reports that pass through; deleting one evicts the job.

use crate::{
    api::{self, in_time, unless},
    relay,
    site::Site,
};
use anyhow::Result;
use decent_crds::{GUEST_NAMESPACE, Job, ORIGIN_LABEL};
use decent_link::{lock, now};
use decent_model::{Digest, Host, JobStatus, Placement, PlacementId, name_stem};
use decent_protocol::{
    lease::Moment,
    owner::history,
    wire::{Offer, Outcome, Report, ToAgent},
};
use kube::{
    Api,
    api::{DeleteParams, ObjectMeta, PostParams},
};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::sync::Semaphore;

const PLACEMENT_ANNOTATION: &str = "decentsched.io/placement";
const JOB_ANNOTATION: &str = "decentsched.io/origin-job";
/// How long a guest is shown after the last report on it.
const LINGER: Duration = Duration::from_secs(300);
/// An array's later members are shown only once they have been here this long, and do not linger.
const MEMBERS_UNSEEN: Duration = Duration::from_secs(10);

pub struct Guests {
    table: Mutex<HashMap<PlacementId, Guest>>,
    /// Guests' writes must not crowd out this site's own.
    turns: Semaphore,
}

impl Default for Guests {
    fn default() -> Self {
        Self { table: Mutex::default(), turns: Semaphore::new(4) }
    }
}

#[derive(Default)]
struct Guest {
    /// The object's name and UID, once it exists.
    object: Option<(String, String)>,
    status: JobStatus,
    written: JobStatus,
    reported: Moment,
    /// When it is to be drawn first.
    due: Moment,
    busy: bool,
    evicted: bool,
    gone: bool,
}

impl Guest {
    fn host(&self) -> Option<&Host> {
        self.status.placement.as_ref().map(|placement| &placement.host)
    }
}

/// The placement that an object pictures, if it is a guest.
pub fn pictured(metadata: &ObjectMeta) -> Option<PlacementId> {
    let annotations = metadata
        .annotations
        .as_ref()
        .filter(|_| metadata.namespace.as_deref() == Some(GUEST_NAMESPACE))?;
    annotations.get(PLACEMENT_ANNOTATION)?.parse().ok()
}

/// Takes up a guest that an earlier process created.
pub fn found(site: &Site, id: PlacementId, job: Job) {
    let (status, object) =
        (job.status.unwrap_or_default(), job.metadata.name.zip(job.metadata.uid));
    let mut table = lock(&site.guests.table);
    let guest = table.entry(id).or_insert_with(|| Guest {
        written: status.clone(),
        status,
        reported: now().mono,
        ..Guest::default()
    });
    guest.object = guest.object.take().or(object);
}

pub fn deleted(site: &Arc<Site>, uid: &str) {
    let mut table = lock(&site.guests.table);
    if let Some((id, guest)) = table
        .iter_mut()
        .find(|(_, guest)| guest.object.as_ref().is_some_and(|object| object.1 == uid))
    {
        guest.evicted = true;
        refresh(site, id, guest);
    }
}

pub fn reported(site: &Arc<Site>, from: &Host, report: &Report) {
    if !report.journaled {
        return;
    }
    let mut table = lock(&site.guests.table);
    let guest = table.entry(report.id.clone()).or_insert_with(|| {
        let due =
            if report.id.member > 0 { now().mono + MEMBERS_UNSEEN } else { Moment::default() };
        Guest { due, ..Guest::default() }
    });
    let (number, subsystem) = (report.id.number, from.subsystem.clone());
    guest.status.placement.get_or_insert(Placement {
        number,
        subsystem,
        host: from.clone(),
        lease: None,
        witness: None,
        fenced: false,
    });
    if guest.host() != Some(from) || guest.status.phase.is_final() {
        return;
    }
    (guest.status.subsystem, guest.status.observed_generation) = (Some(from.subsystem.clone()), 1);
    guest.reported = now().mono;
    history::merge(&mut guest.status, report, 1);
    if let Some(Outcome::Finished(finish)) = &report.outcome {
        history::finish(&mut guest.status, finish.clone(), now().wall);
    }
    refresh(site, &report.id, guest);
}

/// The origin has said farewell. A guest that finished here lingers, so that it can be seen.
pub fn left(site: &Arc<Site>, from: &Host, id: &PlacementId) {
    if let Some(guest) =
        lock(&site.guests.table).get_mut(id).filter(|guest| guest.host() == Some(from))
    {
        guest.gone = !guest.status.phase.is_final() || id.member > 0;
        refresh(site, id, guest);
    }
}

pub async fn keep_tidy(site: Arc<Site>) {
    loop {
        tokio::time::sleep(LINGER / 10).await;
        for (id, guest) in lock(&site.guests.table).iter_mut() {
            let absent = |host| {
                site.federation
                    .read()
                    .agent_link(host)
                    .is_err_and(|why| matches!(why, decent_link::Failure::Unavailable(_)))
            };
            let may_still_run = !guest.status.phase.is_final() && guest.host().is_some_and(absent);
            guest.gone |= !may_still_run && now().mono > guest.reported + LINGER;
            refresh(&site, id, guest);
        }
    }
}

fn refresh(site: &Arc<Site>, id: &PlacementId, guest: &mut Guest) {
    if guest.busy
        || !(guest.gone
            || guest.evicted
            || guest.status != guest.written && now().mono >= guest.due)
    {
        return;
    }
    guest.busy = true;
    let (site, id) = (site.clone(), id.clone());
    tokio::spawn(async move {
        let result = draw(&site, &id).await;
        let mut table = lock(&site.guests.table);
        let Some(guest) = table.get_mut(&id) else { return };
        guest.busy = false;
        match result {
            Ok(()) if guest.gone || !guest.evicted => refresh(&site, &id, guest),
            Ok(()) => {}
            Err(error) => tracing::warn!(%id, %error, "cannot show a guest job"),
        }
    });
}

async fn draw(site: &Site, id: &PlacementId) -> Result<()> {
    let _turn = site.guests.turns.acquire().await;
    let look = |guest: &Guest| {
        (
            guest.object.clone(),
            guest.status.clone(),
            guest.host().cloned(),
            guest.evicted,
            guest.gone,
        )
    };
    let Some((object, status, host, evicted, gone)) = lock(&site.guests.table).get(id).map(look)
    else {
        return Ok(());
    };
    let update = |change: &dyn Fn(&mut Guest)| lock(&site.guests.table).get_mut(id).map(change);
    let jobs = Api::<Job>::namespaced(site.client.clone(), GUEST_NAMESPACE);
    match (object, host) {
        (object, _) if gone => {
            if let Some((name, _)) = object.filter(|_| !evicted) {
                unless(404, in_time(jobs.delete(&name, &DeleteParams::default())).await)?;
            }
            lock(&site.guests.table).remove(id);
        }
        (_, Some(host)) if evicted => {
            drop(relay::pass_on(site, id.origin.clone(), host, ToAgent::Evict(id.clone())).await?)
        }
        (None, Some(host)) => {
            match relay::pass_on(site, id.origin.clone(), host, ToAgent::Describe(id.clone()))
                .await?
                .read()?
            {
                Some(offer) => {
                    let job = picture(offer);
                    let made = match unless(
                        409,
                        in_time(jobs.create(&PostParams::default(), &job)).await,
                    )? {
                        Some(made) => made,
                        None => {
                            in_time(jobs.get(job.metadata.name.as_deref().unwrap_or_default()))
                                .await?
                        }
                    };
                    update(&|guest| {
                        guest.object = made.metadata.name.clone().zip(made.metadata.uid.clone())
                    });
                }
                None => drop(update(&|guest| guest.gone = true)),
            }
        }
        (Some((name, _)), _) => {
            api::write_status::<Job>(&site.client, (Some(GUEST_NAMESPACE), &name), None, &status)
                .await?;
            update(&|guest| guest.written = status.clone());
        }
        (None, None) => drop(update(&|guest| guest.gone = true)),
    }
    Ok(())
}

/// The origin's labels and annotations never leave it: here they could mean something else.
fn picture(offer: Offer) -> Job {
    let Offer { id, namespace, name, spec, .. } = offer;
    let annotations = [
        (PLACEMENT_ANNOTATION.into(), id.to_string()),
        (JOB_ANNOTATION.into(), format!("{namespace}/{name}")),
    ];
    let metadata = ObjectMeta {
        name: Some(format!(
            "{}-{:.10}",
            name_stem(&name, 200),
            Digest::of(id.to_string().as_bytes())
        )),
        labels: Some([(ORIGIN_LABEL.into(), id.origin.to_string())].into()),
        annotations: Some(annotations.into()),
        ..ObjectMeta::default()
    };
    Job { metadata, spec, status: None }
}
