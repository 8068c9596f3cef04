//! What a namespace has lately uploaded or fetched, so that the next job need not do so again. A note
//! for each thing says which chunks are its own, and when it was last used.

use crate::{origin::archive::Shelf, site::Site};
use decent_link::{Failure, blocking, transfer::MISSING_PAGE};
use decent_model::{Digest, Name};
use decent_store::{
    Error, Manifest, Part, Result, Store,
    disk::{self, Outlives},
};
use serde::{Deserialize, Serialize};
use std::{path::PathBuf, time::Duration};

const FORMAT: u32 = 1;
/// How long an unused thing is kept: as a rule, and when the store is at its quota.
pub const LIFE: Duration = Duration::from_secs(86_400);
const LIFE_WHEN_FULL: Duration = Duration::from_secs(60);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Note {
    /// For a snapshot. Its parts then have no lengths.
    pub manifest: Option<Digest>,
    pub parts: Vec<Part>,
    /// For a download: that it is all here, and its hash if anyone has asked.
    pub whole: bool,
    pub sha256: Option<String>,
}

#[derive(Clone)]
pub struct Cache(Shelf);

impl Cache {
    pub fn of(site: &Site, namespace: &Name) -> Self {
        Self(site.origin.archive.cache(namespace))
    }

    pub fn store(&self) -> Store {
        self.0.store()
    }

    fn notes(&self) -> PathBuf {
        self.0.dir().join("notes")
    }

    pub async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let cache = self.clone();
        blocking(move || {
            let result = work(&cache);
            // The next try may then find room.
            matches!(result, Err(Error::Quota { .. }))
                .then(|| cache.sweep(LIFE_WHEN_FULL))
                .transpose()?;
            result
        })
        .await
    }

    /// Without the parts from the first that is gone. A note that cannot be read is none.
    pub fn note(&self, key: Digest) -> Result<Note> {
        let note = disk::read_versioned(&self.notes().join(key.to_string()), FORMAT);
        let (mut note, store): (Note, _) = (note.ok().flatten().unwrap_or_default(), self.store());
        for at in 0..note.parts.len() {
            if !store.has_chunk(note.parts[at].0)? {
                note.parts.truncate(at);
                return Ok(Note { parts: note.parts, ..Note::default() });
            }
        }
        Ok(note)
    }

    pub fn keep(&self, key: Digest, note: &Note) -> Result<()> {
        disk::private_dir(&self.notes())?;
        disk::write_versioned(&self.notes().join(key.to_string()), FORMAT, note, Outlives::Process)
    }

    /// Counts as a use of a snapshot, which need not be whole yet.
    pub fn keep_snapshot(&self, digest: Digest, manifest: &Manifest) -> Result<()> {
        let parts = manifest.chunks().into_iter().map(|chunk| (chunk, 0)).collect();
        self.keep(digest, &Note { manifest: Some(digest), parts, ..Note::default() })
    }

    /// Takes a manifest. Returns all its chunks in order, and a page of those that are missing.
    pub async fn admit(
        &self,
        digest: Digest,
        stored: Vec<u8>,
    ) -> std::result::Result<(Vec<Digest>, Vec<Digest>), Failure> {
        let admit = move |cache: &Self| {
            let manifest = Manifest::decode(digest, &stored)?;
            cache.keep_snapshot(digest, &manifest)?;
            let mut missing = cache.store().admit_manifest(digest, &stored)?;
            missing.truncate(MISSING_PAGE);
            Ok((manifest.chunks().into_iter().collect(), missing))
        };
        Ok(self.work(admit).await?)
    }

    /// A chunk that is added meanwhile may go too. It is then found missing, and fetched again.
    pub fn sweep(&self, life: Duration) -> Result<()> {
        let (mut manifests, mut chunks, mut expired) = (Vec::new(), Vec::new(), false);
        for (_, path) in disk::list(&self.notes())? {
            let note = disk::read_versioned::<Note>(&path, FORMAT).ok().flatten();
            match note.filter(|_| disk::age(&path) < life) {
                Some(note) => {
                    manifests.extend(note.manifest);
                    chunks.extend(note.parts.iter().map(|part| part.0));
                }
                None => expired = disk::remove_file(&path).map(|()| true)?,
            }
        }
        expired.then(|| self.store().retain(&manifests, &chunks)).transpose()?;
        self.store().account()
    }
}
