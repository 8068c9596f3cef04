//! Which changes in a job are worth an Event. A job whose life is ordinary costs none.

use super::table::Tracked;
use crate::{
    events::{self, News},
    site::Site,
};
use decent_model::{Attempt, ConditionKind, Ending::*, JobStatus};

fn between(before: &JobStatus, after: &JobStatus) -> Vec<News> {
    let mut all = Vec::new();
    let mut add =
        |is_bad, reason: &str, message| all.push(News { is_bad, reason: reason.into(), message });
    let about = |it: &Attempt, words: &str| {
        format!("attempt {}.{} on {}: {words}", it.placement, it.run, it.subsystem)
    };
    for (attempt, ending) in after.attempts_ended_since(before) {
        if !matches!(ending, Succeeded | Failed | Walltime | Withdrawn | Cancelled) {
            let why = attempt.message.as_deref().unwrap_or_default();
            add(!matches!(ending, Reshaped | Vacated), &format!("{ending:?}"), about(attempt, why));
        }
    }
    let started = |status: &JobStatus| {
        status.attempts.iter().rfind(|it| it.started_at.is_some()).map(|it| (it.placement, it.run))
    };
    if let Some(attempt) = after.attempts.last().filter(|_| started(after) > started(before)) {
        match &attempt.restored_from {
            Some(saved) => {
                add(false, "Resumed", about(attempt, &format!("it carries on from {saved}")))
            }
            None if attempt.started_over => {
                add(true, "StartedOver", about(attempt, "it had no checkpoint"))
            }
            None => {}
        }
    }
    let passed_over =
        |status: &JobStatus| status.attempts.last().and_then(|attempt| attempt.passed_over.clone());
    if let Some(why) = passed_over(after).filter(|_| passed_over(before) != passed_over(after)) {
        add(true, "CheckpointPassedOver", why);
    }
    for kind in [ConditionKind::Stalled, ConditionKind::CheckpointsFailing] {
        let new = after
            .holding(kind)
            .filter(|new| before.holding(kind).is_none_or(|old| old.reason != new.reason));
        new.into_iter().for_each(|new| add(true, &new.reason, new.message.clone()));
    }
    all
}

pub fn announce(site: &Site, job: &Tracked, before: &JobStatus) {
    for news in between(before, job.owner.recorded()) {
        events::write(site, ("Job", Some(&job.namespace), &job.name, &job.uid), news);
    }
}
