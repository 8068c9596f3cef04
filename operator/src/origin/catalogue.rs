//! Checkpoint objects: one for each of a job's latest generations, and those that users create to
//! ask for one. What no object and no status names is removed from the store.

use super::{
    archive::Record,
    drive,
    table::{JobName, Tracked},
};
use crate::{
    api::{self, Change, in_time, unless},
    site::Site,
};
use anyhow::Result;
use decent_crds::Checkpoint;
use decent_link::{blocking, lock};
use decent_model::{
    CheckpointPhase, CheckpointSpec, CheckpointStatus, Generation, JobStatus, Name, checkpoint_name,
};
use kube::{
    Api,
    api::{DeleteParams, ObjectMeta, PostParams},
    runtime::watcher,
};
use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
};
use tokio::sync::{Notify, watch};

/// Marks the objects that the operator made, and so may remove.
const AUTOMATIC_LABEL: &str = "decentsched.io/automatic";

#[derive(Default)]
pub struct Catalogue {
    /// Oldest first.
    items: Mutex<HashMap<JobName, Vec<Item>>>,
    to_review: Mutex<BTreeSet<JobName>>,
    alarm: Notify,
    listed: watch::Sender<bool>,
}

#[derive(Clone)]
struct Item {
    name: String,
    uid: Name,
    version: u64,
    automatic: bool,
    status: Option<CheckpointStatus>,
}

impl Item {
    fn generation_of(&self, job: &Name) -> Option<&Generation> {
        self.status
            .as_ref()
            .filter(|status| status.job_uid.as_ref() == Some(job))?
            .generation
            .as_ref()
    }

    fn is_open_request(&self) -> bool {
        !self.automatic
            && self.status.as_ref().is_none_or(|status| status.phase == CheckpointPhase::Pending)
    }
}

impl Catalogue {
    async fn loaded(&self) {
        let _ = self.listed.subscribe().wait_for(|listed| *listed).await;
    }

    fn put(&self, Checkpoint { metadata, spec, status }: Checkpoint) -> Option<JobName> {
        let job = (metadata.namespace.as_ref()?.parse().ok()?, spec.job);
        let automatic =
            metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(AUTOMATIC_LABEL));
        self.note(
            &job,
            Item {
                version: api::version(&metadata),
                uid: metadata.uid?.parse().ok()?,
                name: metadata.name?,
                automatic,
                status,
            },
        );
        Some(job)
    }

    fn note(&self, job: &JobName, item: Item) {
        let mut items = lock(&self.items);
        let items = items.entry(job.clone()).or_default();
        match items.iter_mut().find(|known| known.uid == item.uid) {
            Some(known) if known.version < item.version => *known = item,
            Some(_) => {}
            None => items.push(item),
        }
    }

    fn of(&self, job: &JobName) -> Vec<Item> {
        lock(&self.items).get(job).cloned().unwrap_or_default()
    }
}

pub fn review(site: &Site, namespace: &Name, name: &str) {
    lock(&site.origin.catalogue.to_review).insert((namespace.clone(), name.to_owned()));
    site.origin.catalogue.alarm.notify_one();
}

pub async fn run(site: Arc<Site>) {
    let catalogue = &site.origin.catalogue;
    let watch = api::watch(
        Api::all(site.client.clone()),
        watcher::Config::default(),
        |change: Change<Checkpoint>| match change {
            Change::Put(object) => {
                let is_request = object
                    .status
                    .as_ref()
                    .is_none_or(|status| status.phase == CheckpointPhase::Pending);
                if let Some((namespace, name)) = catalogue.put(object).filter(|_| is_request) {
                    review(&site, &namespace, &name);
                }
            }
            Change::Gone(uid) => lock(&catalogue.items).retain(|_, items| {
                items.retain(|item| *item.uid != uid);
                !items.is_empty()
            }),
            Change::Unreadable(_) => {}
            Change::Listed => drop(catalogue.listed.send_replace(true)),
        },
    );
    let work = async {
        catalogue.loaded().await;
        // An earlier process may have died between recording a generation and cataloguing it.
        for job in site
            .origin
            .table()
            .jobs
            .values()
            .filter(|job| job.owner.recorded().checkpoint.is_some())
        {
            review(&site, &job.namespace, &job.name);
        }
        loop {
            let Some(job) = lock(&catalogue.to_review).pop_first() else {
                catalogue.alarm.notified().await;
                continue;
            };
            site.election.won().await;
            if let Err(error) = reconcile(&site, &job).await {
                tracing::warn!(namespace = %job.0, job = job.1, %error, "cannot catalogue checkpoints");
                let site = site.clone();
                tokio::spawn(async move {
                    tokio::time::sleep(5 * api::RETRY).await;
                    review(&site, &job.0, &job.1);
                });
            }
        }
    };
    tokio::join!(watch, work);
}

