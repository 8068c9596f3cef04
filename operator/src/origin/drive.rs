//! Carrying out what a job's state machine decides: status writes, offers, nudges and questions to
//! the witness. Each runs as a task of its own, so that nothing slow holds up another job.

use super::{
    catalogue,
    chooser::{self, Chooser},
    environment, events, ledger, members, reading,
    staging::{inputs, publish},
    table::{Table, Tracked, Wishes, Writing},
};
use crate::{api, relay, site::Site};
use anyhow::Result;
use decent_crds::Job;
use decent_link::{Failure, blocking, lock, now};
use decent_model::{JobStatus, Mark, Name, Placement, PlacementId};
use decent_protocol::{
    lease::{Moment, Now},
    owner::{Next, Stall, array::Page},
    wire::{MAX_BATCH, Offer, Request, Terms, ToAgent},
};
use std::{sync::Arc, time::Duration};

pub fn placement_id(site: &Site, (uid, member): (&Name, u32), number: u32) -> PlacementId {
    PlacementId { origin: site.name.clone(), uid: uid.clone(), member, number }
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
        Some(_) => reload(site, &mut table, &uid, object),
        None => {
            let on_hold = site.origin.restoring && !site.origin.is_ready();
            let Some(job) = Tracked::new(object, on_hold, now().mono) else { return };
            table.insert(job);
            table.note_parents(&uid);
        }
    }
    changed(site, &mut table, &uid);
}

/// What follows from another spec or recorded status, for the job and for those that wait for it.
fn changed(site: &Arc<Site>, table: &mut Table, uid: &Name) {
    advance(site, table, uid);
    if table.wake_children(uid) {
        site.origin.alarm.notify_one();
    }
}

fn page_of(status: &JobStatus) -> Option<&Mark> {
    status.array.as_ref()?.ledger.as_ref()
}

fn reload(site: &Arc<Site>, table: &mut Table, uid: &Name, mut object: Job) {
    let Some(job) = table.jobs.get_mut(uid) else { return };
    let (found, before) = (object.status.take().unwrap_or_default(), job.owner.recorded().clone());
    (job.version, job.writing) = (api::version(&object.metadata), Writing::Idle);
    let wishes = Wishes::of(object, job.wishes.on_hold);
    let is_edited = wishes.generation != std::mem::replace(&mut job.wishes, wishes).generation;
    // A change of labels alone undoes no decision.
    if found != before || is_edited {
        if page_of(&found) != page_of(&before) {
            job.members = Default::default();
        }
        job.members.value_mut().into_iter().for_each(|it| it.array.reconsider(now().mono));
        let ended = job.owner.reload(found, now().mono);
        recorded(site, job, &before, ended);
    }
    job.stir();
    if is_edited {
        table.note_parents(uid);
    }
}

/// What follows from a status being durable.
fn recorded(site: &Arc<Site>, job: &Tracked, before: &JobStatus, ended: Option<Placement>) {
    nudge(site, (&job.uid, 0), ended.as_ref());
    events::announce(site, job, before);
    let after = job.owner.recorded();
    site.origin.warmth.note(job, after);
    site.counts.note(before, after);
    if after.checkpoint != before.checkpoint || after.phase.is_final() && !before.phase.is_final() {
        catalogue::review(site, &job.namespace, &job.name);
    }
}

pub fn advance(site: &Arc<Site>, table: &mut Table, uid: &Name) {
    let (origin, at) = (&site.origin, now());
    let mut wake = Some(at.mono);
    if origin.is_ready() && site.election.is_leader() {
        let hold = table.hold_on(uid);
        let Some(job) = table.jobs.get_mut(uid).map(|job| &mut **job) else { return };
        publish::mind(site, job);
        let next = decide(site, job, hold, at);
        let has_news = job.members.value().is_some_and(|members| members.array.has_news());
        if matches!(job.writing, Writing::Idle) && (has_news || job.owner.unrecorded().is_some()) {
            job.writing = Writing::Busy(None);
            tokio::spawn(write(site.clone(), uid.clone()));
        }
        let readings =
            [job.start.wake(), job.env.wake(), job.publishing.wake(), job.members.wake()];
        wake = readings.into_iter().flatten().filter(|wake| *wake > at.mono).chain(next).min();
    }
    if table.set_timer(uid, wake) {
        origin.alarm.notify_one();
    }
}

