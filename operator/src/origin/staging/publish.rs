//! Copying a job's outputs to S3 and to data roots. Only a result that has been accepted is copied, so a
//! replaced attempt can leave nothing there.

use super::{
    cache::Cache,
    errands, outputs_of,
    web::{self, Web},
};
use crate::{
    origin::{
        environment::{Kind as Object, Objects, Values},
        reading::{self, Key},
        table::Tracked,
    },
    site::Site,
};
use anyhow::{Context, Result, anyhow};
use decent_link::blocking;
use decent_model::{DataPath, Digest, Name, Output, Patterns, Phase, Snapshot};
use decent_protocol::{owner::Stall, wire::Chore};
use decent_store::{Assembly, Entry, Error, Kind, Restorer, Store};
use futures::{StreamExt, TryStreamExt};
use object_store::{
    Attribute, GetOptions, ObjectStore, buffered::BufWriter, path::Path as ObjectKey,
};
use std::{path::PathBuf, sync::Arc, time::Duration};
use tokio::{io::AsyncWriteExt, runtime::Handle};

/// Files that are being written to S3 at once.
const WINDOW: usize = 8;
/// S3 takes at most 10,000 parts for one object.
const PARTS: u64 = 9000;

type Sources = Arc<[(PathBuf, Store, Snapshot)]>;

/// Starts the copying if it is due, and tells the job how it went.
pub fn mind(site: &Arc<Site>, job: &mut Tracked) {
    let (spec, status) = (&job.wishes.spec, job.owner.recorded());
    let Some(to) = spec
        .destinations()
        .filter(|_| status.owes_outputs(spec) && job.owner.status().phase == Phase::Succeeded)
    else {
        return job.publishing = Default::default();
    };
    let key = Key::of((to, status.outputs, status.finished_at, status.rerun));
    if job.publishing.is_due(key, Duration::MAX) && !job.wishes.on_hold {
        let (own, outputs, status) = (site.clone(), spec.outputs.clone(), status.clone());
        let (namespace, uid) = (job.namespace.clone(), job.uid.clone());
        let work = async move {
            let (site, of, _turn) =
                (own.clone(), uid.clone(), own.origin.stagers(&namespace).acquire_owned().await);
            let sources: Sources =
                blocking(move || outputs_of(&site.origin.archive, &of, &status)).await?.into();
            for output in outputs {
                send(&own, (&namespace, &uid), sources.clone(), output).await?;
            }
            anyhow::Ok(())
        };
        let stall = |error| Stall { reason: "CannotPublish", message: format!("{error:#}") };
        reading::begin(site, job, (|job| &mut job.publishing, key), async move {
            work.await.map_err(stall)
        });
    }
    if let Some(result) = job.publishing.result(key) {
        job.owner.published(result.clone().map(|()| to).map_err(|stall| stall.message));
    }
}

async fn send(site: &Site, job: (&Name, &Name), sources: Sources, output: Output) -> Result<()> {
    let include = Patterns::new(&output.include)?;
    if let Some(data) = output.data {
        return to_data_root(site, job, sources, include, data).await;
    }
    let (url, mut objects) =
        (output.url.context("an output has no destination")?, Objects::new(site, job.0));
    let secret = match &output.secret {
        Some(name) => {
            objects.all(Object::Secret, name).await.map_err(|stall| anyhow!(stall.message))?.clone()
        }
        None => Values::new(),
    };
    let write = async {
        to_s3(Web::new(&site.settings.private_hosts)?.bucket(&url, &secret)?, sources, include)
            .await
    };
    write.await.map_err(|error| {
        anyhow!("cannot write to {}: {}", web::shown(&url), web::without(&secret, &error))
    })
}

