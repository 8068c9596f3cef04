//! A job as its origin sees it: placing it, granting its leases and accepting one result.
//!
//! Decisions change `status`. Whatever others may rely on (an offer, a grant, a farewell) is read
//! from `recorded`, the status that the apiserver is known to hold.

pub mod array;
mod conditions;
mod failover;
pub mod history;
pub mod parents;

use crate::{
    lease::{Grant, Moment, Now},
    wire::{Finish, Offer, Order, Outcome, Promise, Report, SignedTicket, Stay, Verdict, brief},
};
use decent_model::*;
use std::{sync::Arc, time::Duration};

/// How often a job that cannot be placed is looked at again, if nothing wakes it sooner.
const RECHECK: Duration = Duration::from_secs(30);

/// What the job's owners have asked for.
#[derive(Clone, Copy)]
pub struct Intent<'a> {
    pub spec: &'a JobSpec,
    pub generation: i64,
    /// A person's word that this placement will never run again.
    pub declared_lost: Option<u32>,
    /// The site was restored from a backup, and its neighbours have not all reported.
    pub on_hold: bool,
}

/// What the origin knows of the clusters within its reach.
pub trait Surroundings {
    fn choose(&mut self, status: &JobStatus, refusals: &[Refusal]) -> Result<Choice, Obstacle>;
    /// Whether some other cluster could take the job now.
    fn has_alternative(&self, status: &JobStatus, placement: &Placement) -> bool;
    /// Whether the job should leave this cluster's queue for another's.
    fn is_better_elsewhere(
        &self,
        status: &JobStatus,
        placement: &Placement,
        refusals: &[Refusal],
    ) -> bool;
    /// Whether a person wants the job off this cluster, or why it must stay all the same.
    fn is_called_away(
        &self,
        status: &JobStatus,
        placement: &Placement,
        refusals: &[Refusal],
    ) -> Result<bool, Stall>;
    /// How often a queued job asks whether it is better elsewhere.
    fn review_interval(&self) -> Duration;
    fn is_reachable(&self, placement: &Placement) -> bool;
    /// When the placement's agent last answered about any job.
    fn last_answer(&self, placement: &Placement) -> Option<Moment>;
}

pub struct Choice {
    pub subsystem: Name,
    pub host: Host,
    pub lease: Option<Span>,
    pub witness: Option<Witness>,
    pub why: String,
    pub candidates: Arc<[Candidate]>,
    /// What a job that has not yet started starts from.
    pub inputs: Option<Snapshot>,
    pub checkpoint: Option<Generation>,
}

pub enum Obstacle {
    /// An answer is moments away, and not worth a write.
    NotYet,
    Stalled(Stall),
    Invalid(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stall {
    pub reason: &'static str,
    pub message: String,
}

impl Stall {
    /// The reason of one that is in the ordinary course of things, and so is not shown as Stalled.
    pub const WAITING: &str = "Waiting";

    pub fn is_wait(&self) -> bool {
        self.reason == Self::WAITING
    }
}

/// A cluster that would not have the job, and is not asked again for a while.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Refusal {
    pub subsystem: Name,
    pub message: String,
    until: Moment,
    times: u32,
}

/// What to send about the recorded placement, and when to call [`Owner::step`] again.
#[derive(Debug, Default)]
pub struct Next {
    pub offer: bool,
    pub nudge: bool,
    pub ask_promise: bool,
    /// The offer went unanswered, so other jobs should not wait for that cluster either.
    pub shun: bool,
    pub stall: Option<Stall>,
    pub wake: Option<Moment>,
}

impl Next {
    fn wake_by(&mut self, moment: Moment) {
        self.wake = Some(self.wake.map_or(moment, |wake| wake.min(moment)));
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    recorded: JobStatus,
    status: JobStatus,
    watch: Watch,
    refusals: Vec<Refusal>,
}

/// What is remembered, but not stored, about the newest placement.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Watch {
    number: u32,
    /// `None` only if it is certain that no grant was ever made.
    granted: Option<Moment>,
    heard: Moment,
    /// The agent is known to have the offer.
    acknowledged: bool,
    offered: Option<Moment>,
    told: Option<Order>,
    next_send: Moment,
    reviewed: Moment,
    withdraw: bool,
    /// It is to be moved, or its cluster drained.
    vacate: bool,
    unreachable_since: Option<Moment>,
    promise: failover::Asking,
    trouble: Option<String>,
    checkpoint_error: Option<String>,
    witness_lost: bool,
    /// Why the outputs are not yet where the spec says.
    unpublished: Option<String>,
}

impl Watch {
    fn fresh(number: u32, now: Moment) -> Self {
        Self { number, heard: now, reviewed: now, told: Some(Order::Continue), ..Self::default() }
    }

