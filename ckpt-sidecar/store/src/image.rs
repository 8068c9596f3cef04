//! DMTCP's images of processes. Their memory is cut into blocks at fixed virtual addresses, and only
//! the blocks that the last checkpoint lacks go into new chunks.
//!
//! An image is two headers, then a header and the data for each area of memory, then an empty
//! header. Each header is one page.

use crate::{
    At, Entry, Extent, Kind, Manifest, Restorer, Result, Store,
    manifest::CHUNK,
    snapshot::{open, walk},
    writer::Writer,
};
use decent_model::Digest;
use std::{
    collections::{HashMap, hash_map},
    io::{self, Read},
    path::Path,
};

const PAGE: usize = 4096;
const BLOCK: u64 = 64 << 10;
const SIGNATURE: &[u8] = b"DMTCP_CHECKPOINT_IMAGE_v4";
const PEERS_AT: usize = 128;
/// Areas with either of these properties have no data: one of zeros, and one that is split.
const NO_DATA: u64 = 0b11;
/// Lists each block's hash and extent, so that the next checkpoint need not read this one.
pub const INDEX: &str = ".blocks";
const RECORD: usize = 28;

type Hash = [u8; 16];

pub fn is_image(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "dmtcp")
}

fn number<const N: usize>(bytes: &[u8], at: usize) -> u64 {
    bytes[at..at + N].iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

/// The number of processes in the checkpoint that an image belongs to.
pub fn peers(image: &Path) -> Result<u32> {
    let mut header = [0; PAGE];
    open(image)?.read_exact(&mut header).at(image)?;
    Ok(number::<4>(&header, PEERS_AT) as u32)
}

/// Reads an image from end to end, in headers and blocks. One that is cut short would hang a restart.
fn cut(mut image: impl Read, mut take: impl FnMut(&[u8]) -> Result<()>, path: &Path) -> Result<()> {
    let (mut header, mut block) = ([0; PAGE], vec![0; BLOCK as usize]);
    let malformed = |why| Err(io::Error::other(why)).at(path);
    for index in 0.. {
        image.read_exact(&mut header).at(path)?;
        take(&header)?;
        if index < 2 {
            if !header.starts_with(SIGNATURE) {
                return malformed("it is not an image of DMTCP 4.2 or later");
            }
            continue;
        }
        let [mut address, size, of_file, properties] =
            [0, 16, 72, 80].map(|at| number::<8>(&header, at));
        if address == 0 {
            break;
        }
        let mut left = match () {
            () if properties & NO_DATA != 0 => 0,
            () if of_file as i64 > 0 && header[88] == b'/' => of_file,
            () => size,
        };
        while left > 0 {
            let length = left.min(BLOCK - address % BLOCK);
            image.read_exact(&mut block[..length as usize]).at(path)?;
            take(&block[..length as usize])?;
            (address, left) = (address.wrapping_add(length), left - length);
        }
    }
    if image.read(&mut header).at(path)? > 0 {
        malformed("it goes on past its end")
    } else {
        Ok(())
    }
}

/// The blocks of a checkpoint that are worth sharing: those in chunks that the store still has, and
/// that are not mostly dead weight for a restart.
fn blocks_of(store: &Store, last: &Manifest) -> Result<HashMap<Hash, Extent>> {
    let Some(entry) = last.entries.iter().find(|entry| entry.path == Path::new(INDEX)) else {
        return Ok(HashMap::new());
    };
    let mut index = Vec::<u8>::new();
    Restorer::new(last, |chunk| store.stored_chunk(chunk)).read(entry, |bytes| {
        index.extend(bytes);
        Ok(())
    })?;
    let blocks = || {
        index.as_chunks::<RECORD>().0.iter().filter_map(|record| {
            let [chunk, start, length] = [16, 20, 24].map(|at| number::<4>(record, at) as u32);
            Some((*record.first_chunk()?, Extent(chunk, start, length)))
        })
    };
    let mut live = HashMap::<u32, usize>::new();
    blocks().for_each(|(_, extent)| *live.entry(extent.0).or_default() += extent.2 as usize);
    let held = store.held()?;
    live.retain(|&chunk, bytes| {
        *bytes > CHUNK / 3
            && last.chunks.get(chunk as usize).is_some_and(|chunk| held.contains(chunk))
    });
    Ok(blocks().filter(|(_, extent)| live.contains_key(&extent.0)).collect())
}

impl Store {
    /// Stores the images below `dir` and the files beside them, but not the manifest. `last` is that
    /// of the same processes' checkpoint before.
    pub fn absorb(&self, dir: &Path, last: Option<&Manifest>) -> Result<Manifest> {
        let old = last.and_then(|last| Some((last, blocks_of(self, last).ok()?)));
        let (mut writer, mut blocks) = (Writer::new(self), HashMap::<Hash, Extent>::new());
        for found in walk(dir) {
            let (path, metadata) = found?;
            let full = dir.join(&path);
            if metadata.is_dir() {
                writer.manifest.entries.push(Entry { path, kind: Kind::Dir { mode: 0o700 } });
                continue;
            }
            if !is_image(&path) {
                writer.file((path, 0o600, 0), Vec::new(), open(&full)?, metadata.len())?;
                continue;
            }
            let mut extents = Vec::<Extent>::new();
            let take = |block: &[u8]| {
                let digest = Digest::of(block);
                let hash: Hash = std::array::from_fn(|at| digest.bytes()[at]);
                let known =
                    old.as_ref().and_then(|(last, blocks)| Some((last, blocks.get(&hash)?)));
                let extent = match (blocks.entry(hash), known) {
                    (hash_map::Entry::Occupied(seen), _) => *seen.get(),
                    (hash_map::Entry::Vacant(new), Some((last, &Extent(chunk, start, length)))) => {
                        *new.insert(Extent(
                            writer.reuse(last.chunks[chunk as usize]),
                            start,
                            length,
                        ))
                    }
                    (hash_map::Entry::Vacant(new), None) => {
                        let extent = *new.insert(writer.piece(block)?);
                        // Doubles must stay aligned in their chunk, to be shuffled.
                        writer.piece(&[0; 8][..block.len().wrapping_neg() % 8])?;
                        extent
                    }
                };
                match extents.last_mut() {
                    Some(last) if (last.0, last.1 + last.2) == (extent.0, extent.1) => {
                        last.2 += extent.2
                    }
                    _ => extents.push(extent),
                }
                Ok(())
            };
            cut(open(&full)?, take, &full)?;
            writer
                .manifest
                .entries
                .push(Entry { path, kind: Kind::File { mode: 0o600, modified: 0, extents } });
        }
        drop(old);
        let mut index = Vec::with_capacity(blocks.len() * RECORD);
        for (hash, Extent(chunk, start, length)) in blocks {
            index.extend(
                hash.into_iter()
                    .chain([chunk, start, length].into_iter().flat_map(u32::to_le_bytes)),
            );
        }
        writer.file((INDEX.into(), 0o600, 0), Vec::new(), &index[..], index.len() as u64)?;
        writer.finish()
    }
}
