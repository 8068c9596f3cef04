//! A placement's files: fetching what it starts from, and collecting and sending what it makes.

use crate::{agent::Agent, cache, journal, layout::Layout};
use anyhow::{Result, ensure};
use decent_link::{
    Failure, blocking,
    transfer::{Origin, in_store},
};
use decent_model::{Digest, Ending, Generation, PlacementId, Snapshot};
use decent_protocol::{
    hosted::{Done, Entry, Parcel},
    spool::{LOG_FILE, STORE_DIR},
    wire::{Offer, Outcome, Stay},
};
use decent_store::{
    At, Restorer, Stamp, Store,
    disk::{self, Outlives},
};
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

const STAMPS_FORMAT: u32 = 1;

const WORK_DIR: &str = "work";
const WORTH_CACHING: u64 = 8 << 20;

/// For each run, the length of its log that the origin holds.
pub type Shipped = BTreeMap<u32, u64>;

/// `home` is the placement's directory.
pub fn work_dir(home: &Path, offer: &Offer, run: u32) -> PathBuf {
    offer
        .spec
        .work_dir
        .as_ref()
        .map_or_else(|| home.join(run.to_string()).join(WORK_DIR), PathBuf::from)
}

pub async fn home(agent: &Agent, id: &PlacementId) -> Result<PathBuf> {
    let (layout, id, profile) = (agent.layout.clone(), id.clone(), agent.view.profile());
    blocking(move || layout.make_placement(&id, &profile)).await
}

/// The store that holds a checkpoint. Each run has its own, so a replaced one can spoil no other's.
pub fn holder(layout: &Layout, id: &PlacementId, generation: &Generation) -> PathBuf {
    if generation.placement == id.number {
        layout.run(id, generation.run).join(STORE_DIR)
    } else {
        layout.staged(id)
    }
}

/// Inputs are needed even beside a checkpoint, to tell them from outputs.
fn starting_files(offer: &Offer) -> impl Iterator<Item = Snapshot> {
    offer.inputs.into_iter().chain(offer.checkpoint.as_ref().map(|generation| generation.snapshot))
}

/// Checks a user's own directory, and notes what it held before the job first started.
fn take_stock(layout: &Layout, offer: &Offer, dir: &Path) -> Result<()> {
    let dir = dir.canonicalize().at(dir)?;
    let root = layout.root();
    ensure!(
        !root.starts_with(&dir) && !dir.starts_with(root),
        "it overlaps the agent's own directory, {}",
        root.display()
    );
    if !offer.has_started {
        disk::write_versioned(
            &layout.stamps(offer),
            STAMPS_FORMAT,
            &decent_store::stamps(&dir)?,
            Outlives::PowerCut,
        )?;
    }
    Ok(())
}

pub async fn fetch(agent: &Agent, entry: &Entry) -> Result<Done> {
    let offer = &entry.offer;
    if let Some(dir) = offer.spec.work_dir.clone() {
        let (layout, offer) = (agent.layout.clone(), offer.clone());
        if let Err(error) = blocking(move || take_stock(&layout, &offer, dir.as_ref())).await {
            return Ok(Done::Refused(format!("the workDir cannot be used: {error}")));
        }
    }
    home(agent, &offer.id).await?;
    let unusable = |why| Ok(Done::Refused(format!("the job's files cannot be fetched: {why}")));
    match fetch_inputs(agent, entry).await {
        Err(Failure::Refused(why) | Failure::Lost(why)) => return unusable(why),
        other => other?,
    }
    match fetch_checkpoint(agent, entry).await {
        Err(Failure::Lost(why)) => Ok(Done::Lost(format!(
            "no sound copy is left, on the cluster or at the job's own site: {why}"
        ))),
        Err(Failure::Refused(why)) => unusable(why),
        other => Ok(other.map(|()| Done::Ok)?),
    }
}

/// Whether a store has a snapshot. One that is `suspect` is first rid of damaged chunks.
async fn is_whole(store: &Store, manifest: Digest, suspect: bool) -> Result<bool, Failure> {
    in_store(store, move |store| {
        suspect.then(|| store.scrub()).transpose().map(|_| store.holds(manifest))
    })
    .await
}

