//! A job's conditions. As kstatus expects, those that report something amiss are present only
//! while true.

use super::{Stall, Watch};
use decent_model::{ConditionKind::*, *};

pub(super) fn of(
    status: &JobStatus,
    spec: &JobSpec,
    watch: &Watch,
    stall: Option<Stall>,
    now: Time,
) -> Vec<Condition> {
    let mut all = Vec::new();
    let mut add = |kind, holds, reason: &str, message: &str| {
        all.push(Condition::after(
            &status.conditions,
            (kind, holds),
            (reason, message),
            status.observed_generation,
            now,
        ));
    };
    let message = status.message.as_deref().unwrap_or_default();
    match (status.phase, status.reason, stall) {
        (Phase::Succeeded, ..) if status.owes_outputs(spec) => match &watch.unpublished {
            Some(why) => add(Stalled, true, "CannotPublish", why),
            None => add(Reconciling, true, "Publishing", "its outputs are being copied"),
        },
        (Phase::Succeeded, ..) => add(Complete, true, "Succeeded", message),
        (Phase::Failed, reason, _) => {
            let reason = format!("{:?}", reason.unwrap_or(Failure::Error));
            add(Failed, true, &reason, message);
            add(Stalled, true, &reason, message);
        }
        (_, _, Some(wait)) if wait.is_wait() => add(Reconciling, true, wait.reason, &wait.message),
        (_, _, Some(stall)) => add(Stalled, true, stall.reason, &stall.message),
        // A job that is at rest as asked has nothing to reconcile.
        (Phase::Suspended, ..) if status.placement.is_none() => {}
        (phase, _, None) => add(Reconciling, true, &format!("{phase:?}"), ""),
    }
    if let Some(placement) = &status.placement {
        match (&placement.witness, placement.lease) {
            (Some(witness), _) if watch.witness_lost => {
                let message = format!(
                    "the agent gets no lease from {}, and depends on this site alone",
                    witness.site
                );
                add(Witnessed, false, "WitnessLost", &message);
            }
            (Some(witness), _) => {
                add(Witnessed, true, "HasWitness", &format!("the witness is {}", witness.site))
            }
            (None, Some(_)) => add(
                Witnessed,
                false,
                "NoWitness",
                "the job pauses if it cannot reach this site for a lease",
            ),
            (None, None) => {
                let reason =
                    if spec.failover == Some(Failover::Manual) { "Manual" } else { "NoWitness" };
                add(
                    Witnessed,
                    false,
                    reason,
                    "if its cluster is lost, the job moves only on a person's word",
                );
            }
        }
        if let Some(error) = &watch.checkpoint_error {
            add(CheckpointsFailing, true, "CheckpointFailed", error);
        }
    }
    all
}
