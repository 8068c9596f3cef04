//! Whether the Jobs that a job waits for have let it go.

use super::Stall;
use decent_model::{ConditionKind, JobSpec, JobStatus, Phase, When};
use std::collections::{HashMap, VecDeque};

const FAILED: &str = "ParentFailed";
const SUCCEEDED: &str = "ParentSucceeded";
const CYCLE: &str = "DependencyCycle";

/// A Job of the same namespace, as it is recorded.
pub type Relative<'a> = (&'a JobSpec, &'a JobStatus);

/// An error is what holds the job back. What will never pass by itself is named before a mere wait.
pub fn allow<'a>(spec: &JobSpec, find: impl Fn(&str) -> Option<Relative<'a>>) -> Result<(), Stall> {
    let holds = spec.parents().filter_map(|(name, when)| hold(name, when, find(name)));
    holds.min_by_key(Stall::is_wait).map_or(Ok(()), Err)
}

fn hold(name: &str, when: When, parent: Option<Relative>) -> Option<Stall> {
    let stall = |reason, words: &str| {
        Some(Stall { reason, message: format!("it waits for the Job {name}{words}") })
    };
    let Some((spec, status)) = parent else {
        return stall("ParentMissing", ", which does not exist");
    };
    let retries = status.array.as_ref().is_some_and(|it| spec.rerun_failed > it.rerun_failed);
    match (when, status.phase, status.holding(ConditionKind::Stalled)) {
        _ if spec.rerun > status.rerun || retries => stall(Stall::WAITING, ""),
        (When::Started, ..) if status.started_at.is_some() || status.phase.is_final() => None,
        (When::Succeeded | When::Ended, Phase::Succeeded, _) if !status.owes_outputs(spec) => None,
        (When::Failed | When::Ended, Phase::Failed, _) => None,
        (When::Failed, Phase::Succeeded, _) => stall(SUCCEEDED, " to fail, but it has succeeded"),
        (_, Phase::Failed, _) => {
            let why = status.message.as_deref().unwrap_or_default();
            stall(FAILED, &format!(", which has failed: {why}"))
        }
        (.., Some(stuck)) if stuck.reason == CYCLE => {
            Some(Stall { reason: CYCLE, message: stuck.message.clone() })
        }
        (.., Some(stuck)) if [FAILED, SUCCEEDED].contains(&&*stuck.reason) => {
            stall(FAILED, ", which cannot start, because of a Job that it waits for in turn")
        }
        _ => stall(Stall::WAITING, ""),
    }
}

/// The shortest way by which a Job waits for itself. One that has started waits for nothing.
pub fn cycle<'a>(name: &'a str, find: impl Fn(&str) -> Option<Relative<'a>>) -> Option<Stall> {
    let (mut child_of, mut queue) = (HashMap::new(), VecDeque::from([name]));
    while let Some(child) = queue.pop_front().filter(|_| !child_of.contains_key(name)) {
        let waiting = find(child).filter(|(_, status)| status.started_at.is_none());
        for (parent, _) in waiting.into_iter().flat_map(|(spec, _)| spec.parents()) {
            child_of.entry(parent).or_insert_with(|| {
                queue.push_back(parent);
                child
            });
        }
    }
    let back = |at: &&'a str| (*at != name).then(|| child_of[at]);
    let mut way: Vec<&str> = std::iter::successors(Some(*child_of.get(name)?), back).collect();
    way.reverse();
    let message = format!("these Jobs wait for each other: {} → {name}", way.join(" → "));
    Some(Stall { reason: CYCLE, message: crate::wire::brief(&message) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn waiting_for(after: Value) -> JobSpec {
        serde_json::from_value(json!({"script": "true", "shapes": [], "after": after})).unwrap()
    }

    #[test]
    fn each_kind_of_wait_ends_or_is_reported_as_its_parent_ends() {
        let reasons = |when: &str| {
            let (child, parent) =
                (waiting_for(json!([{"job": "p", "when": when}])), JobSpec::default());
            [Phase::Queued, Phase::Succeeded, Phase::Failed].map(|phase| {
                let status = JobStatus { phase, ..JobStatus::default() };
                allow(&child, |_| Some((&parent, &status))).err().map_or("", |stall| stall.reason)
            })
        };
        assert_eq!(reasons("Succeeded"), ["Waiting", "", FAILED]);
        assert_eq!(reasons("Failed"), ["Waiting", SUCCEEDED, ""]);
        assert_eq!(reasons("Ended"), ["Waiting", "", ""]);
    }

    #[test]
    fn a_parent_that_is_about_to_run_again_has_not_succeeded() {
        let (child, parent) =
            (waiting_for(json!([{"job": "p"}])), JobSpec { rerun: 1, ..JobSpec::default() });
        let status = JobStatus { phase: Phase::Succeeded, ..JobStatus::default() };
        assert!(allow(&child, |_| Some((&parent, &status))).unwrap_err().is_wait());
    }

    #[test]
    fn a_cycle_is_named_by_those_on_it_alone() {
        let waits = [
            ("a", ["x", "b"]),
            ("b", ["c", "c"]),
            ("c", ["a", "x"]),
            ("d", ["a", "x"]),
            ("e", ["e", "x"]),
        ];
        let specs = HashMap::from(
            waits.map(|(name, on)| (name, waiting_for(json!(on.map(|job| json!({"job": job})))))),
        );
        let status = JobStatus::default();
        let found =
            |name| cycle(name, |name| Some((specs.get(name)?, &status))).map(|stall| stall.message);
        assert!(found("a").unwrap().ends_with(": a → b → c → a"));
        assert!(found("e").unwrap().ends_with(": e → e"));
        assert_eq!(found("d"), None);
    }
}
