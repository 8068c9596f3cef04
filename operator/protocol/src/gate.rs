//! A supervisor's leave to run: what a sidecar holds from its agent, and a node from its sidecar.

use crate::lease::{Grant, Holding, Moment};
use std::collections::VecDeque;

/// Requests that are remembered. An answer to an older one is ignored.
const REMEMBERED: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Gate {
    requests: u64,
    /// When each of the latest requests was made, newest first.
    asked: VecDeque<Moment>,
    holding: Holding,
}

impl Gate {
    /// Numbers a request that is about to be sent.
    pub fn ask(&mut self, now: Moment) -> u64 {
        self.asked.truncate(REMEMBERED - 1);
        self.asked.push_front(now);
        self.requests += 1;
        self.requests
    }

    pub fn answered(&mut self, request: u64, grant: Grant) {
        let age = self.requests.checked_sub(request);
        if let Some(&asked) = age.and_then(|age| self.asked.get(age as usize)) {
            self.holding.extend(asked, grant);
        }
    }

    pub fn holding(&self) -> Holding {
        self.holding
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    fn at(seconds: u64) -> Moment {
        Moment(Duration::from_secs(seconds))
    }

    #[test]
    fn an_answer_that_comes_late_extends_nothing() {
        let mut gate = Gate::default();
        let first = gate.ask(at(0));
        gate.ask(at(50));
        gate.answered(first, Grant::For(Duration::from_secs(50)));
        assert_eq!(gate.holding(), Holding::Until(at(49)));
    }

    #[test]
    fn an_answer_to_a_request_never_made_is_ignored() {
        let mut gate = Gate::default();
        gate.ask(at(0));
        [0, 2].into_iter().for_each(|request| gate.answered(request, Grant::Unlimited));
        assert_eq!(gate.holding(), Holding::Nothing);
    }
}