async fn to_data_root(
    site: &Site,
    job: (&Name, &Name),
    sources: Sources,
    include: Patterns,
    data: DataPath,
) -> Result<()> {
    let (subsystem, host) = errands::keeper(site, job.0, &data).map_err(|why| anyhow!(why))?;
    let gather = move |cache: &Cache| {
        let store = cache.store();
        let mut assembly = Assembly::new(&store);
        for (folder, source, outputs) in sources.iter() {
            let wanted = |path: &_| include.is_empty() || include.cover(path);
            assembly.graft(
                folder,
                (source, &source.manifest(outputs.manifest)?),
                "".as_ref(),
                wanted,
            )?;
        }
        let all = assembly.finish()?;
        cache.keep_snapshot(all.manifest, &store.manifest(all.manifest)?).map(|()| all)
    };
    let (all, path) = (Cache::of(site, job.0).work(gather).await?, data.path.clone());
    let written = errands::run(site, job, &host, Chore::Import(data, all)).await;
    written.map(drop).with_context(|| format!("cannot write to {path} on {subsystem}"))
}

/// S3 has no links and no empty folders.
async fn to_s3(
    (bucket, prefix): (impl ObjectStore, ObjectKey),
    sources: Sources,
    include: Patterns,
) -> Result<()> {
    let (bucket, include): (Arc<dyn ObjectStore>, _) = (Arc::new(bucket), Arc::new(include));
    // One job's files are dealt out in runs, since neighbours share chunks.
    let shares = (WINDOW / sources.len().max(1)).max(1);
    let parts: Vec<(usize, usize)> =
        (0..sources.len()).flat_map(|at| (0..shares).map(move |share| (at, share))).collect();
    // A thread outlives this task, and must not write over the outputs of a later run.
    let wanted = Arc::new(());
    let write = |(at, share): (usize, usize)| {
        let wanted = Arc::downgrade(&wanted);
        let (sources, bucket, prefix, include) =
            (sources.clone(), bucket.clone(), prefix.clone(), include.clone());
        blocking(move || {
            let (folder, store, outputs) = &sources[at];
            let manifest = store.manifest(outputs.manifest)?;
            let is_wanted = |it: &&Entry| {
                matches!(it.kind, Kind::File { .. })
                    && (include.is_empty() || include.cover(&it.path))
            };
            let files: Vec<&Entry> = manifest.entries().iter().filter(is_wanted).collect();
            let mut restorer = Restorer::new(&manifest, |chunk| store.stored_chunk(chunk));
            for entry in
                files.chunks(files.len().div_ceil(shares).max(1)).nth(share).unwrap_or_default()
            {
                let path = folder.join(&entry.path);
                let name = path.to_str().with_context(|| format!("S3 cannot name {path:?}"))?;
                let key = prefix.parts().chain(ObjectKey::parse(name)?.parts()).collect();
                put((&bucket, key), (outputs.manifest, entry), &mut restorer, || {
                    wanted.strong_count() > 0
                })?;
            }
            anyhow::Ok(())
        })
    };
    futures::stream::iter(parts).map(write).buffer_unordered(WINDOW).try_collect().await
}

/// An object says which outputs it came from, so that another try passes over it.
fn put<F: Fn(Digest) -> decent_store::Result<Vec<u8>> + Sync>(
    (bucket, key): (&Arc<dyn ObjectStore>, ObjectKey),
    (outputs, entry): (Digest, &Entry),
    restorer: &mut Restorer<F>,
    is_wanted: impl Fn() -> bool,
) -> Result<()> {
    let (runtime, (label, mark)) =
        (Handle::current(), (Attribute::Metadata("decentsched".into()), outputs.to_string()));
    let there =
        runtime.block_on(bucket.get_opts(&key, GetOptions { head: true, ..GetOptions::default() }));
    if there.is_ok_and(|there| there.attributes.get(&label).is_some_and(|found| **found == *mark)) {
        return Ok(());
    }
    let part = (entry.size() / PARTS).max(8 << 20) as usize;
    let writer = BufWriter::with_capacity(bucket.clone(), key, part).with_max_concurrency(2);
    let mut writer = writer.with_attributes([(label, mark)].into_iter().collect());
    let go_on = || is_wanted().then_some(()).ok_or(Error::Fetch("it is no longer wanted".into()));
    let write = |bytes: &[u8]| {
        go_on()?;
        runtime.block_on(writer.write_all(bytes)).map_err(|error| Error::Fetch(error.to_string()))
    };
    if let Err(error) = restorer.read(entry, write).and_then(|()| go_on()) {
        let _ = runtime.block_on(writer.abort());
        return Err(error.into());
    }
    Ok(runtime.block_on(writer.shutdown())?)
}
