//! Subsystems' statuses. Readiness is written when it changes; load figures only now and then.

use super::Directory;
use crate::{
    api,
    events::{self, News},
    site::Site,
};
use decent_crds::Subsystem;
use decent_link::now;
use decent_model::{Ability, Condition, ConditionKind, Name, SubsystemStatus, Time};
use decent_protocol::{
    lease::Moment,
    wire::{Door, brief},
};
use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

const FIGURES_INTERVAL: Duration = Duration::from_secs(30);
const PACE: Duration = Duration::from_millis(250);
/// Peers and agents are given this long to connect before a restarted operator says that they have not.
const GRACE: Duration = Duration::from_secs(5);

fn describe(directory: &Directory, name: &Name, now: Time) -> Option<SubsystemStatus> {
    let known = directory.subsystems.get(name)?;
    let cluster = directory.cluster(name);
    let load = cluster.as_ref().ok().and_then(|cluster| cluster.load.as_ref().ok());
    let (reason, message) = match cluster.as_ref().map(|cluster| (&cluster.load, &cluster.seats)) {
        Err(why) => ("NotConnected", why.as_str()),
        Ok((Err(why), _)) => ("NoFigures", why.as_str()),
        Ok((_, seats)) if !seats.is_empty() && seats.iter().all(|seat| seat.host.is_none()) => {
            ("NoAgent", "no agent that serves this site is connected")
        }
        Ok(_) => match directory.door(name) {
            Door::Open => ("Ready", ""),
            Door::Cordoned => ("Cordoned", "it takes no new jobs"),
            Door::Draining => {
                ("Draining", "it takes no new jobs, and those that it has are leaving")
            }
        },
    };
    let ready = (ConditionKind::Ready, reason == "Ready");
    let speed = known.spec.peer.as_ref().and_then(|peer| directory.peers.get(&peer.site)?.speed);
    let offers = load.and_then(|load| load.offers.as_deref());
    let kinds =
        offers.iter().flat_map(|offers| &offers.partitions).flat_map(|partition| &partition.kinds);
    let gpu_types: BTreeSet<String> =
        kinds.flat_map(|kind| kind.gpu_types.keys()).map(|name| brief(name)).collect();
    Some(SubsystemStatus {
        observed_generation: known.generation,
        system: offers.map(|offers| offers.system),
        gpu_types: gpu_types.into_iter().take(64).collect(),
        data_roots: offers.iter().flat_map(|offers| &offers.data_roots).take(64).cloned().collect(),
        nodes: load.map_or(0, |load| load.nodes.count(|group| group.up)),
        idle_nodes: load.map_or(0, |load| {
            load.nodes.count(|group| group.up && group.free.cpus == group.whole.cpus)
        }),
        queued_jobs: load.map_or(0, |load| load.queued_jobs),
        software: cluster.as_ref().map(|cluster| cluster.software.clone()).unwrap_or_default(),
        engines: load
            .iter()
            .flat_map(|load| &load.abilities.passed)
            .map(Ability::to_string)
            .collect(),
        link_speed: speed.map(|speed| (speed / 1e6).ceil() as u32),
        conditions: vec![Condition::after(
            &known.status.conditions,
            ready,
            (reason, &brief(message)),
            known.generation,
            now,
        )],
    })
}

/// With the object's UID, if its readiness has another reason than it had.
fn news_of(directory: &Directory, name: &Name, new: &Condition) -> Option<(String, News)> {
    let known = directory.subsystems.get(name)?;
    known.status.conditions.first().filter(|old| old.reason != new.reason)?;
    let is_bad = !["Ready", "Cordoned", "Draining"].contains(&&*new.reason);
    Some((
        known.uid.clone(),
        News { is_bad, reason: new.reason.clone(), message: new.message.clone() },
    ))
}

pub async fn keep_written(site: &Site) {
    let (mut changes, started) = (site.federation.changes(), now().mono);
    let mut written = HashMap::<Name, Moment>::new();
    loop {
        let _ = tokio::time::timeout(GRACE, changes.changed()).await;
        let at = now();
        let due: Vec<(Name, SubsystemStatus)> = {
            let directory = site.federation.read();
            written.retain(|name, _| directory.subsystems.contains_key(name));
            let is_due = |name: &Name, old: &SubsystemStatus, new: &SubsystemStatus| {
                let settled = new.conditions[0].reason == "Ready" || at.mono > started + GRACE;
                let rested =
                    written.get(name).is_none_or(|&last| at.mono > last + FIGURES_INTERVAL);
                settled
                    && (old.conditions != new.conditions
                        || (&old.engines, &old.data_roots, &old.gpu_types)
                            != (&new.engines, &new.data_roots, &new.gpu_types)
                        || old != new && rested)
            };
            let all = directory.subsystems.iter().filter_map(|(name, known)| {
                Some((name, known, describe(&directory, name, at.wall)?))
            });
            all.filter(|(name, known, new)| is_due(name, &known.status, new))
                .map(|(name, _, new)| (name.clone(), new))
                .collect()
        };
        for (name, status) in due.into_iter().filter(|_| site.election.is_leader()) {
            let news = news_of(&site.federation.read(), &name, &status.conditions[0]);
            match api::write_status::<Subsystem>(&site.client, (None, &name), None, &status).await {
                Ok(_) => {
                    news.into_iter().for_each(|(uid, news)| {
                        events::write(site, ("Subsystem", None, &name, &uid), news)
                    });
                    written.insert(name, at.mono);
                }
                Err(error) => tracing::warn!(subsystem = %name, %error, "cannot write the status"),
            }
        }
        tokio::time::sleep(PACE).await;
    }
}
