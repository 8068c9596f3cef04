//! What an origin asks for apart from any placement: files to and from data roots, and the outputs of
//! a job that still runs. Each goes on in the background while the origin asks how it is.

use crate::{agent::Agent, cache, staging};
use decent_link::{
    Failure, lock,
    transfer::{Origin, in_store},
};
use decent_model::{DataPath, Digest, PlacementId, Profile, Snapshot, validate::is_inside};
use decent_protocol::wire::{Chore, Errand};
use decent_store::{At, Clash, Restorer};
use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

/// Less than a request may take.
const HOLD: Duration = Duration::from_secs(5);
/// How long a result waits to be asked for.
const MEMORY: Duration = Duration::from_secs(120);
const MAX_ERRANDS: usize = 64;

type Outcome = Option<Result<Snapshot, Failure>>;

#[derive(Default)]
pub struct Errands(Mutex<HashMap<Digest, watch::Receiver<Outcome>>>);

/// `None` while it is under way.
pub async fn answer(agent: Arc<Agent>, errand: Errand) -> Result<Option<Snapshot>, Failure> {
    let ticket = errand.ticket;
    let mut outcome = {
        let mut all = lock(&agent.errands.0);
        if all.len() >= MAX_ERRANDS && !all.contains_key(&ticket) {
            return Err(Failure::unavailable(format!(
                "the agent has {MAX_ERRANDS} transfers in hand"
            )));
        }
        let begin = || {
            let (agent, (done, outcome)) = (agent.clone(), watch::channel(None));
            tokio::spawn(async move {
                done.send_replace(Some(run(&agent, errand).await));
                agent.cache.want_sweep();
                tokio::select! { () = done.closed() => {}, () = sleep(MEMORY) => {} }
                lock(&agent.errands.0).remove(&ticket);
            });
            outcome
        };
        all.entry(ticket).or_insert_with(begin).clone()
    };
    let _ = timeout(HOLD, outcome.wait_for(Option::is_some)).await;
    let result = outcome.borrow().clone();
    result.inspect(|_| drop(lock(&agent.errands.0).remove(&ticket))).transpose()
}

async fn run(
    agent: &Agent,
    Errand { id, namespace, chore, ticket }: Errand,
) -> Result<Snapshot, Failure> {
    let (shelf, profile) =
        (cache::shelf(agent, &id.origin, &namespace).await?, agent.view.profile());
    let origin = || Ok(Origin { link: agent.link()?, id: id.clone() });
    let snapshot = match chore {
        Chore::Export(data) => {
            let save = move |store: &_| {
                Ok(below_root(&profile, &data, false)
                    .map(|path| decent_store::Store::snapshot_item(store, &path)))
            };
            in_store(&shelf.store, save).await??.map_err(Failure::refused)?
        }
        Chore::Import(data, snapshot) => {
            // The copy of an earlier run must not land on that of a later one.
            let _turn = agent.cache.turn(Digest::of(id.uid.as_bytes())).await;
            shelf.fill(origin, snapshot.manifest).await?;
            let write = move |store: &decent_store::Store| {
                let (manifest, aside) =
                    (store.manifest(snapshot.manifest)?, format!("{ticket:.12}"));
                let mut restorer = Restorer::new(&manifest, |chunk| store.stored_chunk(chunk));
                Ok(below_root(&profile, &data, true)
                    .map(|dir| restorer.restore(&dir, Clash::SetAside(&aside))))
            };
            in_store(&shelf.store, write).await??.map_err(Failure::refused)?;
            return Ok(snapshot);
        }
        Chore::Peek(member, number) => {
            let hosted = agent.inspect(&PlacementId { member, number, ..id.clone() }).await;
            let entry = hosted
                .map(|hosted| hosted.entry().clone())
                .filter(|it| it.offer.namespace == namespace);
            let run = entry.as_ref().and_then(|entry| entry.latest_work());
            let (entry, run) =
                entry.zip(run).ok_or_else(|| Failure::refused("it is not running there"))?;
            let layout = agent.layout.clone();
            in_store(&shelf.store, move |store| {
                staging::new_and_changed(&layout, &entry.offer, run, store)
            })
            .await?
        }
    };
    origin()?.push(&shelf.store, snapshot.manifest).await?;
    Ok(snapshot)
}

/// Where a path really is, unless it leaves its root. One that is to be written becomes a directory.
fn below_root(profile: &Profile, data: &DataPath, to_write: bool) -> Result<PathBuf, Failure> {
    let name = &data.root;
    let root = profile
        .data_root(name)
        .ok_or_else(|| Failure::refused(format!("there is no data root {name}")))?;
    if to_write && !root.writable {
        return Err(Failure::refused(format!("the data root {name} is not writable")));
    }
    let top =
        Path::new(&root.path).canonicalize().at(root.path.as_ref()).map_err(Failure::refused)?;
    let path = top.join(&data.path);
    let nearest = path.ancestors().find_map(|part| part.canonicalize().ok());
    if !is_inside(data.path.as_bytes()) || !nearest.is_some_and(|part| part.starts_with(&top)) {
        return Err(Failure::refused(format!("{:?} leads out of the data root {name}", data.path)));
    }
    let made = to_write.then(|| std::fs::create_dir_all(&path)).transpose();
    made.and_then(|_| path.canonicalize()).at(data.path.as_ref()).map_err(Failure::refused)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn no_path_leaves_its_root_and_only_a_writable_root_is_written() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().join("root");
        std::fs::create_dir_all(root.join("set")).unwrap();
        std::os::unix::fs::symlink("..", root.join("up")).unwrap();
        let roots =
            json!([{"name": "ro", "path": root}, {"name": "rw", "path": root, "writable": true}]);
        let profile: Profile = serde_json::from_value(json!({"dataRoots": roots})).unwrap();
        let works = |root, path, to_write| {
            let data = serde_json::from_value(json!({"root": root, "path": path})).unwrap();
            below_root(&profile, &data, to_write).is_ok()
        };
        assert!(works("ro", "set", false) && works("rw", "new/deep", true));
        for (root, path, to_write) in [
            ("ro", "set", true),
            ("ro", "up", false),
            ("rw", "up/new", true),
            ("rw", "../new", true),
            ("rw", "/etc", false),
            ("no", "set", false),
        ] {
            assert!(!works(root, path, to_write), "{root} {path}");
        }
        assert!(!dir.path().join("new").exists());
    }
}
