//! Having an agent move files between its cluster and a namespace's cache.

use super::cache::Cache;
use crate::{origin::drive::placement_id, relay, site::Site};
use decent_link::{Failure, Reply, identity::random_secret, lock};
use decent_model::{DataPath, Digest, Host, Name, Snapshot, admits};
use decent_protocol::wire::{Chore, Data, Errand, ToAgent};
use std::{collections::HashMap, sync::Mutex};

/// By ticket: the job, its namespace, and the agent that may use that namespace's cache meanwhile.
#[derive(Default)]
pub struct Errands(Mutex<HashMap<Digest, (Name, Name, Host)>>);

struct Leave<'a>(&'a Errands, Digest);

impl Drop for Leave<'_> {
    fn drop(&mut self) {
        lock(&self.0.0).remove(&self.1);
    }
}

pub async fn run(
    site: &Site,
    (namespace, uid): (&Name, &Name),
    host: &Host,
    chore: Chore,
) -> Result<Snapshot, Failure> {
    let ticket = Digest::of(random_secret().map_err(Failure::unavailable)?.as_bytes());
    let errands = &site.origin.errands;
    lock(&errands.0).insert(ticket, (uid.clone(), namespace.clone(), host.clone()));
    let _leave = Leave(errands, ticket);
    let errand =
        Errand { ticket, id: placement_id(site, (uid, 0), 0), namespace: namespace.clone(), chore };
    loop {
        // The agent holds its answer back for a while. One that would not must not make this spin.
        let pace = tokio::time::sleep(crate::api::RETRY);
        match relay::to_agent(site, host, ToAgent::Errand(errand.clone().into())).await?.read()? {
            Some(snapshot) => return Ok(snapshot),
            None => pace.await,
        }
    }
}

/// The Subsystem that has a data root, and its agent for this namespace.
pub fn keeper(
    site: &Site,
    namespace: &Name,
    DataPath { root, subsystem, .. }: &DataPath,
) -> Result<(Name, Host), String> {
    let directory = site.federation.read();
    let names =
        directory.subsystems.keys().filter(|name| subsystem.as_ref().is_none_or(|it| it == *name));
    let mut found = names.filter_map(|name| {
        let cluster = directory.cluster(name).ok()?;
        cluster.load.as_ref().ok()?.offers.as_ref().filter(|it| it.data_roots.contains(root))?;
        let mut seats = cluster.seats.iter().filter(|seat| admits(&seat.namespaces, namespace));
        Some((name.clone(), seats.find_map(|seat| seat.host.clone())?))
    });
    match (found.next(), found.next()) {
        (Some(only), None) => Ok(only),
        (Some(one), Some(other)) => Err(format!(
            "both {} and {} have a data root {root}; name the subsystem",
            one.0, other.0
        )),
        _ => Err(match subsystem {
            Some(name) => {
                format!("{name} is not ready, or has no data root {root} for this namespace")
            }
            None => format!("no Subsystem that is ready has a data root {root} for this namespace"),
        }),
    }
}

/// Answers an agent's request for an errand's files.
pub async fn files(
    site: &Site,
    from: &Host,
    uid: &Name,
    data: Data,
    body: Vec<u8>,
) -> Result<Reply, Failure> {
    let known =
        lock(&site.origin.errands.0).values().find(|it| it.0 == *uid && it.2 == *from).cloned();
    let (_, namespace, _) =
        known.ok_or_else(|| Failure::refused("this agent has no errand for that job"))?;
    let cache = Cache::of(site, &namespace);
    match data {
        Data::GetManifest(digest) => {
            Ok(Reply::bytes(cache.work(move |it| it.store().stored_manifest(digest)).await?))
        }
        Data::GetChunk(digest) => {
            Ok(Reply::bytes(cache.work(move |it| it.store().stored_chunk(digest)).await?))
        }
        Data::PutChunk(digest) => {
            Reply::of(&cache.work(move |it| it.store().admit_chunk(digest, &body)).await?)
        }
        Data::PutManifest(digest) => Reply::of(&cache.admit(digest, body).await?.1),
        Data::AppendLog { .. } => Err(Failure::refused("an errand has no log")),
    }
}
