//! Minding a placement: offering it, and taking it away from an agent that does not answer.
//!
//! A placement that its agent has not given back is always *fenced* in one write and replaced in a
//! later one. So a write that lands after its writer has died never replaces a placement that the
//! writer's successor has granted.

use super::{Intent, Next, Owner, RECHECK, Stall, Surroundings, history};
use crate::{
    lease::{Moment, Now, over_at},
    wire::{Finish, Order, Promise},
};
use decent_model::{JobSpec, Phase, Placement};
use std::time::Duration;

/// How long an agent may say nothing at all after an offer, if another cluster would do.
const OFFER_PATIENCE: Duration = Duration::from_secs(1);
const RESEND: Duration = Duration::from_secs(2);
/// How long the agent of a placement without a lease may be silent, or out of reach, before the
/// job is shown as stalled.
const UNLEASED_SILENCE: Duration = Duration::from_secs(300);
const UNLEASED_OUTAGE: Duration = Duration::from_secs(10);

/// Where things stand with the witness.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Asking {
    #[default]
    NotAsked,
    /// It may have promised, so it is asked again until it answers.
    Unanswered {
        first: Moment,
        again: Moment,
    },
    /// It has renewed the lease, or assumes so.
    StillGranting {
        until: Moment,
    },
    Promised,
}

impl Asking {
    pub(super) fn answered(&mut self, promise: Promise, now: Moment) {
        *self = match promise {
            Promise::NotFor(time) if *self != Self::Promised => {
                Self::StillGranting { until: now + time }
            }
            _ => Self::Promised,
        };
    }

    fn ask(&mut self, wanted: bool, now: Moment, next: &mut Next) {
        let (due, first) = match *self {
            Self::Unanswered { first, again } => (again, first),
            Self::StillGranting { until } if wanted => (until, now),
            Self::NotAsked if wanted => (now, now),
            _ => return,
        };
        if now >= due {
            *self = Self::Unanswered { first, again: now + RESEND };
            next.ask_promise = true;
        }
        next.wake_by(if now >= due { now + RESEND } else { due });
    }
}

impl Owner {
    pub(super) fn mind_placement(
        &mut self,
        intent: Intent,
        world: &impl Surroundings,
        now: Now,
        next: &mut Next,
    ) -> Option<Stall> {
        let Some(placement) = self.in_force().cloned() else { return self.refused_here() };
        let declared = intent.declared_lost == Some(placement.number);
        let leaving = self.order(intent.spec) == Order::Cancel;
        self.review_queue(&placement, world, now.mono, next);
        let called =
            world.is_called_away(&self.status, &placement, &self.standing_refusals(now.mono));
        self.watch.vacate = called == Ok(true);

        let silent = self.is_silent(&placement, world, now.mono, next);
        let movable = silent
            && (leaving
                || self.can_move(intent.spec) && world.has_alternative(&self.status, &placement));
        let fence = match self.watch.granted {
            None => {
                leaving
                    || self.order(intent.spec) != Order::Continue
                    || self.is_offer_ignored(&placement, world, now.mono, next)
            }
            Some(_) if placement.witness.is_some() => {
                self.watch.promise.ask((movable || placement.fenced) && !declared, now.mono, next);
                self.watch.promise == Asking::Promised
            }
            Some(_) => placement.lease.is_some() && movable,
        };
        if (fence || declared)
            && let Some(placement) = &mut self.status.placement
        {
            placement.fenced = true;
        }

        let fence_recorded =
            self.recorded.placement.as_ref().is_some_and(|recorded| recorded.fenced);
        match (self.watch.granted, placement.lease) {
            _ if !fence_recorded => {}
            (None, _) => {
                history::vacate(&mut self.status);
                return None;
            }
            (Some(granted), Some(lease)) if now.mono < over_at(granted, lease.0) => {
                next.wake_by(over_at(granted, lease.0))
            }
            (Some(_), lease) => {
                let nobody_renews =
                    placement.witness.is_none() || self.watch.promise == Asking::Promised;
                if declared || lease.is_some() && nobody_renews {
                    self.lose(intent.spec, leaving, now);
                    return None;
                }
            }
        }

        self.keep_in_touch(intent.spec, now.mono, next);
        if silent {
            next.wake_by(now.mono + RECHECK);
            return self.silence(intent.spec, &placement, movable || declared, now.mono);
        }
        let trouble = self.watch.trouble.as_ref();
        let trouble = trouble.map(|what| Stall {
            reason: "AgentTrouble",
            message: format!("{}: {what}", placement.subsystem),
        });
        let stuck = intent.spec.checkpoint.is_none()
            && self.order(intent.spec) == Order::Vacate
            && self.status.phase == Phase::Running;
        let stuck = stuck.then(|| Stall {
            reason: "NoCheckpoints",
            message: "the job is to be suspended or moved, but has no checkpoints, so it runs on; cancel it to stop it".into(),
        });
        trouble.or(called.err()).or(stuck).or_else(|| self.refused_here())
    }

