//! One round of planning: from a survey and the placements' wants, through the planner, to advice for
//! each placement and a load for the neighbours. It does no I/O.

use crate::batch::{Listed, Partition, Survey};
use decent_model::{Abilities, JobSpec, Memory, PlacementId, Profile, Time};
use decent_protocol::{
    hosted::{Advice, Resizing, Standing, Want},
    lease::Moment,
};
use decent_scheduler::{
    board::Demand,
    fit::Size,
    load::Load,
    nodes::{NodeGroup, Nodes, Room},
    offers::Offers,
    plan::{self, Choices},
    planner::{Job, Place, Planner, Running, Scene, Turn, Waiting},
    unseen,
};
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

/// The most resizes under way at once, and the most between surveys that start no job.
const MAX_RESIZES: usize = 32;
/// A time limit is not changed by less than this.
const LIMIT_SLACK: Duration = Duration::from_secs(120);

/// One placement's claim on the cluster.
#[derive(Clone)]
pub struct Claim {
    pub id: PlacementId,
    pub spec: Arc<JobSpec>,
    /// That of its last checkpoint.
    pub memory: Option<Arc<Memory>>,
    /// The batch system's name for the run.
    pub name: String,
    pub want: Want,
    /// The last advice for this want.
    pub advice: Option<Advice>,
    /// It has been resized lately, and is left alone unless it can start.
    pub resting: bool,
    /// When the want was filed.
    pub filed: Moment,
    /// The batch system has kept this run waiting for having more nodes than this.
    pub most_nodes: u32,
}

impl Claim {
    /// It is being submitted, resized or taken back.
    pub fn is_changing(&self) -> bool {
        matches!(self.advice, Some(Advice::Resize(_)))
            || matches!(self.want.standing, Standing::Queued { resizing: Resizing::NotNow, .. })
    }
}

pub struct Round<'a> {
    pub survey: &'a Survey,
    pub partition: &'a Partition,
    /// When the survey began, on both clocks.
    pub surveyed: (Moment, Time),
    pub now: Time,
    pub profile: &'a Profile,
    pub abilities: Arc<Abilities>,
    pub offers: Arc<Offers>,
    /// Oldest first.
    pub claims: &'a [Claim],
    /// Runs that have ended, though the survey may still list them.
    pub ended: &'a HashSet<String>,
    /// The batch system has not lately failed to start a job that a plan counted on.
    pub trusted: bool,
}

pub struct Outcome {
    /// By the index of the claim.
    pub advice: Vec<(usize, Advice)>,
    pub load: Load,
    /// Some queued job of ours could take another size if nodes came free.
    pub has_resizable: bool,
    /// The claims that the batch system has, and should now start.
    pub due: Vec<usize>,
}

/// Whose a listed job is.
#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Claim(usize),
    Ended,
    Other,
}

