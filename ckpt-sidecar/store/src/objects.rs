//! Compressed chunks and manifests, each named by the hash of its contents.

use crate::{
    At, Error, Manifest, Place, Quota, Result, chunk,
    disk::{self, Outlives},
    if_present,
    manifest::{CHUNK, MAX_MANIFEST},
    place::Directory,
};
use decent_model::Digest;
use std::{cell::RefCell, collections::HashSet, fs, path::PathBuf, sync::Arc};

/// The largest chunk or manifest, compressed.
pub const MAX_OBJECT: usize = 32 << 20;
const MANIFEST: &str = ".manifest";

/// One job's stored data. Jobs share nothing, so knowing a hash opens no other job's files.
#[derive(Clone)]
pub struct Store {
    place: Arc<dyn Place>,
    quota: Option<Arc<Quota>>,
}

fn manifest_name(digest: Digest) -> String {
    format!("{digest}{MANIFEST}")
}

impl Store {
    /// The directory is created by the first write.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self::in_place(Directory(dir.into()))
    }

    pub fn in_place(place: impl Place + 'static) -> Self {
        Self { place: Arc::new(place), quota: None }
    }

    pub fn limited(self, quota: Option<Arc<Quota>>) -> Self {
        Self { quota, ..self }
    }

    /// Has the quota count this store, though nothing is written to it.
    pub fn account(&self) -> Result<()> {
        self.quota.iter().try_for_each(|quota| quota.count_once(&*self.place))
    }

    fn write(&self, name: &str, stored: &[u8], outlives: Outlives) -> Result<()> {
        if let Some(quota) = &self.quota
            && !self.place.has(name)?
        {
            quota.charge(&*self.place, stored.len() as u64)?;
        }
        self.place.put(name, stored, outlives)
    }

    /// A chunk as it is stored and sent.
    pub fn stored_chunk(&self, digest: Digest) -> Result<Vec<u8>> {
        self.place.get(&digest.to_string())
    }

    pub fn chunk(&self, digest: Digest) -> Result<Vec<u8>> {
        chunk::unpack(digest, &self.stored_chunk(digest)?, CHUNK)
    }

    pub fn stored_manifest(&self, digest: Digest) -> Result<Vec<u8>> {
        self.place.get(&manifest_name(digest))
    }

    pub fn manifest(&self, digest: Digest) -> Result<Manifest> {
        Manifest::decode(digest, &self.stored_manifest(digest)?)
    }

    /// The chunks that are here.
    pub(crate) fn held(&self) -> Result<HashSet<Digest>> {
        Ok(self.place.list()?.keys().filter_map(|name| name.parse().ok()).collect())
    }

    /// Takes a chunk from elsewhere, if it matches its hash.
    pub fn admit_chunk(&self, digest: Digest, stored: &[u8]) -> Result<()> {
        thread_local!(static UNPACKER: RefCell<chunk::Unpacker> = RefCell::default());
        UNPACKER.with_borrow_mut(|it| it.unpack(digest, stored, CHUNK).map(drop))?;
        self.write(&digest.to_string(), stored, Outlives::PowerCutLater)
    }

    /// Takes a manifest from elsewhere if all of its chunks are here, and otherwise lists those
    /// that are not.
    pub fn admit_manifest(&self, digest: Digest, stored: &[u8]) -> Result<Vec<Digest>> {
        let missing = self.lacks(&Manifest::decode(digest, stored)?)?;
        if missing.is_empty() {
            self.seal(digest, stored)?;
        }
        Ok(missing)
    }

    fn lacks(&self, manifest: &Manifest) -> Result<Vec<Digest>> {
        let chunks = manifest.chunks();
        // A cache may hold very many more, so only a place that is slow to ask is listed.
        let held =
            (chunks.len() > 16 && !self.place.is_directory()).then(|| self.held()).transpose()?;
        let has = |chunk| {
            held.as_ref().map_or_else(|| self.has_chunk(chunk), |it| Ok(it.contains(&chunk)))
        };
        chunks
            .into_iter()
            .filter_map(|it| has(it).map(|has| (!has).then_some(it)).transpose())
            .collect()
    }

    pub fn has_chunk(&self, digest: Digest) -> Result<bool> {
        self.place.has(&digest.to_string())
    }

    /// Whether a snapshot and all of its chunks are here. Their contents are not checked.
    pub fn holds(&self, digest: Digest) -> bool {
        self.manifest(digest).and_then(|it| self.lacks(&it)).is_ok_and(|missing| missing.is_empty())
    }

    fn seal(&self, digest: Digest, stored: &[u8]) -> Result<()> {
        self.write(&manifest_name(digest), stored, Outlives::PowerCut)
    }

    /// At most [`CHUNK`] bytes.
    pub fn add_chunk(&self, raw: &[u8]) -> Result<Digest> {
        let digest = Digest::of(raw);
        if !self.has_chunk(digest)? {
            let stored = chunk::pack(raw).at(self.place.path())?;
            self.write(&digest.to_string(), &stored, Outlives::PowerCutLater)?;
        }
        Ok(digest)
    }

    /// All of its chunks must be here.
    pub fn add_manifest(&self, manifest: &Manifest) -> Result<Digest> {
        let json =
            serde_json::to_vec(manifest).map_err(|error| Error::BadManifest(error.to_string()))?;
        let stored = zstd::bulk::compress(&json, 1).at(self.place.path())?;
        if json.len() > MAX_MANIFEST || stored.len() > MAX_OBJECT {
            let (files, chunks) = (manifest.entries.len(), manifest.chunks().len());
            return Err(Error::BadManifest(format!(
                "{files} files in {chunks} chunks are too many"
            )));
        }
        let digest = Digest::of(&json);
        self.seal(digest, &stored)?;
        Ok(digest)
    }

    /// Copies a snapshot from another store.
    pub fn copy_from(&self, other: &Store, digest: Digest) -> Result<()> {
        let stored = other.stored_manifest(digest)?;
        let missing = self.lacks(&Manifest::decode(digest, &stored)?)?;
        missing.into_iter().try_for_each(|chunk| self.take_chunk(other, chunk))?;
        self.seal(digest, &stored)
    }

    /// By a hard link where one can be made. A chunk's file is never changed, so neither store can
    /// spoil the other.
    pub(crate) fn take_chunk(&self, other: &Store, chunk: Digest) -> Result<()> {
        if self.has_chunk(chunk)? {
            return Ok(());
        }
        if self.place.is_directory() && other.place.is_directory() {
            disk::private_dir(self.place.path())?;
            let [from, to] = [other, self].map(|store| store.place.path().join(chunk.to_string()));
            self.account()?;
            if fs::hard_link(&from, &to).is_ok() {
                let bytes = to.metadata().at(&to)?.len();
                self.quota.iter().for_each(|quota| quota.add(&*self.place, bytes));
                return Ok(());
            }
        }
        self.admit_chunk(chunk, &other.stored_chunk(chunk)?)
    }

    /// Removes a chunk if it does not match its hash, so that it is stored or sent again. True if it
    /// is here and sound.
    pub fn scrub_chunk(&self, digest: Digest) -> Result<bool> {
        let Some(stored) = if_present(self.stored_chunk(digest))? else { return Ok(false) };
        let sound = chunk::unpack(digest, &stored, CHUNK).is_ok();
        if !sound {
            self.place.remove(&digest.to_string())?;
        }
        Ok(sound)
    }

    /// Scrubs every chunk, and returns how many were damaged.
    pub fn scrub(&self) -> Result<usize> {
        let count = |damaged, digest| Ok(damaged + usize::from(!self.scrub_chunk(digest)?));
        self.held()?.into_iter().try_fold(0, count)
    }

    /// Removes all but these snapshots and chunks. No other snapshot may be added meanwhile.
    pub fn retain(&self, manifests: &[Digest], chunks: &[Digest]) -> Result<()> {
        let mut keep: HashSet<String> = chunks.iter().map(Digest::to_string).collect();
        for &digest in manifests {
            match self.manifest(digest) {
                Ok(manifest) => {
                    keep.insert(manifest_name(digest));
                    keep.extend(manifest.chunks().iter().map(Digest::to_string));
                }
                // Nothing can be restored from it, and it must not keep the store from being tidied.
                Err(error) if error.is_loss() => {}
                Err(error) => return Err(error),
            }
        }
        let mut doomed: Vec<String> =
            self.place.list()?.into_keys().filter(|name| !keep.contains(name)).collect();
        // Manifests go first, so that one that is here is whole.
        doomed.sort_by_key(|name| !name.ends_with(MANIFEST));
        doomed.iter().try_for_each(|name| self.place.remove(name))?;
        self.quota.iter().try_for_each(|quota| quota.recount(&*self.place))
    }
}
