//! Which of a site's operator replicas leads. It is a lease too, held on a Kubernetes Lease.

use crate::lease::{Grant, Holding, Moment, over_at};
use std::time::Duration;

pub const TERM: Duration = Duration::from_secs(15);
pub const RENEWAL: Duration = Duration::from_secs(3);

/// One replica's view of the election.
#[derive(Debug, Default)]
pub struct Candidate {
    /// The version of the record last seen, and since when.
    seen: Option<(String, Moment)>,
    holding: Holding,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Move {
    /// Write our name, provided that the record has not changed.
    Claim,
    Wait,
    /// Another replica has led since we did, so what we remember is worthless.
    Resign,
}

impl Candidate {
    /// `holder` is empty if nobody leads. A replica's name is its own: a former process of that
    /// name is known to be dead.
    pub fn consider(&mut self, me: &str, holder: &str, version: &str, now: Moment) -> Move {
        if self.seen.as_ref().is_none_or(|(seen, _)| seen != version) {
            self.seen = Some((version.to_owned(), now));
        }
        let lapsed = self.seen.as_ref().is_some_and(|(_, since)| now >= over_at(*since, TERM));
        if holder != me && self.holding != Holding::Nothing {
            Move::Resign
        } else if holder == me || holder.is_empty() || lapsed {
            Move::Claim
        } else {
            Move::Wait
        }
    }

    /// A claim that was sent at `asked` has been written.
    pub fn claimed(&mut self, asked: Moment) -> Holding {
        self.holding.extend(asked, Grant::For(TERM));
        self.holding
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Moment {
        Moment(Duration::from_secs(seconds))
    }

    #[test]
    fn a_standby_claims_only_after_the_leaders_term_has_run_out() {
        let (mut leader, mut standby) = (Candidate::default(), Candidate::default());
        assert_eq!(leader.consider("one", "", "1", at(0)), Move::Claim);
        let term = leader.claimed(at(0));
        let claims_at =
            (0..).find(|&now| standby.consider("two", "one", "2", at(now)) == Move::Claim).unwrap();
        assert_eq!((claims_at, term.left(at(claims_at))), (17, None));
        assert_eq!(leader.consider("one", "two", "3", at(20)), Move::Resign);
    }

    #[test]
    fn a_renewal_starts_the_standbys_wait_again() {
        let mut standby = Candidate::default();
        for (version, now) in [("1", 0), ("2", 16), ("2", 32)] {
            assert_eq!(standby.consider("two", "one", version, at(now)), Move::Wait);
        }
    }
}
