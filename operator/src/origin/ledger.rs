//! The statuses of an array's members: pages that each name the one before, in files on its shelf.
//!
//! A page counts only once the Job's status names it or a later one. Each process adds to a file of its
//! own, so one that has lost the leadership can spoil nothing.

use super::archive::Shelf;
use decent_model::{Digest, JobStatus, Mark, Name};
use decent_protocol::owner::array::Page;
use decent_store::{At, Error, Result, disk};
use serde_json::value::RawValue;
use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    fs::File,
    io::{self, Write},
    ops::ControlFlow,
    os::unix::fs::FileExt,
};

const FORMAT: u32 = 1;

pub fn append(shelf: &Shelf, file: &Name, before: Option<&Mark>, page: &Page) -> Result<Mark> {
    let path = shelf.ledger(file);
    disk::private_dir(shelf.dir())?;
    let write = || {
        let packed = zstd::bulk::compress(&serde_json::to_vec(&(FORMAT, before, page))?, 1)?;
        let mut out = File::options().append(true).create(true).open(&path)?;
        let offset = out.metadata()?.len();
        out.write_all(&packed).and_then(|()| out.sync_data())?;
        Ok(Mark {
            file: file.clone(),
            offset,
            length: packed.len() as u32,
            digest: Digest::of(&packed),
        })
    };
    let mark: Mark = io::Result::at(write(), &path)?;
    if before.is_none_or(|before| before.file != *file) {
        shelf.dir().ancestors().take(2).try_for_each(disk::sync_dir)?;
    }
    Ok(mark)
}

/// Shows the latest status of each member that is `wanted`, from `last` back to just after `known`.
pub fn replay(
    shelf: &Shelf,
    (last, known): (Option<&Mark>, Option<Digest>),
    wanted: impl Fn(u32) -> bool,
    mut show: impl FnMut(u32, JobStatus) -> ControlFlow<()>,
) -> Result<()> {
    let (mut next, mut seen, mut files) = (last.cloned(), HashSet::new(), HashMap::new());
    while let Some(mark) = next.take().filter(|mark| Some(mark.digest) != known) {
        let (path, mut packed) = (shelf.ledger(&mark.file), vec![0; mark.length as usize]);
        let file = match files.entry(mark.file) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(new) => new.insert(File::open(&path).at(&path)?),
        };
        file.read_exact_at(&mut packed, mark.offset).at(&path)?;
        if Digest::of(&packed) != mark.digest {
            return Err(Error::Damaged(mark.digest));
        }
        let mut read = || {
            let json = zstd::decode_all(&packed[..])?;
            let (format, before, page): (u32, _, Vec<(u32, &RawValue)>) =
                serde_json::from_slice(&json)?;
            if format != FORMAT {
                return Err(io::Error::other(format!(
                    "it has format {format}, and this release reads {FORMAT}"
                )));
            }
            for (index, status) in page.into_iter().filter(|it| wanted(it.0) && seen.insert(it.0)) {
                if show(index, serde_json::from_str(status.get())?).is_break() {
                    return Ok(None);
                }
            }
            Ok(before)
        };
        next = read().at(&path)?;
    }
    Ok(())
}

/// Something of each member of the array as it now stands, that has changed since `known`, by index.
pub fn members<T>(
    shelf: &Shelf,
    (whole, known): (&JobStatus, Option<Digest>),
    describe: impl Fn(u32, JobStatus) -> T,
) -> Result<Vec<T>> {
    let (mut found, array) = (Vec::new(), whole.array.clone().unwrap_or_default());
    replay(
        shelf,
        (array.ledger.as_ref(), known),
        |_| true,
        |index, status| {
            found.extend((status.rerun >= array.since).then(|| (index, describe(index, status))));
            ControlFlow::Continue(())
        },
    )?;
    found.sort_unstable_by_key(|member| member.0);
    Ok(found.into_iter().map(|member| member.1).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_pages_that_the_last_one_leads_to_are_read() {
        let dir = tempfile::tempdir().unwrap();
        let shelf = Shelf::in_dir(dir.path().join("job"));
        let add = |file: &str, before: Option<&Mark>, page: &[(u32, u32)]| {
            let page = page
                .iter()
                .map(|&(index, retries)| (index, JobStatus { retries, ..JobStatus::default() }));
            append(&shelf, &file.parse().unwrap(), before, &page.collect()).unwrap()
        };
        let first = add("old", None, &[(1, 10), (2, 20)]);
        add("old", Some(&first), &[(1, 99), (7, 99)]);
        let last = add("new", Some(&first), &[(2, 21), (3, 30)]);
        let mut whole = JobStatus::default();
        whole.array.get_or_insert_default().ledger = Some(last);
        let read =
            |known| members(&shelf, (&whole, known), |index, status| (index, status.retries));
        assert_eq!(read(None).unwrap(), [(1, 10), (2, 21), (3, 30)]);
        assert_eq!(read(Some(first.digest)).unwrap(), [(2, 21), (3, 30)]);
        File::options()
            .write(true)
            .open(shelf.ledger(&first.file))
            .unwrap()
            .write_all_at(b"x", 9)
            .unwrap();
        assert!(read(None).unwrap_err().is_loss());
    }
}