    /// Step 5 of DecentSched: a job that is still queued looks for a better cluster.
    fn review_queue(
        &mut self,
        placement: &Placement,
        world: &impl Surroundings,
        now: Moment,
        next: &mut Next,
    ) {
        if !matches!(self.status.phase, Phase::Pending | Phase::Queued) {
            return;
        }
        if now >= self.watch.reviewed + world.review_interval() {
            self.watch.reviewed = now;
            self.watch.withdraw =
                world.is_better_elsewhere(&self.status, placement, &self.standing_refusals(now));
        }
        next.wake_by(self.watch.reviewed + world.review_interval());
    }

    fn is_silent(
        &mut self,
        placement: &Placement,
        world: &impl Surroundings,
        now: Moment,
        next: &mut Next,
    ) -> bool {
        let watch = &mut self.watch;
        let silent_at = if let Some(lease) = placement.lease {
            over_at(watch.heard, lease.0)
        } else {
            watch.unreachable_since =
                (!world.is_reachable(placement)).then(|| watch.unreachable_since.unwrap_or(now));
            let by_outage = watch.unreachable_since.map(|since| since + UNLEASED_OUTAGE);
            by_outage.into_iter().fold(watch.heard + UNLEASED_SILENCE, Moment::min)
        };
        if now < silent_at {
            next.wake_by(silent_at);
        }
        now >= silent_at
    }

    fn is_offer_ignored(
        &self,
        placement: &Placement,
        world: &impl Surroundings,
        now: Moment,
        next: &mut Next,
    ) -> bool {
        let Some(offered) = self.watch.offered else {
            next.wake_by(now + OFFER_PATIENCE);
            return false;
        };
        let deadline = world.last_answer(placement).map_or(offered, |answer| answer.max(offered))
            + OFFER_PATIENCE;
        if now < deadline {
            next.wake_by(deadline);
            return false;
        }
        next.shun = true;
        world.has_alternative(&self.status, placement)
    }

    fn keep_in_touch(&mut self, spec: &JobSpec, now: Moment, next: &mut Next) {
        let order = self.order(spec);
        let watch = &mut self.watch;
        let withdrawn = watch.granted.is_none() && order != Order::Continue;
        if withdrawn || watch.acknowledged && watch.told == Some(order) {
            watch.next_send = Moment::default();
            return;
        }
        if now >= watch.next_send {
            // The longer an agent is silent, the less often it is pestered.
            watch.next_send = now + (watch.heard.until(now) / 2).clamp(RESEND, RECHECK);
            watch.offered.get_or_insert(now);
            (next.offer, next.nudge) = (!watch.acknowledged, watch.acknowledged);
        }
        next.wake_by(watch.next_send);
    }

    /// Whether the job could carry on elsewhere. If not, it is better left to wait for its cluster.
    fn can_move(&self, spec: &JobSpec) -> bool {
        let status = &self.status;
        spec.work_dir.is_none()
            && (status.checkpoint.is_some() || spec.may_start_over())
            && status.retries + u32::from(history::loss_uses_retry(status)) <= spec.retry_limit()
    }

    fn lose(&mut self, spec: &JobSpec, leaving: bool, now: Now) {
        let status = &mut self.status;
        let uses_retry = history::loss_uses_retry(status);
        history::close_attempts(status, now.wall);
        let Some(lost) = history::vacate(status) else { return };
        let cause = format!("{} was lost", lost.subsystem);
        let finish = if leaving {
            Finish::cancelled()
        } else if status.checkpoint.is_none() && !spec.may_start_over() {
            // It held a grant, so it may have started without our hearing of it.
            Finish::restart_forbidden(&cause)
        } else if uses_retry && status.retries >= spec.retry_limit() {
            Finish::retries_exhausted(&cause, spec.retry_limit())
        } else {
            status.retries += u32::from(uses_retry);
            return;
        };
        status.abandoned = Some(lost.number);
        history::finish(status, finish, now.wall);
    }

    fn silence(
        &self,
        spec: &JobSpec,
        placement: &Placement,
        moving: bool,
        now: Moment,
    ) -> Option<Stall> {
        let by_hand = "if it is gone for good, run `decent declare-lost`";
        let outlook = match (self.watch.promise, &placement.witness) {
            (Asking::Unanswered { first, .. }, Some(witness)) if now >= first + RESEND => {
                format!(
                    "nor does the witness, {}, so the job may still be running; {by_hand}",
                    witness.site
                )
            }
            _ if moving && (placement.lease.is_some() || self.watch.granted.is_none()) => {
                return None;
            }
            _ if self.watch.granted.is_none() => "and no other cluster can take the job".to_owned(),
            _ if placement.lease.is_none() => {
                format!("and the job holds no lease, so it may still be running; {by_hand}")
            }
            _ if self.can_move(spec) => "and no other cluster can take the job".to_owned(),
            _ => format!("and the job cannot carry on elsewhere; {by_hand}"),
        };
        Some(Stall {
            reason: "ClusterSilent",
            message: format!("{} does not answer, {outlook}", placement.subsystem),
        })
    }
}
