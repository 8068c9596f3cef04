//! `decent get`. Every byte is checked against its hash before it is written.

use crate::results::Desk;
use anyhow::{Context, Result, bail};
use decent_store::{Clash, Error, Manifest, Restorer};
use std::path::PathBuf;

pub async fn fetch(desk: Desk, job: &str, dir: PathBuf, checkpoint: bool) -> Result<()> {
    let results = desk.results(job).await?;
    let status = &results.status;
    let snapshot = if checkpoint {
        Some(
            status
                .checkpoint
                .as_ref()
                .with_context(|| format!("the job {job} has no checkpoint"))?
                .snapshot,
        )
    } else if status.phase.is_final() {
        status.outputs
    } else {
        let state = if results.deleted {
            "was deleted before it ended".to_owned()
        } else {
            format!("is {:?}", status.phase)
        };
        bail!(
            "the job {job} {state}, so it has no outputs; --checkpoint fetches its last checkpoint"
        );
    };
    std::fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let Some(snapshot) = snapshot else {
        println!("The job {job} wrote no files.");
        return Ok(());
    };
    let base = format!("uids/{}", results.uid);
    let manifest = Manifest::decode(
        snapshot.manifest,
        &desk.get(&format!("{base}/manifests/{}", snapshot.manifest)).await?,
    )?;
    let runtime = tokio::runtime::Handle::current();
    let chunk = |digest| {
        runtime
            .block_on(desk.get(&format!("{base}/chunks/{digest}")))
            .map_err(|error| Error::Fetch(format!("{error:#}")))
    };
    tokio::task::block_in_place(|| Restorer::new(&manifest, chunk).restore(&dir, Clash::Replace))?;
    println!(
        "Fetched {} files, {} bytes, into {}.",
        snapshot.files,
        manifest.bytes(),
        dir.display()
    );
    Ok(())
}
