//! The Files engine: a checkpoint is a snapshot of the work directory.

use anyhow::{Context, Result};
use decent_model::{Generation, Name, Snapshot, Time};
use decent_protocol::spool::{RunSpec, STORE_DIR};
use decent_scheduler::piece;
use decent_store::{Clash, Restorer, Store, disk};
use std::{
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

pub struct Files<'a> {
    spec: &'a RunSpec,
    store: Store,
    /// This run's checkpoints that the agent may still need, oldest first.
    kept: Vec<Generation>,
}

impl<'a> Files<'a> {
    pub fn new(dir: &Path, spec: &'a RunSpec) -> Self {
        Self { spec, store: Store::new(dir.join(STORE_DIR)), kept: Vec::new() }
    }

    pub fn stop_file(&self) -> Option<PathBuf> {
        Some(self.spec.work_dir.join(self.spec.job.checkpoint.as_ref()?.stop_file.as_ref()?))
    }

    /// Fills the work directory with the inputs, or with the checkpoint to resume from.
    pub fn restore(&self) -> Result<()> {
        let spec = self.spec;
        if spec.job.work_dir.is_none() {
            // Jobs make their own files with the user's umask, inside this closed directory.
            disk::private_dir(&spec.work_dir)?;
        }
        if let Some((store, snapshot)) = &spec.source {
            let (store, name) = (Store::new(store), spec.id.attempt(spec.run));
            let restore = || {
                let manifest = store.manifest(snapshot.manifest)?;
                let mut restorer = Restorer::new(&manifest, |chunk| store.stored_chunk(chunk));
                // Only a directory that this job has been running in is rolled back whole.
                if spec.resumes.as_ref().is_some_and(|generation| generation.number > 0) {
                    restorer.roll_back(&spec.work_dir, &name)
                } else {
                    restorer.restore(&spec.work_dir, Clash::SetAside(&name))
                }
            };
            restore().context("cannot restore the job's files")?;
        }
        self.clear_stop_file()
    }

    /// A stop file that is left over would stop the job again.
    pub fn clear_stop_file(&self) -> Result<()> {
        Ok(self.stop_file().map_or(Ok(()), |path| disk::remove_file(&path))?)
    }

    /// Nothing may be changing the files.
    pub fn snapshot(&mut self, keep_from: u32) -> Result<Snapshot> {
        let newest = self.kept.last().map_or(0, |generation| generation.number);
        self.kept.retain(|generation| generation.number >= keep_from.min(newest));
        let kept: Vec<_> =
            self.kept.iter().map(|generation| generation.snapshot.manifest).collect();
        self.store.retain(&kept, &[])?;
        // One that has filled the disk must give the room back, or the job itself fails next.
        Ok(self
            .store
            .snapshot(&self.spec.work_dir, |_, _| Ok(true))
            .inspect_err(|_| drop(self.store.retain(&kept, &[])))?)
    }

    /// Numbers a snapshot that was taken after the job had run for `ran` in this attempt, and
    /// that kept it from running for `cost`.
    pub fn adopt(
        &mut self,
        snapshot: Snapshot,
        (ran, cost): (Duration, Duration),
        request: Option<Name>,
    ) -> Generation {
        let spec = self.spec;
        let before =
            spec.resumes.as_ref().map(|generation| generation.progress).unwrap_or_default();
        let generation = Generation {
            number: self
                .kept
                .last()
                .map_or(spec.generations, |generation| generation.number)
                .saturating_add(1),
            placement: spec.id.number,
            run: spec.run,
            time: Time(
                SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64
            ),
            snapshot,
            progress: piece::advance(before, ran, spec.plan.size.walltime),
            millis: Some(cost.as_millis().try_into().unwrap_or(u32::MAX)),
            after: None,
            request,
        };
        self.kept.push(generation.clone());
        generation
    }
}