impl Round<'_> {
    fn now(&self) -> u64 {
        self.now.0.unsigned_abs()
    }

    pub fn plan(&self, planner: &mut Planner) -> Outcome {
        planner.settings = self.profile.scheduling;
        let owners = self.owners();
        let listed = || self.partition.jobs.iter().zip(owners.iter().copied());
        let (each_node, hidden_nodes) = self.nodes(&owners);
        let mut nodes: Nodes = each_node.iter().copied().collect();
        nodes.summarise(self.now());
        let limits = self.partition.limits.and(self.profile.limits);
        let found = Load {
            nodes,
            limits,
            speed: self.profile.speed,
            abilities: self.abilities.clone(),
            offers: Some(self.offers.clone()),
            ..Load::default()
        };
        let choices: Vec<_> = self.claims.iter().map(|claim| self.choices(claim, &found)).collect();

        let (mut waiting, mut running, mut shown) = (Vec::new(), Vec::new(), HashSet::new());
        let (mut others_running, mut parked) = (unseen::running(hidden_nodes), 0);
        let working = found.nodes.count(|group| group.up);
        for (job, owner) in listed() {
            match (owner, job.pending) {
                (Owner::Ended, _) => {}
                (Owner::Other, true) if job.parked => {}
                // One that is to be made smaller may then start.
                (Owner::Claim(at), true)
                    if job.parked
                        && !((job.too_large || job.nodes > working)
                            && choices[at]
                                .as_ref()
                                .is_ok_and(|it| it.sizes[0].nodes < job.nodes)) =>
                {
                    shown.insert(at);
                    parked += 1;
                }
                (Owner::Other, false) => others_running += 1,
                (Owner::Other, true) => {
                    waiting.push(Waiting::new(self.foreign(job), Place::Foreign))
                }
                (Owner::Claim(at), pending) => {
                    shown.insert(at);
                    let ours = self.job(at, &choices[at]);
                    match pending {
                        true => waiting
                            .extend(ours.map(|ours| Waiting::new(ours, Place::Queued).explained())),
                        false => {
                            running.extend(ours.map(|ours| self.running(ours, job, &each_node)))
                        }
                    }
                }
            }
        }
        // What was submitted after the survey comes next, and what is still held comes last.
        let mut unlisted: Vec<Waiting> = (0..self.claims.len())
            .filter(|at| !shown.contains(at))
            .filter_map(|at| {
                Some(Waiting::new(self.job(at, &choices[at])?, self.place(at)?).explained())
            })
            .collect();
        unlisted.sort_by_key(|waiting| waiting.place == Place::Held);
        waiting.extend(unlisted);
        // One that has started since then has its nodes, whatever else was waiting.
        let launched = |it: &Waiting| {
            self.claims
                .get(it.job.id)
                .is_some_and(|claim| matches!(claim.want.standing, Standing::Running { .. }))
        };
        waiting.sort_by_key(|it| !launched(it));

        let is_full = found.nodes.free(Room { cpus: 1, ..Room::default() }) == 0;
        let board = planner.pass(Scene {
            now: self.now(),
            nodes: found.nodes.clone(),
            waiting: &mut waiting,
            running: &mut running,
            others_running,
            hidden_queue: self.partition.hidden_queue || hidden_nodes > 0 && is_full,
            backfills: self.partition.backfills && self.trusted,
        });
        let load = planner.load(board, waiting.iter(), running.len() as u32 + others_running);
        let mut load = Load {
            limits,
            speed: found.speed,
            abilities: self.abilities.clone(),
            offers: Some(self.offers.clone()),
            queued_jobs: load.queued_jobs + parked,
            ..load
        };
        let mut advice = self.advise(&waiting, &choices, &found);
        advice.extend(
            running.iter().filter(|run| run.stops).map(|run| (run.job.id, Advice::Reshape)),
        );
        for (at, (claim, choices)) in self.claims.iter().zip(&choices).enumerate() {
            match (claim.want.standing, choices) {
                (Standing::Coming, Ok(choices)) => load.add(&choices.demands[0]),
                (Standing::Ready { since }, Err(why)) if self.surveyed.0 > since => {
                    advice.push((at, Advice::Refuse(why.clone())))
                }
                _ => {}
            }
        }
        let resizable = |it: &Waiting| {
            !it.starts()
                && it.job.demands.len() > 1
                && (it.place == Place::Queued || !planner.settings.is_dedicated())
        };
        let due = waiting
            .iter()
            .filter(|it| it.place == Place::Queued && it.starts())
            .map(|it| it.job.id);
        Outcome { advice, load, has_resizable: waiting.iter().any(resizable), due: due.collect() }
    }

    /// One for each of the partition's jobs. Only this account's own listing is believed for names.
    fn owners(&self) -> Vec<Owner> {
        let claimed =
            self.claims.iter().enumerate().map(|(at, claim)| (&claim.name, Owner::Claim(at)));
        let named = self.ended.iter().map(|name| (name, Owner::Ended)).chain(claimed);
        let by_id: HashMap<&String, Owner> = named
            .filter_map(|(name, owner)| Some((&self.survey.jobs.get(name)?.0, owner)))
            .collect();
        let owner = |job: &Listed| match by_id.get(&job.id) {
            _ if job.ending => Owner::Ended,
            found => found.copied().unwrap_or(Owner::Other),
        };
        self.partition.jobs.iter().map(owner).collect()
    }

    /// Each node with the time at which it is wholly free, and how many are busy with hidden jobs.
    fn nodes(&self, owners: &[Owner]) -> (Vec<NodeGroup>, u32) {
        let mut nodes = self.partition.nodes.clone();
        let mut vacated = vec![false; nodes.len()];
        for (job, owner) in self.partition.jobs.iter().zip(owners) {
            for &at in &job.on {
                let node = &mut nodes[at];
                if *owner == Owner::Ended {
                    (vacated[at], node.free) =
                        (true, node.whole.less(node.whole.less(node.free).less(job.each)));
                } else {
                    node.until = node.until.max(self.surveyed.1.0.unsigned_abs() + job.left).max(1);
                }
            }
        }
        let mut hidden = 0;
        for (node, vacated) in nodes.iter_mut().zip(vacated) {
            if node.free.cpus == node.whole.cpus && (vacated || node.free == node.whole) || !node.up
            {
                (node.free, node.until) = (node.whole, 0);
            } else if node.until == 0 && vacated {
                node.free = node.whole;
            } else if node.until == 0 {
                hidden += 1;
                // On the hour, so that it does not slide with every round.
                node.until = (self.now() + unseen::RUN_LEFT).next_multiple_of(3600);
            }
        }
        (nodes, hidden)
    }

    fn choices<'c>(&self, claim: &'c Claim, load: &Load) -> Result<Choices<'c>, String> {
        match claim.spec.software.iter().find(|name| self.profile.software(name).is_none()) {
            Some(missing) => {
                Err(format!("the cluster's profile does not offer the software {missing:?}"))
            }
            None => {
                let choices =
                    Choices::resuming(&claim.spec, load, claim.want.past, claim.memory.as_deref());
                Ok(choices?.within(claim.most_nodes))
            }
        }
    }

    fn foreign(&self, job: &Listed) -> Job {
        let demand = Demand {
            nodes: job.nodes,
            each: job.each,
            time: job.left as f64,
            limit: job.left,
            weight: 1.0,
        };
        Job::rigid(usize::MAX, demand, self.now())
    }

    /// Of a claim that the partition's listing does not show. `None` if it does not compete for nodes.
    fn place(&self, at: usize) -> Option<Place> {
        let claim = &self.claims[at];
        match (claim.want.standing, &claim.advice) {
            (Standing::Coming, _) => None,
            (Standing::Ready { .. }, Some(Advice::Submit(_))) => Some(Place::Queued),
            (Standing::Ready { .. }, _) => Some(Place::Held),
            // It has ended, or is in another partition.
            _ if self.survey.jobs.contains_key(&claim.name)
                && claim.filed < self.surveyed.0
                && !claim.is_changing() =>
            {
                None
            }
            _ => Some(Place::Queued),
        }
    }

    /// The size and limit that a claim has, or has been told to take, and whether that may change.
    fn settled(claim: &Claim) -> Option<(Size, Duration, bool)> {
        match (&claim.advice, claim.want.standing) {
            (Some(Advice::Submit(plan) | Advice::Resize(plan)), _) => {
                Some((plan.size, plan.piece.limit, false))
            }
            (_, Standing::Queued { size, limit, resizing }) => {
                Some((size, limit, resizing != Resizing::NotNow))
            }
            (_, Standing::Running { size, limit, stoppable, stops, .. }) => {
                Some((size, limit, stoppable || stops))
            }
            (_, Standing::Coming | Standing::Ready { .. }) => None,
        }
    }

    fn job(&self, at: usize, choices: &Result<Choices, String>) -> Option<Job> {
        let claim @ Claim { want, spec, .. } = &self.claims[at];
        let (arrived, penalty) = (want.arrived.0.unsigned_abs(), spec.penalty.unwrap_or(1).into());
        let open = |choices: &Choices, chosen| Job {
            id: at,
            demands: choices.demands.clone(),
            chosen,
            arrived,
            ran: want.ran,
            eager: want.eager,
            penalty,
            stopping: choices.stopping(&self.profile.scheduling),
        };
        let Some((size, limit, may_change)) = Self::settled(claim) else {
            return Some(open(choices.as_ref().ok()?, 0));
        };
        let changeable = choices.as_ref().ok().filter(|_| may_change).and_then(|choices| {
            // A queued job whose size the limits no longer allow needs another.
            let any = matches!(want.standing, Standing::Queued { .. }).then_some(0);
            Some(open(choices, choices.sizes.iter().position(|it| *it == size).or(any)?))
        });
        changeable.or_else(|| {
            Some(Job { penalty, ..Job::rigid(at, plan::demand(&size, limit, want.past), arrived) })
        })
    }

    fn running(&self, mut job: Job, listed: &Listed, nodes: &[NodeGroup]) -> Running {
        let claim = &self.claims[job.id];
        let (started, stops) = match claim.want.standing {
            Standing::Running { started, stops, .. } => {
                (started.0.unsigned_abs(), stops || claim.advice == Some(Advice::Reshape))
            }
            _ => {
                job.stopping = None;
                (self.now(), false)
            }
        };
        let beside = listed.on.iter().map(|&at| nodes[at].free).reduce(|a, b| a.less(a.less(b)));
        let until = self.surveyed.1.0.unsigned_abs() + listed.left;
        Running { job, started, until, beside: beside.unwrap_or_default(), stops }
    }

    fn advise(
        &self,
        waiting: &[Waiting],
        choices: &[Result<Choices, String>],
        found: &Load,
    ) -> Vec<(usize, Advice)> {
        let settings = &self.profile.scheduling;
        let (mut advice, mut resizes) = (Vec::new(), Vec::new());
        let cap = self.profile.max_submitted.into_iter().chain(self.profile.max_running).min();
        let submitted = self.claims.iter().filter(|claim| Self::settled(claim).is_some()).count();
        let mut room = cap.map_or(usize::MAX, |cap| (cap as usize).saturating_sub(submitted));
        for waiting in waiting.iter().filter(|waiting| waiting.place != Place::Foreign) {
            let (at, claim) = (waiting.job.id, &self.claims[waiting.job.id]);
            let Ok(choices) = &choices[at] else { continue };
            match (claim.want.standing, Self::settled(claim)) {
                (Standing::Ready { since }, None) if self.surveyed.0 > since => {
                    // Only the batch system can keep the very nodes that an overdue job needs.
                    let overdue = waiting.turn == Turn::Next && waiting.job.is_overdue(self.now());
                    let goes =
                        room > 0 && (!settings.is_dedicated() || waiting.starts() || overdue);
                    room -= usize::from(goes);
                    let plan = goes.then(|| choices.plan(waiting, settings.planner(), found));
                    advice.push((at, plan.map_or(Advice::Hold, Advice::Submit)));
                }
                (Standing::Queued { resizing, .. }, Some((size, limit, true))) => {
                    let chosen = waiting.job.chosen;
                    let differs = choices.sizes[chosen] != size
                        || waiting.job.stopping.is_some()
                            && choices.piece(chosen, waiting.turn).limit.abs_diff(limit)
                                > LIMIT_SLACK;
                    let urgent = waiting.starts()
                        || !choices.sizes.contains(&size)
                        || found.nodes.working(size.each()) < size.nodes;
                    if differs && (urgent || resizing == Resizing::InPlace && !claim.resting) {
                        resizes.push((urgent, waiting, choices));
                    }
                }
                _ => {}
            }
        }
        let resting = || self.claims.iter().filter(|claim| claim.resting);
        let (urgent, idle): (Vec<_>, Vec<_>) = resizes.into_iter().partition(|resize| resize.0);
        let resizes = urgent
            .into_iter()
            .chain(idle.into_iter().take(MAX_RESIZES.saturating_sub(resting().count())));
        let under_way = resting().filter(|claim| claim.is_changing()).count();
        let resize = |(_, waiting, choices): (bool, &Waiting, &Choices)| {
            (waiting.job.id, Advice::Resize(choices.plan(waiting, settings.planner(), found)))
        };
        advice.extend(resizes.take(MAX_RESIZES.saturating_sub(under_way)).map(resize));
        advice
    }
}
