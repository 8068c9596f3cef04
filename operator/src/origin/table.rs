//! The Jobs of this site, in memory, with their timers.

use super::{
    environment::Environment,
    members::Members,
    reading::{Key, Reading},
    staging::inputs::Files,
};
use decent_crds::{Job, LOST_ANNOTATION, MIGRATE_ANNOTATION};
use decent_model::{Digest, JobSpec, JobStatus, Name, validate};
use decent_protocol::{
    lease::Moment,
    owner::{Intent, Owner, Stall, parents},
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
    /// For an array, this only holds its status.
    pub owner: Owner,
    pub members: Reading<Members>,
    /// The version of the object that `wishes` and the recorded status come from.
    pub version: u64,
    pub writing: Writing,
    pub start: Reading<Files>,
    pub env: Reading<Environment>,
    pub publishing: Reading<()>,
    pub inbox: Inbox,
    /// The newest request for a checkpoint that is still open.
    pub checkpoint_request: Option<Name>,
    /// Its parents are new, or it has been found to wait for itself. Of the Jobs on a cycle, the one
    /// that closed it finds it, and the others hear of it from their parents.
    may_cycle: bool,
    timer: Option<Moment>,
}

/// What is on its way into the store of a job, or of a member.
#[derive(Clone, Default)]
pub struct Inbox {
    /// The manifests that have lately been verified there.
    held: Vec<Digest>,
    /// Held while snapshots are added or removed. It lists the chunks of one that is still arriving.
    pub arriving: Arc<tokio::sync::Mutex<Vec<Digest>>>,
}

impl Inbox {
    /// Keeps the latest two, which is as many as one report names.
    pub fn hold(&mut self, manifest: Digest) {
        self.held.retain(|held| *held != manifest);
        self.held.insert(0, manifest);
        self.held.truncate(2);
    }
}

/// What people have written on the object.
pub struct Wishes {
    pub spec: JobSpec,
    pub generation: i64,
    /// What is wrong with the spec.
    pub flaw: Option<String>,
    /// These stand for the parts of the spec that files and variables are read for.
    pub files_key: Key,
    pub env_key: Key,
    /// For each member, or for 0: a placement that has been declared lost.
    pub lost: BTreeMap<u32, u32>,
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
    pub fn of(Job { metadata, spec, .. }: Job, on_hold: bool) -> Self {
        let note = |name| Some(metadata.annotations.as_ref()?.get(name)?.trim());
        let lost =
            note(LOST_ANNOTATION).into_iter().flat_map(|list| list.split(',')).filter_map(|item| {
                let (member, number) = item.split_once('.').unwrap_or(("0", item));
                member.parse().ok().zip(number.parse().ok())
            });
        let migration = note(MIGRATE_ANNOTATION)
            .filter(|_| spec.array.is_none())
            .and_then(|note| note.split_once(':'));
        let from = spec.checkpoint.as_ref().map(|policy| &policy.from);
        Self {
            generation: metadata.generation.unwrap_or(0),
            flaw: validate::job(&spec).err().map(|invalid| invalid.to_string()),
            files_key: Key::of((&spec.inputs, from, spec.rerun)),
            env_key: Key::of((&spec.env, &spec.env_from)),
            lost: lost.collect(),
            migration: migration.and_then(|(from, to)| from.parse().ok().zip(to.parse().ok())),
            on_hold,
            spec,
        }
    }

    pub fn intent(&self) -> Intent<'_> {
        Intent {
            spec: &self.spec,
            generation: self.generation,
            declared_lost: self.lost.get(&0).copied(),
            on_hold: self.on_hold,
        }
    }
}

/// The manifests that a status names.
pub fn snapshots(status: &JobStatus) -> impl Iterator<Item = Digest> {
    let saved = status.checkpoint.iter().chain(&status.earlier_checkpoints).map(|it| it.snapshot);
    status.inputs.into_iter().chain(status.outputs).chain(saved).map(|snapshot| snapshot.manifest)
}

