//! The policies on real logs, through `decent simulate`, which checks every schedule that it makes.

use crate::{heading, verdict};
use decent_e2e::{binaries, output};
use decent_scheduler::sim::{failures::Wastes, figures::Figures};
use serde::Deserialize;
use std::{path::PathBuf, process::Command, time::Instant};

/// Each log, with rigid EASY's mean turnaround in an independent simulator.
const LOGS: [(&str, &str, f64); 4] = [
    ("KTH", "KTH-SP2-1996-2.1-cln.swf.gz", 15_693.0),
    ("CTC", "CTC-SP2-1996-3.1-cln.swf.gz", 25_197.0),
    ("BLUE", "SDSC-BLUE-2000-4.2-cln.swf.gz", 12_087.0),
    ("HPC2N", "HPC2N-2002-2.2-cln.swf.gz", 27_775.0),
];
const MOLDABLE_DEDICATED: &str = "--graph torus --moldable amdahl --queue dedicated";

/// The paths of [`LOGS`].
pub struct Traces(pub [PathBuf; 4]);

impl Traces {
    pub fn find() -> Result<Self, String> {
        let dir = PathBuf::from(std::env::var_os("TRACES").unwrap_or_default());
        let paths = LOGS.map(|log| dir.join(log.1));
        match paths.iter().find(|path| !path.exists()) {
            Some(path) => Err(format!(
                "there is no {}; set TRACES to a folder of the Parallel Workloads Archive's logs",
                path.display()
            )),
            None => Ok(Self(paths)),
        }
    }

    /// Clusters take turns to replay KTH, HPC2N and CTC. Each three begin on a day of their own.
    fn federation(&self, sites: u64, days: u64, first_day: impl Fn(u64) -> u64) -> Vec<String> {
        let slice = |site: u64| {
            let (log, later) = [(0, 0), (3, 364), (1, 0)][site as usize % 3];
            format!("{}@{}+{days}", self.0[log].display(), first_day(site / 3) + later)
        };
        (0..sites).map(slice).collect()
    }
}

#[derive(Deserialize)]
pub struct Run {
    gain: f64,
    pub ours: Comparison,
    others: Option<Comparison>,
    messages_per_site: u64,
    failures: Option<Wastes>,
    /// Of the whole command: reading, both simulations, and their checks.
    #[serde(skip)]
    seconds: f64,
}

#[derive(Deserialize)]
pub struct Comparison {
    pub policy: Figures,
    pub baseline: Figures,
}

impl Run {
    fn ratio(&self, figure: fn(&Figures) -> u64) -> f64 {
        figure(&self.ours.policy) as f64 / figure(&self.ours.baseline) as f64
    }

    fn wait(&self) -> f64 {
        self.ours.policy.mean_wait
    }

    fn turnaround(&self) -> f64 {
        self.ours.policy.mean_turnaround
    }
}

pub fn simulate(traces: &[String], flags: &str) -> Run {
    let (mut decent, began) = (Command::new(binaries().join("decent")), Instant::now());
    decent.args(["simulate", "--json"]).args(flags.split_whitespace()).arg("--trace").args(traces);
    let json = output(&mut decent, "").unwrap_or_else(|error| panic!("{flags}: {error}"));
    Run { seconds: began.elapsed().as_secs_f64(), ..serde_json::from_str(&json).unwrap() }
}

fn geometric_mean(runs: &[Run], figure: impl Fn(&Run) -> f64) -> f64 {
    (runs.iter().map(|run| figure(run).ln()).sum::<f64>() / runs.len() as f64).exp()
}

fn most(runs: &[Run], figure: impl Fn(&Run) -> f64) -> f64 {
    runs.iter().map(figure).fold(0.0, f64::max)
}

pub fn run(traces: &Traces) {
    let each_log = |flags: &str| {
        traces.0.each_ref().map(|path| {
            simulate(&[path.display().to_string()], &format!("--moldable amdahl {flags}"))
        })
    };
    heading("Log | Rigid EASY, mean turnaround | Independent simulator | Within 1%");
    for (run, (name, _, theirs)) in each_log("--planner easy").iter().zip(LOGS) {
        let close = verdict((run.turnaround() / theirs - 1.0).abs() <= 0.01);
        println!("| {name} | {:.0} s | {theirs} s | {close} |", run.turnaround());
    }
    one_cluster(each_log);
    among_others(each_log);
    federations(traces);
}

fn one_cluster(each_log: impl Fn(&str) -> [Run; 4]) {
    heading(
        "Gain over rigid EASY | KTH | CTC | BLUE | HPC2N | Mean | Node-seconds, most | p99, most | Worst, mean | Slowest run | Target",
    );
    let policies = [
        ("--planner minmax", None),
        ("--planner maui", None),
        ("--planner shelves", None),
        ("--queue shared", Some(1.55)),
        ("--queue dedicated", Some(1.75)),
        ("--queue shared --reshape", None),
        ("--queue dedicated --reshape --with-checkpoints 5", None),
        ("--queue dedicated --reshape", Some(2.1)),
    ];
    for (flags, target) in policies {
        let (runs, reshapes) = (each_log(flags), flags.contains("reshape"));
        let (gain, seconds) =
            (geometric_mean(&runs, |run| run.gain), most(&runs, |run| run.seconds));
        let spent = most(&runs, |run| run.ratio(|it| it.node_seconds));
        let p99 = most(&runs, |run| run.ratio(|it| it.p99_turnaround));
        let worst = geometric_mean(&runs, |run| run.ratio(|it| it.worst_turnaround));
        let bounded = spent <= 1.1 && p99 <= 1.0 && (!reshapes || worst <= 1.2);
        let target = target.map_or(String::new(), |target| {
            format!("{target}: {}; bounds {}", verdict(gain >= target), verdict(bounded))
        });
        let gains = runs.each_ref().map(|run| format!("{:.2}", run.gain)).join(" | ");
        let quick = verdict(seconds < if reshapes { 30.0 } else { 3.0 });
        println!(
            "| `{flags}` | {gains} | {gain:.3} | {spent:.3} | {p99:.2} | {worst:.2} | {seconds:.1} s, {quick} | {target} |"
        );
    }
}

