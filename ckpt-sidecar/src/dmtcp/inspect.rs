//! Looking at a node's processes for what would spoil a checkpoint.

use crate::processes::{DMTCP_DESCRIPTORS, Family};
use procfs::process::{FDTarget, MMapPath, Process};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::Duration,
};

/// Longer than a process takes to load DMTCP after an `exec`.
const LOADING: Duration = Duration::from_millis(100);

/// What the processes have open, apart from the system's and the sidecar's own files.
#[derive(Default, Serialize, Deserialize)]
pub struct Open {
    /// By their paths in the work directory.
    pub inside: BTreeSet<PathBuf>,
    pub outside: BTreeSet<PathBuf>,
    /// Children that have exited and have not been waited for. DMTCP does not save their exit codes.
    pub zombies: BTreeSet<(i32, u64)>,
}

fn members(family: &mut Family) -> Vec<Process> {
    family.scan().iter().filter_map(|&(pid, _)| Process::new(pid).ok()).collect()
}

fn is_dmtcps_own(process: &Process) -> bool {
    let programs = ["dmtcp_coordinator", "dmtcp_launch", "dmtcp_restart", "dmtcp_get_libc_offset"];
    process.exe().is_ok_and(|exe| programs.iter().any(|program| exe.ends_with(program)))
}

/// A process that has gone, or is going, counts as loaded.
fn has_loaded_dmtcp(process: &Process) -> bool {
    let is_dmtcp = |path: &MMapPath| matches!(path, MMapPath::Path(path) if path.to_string_lossy().contains("/libdmtcp.so"));

    process
        .maps()
        .map_or(true, |maps| maps.0.is_empty() || maps.iter().any(|map| is_dmtcp(&map.pathname)))
        || process.exe().is_ok_and(|exe| exe.ends_with("mtcp_restart"))
}

/// The name of a process that DMTCP is not in, such as a static program's. A checkpoint would wait
/// for it for ever, or leave it out.
pub fn unprotected(family: &mut Family) -> Option<String> {
    let name = |process: &Process| process.stat().map(|stat| stat.comm).unwrap_or_default();
    let mut suspects = members(family);
    for _ in 0..20 {
        suspects.retain(|process| !has_loaded_dmtcp(process) && !is_dmtcps_own(process));
        suspects.first()?;
        std::thread::sleep(LOADING);
    }
    suspects.first().map(name)
}

/// A generous guess at the size of their images. An image holds all of each mapped file, and of
/// other memory each mebibyte that is not all zeros.
pub fn image_bytes(family: &mut Family) -> u64 {
    let of = |process: &Process| -> u64 {
        let maps = process.smaps().into_iter().flatten();
        let sizes = maps.map(|map| {
            let size = map.address.1 - map.address.0;
            let used: u64 =
                ["Rss", "Swap"].iter().filter_map(|name| map.extension.map.get(*name)).sum();
            match map.pathname {
                MMapPath::Path(_) => size,
                _ => size.min(4 * used + (1 << 20)),
            }
        });
        sizes.sum()
    };
    members(family).iter().filter(|process| has_loaded_dmtcp(process)).map(of).sum()
}

pub fn open_files(family: &mut Family, work_dir: &Path, own: &[&Path]) -> Open {
    let (mut open, work_dir) =
        (Open::default(), work_dir.canonicalize().unwrap_or_else(|_| work_dir.into()));
    for process in members(family).iter().filter(|process| has_loaded_dmtcp(process)) {
        for file in process
            .fd()
            .into_iter()
            .flatten()
            .flatten()
            .filter(|file| !DMTCP_DESCRIPTORS.contains(&file.fd))
        {
            let FDTarget::Path(path) = file.target else { continue };
            let is_system = ["/dev", "/proc", "/sys"]
                .iter()
                .map(Path::new)
                .chain(own.iter().copied())
                .any(|dir| path.starts_with(dir));
            match path.strip_prefix(&work_dir) {
                Ok(inside) => drop(open.inside.insert(inside.to_owned())),
                Err(_) if !is_system && path.is_file() => drop(open.outside.insert(path)),
                Err(_) => {}
            }
        }
    }
    let parents: BTreeSet<i32> = family.scan().iter().map(|member| member.0).collect();
    let all = procfs::process::all_processes()
        .into_iter()
        .flatten()
        .flatten()
        .flat_map(|process| process.stat());
    open.zombies = all
        .filter(|stat| stat.state == 'Z' && parents.contains(&stat.ppid))
        .map(|stat| (stat.pid, stat.starttime))
        .collect();
    open
}