/// Steps the job or its members, starts what they call for, and returns when to do so again.
fn decide(site: &Arc<Site>, job: &mut Tracked, hold: Option<Stall>, at: Now) -> Option<Moment> {
    if job.is_array()
        && (job.wishes.on_hold || !job.is_at_rest())
        && let Err(stall) = members::load(site, job)
    {
        job.owner.show_stall(job.wishes.intent(), stall, at.wall);
    }
    // A member that waits for these is woken when they end, but not when they are slow or due again.
    if [job.start.ripens(at.mono), job.env.ripens(at.mono)].contains(&true) {
        job.stir();
    }
    let Tracked { uid, namespace, wishes, owner, members, start, env, .. } = &mut *job;
    let mut directory = site.federation.read();
    let mut chooser =
        Chooser::new(site, &mut directory, (uid, namespace, wishes), (start, env), at.mono);
    chooser.hold = hold;
    let (decided, wake) = match members.value_mut() {
        Some(members) => {
            let whole = owner.status();
            let is_settled = whole.started_at.is_some() && wishes.spec.rerun <= whole.rerun;
            chooser.shared = is_settled.then(|| (whole.inputs, whole.checkpoint.clone()));
            let decided =
                members.array.step((owner, wishes.intent()), &wishes.lost, &mut chooser, at);
            (decided, members.array.wake())
        }
        None if wishes.spec.array.is_some() => (Vec::new(), None),
        None => {
            let next = owner.step(wishes.intent(), &mut chooser, at);
            let wake = next.wake;
            (vec![(0, next)], wake)
        }
    };
    let wants = chooser.wants;
    for (member, _) in decided.iter().filter(|(_, next)| next.shun) {
        let placement = job.owner_of(*member).and_then(|owner| owner.recorded().placement.as_ref());
        placement.into_iter().for_each(|placement| directory.shun(&placement.host, at.mono));
    }
    drop(directory);
    let Wishes { spec, files_key, env_key, .. } = &job.wishes;
    let (life, files_key, env_key) =
        (if wants.env { chooser::ENV_LIFE } else { Duration::MAX }, *files_key, *env_key);
    if spec.has_outside_env()
        && !job.owner.status().phase.is_final()
        && job.env.is_due(env_key, life)
    {
        let work = environment::read(
            site.clone(),
            job.namespace.clone(),
            spec.env_from.clone(),
            spec.env.clone(),
        );
        reading::begin(site, job, (|job| &mut job.env, env_key), work);
    }
    if wants.files && job.start.is_due(files_key, Duration::MAX) {
        inputs::read(site, job);
    }
    decided.iter().for_each(|(member, next)| send(site, job, *member, next));
    wake
}

/// Writes an array's page, and then the status. Returns the object's new version.
async fn commit(
    site: &Site,
    job: (&Name, &Name, &str),
    version: u64,
    status: &mut JobStatus,
    page: Arc<Page>,
) -> Result<u64> {
    let (uid, namespace, name) = job;
    if !page.is_empty() {
        let (shelf, pen, before) =
            (site.origin.archive.shelf(uid), site.origin.pen.clone(), page_of(status).cloned());
        let mark = blocking(move || ledger::append(&shelf, &pen, before.as_ref(), &page)).await?;
        status.array.get_or_insert_default().ledger = Some(mark);
    }
    api::write_status::<Job>(&site.client, (Some(namespace), name), Some(version), status).await
}

