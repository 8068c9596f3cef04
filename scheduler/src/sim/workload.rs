//! The jobs of one cluster, and how they are taken to scale.

/// A job as it was submitted. Times are in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Logged {
    pub number: u64,
    pub submit: u64,
    /// At least 1, and at most the estimate.
    pub run: u64,
    pub estimate: u64,
    /// From 1 to the cluster's size.
    pub size: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workload {
    /// Nodes or processors: whichever the jobs' sizes count.
    pub nodes: u32,
    /// In order of submission.
    pub jobs: Vec<Logged>,
}

impl Workload {
    /// The jobs submitted in these days, with time counted from the first.
    pub fn slice(&self, first_day: u64, days: u64) -> Self {
        let (begin, end) = (first_day * 86_400, (first_day + days) * 86_400);
        let within = self.jobs.iter().filter(|job| (begin..end).contains(&job.submit));
        let jobs = within.map(|job| Logged { submit: job.submit - begin, ..*job }).collect();
        Self { nodes: self.nodes, jobs }
    }
}

impl Logged {
    /// A quarter, half, all and twice its size, within its home cluster. A serial job stays so.
    pub fn sizes(&self, home_nodes: u32) -> impl Iterator<Item = u32> + use<> {
        let n = self.size;
        let widest = if n == 1 { 1 } else { n.saturating_mul(2).min(home_nodes) };
        let (all, mut last) = ([n.div_ceil(4), n.div_ceil(2), n, widest], 0);
        all.into_iter().filter(move |&size| std::mem::replace(&mut last, size) != size)
    }

    /// One of its logged times at another size, by Amdahl's law. Its efficiency at the logged size
    /// is spread from 0.60 to 0.95 by its number.
    pub fn scaled(&self, seconds: u64, size: u32) -> u64 {
        if size == self.size {
            return seconds;
        }
        let efficiency = 0.60 + 0.35 * (37 * (self.number % 100) % 100) as f64 / 99.0;
        let serial = (1.0 / efficiency - 1.0) / f64::from(self.size - 1);
        let time = |size: u32| serial + (1.0 - serial) / f64::from(size);
        (seconds as f64 * time(size) / time(self.size)).ceil() as u64
    }
}

/// Seconds on a cluster of this speed, in percent.
pub fn at_speed(seconds: u64, speed: u32) -> u64 {
    (seconds * 100).div_ceil(speed.into())
}
