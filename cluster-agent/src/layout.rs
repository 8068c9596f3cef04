//! Where things are in the agent's directory.

use anyhow::{Context, Result, ensure};
use decent_model::{Digest, PlacementId, Profile};
use decent_protocol::wire::Offer;
use decent_store::{At, Store, disk};
use std::{
    fs::{self, File},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

#[derive(Clone)]
pub struct Layout {
    root: PathBuf,
    _lock: Option<Arc<File>>,
}

#[derive(Debug, thiserror::Error)]
#[error("another agent is already using {}", .0.display())]
pub struct Taken(PathBuf);

impl Layout {
    /// Creates the directory, closes it to other users, and keeps other agents out of it.
    pub fn claim(root: &Path) -> Result<Self> {
        disk::private_dir(root)?;
        fs::set_permissions(root, fs::Permissions::from_mode(0o700)).at(root)?;
        let root = root.canonicalize().at(root)?;
        let lock = disk::try_lock(&root.join("lock"))?;
        let lock = lock.with_context(|| Taken(root.clone()))?;
        let layout = Self { root, _lock: Some(lock.into()) };
        [layout.journal(), layout.past(), layout.bells()]
            .iter()
            .try_for_each(|dir| disk::private_dir(dir))?;
        Ok(layout)
    }

    /// For working beside the agent that has claimed it.
    pub fn visit(root: &Path) -> Result<Self> {
        Ok(Self { root: root.canonicalize().at(root)?, _lock: None })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// An entry for each placement that is held.
    pub fn journal(&self) -> PathBuf {
        self.file("journal")
    }

    /// A record of each that has lately ended.
    pub fn past(&self) -> PathBuf {
        self.file("past")
    }

    /// What a user's own directory held before the job started. It outlives the placement.
    pub fn stamps(&self, offer: &Offer) -> PathBuf {
        self.past().join(format!("{}.{}.{}.stamps", offer.id.origin, offer.id.uid, offer.rerun))
    }

    pub fn bells(&self) -> PathBuf {
        self.file("bells")
    }

    pub fn placements(&self) -> PathBuf {
        self.file("jobs")
    }

    pub fn placement(&self, id: &PlacementId) -> PathBuf {
        self.placements().join(id.to_string())
    }

    /// The directory for large files: this one, or its own below the profile's scratch.
    pub fn bulk(&self, profile: &Profile) -> Result<PathBuf> {
        let Some(scratch) = profile.scratch.as_deref().map(Path::new) else {
            return Ok(self.root.clone());
        };
        let (me, which) = (
            rustix::process::getuid().as_raw(),
            Digest::of(self.root.as_os_str().as_encoded_bytes()),
        );
        let dir = scratch.canonicalize().at(scratch)?.join(format!("decentsched-{me}-{which:.8}"));
        disk::private_dir(&dir)?;
        // Anyone may have made it first.
        let found = dir.symlink_metadata().at(&dir)?;
        let is_private = found.is_dir() && found.uid() == me && found.mode() & 0o077 == 0;
        ensure!(is_private, "{} is not a private directory of this account", dir.display());
        Ok(dir)
    }

    /// Makes a placement's directory, or a link to one on scratch, and returns its real path.
    pub fn make_placement(&self, id: &PlacementId, profile: &Profile) -> Result<PathBuf> {
        let path = self.placement(id);
        if path.symlink_metadata().is_err() && profile.scratch.is_some() {
            disk::private_dir(&self.placements())?;
            std::os::unix::fs::symlink(self.bulk(profile)?.join(id.to_string()), &path)
                .at(&path)?;
        }
        let real = path.read_link().unwrap_or(path);
        Ok(disk::private_dir(&real).map(|()| real)?)
    }

    pub fn remove_placement(&self, id: &PlacementId) -> decent_store::Result<()> {
        let path = self.placement(id);
        path.read_link().iter().chain([&path]).try_for_each(|dir| disk::remove_tree(dir))
    }

    pub fn run(&self, id: &PlacementId, run: u32) -> PathBuf {
        self.placement(id).join(run.to_string())
    }

    /// What has come from the origin, and the outputs that go to it.
    pub fn staged(&self, id: &PlacementId) -> PathBuf {
        self.placement(id).join("staged")
    }

    pub fn staged_store(&self, id: &PlacementId) -> Store {
        Store::new(self.staged(id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_agent_is_refused_the_directory() {
        let dir = tempfile::tempdir().unwrap();
        let _first = Layout::claim(dir.path()).unwrap();
        assert!(
            Layout::claim(dir.path())
                .err()
                .unwrap()
                .to_string()
                .contains("another agent is already using")
        );
        assert_eq!(fs::metadata(dir.path()).unwrap().permissions().mode() & 0o777, 0o700);
    }
}
