//! This site as the origin of its own Jobs.
//!
//! Each Job is an [`Owner`](decent_protocol::owner::Owner) in a [`table`]. Watches, reports and
//! timers feed it; [`drive`] carries out what it decides. No finalizer is used: an agent that
//! reports on a Job that is gone is told to forget it.

pub mod archive;
mod bucket;
mod catalogue;
mod chooser;
mod drive;
mod environment;
mod events;
mod ledger;
mod members;
mod reading;
mod reasons;
mod restore;
mod service;
mod staging;
mod table;
pub mod users;

pub use service::answer;
pub use staging::uploads;

use crate::{
    api::{self, Change},
    guests,
    site::Site,
};
use anyhow::{Result, bail};
use archive::{Archive, Shelf};
use decent_crds::Job;
use decent_link::{identity::random_secret, lock, now, sleep_until};
use decent_model::{Digest, Host, Name, PlacementId};
use decent_protocol::lease::Moment;
use kube::{Api, runtime::watcher};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};
use table::Table;
use tokio::sync::{Notify, Semaphore, watch};

/// How long a starting operator waits for its clusters, so that it does not place blind.
const WARM_UP: Duration = Duration::from_secs(3);

pub struct Origin {
    table: Mutex<Table>,
    archive: Archive,
    catalogue: catalogue::Catalogue,
    /// Every Job has been listed, so one that is not in the table does not exist.
    ready: watch::Sender<bool>,
    restoring: bool,
    warm_at: Moment,
    /// An earlier timer has been set.
    alarm: Notify,
    /// Placements to nudge, gathered for each agent.
    nudges: Mutex<HashMap<Host, Vec<PlacementId>>>,
    writers: Semaphore,
    readers: Semaphore,
    /// For transfers, which may take hours. One namespace's keep no other's waiting.
    stagers: Mutex<HashMap<Name, Arc<Semaphore>>>,
    errands: staging::errands::Errands,
    warmth: staging::warmth::Warmth,
    /// Names this process's own file in each array's ledger.
    pen: Name,
}

impl Origin {
    pub fn new(archive: Archive, restoring: bool) -> Result<Self> {
        Ok(Self {
            table: Mutex::default(),
            archive,
            catalogue: catalogue::Catalogue::default(),
            ready: watch::Sender::default(),
            restoring,
            warm_at: now().mono + WARM_UP,
            alarm: Notify::new(),
            nudges: Mutex::default(),
            writers: Semaphore::new(16),
            readers: Semaphore::new(8),
            stagers: Mutex::default(),
            errands: Default::default(),
            warmth: Default::default(),
            pen: format!("{:.16}", Digest::of(random_secret()?.as_bytes())).parse()?,
        })
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        lock(&self.table)
    }

    fn stagers(&self, namespace: &Name) -> Arc<Semaphore> {
        lock(&self.stagers)
            .entry(namespace.clone())
            .or_insert_with(|| Semaphore::new(8).into())
            .clone()
    }

    /// Returns once the jobs' table is free.
    pub fn touch(&self) {
        drop(self.table());
    }

    pub fn each_status(&self, mut look: impl FnMut(&decent_model::JobStatus)) {
        self.table().jobs.values().for_each(|job| look(job.owner.recorded()));
    }

    pub fn is_ready(&self) -> bool {
        *self.ready.borrow()
    }

    pub fn has_namespace(&self, namespace: &Name) -> bool {
        let live = self.table().has_namespace(namespace);
        live || self.archive.has_namespace(namespace)
    }

    /// A job's files, if it is or was in this namespace.
    pub fn shelf_in(&self, namespace: &Name, uid: &Name, member: Option<u32>) -> Option<Shelf> {
        let live = self.table().jobs.get(uid).is_some_and(|job| job.namespace == *namespace);
        (live || self.archive.is_in(namespace, uid)).then(|| self.archive.member(uid, member))
    }
}

pub async fn run(site: Arc<Site>) -> Result<()> {
    let origin = &site.origin;
    let jobs = api::watch(Api::all(site.client.clone()), watcher::Config::default(), |change| {
        observe(&site, change)
    });
    let mind = async {
        let _ = origin.ready.subscribe().wait_for(|ready| *ready).await;
        tokio::spawn(archive::keep_swept(site.clone()));
        tokio::spawn(catalogue::run(site.clone()));
        tokio::spawn(restore::catch_up(site.clone()));
        tokio::join!(ring_timers(&site), follow_outline(&site));
    };
    tokio::select! {
        () = jobs => bail!("the watch of Jobs ended"),
        () = mind => bail!("Jobs are no longer minded"),
    }
}

fn observe(site: &Arc<Site>, change: Change<Job>) {
    let origin = &site.origin;
    match change {
        Change::Put(job) => match guests::pictured(&job.metadata) {
            Some(id) => guests::found(site, id, job),
            None if job.metadata.deletion_timestamp.is_some() => {
                observe(site, Change::Gone(job.metadata.uid.unwrap_or_default()))
            }
            None => drive::observed(site, job),
        },
        Change::Unreadable(uid) => origin.table().unreadable.extend(uid.parse().ok()),
        Change::Gone(uid) => {
            let removed = uid.parse().ok().and_then(|uid| origin.table().remove(&uid));
            match removed {
                Some(job) => {
                    for (member, owner) in job.owners() {
                        drive::nudge(site, (&job.uid, member), owner.recorded().placement.as_ref());
                    }
                    origin.alarm.notify_one();
                    archive::deleted(site, &job);
                }
                None => guests::deleted(site, &uid),
            }
        }
        Change::Listed => {
            origin.ready.send_replace(true);
            origin.table().wake_all();
            origin.alarm.notify_one();
        }
    }
}

async fn ring_timers(site: &Arc<Site>) {
    let origin = &site.origin;
    loop {
        // Nothing is decided without the leadership, and what falls due meanwhile waits for it.
        site.election.won().await;
        let next = {
            let mut table = origin.table();
            // A little at a time, so that reports are not kept waiting for the lock.
            for uid in table.due(now().mono, 64) {
                drive::advance(site, &mut table, &uid);
            }
            table.next_timer()
        };
        tokio::task::yield_now().await;
        if next.is_none_or(|next| next > now().mono) {
            tokio::select! {
                () = sleep_until(next) => {}
                () = origin.alarm.notified() => {}
            }
        }
    }
}

/// Has every job look again when clusters come, go or change.
async fn follow_outline(site: &Site) {
    let (mut changes, mut outline) = (site.federation.changes(), None);
    loop {
        let warming = now().mono < site.origin.warm_at;
        let latest = Some((site.federation.read().outline(), warming));
        if std::mem::replace(&mut outline, latest) != latest {
            site.origin.table().wake_all();
            site.origin.alarm.notify_one();
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
        tokio::select! {
            _ = changes.changed() => {}
            () = sleep_until(warming.then_some(site.origin.warm_at)) => {}
        }
    }
}
