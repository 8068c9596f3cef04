//! How often to checkpoint, when the job does not say.

use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The mean times between failures that are assumed until a cluster has shown its own: of one node,
/// and of a run from any other cause.
const NODE_LIFE: f64 = 365.0 * 86_400.0;
const RUN_LIFE: f64 = 30.0 * 86_400.0;
/// Each assumption weighs as much as this many failures.
const DOUBT: f64 = 0.1;
/// Past this many failures the oldest count for less, so that a cluster can age or be mended.
const MEMORY: f64 = 200.0;
const SHORTEST: Duration = Duration::from_secs(60);
/// For a first checkpoint on a cluster where none has shown what one costs.
const FIRST: Duration = Duration::from_secs(600);

/// What a cluster's runs have shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    nodes: Tally,
    runs: Tally,
    /// The seconds for which checkpoints have lately held their jobs up.
    stall: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Tally {
    failures: f64,
    seconds: f64,
}

/// What cut a run short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Node,
    Other,
}

impl Tally {
    fn add(&mut self, seconds: f64, failed: bool) {
        let failures = self.failures + f64::from(u8::from(failed));
        let fade = (MEMORY / failures).min(1.0);
        *self = Self { failures: failures * fade, seconds: (self.seconds + seconds) * fade };
    }

    fn rate(self, assumed_life: f64) -> f64 {
        (self.failures + DOUBT) / (self.seconds + DOUBT * assumed_life)
    }
}

impl Record {
    pub fn ran(&mut self, nodes: u32, time: Duration, fault: Option<Fault>) {
        self.nodes.add(f64::from(nodes) * time.as_secs_f64(), fault == Some(Fault::Node));
        self.runs.add(time.as_secs_f64(), fault == Some(Fault::Other));
    }

    pub fn stalled(&mut self, time: Duration) {
        let new = time.as_secs_f64();
        self.stall = Some(self.stall.map_or(new, |usual| 0.8 * usual + 0.2 * new));
    }

    /// The mean seconds between the failures of a run on this many nodes.
    fn life(&self, nodes: u32) -> f64 {
        1.0 / (f64::from(nodes) * self.nodes.rate(NODE_LIFE) + self.runs.rate(RUN_LIFE))
    }

    /// Daly's interval, for a job whose last checkpoint held it up for `stall`. Until it has taken
    /// one, its checkpoints are taken to cost what others' do.
    pub fn between_checkpoints(&self, stall: Option<Duration>, nodes: u32) -> Duration {
        let Some(cost) = stall.map(|stall| stall.as_secs_f64()).or(self.stall) else {
            return FIRST;
        };
        Duration::from_secs_f64(daly(cost, self.life(nodes))).max(SHORTEST)
    }
}

/// Whether a checkpoint that has fallen due is worth its cost, with at most `left` to run before the
/// job ends or is saved anyway. It pays if half an interval follows it, and jobs tend to use about
/// half of the time that they have left.
pub fn pays(interval: Duration, left: Duration) -> bool {
    left > interval
}

/// Equation 37 of J. T. Daly, "A higher order estimate of the optimum checkpoint interval for
/// restart dumps" (2006).
fn daly(cost: f64, life: f64) -> f64 {
    let ratio = cost / (2.0 * life);
    if ratio >= 1.0 {
        return life;
    }
    (2.0 * cost * life).sqrt() * (1.0 + ratio.sqrt() / 3.0 + ratio / 9.0) - cost
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    fn minutes(record: &Record, stall: u64, nodes: u32) -> u64 {
        record.between_checkpoints(Some(Duration::from_secs(stall)), nodes).as_secs() / 60
    }

    #[test]
    fn no_other_interval_gets_more_work_done_than_dalys() {
        for (cost, life) in [(1.0, 3e6), (60.0, 86_400.0), (600.0, 7200.0), (900.0, 1800.0)] {
            // The expected time for a second of work, with exponential failures.
            let time = |interval: f64| life * ((interval + cost) / life).exp_m1() / interval;
            let best = (1..100_000).map(|step| time(f64::from(step))).fold(f64::MAX, f64::min);
            assert!(time(daly(cost, life)) < best * 1.002, "{cost} {life}");
        }
    }

    #[test]
    fn wide_jobs_and_cheap_checkpoints_are_saved_more_often() {
        let new = Record::default();
        assert_eq!(
            [(60, 4), (60, 1000), (1, 4), (0, 4)].map(|(stall, nodes)| minutes(&new, stall, nodes)),
            [254, 31, 32, 1]
        );
        assert_eq!(new.between_checkpoints(None, 4), FIRST);
    }

    #[test]
    fn the_interval_follows_the_failures_and_costs_that_a_cluster_has_shown() {
        let (mut frail, mut sound) = (Record::default(), Record::default());
        for _ in 0..1000 {
            frail.ran(10, DAY, Some(Fault::Node));
            sound.ran(10, DAY, None);
        }
        assert!(minutes(&frail, 60, 10).abs_diff(daly(60.0, 86_400.0) as u64 / 60) <= 3);
        assert!(minutes(&sound, 60, 10) > 24 * 60);
        frail.stalled(Duration::from_secs(60));
        assert_eq!(frail.between_checkpoints(None, 10).as_secs() / 60, minutes(&frail, 60, 10));
    }
}