fn among_others(each_log: impl Fn(&str) -> [Run; 4]) {
    heading("Three jobs in ten are ours | Our gain | The others' gain | Target: 1.2 and 1");
    for flags in ["--ours 3", "--ours 3 --hide-others", "--ours 3 --reshape"] {
        let runs = each_log(flags);
        let of_others = |run: &Run| {
            run.others
                .as_ref()
                .map_or(1.0, |it| it.baseline.mean_turnaround / it.policy.mean_turnaround)
        };
        let (ours, others) =
            (geometric_mean(&runs, |run| run.gain), geometric_mean(&runs, of_others));
        let target = if flags == "--ours 3" { verdict(ours >= 1.2 && others >= 1.0) } else { "" };
        println!("| `{flags}` | {ours:.3} | {others:.3} | {target} |");
    }
}

fn federations(traces: &Traces) {
    let sets = [(8, 111), (64, 15)]
        .map(|(sites, days)| traces.federation(sites, days, |three| three * days));
    let row = |flags: &str, note: &dyn Fn(&[Run; 2]) -> String| {
        let runs = sets.each_ref().map(|set| simulate(set, flags));
        let cells = runs
            .each_ref()
            .map(|run| format!("{:.0} / {:.0}", run.wait(), run.turnaround()))
            .join(" | ");
        println!("| `{flags}` | {cells} | {} |", note(&runs));
        runs
    };
    let baseline = |flags: &str, theirs: [f64; 2]| {
        row(flags, &|runs| {
            let apart = [0, 1].map(|set| runs[set].wait() / theirs[set] - 1.0);
            let close = verdict(apart.iter().all(|share| share.abs() <= 0.1));
            format!(
                "independent simulator's waits {theirs:?}: {:+.1}%, {:+.1}%, {close}",
                100.0 * apart[0],
                100.0 * apart[1]
            )
        })
    };
    heading("Mean wait / turnaround, s | D8 | D64 | Target");
    baseline("--planner easy --dispatch none", [7215.0, 8087.0]);
    let broker = baseline("--planner easy --dispatch broker", [817.0, 282.0]);
    baseline("--planner easy --dispatch offer", [434.0, 63.0]);
    let published = baseline("--planner easy --dispatch decentsched --graph torus", [517.0, 431.0]);
    row("--graph torus", &|runs| {
        format!(
            "less wait than decentsched: {}",
            verdict([0, 1].iter().all(|&set| runs[set].wait() < published[set].wait()))
        )
    });
    let [_, d64] = row(MOLDABLE_DEDICATED, &|runs| {
        let below = [0, 1].map(|set| broker[set].wait() / runs[set].wait());
        let met = below.iter().all(|times| *times >= 2.5)
            && runs[0].turnaround() < 10_250.0
            && runs[1].turnaround() < 10_500.0;
        format!("wait {:.1}× and {:.1}× below the broker's: {}", below[0], below[1], verdict(met))
    });

    let later = |days: u64| {
        let set = traces.federation(64, 15, |three| three * 15 + days);
        format!("{:.0}", simulate(&set, "--planner easy --dispatch offer").wait())
    };
    println!(
        "\nWith D64's slices 1, 2, 3 and 4 days later, the wait under `offer` is {} s.",
        [1, 2, 3, 4].map(later).join(", ")
    );

    heading("Sites | Mean turnaround | Messages for each site | Run | Target");
    let large = simulate(&traces.federation(1024, 15, |three| 7 * three % 315), MOLDABLE_DEDICATED);
    let met = large.turnaround() <= 1.05 * d64.turnaround()
        && large.messages_per_site as f64 <= 1.05 * d64.messages_per_site as f64;
    for (sites, run, target) in
        [(64, &d64, String::new()), (1024, &large, format!("both within 5%: {}", verdict(met)))]
    {
        println!(
            "| {sites} | {:.0} s | {} | {:.0} s | {target} |",
            run.turnaround(),
            run.messages_per_site,
            run.seconds
        );
    }
}

pub fn failures(traces: &Traces) {
    heading(
        "A node's life | A checkpoint | No checkpoints | Hourly | Ours | Ours over the better, worst log | Target: 1.02",
    );
    for days in [30, 365, 3650] {
        for cost in [10, 60, 600] {
            let flags = format!("--planner easy --node-life {days}d --checkpoint-cost {cost}s");
            let of = |path: &PathBuf| simulate(&[path.display().to_string()], &flags).failures;
            let wastes = traces.0.each_ref().map(|path| of(path).unwrap());
            let hours = |part: fn(&Wastes) -> f64| wastes.iter().map(part).sum::<f64>();
            let worst = wastes.iter().map(Wastes::ratio).fold(0.0, f64::max);
            println!(
                "| {days} days | {cost} s | {:.0} | {:.0} | {:.0} | {worst:.3} | {} |",
                hours(|it| it.none.node_hours),
                hours(|it| it.hourly.node_hours),
                hours(|it| it.ours.node_hours),
                verdict(worst <= 1.02)
            );
        }
    }
}
