//! A snapshot of a directory, in steps, so that its job is held up only for a plain copy of what
//! has changed: list, set the new bytes aside, and store them once the job has gone on.

use crate::{
    At, Entry, Extent, Kind, Manifest, Result, Stamp, Store, if_present,
    manifest::CHUNK,
    snapshot::{movable, nanoseconds, open, walk},
    writer::{SMALL, Writer},
};
use decent_model::{CheckpointPolicy, Digest, Patterns};
use std::{
    collections::{HashMap, HashSet},
    fs::{self, File, Metadata},
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

/// A file that changed within this many seconds could change again with the same time stamp.
const SETTLING: i64 = 2;

/// Which files a job's checkpoints hold.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    include: Patterns,
    exclude: Patterns,
    append_only: Patterns,
}

impl Selection {
    /// A policy that has passed validation has no malformed glob.
    pub fn of(policy: &CheckpointPolicy) -> Self {
        let [include, exclude, append_only] =
            [&policy.include, &policy.exclude, &policy.append_only]
                .map(|globs| Patterns::new(globs).unwrap_or_default());
        Self { include, exclude, append_only }
    }

    pub fn is_everything(&self) -> bool {
        self.include.is_empty() && self.exclude.is_empty()
    }

    pub fn saves(&self, path: &Path) -> bool {
        (self.include.is_empty() || self.include.cover(path)) && !self.exclude.cover(path)
    }

    pub fn only_grows(&self, path: &Path) -> bool {
        self.append_only.cover(path)
    }
}

/// What the last snapshot of a directory knows of its large files.
#[derive(Clone, Default)]
pub struct Known(HashMap<PathBuf, (Vec<Part>, Option<Stamp>)>);

/// One chunk of a large file, and its length.
pub type Part = (Digest, u32);

/// Of a file that shares no chunk.
pub(crate) fn parts(manifest: &Manifest, entry: &Entry) -> Option<Vec<Part>> {
    let Kind::File { extents, .. } = &entry.kind else { return None };
    let part = |extent: &Extent| (manifest.chunks[extent.0 as usize], extent.2);
    (entry.size() >= SMALL).then(|| extents.iter().map(part).collect())
}

/// Whether a file that is said only to grow still begins with these parts, by the first and last.
pub(crate) fn begins_with(file: &File, parts: &[Part]) -> bool {
    let holds = |at: usize| {
        let (digest, length) = parts[at];
        let mut bytes = vec![0; (length as usize).min(CHUNK)];
        file.read_exact_at(&mut bytes, (at * CHUNK) as u64).is_ok() && Digest::of(&bytes) == digest
    };
    !parts.is_empty() && holds(0) && holds(parts.len() - 1)
}

impl Known {
    pub fn of(manifest: &Manifest) -> Self {
        let known = |entry: &Entry| Some((entry.path.clone(), (parts(manifest, entry)?, None)));
        Self(manifest.entries.iter().filter_map(known).collect())
    }
}

struct Item {
    entry: Entry,
    /// The parts that a file begins with, which need not be read.
    kept: Vec<Part>,
    /// The bytes after those.
    new: u64,
    stamp: Option<Stamp>,
}

impl Item {
    fn plain(path: PathBuf, kind: Kind) -> Self {
        Self { entry: Entry { path, kind }, kept: Vec::new(), new: 0, stamp: None }
    }

    /// `None` if the file has gone.
    fn open(&self, dir: &Path) -> Result<Option<io::Take<File>>> {
        let path = dir.join(&self.entry.path);
        let Some(mut file) = if_present(open(&path))? else { return Ok(None) };
        file.seek(SeekFrom::Start(self.kept.iter().map(|part| u64::from(part.1)).sum()))
            .at(&path)?;
        Ok(Some(file.take(self.new)))
    }
}

pub struct Capture {
    dir: PathBuf,
    items: Vec<Item>,
    /// All the new bytes, in order.
    aside: Option<File>,
}

impl Capture {
    /// Lists the directories, links and plain files below `dir` that are `wanted`. Links are never
    /// followed.
    pub fn list(
        dir: &Path,
        mut wanted: impl FnMut(&Path, &Metadata) -> Result<bool>,
    ) -> Result<Self> {
        // A directory that is not wanted is still listed if something in it is.
        let (mut items, mut unlisted) = (Vec::new(), Vec::<Item>::new());
        for found in walk(dir) {
            let (path, listed) = found?;
            let full = dir.join(&path);
            // On NFS only opening a file shows what other machines have written to it.
            let opened = listed.is_file().then(|| open(&full).ok()?.metadata().ok());
            let metadata = opened.flatten().unwrap_or(listed);
            let mode = metadata.mode() & 0o777;
            unlisted.retain(|parent| path.starts_with(&parent.entry.path));
            if if_present(wanted(&path, &metadata))? != Some(true) {
                unlisted.extend(metadata.is_dir().then(|| Item::plain(path, Kind::Dir { mode })));
                continue;
            }
            items.append(&mut unlisted);
            if metadata.is_dir() {
                items.push(Item::plain(path, Kind::Dir { mode }));
            } else if metadata.is_symlink() {
                let target = if_present(fs::read_link(&full).at(&full))?;
                let link = target.map(|target| Kind::Link(movable(target, &path, dir)));
                items.extend(link.map(|link| Item::plain(path, link)));
            } else {
                let modified = nanoseconds(metadata.mtime(), metadata.mtime_nsec());
                let stamp = (metadata.len() >= SMALL).then(|| Stamp::new(&path, &metadata));
                let file = Item::plain(path, Kind::File { mode, modified, extents: Vec::new() });
                items.push(Item { new: metadata.len(), stamp, ..file });
            }
        }
        Ok(Self { dir: dir.to_owned(), items, aside: None })
    }

