//! The site's store: a shelf of files for each job, kept for a while after the Job is deleted.

use super::{
    bucket::Bucket,
    catalogue,
    staging::cache::{self, Cache},
    table::Tracked,
};
use crate::{Settings, site::Site};
use decent_crds::access::LogFile;
use decent_link::{blocking, lock, now};
use decent_model::{JobStatus, Name, Time};
use decent_store::{
    At, Quota, Result, Store,
    disk::{self, Outlives},
};
use serde::{Deserialize, Serialize};
use std::{
    collections::HashMap,
    fs::File,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

const FORMAT: u32 = 1;
const RECORD_FILE: &str = "record.json";
const MEMBERS: &str = "members";
const CACHES: &str = "cache";
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
/// How often the chunks of unfinished jobs are checked. A later checkpoint that shares a damaged one
/// would be damaged too, but one that is missing is sent again.
const SCRUB_INTERVAL: Duration = Duration::from_secs(86_400);
/// Empty, and written after each such check.
const SCRUBBED_FILE: &str = "scrubbed";
/// Names the bucket that the shelves' objects are in, if they are.
const BUCKET_FILE: &str = "bucket.json";

pub struct Archive {
    root: PathBuf,
    bucket: Option<Bucket>,
    quota: Option<Arc<Quota>>,
    /// The shelves of Jobs that no longer exist, by UID.
    deleted: Mutex<HashMap<Name, Label>>,
}

/// Whose a shelf was, and since when it has been kept.
#[derive(Clone, Serialize, Deserialize)]
struct Label {
    /// Absent if the Job was deleted unseen before it had anything but logs.
    job: Option<(Name, String)>,
    deleted: Option<Time>,
    era: u64,
}

/// What must be known of a job once its Job is gone.
#[derive(Serialize, Deserialize)]
pub struct Record {
    label: Label,
    pub status: JobStatus,
}

impl Record {
    pub fn of(site: &Site, job: &Tracked) -> Self {
        let label = Label {
            job: Some((job.namespace.clone(), job.name.clone())),
            deleted: None,
            era: site.era,
        };
        Self { label, status: job.owner.recorded().clone() }
    }
}

#[derive(Clone)]
pub struct Shelf(PathBuf, Store);

impl Shelf {
    pub fn store(&self) -> Store {
        self.1.clone()
    }

    #[cfg(test)]
    pub fn in_dir(dir: PathBuf) -> Self {
        Self(dir.clone(), Store::new(dir.join("objects")))
    }

    pub fn dir(&self) -> &Path {
        &self.0
    }

    pub fn ledger(&self, file: &Name) -> PathBuf {
        self.0.join(format!("{file}.ledger"))
    }

    pub fn log(&self, placement: u32, run: u32) -> PathBuf {
        self.0.join(format!("{placement}.{run}.log"))
    }

    /// Oldest first.
    pub fn logs(&self) -> Result<Vec<LogFile>> {
        let describe = |(name, path): (String, PathBuf)| {
            let (placement, run) = name.strip_suffix(".log")?.split_once('.')?;
            Some(LogFile {
                placement: placement.parse().ok()?,
                run: run.parse().ok()?,
                bytes: path.metadata().ok()?.len(),
            })
        };
        let mut logs: Vec<_> = disk::list(&self.0)?.into_iter().filter_map(describe).collect();
        logs.sort();
        Ok(logs)
    }

    /// Adds whatever of these bytes carries on from the log's end, and returns its new length.
    pub fn append_log(
        &self,
        (placement, run): (u32, u32),
        offset: u64,
        bytes: &[u8],
    ) -> Result<u64> {
        let path = self.log(placement, run);
        disk::private_dir(&self.0)?;
        let append = || {
            let file = File::options().write(true).create(true).truncate(false).open(&path)?;
            let length = file.metadata()?.len();
            let new = length
                .checked_sub(offset)
                .and_then(|known| bytes.get(known as usize..))
                .unwrap_or_default();
            file.write_all_at(new, length)?;
            file.sync_data().map(|()| length + new.len() as u64)
        };
        append().at(&path)
    }

    pub fn record(&self) -> Result<Option<Record>> {
        disk::read_versioned(&self.0.join(RECORD_FILE), FORMAT)
    }

    /// A job with no files needs no record.
    pub fn keep_record(&self, record: &Record) -> Result<bool> {
        let has_files = self.0.exists();
        if has_files {
            disk::write_versioned(
                &self.0.join(RECORD_FILE),
                FORMAT,
                record,
                Outlives::PowerCutLater,
            )?;
        }
        Ok(has_files)
    }
}

impl Archive {
    pub async fn open(settings: &Settings) -> anyhow::Result<Self> {
        let (root, marker) = (settings.store.join("jobs"), settings.store.join(BUCKET_FILE));
        let before: Option<String> = disk::read_versioned(&marker, FORMAT)?.flatten();
        if before != settings.s3 {
            // Every checkpoint would seem to be lost.
            anyhow::ensure!(
                disk::list(&root)?.is_empty(),
                "the store's objects are in {}, and not in {}; docs/sites.md says how to move them",
                before.as_deref().unwrap_or("its directory"),
                settings.s3.as_deref().unwrap_or("its directory")
            );
        }
        let bucket = match &settings.s3 {
            Some(url) => Some(Bucket::open(url).await?),
            None => None,
        };
        disk::write_versioned(&marker, FORMAT, &settings.s3, Outlives::PowerCut)?;
        let [each, all] = [settings.job_quota, settings.store_quota]
            .map(|limit| limit.map(|limit| limit.bytes()));
        Ok(Self {
            root,
            bucket,
            quota: Quota::new(each, all).map(Arc::new),
            deleted: Mutex::default(),
        })
    }

    pub fn shelf(&self, uid: &Name) -> Shelf {
        self.shelf_at(self.root.join(&**uid), uid)
    }

    /// That of an array's member, or with `None` the job's own.
    pub fn member(&self, uid: &Name, member: Option<u32>) -> Shelf {
        let Some(index) = member else { return self.shelf(uid) };
        self.shelf_at(
            self.root.join(&**uid).join(MEMBERS).join(index.to_string()),
            &format!("{uid}.{index}"),
        )
    }

    /// The job's own, and those of all its members. This blocks.
    fn shelves(&self, uid: &Name) -> Result<Vec<Shelf>> {
        let members = disk::list(&self.root.join(&**uid).join(MEMBERS))?;
        let members = members.iter().filter_map(|(index, _)| index.parse().ok()).map(Some);
        Ok(members.chain([None]).map(|member| self.member(uid, member)).collect())
    }

    pub fn cache(&self, namespace: &Name) -> Shelf {
        self.shelf_at(
            self.root.with_file_name(CACHES).join(&**namespace),
            &format!("{CACHES}.{namespace}"),
        )
    }

    fn shelf_at(&self, dir: PathBuf, folder: &str) -> Shelf {
        let store = match &self.bucket {
            Some(bucket) => Store::in_place(bucket.folder(folder, dir.clone())),
            None => Store::new(dir.join("objects")),
        };
        Shelf(dir, store.limited(self.quota.clone()))
    }

    pub fn has_namespace(&self, namespace: &Name) -> bool {
        lock(&self.deleted).values().any(|label| label.is_in(namespace))
    }

    pub fn is_in(&self, namespace: &Name, uid: &Name) -> bool {
        lock(&self.deleted).get(uid).is_some_and(|label| label.is_in(namespace))
    }

    pub fn last_named(&self, namespace: &Name, name: &str) -> Option<Name> {
        let deleted = lock(&self.deleted);
        let named = deleted.iter().filter(|(_, label)| {
            label.job.as_ref().is_some_and(|job| (&job.0, job.1.as_str()) == (namespace, name))
        });
        named.max_by_key(|(_, label)| label.deleted).map(|(uid, _)| uid.clone())
    }
}

impl Label {
    fn is_in(&self, namespace: &Name) -> bool {
        self.job.as_ref().is_some_and(|job| job.0 == *namespace)
    }
}

pub fn deleted(site: &Arc<Site>, job: &Tracked) {
    let (site, uid, mut record) = (site.clone(), job.uid.clone(), Record::of(site, job));
    record.label.deleted = Some(now().wall);
    if record.status.placements == 0 && !job.is_array() && job.needs(None).next().is_none() {
        return;
    }
    lock(&site.origin.archive.deleted).insert(uid.clone(), record.label.clone());
    tokio::spawn(async move {
        let (_turn, shelf) = (site.origin.readers.acquire().await, site.origin.archive.shelf(&uid));
        match blocking(move || shelf.keep_record(&record)).await {
            Ok(true) => {}
            Ok(false) => drop(lock(&site.origin.archive.deleted).remove(&uid)),
            Err(error) => tracing::warn!(%uid, %error, "cannot record a Job's deletion"),
        }
    });
}

pub async fn keep_swept(site: Arc<Site>) {
    loop {
        let mark = site.settings.store.join(SCRUBBED_FILE);
        if !mark.exists() || disk::age(&mark) > SCRUB_INTERVAL.min(site.settings.retention.0) {
            scrub(&site).await;
            if let Err(error) = blocking(move || disk::write(&mark, b"", Outlives::Process)).await {
                tracing::warn!(%error, "cannot record that the store was checked");
            }
        }
        if let Err(error) = sweep(&site).await {
            tracing::warn!(%error, "cannot sweep the store");
        }
        tokio::time::sleep(SWEEP_INTERVAL.min(site.settings.retention.0 / 2)).await;
    }
}

async fn scrub(site: &Site) {
    let at_stake = |job: &Tracked| {
        let saved = job.owners().filter(|(_, it)| {
            it.recorded().checkpoint.is_some() && !it.recorded().phase.is_final()
        });
        saved.map(|(index, _)| (job.uid.clone(), job.member(index))).collect::<Vec<_>>()
    };
    let all: Vec<_> = site.origin.table().jobs.values().flat_map(|job| at_stake(job)).collect();
    for (uid, member) in all {
        let store = site.origin.archive.member(&uid, member).store();
        match blocking(move || store.scrub()).await {
            Ok(0) => {}
            Ok(chunks) => tracing::error!(%uid, chunks, "removed damaged chunks from the store"),
            Err(error) => tracing::warn!(%uid, %error, "cannot check the store"),
        }
    }
}

async fn sweep(site: &Arc<Site>) -> anyhow::Result<()> {
    let (origin, root) = (&site.origin, site.origin.archive.root.clone());
    let (caches, life) = (root.with_file_name(CACHES), cache::LIFE.min(site.settings.retention.0));
    origin.warmth.forget_old();
    for namespace in
        blocking(move || disk::list(&caches)).await?.iter().filter_map(|it| it.0.parse().ok())
    {
        Cache::of(site, &namespace).work(move |cache| cache.sweep(life)).await?;
    }
    for uid in blocking(move || disk::list(&root))
        .await?
        .iter()
        .filter_map(|(name, _)| name.parse::<Name>().ok())
    {
        let each_store = |work: fn(Store) -> Result<()>| {
            let (site, uid) = (site.clone(), uid.clone());
            blocking(move || {
                site.origin.archive.shelves(&uid)?.iter().map(Shelf::store).try_for_each(work)
            })
        };
        if origin.archive.quota.is_some() {
            each_store(|store| store.account()).await?;
        }
        let exists =
            |table: &super::Table| table.jobs.contains_key(&uid) || table.unreadable.contains(&uid);
        if exists(&origin.table()) {
            continue;
        }
        let (shelf, known) =
            (origin.archive.shelf(&uid), lock(&origin.archive.deleted).get(&uid).cloned());
        let label = match known {
            Some(label) => label,
            None => {
                let (shelf, era) = (shelf.clone(), site.era);
                let label = blocking(move || label_orphan(&shelf, era)).await?;
                lock(&origin.archive.deleted).insert(uid.clone(), label.clone());
                label
            }
        };
        if label.deleted.is_some_and(|since| {
            now().wall.0 - since.0 > site.settings.retention.0.as_secs() as i64
        }) {
            catalogue::expire(site, &uid).await?;
            each_store(|store| store.retain(&[], &[])).await?;
            blocking(move || disk::remove_tree(&shelf.0)).await?;
            lock(&origin.archive.deleted).remove(&uid);
        }
    }
    Ok(())
}

/// For a shelf whose Job we did not see go. If the site has been restored since, the Job may only
/// be newer than the backup, so its results are kept for good.
fn label_orphan(shelf: &Shelf, era: u64) -> Result<Label> {
    let unknown =
        || Record { label: Label { job: None, deleted: None, era }, status: JobStatus::default() };
    let mut record = shelf.record()?.unwrap_or_else(unknown);
    if record.label.deleted.is_none() && record.label.era == era {
        record.label.deleted = Some(now().wall);
        shelf.keep_record(&record)?;
    }
    Ok(record.label)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_of_a_log_may_be_repeated_or_come_too_soon() {
        let dir = tempfile::tempdir().unwrap();
        let shelf = Shelf::in_dir(dir.path().join("job"));
        let pages = [(0, "abc"), (0, "abc"), (9, "z"), (2, "cde"), (0, "a")];
        assert_eq!(
            pages.map(|(offset, page)| shelf.append_log((10, 1), offset, page.as_bytes()).unwrap()),
            [3, 3, 3, 5, 5]
        );
        assert_eq!(std::fs::read_to_string(shelf.log(10, 1)).unwrap(), "abcde");
        shelf.append_log((9, 2), 0, b"x").unwrap();
        assert_eq!(
            shelf.logs().unwrap().iter().map(|log| log.placement).collect::<Vec<_>>(),
            [9, 10]
        );
    }
}
