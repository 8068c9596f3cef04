//! Walking a directory, and saving files in one go.

use crate::{
    At, Capture, Entry, Error, Kind, Manifest, Result, Store, manifest::any_path, writer::Writer,
};
use decent_model::Snapshot;
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    fs::{File, Metadata},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

/// The top entry of a snapshot of one file or folder.
pub const ITEM: &str = "item";

impl Store {
    /// Saves what [`Capture::list`] finds, in one go.
    pub fn snapshot(
        &self,
        dir: &Path,
        wanted: impl FnMut(&Path, &Metadata) -> Result<bool>,
    ) -> Result<Snapshot> {
        self.seal_snapshot(&Capture::list(dir, wanted)?.store(self)?.0)
    }

    pub fn seal_snapshot(&self, manifest: &Manifest) -> Result<Snapshot> {
        Ok(manifest.summary(self.add_manifest(manifest)?))
    }

    /// Saves one file or folder as [`ITEM`]. Times and owners' modes are left out, so that every copy
    /// of it gives the same snapshot.
    pub fn snapshot_item(&self, path: &Path) -> Result<Snapshot> {
        let (top, mut writer) = (path.canonicalize().at(path)?, Writer::new(self));
        let below = top.is_dir().then(|| walk(&top)).into_iter().flatten();
        for found in
            [top.metadata().at(path).map(|it| (PathBuf::new(), it))].into_iter().chain(below)
        {
            let (inner, metadata) = found?;
            let [full, path] = [&*top, Path::new(ITEM)]
                .map(|dir| PathBuf::from_iter(dir.join(&inner).components()));
            let kind = if metadata.is_dir() {
                Kind::Dir { mode: 0o755 }
            } else if metadata.is_symlink() {
                // By where it really leads, so that no chain of links can leave the folder elsewhere.
                let target = full.canonicalize().at(&full)?;
                Kind::Link(
                    Some(movable(target, &inner, &top))
                        .filter(|it| it.is_relative())
                        .ok_or(Error::Escapes(full))?,
                )
            } else {
                let mode = if metadata.mode() & 0o100 == 0 { 0o644 } else { 0o755 };
                writer.file((path, mode, 0), Vec::new(), open(&full)?, metadata.len())?;
                continue;
            };
            writer.manifest.entries.push(Entry { path, kind });
        }
        self.seal_snapshot(&writer.finish()?)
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
            writer.file(
                (path.clone(), mode, 0),
                Vec::new(),
                &contents[..],
                contents.len() as u64,
            )?;
            previous = path;
        }
        self.seal_snapshot(&writer.finish()?)
    }
}

pub(crate) fn open(path: &Path) -> Result<File> {
    let flags = rustix::fs::OFlags::NOFOLLOW | rustix::fs::OFlags::NONBLOCK;
    File::options().read(true).custom_flags(flags.bits() as i32).open(path).at(path)
}

/// A link to something in the directory must lead to it wherever the directory is restored.
pub(crate) fn movable(target: PathBuf, link: &Path, dir: &Path) -> PathBuf {
    let real = || target.strip_prefix(dir.canonicalize().ok()?).ok();
    let Some(inside) = target.strip_prefix(dir).ok().or_else(real) else { return target };
    let up = link.components().skip(1).map(|_| Path::new(".."));
    Some(up.chain([inside]).collect::<PathBuf>())
        .filter(|path| path != Path::new(""))
        .unwrap_or(".".into())
}

pub(crate) fn nanoseconds(seconds: i64, nanoseconds: i64) -> i64 {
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
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    #[serde(with = "any_path")]
    path: PathBuf,
    size: u64,
    pub(crate) changed: i64,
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
