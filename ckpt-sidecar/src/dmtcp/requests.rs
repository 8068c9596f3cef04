//! What a job's processes ask of the sidecar from under DMTCP: chiefly, to start a [`remote`] task.
//! Both its ends are then under DMTCP, so their connection is saved and restored like any other.

use super::{GROUP_VARIABLE, anchor::Layout};
use crate::{
    commit,
    remote::{self, Call, Order},
};
use anyhow::{Context, Result};
use decent_store::disk::{self, Outlives};
use serde::{Deserialize, Serialize};
use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

/// In the attempt's directory.
pub const REQUESTS: &str = "requests";

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Its asker removes it once the task has connected.
    Launch {
        group: usize,
        #[serde(flatten)]
        call: Call,
    },
    /// The job has tried something that would run outside DMTCP.
    Refusal(String),
    /// A part of the job that is not the user's has died.
    Crash(String),
    Exit(i32),
}

pub fn file(request: &Request) -> Result<PathBuf> {
    let dir = commit::run_dir()?;
    let path = dir.join(REQUESTS).join(format!("{:.16}", crate::secret()?));
    disk::write_json(&path, request, Outlives::Process)?;
    commit::ring(&dir);
    Ok(path)
}

/// Returns the command's exit code. Without `input`, it has none.
pub fn run(layout: &Layout, group: usize, order: &Order, input: Option<Stdio>) -> Result<i32> {
    if std::env::var(GROUP_VARIABLE).is_ok_and(|own| own == group.to_string()) {
        return order.run_here(input);
    }
    let ((listener, call), host) = (Call::listen(layout.address)?, &layout.groups[group].host);
    let request = file(&Request::Launch { group, call: call.clone() })?;
    let stream = call.await_task(listener, || true)?;
    disk::remove_file(&request)?;
    let stream = stream.with_context(|| format!("no task started on {host}"))?;
    remote::attend(stream, order, input).with_context(|| format!("lost the task on {host}"))
}

/// `decent-ckpt task`.
pub fn serve(request: &Path) -> Result<()> {
    match disk::read_json(request)? {
        Some(Request::Launch { call, .. }) => call.serve(),
        _ => Ok(()),
    }
}
