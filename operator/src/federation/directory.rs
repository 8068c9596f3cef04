//! Who is who in the neighbourhood, and what each cluster last said of itself.

use crate::credentials::AgentId;
use decent_crds::Subsystem;
use decent_link::{Failure, Link, identity::Trust};
use decent_model::*;
use decent_protocol::{
    lease::Moment,
    wire::{Advert, Cluster, Door, Seat},
};
use decent_scheduler::load::Load;
use std::{
    collections::{BTreeMap, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};
use tokio::task::AbortHandle;

/// How long an agent that has ignored an offer is passed over, unless it speaks sooner.
const SHUN: Duration = Duration::from_secs(15);

pub struct Directory {
    pub site: Name,
    pub subsystems: BTreeMap<Name, Known>,
    pub peers: BTreeMap<Name, Neighbour>,
    pub agents: BTreeMap<AgentId, Agent>,
    /// The key of each agent that has used a token, and the UID of the Secret that says so.
    pub(super) enrolled: BTreeMap<AgentId, (Digest, String)>,
    /// This site's own clusters, as it offers them to itself.
    own: Vec<Cluster>,
    /// When each agent last answered, and when it last failed to.
    answers: HashMap<Host, (Option<Moment>, Option<Moment>)>,
}

pub struct Known {
    pub uid: String,
    pub generation: i64,
    pub labels: BTreeMap<String, String>,
    pub spec: SubsystemSpec,
    pub status: SubsystemStatus,
    /// Why its peer cannot be trusted as given.
    flaw: Option<String>,
}

pub struct Neighbour {
    pub trust: Trust,
    pub address: Option<String>,
    pub links: Vec<Link>,
    /// Counts its connections, since a new one may be to a process that has heard nothing from us.
    pub connections: u64,
    pub advert: Option<Advert>,
    /// Bytes a second, as measured.
    pub speed: Option<f64>,
    /// Why our last call failed.
    pub trouble: Option<String>,
    task: AbortHandle,
}

pub struct Agent {
    pub key: Digest,
    /// Its Subsystem names its key, so it needs no certificate.
    pub is_declared: bool,
    pub link: Option<Link>,
    pub load: Option<(Moment, Result<Load, String>)>,
}

// Forgetting a peer or an agent is how it is revoked.
impl Drop for Neighbour {
    fn drop(&mut self) {
        self.task.abort();
        self.links.iter().for_each(Link::close);
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.link.iter().for_each(Link::close);
    }
}

impl Neighbour {
    pub fn add(&mut self, link: Link) {
        self.links.push(link);
        self.connections += 1;
    }

    /// Both ends may have dialled, and one connection may be dead without our knowing yet.
    pub fn link(&self) -> Option<&Link> {
        self.links.iter().filter(|link| !link.is_closed()).max_by_key(|link| link.heard())
    }
}

impl Agent {
    fn open_link(&self) -> Option<&Link> {
        self.link.as_ref().filter(|link| !link.is_closed())
    }
}

impl Directory {
    pub fn new(site: Name) -> Self {
        Self {
            site,
            subsystems: BTreeMap::new(),
            peers: BTreeMap::new(),
            agents: BTreeMap::new(),
            enrolled: BTreeMap::new(),
            own: Vec::new(),
            answers: HashMap::new(),
        }
    }

    /// Returns the agents that must be told of a new profile.
    pub(super) fn put_subsystem(
        &mut self,
        Subsystem { metadata, spec, status }: Subsystem,
    ) -> Vec<(Link, Profile)> {
        let Some(name) = metadata.name.and_then(|name| name.parse::<Name>().ok()) else {
            return Vec::new();
        };
        let changed =
            self.subsystems.get(&name).is_none_or(|known| known.spec.profile != spec.profile);
        let serving =
            self.agents.iter().filter(|((subsystem, _), _)| changed && *subsystem == name);
        let to_tell = serving
            .filter_map(|(_, agent)| Some((agent.open_link()?.clone(), spec.profile.clone())))
            .collect();
        let (uid, generation) =
            (metadata.uid.unwrap_or_default(), metadata.generation.unwrap_or(0));
        let labels = metadata.labels.unwrap_or_default();
        self.subsystems.insert(
            name,
            Known { uid, generation, labels, spec, status: status.unwrap_or_default(), flaw: None },
        );
        to_tell
    }

    /// Makes the agents those that have enrolled, and those that the Subsystems name.
    pub(super) fn match_agents(&mut self) {
        let mut keys: BTreeMap<AgentId, _> =
            self.enrolled.iter().map(|(id, it)| (id.clone(), (it.0, false))).collect();
        for (name, known) in &self.subsystems {
            keys.extend(
                known
                    .spec
                    .agents
                    .iter()
                    .map(|it| ((name.clone(), it.name.clone()), (it.key, true))),
            );
        }
        self.agents.retain(|id, agent| keys.get(id).is_some_and(|(key, _)| *key == agent.key));
        for (id, (key, is_declared)) in keys {
            self.agents
                .entry(id)
                .or_insert_with(|| Agent { key, is_declared, link: None, load: None })
                .is_declared = is_declared;
        }
    }

    /// Makes the peers those that the Subsystems name.
    pub(super) fn match_peers(&mut self, tend: impl Fn(Name) -> AbortHandle) {
        let mut named = BTreeMap::<Name, Peer>::new();
        for known in self.subsystems.values_mut() {
            let Some(peer) = &known.spec.peer else { continue };
            let first = named.entry(peer.site.clone()).or_insert_with(|| peer.clone());
            known.flaw = if peer.site == self.site {
                Some("its peer is this site; leave `peer` out for a cluster of our own".to_owned())
            } else if (first.ca.trim(), &first.address) != (peer.ca.trim(), &peer.address) {
                Some(format!(
                    "another Subsystem gives site {} a different address or CA",
                    peer.site
                ))
            } else if self.peers.get(&peer.site).is_some_and(|known| known.trust.pem == peer.ca) {
                None
            } else {
                Trust::new(peer.site.clone(), &peer.ca).err().map(|error| format!("{error:#}"))
            };
        }
        named.remove(&self.site);
        self.peers.retain(|site, known| {
            named
                .get(site)
                .is_some_and(|peer| (&peer.ca, &peer.address) == (&known.trust.pem, &known.address))
        });
        for (site, Peer { address, ca, .. }) in named {
            if !self.peers.contains_key(&site)
                && let Ok(trust) = Trust::new(site.clone(), &ca)
            {
                let task = tend(site.clone());
                self.peers.insert(
                    site,
                    Neighbour {
                        trust,
                        address,
                        links: Vec::new(),
                        connections: 0,
                        advert: None,
                        speed: None,
                        trouble: None,
                        task,
                    },
                );
            }
        }
    }

    pub fn tenants<'a>(
        &'a self,
        subsystem: &Name,
        site: &'a Name,
    ) -> impl Iterator<Item = &'a Tenant> + use<'a> {
        self.subsystems
            .get(subsystem)
            .into_iter()
            .flat_map(|known| &known.spec.tenants)
            .filter(move |tenant| tenant.site == *site)
    }

    /// This site's clusters as one site may use them.
    pub fn clusters_for(&self, site: &Name) -> Vec<Cluster> {
        let describe = |(name, known): (&Name, &Known)| {
            let present = || {
                self.agents
                    .iter()
                    .filter(|(id, agent)| id.0 == *name && agent.open_link().is_some())
            };
            let seat = |tenant: &Tenant| Seat {
                namespaces: tenant.namespaces.clone(),
                host: present().find(|(id, _)| &*id.1 == tenant.agent()).map(|(id, agent)| Host {
                    site: self.site.clone(),
                    subsystem: name.clone(),
                    agent: id.1.clone(),
                    key: agent.key,
                }),
            };
            let latest = present()
                .filter_map(|(_, agent)| agent.load.as_ref())
                .max_by_key(|(when, load)| (load.is_ok(), *when));
            let cluster = Cluster {
                name: name.clone(),
                load: latest.map_or(Err("no agent is connected".into()), |(_, load)| load.clone()),
                software: known
                    .spec
                    .profile
                    .software
                    .iter()
                    .map(|software| software.name.clone())
                    .collect(),
                door: Door::of(&known.spec),
                seats: self.tenants(name, site).map(seat).collect(),
            };
            (*site == self.site || !cluster.seats.is_empty()).then_some(cluster)
        };
        self.subsystems
            .iter()
            .filter(|(_, known)| known.spec.peer.is_none())
            .filter_map(describe)
            .collect()
    }

    pub(super) fn describe_own(&mut self) {
        self.own = self.clusters_for(&self.site);
    }

    /// What a Subsystem's site says of it, or why there is no word.
    pub fn cluster(&self, name: &Name) -> Result<&Cluster, String> {
        let known = self.subsystems.get(name).ok_or("there is no such Subsystem")?;
        let Some(named) = &known.spec.peer else {
            return self.own.iter().find(|cluster| cluster.name == *name).ok_or_else(String::new);
        };
        known.flaw.clone().map_or(Ok(()), Err)?;
        let peer = self.peers.get(&named.site);
        let Some(advert) =
            peer.filter(|peer| peer.link().is_some()).and_then(|peer| peer.advert.as_ref())
        else {
            return Err(peer
                .and_then(|peer| peer.trouble.clone())
                .unwrap_or_else(|| format!("site {} is not connected", named.site)));
        };
        let theirs = named.subsystem.as_ref().unwrap_or(name);
        let found = advert.clusters.iter().find(|cluster| cluster.name == *theirs);
        found.ok_or_else(|| {
            format!(
                "site {} has no Subsystem {theirs} whose tenants include site {}",
                named.site, self.site
            )
        })
    }

    /// The stricter of what this site and the cluster's own say.
    pub fn door(&self, name: &Name) -> Door {
        let ours = self.subsystems.get(name).map(|known| Door::of(&known.spec));
        ours.max(self.cluster(name).ok().map(|cluster| cluster.door)).unwrap_or_default()
    }

    /// For counting our own sends until the next figures arrive.
    pub fn load_mut(&mut self, host: &Host) -> Option<&mut Load> {
        let clusters = if host.site == self.site {
            &mut self.own
        } else {
            &mut self.peers.get_mut(&host.site)?.advert.as_mut()?.clusters
        };
        clusters.iter_mut().find(|cluster| cluster.name == host.subsystem)?.load.as_mut().ok()
    }

    pub fn peer_link(&self, site: &Name) -> Result<Link, Failure> {
        let link = self.peers.get(site).and_then(Neighbour::link).cloned();
        link.ok_or_else(|| {
            Failure::unavailable(format!("site {} is not connected to site {site}", self.site))
        })
    }

    pub fn agent_link(&self, host: &Host) -> Result<Link, Failure> {
        let agent = self
            .agents
            .get(&(host.subsystem.clone(), host.agent.clone()))
            .filter(|agent| agent.key == host.key);
        let agent = agent
            .ok_or_else(|| Failure::refused("its agent is no longer enrolled with that key"))?;
        agent.open_link().cloned().ok_or_else(|| Failure::unavailable("its agent is not connected"))
    }

    pub fn note_answer(&mut self, host: &Host, now: Moment) {
        self.answers.insert(host.clone(), (Some(now), None));
    }

    pub fn last_answer(&self, host: &Host) -> Option<Moment> {
        self.answers.get(host)?.0
    }

    pub fn shun(&mut self, host: &Host, now: Moment) {
        self.answers.entry(host.clone()).or_default().1 = Some(now);
    }

    pub fn is_shunned(&self, host: &Host, now: Moment) -> bool {
        self.answers.get(host).and_then(|answers| answers.1).is_some_and(|since| now < since + SHUN)
    }

    /// Changes when the places that jobs could go do, but not with mere load.
    pub fn outline(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for (name, known) in &self.subsystems {
            (name, &known.labels, self.door(name)).hash(&mut hasher);
            let cluster = self.cluster(name).map(|cluster| {
                let seats: Vec<_> =
                    cluster.seats.iter().map(|seat| (&seat.namespaces, &seat.host)).collect();
                let load = cluster.load.as_ref().map(|load| {
                    let mut kinds = BTreeMap::<_, u64>::new();
                    load.nodes.groups().iter().for_each(|group| {
                        *kinds.entry(group.whole).or_default() += u64::from(group.count)
                    });
                    (kinds, load.limits, load.speed, &load.abilities, &load.offers)
                });
                (seats, load, &cluster.software)
            });
            cluster.hash(&mut hasher);
        }
        hasher.finish()
    }
}
