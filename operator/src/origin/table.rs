//! The Jobs of this site, in memory, with their timers.

use super::inputs::Start;
use decent_crds::{Job, LOST_ANNOTATION, MIGRATE_ANNOTATION};
use decent_model::{Digest, JobSpec, JobStatus, Name, Snapshot};
use decent_protocol::{
    lease::Moment,
    owner::{Intent, Owner},
};
use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

pub struct Tracked {
    pub uid: Name,
    pub namespace: Name,
    pub name: String,
    pub wishes: Wishes,
    pub owner: Owner,
    /// The version of the object that `wishes` and the recorded status come from.
    pub version: u64,
    pub writing: Writing,
    pub start: Start,
    /// The manifests that have lately been verified in the store.
    pub held: Vec<Digest>,
    /// Held while snapshots are added to or removed from the job's store. It lists the chunks of
    /// one that is still arriving.
    pub arriving: Arc<tokio::sync::Mutex<Vec<Digest>>>,
    /// The newest request for a checkpoint that is still open.
    pub checkpoint_request: Option<Name>,
    timer: Option<Moment>,
}

/// What people have written on the object.
pub struct Wishes {
    pub spec: JobSpec,
    pub generation: i64,
    declared_lost: Option<u32>,
    /// A placement to leave, and the Subsystem for the one after it.
    pub migration: Option<(u32, Name)>,
    pub on_hold: bool,
}

pub enum Writing {
    Idle,
    /// With the newest version that the watch has shown meanwhile, which may be this very write.
    Busy(Option<Box<Job>>),
    /// The object has changed, and the watch has yet to show how.
    Outdated,
}

impl Wishes {
    pub fn of(job: Job, on_hold: bool) -> Self {
        let note = |name| Some(job.metadata.annotations.as_ref()?.get(name)?.trim());
        let declared_lost = note(LOST_ANNOTATION).and_then(|number| number.parse().ok());
        let migration = note(MIGRATE_ANNOTATION).and_then(|note| note.split_once(':'));
        let migration = migration.and_then(|(from, to)| from.parse().ok().zip(to.parse().ok()));
        Self {
            spec: job.spec,
            generation: job.metadata.generation.unwrap_or(0),
            declared_lost,
            migration,
            on_hold,
        }
    }

    pub fn intent(&self) -> Intent<'_> {
        Intent {
            spec: &self.spec,
            generation: self.generation,
            declared_lost: self.declared_lost,
            on_hold: self.on_hold,
        }
    }
}

fn snapshots(status: &JobStatus) -> impl Iterator<Item = Snapshot> {
    [
        status.inputs,
        status.outputs,
        status.checkpoint.as_ref().map(|generation| generation.snapshot),
    ]
    .into_iter()
    .flatten()
    .chain(status.earlier_checkpoints.iter().map(|generation| generation.snapshot))
}

impl Tracked {
    pub fn new(mut job: Job, on_hold: bool, now: Moment) -> Option<Self> {
        Some(Self {
            uid: job.metadata.uid.as_ref()?.parse().ok()?,
            namespace: job.metadata.namespace.as_ref()?.parse().ok()?,
            name: job.metadata.name.take()?,
            version: crate::api::version(&job.metadata),
            owner: Owner::new(job.status.take().unwrap_or_default(), now),
            wishes: Wishes::of(job, on_hold),
            writing: Writing::Idle,
            start: Start::Unread,
            held: Vec::new(),
            arriving: Arc::default(),
            checkpoint_request: None,
            timer: None,
        })
    }

    /// Keeps the latest two, which is as many as one report names.
    pub fn hold(&mut self, manifest: Digest) {
        self.held.retain(|held| *held != manifest);
        self.held.insert(0, manifest);
        self.held.truncate(2);
    }

    /// The manifests that the store must keep for the job itself.
    pub fn needs(&self) -> impl Iterator<Item = Digest> {
        let named = snapshots(self.owner.recorded())
            .chain(snapshots(self.owner.status()))
            .chain(self.start.snapshots());
        named.map(|snapshot| snapshot.manifest).chain(self.held.iter().copied())
    }
}

#[derive(Default)]
pub struct Table {
    /// Boxed, because a hash table keeps spare room for many more.
    pub jobs: HashMap<Name, Box<Tracked>>,
    /// Jobs that exist, but that this release cannot read.
    pub unreadable: HashSet<Name>,
    names: BTreeMap<(Name, String), Name>,
    timers: BTreeSet<(Moment, Name)>,
}

impl Table {
    pub fn insert(&mut self, job: Tracked) {
        self.names.insert((job.namespace.clone(), job.name.clone()), job.uid.clone());
        self.jobs.insert(job.uid.clone(), job.into());
    }

    pub fn remove(&mut self, uid: &Name) -> Option<Box<Tracked>> {
        self.set_timer(uid, None);
        self.unreadable.remove(uid);
        let job = self.jobs.remove(uid)?;
        let key = (job.namespace.clone(), job.name.clone());
        if self.names.get(&key) == Some(uid) {
            self.names.remove(&key);
        }
        Some(job)
    }

    pub fn named(&mut self, namespace: &Name, name: &str) -> Option<&mut Tracked> {
        self.jobs
            .get_mut(self.names.get(&(namespace.clone(), name.to_owned()))?)
            .map(|job| &mut **job)
    }

    pub fn has_namespace(&self, namespace: &Name) -> bool {
        self.names
            .range((namespace.clone(), String::new())..)
            .next()
            .is_some_and(|((found, _), _)| found == namespace)
    }

    /// True if it is now the earliest.
    pub fn set_timer(&mut self, uid: &Name, timer: Option<Moment>) -> bool {
        let earliest = self.next_timer();
        let Some(job) = self.jobs.get_mut(uid) else { return false };
        if let Some(old) = std::mem::replace(&mut job.timer, timer) {
            self.timers.remove(&(old, uid.clone()));
        }
        self.timers.extend(timer.map(|timer| (timer, uid.clone())));
        timer.is_some_and(|timer| earliest.is_none_or(|earliest| timer < earliest))
    }

    pub fn next_timer(&self) -> Option<Moment> {
        self.timers.first().map(|(moment, _)| *moment)
    }

    pub fn due(&self, now: Moment, most: usize) -> Vec<Name> {
        self.timers
            .iter()
            .take_while(|(moment, _)| *moment <= now)
            .take(most)
            .map(|(_, uid)| uid.clone())
            .collect()
    }

    /// All but those that are finished, with nothing new asked of them.
    pub fn wake_all(&mut self) {
        let at_rest = |job: &Tracked| {
            job.owner.recorded().phase.is_final()
                && job.owner.recorded().observed_generation == job.wishes.generation
        };
        let waking: Vec<Name> =
            self.jobs.values().filter(|job| !at_rest(job)).map(|job| job.uid.clone()).collect();
        for uid in waking {
            self.set_timer(&uid, Some(Moment::default()));
        }
    }
}
