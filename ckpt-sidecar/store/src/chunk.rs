//! How a chunk or a manifest is stored and sent: one zstd frame, named by the hash of its contents.
//!
//! Arrays of doubles compress far better with their bytes shuffled, so that all first bytes come
//! first. Such a chunk begins with a mark, which no zstd frame does.

use crate::{Error, Result};
use decent_model::Digest;
use std::io;

const SHUFFLED: u8 = b'S';
const SAMPLE: usize = 16 << 10;

fn shuffle(raw: &[u8]) -> Vec<u8> {
    let (words, rest) = raw.as_chunks::<8>();
    let mut planes = vec![0; raw.len()];
    for (block, words) in words.chunks(BLOCK).enumerate() {
        for byte in 0..8 {
            let plane = &mut planes[byte * (raw.len() / 8) + block * BLOCK..];
            plane.iter_mut().zip(words).for_each(|(to, word)| *to = word[byte]);
        }
    }
    planes[raw.len() - rest.len()..].copy_from_slice(rest);
    planes
}

/// Words are shuffled this many at a time, so that they stay in the cache.
const BLOCK: usize = 2048;

fn unshuffle(planes: &[u8], raw: &mut Vec<u8>) {
    let count = planes.len() / 8;
    let plane: [&[u8]; 8] = std::array::from_fn(|byte| &planes[byte * count..][..count]);
    raw.resize(planes.len(), 0);
    let (words, rest) = raw.as_chunks_mut::<8>();
    for (at, word) in words[..count].iter_mut().enumerate() {
        *word = (0..8)
            .fold(0, |sum, byte| sum | u64::from(plane[byte][at]) << (8 * byte))
            .to_le_bytes();
    }
    rest.copy_from_slice(&planes[8 * count..]);
}

pub(crate) fn pack(raw: &[u8]) -> io::Result<Vec<u8>> {
    let size = |bytes: &[u8]| zstd::bulk::compress(bytes, 1).map(|packed| packed.len());
    let (mut plain, mut shuffled) = (0, 0);
    for sample in raw.chunks_exact(SAMPLE).step_by(64) {
        (plain, shuffled) = (plain + size(sample)?, shuffled + size(&shuffle(sample))?);
    }
    if shuffled >= plain {
        return zstd::bulk::compress(raw, 1);
    }
    Ok([&[SHUFFLED], &zstd::bulk::compress(&shuffle(raw), 1)?[..]].concat())
}

/// Keeps its memory from one chunk to the next. Fresh pages would cost more than the unpacking.
#[derive(Default)]
pub(crate) struct Unpacker {
    planes: Vec<u8>,
    raw: Vec<u8>,
}

impl Unpacker {
    pub fn unpack(&mut self, digest: Digest, stored: &[u8], most: usize) -> Result<&[u8]> {
        let inflate = |frame: &[u8], into: &mut Vec<u8>| {
            let size = zstd::zstd_safe::get_frame_content_size(frame).ok()??;
            into.clear();
            into.reserve(usize::try_from(size).ok().filter(|&size| size <= most)?);
            zstd::bulk::Decompressor::new().ok()?.decompress_to_buffer(frame, into).ok()
        };
        let whole = match stored.split_first() {
            Some((&SHUFFLED, frame)) => {
                inflate(frame, &mut self.planes).inspect(|_| unshuffle(&self.planes, &mut self.raw))
            }
            _ => inflate(stored, &mut self.raw),
        };
        let sound = whole.is_some_and(|size| size <= most) && Digest::of(&self.raw) == digest;
        if sound { Ok(&self.raw) } else { Err(Error::Damaged(digest)) }
    }
}

pub(crate) fn unpack(digest: Digest, stored: &[u8], most: usize) -> Result<Vec<u8>> {
    let mut unpacker = Unpacker::default();
    unpacker.unpack(digest, stored, most)?;
    Ok(unpacker.raw)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_are_shuffled_and_text_is_not_and_both_come_back() {
        let doubles: Vec<u8> =
            (0..100_001).flat_map(|n| f64::from(n).sqrt().to_le_bytes()).chain([1, 2, 3]).collect();
        let text = include_bytes!("../../../crds/yaml/jobs.yaml").to_vec();
        for (raw, shuffled) in [(doubles, true), (text, false), (Vec::new(), false)] {
            let stored = pack(&raw).unwrap();
            assert_eq!(stored[0] == SHUFFLED, shuffled);
            assert!(stored.len() <= zstd::bulk::compress(&raw, 1).unwrap().len());
            assert_eq!(unpack(Digest::of(&raw), &stored, 1 << 20).unwrap(), raw);
        }
    }
}
