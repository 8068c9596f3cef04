//! The path of a checkpoint's data, for every engine. What has changed in the work directory is copied
//! raw while the job waits. It is then hashed, compressed and stored while the job goes on.

use crate::{attempt::Failure, scratch::Scratch, supervisor::Event};
use anyhow::{Context, Result, anyhow};
use decent_model::{Generation, Snapshot, Time};
use decent_protocol::spool::{RunSpec, STORE_DIR};
use decent_scheduler::piece;
use decent_store::{Capture, Clash, Known, Manifest, Quota, Restorer, Selection, Store, disk};
use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::Sender,
    },
    thread::{self, JoinHandle},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

pub struct Saver<'a> {
    dir: &'a Path,
    spec: &'a RunSpec,
    pub store: Store,
    selection: Selection,
    known: Known,
    /// The checkpoints in the run's store that may still be needed, oldest first.
    kept: Vec<Generation>,
}

/// Files on their way into the store.
pub struct Storing {
    thread: JoinHandle<decent_store::Result<(Manifest, Known)>>,
    is_done: Arc<AtomicBool>,
    /// The job must not go on until they are there.
    pub holds_job: bool,
}

impl Storing {
    pub fn is_done(&self) -> bool {
        self.is_done.load(Ordering::Acquire) || self.thread.is_finished()
    }
}

/// The store of the run in `dir`.
pub fn store(dir: &Path, quota: Option<u64>) -> Store {
    Store::new(dir.join(STORE_DIR)).limited(Quota::new(quota, None).map(Arc::new))
}

impl<'a> Saver<'a> {
    pub fn new(dir: &'a Path, spec: &'a RunSpec) -> Self {
        Self {
            dir,
            spec,
            store: store(dir, spec.checkpointing.quota.map(|quota| quota.bytes())),
            selection: spec.job.checkpoint.as_ref().map(Selection::of).unwrap_or_default(),
            known: Known::default(),
            kept: Vec::new(),
        }
    }

    pub fn stop_file(&self) -> Option<PathBuf> {
        Some(self.spec.work_dir.join(self.spec.job.checkpoint.as_ref()?.stop_file.as_ref()?))
    }

    /// A stop file that is left over would stop the job again.
    pub fn clear_stop_file(&self) -> Result<()> {
        Ok(self.stop_file().map_or(Ok(()), |path| disk::remove_file(&path))?)
    }

    /// Fills the work directory with the inputs, or with the checkpoint to resume from, whose manifest
    /// it returns.
    pub fn restore(&mut self) -> Result<Option<Manifest>> {
        let spec = self.spec;
        if spec.job.work_dir.is_none() {
            // Jobs make their own files with the user's umask, inside this closed directory.
            disk::private_dir(&spec.work_dir)?;
        }
        let resumed = spec.resumes.as_ref().map(|generation| self.resume(generation));
        let resumed = resumed.transpose().map_err(Failure::restoring)?;
        if let Some((store, inputs)) = &spec.inputs {
            let lacks =
                |path: &Path| !self.selection.saves(path) && !spec.work_dir.join(path).exists();
            let place = || {
                let store = Store::new(store);
                let manifest = store.manifest(inputs.manifest)?;
                let mut restorer = Restorer::new(&manifest, |chunk| store.stored_chunk(chunk));
                restorer.only(|path| resumed.is_none() || lacks(path));
                restorer.restore(&spec.work_dir, Clash::SetAside(&spec.id.attempt(spec.run)))
            };
            if resumed.is_none() || !self.selection.is_everything() {
                place().context("cannot restore the job's inputs")?;
            }
        }
        self.clear_stop_file()?;
        Ok(resumed)
    }

