//! Writing a snapshot's files into a directory, checking every hash on the way.

use crate::{
    At, Entry, Error, Extent, Kind, Manifest, Result, disk, if_present, manifest::CHUNK, objects,
    snapshot,
};
use decent_model::Digest;
use std::{
    collections::HashSet,
    fs::{self, Permissions},
    io::Read,
    os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt},
    path::Path,
    time::{Duration, UNIX_EPOCH},
};

/// Where files that were in the way are kept, in a directory that belongs to the user.
pub(crate) const ASIDE: &str = ".decent-aside";

/// What to do with something that is where a snapshot's file should go, and differs from it.
#[derive(Clone, Copy)]
pub enum Clash<'a> {
    /// Replace a file or link. A directory is an error.
    Replace,
    /// Move it below `.decent-aside/NAME`.
    SetAside(&'a str),
}

pub struct Restorer<'a, F> {
    manifest: &'a Manifest,
    /// Gives a chunk as it is stored.
    fetch: F,
    /// The last chunk of a large file, and the last pack of small ones.
    recent: [Option<(Digest, Vec<u8>)>; 2],
}

impl<'a, F: FnMut(Digest) -> Result<Vec<u8>>> Restorer<'a, F> {
    pub fn new(manifest: &'a Manifest, fetch: F) -> Self {
        Self { manifest, fetch, recent: Default::default() }
    }

    fn bytes(&mut self, Extent(index, start, length): Extent) -> Result<&[u8]> {
        let digest = self.manifest.chunks[index as usize];
        let recent = &mut self.recent[usize::from(u64::from(length) < snapshot::SMALL)];
        if recent.as_ref().is_none_or(|(held, _)| *held != digest) {
            *recent = Some((digest, objects::unpack(digest, &(self.fetch)(digest)?, CHUNK)?));
        }
        let range = start as usize..start as usize + length as usize;
        recent.as_ref().and_then(|(_, chunk)| chunk.get(range)).ok_or(Error::Damaged(digest))
    }

    /// Whether `dir` already holds this entry, byte for byte.
    pub fn matches(&mut self, entry: &Entry, dir: &Path) -> Result<bool> {
        let path = dir.join(&entry.path);
        let Some(found) = if_present(fs::symlink_metadata(&path).at(&path))? else {
            return Ok(false);
        };
        match &entry.kind {
            Kind::Dir { .. } => Ok(found.is_dir()),
            Kind::Link(target) => Ok(fs::read_link(&path).is_ok_and(|found| found == *target)),
            Kind::File { .. } if !found.is_file() || found.len() != entry.size() => Ok(false),
            Kind::File { extents, .. } => {
                let mut file = snapshot::open(&path)?;
                for &extent in extents {
                    let expected = self.bytes(extent)?;
                    let mut actual = vec![0; expected.len()];
                    if file.read_exact(&mut actual).is_err() || actual != expected {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
        }
    }

    /// Writes every entry. Links in `dir` are never followed.
    pub fn restore(&mut self, dir: &Path, clash: Clash) -> Result<()> {
        for entry in self.manifest.entries() {
            if self.matches(entry, dir)? {
                continue;
            }
            let path = dir.join(&entry.path);
            match (clash, &entry.kind) {
                (Clash::SetAside(name), _) => set_aside(dir, &entry.path, name)?,
                (Clash::Replace, Kind::File { .. }) => {}
                (Clash::Replace, _) => disk::remove_file(&path)?,
            }
            match &entry.kind {
                Kind::Dir { mode } => {
                    fs::DirBuilder::new().mode(mode & 0o777 | 0o700).create(&path).at(&path)?
                }
                Kind::Link(target) => std::os::unix::fs::symlink(target, &path).at(&path)?,
                Kind::File { mode, modified, extents } => {
                    self.file(&path, *mode, *modified, extents)?
                }
            }
        }
        Ok(())
    }

    fn file(&mut self, path: &Path, mode: u32, modified: i64, extents: &[Extent]) -> Result<()> {
        let temporary = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path)).at(path)?;
        let (file, mut offset) = (temporary.as_file(), 0);
        for &extent in extents {
            let bytes = self.bytes(extent)?;
            // A chunk of zeros is left as a hole, so that a sparse file stays one.
            if bytes.iter().any(|&byte| byte != 0) {
                file.write_all_at(bytes, offset).at(path)?;
            }
            offset += bytes.len() as u64;
        }
        file.set_len(offset).at(path)?;
        file.set_permissions(Permissions::from_mode(mode & 0o777)).at(path)?;
        if modified > 0 {
            file.set_modified(UNIX_EPOCH + Duration::from_nanos(modified.unsigned_abs()))
                .at(path)?;
        }
        temporary.persist(path).map(drop).map_err(|failed| failed.error).at(path)
    }

    /// Makes `dir` hold exactly the snapshot, setting aside whatever is new or different.
    pub fn roll_back(&mut self, dir: &Path, name: &str) -> Result<()> {
        let listed: HashSet<&Path> =
            self.manifest.entries().iter().map(|entry| entry.path.as_path()).collect();
        for (path, _) in snapshot::walk(dir).collect::<Result<Vec<_>>>()? {
            if !listed.contains(path.as_path()) {
                set_aside(dir, &path, name)?;
            }
        }
        self.restore(dir, Clash::SetAside(name))
    }
}

fn set_aside(dir: &Path, path: &Path, name: &str) -> Result<()> {
    let (from, to) = (dir.join(path), dir.join(ASIDE).join(name).join(path));
    if if_present(fs::symlink_metadata(&from).at(&from))?.is_some() {
        disk::private_dir(to.parent().unwrap_or(dir))?;
        fs::rename(&from, &to).at(&from)?;
    }
    Ok(())
}
