//! This site's neighbourhood: its Subsystems, its peers and its agents, kept up to date.

mod directory;
mod peers;
mod status;

pub use directory::Directory;

use crate::{
    api::{self, Change},
    credentials,
    site::Site,
};
use anyhow::{Result, bail};
use decent_crds::Subsystem;
use decent_link::{Link, lock, now};
use decent_model::{Host, Name, Profile};
use decent_protocol::wire::{Advert, Request};
use decent_scheduler::load::Load;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, runtime::watcher};
use std::sync::{Arc, Mutex, MutexGuard};
use tokio::sync::{Notify, watch};

pub struct Federation {
    directory: Mutex<Directory>,
    /// Signals every change.
    changes: watch::Sender<()>,
    /// How many of Subsystems and Secrets have been listed.
    listed: watch::Sender<[bool; 2]>,
}

impl Federation {
    pub fn new(site: Name) -> Self {
        Self {
            directory: Directory::new(site).into(),
            changes: watch::Sender::default(),
            listed: watch::Sender::default(),
        }
    }

    /// For looking, and for notes that nobody need hear of.
    pub fn read(&self) -> MutexGuard<'_, Directory> {
        lock(&self.directory)
    }

    fn change<T>(&self, change: impl FnOnce(&mut Directory) -> T) -> T {
        let result = change(&mut self.read());
        self.changes.send_replace(());
        result
    }

    /// For a change to this site's own clusters, agents or tenants.
    fn change_own<T>(&self, change: impl FnOnce(&mut Directory) -> T) -> T {
        self.change(|directory| {
            let result = change(directory);
            directory.describe_own();
            result
        })
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub async fn loaded(&self) {
        let _ = self.listed.subscribe().wait_for(|listed| *listed == [true; 2]).await;
    }

    /// Uses a connection to a peer until it closes.
    pub async fn keep_peer_link(&self, site: &Name, link: Link) {
        self.change(|directory| match directory.peers.get_mut(site) {
            Some(peer) => peer.add(link.clone()),
            None => link.close(),
        });
        link.closed().await;
        self.change(|directory| {
            directory.peers.get_mut(site).map(|peer| peer.links.retain(|link| !link.is_closed()))
        });
    }

    pub async fn keep_agent_link(&self, host: &Host, link: Link) {
        self.change_own(|directory| {
            match directory.agents.get_mut(&(host.subsystem.clone(), host.agent.clone())) {
                Some(agent) if agent.key == host.key => {
                    agent.link.replace(link.clone()).iter().for_each(Link::close)
                }
                _ => link.close(),
            }
        });
        link.closed().await;
        self.change_own(|_| ());
    }

    pub fn heartbeat(&self, host: &Host, load: Result<Load, String>) -> Profile {
        self.change_own(|directory| {
            directory.note_answer(host, now().mono);
            if let Some(agent) =
                directory.agents.get_mut(&(host.subsystem.clone(), host.agent.clone()))
            {
                agent.load = Some((now().mono, load));
            }
            directory
                .subsystems
                .get(&host.subsystem)
                .map(|known| known.spec.profile.clone())
                .unwrap_or_default()
        })
    }

    pub fn advertised(&self, site: &Name, mut advert: Advert) {
        advert.era = advert.era.min(decent_model::MAX_INTEGER);
        // A peer speaks only for agents of its own.
        for cluster in &mut advert.clusters {
            let name = &cluster.name;
            cluster.seats.retain(|seat| {
                seat.host.as_ref().is_none_or(|host| host.site == *site && host.subsystem == *name)
            });
        }
        self.change(|directory| {
            directory.peers.get_mut(site).map(|peer| peer.advert = Some(advert))
        });
    }
}

/// Follows Subsystems and credentials for ever, unless the site is restored under us.
pub async fn follow(site: Arc<Site>) -> Result<()> {
    let federation = &site.federation;
    let subsystems = api::watch(
        Api::all(site.client.clone()),
        watcher::Config::default(),
        |change: Change<Subsystem>| {
            match change {
                Change::Put(subsystem) => {
                    for (link, profile) in
                        federation.change_own(|directory| directory.put_subsystem(subsystem))
                    {
                        tokio::spawn(async move {
                            link.ask::<()>(&Request::Configure(profile.into())).await
                        });
                    }
                }
                Change::Gone(uid) => federation.change_own(|directory| {
                    directory.subsystems.retain(|_, known| known.uid != uid)
                }),
                Change::Unreadable(_) => {}
                Change::Listed => federation.listed.send_modify(|listed| listed[0] = true),
            }
            federation.change_own(|directory| {
                directory.match_agents();
                directory.match_peers(|name| {
                    tokio::spawn(peers::tend(site.clone(), name)).abort_handle()
                })
            });
        },
    );
    let restored = Notify::new();
    let secrets = api::watch(
        site.vault.watchable.clone(),
        watcher::Config::default().labels(credentials::LABEL),
        |change: Change<Secret>| {
            match change {
                Change::Put(secret) if site.vault.outdates(&secret, &site) => restored.notify_one(),
                Change::Put(secret) => {
                    let found = credentials::enrolled(&secret).zip(secret.metadata.uid);
                    federation
                        .read()
                        .enrolled
                        .extend(found.map(|((id, key), uid)| (id, (key, uid))));
                }
                Change::Gone(uid) => {
                    federation.read().enrolled.retain(|_, (_, secret)| *secret != uid)
                }
                Change::Unreadable(_) => {}
                Change::Listed => federation.listed.send_modify(|listed| listed[1] = true),
            }
            federation.change_own(Directory::match_agents);
        },
    );
    tokio::select! {
        () = subsystems => bail!("the watch of Subsystems ended"),
        () = secrets => bail!("the watch of Secrets ended"),
        () = status::keep_written(&site) => bail!("Subsystems' statuses are no longer written"),
        () = restored.notified() => bail!("the site has been restored from a backup, or has a new authority, so the operator must start again"),
    }
}
