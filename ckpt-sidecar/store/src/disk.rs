//! Private files that are replaced whole or not at all, on NFS too.

use crate::{At, Result, if_present};
use rustix::{fs::FallocateFlags, io::Errno};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

/// What a write must outlive.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outlives {
    /// The writer's death.
    Process,
    /// A power cut, once its directory has been synced.
    PowerCutLater,
    PowerCut,
}

/// Creates a directory and its parents, closed to other users.
pub fn private_dir(path: &Path) -> Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path).at(path)
}

/// Whether files there take up memory.
pub fn is_memory(dir: &Path) -> bool {
    const TMPFS: i128 = 0x0102_1994;
    const RAMFS: i128 = 0x8584_58f6;
    rustix::fs::statfs(dir).is_ok_and(|system| matches!(system.f_type.into(), TMPFS | RAMFS))
}

/// Whether `bytes` can be written there.
pub fn has_room(dir: &Path, bytes: u64) -> bool {
    /// What is left free for everyone else: this share of a space, up to 1 GiB.
    const RESERVE_SHARE: u64 = 20;
    let Ok(space) = rustix::fs::statvfs(dir) else { return false };
    let reserve = (space.f_blocks * space.f_frsize / RESERVE_SHARE).min(1 << 30);
    let Ok(probe) = tempfile::tempfile_in(dir) else { return false };
    // A user's quota shows only in a write.
    let claim = || rustix::fs::fallocate(&probe, FallocateFlags::empty(), 0, bytes.max(1));
    space.f_bavail * space.f_frsize >= bytes.saturating_add(reserve)
        && (is_memory(dir) || !matches!(claim(), Err(Errno::DQUOT | Errno::NOSPC)))
}

/// The time since it was last written, or none if that cannot be told.
pub fn age(path: &Path) -> std::time::Duration {
    let modified = path.metadata().and_then(|file| file.modified());
    modified.ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}

pub fn sync_dir(path: &Path) -> Result<()> {
    File::open(path).and_then(|dir| dir.sync_all()).at(path)
}

pub fn write(path: &Path, bytes: &[u8], outlives: Outlives) -> Result<()> {
    let dir = path.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(dir).at(dir)?;
    file.as_file_mut().write_all(bytes).at(path)?;
    if outlives > Outlives::Process {
        file.as_file().sync_data().at(path)?;
    }
    file.persist(path).map_err(|failed| failed.error).at(path)?;
    if outlives == Outlives::PowerCut { sync_dir(dir) } else { Ok(()) }
}

pub fn write_json(path: &Path, value: &impl Serialize, outlives: Outlives) -> Result<()> {
    write(path, &serde_json::to_vec(value).map_err(io::Error::from).at(path)?, outlives)
}

/// `None` if there is no such file.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = if_present(fs::read(path).at(path))?;
    bytes.map(|bytes| serde_json::from_slice(&bytes).map_err(io::Error::from).at(path)).transpose()
}

/// For a file that later releases must read: JSON, after the number of its format.
pub fn write_versioned(
    path: &Path,
    format: u32,
    value: &impl Serialize,
    outlives: Outlives,
) -> Result<()> {
    write_json(path, &(format, value), outlives)
}

/// `None` if there is no such file.
pub fn read_versioned<T: DeserializeOwned>(path: &Path, format: u32) -> Result<Option<T>> {
    let read = |(found, value): (u32, serde_json::Value)| match found == format {
        true => Ok(serde_json::from_value(value)?),
        false => {
            Err(io::Error::other(format!("it has format {found}, and this release reads {format}")))
        }
    };
    read_json(path)?.map(|pair| read(pair).at(path)).transpose()
}

/// Up to `most` bytes from an offset. A missing file is an empty one.
pub fn read_range(path: &Path, offset: u64, most: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(mut file) = if_present(File::open(path).at(path))? {
        file.seek(SeekFrom::Start(offset)).at(path)?;
        file.take(most).read_to_end(&mut bytes).at(path)?;
    }
    Ok(bytes)
}

/// The names in a directory, with their paths, but not writes in progress. A missing directory is
/// an empty one.
pub fn list(dir: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut found = Vec::new();
    for entry in if_present(fs::read_dir(dir).at(dir))?.into_iter().flatten() {
        let entry = entry.at(dir)?;
        let name = entry.file_name().into_string().ok().filter(|name| !name.starts_with('.'));
        found.extend(name.map(|name| (name, entry.path())));
    }
    Ok(found)
}

pub fn remove_file(path: &Path) -> Result<()> {
    if_present(fs::remove_file(path).at(path)).map(drop)
}

/// Removes a tree, if it is there, even where a job has left directories read-only.
pub fn remove_tree(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            open_up(path)?;
            fs::remove_dir_all(path).at(path)
        }
        result => if_present(result.at(path)).map(drop),
    }
}

fn open_up(dir: &Path) -> Result<()> {
    fs::set_permissions(dir, fs::Permissions::from_mode(0o700)).at(dir)?;
    for entry in fs::read_dir(dir).at(dir)? {
        let entry = entry.at(dir)?;
        if entry.file_type().at(dir)?.is_dir() {
            open_up(&entry.path())?;
        }
    }
    Ok(())
}

/// Takes a lock that lasts as long as the returned file is open. `None` if another process has it.
pub fn try_lock(path: &Path) -> Result<Option<File>> {
    let file = File::options().append(true).create(true).open(path).at(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(fs::TryLockError::WouldBlock) => Ok(None),
        Err(fs::TryLockError::Error(cause)) => Err(cause).at(path),
    }
}
