//! How long one attempt may run: the cutting of a job into pieces that fit a queue.

use crate::fit::Size;
use decent_model::{CheckpointPolicy, JobSpec, Limits, Progress};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Room in an allocation for restoring files and writing a last snapshot.
const OVERHEAD: Duration = Duration::from_secs(120);
/// The longest that a sidecar waits for its first answer when all is well, but NFS is slow both ways.
pub const SLOW_START: Duration = Duration::from_secs(150);
/// Room for a job without checkpoints, so that the sidecar ends it before the batch system does.
const LAST_WORDS: Duration = Duration::from_secs(5);
/// However long a stop may take, most of a piece is for running.
const MARGINS_IN_LIMIT: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Piece {
    /// How long the job runs before it is stopped.
    pub run: Duration,
    /// The time limit to ask the batch system for.
    pub limit: Duration,
    /// The job is stopped this long before the limit at the latest.
    pub margin: Duration,
    /// The job's total allowance ends with this piece.
    pub last: bool,
}

/// What a job's earlier runs have shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Past {
    pub done: Progress,
    /// Its last piece ran out of time before it had added a checkpoint.
    pub fruitless: bool,
    /// How long its last checkpoint took.
    pub cost: Option<Duration>,
    /// How long it took to come, if the job committed it.
    pub between_commits: Option<Duration>,
}

/// The share of the estimate still to run. A job that has overrun it is taken to be near its end.
pub fn share_left(done: Progress) -> f64 {
    (1.0 - f64::from(done.millionths) / 1e6).max(0.1)
}

/// The progress of a checkpoint taken after running on from `done` at a shape with this walltime.
pub fn advance(done: Progress, ran: Duration, walltime: Duration) -> Progress {
    Progress {
        seconds: done.seconds.saturating_add(ran.as_secs_f64().ceil() as u32),
        millionths: done.millionths.saturating_add((ran.div_duration_f64(walltime) * 1e6) as u32),
    }
}

fn time_to_stop(policy: &CheckpointPolicy, past: Past) -> Duration {
    let allowed = if policy.can_stop() { policy.stop_timeout() } else { Duration::ZERO };
    allowed.max(time_to_save(past.cost.unwrap_or_default()))
}

/// The time to leave for a checkpoint like one that took this long. It may well be larger.
pub fn time_to_save(cost: Duration) -> Duration {
    2 * cost
}

impl Piece {
    /// The margin once a checkpoint of this very attempt has shown its cost.
    pub fn margin_for(&self, cost: Duration) -> Duration {
        self.margin.max((time_to_save(cost) + OVERHEAD / 2).min(self.limit / 2))
    }
}

/// The shortest time limit under which the job gets all the time to stop that it may need.
pub fn shortest_limit(policy: &CheckpointPolicy, past: Past) -> Duration {
    (time_to_stop(policy, past) + OVERHEAD / 2) * MARGINS_IN_LIMIT
}

pub fn cut(spec: &JobSpec, size: &Size, limits: Limits, past: Past) -> Piece {
    let Past { done, fruitless, .. } = past;
    let longest = limits.max_walltime.map_or(Duration::MAX, |span| span.0);
    let Some(policy) = &spec.checkpoint else {
        let run = spec.max_run_time.map_or(size.walltime, |most| most.0.min(size.walltime));
        return Piece {
            run,
            limit: (run + SLOW_START + LAST_WORDS).min(longest),
            margin: LAST_WORDS,
            last: true,
        };
    };
    let share_done = f64::from(done.millionths) / 1e6;
    let allowance = match spec.max_run_time {
        Some(most) => most.0.saturating_sub(Duration::from_secs(done.seconds.into())),
        None => size.walltime.mul_f64((2.0 - share_done).max(0.0)),
    };
    // Near the end of the estimate, one long piece beats many that each queue for a scrap of time.
    let wanted = if fruitless || share_done > 0.75 {
        allowance
    } else {
        size.walltime.mul_f64(1.0 - share_done)
    };
    let stopping = time_to_stop(policy, past);
    let margin = (stopping + OVERHEAD / 2).min(longest / MARGINS_IN_LIMIT);
    let run = wanted.min(allowance).min(longest - margin);
    Piece { run, limit: (run + stopping + OVERHEAD).min(longest), margin, last: run >= allowance }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        examples::{cluster, job},
        fit,
    };
    use decent_model::Span;
    use serde_json::{Value, json};

    const HOUR: Duration = Duration::from_secs(3600);

    /// The pieces of a 100-hour job that never ends, in a queue with a limit of 48 hours.
    fn pieces(mut spec: Value) -> Vec<Piece> {
        spec["shapes"] = json!([{"nodes": 1, "walltime": "100h"}]);
        let spec = job(spec);
        let size = fit::sizes(&spec, &cluster(1, 0)).unwrap()[0];
        let limits = Limits { max_walltime: Some(Span(48 * HOUR)), max_nodes: None };
        let (mut done, mut pieces) = (Progress::default(), Vec::<Piece>::new());
        while pieces.last().is_none_or(|piece| !piece.last) {
            pieces.push(cut(&spec, &size, limits, Past { done, ..Past::default() }));
            done = advance(done, pieces[pieces.len() - 1].run, size.walltime);
        }
        pieces
    }

    fn hours(pieces: &[Piece]) -> f64 {
        pieces.iter().map(|piece| piece.run).sum::<Duration>().div_duration_f64(HOUR)
    }

    #[test]
    fn pieces_fit_the_queue_and_total_twice_the_estimate() {
        let pieces = pieces(json!({"checkpoint": {"stopSignal": "TERM"}}));
        assert_eq!(pieces.len(), 5);
        assert!(
            pieces
                .iter()
                .all(|piece| piece.run + piece.margin <= piece.limit && piece.limit <= 48 * HOUR)
        );
        assert!((hours(&pieces) - 200.0).abs() < 0.01);
    }

    #[test]
    fn a_slow_checkpoint_is_begun_in_good_time() {
        let spec = job(
            json!({"shapes": [{"nodes": 1, "walltime": "100h"}], "checkpoint": {"crashSafe": true}}),
        );
        let size = fit::sizes(&spec, &cluster(1, 0)).unwrap()[0];
        let limits = Limits { max_walltime: Some(Span(48 * HOUR)), max_nodes: None };
        let piece = cut(&spec, &size, limits, Past { cost: Some(HOUR), ..Past::default() });
        assert!(piece.limit - piece.run > 2 * HOUR, "{piece:?}");
        let first = cut(&spec, &size, limits, Past::default());
        assert!(first.margin < HOUR && first.margin_for(HOUR) > 2 * HOUR);
    }

    #[test]
    fn max_run_time_replaces_that_cap() {
        assert_eq!(hours(&pieces(json!({"checkpoint": {}, "maxRunTime": "60h"}))), 60.0);
    }

    #[test]
    fn a_job_without_checkpoints_gets_its_walltime_once() {
        assert_eq!(hours(&pieces(json!({}))), 100.0);
    }

    #[test]
    fn progress_carries_over_to_another_shape() {
        let spec = job(json!({"shapes": [{"nodes": 4, "walltime": "10h"}], "checkpoint": {}}));
        let size = fit::sizes(&spec, &cluster(4, 0)).unwrap()[0];
        let past =
            Past { done: advance(Progress::default(), 10 * HOUR, 20 * HOUR), ..Past::default() };
        assert_eq!(cut(&spec, &size, Limits::default(), past).run, 5 * HOUR);
        assert_eq!(
            cut(&spec, &size, Limits::default(), Past { fruitless: true, ..past }).run,
            15 * HOUR
        );
    }
}
