//! Summing up a schedule.

use super::{Cluster, Schedule, workload::Logged};
use serde::{Deserialize, Serialize};

/// What became of one job. Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Fate {
    pub home: usize,
    pub job: Logged,
    /// Until it first started.
    pub wait: u64,
    pub turnaround: u64,
    pub node_seconds: u64,
    pub segments: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    pub jobs: usize,
    pub mean_wait: f64,
    pub mean_turnaround: f64,
    pub p99_turnaround: u64,
    pub worst_turnaround: u64,
    /// Turnaround over the *logged* run time, which counts as at least 10 s. A policy cannot improve
    /// it by running jobs slowly.
    pub mean_slowdown: f64,
    pub node_seconds: u64,
    /// Stops at a checkpoint.
    pub reshapes: u64,
}

/// In the order of the clusters and their workloads.
pub fn fates(clusters: &[Cluster], schedule: &Schedule) -> Vec<Fate> {
    let (mut fates, mut firsts) = (Vec::new(), Vec::new());
    for (home, cluster) in clusters.iter().enumerate() {
        firsts.push(fates.len());
        let unrun =
            |&job| Fate { home, job, wait: u64::MAX, turnaround: 0, node_seconds: 0, segments: 0 };
        fates.extend(cluster.workload.jobs.iter().map(unrun));
    }
    for segment in &schedule.segments {
        let fate = &mut fates[firsts[segment.home as usize] + segment.job as usize];
        fate.wait = fate.wait.min(segment.start - fate.job.submit);
        fate.turnaround = fate.turnaround.max(segment.end - fate.job.submit);
        fate.node_seconds += u64::from(segment.size) * (segment.end - segment.start);
        fate.segments += 1;
    }
    fates
}

impl Figures {
    pub fn of<'a>(fates: impl IntoIterator<Item = &'a Fate>) -> Self {
        let (mut sums, mut turnarounds) = (Self::default(), Vec::new());
        for fate in fates {
            turnarounds.push(fate.turnaround);
            sums.mean_wait += fate.wait as f64;
            sums.mean_turnaround += fate.turnaround as f64;
            sums.mean_slowdown += (fate.turnaround as f64 / fate.job.run.max(10) as f64).max(1.0);
            sums.node_seconds = sums.node_seconds.saturating_add(fate.node_seconds);
            sums.reshapes += u64::from(fate.segments.saturating_sub(1));
        }
        let Some(&worst_turnaround) = turnarounds.iter().max() else { return sums };
        let jobs = turnarounds.len();
        Self {
            jobs,
            mean_wait: sums.mean_wait / jobs as f64,
            mean_turnaround: sums.mean_turnaround / jobs as f64,
            p99_turnaround: *turnarounds.select_nth_unstable((jobs * 99).div_ceil(100) - 1).1,
            worst_turnaround,
            mean_slowdown: sums.mean_slowdown / jobs as f64,
            ..sums
        }
    }
}
