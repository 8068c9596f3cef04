//! A job's files on their way in and out of this site.
//!
//! ```text
//! upload, URL, data root ─▶ the namespace's cache ─┐
//! ConfigMap, another Job's outputs ────────────────┴─▶ one snapshot ─▶ any cluster
//! accepted outputs ─▶ S3, data root
//! ```
//!
//! Inputs are fixed here before the first start, so every attempt on every cluster has the same bytes,
//! and no credential leaves the site.

pub mod cache;
mod download;
pub mod errands;
pub mod inputs;
pub mod publish;
pub mod uploads;
pub mod warmth;
mod web;

use super::{archive::Archive, ledger};
use decent_model::{JobStatus, Name, Snapshot};
use decent_store::Store;
use std::path::PathBuf;

/// Where a finished job's outputs are, each with its folder among them. This blocks.
fn outputs_of(
    archive: &Archive,
    uid: &Name,
    status: &JobStatus,
) -> decent_store::Result<Vec<(PathBuf, Store, Snapshot)>> {
    let shelf = archive.shelf(uid);
    let of_member = |index: u32, status: JobStatus| {
        Some((index.to_string().into(), archive.member(uid, Some(index)).store(), status.outputs?))
    };
    let members = ledger::members(&shelf, (status, None), of_member)?;
    Ok(members
        .into_iter()
        .flatten()
        .chain(status.outputs.map(|it| (PathBuf::new(), shelf.store(), it)))
        .collect())
}
