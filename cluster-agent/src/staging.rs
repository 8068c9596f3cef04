//! A placement's files: fetching what it starts from, and collecting and sending what it makes.

use crate::{agent::Agent, journal, layout::Layout};
use anyhow::Result;
use decent_link::{Failure, blocking, transfer::Origin};
use decent_model::{Generation, PlacementId, Snapshot};
use decent_protocol::{
    hosted::{Done, Entry, Parcel},
    spool::{LOG_FILE, STORE_DIR},
    wire::{Offer, Stay},
};
use decent_store::{
    Restorer, Stamp, Store,
    disk::{self, Outlives},
};
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
};

const WORK_DIR: &str = "work";
/// What a user's own directory held before the job started.
const STAMPS_FILE: &str = "stamps.json";

/// For each run, the length of its log that the origin holds.
pub type Shipped = BTreeMap<u32, u64>;

pub fn work_dir(layout: &Layout, offer: &Offer, run: u32) -> PathBuf {
    offer
        .spec
        .work_dir
        .as_ref()
        .map_or_else(|| layout.run(&offer.id, run).join(WORK_DIR), PathBuf::from)
}

/// The store that holds a checkpoint. Each run has its own, so a replaced one can spoil no other's.
pub fn holder(layout: &Layout, id: &PlacementId, generation: &Generation) -> PathBuf {
    if generation.placement == id.number {
        layout.run(id, generation.run).join(STORE_DIR)
    } else {
        layout.staged(id)
    }
}

pub async fn fetch(agent: &Agent, entry: &Entry) -> Result<Done> {
    let offer = &entry.offer;
    if let Some(dir) = offer.spec.work_dir.clone() {
        let (layout, id) = (agent.layout.clone(), offer.id.clone());
        let stamps = match blocking(move || decent_store::stamps(dir.as_ref())).await {
            Ok(stamps) => stamps,
            Err(error) => return Ok(Done::Refused(format!("the workDir cannot be used: {error}"))),
        };
        let dir = layout.placement(&id);
        blocking(move || {
            disk::private_dir(&dir).and_then(|()| {
                disk::write_json(&dir.join(STAMPS_FILE), &stamps, Outlives::PowerCut)
            })
        })
        .await?;
    }
    // Inputs are needed even beside a checkpoint, to tell them from outputs.
    for snapshot in
        offer.inputs.iter().chain(offer.checkpoint.as_ref().map(|generation| &generation.snapshot))
    {
        let origin = Origin { link: agent.link()?, id: offer.id.clone() };
        match origin.pull(&agent.layout.staged_store(&offer.id), snapshot.manifest).await {
            Err(Failure::Refused(why)) => {
                return Ok(Done::Refused(format!("the job's files cannot be fetched: {why}")));
            }
            other => other?,
        }
    }
    Ok(Done::Ok)
}

pub async fn collect(agent: &Agent, entry: &Entry, run: u32) -> Result<Done> {
    let (layout, offer) = (agent.layout.clone(), entry.offer.clone());
    let outputs = blocking(move || new_and_changed(&layout, &offer, run)).await;
    Ok(Done::Collected(
        outputs.map_err(|error| anyhow::anyhow!("cannot collect the outputs: {error}"))?,
    ))
}

/// `None` if there are no such files, or not even a work directory.
fn new_and_changed(
    layout: &Layout,
    offer: &Offer,
    run: u32,
) -> decent_store::Result<Option<Snapshot>> {
    let (store, dir) = (layout.staged_store(&offer.id), work_dir(layout, offer, run));
    if decent_store::if_present(decent_store::At::at(dir.metadata(), &dir))?.is_none() {
        return Ok(None);
    }
    let untouched: HashSet<Stamp> =
        disk::read_json(&layout.placement(&offer.id).join(STAMPS_FILE))?.unwrap_or_default();
    let inputs = offer.inputs.map(|inputs| store.manifest(inputs.manifest)).transpose()?;
    let given: HashMap<_, _> = inputs
        .iter()
        .flat_map(|inputs| inputs.entries())
        .map(|entry| (entry.path.as_path(), entry))
        .collect();
    let mut restorer =
        inputs.as_ref().map(|inputs| Restorer::new(inputs, |chunk| store.stored_chunk(chunk)));
    let wanted = |path: &std::path::Path, metadata: &_| match given.get(path).zip(restorer.as_mut())
    {
        Some((entry, restorer)) => restorer.matches(entry, &dir).map(|same| !same),
        None => Ok(!untouched.contains(&Stamp::new(path, metadata))),
    };
    Ok(Some(store.snapshot(&dir, wanted)?).filter(|outputs| outputs.files > 0))
}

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
        origin
            .push(&Store::new(holder(layout, &id, generation)), generation.snapshot.manifest)
            .await?;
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
    if keep_files {
        tracing::warn!(dir = %layout.placement(&id).display(), "the origin gave up on this job; its files are left here");
    }
    blocking(move || {
        if !keep_files {
            disk::remove_tree(&layout.placement(&id))?;
        }
        journal::retire(&layout, &id, stay.as_ref())
    })
    .await?;
    Ok(Done::Ok)
}
