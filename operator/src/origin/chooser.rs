//! Putting one job's questions to the directory: where it may go, and who can witness it.

use super::{
    environment::Environment, reading::Reading, reasons, staging::inputs::Files, table::Wishes,
};
use crate::{federation::Directory, site::Site};
use decent_model::*;
use decent_protocol::{
    lease::{Moment, SHORTEST_LEASE},
    owner::{Choice, Obstacle, Refusal, Stall, Surroundings},
    wire::Door,
};
use decent_scheduler::{
    dispatch::{self, Appraisal},
    load::Load,
    piece::Past,
    plan::Choices,
};
use std::time::Duration;

/// Bytes a second, for a link that has not been measured yet.
const ASSUMED_SPEED: f64 = 10e6;
/// The most Subsystems whose reasons a message lists.
const MAX_REASONS: usize = 12;
/// A job is placed only by a recent look at its Secrets, whose marks may change.
pub const ENV_LIFE: Duration = Duration::from_secs(10);

/// The inputs, and the checkpoint to start from.
type Start = (Option<Snapshot>, Option<Generation>);

/// What must be read before the job can be placed.
#[derive(Clone, Copy, Default)]
pub struct Wants {
    pub files: bool,
    pub env: bool,
}

pub struct Chooser<'a> {
    site: &'a Site,
    directory: &'a mut Directory,
    uid: &'a Name,
    namespace: &'a Name,
    wishes: &'a Wishes,
    start: &'a Reading<Files>,
    env: &'a Reading<Environment>,
    now: Moment,
    /// What keeps it waiting for other Jobs.
    pub hold: Option<Stall>,
    /// What all of an array's members start from, once the first has been placed.
    pub shared: Option<Start>,
    pub wants: Wants,
}