async fn fetch_inputs(agent: &Agent, Entry { offer, past, .. }: &Entry) -> Result<(), Failure> {
    let Some(Snapshot { manifest, .. }) = offer.inputs else { return Ok(()) };
    let suspect = past.last().is_some_and(|attempt| attempt.reason == Some(Ending::SetupFailed));
    let own = agent.layout.staged_store(&offer.id);
    if is_whole(&own, manifest, suspect).await? {
        return Ok(());
    }
    let shelf = cache::shelf(agent, &offer.id.origin, &offer.namespace).await?;
    if suspect {
        let scrub = move |store: &Store| {
            let chunks = store.manifest(manifest).map(|it| it.chunks()).unwrap_or_default();
            chunks.into_iter().try_for_each(|chunk| store.scrub_chunk(chunk).map(drop))
        };
        in_store(&shelf.store, scrub).await?;
    }
    shelf.fill(|| Ok(Origin { link: agent.link()?, id: offer.id.clone() }), manifest).await?;
    in_store(&shelf.store, move |cached| own.copy_from(cached, manifest)).await
}

async fn fetch_checkpoint(agent: &Agent, entry: &Entry) -> Result<(), Failure> {
    let (Some(checkpoint), id) = (&entry.checkpoint, &entry.offer.id) else { return Ok(()) };
    let (store, manifest) =
        (Store::new(holder(&agent.layout, id, checkpoint)), checkpoint.snapshot.manifest);
    if is_whole(&store, manifest, entry.suspect).await? {
        return Ok(());
    }
    Origin { link: agent.link()?, id: id.clone() }.pull(&store, manifest).await
}

pub async fn collect(agent: &Agent, entry: &Entry, run: u32) -> Result<Done> {
    let (layout, offer) = (agent.layout.clone(), entry.offer.clone());
    let saved =
        entry.checkpoint.as_ref().map(|it| (holder(&layout, &offer.id, it), it.snapshot.manifest));
    let own = layout.staged_store(&offer.id);
    let save = move |store: &Store| {
        // What the last checkpoint holds need not be stored again. If it is damaged, it simply is.
        if saved.is_some_and(|(dir, manifest)| store.copy_from(&Store::new(dir), manifest).is_ok())
        {
            store.scrub()?;
        }
        let dir = work_dir(&layout.placement(&offer.id), &offer, run);
        if decent_store::if_present(dir.metadata().at(&dir))?.is_none() {
            return Ok(None);
        }
        let fetched: Vec<_> = starting_files(&offer).map(|snapshot| snapshot.manifest).collect();
        let outputs = new_and_changed(&layout, &offer, run, store)
            .inspect_err(|_| drop(store.retain(&fetched, &[])))?;
        Ok(Some(outputs).filter(|outputs| outputs.files > 0))
    };
    let outputs = in_store(&own, save)
        .await
        .map_err(|error| anyhow::anyhow!("cannot collect the outputs: {error}"))?;
    // The next job of a pipeline may come here too.
    if let Some(outputs) = outputs.filter(|outputs| outputs.bytes >= WORTH_CACHING)
        && let Ok(shelf) = cache::shelf(agent, &entry.offer.id.origin, &entry.offer.namespace).await
    {
        let _ =
            in_store(&shelf.store, move |cached| cached.copy_from(&own, outputs.manifest)).await;
    }
    Ok(Done::Collected(outputs))
}

/// Saves a run's outputs in a store.
pub fn new_and_changed(
    layout: &Layout,
    offer: &Offer,
    run: u32,
    into: &Store,
) -> decent_store::Result<Snapshot> {
    let (store, dir) =
        (layout.staged_store(&offer.id), work_dir(&layout.placement(&offer.id), offer, run));
    let untouched: HashSet<Stamp> =
        disk::read_versioned(&layout.stamps(offer), STAMPS_FORMAT)?.unwrap_or_default();
    let inputs = offer.inputs.map(|inputs| store.manifest(inputs.manifest)).transpose()?;
    let given: HashMap<_, _> = inputs
        .iter()
        .flat_map(|inputs| inputs.entries())
        .map(|entry| (entry.path.as_path(), entry))
        .collect();
    let mut restorer =
        inputs.as_ref().map(|inputs| Restorer::new(inputs, |chunk| store.stored_chunk(chunk)));
    let wanted = |path: &Path, metadata: &_| match given.get(path).zip(restorer.as_mut()) {
        Some((entry, restorer)) => restorer.matches(entry, &dir).map(|same| !same),
        None => Ok(!untouched.contains(&Stamp::new(path, metadata))),
    };
    into.snapshot(&dir, wanted)
}

