//! What the benchmarks read: the apiservers' own counters, and the kernel's account of the operators.

use decent_e2e::Lab;
use procfs::process::Process;
use std::time::Duration;

/// Writes to these resources, at all sites, by anyone, whether or not they succeeded.
pub fn writes(lab: &Lab, resources: &[&str]) -> f64 {
    let counts = |line: &&str| {
        let has = |label: &str, values: &[&str]| {
            values.iter().any(|value| line.contains(&format!(",{label}=\"{value}\"")))
        };
        line.starts_with("apiserver_request_total{")
            && has("verb", &["POST", "PUT", "PATCH", "APPLY", "DELETE"])
            && has("resource", resources)
    };
    let at = |site| {
        lab.kubectl(site, "get --raw /metrics")
            .lines()
            .filter(counts)
            .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
            .sum::<f64>()
    };
    lab.sites().map(at).sum()
}

/// The CPU time of all operators.
pub fn cpu(lab: &Lab) -> Duration {
    let ticks = |site| {
        Process::new(lab.pid(site, "operator"))
            .and_then(|process| process.stat())
            .map(|stat| stat.utime + stat.stime)
            .unwrap()
    };
    Duration::from_secs_f64(
        lab.sites().map(ticks).sum::<u64>() as f64 / procfs::ticks_per_second() as f64,
    )
}

/// The resident memory of site a's operator, in MB.
pub fn memory(lab: &Lab) -> f64 {
    Process::new(lab.pid("a", "operator")).unwrap().status().unwrap().vmrss.unwrap() as f64 * 1024.0
        / 1e6
}

pub fn median_ms(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1e3
}