    /// Leaves out what `store` already has: large files that nothing has touched, and the beginnings
    /// of those that only grow.
    pub fn spare(&mut self, known: &Known, store: &Store, selection: &Selection) -> Result<()> {
        if self.items.iter().all(|item| item.stamp.is_none()) {
            return Ok(());
        }
        let (held, settled): (HashSet<Digest>, _) = (store.held()?, self.settled_by());
        for item in self.items.iter_mut().filter(|item| item.stamp.is_some()) {
            let Ok(file) = open(&self.dir.join(&item.entry.path)) else { continue };
            if let Some((parts, stamp)) = known.0.get(&item.entry.path) {
                let sound = parts.iter().take_while(|part| held.contains(&part.0));
                item.kept = if *stamp == item.stamp {
                    sound.copied().collect()
                } else if selection.only_grows(&item.entry.path) {
                    let whole: Vec<_> =
                        sound.take_while(|part| part.1 as usize == CHUNK).copied().collect();
                    if begins_with(&file, &whole) { whole } else { Vec::new() }
                } else {
                    Vec::new()
                };
                item.new =
                    item.new.saturating_sub(item.kept.iter().map(|part| u64::from(part.1)).sum());
            }
            // A restart may take the file itself, so all that is saved of it must outlive this node.
            if item.new > 0 && selection.only_grows(&item.entry.path) {
                file.sync_data().at(&self.dir.join(&item.entry.path))?;
            }
            // A write through a mapping changes the stamp only if its page is clean.
            let trusted = item.stamp.as_ref().is_some_and(|stamp| Some(stamp.changed) < settled);
            item.stamp.take_if(|_| !trusted || item.new > 0 && file.sync_data().is_err());
        }
        Ok(())
    }

    /// By the file system's own clock. `None` where stamps are not to be trusted: in memory, a write
    /// through a mapping changes none.
    fn settled_by(&self) -> Option<i64> {
        let probe = tempfile::tempfile_in(self.dir.parent()?).ok()?.metadata().ok()?;
        let comparable =
            probe.dev() == self.dir.metadata().ok()?.dev() && !crate::disk::is_memory(&self.dir);
        comparable.then(|| nanoseconds(probe.ctime() - SETTLING, probe.ctime_nsec()))
    }

    /// The bytes that must be read.
    pub fn bytes(&self) -> u64 {
        self.items.iter().map(|item| item.new).sum()
    }

    /// Copies those bytes into a nameless file in `space`. The directory may then change.
    pub fn set_aside(&mut self, space: &Path) -> Result<()> {
        let mut aside = tempfile::tempfile_in(space).at(space)?;
        let mut gone = HashSet::new();
        for item in self.items.iter_mut().filter(|item| item.new > 0) {
            match item.open(&self.dir)? {
                Some(mut data) => {
                    item.new = io::copy(&mut data, &mut aside).at(&item.entry.path)?
                }
                None => drop(gone.insert(item.entry.path.clone())),
            }
        }
        self.items.retain(|item| !gone.contains(&item.entry.path));
        aside.rewind().at(space)?;
        self.aside = Some(aside);
        Ok(())
    }

    /// Stores every chunk, but not the manifest.
    pub fn store(self, store: &Store) -> Result<(Manifest, Known)> {
        let (mut writer, mut stamps) = (Writer::new(store), HashMap::new());
        for mut item in self.items {
            let Kind::File { mode, modified, .. } = item.entry.kind else {
                writer.manifest.entries.push(item.entry);
                continue;
            };
            let mut original = None;
            let data: &mut dyn Read = match &mut self.aside.as_ref() {
                Some(aside) => &mut { *aside },
                None if item.new == 0 => &mut io::empty(),
                None => match item.open(&self.dir)? {
                    Some(data) => original.insert(data),
                    None => continue,
                },
            };
            let kept = item
                .kept
                .iter()
                .map(|&(chunk, length)| Extent(writer.reuse(chunk), 0, length))
                .collect();
            stamps.extend(item.stamp.take().map(|stamp| (item.entry.path.clone(), stamp)));
            writer.file((item.entry.path, mode, modified), kept, data, item.new)?;
        }
        let manifest = writer.finish()?;
        let mut known = Known::of(&manifest);
        known.0.iter_mut().for_each(|(path, (_, stamp))| *stamp = stamps.remove(path));
        Ok((manifest, known))
    }
}
