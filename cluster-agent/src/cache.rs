//! Inputs and large outputs, kept for a while so that the next job need not fetch them. Each origin's
//! namespace has a store of its own, and a job's store links to its chunks.

use crate::agent::Agent;
use decent_link::{
    Failure, blocking, lock,
    transfer::{Origin, in_store},
};
use decent_model::{Digest, Name};
use decent_store::{Store, disk};
use std::{
    collections::HashMap,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, Weak},
    time::Duration,
};
use tokio::sync::{Notify, OwnedMutexGuard, RwLock, RwLockReadGuard};

const DIR: &str = "cache";
/// For how many seconds a chunk that no job uses is kept.
const LIFE: i64 = 86_400;
/// The least and the most time between sweeps.
const REST: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(3600));

#[derive(Default)]
pub struct Cache {
    /// Nothing is swept while it is in use.
    users: RwLock<()>,
    turns: Mutex<HashMap<Digest, Weak<tokio::sync::Mutex<()>>>>,
    freed: Notify,
}

pub struct Shelf<'a> {
    pub store: Store,
    cache: &'a Cache,
    _use: RwLockReadGuard<'a, ()>,
}

pub async fn shelf<'a>(
    agent: &'a Agent,
    origin: &Name,
    namespace: &Name,
) -> Result<Shelf<'a>, Failure> {
    let (layout, profile) = (agent.layout.clone(), agent.view.profile());
    let dir = blocking(move || layout.bulk(&profile))
        .await
        .map_err(|error| Failure::unavailable(format!("{error:#}")))?;
    let store = Store::new(dir.join(DIR).join(format!("{origin}_{namespace}")));
    Ok(Shelf { store, cache: &agent.cache, _use: agent.cache.users.read().await })
}

impl Shelf<'_> {
    /// Fetches whatever of a snapshot is not here, once for all of an array's members.
    pub async fn fill(
        &self,
        origin: impl FnOnce() -> Result<Origin, Failure>,
        manifest: Digest,
    ) -> Result<(), Failure> {
        let _turn = self.cache.turn(manifest).await;
        if in_store(&self.store, move |store| Ok(store.holds(manifest))).await? {
            return Ok(());
        }
        origin()?.pull(&self.store, manifest).await
    }
}

impl Cache {
    /// Those who name the same work do it one at a time, in order.
    pub async fn turn(&self, work: Digest) -> OwnedMutexGuard<()> {
        let turn = {
            let mut turns = lock(&self.turns);
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(&work).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(work, Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }

    /// Some job has let go of its chunks.
    pub fn want_sweep(&self) {
        self.freed.notify_one();
    }
}

pub async fn keep_swept(agent: Arc<Agent>) {
    loop {
        if let Ok(_alone) = agent.cache.users.try_write() {
            let (layout, profile, most) =
                (agent.layout.clone(), agent.view.profile(), agent.settings.cache_size);
            let work = move || {
                let bulk = layout.bulk(&profile)?;
                // The profile's scratch may be new.
                (bulk != layout.root()).then(|| sweep(&layout.file(DIR), 0)).transpose()?;
                anyhow::Ok(sweep(&bulk.join(DIR), most)?)
            };
            if let Err(error) = blocking(work).await {
                tracing::warn!(%error, "cannot sweep the cache");
            }
        }
        tokio::time::sleep(REST.0).await;
        let _ = tokio::time::timeout(REST.1, agent.cache.freed.notified()).await;
    }
}

/// Keeps the latest used of what no job has, up to `most` bytes, and none if room is short.
fn sweep(dir: &Path, most: u64) -> decent_store::Result<()> {
    let mut unused = Vec::<(i64, u64, PathBuf)>::new();
    for (_, shelf) in disk::list(dir)? {
        // Making or removing a link to a file changes its ctime.
        let describe = |(_, path): (String, PathBuf)| {
            path.metadata()
                .ok()
                .filter(|file| file.nlink() == 1)
                .map(|it| (it.ctime(), it.len(), path))
        };
        unused.extend(disk::list(&shelf)?.into_iter().filter_map(describe));
    }
    unused.sort_unstable_by(|a, b| b.cmp(a));
    let held = unused.iter().map(|file| file.1).sum::<u64>().min(most);
    let mut room = Some(most).filter(|_| unused.is_empty() || disk::has_room(dir, held));
    for (used, bytes, path) in unused {
        room = room.and_then(|room| room.checked_sub(bytes));
        if room.is_none() || decent_link::now().wall.0 > used + LIFE {
            disk::remove_file(&path)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn a_sweep_keeps_what_a_job_uses_and_as_much_else_as_is_allowed() {
        let dir = tempfile::tempdir().unwrap();
        let shelf = dir.path().join("cache/a_default");
        fs::create_dir_all(&shelf).unwrap();
        ["used", "one", "two", "three"]
            .iter()
            .for_each(|name| fs::write(shelf.join(name), [0; 100]).unwrap());
        fs::hard_link(shelf.join("used"), dir.path().join("job")).unwrap();
        let left = |most| {
            sweep(&dir.path().join("cache"), most).unwrap();
            disk::list(&shelf).unwrap().len()
        };
        assert_eq!([300, 250, 0].map(left), [4, 3, 1]);
        assert!(shelf.join("used").exists());
    }
}
