//! The edits that events make to a job's status.

use super::Choice;
use crate::wire::{Finish, Report, Stay, brief};
use decent_model::*;

pub(super) fn place(status: &mut JobStatus, choice: Choice) {
    let Choice { subsystem, host, lease, witness, why, candidates, inputs, checkpoint } = choice;
    if status.started_at.is_none() {
        (status.inputs, status.checkpoint) = (inputs, checkpoint);
    }
    status.placements += 1;
    status.subsystem = Some(subsystem.clone());
    (status.why, status.candidates) = (Some(why), candidates);
    status.placement = Some(Placement {
        number: status.placements,
        subsystem,
        host,
        lease,
        witness,
        fenced: false,
    });
}

pub(super) fn vacate(status: &mut JobStatus) -> Option<Placement> {
    status.phase = Phase::Pending;
    status.placement.take()
}

/// Takes in a report on the placement in force. Reports may come out of order, so nothing that has
/// ended is reopened and no count goes back.
pub fn merge(status: &mut JobStatus, report: &Report, generations_kept: usize) {
    let Some(placement) = &status.placement else { return };
    for told in report.attempts.iter().rev().take(MAX_ATTEMPTS).rev() {
        let attempt = Attempt {
            placement: placement.number,
            subsystem: placement.subsystem.clone(),
            native_id: told.native_id.as_deref().map(brief),
            why: brief(&told.why),
            passed_over: told.passed_over.as_deref().map(brief),
            restored_from: told.restored_from.as_deref().map(brief),
            message: told.message.as_deref().map(brief),
            ..told.clone()
        };
        status.started_at = status.started_at.or(attempt.started_at);
        let name = |attempt: &Attempt| (attempt.placement, attempt.run);
        match status.attempts.binary_search_by_key(&name(&attempt), name) {
            Ok(at) if progress(&status.attempts[at]) > progress(&attempt) => {}
            Ok(at) => status.attempts[at] = attempt,
            Err(at) => status.attempts.insert(at, attempt),
        }
    }
    status.attempts.drain(..status.attempts.len().saturating_sub(MAX_ATTEMPTS));
    status.nodes = status.attempts.last().map(|attempt| attempt.nodes);
    status.retries = status.retries.max(report.retries.min(1000));
    if !report.phase.is_final() {
        status.phase = report.phase;
    }
    if let Some(generation) =
        report.checkpoint.as_ref().filter(|generation| generation.number > status.generations)
    {
        status.generations = generation.number;
        let before = status.checkpoint.replace(Generation {
            placement: placement.number,
            snapshot: capped(generation.snapshot),
            ..generation.clone()
        });
        status.earlier_checkpoints.splice(..0, before);
        status.earlier_checkpoints.retain(|it| !report.abandoned.contains(&it.number));
        status.earlier_checkpoints.truncate(generations_kept.saturating_sub(1));
    }
}

fn capped(snapshot: Snapshot) -> Snapshot {
    Snapshot { bytes: snapshot.bytes.min(MAX_INTEGER), ..snapshot }
}

fn progress(attempt: &Attempt) -> (bool, bool) {
    (attempt.reason.is_some(), attempt.started_at.is_some())
}

/// Whether the attempt in hand had started, and added no checkpoint.
pub(super) fn loss_uses_retry(status: &JobStatus) -> bool {
    let added = status.checkpoint.as_ref().map(|generation| (generation.placement, generation.run));
    status.attempts.last().is_some_and(|attempt| {
        attempt.started_at.is_some()
            && attempt.reason.is_none()
            && added != Some((attempt.placement, attempt.run))
    })
}

pub(super) fn close_attempts(status: &mut JobStatus, now: Time) {
    for attempt in status.attempts.iter_mut().filter(|attempt| attempt.reason.is_none()) {
        attempt.reason = Some(Ending::ClusterLost);
        attempt.message = Some(format!("{} stopped answering", attempt.subsystem));
        attempt.ended_at = Some(now);
    }
}

pub fn finish(status: &mut JobStatus, finish: Finish, now: Time) {
    status.phase = if finish.failure.is_some() { Phase::Failed } else { Phase::Succeeded };
    status.reason = finish.failure;
    status.exit_code = finish.exit_code;
    status.message = Some(brief(&finish.message));
    status.finished_at = Some(now);
    // A job that ends between attempts has nothing newer to show than its last checkpoint.
    let saved = status
        .checkpoint
        .as_ref()
        .filter(|generation| generation.number > 0 && finish.failure.is_some());
    status.outputs = finish.outputs.map(capped).or(saved.map(|generation| generation.snapshot));
}

/// Keeps only the history, and the numbers that may never go back.
pub(super) fn start_afresh(status: &mut JobStatus, rerun: u32) {
    let JobStatus { attempts, placements, generations, abandoned, observed_generation, .. } =
        std::mem::take(status);
    *status = JobStatus {
        attempts,
        placements,
        generations,
        abandoned,
        observed_generation,
        rerun,
        ..JobStatus::default()
    };
}

/// Moves on to a placement that was made after the backup.
pub(super) fn catch_up(status: &mut JobStatus, stay: &Stay, now: Time) {
    close_attempts(status, now);
    if stay.rerun > status.rerun || status.phase.is_final() {
        start_afresh(status, stay.rerun.max(status.rerun));
    }
    status.phase = Phase::Pending;
    status.placements = stay.placement.number;
    status.subsystem = Some(stay.placement.subsystem.clone());
    status.placement = Some(stay.placement.clone());
}
