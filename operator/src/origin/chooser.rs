//! Putting one job's questions to the directory: where it may go, and who can witness it.

use super::{inputs::Start, table::Wishes};
use crate::{federation::Directory, site::Site};
use decent_model::*;
use decent_protocol::{
    lease::{Moment, SHORTEST_LEASE},
    owner::{Choice, Obstacle, Refusal, Stall, Surroundings},
};
use decent_scheduler::{
    dispatch::{self, Candidate},
    fit::{self, Size},
    load::Load,
    plan,
};
use std::time::Duration;

/// Bytes a second, for a link that has not been measured yet.
const ASSUMED_SPEED: f64 = 10e6;
/// The most Subsystems whose reasons a message lists.
const MAX_REASONS: usize = 12;

pub struct Chooser<'a> {
    site: &'a Site,
    directory: &'a mut Directory,
    uid: &'a Name,
    namespace: &'a Name,
    wishes: &'a Wishes,
    start: &'a Start,
    now: Moment,
    /// Set if the job's inputs must be read before it can be placed.
    pub wants_inputs: bool,
}

/// A cluster that could take the job now.
struct Opening<'a> {
    subsystem: &'a Name,
    host: &'a Host,
    load: &'a Load,
    sizes: Vec<Size>,
}

/// Why one could not. The worst of these names the stall.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Bar {
    NoClusterFits,
    NoClusterReady,
    Refused,
}

impl<'a> Chooser<'a> {
    pub fn new(
        site: &'a Site,
        directory: &'a mut Directory,
        (uid, namespace): (&'a Name, &'a Name),
        wishes: &'a Wishes,
        start: &'a Start,
        now: Moment,
    ) -> Self {
        Self { site, directory, uid, namespace, wishes, start, now, wants_inputs: false }
    }

    /// The Subsystems that the job allows, this site's own first.
    fn allowed<'s>(&'s self, pinned: Option<&'s Name>) -> Vec<&'s Name> {
        let (policy, all) = (&self.wishes.spec.placement, &self.directory.subsystems);
        let mut names: Vec<&Name> = match pinned {
            Some(name) => vec![name],
            None if policy.subsystems.is_empty() => all.keys().collect(),
            None => policy.subsystems.iter().collect(),
        };
        names.retain(|name| {
            policy
                .selector
                .as_ref()
                .zip(all.get(name))
                .is_none_or(|(selector, known)| selector.matches(&known.labels))
        });
        names.sort_by_key(|name| all.get(name).is_none_or(|known| known.spec.peer.is_some()));
        names
    }

