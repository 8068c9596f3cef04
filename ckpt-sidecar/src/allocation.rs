//! The nodes that the batch system has given an attempt, and the file that lists them for the job.

use anyhow::{Context, Result};
use decent_model::System;
use decent_protocol::spool::RunSpec;
use decent_store::At;
use std::{collections::HashSet, fs, path::Path};

/// In the attempt's directory: a line for each task.
pub const NODE_FILE: &str = "nodefile";
/// Beside it: PBS's own list, by whose lines `pbsdsh` numbers the nodes.
pub const PBS_LIST: &str = "nodefile.pbs";
/// And a link to `pbsdsh` itself, which a script's own PATH may lack.
pub const PBSDSH: &str = "pbsdsh";

pub fn is_same_host(a: &str, b: &str) -> bool {
    a.split('.').next() == b.split('.').next()
}

/// This one first. PBS may have packed the job onto fewer than it asked for.
pub fn hosts(dir: &Path, spec: &RunSpec) -> Result<Vec<String>> {
    let (me, nodes) = (crate::host_name(), spec.plan.size.nodes as usize);
    let given = |name| std::env::var(name).with_context(|| format!("{name} is not set"));
    let mut hosts: Vec<String> = match spec.system {
        _ if nodes == 1 => return Ok(vec![me]),
        Some(System::Local) => return Ok(vec![me]),
        Some(System::Torque | System::OpenPbs) => {
            let path = given("PBS_NODEFILE")?;
            let (listed, mut seen) = (fs::read_to_string(&path).at(path.as_ref())?, HashSet::new());
            fs::write(dir.join(PBS_LIST), &listed).at(dir)?;
            if spec.shell.is_none() {
                let found = crate::dmtcp::mpi::on_path(PBSDSH.as_ref()).next();
                let found =
                    found.context("pbsdsh is not on PATH; set the profile's remoteShell")?;
                std::os::unix::fs::symlink(found, dir.join(PBSDSH)).at(dir)?;
            }
            listed.split_whitespace().filter(|&host| seen.insert(host)).map(String::from).collect()
        }
        Some(System::Slurm) | None => given("SLURM_JOB_NODELIST")
            .map_or(vec![me.clone()], |list| decent_syntax::hostlist::expand(&list)),
    };
    hosts.sort_by_key(|host| !is_same_host(host, &me));
    hosts.truncate(nodes);
    Ok(hosts)
}

/// The share of the node at `at`, when tasks are spread evenly.
pub fn share(tasks: u32, nodes: usize, at: usize) -> u32 {
    tasks / nodes as u32 + u32::from((at as u32) < tasks % nodes as u32)
}

/// The text of a node file.
pub fn listing(tasks: u32, hosts: &[impl AsRef<str>]) -> String {
    let lines = |at: usize| {
        format!("{}\n", hosts[at].as_ref()).repeat(share(tasks, hosts.len(), at) as usize)
    };
    (0..hosts.len()).map(lines).collect()
}