async fn reconcile(site: &Arc<Site>, job: &JobName) -> Result<()> {
    let found = site
        .origin
        .table()
        .named(&job.0, &job.1)
        .map(|job| (job.uid.clone(), Record::of(site, job)));
    answer_requests(site, job, found.as_ref().map(|(uid, record)| (uid, &record.status))).await?;
    let Some((uid, record)) = found else { return Ok(()) };
    if let Some(generation) =
        record.status.checkpoint.as_ref().filter(|generation| generation.number > 0)
    {
        list_generation(site, job, &uid, (generation, 1 + record.status.earlier_checkpoints.len()))
            .await?;
    }
    if record.status.checkpoint.is_some() || !record.status.phase.is_final() {
        prune(site, job, &uid).await?;
    }
    if record.status.checkpoint.is_some()
        || record.status.outputs.is_some()
        || record.status.array.is_some()
    {
        let shelf = site.origin.archive.shelf(&uid);
        blocking(move || shelf.keep_record(&record)).await?;
    }
    Ok(())
}

fn ready(uid: &Name, generation: &Generation) -> CheckpointStatus {
    CheckpointStatus {
        phase: CheckpointPhase::Ready,
        message: None,
        job_uid: Some(uid.clone()),
        generation: Some(generation.clone()),
    }
}

async fn set_status(
    site: &Site,
    job: &JobName,
    item: Item,
    status: CheckpointStatus,
) -> Result<()> {
    if item.status.as_ref() != Some(&status)
        && let Some(version) = unless(
            404,
            api::write_status::<Checkpoint>(
                &site.client,
                (Some(&job.0), &item.name),
                None,
                &status,
            )
            .await,
        )?
    {
        site.origin.catalogue.note(job, Item { version, status: Some(status), ..item });
    }
    Ok(())
}

async fn answer_requests(
    site: &Arc<Site>,
    job: &JobName,
    found: Option<(&Name, &JobStatus)>,
) -> Result<()> {
    let open: Vec<Item> =
        site.origin.catalogue.of(job).into_iter().filter(Item::is_open_request).collect();
    let latest = found.and_then(|(uid, status)| Some((uid, status.checkpoint.as_ref()?)));
    // A generation that answers one request answers all earlier ones too.
    let answered = open.iter().rposition(|item| {
        latest.is_some_and(|(_, generation)| generation.request.as_ref() == Some(&item.uid))
    });
    let mut newest = None;
    for (index, item) in open.into_iter().enumerate() {
        let unmet = |phase, message: &str| CheckpointStatus {
            phase,
            message: Some(message.into()),
            ..CheckpointStatus::default()
        };
        let status = match (found, latest) {
            (_, Some((uid, generation))) if Some(index) <= answered => ready(uid, generation),
            (None, _) => unmet(CheckpointPhase::Failed, "this namespace has no such Job"),
            (Some((_, status)), _) if status.array.is_some() => unmet(
                CheckpointPhase::Failed,
                "an array's members are saved at their own times, or when it is suspended",
            ),
            (Some((_, status)), _) if status.phase.is_final() => {
                unmet(CheckpointPhase::Failed, "the job ended first")
            }
            _ => {
                newest = Some(item.uid.clone());
                unmet(
                    CheckpointPhase::Pending,
                    "waiting for the job; one that is not crashSafe and cannot be stopped answers at its next commit",
                )
            }
        };
        set_status(site, job, item, status).await?;
    }
    if let Some(job) =
        site.origin.table().named(&job.0, &job.1).filter(|job| job.checkpoint_request != newest)
    {
        job.checkpoint_request = newest;
        drive::nudge(site, (&job.uid, 0), job.owner.recorded().placement.as_ref());
    }
    Ok(())
}

