//! Where a store's objects lie, and how much room they may take.

use crate::{
    At, Error, Result,
    disk::{self, Outlives},
};
use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

/// Named objects, each written whole or not at all. A missing one is an I/O error of that kind.
pub trait Place: Send + Sync {
    /// Names the place in messages, and to a [`Quota`].
    fn path(&self) -> &Path;
    /// Whether that path is a directory, with a file for each object.
    fn is_directory(&self) -> bool {
        false
    }
    fn get(&self, name: &str) -> Result<Vec<u8>>;
    fn has(&self, name: &str) -> Result<bool>;
    fn put(&self, name: &str, bytes: &[u8], outlives: Outlives) -> Result<()>;
    /// Each name with its size.
    fn list(&self) -> Result<HashMap<String, u64>>;
    /// Succeeds if there is no such object.
    fn remove(&self, name: &str) -> Result<()>;
}

/// It is created by the first write.
pub(crate) struct Directory(pub PathBuf);

impl Place for Directory {
    fn path(&self) -> &Path {
        &self.0
    }

    fn is_directory(&self) -> bool {
        true
    }

    fn get(&self, name: &str) -> Result<Vec<u8>> {
        let path = self.0.join(name);
        fs::read(&path).at(&path)
    }

    fn has(&self, name: &str) -> Result<bool> {
        let path = self.0.join(name);
        path.try_exists().at(&path)
    }

    fn put(&self, name: &str, bytes: &[u8], outlives: Outlives) -> Result<()> {
        disk::private_dir(&self.0)?;
        disk::write(&self.0.join(name), bytes, outlives)
    }

    fn list(&self) -> Result<HashMap<String, u64>> {
        let sized = |(name, path): (String, PathBuf)| Some((name, path.metadata().ok()?.len()));
        Ok(disk::list(&self.0)?.into_iter().filter_map(sized).collect())
    }

    fn remove(&self, name: &str) -> Result<()> {
        disk::remove_file(&self.0.join(name))
    }
}

/// Limits on the bytes of each of some stores, and of all together.
#[derive(Default)]
pub struct Quota {
    each: Option<u64>,
    all: Option<u64>,
    used: Mutex<(u64, HashMap<PathBuf, u64>)>,
}

impl Quota {
    /// `None` if there is no limit, and so nothing to count.
    pub fn new(each: Option<u64>, all: Option<u64>) -> Option<Self> {
        each.or(all).map(|_| Self { each, all, ..Self::default() })
    }

    fn used(&self) -> std::sync::MutexGuard<'_, (u64, HashMap<PathBuf, u64>)> {
        self.used.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn recount(&self, place: &dyn Place) -> Result<()> {
        let bytes = place.list()?.values().sum();
        let (total, each) = &mut *self.used();
        let before = if bytes > 0 {
            each.insert(place.path().into(), bytes)
        } else {
            each.remove(place.path())
        };
        *total = *total - before.unwrap_or(0) + bytes;
        Ok(())
    }

    pub(crate) fn count_once(&self, place: &dyn Place) -> Result<()> {
        let known = self.used().1.contains_key(place.path());
        if known { Ok(()) } else { self.recount(place) }
    }

    /// Counts what is never refused, since it takes no new room.
    pub(crate) fn add(&self, place: &dyn Place, bytes: u64) {
        let (total, each) = &mut *self.used();
        *total += bytes;
        *each.entry(place.path().into()).or_default() += bytes;
    }

    pub(crate) fn charge(&self, place: &dyn Place, bytes: u64) -> Result<()> {
        self.count_once(place)?;
        let (total, each) = &mut *self.used();
        let own = each.entry(place.path().into()).or_default();
        for (whose, used, limit) in [("job's", *own, self.each), ("whole", *total, self.all)] {
            if let Some(limit) = limit.filter(|&limit| used + bytes > limit) {
                return Err(Error::Quota { whose, mebibytes: limit >> 20 });
            }
        }
        (*own, *total) = (*own + bytes, *total + bytes);
        Ok(())
    }
}