    fn opening<'s>(
        &'s self,
        subsystem: &'s Name,
        refusals: &[Refusal],
    ) -> Result<Opening<'s>, (Bar, String)> {
        let spec = &self.wishes.spec;
        let cluster =
            self.directory.cluster(subsystem).map_err(|why| (Bar::NoClusterReady, why))?;
        let mut seats =
            cluster.seats.iter().filter(|seat| admits(&seat.namespaces, self.namespace)).peekable();
        if seats.peek().is_none() {
            let why = format!(
                "its tenants do not include the namespace {} of site {}",
                self.namespace, self.site.name
            );
            return Err((Bar::NoClusterFits, why));
        }
        if let Some(missing) = spec
            .software
            .iter()
            .find(|name| !cluster.software.iter().any(|offered| offered.eq_ignore_ascii_case(name)))
        {
            return Err((
                Bar::NoClusterFits,
                format!("it does not offer the software {missing:?}"),
            ));
        }
        let host = seats
            .find_map(|seat| seat.host.as_ref())
            .ok_or((Bar::NoClusterReady, "its agent is not connected".to_owned()))?;
        let load = cluster
            .load
            .as_ref()
            .map_err(|why| (Bar::NoClusterReady, decent_protocol::wire::brief(why)))?;
        let sizes = fit::sizes(spec, load).map_err(|why| (Bar::NoClusterFits, why))?;
        match refusals.iter().find(|refusal| refusal.subsystem == *subsystem) {
            Some(refusal) => Err((Bar::Refused, refusal.message.clone())),
            None => Ok(Opening { subsystem, host, load, sizes }),
        }
    }

    /// Clusters that have lately ignored an offer are left out, unless they are all that there is.
    fn openings<'s>(&'s self, pinned: Option<&'s Name>, refusals: &[Refusal]) -> Vec<Opening<'s>> {
        let all =
            self.allowed(pinned).into_iter().filter_map(|name| self.opening(name, refusals).ok());
        let (shunned, others): (Vec<_>, Vec<_>) =
            all.partition(|opening| self.directory.is_shunned(opening.host, self.now));
        if others.is_empty() { shunned } else { others }
    }

    fn pinned<'s>(&self, status: &'s JobStatus) -> Option<&'s Name> {
        status
            .subsystem
            .as_ref()
            .filter(|_| self.wishes.spec.work_dir.is_some() && status.started_at.is_some())
    }

    fn stall(&self, pinned: Option<&Name>, refusals: &[Refusal]) -> Stall {
        let bars: Vec<_> = self
            .allowed(pinned)
            .into_iter()
            .filter_map(|name| Some((name, self.opening(name, refusals).err()?)))
            .collect();
        let reason = match bars.iter().map(|(_, (bar, _))| *bar).max() {
            Some(Bar::Refused) => "Refused",
            Some(Bar::NoClusterReady) => "NoClusterReady",
            Some(Bar::NoClusterFits) => "NoClusterFits",
            None => {
                return Stall {
                    reason: "NoClusterFits",
                    message: "no Subsystem matches the job's placement".into(),
                };
            }
        };
        let mut lines: Vec<_> = bars
            .iter()
            .map(|(name, (bar, why))| (std::cmp::Reverse(*bar), format!("{name}: {why}")))
            .collect();
        lines.sort();
        Stall {
            reason,
            message: lines
                .into_iter()
                .take(MAX_REASONS)
                .map(|(_, line)| line)
                .collect::<Vec<_>>()
                .join("; "),
        }
    }

    /// `here` already has the job's files.
    fn candidates<'s>(
        &self,
        openings: &'s [Opening],
        bytes: u64,
        here: Option<&Name>,
    ) -> Vec<Candidate<'s>> {
        let delivery = |opening: &Opening| match self.directory.peers.get(&opening.host.site) {
            Some(peer) if here != Some(opening.subsystem) => {
                bytes as f64 / peer.speed.unwrap_or(ASSUMED_SPEED)
            }
            _ => 0.0,
        };
        openings
            .iter()
            .map(|opening| Candidate {
                load: opening.load,
                sizes: &opening.sizes,
                delivery: delivery(opening),
            })
            .collect()
    }

    /// A connected peer, at neither this site nor the host's, that the agent can dial.
    fn witness(&self, host: &Host) -> Option<Witness> {
        let able = self.directory.peers.iter().filter(|(site, peer)| {
            **site != host.site && peer.address.is_some() && peer.link().is_some()
        });
        let rank = |site: &Name, advert: &decent_protocol::wire::Advert| {
            let mut hosts = advert
                .clusters
                .iter()
                .flat_map(|cluster| &cluster.seats)
                .filter_map(|seat| seat.host.as_ref());
            (
                hosts.any(|host| self.directory.is_shunned(host, self.now)),
                Digest::of(format!("{}{site}", self.uid).as_bytes()),
            )
        };
        let (site, advert) = able
            .filter_map(|(site, peer)| Some((site, peer.advert.as_ref()?)))
            .min_by_key(|(site, advert)| rank(site, advert))?;
        Some(Witness { site: site.clone(), era: advert.era })
    }

    fn lease_terms(&self, host: &Host) -> (Option<Span>, Option<Witness>) {
        let spec = &self.wishes.spec;
        let lease = Span(spec.lease.unwrap_or(self.site.settings.lease).0.max(SHORTEST_LEASE));
        // A lease can only pause a job that could never move.
        let could_move =
            spec.work_dir.is_none() && (spec.checkpoint.is_some() || spec.may_start_over());
        match (spec.failover, self.witness(host)) {
            (Some(Failover::Automatic), witness) => (Some(lease), witness),
            (None, Some(witness)) if could_move => (Some(lease), Some(witness)),
            _ => (None, None),
        }
    }
}

