//! Taking a snapshot of a directory.

use crate::{
    At, Entry, Error, Extent, Kind, Manifest, Result, Store, if_present,
    manifest::{CHUNK, any_path},
};
use decent_model::{Digest, Snapshot};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    fs::{self, File, Metadata},
    io::Read,
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

/// Files below this size share chunks, so that many small files do not cost a write each.
pub(crate) const SMALL: u64 = 256 << 10;

impl Store {
    /// Saves the directories, links and plain files below `dir` that are `wanted`. Links are saved
    /// as links, and never followed.
    pub fn snapshot(
        &self,
        dir: &Path,
        mut wanted: impl FnMut(&Path, &Metadata) -> Result<bool>,
    ) -> Result<Snapshot> {
        let mut writer = Writer::new(self);
        // A directory that is not wanted is still listed if something in it is.
        let mut unlisted: Vec<Entry> = Vec::new();
        for found in walk(dir) {
            let (path, listed) = found?;
            let full = dir.join(&path);
            // On NFS only opening a file shows what other machines have written to it.
            let opened = listed.is_file().then(|| open(&full));
            let metadata =
                opened.iter().flatten().find_map(|file| file.metadata().ok()).unwrap_or(listed);
            let mode = metadata.mode() & 0o777;
            unlisted.retain(|parent| path.starts_with(&parent.path));
            if if_present(wanted(&path, &metadata))? != Some(true) {
                unlisted
                    .extend(metadata.is_dir().then_some(Entry { path, kind: Kind::Dir { mode } }));
                continue;
            }
            writer.manifest.entries.append(&mut unlisted);
            if metadata.is_dir() {
                writer.manifest.entries.push(Entry { path, kind: Kind::Dir { mode } });
            } else if metadata.is_symlink() {
                let target = if_present(fs::read_link(&full).at(&full))?
                    .map(|target| movable(target, &path, dir));
                writer
                    .manifest
                    .entries
                    .extend(target.map(|target| Entry { path, kind: Kind::Link(target) }));
            } else if let Some(file) = if_present(opened.transpose())?.flatten() {
                let modified = nanoseconds(metadata.mtime(), metadata.mtime_nsec());
                writer.file(path, (mode, modified), file, metadata.len())?;
            }
        }
        writer.finish()
    }

    /// Saves files given as paths and contents. The same files always give the same snapshot.
    pub fn snapshot_of(&self, files: &BTreeMap<PathBuf, Vec<u8>>) -> Result<Snapshot> {
        let mut writer = Writer::new(self);
        let mut previous = Path::new("");
        for (path, contents) in files {
            let new_parents =
                path.ancestors().skip(1).take_while(|parent| !previous.starts_with(parent));
            for parent in new_parents.collect::<Vec<_>>().into_iter().rev() {
                writer
                    .manifest
                    .entries
                    .push(Entry { path: parent.into(), kind: Kind::Dir { mode: 0o755 } });
            }
            // A ConfigMap has no modes, and a helper script is no use if it cannot be run.
            let mode = if contents.starts_with(b"#!") { 0o755 } else { 0o644 };
            writer.file(path.clone(), (mode, 0), &contents[..], contents.len() as u64)?;
            previous = path;
        }
        writer.finish()
    }
}

pub(crate) fn open(path: &Path) -> Result<File> {
    let flags = rustix::fs::OFlags::NOFOLLOW | rustix::fs::OFlags::NONBLOCK;
    File::options().read(true).custom_flags(flags.bits() as i32).open(path).at(path)
}

/// A link to something in the directory must lead to it wherever the directory is restored.
fn movable(target: PathBuf, link: &Path, dir: &Path) -> PathBuf {
    let Ok(inside) = target.strip_prefix(dir) else { return target };
    let up = link.components().skip(1).map(|_| Path::new(".."));
    Some(up.chain([inside]).collect::<PathBuf>())
        .filter(|path| path != Path::new(""))
        .unwrap_or(".".into())
}

