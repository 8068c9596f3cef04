//! A directory of compressed chunks and manifests, each named by the hash of its contents.

use crate::{
    At, Error, Manifest, Result,
    disk::{self, Outlives},
    if_present,
    manifest::CHUNK,
};
use decent_model::Digest;
use std::{
    collections::BTreeSet,
    fs,
    io::Read,
    path::{Path, PathBuf},
};

/// The largest chunk or manifest, compressed.
pub const MAX_OBJECT: usize = 32 << 20;

/// One job's stored data. Jobs share nothing, so knowing a hash opens no other job's files.
#[derive(Clone, Debug)]
pub struct Store {
    dir: PathBuf,
}

pub(crate) fn unpack(digest: Digest, stored: &[u8], most: usize) -> Result<Vec<u8>> {
    let mut raw = Vec::new();
    let read = zstd::Decoder::with_buffer(stored)
        .and_then(|data| data.take(most as u64).read_to_end(&mut raw));
    if read.is_ok() && Digest::of(&raw) == digest { Ok(raw) } else { Err(Error::Damaged(digest)) }
}

impl Store {
    /// The directory is created by the first write.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into() }
    }

    fn chunk_path(&self, digest: Digest) -> PathBuf {
        self.dir.join(digest.to_string())
    }

    fn manifest_path(&self, digest: Digest) -> PathBuf {
        self.dir.join(format!("{digest}.manifest"))
    }

    fn write(&self, path: &Path, stored: &[u8], outlives: Outlives) -> Result<()> {
        disk::private_dir(&self.dir)?;
        disk::write(path, stored, outlives)
    }

    /// A chunk as it is stored and sent.
    pub fn stored_chunk(&self, digest: Digest) -> Result<Vec<u8>> {
        let path = self.chunk_path(digest);
        fs::read(&path).at(&path)
    }

    pub fn stored_manifest(&self, digest: Digest) -> Result<Vec<u8>> {
        let path = self.manifest_path(digest);
        fs::read(&path).at(&path)
    }

    pub fn manifest(&self, digest: Digest) -> Result<Manifest> {
        Manifest::decode(digest, &self.stored_manifest(digest)?)
    }

    /// Takes a chunk from elsewhere, if it matches its hash.
    pub fn admit_chunk(&self, digest: Digest, stored: &[u8]) -> Result<()> {
        unpack(digest, stored, CHUNK)?;
        self.write(&self.chunk_path(digest), stored, Outlives::PowerCutLater)
    }

    /// Takes a manifest from elsewhere if all of its chunks are here, and otherwise lists those
    /// that are not.
    pub fn admit_manifest(&self, digest: Digest, stored: &[u8]) -> Result<Vec<Digest>> {
        let chunks = Manifest::decode(digest, stored)?.chunks();
        let missing: Vec<Digest> =
            chunks.into_iter().filter(|chunk| !self.chunk_path(*chunk).exists()).collect();
        if missing.is_empty() {
            self.seal(digest, stored)?;
        }
        Ok(missing)
    }

    fn seal(&self, digest: Digest, stored: &[u8]) -> Result<()> {
        self.write(&self.manifest_path(digest), stored, Outlives::PowerCut)
    }

    pub(crate) fn add_chunk(&self, raw: &[u8]) -> Result<Digest> {
        let digest = Digest::of(raw);
        let path = self.chunk_path(digest);
        if !path.exists() {
            self.write(&path, &zstd::bulk::compress(raw, 1).at(&path)?, Outlives::PowerCutLater)?;
        }
        Ok(digest)
    }

    pub(crate) fn add_manifest(&self, manifest: &Manifest) -> Result<Digest> {
        let json =
            serde_json::to_vec(manifest).map_err(|error| Error::BadManifest(error.to_string()))?;
        let stored = zstd::bulk::compress(&json, 1).at(&self.dir)?;
        if json.len() > crate::manifest::MAX_MANIFEST || stored.len() > MAX_OBJECT {
            return Err(Error::BadManifest(format!(
                "{} files are too many",
                manifest.entries.len()
            )));
        }
        let digest = Digest::of(&json);
        self.seal(digest, &stored)?;
        Ok(digest)
    }

    /// Copies a snapshot from another store on this machine.
    pub fn copy_from(&self, other: &Store, digest: Digest) -> Result<()> {
        let stored = other.stored_manifest(digest)?;
        for chunk in self.admit_manifest(digest, &stored)? {
            self.admit_chunk(chunk, &other.stored_chunk(chunk)?)?;
        }
        self.seal(digest, &stored)
    }

    /// Removes all but these snapshots and chunks. No other snapshot may be added meanwhile.
    pub fn retain(&self, manifests: &[Digest], chunks: &[Digest]) -> Result<()> {
        let mut keep: BTreeSet<PathBuf> =
            chunks.iter().map(|chunk| self.chunk_path(*chunk)).collect();
        for &digest in manifests {
            if let Some(manifest) = if_present(self.manifest(digest))? {
                keep.insert(self.manifest_path(digest));
                keep.extend(manifest.chunks.iter().map(|chunk| self.chunk_path(*chunk)));
            }
        }
        let mut files = disk::list(&self.dir)?;
        // Manifests go first, so that one that is here is whole.
        files.sort_by_key(|(name, _)| !name.ends_with(".manifest"));
        files
            .iter()
            .filter(|(_, path)| !keep.contains(path))
            .try_for_each(|(_, path)| disk::remove_file(path))
    }
}