fn bytes_to_deliver(inputs: Option<Snapshot>, checkpoint: Option<&Generation>) -> u64 {
    inputs
        .map_or(0, |inputs| inputs.bytes)
        .saturating_add(checkpoint.map_or(0, |generation| generation.snapshot.bytes))
}

impl Surroundings for Chooser<'_> {
    fn choose(&mut self, status: &JobStatus, refusals: &[Refusal]) -> Result<Choice, Obstacle> {
        validate::job(&self.wishes.spec)
            .map_err(|invalid| Obstacle::Invalid(invalid.to_string()))?;
        let (inputs, checkpoint) = match status.started_at {
            Some(_) => (status.inputs, status.checkpoint.clone()),
            None => self.start.files(self.wishes, self.now, &mut self.wants_inputs)?,
        };
        let unheard =
            |name| !self.directory.cluster(name).is_ok_and(|cluster| cluster.load.is_ok());
        if self.now < self.site.origin.warm_at && self.directory.subsystems.keys().any(unheard) {
            return Err(Obstacle::NotYet);
        }

        let pinned = self.pinned(status);
        let openings = self.openings(pinned, refusals);
        let candidates =
            self.candidates(&openings, bytes_to_deliver(inputs, checkpoint.as_ref()), None);
        let (best, score) = dispatch::choose(&candidates)
            .ok_or_else(|| Obstacle::Stalled(self.stall(pinned, refusals)))?;
        let Opening { subsystem, host, load, sizes } = &openings[best];
        let rank = match openings.len() {
            1 => "the only cluster that could take the job".to_owned(),
            count => format!(
                "the least cost, {:.2}, of {count} clusters that could take the job",
                score.cost
            ),
        };
        let why = format!(
            "{rank}: {} of {} nodes free and {} jobs queued",
            score.free, score.working, score.queued
        );
        let (subsystem, host, size) =
            ((*subsystem).clone(), (*host).clone(), plan::size(sizes, load, 1.0));
        if let Some((load, size)) = self.directory.load_mut(&host).zip(size) {
            load.add(&size);
        }
        let (lease, witness) = self.lease_terms(&host);
        Ok(Choice { subsystem, host, lease, witness, why, inputs, checkpoint })
    }

    fn has_alternative(&self, placement: &Placement) -> bool {
        let others = self.allowed(None).into_iter().filter_map(|name| self.opening(name, &[]).ok());
        others.into_iter().any(|opening| {
            *opening.host != placement.host && !self.directory.is_shunned(opening.host, self.now)
        })
    }

    fn is_better_elsewhere(
        &self,
        status: &JobStatus,
        placement: &Placement,
        refusals: &[Refusal],
    ) -> bool {
        let openings = self.openings(self.pinned(status), refusals);
        let candidates = self.candidates(
            &openings,
            bytes_to_deliver(status.inputs, status.checkpoint.as_ref()),
            Some(&placement.subsystem),
        );
        match openings.iter().position(|opening| *opening.subsystem == placement.subsystem) {
            Some(current) => dispatch::should_move(&candidates, current),
            // Its cluster no longer fits it, admits it, or is allowed by it.
            None => !openings.is_empty() && self.is_reachable(placement),
        }
    }

    fn review_interval(&self) -> Duration {
        self.site.settings.review_interval.0
    }

    fn is_reachable(&self, placement: &Placement) -> bool {
        let host = &placement.host;
        if host.site == self.site.name {
            return self.directory.agent_link(host).is_ok();
        }
        // A cluster that has stopped admitting this site is not described to it, but still runs its jobs.
        let absent = |cluster: &decent_protocol::wire::Cluster| {
            cluster.seats.iter().all(|seat| seat.host.is_none())
        };
        self.directory.peer_link(&host.site).is_ok()
            && !self.directory.cluster(&placement.subsystem).is_ok_and(absent)
    }

    fn last_answer(&self, placement: &Placement) -> Option<Moment> {
        self.directory.last_answer(&placement.host)
    }
}