    /// For a placement that an earlier process made: it may have granted a moment ago.
    fn assumed(status: &JobStatus, now: Moment) -> Self {
        let witnessed = status.conditions.iter().find(|held| held.kind == ConditionKind::Witnessed);
        Self {
            granted: Some(now),
            acknowledged: status
                .attempts
                .last()
                .is_some_and(|attempt| attempt.placement == status.placements),
            checkpoint_error: status
                .holding(ConditionKind::CheckpointsFailing)
                .map(|held| held.message.clone()),
            witness_lost: witnessed.is_some_and(|held| held.status == Truth::False),
            ..Self::fresh(status.placements, now)
        }
    }
}

impl Owner {
    pub fn new(recorded: JobStatus, now: Moment) -> Self {
        Self {
            watch: Watch::assumed(&recorded, now),
            status: recorded.clone(),
            recorded,
            refusals: Vec::new(),
        }
    }

    pub fn recorded(&self) -> &JobStatus {
        &self.recorded
    }

    pub fn status(&self) -> &JobStatus {
        &self.status
    }

    /// The status to write, on condition that the object has not changed.
    pub fn unrecorded(&self) -> Option<&JobStatus> {
        (self.status != self.recorded).then_some(&self.status)
    }

    /// A write has succeeded. Returns the placement that it ended, whose agent should be nudged.
    pub fn wrote(&mut self, written: JobStatus) -> Option<Placement> {
        let old = std::mem::replace(&mut self.recorded, written).placement?;
        self.recorded.placement.as_ref().is_none_or(|new| new.number != old.number).then_some(old)
    }

    /// The object was changed by a write that we did not see succeed. Unrecorded decisions may
    /// rest on an older spec, so they are dropped and made again.
    pub fn reload(&mut self, found: JobStatus, now: Moment) -> Option<Placement> {
        let news_lost = self.status != found;
        if self.watch.number != found.placements || self.status.placement.is_none() {
            self.watch = Watch::assumed(&found, now);
        }
        if news_lost {
            self.watch.told = None;
        }
        self.status = found.clone();
        self.wrote(found)
    }

    pub fn step(&mut self, intent: Intent, world: &mut impl Surroundings, now: Now) -> Next {
        let mut next = Next::default();
        let settled = self.status == self.recorded;
        let mut stall = None;
        if intent.on_hold {
            let message =
                "this site was restored from a backup, and waits for its neighbours to report";
            stall = Some(Stall { reason: "Restoring", message: message.into() });
        } else {
            if self.status.placement.is_some() {
                stall = self.mind_placement(intent, world, now, &mut next);
            }
            if self.status.placement.is_none() {
                match self.find_place(intent.spec, world, now, &mut next) {
                    Ok(()) => stall = self.refused_here(),
                    Err(Obstacle::NotYet) if settled && self.status == self.recorded => {
                        return next;
                    }
                    Err(Obstacle::NotYet) => stall = None,
                    Err(Obstacle::Stalled(found)) => stall = Some(found),
                    Err(Obstacle::Invalid(why)) => {
                        history::finish(
                            &mut self.status,
                            Finish::failed(Failure::Invalid, why),
                            now.wall,
                        );
                    }
                }
            }
        }
        self.status.observed_generation = intent.generation;
        self.status.conditions =
            conditions::of(&self.status, intent.spec, &self.watch, stall.clone(), now.wall);
        Next { stall, ..next }
    }

