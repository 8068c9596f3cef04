//! Sending a job the files from this machine that its spec names by hash. Only what the site lacks
//! is sent, so an upload that is cut carries on.

use crate::{print::progress, results::Desk};
use anyhow::{Context, Result, bail, ensure};
use decent_crds::Job;
use decent_model::{Digest, Snapshot};
use decent_store::{Error, Place, Store, disk::Outlives};
use indicatif::ProgressBar;
use kube::ResourceExt;
use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};
use tokio::runtime::Handle;

pub struct Upload {
    path: PathBuf,
    pub snapshot: Snapshot,
    manifest: Vec<u8>,
}

/// A store that has every chunk but those that are `wanted`, and sends those on.
#[derive(Default)]
struct Sieve {
    wanted: HashSet<String>,
    send: Option<(Desk, String, Handle)>,
    manifest: Arc<OnceLock<Vec<u8>>>,
    bar: Option<ProgressBar>,
}

impl Place for Sieve {
    fn path(&self) -> &Path {
        "the upload".as_ref()
    }

    fn has(&self, name: &str) -> decent_store::Result<bool> {
        let has = !self.wanted.contains(name);
        self.bar.iter().filter(|_| has).for_each(|bar| bar.inc(decent_store::CHUNK as u64));
        Ok(has)
    }

    fn put(&self, name: &str, bytes: &[u8], _: Outlives) -> decent_store::Result<()> {
        match self.send.as_ref().filter(|_| self.wanted.contains(name)) {
            Some((desk, base, runtime)) => {
                let sent = runtime.block_on(desk.post(&format!("{base}/chunks/{name}"), bytes));
                sent.map_err(|error| Error::Fetch(format!("{error:#}")))?;
                self.bar.iter().for_each(|bar| bar.inc(decent_store::CHUNK as u64));
            }
            None => drop(self.manifest.set(bytes.into())),
        }
        Ok(())
    }

    fn get(&self, name: &str) -> decent_store::Result<Vec<u8>> {
        Err(Error::Io { path: name.into(), cause: std::io::ErrorKind::NotFound.into() })
    }

    fn list(&self) -> decent_store::Result<HashMap<String, u64>> {
        Ok(HashMap::new())
    }

    fn remove(&self, _: &str) -> decent_store::Result<()> {
        Ok(())
    }
}

impl Upload {
    /// Reads all of a file or folder.
    pub fn hash(path: PathBuf) -> Result<Self> {
        let bar = progress(
            format!("Reading {}", path.display()),
            path.metadata().ok().filter(|it| it.is_file()).map(|it| it.len()),
        );
        let sieve = Sieve { bar: Some(bar), ..Sieve::default() };
        let manifest = sieve.manifest.clone();
        let snapshot = Store::in_place(sieve).snapshot_item(&path)?;
        Ok(Self { path, snapshot, manifest: manifest.get().cloned().unwrap_or_default() })
    }

    async fn send(&self, desk: &Desk, base: &str) -> Result<()> {
        let (shown, mut before) = (self.path.display(), Vec::new());
        loop {
            let offered = desk
                .post(&format!("{base}/manifests/{}", self.snapshot.manifest), &self.manifest)
                .await?;
            let missing: Vec<Digest> = serde_json::from_slice(&offered)?;
            if missing.is_empty() {
                return Ok(());
            }
            ensure!(missing != before, "the site keeps none of {shown}");
            let sieve = Sieve {
                wanted: missing.iter().map(Digest::to_string).collect(),
                send: Some((desk.clone(), base.into(), Handle::current())),
                bar: Some(progress(format!("Sending {shown}"), Some(self.snapshot.bytes))),
                ..Sieve::default()
            };
            let again =
                tokio::task::block_in_place(|| Store::in_place(sieve).snapshot_item(&self.path))?;
            ensure!(again == self.snapshot, "{shown} changed while it was being sent");
            before = missing;
        }
    }
}

pub async fn send_all(desk: &Desk, job: &Job, uploads: &[Upload]) -> Result<()> {
    let uid = job.uid().context("the Job has no UID")?;
    desk.await_job(&job.name_any(), &uid).await?;
    for upload in uploads {
        upload.send(desk, &format!("uids/{uid}")).await?;
    }
    Ok(())
}

/// `decent upload`. Without `sources`, each input is looked for at its own path.
pub async fn run(desk: &Desk, job: &Job, sources: &[String]) -> Result<()> {
    let awaited: Vec<_> = job.spec.inputs.iter().filter(|input| input.upload.is_some()).collect();
    ensure!(!awaited.is_empty(), "the job {} has no input to be uploaded", job.name_any());
    let local = |text: &String| {
        crate::submit::input(text)?.1.with_context(|| format!("{text} is not on this machine"))
    };
    let mut paths: Vec<PathBuf> = sources.iter().map(local).collect::<Result<_>>()?;
    paths.extend(
        awaited.iter().filter(|_| sources.is_empty()).map(|input| PathBuf::from(&input.path)),
    );
    let mut uploads = Vec::new();
    for path in paths {
        let upload = tokio::task::block_in_place(|| Upload::hash(path))?;
        if awaited.iter().all(|input| input.upload != Some(upload.snapshot.manifest)) {
            bail!(
                "{} is not, or is no longer, what the Job names by its hash",
                upload.path.display()
            );
        }
        uploads.push(upload);
    }
    send_all(desk, job, &uploads).await?;
    let (files, bytes) = uploads
        .iter()
        .fold((0, 0), |sum, it| (sum.0 + it.snapshot.files, sum.1 + it.snapshot.bytes));
    println!("The site has the {files} files, {bytes} bytes.");
    Ok(())
}
