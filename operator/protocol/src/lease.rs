//! Moments on one machine's monotonic clock, and the arithmetic of leases.
//!
//! A holder counts from when it *asked*, and a little short. A grantor counts from when it
//! *answered*, and a little long. So a delay can only shorten a lease, and no two clocks meet.

use decent_model::Time;
use serde::{Deserialize, Serialize};
use std::{ops::Add, time::Duration};

/// The most that two machines' clocks may differ in rate.
pub const MAX_DRIFT: f64 = 0.02;
/// The time that a supervisor has to pause its node's processes.
pub const PAUSE_ALLOWANCE: Duration = Duration::from_secs(2);
pub const SHORTEST_LEASE: Duration = Duration::from_secs(5);

/// The time since some fixed point on this machine. It never leaves the process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(pub Duration);

impl Moment {
    pub fn until(self, later: Moment) -> Duration {
        later.0.saturating_sub(self.0)
    }
}

impl Add<Duration> for Moment {
    type Output = Moment;

    fn add(self, duration: Duration) -> Moment {
        Moment(self.0.saturating_add(duration))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub mono: Moment,
    /// Only ever shown to people.
    pub wall: Time,
}

/// Leave to run, as it is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Grant {
    For(Duration),
    Unlimited,
}

/// Leave to run, as it is held. Later is greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Holding {
    #[default]
    Nothing,
    Until(Moment),
    Unlimited,
}

impl Holding {
    pub fn extend(&mut self, asked: Moment, grant: Grant) {
        *self = (*self).max(match grant {
            Grant::For(duration) => Self::Until(
                asked + duration.min(Duration::from_secs(1 << 32)).mul_f64(1.0 - MAX_DRIFT),
            ),
            Grant::Unlimited => Self::Unlimited,
        });
    }

    /// What is left, which is all that may be passed on.
    pub fn left(self, now: Moment) -> Option<Grant> {
        match self {
            Self::Until(end) if end > now => Some(Grant::For(now.until(end))),
            Self::Unlimited => Some(Grant::Unlimited),
            _ => None,
        }
    }
}

/// When a grantor may be sure that nothing runs on a grant that it made.
pub fn over_at(granted: Moment, lease: Duration) -> Moment {
    granted + lease + PAUSE_ALLOWANCE
}

/// How often an agent renews a lease, or reports on a placement that has none.
pub fn renewal_interval(lease: Option<Duration>) -> Duration {
    lease.map_or(Duration::MAX, |lease| lease / 4).min(Duration::from_secs(30))
}

/// How often a sidecar asks its agent, and each node its sidecar.
pub fn heartbeat(lease: Option<Duration>) -> Duration {
    lease.map_or(Duration::MAX, |lease| lease / 20).min(Duration::from_secs(5))
}

/// How long a sidecar runs on when it cannot reach its spool directory.
pub const SPOOL_SILENCE: Duration = Duration::from_secs(120);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holder_with_the_slowest_clock_stops_before_its_grantor_moves_on() {
        let lease = Duration::from_secs(1800);
        let mut holding = Holding::Nothing;
        holding.extend(Moment::default(), Grant::For(lease));
        let holders_clock =
            (over_at(Moment::default(), lease).0 - PAUSE_ALLOWANCE).mul_f64(1.0 - MAX_DRIFT);
        assert_eq!(holding.left(Moment(holders_clock)), None);
        assert!(holding.left(Moment(holders_clock - Duration::from_secs(1))).is_some());
    }
}