impl Tracked {
    pub fn new(mut job: Job, on_hold: bool, now: Moment) -> Option<Self> {
        let (members, start, env, publishing) = Default::default();
        Some(Self {
            uid: job.metadata.uid.as_ref()?.parse().ok()?,
            namespace: job.metadata.namespace.as_ref()?.parse().ok()?,
            name: job.metadata.name.take()?,
            version: crate::api::version(&job.metadata),
            owner: Owner::new(job.status.take().unwrap_or_default(), now),
            wishes: Wishes::of(job, on_hold),
            writing: Writing::Idle,
            members,
            start,
            env,
            publishing,
            inbox: Inbox::default(),
            checkpoint_request: None,
            may_cycle: true,
            timer: None,
        })
    }

    pub fn is_array(&self) -> bool {
        self.wishes.spec.array.is_some()
    }

    /// What a placement's id calls a member. A plain job is its own member 0, and this is `None`.
    pub fn member(&self, index: u32) -> Option<u32> {
        self.is_array().then_some(index)
    }

    pub fn owner_of(&self, index: u32) -> Option<&Owner> {
        match self.is_array() {
            true => self.members.value()?.array.owner(index),
            false => (index == 0).then_some(&self.owner),
        }
    }

    /// Each that is under way, with its index.
    pub fn owners(&self) -> impl Iterator<Item = (u32, &Owner)> {
        let members = self.members.value().into_iter().flat_map(|members| members.array.owners());
        members.chain((!self.is_array()).then_some((0, &self.owner)))
    }

    /// Gives some news to the job or to one of its members, if that is under way.
    pub fn tell<T>(&mut self, index: u32, news: impl FnOnce(&mut Owner, Intent) -> T) -> Option<T> {
        let intent = self.wishes.intent();
        match self.wishes.spec.array {
            Some(_) => self
                .members
                .value_mut()?
                .array
                .tell(index, |owner, spec| news(owner, Intent { spec, ..intent })),
            None => (index == 0).then(|| news(&mut self.owner, intent)),
        }
    }

    /// That of the job or of a member, if it is under way.
    pub fn inbox_of(&mut self, index: u32) -> Option<&mut Inbox> {
        self.owner_of(index)?;
        Some(
            self.members
                .value_mut()
                .map_or(&mut self.inbox, |members| members.inboxes.entry(index).or_default()),
        )
    }

    /// Has every member look again.
    pub fn stir(&mut self) {
        self.members.value_mut().into_iter().for_each(|members| members.array.wake_all());
    }

    /// The manifests that the store of the job, or of one member, must keep for it.
    pub fn needs(&self, member: Option<u32>) -> impl Iterator<Item = Digest> {
        let owner = member.map_or(Some(&self.owner), |index| self.owner_of(index));
        let inbox =
            member.map_or(Some(&self.inbox), |index| self.members.value()?.inboxes.get(&index));
        let read = self.start.value().into_iter().flat_map(|files| {
            files
                .inputs
                .into_iter()
                .chain(files.checkpoint.as_ref().map(|it| it.snapshot))
                .map(|it| it.manifest)
        });
        let named = owner
            .into_iter()
            .flat_map(|owner| snapshots(owner.recorded()).chain(snapshots(owner.status())));
        let uploads = self.wishes.spec.inputs.iter().filter_map(|input| input.upload);
        named
            .chain(inbox.into_iter().flat_map(|inbox| inbox.held.iter().copied()))
            .chain(read)
            .chain(uploads)
    }

    /// Whether it is finished, with nothing new asked of it.
    pub fn is_at_rest(&self) -> bool {
        let status = self.owner.recorded();
        status.phase.is_final()
            && status.observed_generation == self.wishes.generation
            && !status.owes_outputs(&self.wishes.spec)
    }
}

/// A namespace, and a Job's name in it.
pub type JobName = (Name, String);