    fn resume(&mut self, generation: &Generation) -> decent_store::Result<Manifest> {
        let (spec, digest) = (self.spec, generation.snapshot.manifest);
        // The run's own checkpoints then add only what is new.
        self.store.copy_from(&Store::new(&spec.source), digest)?;
        let (manifest, name) = (self.store.manifest(digest)?, spec.id.attempt(spec.run));
        let mut restorer = Restorer::new(&manifest, |chunk| self.store.stored_chunk(chunk));
        let earlier = spec.earlier_work.as_ref().map(|(dir, is_quiet)| (dir.as_path(), *is_quiet));
        if let Some(earlier) =
            spec.job.work_dir.as_ref().map(|_| (&*spec.work_dir, true)).or(earlier)
        {
            restorer.take_over(earlier, &spec.work_dir, &self.selection, &name);
        }
        // Only a directory that this job has been running in is rolled back whole.
        if generation.number > 0 {
            restorer.roll_back(&spec.work_dir, &self.selection, &name)?;
        } else {
            restorer.restore(&spec.work_dir, Clash::SetAside(&name))?;
        }
        self.known = Known::of(&manifest);
        self.kept.push(generation.clone());
        Ok(manifest)
    }

    /// Removes from the store all but the checkpoints to fall back on, and those from `keep_from` on.
    /// Nothing may be on its way there.
    pub fn tidy(&mut self, keep_from: u32) -> Result<()> {
        let spare = self.kept.len().saturating_sub(self.spec.job.generations_kept());
        self.kept.drain(..self.kept[..spare].partition_point(|it| it.number < keep_from));
        let kept: Vec<_> =
            self.kept.iter().map(|generation| generation.snapshot.manifest).collect();
        Ok(self.store.retain(&kept, &[])?)
    }

    /// Nothing may be changing the files. Those that are `open` are saved whatever the selection says,
    /// and `more` bytes are bound for the store beside them.
    pub fn capture(
        &self,
        open: &HashSet<PathBuf>,
        more: u64,
        events: Sender<Event>,
    ) -> Result<Storing> {
        let wanted = |path: &Path, found: &std::fs::Metadata| {
            Ok(found.is_dir() || self.selection.saves(path) || open.contains(path))
        };
        let mut capture = Capture::list(&self.spec.work_dir, wanted)?;
        capture.spare(&self.known, &self.store, &self.selection)?;
        // A store that may fill its disk does so while the job waits, and gives the room back.
        let roomy = disk::has_room(self.dir, 2 * capture.bytes() + more);
        let space =
            Scratch::of(self.dir, self.spec).space_for(capture.bytes()).ok().filter(|_| roomy);
        space.iter().try_for_each(|space| capture.set_aside(space))?;
        let (store, is_done) = (self.store.clone(), Arc::new(AtomicBool::new(false)));
        let done = is_done.clone();
        let work = move || {
            let stored = capture.store(&store);
            done.store(true, Ordering::Release);
            let _ = events.send(Event::News);
            stored
        };
        Ok(Storing { thread: thread::spawn(work), is_done, holds_job: space.is_none() })
    }

    pub fn stored(&mut self, storing: Storing) -> Result<Manifest> {
        let (manifest, known) =
            storing.thread.join().map_err(|_| anyhow!("the files' thread failed"))??;
        self.known = known;
        Ok(manifest)
    }

    /// The next generation, for a snapshot that was taken after the job had run for `ran` in this attempt.
    pub fn number(&self, snapshot: Snapshot, ran: Duration) -> Generation {
        let spec = self.spec;
        let before =
            spec.resumes.as_ref().map(|generation| generation.progress).unwrap_or_default();
        Generation {
            number: self
                .kept
                .last()
                .map_or(0, |it| it.number)
                .max(spec.generations)
                .saturating_add(1),
            placement: spec.id.number,
            run: spec.run,
            time: Time(
                SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64
            ),
            snapshot,
            progress: piece::advance(before, ran, spec.plan.size.walltime),
            millis: None,
            stall_millis: None,
            memory: None,
            after: None,
            request: None,
        }
    }

    pub fn keep(&mut self, generation: Generation) {
        self.kept.push(generation);
    }
}
