//! The guarantees, stated over what an observer outside the product would see.

use decent_model::{Failure, JobStatus, Phase};
use std::collections::BTreeSet;

/// A placement's number, and a run's.
pub type AttemptName = (u32, u32);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Checker {
    pub violation: Option<&'static str>,
    launched: BTreeSet<AttemptName>,
    /// Those whose program really ran to its end.
    completed: BTreeSet<AttemptName>,
    /// The highest placement that has made progress.
    newest: u32,
    /// The most work in any checkpoint that the origin has recorded.
    safe_work: u32,
    /// That figure as it stood when each placement was recorded.
    owed: Vec<u32>,
    result: Option<(Phase, Option<u64>)>,
    pub cancelled: bool,
}

impl Checker {
    fn require(&mut self, holds: bool, otherwise: &'static str) {
        self.violation = self.violation.or((!holds).then_some(otherwise));
    }

    pub fn launched(&mut self, attempt: AttemptName, from_work: u32) {
        let first = self.launched.insert(attempt);
        self.require(first, "an attempt was launched twice");
        let owed = self.owed.get(attempt.0 as usize - 1).copied();
        self.require(owed.is_some(), "a placement ran before it was recorded");
        self.require(Some(from_work) >= owed, "work that the origin held was lost");
    }

    /// The attempt's processes are running at this instant.
    pub fn running(&mut self, (placement, _): AttemptName) {
        self.require(placement >= self.newest, "the job ran on two clusters at once");
        self.newest = self.newest.max(placement);
    }

    pub fn completed(&mut self, attempt: AttemptName) {
        self.completed.insert(attempt);
    }

    /// The apiserver has stored this. Outputs carry the name of the attempt that wrote them.
    pub fn stored(&mut self, status: &JobStatus) {
        self.require(status.placements as usize >= self.owed.len(), "a placement number went back");
        let work = status.checkpoint.as_ref().map_or(0, |generation| generation.snapshot.files);
        self.require(work >= self.safe_work, "a checkpoint was replaced by an older one");
        self.safe_work = work;
        self.owed.resize(status.placements as usize, work);

        let result = status
            .phase
            .is_final()
            .then(|| (status.phase, status.outputs.map(|outputs| outputs.bytes)));
        self.require(
            self.result.is_none() || self.result == result,
            "a second result was accepted",
        );
        self.result = result;
        match result {
            Some((Phase::Succeeded, outputs)) => {
                let author = outputs.map(|name| ((name >> 32) as u32, name as u32));
                self.require(
                    author.is_some_and(|author| self.completed.contains(&author)),
                    "an unfinished attempt was taken for done",
                );
                self.require(
                    author.is_some_and(|author| author.0 == status.placements),
                    "a replaced attempt's result was used",
                );
            }
            Some(_) => self.require(
                self.cancelled && status.reason == Some(Failure::Cancelled),
                "the job was lost",
            ),
            None => {}
        }
    }
}
