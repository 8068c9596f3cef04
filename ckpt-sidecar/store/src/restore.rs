//! Writing a snapshot's files into a directory, checking every hash on the way.

use crate::{
    At, Entry, Error, Extent, Kind, Manifest, Result, Selection, capture, chunk, disk, if_present,
    manifest::CHUNK, snapshot, writer,
};
use decent_model::Digest;
use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, File, Permissions},
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt},
    path::Path,
    sync::Mutex,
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
    /// Entries that are not to be written.
    passed: HashSet<&'a Path>,
}

impl<'a, F: Fn(Digest) -> Result<Vec<u8>> + Sync> Restorer<'a, F> {
    pub fn new(manifest: &'a Manifest, fetch: F) -> Self {
        Self { manifest, fetch, recent: Default::default(), passed: HashSet::new() }
    }

    /// Restores only the files and links that are `wanted`, and all directories.
    pub fn only(&mut self, wanted: impl Fn(&Path) -> bool) {
        let files =
            self.manifest.entries().iter().filter(|entry| !matches!(entry.kind, Kind::Dir { .. }));
        self.passed.extend(files.map(|entry| entry.path.as_path()).filter(|path| !wanted(path)));
    }

    /// Hands a file's bytes to `take`, in order.
    pub fn read(&mut self, entry: &Entry, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let Kind::File { extents, .. } = &entry.kind else { return Ok(()) };
        extents.iter().try_for_each(|&extent| take(self.bytes(extent)?))
    }

    /// Takes the files that only grow from the directory `from` of an earlier attempt, and cuts them
    /// back, so that they need not be restored. If nothing can still be writing there they are
    /// linked, and otherwise cloned, which some file systems do without copying.
    pub fn take_over(
        &mut self,
        (from, is_quiet): (&Path, bool),
        dir: &Path,
        selection: &Selection,
        name: &str,
    ) {
        let manifest = self.manifest;
        for entry in manifest.entries().iter().filter(|entry| selection.only_grows(&entry.path)) {
            let (old, new, size) = (from.join(&entry.path), dir.join(&entry.path), entry.size());
            let take = || -> Option<()> {
                let (mut file, parts) =
                    (snapshot::open(&old).ok()?, capture::parts(manifest, entry)?);
                let inside =
                    old.canonicalize().ok()? == from.canonicalize().ok()?.join(&entry.path);
                (inside && capture::begins_with(&file, &parts)).then_some(())?;
                fs::create_dir_all(new.parent()?).ok()?;
                if from == dir {
                    // Nothing in a user's own directory is thrown away.
                    let aside =
                        dir.join(ASIDE).join(name).join(&entry.path).with_added_extension("tail");
                    if file.metadata().ok()?.len() > size {
                        disk::private_dir(aside.parent()?).ok()?;
                        file.seek(SeekFrom::Start(size)).ok()?;
                        io::copy(&mut file, &mut File::create(aside).ok()?).ok()?;
                    }
                } else if is_quiet {
                    // Should this attempt not start, the outputs are still taken from the old one.
                    fs::hard_link(&old, &new).ok()?;
                } else {
                    fs::copy(&old, &new).ok()?;
                }
                File::options().write(true).open(&new).and_then(|file| file.set_len(size)).ok()
            };
            // Any other file is restored from its chunks.
            self.passed.extend(take().map(|()| entry.path.as_path()));
        }
    }

    fn bytes(&mut self, Extent(index, start, length): Extent) -> Result<&[u8]> {
        let digest = self.manifest.chunks[index as usize];
        let recent = &mut self.recent[usize::from(u64::from(length) < writer::SMALL)];
        if recent.as_ref().is_none_or(|(held, _)| *held != digest) {
            *recent = Some((digest, chunk::unpack(digest, &(self.fetch)(digest)?, CHUNK)?));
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
            if self.passed.contains(entry.path.as_path()) || self.matches(entry, dir)? {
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
        let file = temporary.as_file();
        // A chunk of zeros is left as a hole, so that a sparse file stays one.
        let write = |bytes: &[u8], offset| match bytes.iter().any(|&byte| byte != 0) {
            true => file.write_all_at(bytes, offset).at(path),
            false => Ok(()),
        };
        file.set_len(extents.iter().map(|extent| u64::from(extent.2)).sum()).at(path)?;
        match extents {
            [] => {}
            &[only] => write(self.bytes(only)?, 0)?,
            _ => self.scatter(extents, &write)?,
        }
        file.set_permissions(Permissions::from_mode(mode & 0o777)).at(path)?;
        if modified > 0 {
            file.set_modified(UNIX_EPOCH + Duration::from_nanos(modified.unsigned_abs()))
                .at(path)?;
        }
        temporary.persist(path).map(drop).map_err(|failed| failed.error).at(path)
    }

    /// Unpacks each chunk of a file once, on a few threads, and writes its extents where they go.
    fn scatter(
        &self,
        extents: &[Extent],
        write: &(impl Fn(&[u8], u64) -> Result<()> + Sync),
    ) -> Result<()> {
        let (mut by_chunk, mut offset) = (BTreeMap::<u32, Vec<_>>::new(), 0);
        for &Extent(chunk, start, length) in extents {
            by_chunk
                .entry(chunk)
                .or_default()
                .push((start as usize..start as usize + length as usize, offset));
            offset += u64::from(length);
        }
        let queue = Mutex::new(by_chunk.into_iter());
        let work = || {
            let mut unpacker = chunk::Unpacker::default();
            while let Some((chunk, pieces)) = queue.lock().ok().and_then(|mut queue| queue.next()) {
                let digest = self.manifest.chunks[chunk as usize];
                let raw = unpacker.unpack(digest, &(self.fetch)(digest)?, CHUNK)?;
                for (range, offset) in pieces {
                    write(raw.get(range).ok_or(Error::Damaged(digest))?, offset)?;
                }
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let helpers: Vec<_> = (0..writer::threads()).map(|_| scope.spawn(work)).collect();
            helpers.into_iter().try_for_each(|helper| {
                helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })
    }

    /// Makes what `dir` holds of the selection be exactly the snapshot, setting aside whatever is new
    /// or different.
    pub fn roll_back(&mut self, dir: &Path, selection: &Selection, name: &str) -> Result<()> {
        let listed: HashSet<&Path> =
            self.manifest.entries().iter().map(|entry| entry.path.as_path()).collect();
        for (path, _) in snapshot::walk(dir).collect::<Result<Vec<_>>>()? {
            if !listed.contains(path.as_path()) && selection.saves(&path) {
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
