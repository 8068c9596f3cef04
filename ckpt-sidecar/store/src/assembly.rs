//! One snapshot put together from parts of others, with no byte unpacked.

use crate::{Entry, Error, Extent, Kind, Manifest, Part, Result, Store};
use decent_model::{Digest, Snapshot};
use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

pub struct Assembly<'a> {
    store: &'a Store,
    manifest: Manifest,
    places: HashMap<Digest, u32>,
    is_dir: HashMap<PathBuf, bool>,
}

impl<'a> Assembly<'a> {
    pub fn new(store: &'a Store) -> Self {
        let is_dir = [(PathBuf::new(), true)].into();
        Self { store, manifest: Manifest::new(), places: HashMap::new(), is_dir }
    }

    /// Adds what a snapshot has at or below `part` and is `wanted`, moved to `to`. False if it has no
    /// such part. An empty path is the top.
    pub fn graft(
        &mut self,
        to: &Path,
        (source, manifest): (&Store, &Manifest),
        part: &Path,
        wanted: impl Fn(&Path) -> bool,
    ) -> Result<bool> {
        let mut found = part == Path::new("");
        for Entry { path, kind } in &manifest.entries {
            let Ok(below) = path.strip_prefix(part) else { continue };
            found = true;
            if wanted(below) {
                self.add(
                    to.join(below).components().collect(),
                    kind.clone(),
                    source,
                    &manifest.chunks,
                )?;
            }
        }
        Ok(found)
    }

    pub fn file(&mut self, path: &Path, source: &Store, parts: &[Part]) -> Result<()> {
        let chunks: Vec<Digest> = parts.iter().map(|part| part.0).collect();
        let extents = parts.iter().zip(0..).map(|(part, at)| Extent(at, 0, part.1)).collect();
        self.add(path.into(), Kind::File { mode: 0o644, modified: 0, extents }, source, &chunks)
    }

    pub fn dir(&mut self, path: &Path) -> Result<()> {
        self.add(path.into(), Kind::Dir { mode: 0o755 }, self.store, &[])
    }

    fn add(
        &mut self,
        path: PathBuf,
        mut kind: Kind,
        source: &Store,
        chunks: &[Digest],
    ) -> Result<()> {
        let is_dir = matches!(kind, Kind::Dir { .. });
        match self.is_dir.get(&path) {
            Some(true) if is_dir => return Ok(()),
            Some(_) => {
                return Err(Error::Clash(if path == Path::new("") { ".".into() } else { path }));
            }
            None => path.parent().into_iter().try_for_each(|parent| self.dir(parent))?,
        }
        if let Kind::File { extents, .. } = &mut kind {
            for Extent(place, ..) in extents {
                let chunk = chunks[*place as usize];
                *place = *self.places.entry(chunk).or_insert(self.manifest.chunks.len() as u32);
                if *place as usize == self.manifest.chunks.len() {
                    self.store.take_chunk(source, chunk)?;
                    self.manifest.chunks.push(chunk);
                }
            }
        }
        self.is_dir.insert(path.clone(), is_dir);
        self.manifest.entries.push(Entry { path, kind });
        Ok(())
    }

    pub fn finish(self) -> Result<Snapshot> {
        // Paths may have come from anywhere.
        self.manifest.check().map_err(Error::BadManifest)?;
        self.store.seal_snapshot(&self.manifest)
    }
}