    /// The outputs have been copied to these destinations, or cannot be for now.
    pub fn published(&mut self, result: Result<Digest, String>) {
        self.watch.unpublished = result.as_ref().err().map(|why| brief(why));
        self.status.published = result.ok().or(self.status.published);
    }

    fn find_place(
        &mut self,
        spec: &JobSpec,
        world: &mut impl Surroundings,
        now: Now,
        next: &mut Next,
    ) -> Result<(), Obstacle> {
        let status = &mut self.status;
        if spec.rerun > status.rerun {
            history::start_afresh(status, spec.rerun);
            self.refusals.clear();
        }
        if status.phase.is_final() {
            return Ok(());
        }
        if spec.cancel {
            history::finish(status, Finish::cancelled(), now.wall);
            return Ok(());
        }
        if status.started_at.is_some() && status.checkpoint.is_none() && !spec.may_start_over() {
            history::finish(
                status,
                Finish::restart_forbidden("its cluster gave the job back"),
                now.wall,
            );
            return Ok(());
        }
        status.phase = if spec.suspend { Phase::Suspended } else { Phase::Pending };
        if spec.suspend {
            return Ok(());
        }
        let refusals = self.standing_refusals(now.mono);
        let choice = world.choose(&self.status, &refusals).inspect_err(|_| {
            next.wake_by(
                refusals.iter().map(|refusal| refusal.until).fold(now.mono + RECHECK, Moment::min),
            );
        })?;
        history::place(&mut self.status, choice);
        self.watch = Watch::fresh(self.status.placements, now.mono);
        Ok(())
    }

    fn standing_refusals(&self, now: Moment) -> Vec<Refusal> {
        self.refusals.iter().filter(|refusal| refusal.until > now).cloned().collect()
    }

    fn note_refusal(&mut self, subsystem: Name, message: &str, now: Moment) {
        let earlier = self.refusals.iter().position(|refusal| refusal.subsystem == subsystem);
        let times = earlier.map_or(0, |at| self.refusals.remove(at).times + 1);
        let until = now + Duration::from_secs(10 << times.min(6));
        self.refusals.push(Refusal { subsystem, message: brief(message), until, times });
    }

    /// A cluster that is being asked again stays the cause of the stall until it says yes.
    fn refused_here(&self) -> Option<Stall> {
        let here = &self.status.placement.as_ref()?.subsystem;
        let refusal = self.refusals.iter().find(|refusal| refusal.subsystem == *here)?;
        Some(Stall { reason: "Refused", message: format!("{here}: {}", refusal.message) })
    }

    /// The recorded placement, unless a decision that is not yet recorded has ended it.
    fn in_force(&self) -> Option<&Placement> {
        let placement = self.status.placement.as_ref()?;
        self.recorded
            .placement
            .as_ref()
            .is_some_and(|recorded| recorded.number == placement.number)
            .then_some(placement)
    }

    /// Whether this agent may move this job's files.
    pub fn is_held_by(&self, number: u32, host: &Host) -> bool {
        self.recorded
            .placement
            .as_ref()
            .is_some_and(|placement| placement.number == number && placement.host == *host)
    }

    fn order(&self, spec: &JobSpec) -> Order {
        if spec.cancel || spec.rerun > self.status.rerun {
            Order::Cancel
        } else if self.status.placement.as_ref().is_some_and(|placement| placement.fenced) {
            Order::Return
        } else if spec.suspend || self.watch.vacate {
            Order::Vacate
        } else if self.watch.withdraw {
            Order::Withdraw
        } else {
            Order::Continue
        }
    }

    /// The offer of the recorded placement.
    pub fn offer(
        &self,
        id: PlacementId,
        (namespace, name): (Name, String),
        spec: &JobSpec,
        era: u64,
    ) -> Option<Offer> {
        let status = &self.recorded;
        Some(Offer {
            id,
            namespace,
            name,
            spec: spec.for_host(),
            env: Default::default(),
            array: None,
            placement: status.placement.clone()?,
            era,
            rerun: status.rerun,
            retries: status.retries,
            generations: status.generations,
            has_started: status.started_at.is_some(),
            eager: status.candidates.get(1).is_some_and(|rival| !rival.sizes.is_empty()),
            inputs: status.inputs,
            checkpoint: status.checkpoint.clone(),
            earlier: status.earlier_checkpoints.clone(),
        })
    }

