//! What a placement tells others: its sidecar, and its origin.

use super::{Entry, Hosted, Stage};
use crate::{
    lease::Moment,
    spool::Answer,
    wire::{Order, Outcome, Report, Stay},
};
use decent_model::Phase;

impl Hosted {
    /// The run that has asked, and what to tell it.
    pub fn answer(&self, now: Moment) -> Option<(u32, Answer)> {
        let run = self.entry.run.as_ref().filter(|run| run.is_open() && run.stopping.is_none())?;
        let asking = self
            .seen
            .sidecar
            .as_ref()
            .filter(|state| state.end.is_none() && run.stage == Stage::Launched)?;
        let answer = Answer {
            request: asking.request,
            grant: self.holding.left(now),
            stop: false,
            keep_from: self.delivery.oldest_needed().unwrap_or(self.entry.generations),
            checkpoint_request: self.checkpoint_request.clone(),
            revision: run.revision,
            reshape: run.reshaping,
            vacate: self.order == Order::Vacate && self.entry.offer.spec.checkpoint.is_some(),
            preempted: self.seen.preempted,
            linger: false,
        };
        Some((run.attempt.run, answer))
    }

    pub fn report(&self, now: Moment) -> Report {
        let entry = &self.entry;
        let sidecar = self.seen.sidecar.as_ref();
        let phase = match entry.run.as_ref().map(|run| run.stage) {
            Some(Stage::Launched) if sidecar.is_some_and(|state| state.paused) => Phase::Suspended,
            Some(Stage::Launched) => Phase::Running,
            Some(Stage::Queued) => Phase::Queued,
            None | Some(Stage::Submitting) if self.held && entry.outcome.is_none() => Phase::Queued,
            None if self.is_finishing() && entry.launched.is_some() => Phase::Running,
            _ => Phase::Pending,
        };
        let current =
            entry.run.iter().filter(|run| run.stage != Stage::Submitting).map(|run| &run.attempt);
        let lease = entry.offer.lease().unwrap_or_default();
        // A job that is given back will start elsewhere, so none of it may be left running here.
        let may_end =
            |outcome: &Outcome| matches!(outcome, Outcome::Finished(_)) || !entry.unsettled;
        Report {
            id: entry.offer.id.clone(),
            era: entry.era,
            journaled: entry.is_binding(),
            phase,
            attempts: entry.past.iter().chain(current).cloned().collect(),
            retries: entry.retries,
            checkpoint: self.delivery.checkpoint.clone(),
            abandoned: entry.abandoned.clone(),
            checkpoint_error: sidecar
                .and_then(|state| state.checkpoint_error.clone())
                .or_else(|| self.checkpoint_trouble()),
            trouble: self.backoff.trouble().or_else(|| self.closing_trouble()),
            wants_ticket: entry.ticket.is_none() && entry.offer.placement.witness.is_some(),
            witness_lost: self.witness_silent.is_some_and(|since| now >= since + lease),
            outcome: entry
                .outcome
                .clone()
                .filter(|outcome| self.delivery.closed && may_end(outcome)),
        }
    }

    /// The job has ended, and its outcome will follow. Until then a report is not urgent.
    pub fn is_finishing(&self) -> bool {
        matches!(self.entry.outcome, Some(Outcome::Finished(_))) && !self.delivery.closed
    }

    pub fn is_over(&self) -> bool {
        self.entry.farewell.is_some()
    }

    /// What an origin that is restored from a backup needs to know. A placement that was never
    /// granted has nothing to tell.
    pub fn stay(&self, now: Moment) -> Option<Stay> {
        let Entry { offer, cleared, outcome, collected, .. } = &self.entry;
        let over = self.is_over();
        let outcome = outcome.clone().filter(|_| over && *collected);
        let report =
            Report { outcome, checkpoint: self.entry.checkpoint.clone(), ..self.report(now) };
        (*cleared || !over).then(|| Stay {
            placement: offer.placement.clone(),
            rerun: offer.rerun,
            over,
            report,
        })
    }
}
