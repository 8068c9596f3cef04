//! A day of a real log, sped up, on real Slurm: once through kubectl as moldable jobs, and once
//! through plain sbatch, beside what the simulator foretells for each.

use crate::{
    heading,
    simulations::{Traces, simulate},
};
use decent_e2e::{Lab, job, output};
use decent_scheduler::sim::workload::Logged;
use serde_json::json;
use std::{
    fs,
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant, SystemTime},
};

/// The day is the one that has more work submitted than this share of days. A quiet day, begun on an
/// empty cluster, has hardly any queue.
const BUSIER_THAN: f64 = 0.9;
/// Each stands for four of the log's 100 processors.
const NODES: u32 = 25;
const SPEED_UP: u64 = 400;
/// Longer jobs are cut to this, so that the benchmark ends.
const LONGEST: u64 = 12 * 3600;

/// Submit and run times are compressed. Limits are not, since Slurm rounds them to minutes.
fn slice(traces: &Traces) -> Vec<Logged> {
    let text = output(Command::new("gzip").arg("-dc").arg(&traces.0[0]), "").unwrap();

    let job = |line: &str| {
        let field = |at: usize| {
            line.split_whitespace().nth(at - 1)?.parse::<u64>().ok().filter(|&it| it > 0)
        };
        let estimate = field(9)?.min(LONGEST);
        Some(Logged {
            number: field(1)?,
            submit: field(2)?,
            run: field(4)?.min(estimate).div_ceil(SPEED_UP),
            estimate,
            size: (field(8)? as u32).div_ceil(4),
        })
    };
    let jobs: Vec<Logged> = text.lines().filter_map(job).collect();
    let mut days: Vec<_> = jobs.chunk_by(|a, b| a.submit / 86_400 == b.submit / 86_400).collect();
    days.sort_by_key(|day| day.iter().map(|job| u64::from(job.size) * job.run).sum::<u64>());
    let day = days[(days.len() as f64 * BUSIER_THAN) as usize];
    println!("\nDay {} of KTH.", day[0].submit / 86_400);
    day.iter().map(|job| Logged { submit: job.submit % 86_400 / SPEED_UP, ..*job }).collect()
}

/// Submits each job at its time, with a script that leaves a file as it ends. Returns the mean turnaround.
fn replay(jobs: &[Logged], submit: impl Fn(&Logged, &Path) + Sync) -> f64 {
    let (dir, began, wall) = (tempfile::tempdir().unwrap(), Instant::now(), SystemTime::now());
    let mark = |job: &Logged| dir.path().join(job.number.to_string());
    thread::scope(|scope| {
        for job in jobs {
            thread::sleep(Duration::from_secs(job.submit).saturating_sub(began.elapsed()));
            scope.spawn(|| submit(job, &mark(job)));
        }
    });
    let turnaround = |job: &Logged| loop {
        if let Ok(ended) = mark(job).metadata().and_then(|file| file.modified()) {
            return ended.duration_since(wall).unwrap().as_secs_f64() - job.submit as f64;
        }
        assert!(began.elapsed() < Duration::from_secs(1800), "job {} has not ended", job.number);
        thread::sleep(Duration::from_secs(1));
    };
    jobs.iter().map(turnaround).sum::<f64>() / jobs.len() as f64
}

pub fn run(traces: &Traces) {
    let (jobs, lab) = (slice(traces), Lab::up(&format!("--sites 1 --nodes {NODES} --lease 30m")));
    let line = |&Logged { number, submit, run, estimate, size }| {
        format!(
            "{number} {submit} 0 {run} {size} -1 -1 {size} {estimate} -1 1 1 1 -1 -1 -1 -1 -1\n"
        )
    };
    let log = lab.dir.join("slice.swf");
    fs::write(&log, format!("; MaxProcs: {NODES}\n{}", jobs.iter().map(line).collect::<String>()))
        .unwrap();
    let foretold = simulate(&[log.display().to_string()], "--moldable amdahl").ours;

    let plain = replay(&jobs, |job, mark| {
        let (size, minutes) = (job.size, job.estimate.div_ceil(60));
        let script = format!("sleep {}; touch {}", job.run, mark.display());
        lab.shell(
            "a",
            &format!("sbatch --exclusive -N {size} -t {minutes} -o /dev/null --wrap '{script}'"),
        );
    });
    let ours = replay(&jobs, |logged, mark| {
        let shape = |size| json!({"nodes": size, "walltime": format!("{}s", logged.scaled(logged.estimate, size))});
        let times: String = logged
            .sizes(NODES)
            .map(|size| format!("[{size}]={} ", logged.scaled(logged.run, size)))
            .collect();
        let script =
            format!("times=({times}); sleep ${{times[DECENT_NODES]}}; touch {}", mark.display());
        let shapes: Vec<_> = logged.sizes(NODES).map(shape).collect();
        let spec = json!({"script": script, "shapes": shapes, "resources": {"cpusPerTask": 8}});
        lab.apply("a", &job(&format!("job-{}", logged.number), spec));
    });

    heading(&format!("Mean turnaround of {} jobs | On real Slurm | Simulated", jobs.len()));
    let (easy, priced) = (foretold.baseline.mean_turnaround, foretold.policy.mean_turnaround);
    println!("| Plain sbatch | {plain:.1} s | {easy:.1} s |");
    println!("| DecentSched, through kubectl | {ours:.1} s | {priced:.1} s |");
    println!("| Gain | {:.2} | {:.2} |", plain / ours, easy / priced);
}
