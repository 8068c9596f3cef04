//! Where a checkpoint's raw bytes go first: the fastest space that has room.

use anyhow::{Result, bail};
use decent_protocol::spool::RunSpec;
use decent_store::disk;
use rustix::fs::FallocateFlags;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

pub const MEMORY: &str = "/dev/shm";

#[derive(Clone, Serialize, Deserialize)]
pub struct Scratch {
    /// The bytes of memory that are reserved for this on each node.
    memory: u64,
    disk: Option<PathBuf>,
    /// The run's directory, and the number of nodes that share it.
    shared: (PathBuf, u32),
}

/// A virtual machine's first touch of a page can cost five times the copy. So memory is touched
/// beforehand, while the job still runs.
pub fn warm(space: &Path, bytes: u64) {
    if let Some(file) = disk::is_memory(space).then(|| tempfile::tempfile_in(space).ok()).flatten()
    {
        let _ = rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, bytes);
    }
}

impl Scratch {
    pub fn of(dir: &Path, spec: &RunSpec) -> Self {
        let reserved = spec.job.checkpoint.as_ref().and_then(|policy| policy.memory);
        Self {
            memory: reserved.unwrap_or_default().bytes(),
            disk: spec.checkpointing.scratch.as_ref().map(PathBuf::from),
            shared: (dir.to_owned(), spec.plan.size.nodes),
        }
    }

    /// An error says what each space lacks.
    pub fn space_for(&self, bytes: u64) -> Result<PathBuf> {
        let disk = self.disk.clone().unwrap_or_else(std::env::temp_dir);
        let (shared, nodes) = &self.shared;
        let spaces = [
            (Path::new(MEMORY), bytes, bytes <= self.memory),
            // Memory that was not reserved would count against the job's limit.
            (&disk, bytes, disk::private_dir(&disk).is_ok() && !disk::is_memory(&disk)),
            (shared, bytes.saturating_mul((*nodes).into()), true),
        ];
        match spaces
            .into_iter()
            .find(|&(dir, bytes, allowed)| allowed && disk::has_room(dir, bytes))
        {
            Some((dir, ..)) => Ok(dir.to_owned()),
            None => bail!(
                "{} has no room for {} MiB, in {} or in {}",
                crate::host_name(),
                bytes.div_ceil(1 << 20),
                disk.display(),
                shared.display()
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_used_only_as_far_as_it_was_reserved() {
        let shared = tempfile::tempdir().unwrap();
        let scratch =
            Scratch { memory: 1000, disk: Some(MEMORY.into()), shared: (shared.path().into(), 2) };
        assert_eq!(scratch.space_for(1000).unwrap(), Path::new(MEMORY));
        assert_eq!(scratch.space_for(1001).unwrap(), shared.path());
        assert!(scratch.space_for(1 << 60).unwrap_err().to_string().contains("has no room"));
    }
}