#[derive(Default)]
pub struct Table {
    /// Boxed, because a hash table keeps spare room for many more.
    pub jobs: HashMap<Name, Box<Tracked>>,
    /// Jobs that exist, but that this release cannot read.
    pub unreadable: HashSet<Name>,
    names: BTreeMap<JobName, Name>,
    /// The UIDs of the Jobs that wait, or have waited, for the one of each name.
    children: HashMap<JobName, HashSet<Name>>,
    timers: BTreeSet<(Moment, Name)>,
}

impl Table {
    pub fn insert(&mut self, job: Tracked) {
        self.names.insert((job.namespace.clone(), job.name.clone()), job.uid.clone());
        self.jobs.insert(job.uid.clone(), job.into());
    }

    pub fn remove(&mut self, uid: &Name) -> Option<Box<Tracked>> {
        self.set_timer(uid, None);
        self.wake_children(uid);
        self.unreadable.remove(uid);
        let job = self.jobs.remove(uid)?;
        let key = (job.namespace.clone(), job.name.clone());
        if self.names.get(&key) == Some(uid) {
            self.names.remove(&key);
        }
        for key in
            job.wishes.spec.parents().map(|(parent, _)| (job.namespace.clone(), parent.to_owned()))
        {
            if self.children.get_mut(&key).is_some_and(|all| all.remove(uid) && all.is_empty()) {
                self.children.remove(&key);
            }
        }
        Some(job)
    }

    pub fn find(&self, namespace: &Name, name: &str) -> Option<&Tracked> {
        self.jobs.get(self.names.get(&(namespace.clone(), name.to_owned()))?).map(|job| &**job)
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

    /// Takes note of whom a job waits for now.
    pub fn note_parents(&mut self, uid: &Name) {
        let Some(job) = self.jobs.get_mut(uid) else { return };
        job.may_cycle = true;
        for (parent, _) in job.wishes.spec.parents() {
            self.children
                .entry((job.namespace.clone(), parent.into()))
                .or_default()
                .insert(uid.clone());
        }
    }

    /// True if it has any that are not finished.
    pub fn wake_children(&mut self, uid: &Name) -> bool {
        let job = self.jobs.get(uid).filter(|_| !self.children.is_empty());
        let children =
            job.and_then(|job| self.children.get(&(job.namespace.clone(), job.name.clone())));
        let children: Vec<Name> = children.into_iter().flatten().cloned().collect();
        children.iter().filter(|child| self.wake(child)).count() > 0
    }

    /// What keeps a job that has yet to start from starting, among the Jobs that it waits for.
    pub fn hold_on(&mut self, uid: &Name) -> Option<Stall> {
        let job = self.jobs.get(uid)?;
        let (spec, status) = (&job.wishes.spec, job.owner.status());
        if spec.parents().next().is_none()
            || status.started_at.is_some() && spec.rerun <= status.rerun
        {
            return None;
        }
        let find = |name: &str| {
            self.find(&job.namespace, name).map(|it| (&it.wishes.spec, it.owner.recorded()))
        };
        let has_children = self.children.contains_key(&(job.namespace.clone(), job.name.clone()));
        let cycle =
            (job.may_cycle && has_children).then(|| parents::cycle(&job.name, find)).flatten();
        let hold = cycle.clone().or_else(|| parents::allow(spec, find).err());
        let job = self.jobs.get_mut(uid)?;
        job.may_cycle = cycle.is_some();
        if hold.is_some() {
            // A parent that runs again will have other outputs.
            job.start = Reading::default();
        }
        hold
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

    /// False if it is at rest, and so is left alone.
    fn wake(&mut self, uid: &Name) -> bool {
        let job = self.jobs.get_mut(uid).filter(|job| !job.is_at_rest());
        job.map(|job| job.stir())
            .inspect(|()| _ = self.set_timer(uid, Some(Moment::default())))
            .is_some()
    }

    pub fn wake_all(&mut self) {
        let all: Vec<Name> = self.jobs.keys().cloned().collect();
        all.iter().for_each(|uid| _ = self.wake(uid));
    }
}
