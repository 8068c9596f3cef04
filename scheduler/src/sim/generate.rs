//! A made-up workload, for a site that has no log to hand. It has the traits that real logs share:
//! busy working hours, bursts of like jobs, sizes that are mostly powers of two, run times over five
//! orders of magnitude, and round estimates that are far too long.

use super::workload::{Logged, Workload};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

const ESTIMATES: [u64; 10] = [300, 900, 1800, 3600, 7200, 14_400, 28_800, 43_200, 86_400, 172_800];
/// How busy each quarter of a day is, from midnight. The mean is 1.
const QUARTERS: [f64; 4] = [0.4, 1.4, 1.5, 0.7];

/// `load` is the share of the cluster's node-seconds that the jobs use as logged.
pub fn generate(nodes: u32, jobs: usize, load: f64, seed: u64) -> Workload {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let (mut made, mut clock) = (Vec::with_capacity(jobs), 0.0);
    while made.len() < jobs {
        let exact = f64::from(nodes).powf(1.0 - random.random::<f64>().powf(0.55));
        let size =
            if random.random_bool(0.75) { exact.log2().round().exp2() } else { exact.round() };
        // Sites give wide jobs shorter limits.
        let limits = ESTIMATES.len() - (4.0 * (size / f64::from(nodes)).sqrt()) as usize;
        let estimate = ESTIMATES[random.random_range(0..limits)];
        let burst = if random.random_bool(0.1) { random.random_range(2..12) } else { 1 };
        clock -= (1.0 - random.random::<f64>()).ln();
        for _ in 0..burst.min(jobs - made.len()) {
            let run = (estimate as f64 * random.random::<f64>().powi(2)).ceil().max(1.0) as u64;
            let (number, size) = (made.len() as u64 + 1, (size as u32).clamp(1, nodes));
            made.push((clock, Logged { number, submit: 0, run, estimate, size }));
        }
    }
    let work: f64 = made.iter().map(|(_, job)| f64::from(job.size) * job.run as f64).sum();
    let stretch = work / (load * f64::from(nodes)) / clock;
    let jobs = made.iter().map(|&(at, job)| Logged { submit: by_the_clock(at * stretch), ..job });
    Workload { nodes, jobs: jobs.collect() }
}

/// Bends evenly spread seconds toward the working hours, keeping their order.
fn by_the_clock(even: f64) -> u64 {
    let (mut left, mut quarters) = (even % 86_400.0 / 21_600.0, 0.0);
    for busy in QUARTERS {
        quarters += (left / busy).clamp(0.0, 1.0);
        left -= busy;
    }
    (even / 86_400.0) as u64 * 86_400 + (quarters * 21_600.0) as u64
}
