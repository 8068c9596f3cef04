//! The sidecar and its plugin, which the agent carries and sets down where the compute nodes see them.
//! Each build has a directory of its own, so that an upgrade changes nothing under a job.

use crate::layout::Layout;
use anyhow::Result;
use decent_model::Digest;
use decent_store::{
    At,
    disk::{self, Outlives},
};
use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

const DIR: &str = "programs";
const PLUGIN: &[u8] = include_bytes!(env!("PLUGIN"));

/// Returns the sidecar's path.
pub fn set_down(layout: &Layout) -> Result<PathBuf> {
    // The file that it was started from may have been replaced since.
    let me = Path::new("/proc/self/exe");
    let bytes = fs::read(me).at(me)?;
    let dir = layout.file(DIR).join(format!("{:.12}", Digest::of(&bytes)));
    disk::private_dir(&dir)?;
    for (name, bytes) in [(decent_ckpt::PLUGIN, PLUGIN), (decent_ckpt::PROGRAM, &bytes)] {
        let path = dir.join(name);
        (!path.exists()).then(|| disk::write(&path, bytes, Outlives::PowerCut)).transpose()?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700)).at(&path)?;
    }
    Ok(dir.join(decent_ckpt::PROGRAM))
}

/// Removes those of other builds, unless a job might still use them.
pub fn clear_old(layout: &Layout, sidecar: &Path) -> decent_store::Result<()> {
    let is_idle = disk::list(&layout.journal())?.is_empty();
    let all = disk::list(&layout.file(DIR))?;
    all.iter()
        .filter(|(_, dir)| is_idle && !sidecar.starts_with(dir))
        .try_for_each(|(_, dir)| disk::remove_tree(dir))
}