/// A checkpoint is damaged in this cluster's store.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Spoilt(String);

pub async fn ship(
    agent: Arc<Agent>,
    id: PlacementId,
    parcel: Parcel,
    mut shipped: Shipped,
) -> Result<Shipped> {
    let (layout, origin) = (&agent.layout, Origin { link: agent.link()?, id: id.clone() });
    let dir = layout.placement(&id);
    let runs = blocking(move || runs(dir)).await?;
    for (&run, (dir, length)) in &runs {
        let held = shipped.entry(run).or_default();
        *held = origin.push_log(run, &dir.join(LOG_FILE), *held, *length).await?;
    }
    if let Some(generation) = &parcel.checkpoint {
        let pushed = origin
            .push(&Store::new(holder(layout, &id, generation)), generation.snapshot.manifest)
            .await;
        if let Err(Failure::Lost(why)) = pushed {
            return Err(Spoilt(why).into());
        }
        pushed?;
        // The checkpoint holds all that is worth having of the runs before its own.
        let superseded: Vec<PathBuf> = runs
            .range(..generation.run)
            .flat_map(|(_, (dir, _))| [dir.join(WORK_DIR), dir.join(STORE_DIR)])
            .collect();
        if let Err(error) =
            blocking(move || superseded.iter().try_for_each(|dir| disk::remove_tree(dir))).await
        {
            tracing::warn!(%id, %error, "cannot remove an earlier run's files");
        }
    }
    if let Some(outputs) = parcel.outputs {
        origin.push(&layout.staged_store(&id), outputs.manifest).await?;
    }
    Ok(shipped)
}

/// Each run's directory, and the length of its log.
fn runs(dir: PathBuf) -> decent_store::Result<BTreeMap<u32, (PathBuf, u64)>> {
    let describe = |(name, dir): (String, PathBuf)| {
        // On NFS, opening the file shows its true length, where a bare stat may not.
        let length = std::fs::File::open(dir.join(LOG_FILE))
            .and_then(|log| log.metadata())
            .map_or(0, |log| log.len());
        Some((name.parse().ok()?, (dir, length)))
    };
    Ok(disk::list(&dir)?.into_iter().filter_map(describe).collect())
}

pub async fn clean(
    agent: &Agent,
    entry: &Entry,
    stay: Option<Stay>,
    keep_files: bool,
) -> Result<Done> {
    let (layout, id) = (agent.layout.clone(), entry.offer.id.clone());
    let stamps = layout.stamps(&entry.offer);
    if keep_files {
        tracing::warn!(dir = %layout.placement(&id).display(), "the origin gave up on this job; its files are left here");
    }
    blocking(move || {
        if !keep_files {
            layout.remove_placement(&id)?;
        }
        // A run's instructions may hold the values of Secrets.
        for (dir, _) in runs(layout.placement(&id))?.into_values() {
            let specs = disk::list(&dir)?
                .into_iter()
                .filter(|(name, _)| name.starts_with("run.") && name.ends_with(".json"));
            specs.into_iter().try_for_each(|(_, path)| disk::remove_file(&path))?;
        }
        if stay
            .as_ref()
            .is_some_and(|stay| matches!(stay.report.outcome, Some(Outcome::Finished(_))))
        {
            disk::remove_file(&stamps)?;
        }
        journal::retire(&layout, &id, stay.as_ref()).inspect(|()| journal::keep_reserve(&layout))
    })
    .await?;
    agent.cache.want_sweep();
    Ok(Done::Ok)
}