async fn write(site: Arc<Site>, uid: Name) {
    let turn = site.origin.writers.acquire().await;
    // The status is taken only now, so that changes made during the wait share one write.
    let look = |job: &mut Tracked| {
        let Tracked { members, owner, wishes, .. } = job;
        let page = members.value_mut().map(|it| it.array.draft(owner, wishes.intent(), now()));
        (
            job.namespace.clone(),
            job.name.clone(),
            job.version,
            job.owner.status().clone(),
            Arc::new(page.unwrap_or_default()),
        )
    };
    let Some((namespace, name, version, mut status, page)) =
        site.origin.table().jobs.get_mut(&uid).map(|job| look(job))
    else {
        return;
    };
    let result = commit(&site, (&uid, &namespace, &name), version, &mut status, page.clone()).await;
    let outdated = result.as_ref().is_err_and(|error| api::has_code(error, 409));
    if let Some(error) =
        result.as_ref().err().filter(|error| !outdated && !api::has_code(error, 404))
    {
        tracing::warn!(%namespace, name, %error, "cannot write the status");
        site.counts.failed_writes.inc();
    }
    drop(turn);
    if result.is_err() && !outdated {
        tokio::time::sleep(api::RETRY).await;
    }
    let mut table = site.origin.table();
    let Some(job) = table.jobs.get_mut(&uid) else { return };
    let seen = std::mem::replace(
        &mut job.writing,
        if outdated { Writing::Outdated } else { Writing::Idle },
    );
    let mut is_news = false;
    if let Ok(version) = result {
        let before = job.owner.recorded().clone();
        is_news = (before.phase, before.started_at, &before.conditions)
            != (status.phase, status.started_at, &status.conditions);
        page_of(&status).into_iter().for_each(|mark| job.owner.turn_page(mark.clone()));
        let ended = job.owner.wrote(status);
        job.version = version;
        recorded(&site, job, &before, ended);
        members::recorded(&site, job, Arc::unwrap_or_clone(page));
    }
    if let Writing::Busy(Some(newest)) = seen
        && api::version(&newest.metadata) > job.version
    {
        reload(&site, &mut table, &uid, *newest);
        is_news = true;
    }
    if is_news { changed(&site, &mut table, &uid) } else { advance(&site, &mut table, &uid) }
}

/// `None` while its variables are being read. An error says why they may not go there.
fn offer(site: &Site, job: &Tracked, id: PlacementId) -> Option<Result<Offer, String>> {
    let names = (job.namespace.clone(), job.name.clone());
    let mut offer = job.owner_of(id.member)?.offer(id, names, &job.wishes.spec, site.era)?;
    offer.array = job.members.value().map(|members| members.array.extent());
    if job.wishes.spec.has_outside_env() {
        let (env, to) = (job.env.result(job.wishes.env_key)?, &offer.placement.host.site);
        let env = match env {
            Ok(env) => env,
            Err(stall) => return Some(Err(stall.message.clone())),
        };
        match env.bar(to).filter(|_| *to != site.name) {
            Some(why) => return Some(Err(why)),
            None => offer.env = env.variables.clone(),
        }
    }
    Some(Ok(offer))
}

fn send(site: &Arc<Site>, job: &Tracked, member: u32, next: &Next) {
    let Some(placement) = job.owner_of(member).and_then(|it| it.recorded().placement.as_ref())
    else {
        return;
    };
    let (id, number) = (placement_id(site, (&job.uid, member), placement.number), placement.number);
    if next.nudge {
        nudge(site, (&job.uid, member), Some(placement));
    }
    if next.offer
        && let Some(offer) = offer(site, job, id.clone())
    {
        let (site, uid, host) = (site.clone(), job.uid.clone(), placement.host.clone());
        tokio::spawn(async move {
            let send = async {
                relay::to_agent(
                    &site,
                    &host,
                    ToAgent::Offer(offer.map_err(Failure::Refused)?.into()),
                )
                .await
            };
            match send.await {
                Ok(_) => site.federation.read().note_answer(&host, now().mono),
                Err(Failure::Refused(why)) => update(&site, &uid, |job| {
                    _ = job.tell(member, |it, _| it.offer_refused(number, &why, now().mono))
                }),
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
            update(&site, &uid, |job| {
                _ = job.tell(member, |it, _| it.witness_answered(number, promise, now().mono))
            });
            Ok::<_, Failure>(())
        });
    }
}

/// Asks a placement's agent to report now. If that is lost, it reports soon anyway.
pub fn nudge(site: &Arc<Site>, member: (&Name, u32), placement: Option<&Placement>) {
    let Some(Placement { host, number, .. }) = placement else { return };
    let mut nudges = lock(&site.origin.nudges);
    let waiting = nudges.entry(host.clone()).or_default();
    waiting.push(placement_id(site, member, *number));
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