    /// The host's operator would not pass the offer on.
    pub fn offer_refused(&mut self, number: u32, message: &str, now: Moment) {
        if let Some(placement) = self.in_force().filter(|placement| placement.number == number) {
            self.note_refusal(placement.subsystem.clone(), message, now);
            self.watch.withdraw = true;
        }
    }

    /// Takes an agent's report, whose snapshots this site must already hold, and answers it.
    pub fn hear(
        &mut self,
        intent: Intent,
        (from, report): (&Host, &Report),
        era: u64,
        ticket: impl FnOnce(&Placement) -> Option<SignedTicket>,
        now: Now,
    ) -> Verdict {
        let number = report.id.number;
        if intent.on_hold || number > self.recorded.placements {
            return Verdict::default();
        }
        if !self.is_held_by(number, from) {
            let order = if self.recorded.abandoned == Some(number) {
                Order::Abandon
            } else {
                Order::Forget
            };
            return Verdict { order, ..Verdict::default() };
        }
        let Some(placement) = self.in_force().cloned() else { return Verdict::default() };

        history::merge(&mut self.status, report, intent.spec.generations_kept());
        self.watch.heard = now.mono;
        self.watch.acknowledged |= report.journaled;
        self.watch.trouble = report.trouble.as_deref().map(brief);
        self.watch.checkpoint_error = report.checkpoint_error.as_deref().map(brief);
        self.watch.witness_lost = report.witness_lost;
        self.watch.withdraw &= matches!(report.phase, Phase::Pending | Phase::Queued);
        if report.phase != Phase::Pending {
            self.refusals.retain(|refusal| refusal.subsystem != placement.subsystem);
        }
        if let Some(outcome) = &report.outcome {
            self.conclude(outcome, now);
            return Verdict::default();
        }

        let order = self.order(intent.spec);
        self.watch.told = Some(order);
        let mut verdict = Verdict { order, era: Some(era), ..Verdict::default() };
        if !placement.fenced {
            self.watch.granted = Some(now.mono);
            verdict.grant =
                Some(placement.lease.map_or(Grant::Unlimited, |lease| Grant::For(lease.0)));
            verdict.ticket = report.wants_ticket.then(|| ticket(&placement)).flatten();
        }
        verdict
    }

    fn conclude(&mut self, outcome: &Outcome, now: Now) {
        let Some(placement) = history::vacate(&mut self.status) else { return };
        match outcome {
            Outcome::Finished(finish) => {
                history::finish(&mut self.status, finish.clone(), now.wall)
            }
            Outcome::Returned { refusal: Some(why) } => {
                self.note_refusal(placement.subsystem, why, now.mono)
            }
            Outcome::Returned { refusal: None } => {}
        }
    }

    /// The answer to a report on a job that this site does not have. Unless the site has been
    /// restored since it last knew the job, the job was deleted.
    pub fn disown(report: &Report, era: u64) -> Verdict {
        Verdict {
            order: if report.era < era { Order::Continue } else { Order::Forget },
            ..Verdict::default()
        }
    }

    pub fn witness_answered(&mut self, number: u32, promise: Promise, now: Moment) {
        if self.watch.number == number {
            self.watch.promise.answered(promise, now);
        }
    }

    /// After a restore, learns of a placement that the backup may not have known.
    pub fn adopt(&mut self, stay: &Stay, now: Now) {
        let number = stay.placement.number;
        if number > self.status.placements {
            history::catch_up(&mut self.status, stay, now.wall);
            self.watch =
                Watch { acknowledged: true, told: None, ..Watch::assumed(&self.status, now.mono) };
        }
        if stay.over
            && self.status.placement.as_ref().is_some_and(|placement| placement.number == number)
        {
            let kept = self.status.earlier_checkpoints.len() + 2;
            history::merge(&mut self.status, &stay.report, kept);
            self.conclude(
                stay.report.outcome.as_ref().unwrap_or(&Outcome::Returned { refusal: None }),
                now,
            );
        }
    }
}
