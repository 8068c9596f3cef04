//! `decent get`. Every byte is checked against its hash before it is written.

use crate::{
    print::{self, Format},
    results::{Desk, Shelf},
};
use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use decent_model::{Phase, Snapshot};
use decent_store::{CHUNK, Clash, Error, Manifest, Restorer};
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct Options {
    #[arg(value_parser = crate::job_name)]
    job: String,
    /// [default: one with the job's name]
    dir: Option<PathBuf>,
    /// Fetch the last checkpoint instead.
    #[arg(long)]
    checkpoint: bool,
    /// Only this member of an array. Otherwise each that has ended goes into a folder named by its index.
    #[arg(long, value_name = "INDEX")]
    member: Option<u32>,
    /// Say what was fetched in this form.
    #[arg(short, long, value_enum)]
    output: Option<Format>,
}

/// What there is to fetch, each with the folder that it goes in.
async fn find(
    desk: &Desk,
    options: &Options,
    dir: &Path,
) -> Result<Vec<(Shelf, Snapshot, PathBuf)>> {
    let (job, results) = (&options.job, desk.results(&options.job, options.member).await?);
    let (status, mut shelf) = (&results.status, desk.shelf(&results.uid, options.member));
    if status.array.is_some() {
        ensure!(!options.checkpoint, "each member has checkpoints of its own; give --member");
        let (results, members) = desk.members(job, None).await?;
        let ended = members.into_iter().filter(|member| member.phase.is_final());
        return Ok(ended
            .filter_map(|it| {
                Some((
                    desk.shelf(&results.uid, Some(it.index)),
                    it.outputs?,
                    dir.join(it.index.to_string()),
                ))
            })
            .collect());
    }
    let snapshot = match status.phase {
        _ if options.checkpoint => Some(
            status
                .checkpoint
                .as_ref()
                .with_context(|| format!("the job {job} has no checkpoint"))?
                .snapshot,
        ),
        phase if phase.is_final() => status.outputs,
        _ if results.deleted => bail!(
            "the job {job} was deleted before it ended, so it has no outputs; --checkpoint fetches its last checkpoint"
        ),
        Phase::Running => {
            eprintln!("The job is still running, so a file may be caught half written.");
            Some(shelf.peek().await?)
        }
        phase => bail!(
            "the job {job} is {phase:?}, so it has no outputs; --checkpoint fetches its last checkpoint"
        ),
    };
    Ok(snapshot.map(|snapshot| (shelf, snapshot, dir.into())).into_iter().collect())
}

async fn restore(
    (shelf, snapshot, dir): (Shelf, Snapshot, PathBuf),
    bar: ProgressBar,
) -> Result<()> {
    let manifest = Manifest::decode(
        snapshot.manifest,
        &shelf.get(&format!("manifests/{}", snapshot.manifest)).await?,
    )?;
    let (runtime, share) =
        (tokio::runtime::Handle::current(), snapshot.bytes / manifest.chunks().len().max(1) as u64);
    tokio::task::spawn_blocking(move || {
        let chunk = |digest| {
            let fetched = runtime.block_on(shelf.get(&format!("chunks/{digest}")));
            fetched
                .inspect(|_| bar.inc(share.min(CHUNK as u64)))
                .map_err(|error| Error::Fetch(format!("{error:#}")))
        };
        std::fs::create_dir_all(&dir)
            .with_context(|| format!("cannot create {}", dir.display()))?;
        Ok(Restorer::new(&manifest, chunk).restore(&dir, Clash::Replace).map(drop)?)
    })
    .await?
}

pub async fn fetch(desk: Desk, options: Options) -> Result<()> {
    let dir = options.dir.clone().unwrap_or(options.job.clone().into());
    let all = find(&desk, &options, &dir).await?;
    let (files, bytes) =
        all.iter().fold((0, 0), |sum, (_, it, _)| (sum.0 + u64::from(it.files), sum.1 + it.bytes));
    std::fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let (bar, is_empty) =
        (print::progress(format!("Fetching {}", options.job), Some(bytes)), all.is_empty());
    stream::iter(all)
        .map(|one| restore(one, bar.clone()))
        .buffer_unordered(8)
        .try_collect::<()>()
        .await?;
    drop(bar);
    match options.output {
        Some(format) => {
            print::data(&serde_json::json!({"dir": dir, "files": files, "bytes": bytes}), format)
        }
        None if is_empty => print::text(format!("The job {} wrote no files.\n", options.job)),
        None => {
            print::text(format!("Fetched {files} files, {bytes} bytes, into {}.\n", dir.display()))
        }
    }
}