/// A cluster that could take the job now.
pub struct Opening<'a> {
    pub subsystem: &'a Name,
    host: &'a Host,
    pub load: &'a Load,
    pub choices: Choices<'a>,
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
        (uid, namespace, wishes): (&'a Name, &'a Name, &'a Wishes),
        (start, env): (&'a Reading<Files>, &'a Reading<Environment>),
        now: Moment,
    ) -> Self {
        let (hold, shared, wants) = Default::default();
        Self { site, directory, uid, namespace, wishes, start, env, now, hold, shared, wants }
    }

    fn first_files(&mut self) -> Result<Start, Obstacle> {
        if let Some(shared) = &self.shared {
            return Ok(shared.clone());
        }
        self.hold.clone().map_or(Ok(()), |hold| Err(Obstacle::Stalled(hold)))?;
        let spec = &self.wishes.spec;
        if spec.inputs.is_empty() && spec.checkpoint.as_ref().is_none_or(|it| it.from.is_none()) {
            return Ok((None, None));
        }
        self.wants.files = true;
        let files = self.start.fresh(
            self.wishes.files_key,
            Duration::MAX,
            "its inputs are being staged",
        )?;
        Ok((files.inputs, files.checkpoint.clone()))
    }

    /// Why the job's variables may not go to a site.
    fn secrecy(&self, site: &Name) -> Option<String> {
        if *site == self.site.name || !self.wishes.spec.has_outside_env() {
            return None;
        }
        self.env
            .value()
            .map_or(Some("its variables have not been read".into()), |env| env.bar(site))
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
        past: Option<&Generation>,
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
        if let Some(why) = self.directory.door(subsystem).why_shut() {
            return Err((Bar::NoClusterReady, why.into()));
        }
        let host = seats
            .find_map(|seat| seat.host.as_ref())
            .ok_or((Bar::NoClusterReady, "its agent is not connected".to_owned()))?;
        self.secrecy(&host.site).map_or(Ok(()), |why| Err((Bar::NoClusterFits, why)))?;
        let load = cluster
            .load
            .as_ref()
            .map_err(|why| (Bar::NoClusterReady, decent_protocol::wire::brief(why)))?;
        let choices =
            Choices::resuming(spec, load, progress(past), past.and_then(|it| it.memory.as_deref()))
                .map_err(|why| (Bar::NoClusterFits, why))?;
        match refusals.iter().find(|refusal| refusal.subsystem == *subsystem) {
            Some(refusal) => Err((Bar::Refused, refusal.message.clone())),
            None => Ok(Opening { subsystem, host, load, choices }),
        }
    }

    /// Clusters that have lately ignored an offer are left out, unless they are all that there is.
    fn openings<'s>(
        &'s self,
        pinned: Option<&'s Name>,
        refusals: &[Refusal],
        past: Option<&Generation>,
    ) -> Vec<Opening<'s>> {
        let all = self
            .allowed(pinned)
            .into_iter()
            .filter_map(|name| self.opening(name, refusals, past).ok());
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

    /// Where a person has asked that the job go next.
    fn destination(&self, status: &JobStatus) -> Option<&Name> {
        self.wishes
            .migration
            .as_ref()
            .filter(|(from, _)| *from == status.placements)
            .map(|(_, to)| to)
    }

    /// An error says why the job cannot go there.
    fn way_to(&self, to: &Name, status: &JobStatus, refusals: &[Refusal]) -> Result<(), String> {
        if !self.allowed(self.pinned(status)).contains(&to) {
            return Err("the job's placement or workDir does not allow it".into());
        }
        self.opening(to, refusals, status.checkpoint.as_ref()).map(drop).map_err(|(_, why)| why)
    }

    fn stall(
        &self,
        pinned: Option<&Name>,
        refusals: &[Refusal],
        past: Option<&Generation>,
    ) -> Stall {
        let bars: Vec<_> = self
            .allowed(pinned)
            .into_iter()
            .filter_map(|name| Some((name, self.opening(name, refusals, past).err()?)))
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

    /// `here` has the job in its queue, and so has its files.
    fn appraise(
        &self,
        openings: &[Opening],
        (inputs, checkpoint): (Option<Snapshot>, Option<&Generation>),
        here: Option<&Name>,
    ) -> Vec<Appraisal> {
        let pieces = self.start.value().map(|files| &files.pieces[..]).unwrap_or_default();
        let candidates = openings.iter().map(|opening| {
            let lacking = |inputs| {
                self.site.origin.warmth.lacking((self.namespace, opening.subsystem), inputs, pieces)
            };
            let bytes = inputs
                .map_or(0, lacking)
                .saturating_add(checkpoint.map_or(0, |it| it.snapshot.bytes));
            let (peer, holds_it) =
                (self.directory.peers.get(&opening.host.site), here == Some(opening.subsystem));
            let speed = peer.filter(|_| !holds_it).map(|peer| peer.speed.unwrap_or(ASSUMED_SPEED));
            let (delivery, remote) =
                (speed.map_or(0.0, |speed| bytes as f64 / speed), peer.is_some());
            dispatch::Candidate {
                load: opening.load,
                demands: &opening.choices.demands,
                delivery,
                remote,
                holds_it,
            }
        });
        let penalty = self.wishes.spec.penalty.unwrap_or(1).into();
        self.site.settings.dispatch.appraise(&candidates.collect::<Vec<_>>(), penalty)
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

fn progress(checkpoint: Option<&Generation>) -> Past {
    Past {
        done: checkpoint.map(|generation| generation.progress).unwrap_or_default(),
        ..Past::default()
    }
}

impl Surroundings for Chooser<'_> {
    fn choose(&mut self, status: &JobStatus, refusals: &[Refusal]) -> Result<Choice, Obstacle> {
        self.wishes.flaw.clone().map_or(Ok(()), |flaw| Err(Obstacle::Invalid(flaw)))?;
        let (inputs, checkpoint) = match status.started_at {
            Some(_) => (status.inputs, status.checkpoint.clone()),
            None => self.first_files()?,
        };
        if self.wishes.spec.has_outside_env() {
            self.wants.env = true;
            self.env.fresh(self.wishes.env_key, ENV_LIFE, "its variables are being read")?;
        }
        let unheard =
            |name| !self.directory.cluster(name).is_ok_and(|cluster| cluster.load.is_ok());
        if self.now < self.site.origin.warm_at && self.directory.subsystems.keys().any(unheard) {
            return Err(Obstacle::NotYet);
        }

        let pinned = self.pinned(status);
        let past = checkpoint.as_ref();
        // Once the job is off its cluster, it is not kept waiting for one that has since closed.
        let pinned = pinned
            .or(self.destination(status).filter(|to| self.way_to(to, status, refusals).is_ok()));
        let openings = self.openings(pinned, refusals, past);
        let appraisals = self.appraise(&openings, (inputs, past), None);
        let ranking: Vec<usize> = dispatch::ranking(&appraisals).collect();
        let &best =
            ranking.first().ok_or_else(|| Obstacle::Stalled(self.stall(pinned, refusals, past)))?;
        let (winner, won) = (&openings[best], &appraisals[best]);
        let ranked = ranking.iter().map(|&at| {
            let lost = (at != best)
                .then(|| format!("it {}", self.site.settings.dispatch.lost(&appraisals[at], won)));
            reasons::appraised(&self.wishes.spec, &openings[at], &appraisals[at], lost)
        });
        let is_barred = |name: &&Name| openings.iter().all(|opening| opening.subsystem != *name);
        let barred = self.allowed(pinned).into_iter().filter(is_barred).map(|name| {
            let bar = self.opening(name, refusals, past).err();
            reasons::barred(name, bar.map_or("it has lately ignored an offer".into(), |bar| bar.1))
        });
        // Where there was no choice, there is nothing to explain.
        let had_choice = self.wishes.spec.shapes.len() > 1 || self.allowed(pinned).len() > 1;
        let candidates =
            ranked.chain(barred).take(if had_choice { MAX_CANDIDATES } else { 0 }).collect();
        let why = match self.destination(status) == Some(winner.subsystem) {
            true => format!("it was asked to migrate to {}", winner.subsystem),
            false => reasons::chosen(winner, won, openings.len()),
        };
        let (subsystem, host, demand) =
            (winner.subsystem.clone(), winner.host.clone(), winner.choices.demands[won.best]);
        if let Some(load) = self.directory.load_mut(&host) {
            load.add(&demand);
        }
        let (lease, witness) = self.lease_terms(&host);
        Ok(Choice { subsystem, host, lease, witness, why, candidates, inputs, checkpoint })
    }

    fn has_alternative(&self, status: &JobStatus, placement: &Placement) -> bool {
        let others = self
            .allowed(None)
            .into_iter()
            .filter_map(|name| self.opening(name, &[], status.checkpoint.as_ref()).ok());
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
        let checkpoint = status.checkpoint.as_ref();
        let openings = self.openings(self.pinned(status), refusals, checkpoint);
        match openings.iter().position(|opening| *opening.subsystem == placement.subsystem) {
            // A move would throw away whatever of its files has been delivered.
            Some(_) if status.phase != Phase::Queued => false,
            Some(current) => {
                let appraisals = self.appraise(
                    &openings,
                    (status.inputs, checkpoint),
                    Some(&placement.subsystem),
                );
                self.site
                    .settings
                    .dispatch
                    .better(&appraisals, current, placement.number - 1)
                    .is_some()
            }
            // Its cluster no longer fits it, admits it, or is allowed by it.
            None => !openings.is_empty() && self.is_reachable(placement),
        }
    }

    fn is_called_away(
        &self,
        status: &JobStatus,
        placement: &Placement,
        refusals: &[Refusal],
    ) -> Result<bool, Stall> {
        let draining = self.directory.door(&placement.subsystem) == Door::Draining;
        match self.destination(status).filter(|to| !draining && **to != placement.subsystem) {
            None => Ok(draining),
            Some(to) => self.way_to(to, status, refusals).map(|()| true).map_err(|why| Stall {
                reason: "CannotMigrate",
                message: format!("the job stays where it is, since it cannot go to {to}: {why}"),
            }),
        }
    }

    fn review_interval(&self) -> Duration {
        let settings = &self.site.settings;
        settings.review_interval.map_or(settings.dispatch.review_interval(), |span| span.0)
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
