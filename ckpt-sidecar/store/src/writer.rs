//! Cutting files into chunks, which a few threads hash, compress and store. Memory is bounded by
//! the number of those threads.

use crate::{At, Entry, Extent, Kind, Manifest, Result, Store, manifest::CHUNK};
use decent_model::Digest;
use std::{
    collections::{HashMap, VecDeque},
    io::Read,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    thread::{self, JoinHandle},
};

/// Files below this size share chunks, so that many small files do not cost a write each.
pub(crate) const SMALL: u64 = 256 << 10;

pub(crate) fn threads() -> usize {
    thread::available_parallelism().map_or(1, usize::from).min(4)
}

pub(crate) struct Writer<'a> {
    store: &'a Store,
    pub manifest: Manifest,
    /// Pieces that wait to be written, and the place that their chunk holds in the manifest.
    pack: Option<(u32, Vec<u8>)>,
    storing: VecDeque<(u32, JoinHandle<Result<Digest>>)>,
    reused: HashMap<Digest, u32>,
    threads: usize,
}

impl<'a> Writer<'a> {
    pub fn new(store: &'a Store) -> Self {
        let (pack, storing, reused) = Default::default();
        Self { store, manifest: Manifest::new(), pack, storing, reused, threads: threads() }
    }

    fn reserve(chunks: &mut Vec<Digest>) -> u32 {
        chunks.push(Digest::of(&[]));
        chunks.len() as u32 - 1
    }

    /// The place in the manifest of a chunk that the store already has.
    pub fn reuse(&mut self, chunk: Digest) -> u32 {
        let chunks = &mut self.manifest.chunks;
        *self.reused.entry(chunk).or_insert_with(|| {
            chunks.push(chunk);
            chunks.len() as u32 - 1
        })
    }

    fn send(&mut self, index: u32, raw: Vec<u8>) -> Result<()> {
        self.await_all_but(self.threads - 1)?;
        let store = self.store.clone();
        self.storing.push_back((index, thread::spawn(move || store.add_chunk(&raw))));
        Ok(())
    }

    fn await_all_but(&mut self, busy: usize) -> Result<()> {
        while self.storing.len() > busy
            && let Some((index, thread)) = self.storing.pop_front()
        {
            let stored = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            self.manifest.chunks[index as usize] = stored?;
        }
        Ok(())
    }

    /// Puts a piece into a chunk that it shares.
    pub fn piece(&mut self, bytes: &[u8]) -> Result<Extent> {
        if self.pack.as_ref().is_some_and(|(_, pack)| pack.len() + bytes.len() > CHUNK) {
            self.flush()?;
        }
        let chunks = &mut self.manifest.chunks;
        let (index, pack) = self.pack.get_or_insert_with(|| (Self::reserve(chunks), Vec::new()));
        let extent = Extent(*index, pack.len() as u32, bytes.len() as u32);
        pack.extend_from_slice(bytes);
        Ok(extent)
    }

    /// Stores all of `data`, which is about `size` bytes, after the extents that a file already has.
    pub fn file(
        &mut self,
        (path, mode, modified): (PathBuf, u32, i64),
        mut extents: Vec<Extent>,
        data: impl Read,
        size: u64,
    ) -> Result<()> {
        let (mut data, whole) = (data.take(size), size >= SMALL || !extents.is_empty());
        while data.limit() > 0 {
            let mut raw = Vec::with_capacity(data.limit().min(CHUNK as u64) as usize);
            match (&mut data).take(CHUNK as u64).read_to_end(&mut raw).at(&path)? {
                0 => break,
                length if whole => {
                    let index = Self::reserve(&mut self.manifest.chunks);
                    extents.push(Extent(index, 0, length as u32));
                    self.send(index, raw)?;
                }
                _ => {
                    extents.push(self.piece(&raw)?);
                    self.end_pack_at(&path)?;
                }
            }
        }
        self.manifest.entries.push(Entry { path, kind: Kind::File { mode, modified, extents } });
        Ok(())
    }

    /// Some packs end at a name, not at a size, so a new file disturbs only its own pack.
    fn end_pack_at(&mut self, path: &Path) -> Result<()> {
        if Digest::of(path.as_os_str().as_bytes()).bytes()[0] == 0 { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.pack.take().map_or(Ok(()), |(index, pack)| self.send(index, pack))
    }

    /// Every chunk of the result is stored, but not yet the manifest itself.
    pub fn finish(mut self) -> Result<Manifest> {
        self.flush()?;
        self.await_all_but(0)?;
        Ok(std::mem::replace(&mut self.manifest, Manifest::new()))
    }
}

/// Nothing may still be added to a store once its writer has failed.
impl Drop for Writer<'_> {
    fn drop(&mut self) {
        self.storing.drain(..).for_each(|(_, thread)| drop(thread.join()));
    }
}