async fn list_generation(
    site: &Site,
    job: &JobName,
    uid: &Name,
    (generation, kept): (&Generation, usize),
) -> Result<()> {
    let (catalogue, api) =
        (&site.origin.catalogue, Api::<Checkpoint>::namespaced(site.client.clone(), &job.0));
    let name = checkpoint_name(&job.1, uid, generation.number);
    let listed = || catalogue.of(job).into_iter().find(|item| item.name == name);
    if listed().is_none() {
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            labels: Some([(AUTOMATIC_LABEL.into(), "true".into())].into()),
            ..ObjectMeta::default()
        };
        let object =
            Checkpoint { metadata, spec: CheckpointSpec { job: job.1.clone() }, status: None };
        catalogue.put(in_time(api.create(&PostParams::default(), &object)).await?);
    }
    if let Some(item) = listed() {
        set_status(site, job, item, ready(uid, generation)).await?;
    }
    // One with no status was left half made by a process that died.
    let ours = |item: &Item| {
        item.automatic && (item.status.is_none() || item.generation_of(uid).is_some())
    };
    let mut automatic: Vec<Item> = catalogue.of(job).into_iter().filter(ours).collect();
    automatic.sort_by_key(|item| {
        std::cmp::Reverse(item.generation_of(uid).map(|generation| generation.number))
    });
    for item in automatic.iter().skip(kept) {
        delete(site, job, item).await?;
    }
    Ok(())
}

async fn delete(site: &Site, job: &JobName, item: &Item) -> Result<()> {
    let api = Api::<Checkpoint>::namespaced(site.client.clone(), &job.0);
    unless(404, in_time(api.delete(&item.name, &DeleteParams::default())).await)?;
    lock(&site.origin.catalogue.items)
        .entry(job.clone())
        .or_default()
        .retain(|known| known.uid != item.uid);
    Ok(())
}

async fn prune(site: &Site, job: &JobName, uid: &Name) -> Result<()> {
    let Some(arriving) = site.origin.table().jobs.get(uid).map(|job| job.inbox.arriving.clone())
    else {
        return Ok(());
    };
    let arriving = arriving.lock_owned().await;
    // A status from a backup does not name what was delivered after it, such as the job's result.
    let needs = |job: &Tracked| (!job.wishes.on_hold).then(|| job.needs(None).collect::<Vec<_>>());
    let Some(mut keep) = site.origin.table().jobs.get(uid).and_then(|job| needs(job)) else {
        return Ok(());
    };
    keep.extend(
        site.origin
            .catalogue
            .of(job)
            .iter()
            .filter_map(|item| Some(item.generation_of(uid)?.snapshot.manifest)),
    );
    let store = site.origin.archive.shelf(uid).store();
    Ok(blocking(move || store.retain(&keep, &arriving)).await?)
}

/// Removes the Checkpoints of a deleted job whose files are about to go.
pub async fn expire(site: &Site, uid: &Name) -> Result<()> {
    site.origin.catalogue.loaded().await;
    let all = |(job, items): (&JobName, &Vec<Item>)| {
        items
            .iter()
            .filter(|item| item.generation_of(uid).is_some())
            .map(|item| (job.clone(), item.clone()))
            .collect::<Vec<_>>()
    };
    let doomed: Vec<_> = lock(&site.origin.catalogue.items).iter().flat_map(all).collect();
    for (job, item) in doomed {
        delete(site, &job, &item).await?;
    }
    Ok(())
}
