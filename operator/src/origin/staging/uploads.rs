//! Files from a submitter's machine. A Job's spec names them by hash, and only those very bytes are
//! taken, so whoever may create the Job has decided what is stored.

use super::cache::Cache;
use crate::{origin::drive, site::Site};
use decent_link::Failure;
use decent_model::{Digest, Name};
use std::sync::Arc;

type Arriving = Arc<tokio::sync::Mutex<Vec<Digest>>>;

fn awaiting(
    site: &Site,
    (namespace, uid): (&Name, &Name),
    upload: Option<Digest>,
) -> Result<Arriving, Failure> {
    let table = site.origin.table();
    let job = table.jobs.get(uid).filter(|job| job.namespace == *namespace);
    let job = job.filter(|job| {
        upload.is_none() || job.wishes.spec.inputs.iter().any(|input| input.upload == upload)
    });
    job.map(|job| job.inbox.arriving.clone())
        .ok_or_else(|| Failure::refused("no Job names that upload"))
}

/// Returns the chunks that are missing, a page at a time.
pub async fn manifest(
    site: &Arc<Site>,
    job: (&Name, &Name),
    digest: Digest,
    stored: Vec<u8>,
) -> Result<Vec<Digest>, Failure> {
    let arriving = awaiting(site, job, Some(digest))?;
    let (chunks, missing) = Cache::of(site, job.0).admit(digest, stored).await?;
    if missing.is_empty() {
        // The cache lets go of it after a day, and the job may wait for longer.
        let (own, _store) = (site.origin.archive.shelf(job.1).store(), arriving.lock().await);
        Cache::of(site, job.0).work(move |cache| own.copy_from(&cache.store(), digest)).await?;
        drive::update(site, job.1, |job| {
            if job.start.value().is_none() {
                job.start = Default::default();
                job.stir();
            }
        });
    } else {
        *arriving.lock().await = chunks;
    }
    Ok(missing)
}

pub async fn chunk(
    site: &Site,
    job: (&Name, &Name),
    digest: Digest,
    stored: Vec<u8>,
) -> Result<(), Failure> {
    if awaiting(site, job, None)?.lock().await.binary_search(&digest).is_err() {
        return Err(Failure::unavailable(
            "that chunk is of no upload in hand; send the upload again",
        ));
    }
    Ok(Cache::of(site, job.0).work(move |cache| cache.store().admit_chunk(digest, &stored)).await?)
}