fn nanoseconds(seconds: i64, nanoseconds: i64) -> i64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(nanoseconds)
}

/// Everything that a snapshot could hold, in order, by its path below `dir`. What a running job
/// removes meanwhile is passed over.
pub(crate) fn walk(dir: &Path) -> impl Iterator<Item = Result<(PathBuf, Metadata)>> {
    let ours = |entry: &walkdir::DirEntry| {
        entry.depth() == 1 && entry.file_name() == crate::restore::ASIDE
    };
    let entries = walkdir::WalkDir::new(dir).min_depth(1).sort_by_file_name().into_iter();
    entries.filter_entry(move |entry| !ours(entry)).filter_map(move |entry| {
        match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
            Ok((metadata, entry)) => {
                let plain = metadata.is_dir() || metadata.is_file() || metadata.is_symlink();
                plain.then_some(Ok((entry.path().strip_prefix(dir).ok()?.to_owned(), metadata)))
            }
            Err(error) => {
                let (depth, path) = (error.depth(), error.path().unwrap_or(dir).to_owned());
                let error = Error::Io { path, cause: error.into_io_error()? };
                (depth == 0 || !error.is_not_found()).then_some(Err(error))
            }
        }
    })
}

/// Enough about a file to tell later that nothing has touched it.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    #[serde(with = "any_path")]
    path: PathBuf,
    size: u64,
    changed: i64,
}

impl Stamp {
    pub fn new(path: &Path, metadata: &Metadata) -> Self {
        let (size, changed) = if metadata.is_dir() {
            (0, 0)
        } else {
            (metadata.len(), nanoseconds(metadata.ctime(), metadata.ctime_nsec()))
        };
        Self { path: path.to_owned(), size, changed }
    }
}

pub fn stamps(dir: &Path) -> Result<Vec<Stamp>> {
    walk(dir).map(|found| found.map(|(path, metadata)| Stamp::new(&path, &metadata))).collect()
}

struct Writer<'a> {
    store: &'a Store,
    manifest: Manifest,
    /// Small files that wait to be written, and the place that their chunk holds in the manifest.
    pack: Option<(usize, Vec<u8>)>,
    buffer: Vec<u8>,
}

impl<'a> Writer<'a> {
    fn new(store: &'a Store) -> Self {
        Self { store, manifest: Manifest::new(), pack: None, buffer: Vec::new() }
    }

    fn file(
        &mut self,
        path: PathBuf,
        (mode, modified): (u32, i64),
        data: impl Read,
        size: u64,
    ) -> Result<()> {
        let mut data = data.take(size);
        let mut extents = Vec::new();
        if size >= SMALL {
            loop {
                self.buffer.clear();
                let length =
                    (&mut data).take(CHUNK as u64).read_to_end(&mut self.buffer).at(&path)?;
                if length == 0 {
                    break;
                }
                extents.push(Extent(self.manifest.chunks.len() as u32, 0, length as u32));
                self.manifest.chunks.push(self.store.add_chunk(&self.buffer)?);
            }
        } else if size > 0 {
            let chunks = &mut self.manifest.chunks;
            let (index, pack) = self.pack.get_or_insert_with(|| {
                chunks.push(Digest::of(&[]));
                (chunks.len() - 1, Vec::new())
            });
            let start = pack.len();
            extents.push(Extent(
                *index as u32,
                start as u32,
                data.read_to_end(pack).at(&path)? as u32,
            ));
            // Some packs end at a name, not at a size, so a new file disturbs only its own pack.
            if pack.len() > CHUNK - SMALL as usize
                || Digest::of(path.as_os_str().as_bytes()).bytes()[0] == 0
            {
                self.flush()?;
            }
        }
        self.manifest.entries.push(Entry { path, kind: Kind::File { mode, modified, extents } });
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if let Some((index, pack)) = self.pack.take() {
            self.manifest.chunks[index] = self.store.add_chunk(&pack)?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Snapshot> {
        self.flush()?;
        Ok(self.manifest.summary(self.store.add_manifest(&self.manifest)?))
    }
}
