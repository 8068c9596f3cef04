//! The command line of `decent simulate`, and the clusters and policies that it names.

use super::log::{self, Assumed, Log, MAX_NODES};
use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args, ValueEnum, value_parser};
use decent_model::{Planner, Queue, Scheduling, Span, Time};
use decent_scheduler::{
    dispatch::Rule,
    sim::{
        BatchRule, Cluster, Dispatch, Planning, Setup, failures::Hazard, generate::generate,
        graph::Graph, workload::Workload,
    },
};
use std::{
    collections::{HashMap, hash_map::Entry},
    path::{Path, PathBuf},
    sync::Arc,
};

const MAX_CLUSTERS: u32 = 10_000;
const MAX_JOBS: usize = 50_000_000;

#[derive(Args)]
#[command(group(ArgGroup::new("workload").required(true)))]
#[command(group(ArgGroup::new("checkpoints").args(["reshape", "node_life"]).multiple(true)))]
pub struct Options {
    /// A log for one cluster: SWF or a `sacct -P` export, plain or gzipped. Give one for each cluster.
    #[arg(long, group = "workload", value_name = "LOG[@FIRST_DAY+DAYS]", num_args = 1.., value_parser = trace)]
    trace: Vec<Trace>,
    /// Make up a workload for this many clusters.
    #[arg(long, group = "workload", value_name = "CLUSTERS", num_args = 0..=1, default_missing_value = "1", value_parser = value_parser!(u32).range(1..=MAX_CLUSTERS.into()))]
    generate: Option<u32>,
    /// The clusters' sizes in order, in the unit of their jobs' sizes. A short list is repeated
    /// [default: the log's, or 256 if made up]
    #[arg(long, value_delimiter = ',', value_parser = value_parser!(u32).range(1..=MAX_NODES.into()))]
    nodes: Vec<u32>,
    /// The time limit of logged jobs that have none, such as 24h [default: they are left out]
    #[arg(long, conflicts_with = "generate")]
    default_limit: Option<Span>,
    /// The jobs to make up for each cluster.
    #[arg(long, conflicts_with = "trace", default_value_t = 20_000, value_parser = value_parser!(u32).range(1..))]
    jobs: u32,
    /// The share of each cluster that made-up jobs use, in percent.
    #[arg(long, conflicts_with = "trace", default_value_t = 75, value_parser = value_parser!(u32).range(1..=100))]
    load: u32,
    /// Another seed makes up other jobs.
    #[arg(long, conflicts_with = "trace", default_value_t = 1)]
    seed: u32,
    /// The clusters' speeds in percent, in order. A short list is repeated.
    #[arg(long, value_delimiter = ',', default_value = "100", value_parser = value_parser!(u32).range(10..=10_000))]
    speed: Vec<u32>,

    /// What sizes and orders each cluster's jobs.
    #[arg(long, value_enum, ignore_case = true, default_value = "priced")]
    planner: PlannerName,
    /// Whether jobs wait in the batch system's queue, or the agent holds them [default: shared, but
    /// dedicated for shelves]
    #[arg(long, value_enum, ignore_case = true)]
    queue: Option<QueueName>,
    /// What chooses among clusters.
    #[arg(long, value_enum, ignore_case = true, default_value = "soonest")]
    dispatch: DispatchName,
    /// Which clusters are neighbours. A job runs only at home or at a neighbour.
    #[arg(long, value_enum, ignore_case = true, default_value = "full")]
    graph: GraphName,
    /// How jobs scale to other sizes.
    #[arg(long, value_enum, ignore_case = true, default_value = "none")]
    moldable: Moldable,
    /// Jobs have checkpoints, so they can be stopped, and resumed at any of their sizes. It needs the default planner.
    #[arg(long)]
    reshape: bool,
    /// Nodes fail at random, each after this long on average, such as 365d. The node-hours that this
    /// wastes are given for no checkpoints, hourly ones and the default interval.
    #[arg(long)]
    node_life: Option<Span>,
    /// For how long a checkpoint, or a stop at one, holds a job's nodes.
    #[arg(long, requires = "checkpoints", default_value = "2m")]
    checkpoint_cost: Span,
    /// Only this many jobs in ten have checkpoints.
    #[arg(long, requires = "reshape", value_name = "TENTHS", default_value_t = 10, value_parser = value_parser!(u64).range(1..=10))]
    with_checkpoints: u64,
    /// Only the jobs whose number, modulo 10, is below this go through DecentSched. It needs a shared queue.
    #[arg(long, value_name = "TENTHS", default_value_t = 10, value_parser = value_parser!(u64).range(1..=10))]
    ours: u64,
    /// The batch system hides the other jobs from the agent.
    #[arg(long, requires = "ours")]
    hide_others: bool,

    /// Write a self-contained page with plots.
    #[arg(long, value_name = "F.html")]
    pub report: Option<PathBuf>,
    /// Write a row for each run of each job: home,job,site,submit,start,end,size.
    #[arg(long, value_name = "F.csv")]
    pub schedule: Option<PathBuf>,
    /// Print the figures as JSON.
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Trace {
    path: PathBuf,
    days: Option<(u32, u32)>,
}

#[derive(Clone, Copy, ValueEnum)]
enum PlannerName {
    /// The product's default: the soonest finish, with a price on nodes.
    Priced,
    /// Monte-Carlo plans packed into shelves.
    Shelves,
    /// The Maui rule.
    Maui,
    /// No agent: first come, first served, at the logged sizes.
    Fcfs,
    /// No agent: EASY backfilling, at the logged sizes.
    Easy,
    /// No agent: EASY backfilling with Slurm's -N min-max.
    Minmax,
}

#[derive(Clone, Copy, ValueEnum)]
enum QueueName {
    Shared,
    Dedicated,
}

#[derive(Clone, Copy, ValueEnum)]
enum DispatchName {
    /// The product's default: the soonest finish, with a price on nodes.
    Soonest,
    /// The published DecentSched rule.
    Decentsched,
    /// A central broker that picks the most free nodes.
    Broker,
    /// Offer each job to all, and the first with room takes it.
    Offer,
    /// Every job stays at home.
    None,
}

#[derive(Clone, Copy, ValueEnum)]
enum GraphName {
    Ring,
    Torus,
    Full,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Moldable {
    /// Every job is rigid.
    None,
    /// A quarter, half or twice the logged size, by Amdahl's law.
    Amdahl,
}

fn trace(text: &str) -> Result<Trace, &'static str> {
    let slice = text.rsplit_once('@').filter(|_| !Path::new(text).exists());
    let Some((path, days)) = slice else { return Ok(Trace { path: text.into(), days: None }) };
    let days = days
        .split_once('+')
        .and_then(|(first, days)| Some((first.parse().ok()?, days.parse().ok()?)));
    days.filter(|days| days.1 > 0).map(|days| Trace { path: path.into(), days: Some(days) })
        .ok_or("there is no such file, and what follows the @ is not FIRST_DAY+DAYS with DAYS above 0, such as 30+7")
}

fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().map_or_else(String::new, |value| value.get_name().to_owned())
}

impl Options {
    pub fn hazard(&self) -> Option<Hazard> {
        Some(Hazard { node_life: self.node_life?.0, cost: self.checkpoint_cost.0 })
    }

    fn planning(&self) -> Planning {
        let queue = self.queue.map(|queue| match queue {
            QueueName::Shared => Queue::Shared,
            QueueName::Dedicated => Queue::Dedicated,
        });
        let agent = |planner| {
            Planning::Agent(Scheduling { planner: Some(planner), queue, ..Scheduling::default() })
        };
        match self.planner {
            PlannerName::Priced => agent(Planner::Priced),
            PlannerName::Shelves => agent(Planner::Shelves),
            PlannerName::Maui => agent(Planner::Maui),
            PlannerName::Fcfs => Planning::Batch(BatchRule::Fcfs),
            PlannerName::Easy => Planning::Batch(BatchRule::Easy),
            PlannerName::Minmax => Planning::Batch(BatchRule::MinMax),
        }
    }

    fn is_dedicated(&self) -> bool {
        matches!(self.planning(), Planning::Agent(settings) if settings.is_dedicated())
    }

    pub fn setup(&self) -> Result<Setup> {
        let outputs = self.report.as_ref().zip(self.schedule.as_ref());
        ensure!(
            outputs.is_none_or(|(a, b)| !is_same_file(a, b)),
            "--report and --schedule name the same file"
        );
        ensure!(
            !self.reshape || matches!(self.planner, PlannerName::Priced),
            "--reshape needs the default planner; {} does not reshape",
            name(self.planner)
        );
        ensure!(
            self.ours == 10 || !self.is_dedicated(),
            "a dedicated queue has no other users; give --queue shared, or leave out --ours"
        );
        Ok(Setup {
            planning: self.planning(),
            dispatch: match self.dispatch {
                DispatchName::Soonest => Dispatch::Peers(Rule::Soonest),
                DispatchName::Decentsched => Dispatch::Peers(Rule::DecentSched),
                DispatchName::Broker => Dispatch::Broker,
                DispatchName::Offer => Dispatch::Offer,
                DispatchName::None => Dispatch::None,
            },
            graph: match self.graph {
                GraphName::Ring => Graph::Ring,
                GraphName::Torus => Graph::Torus,
                GraphName::Full => Graph::Full,
            },
            moldable: self.moldable == Moldable::Amdahl,
            stop_cost: self.reshape.then_some(self.checkpoint_cost.0),
            with_checkpoints: self.with_checkpoints,
            ours: self.ours,
            others_hidden: self.hide_others,
        })
    }

    /// The policies, as the flags that select them.
    pub fn policy(&self) -> String {
        let mut words =
            format!("--planner {} --moldable {}", name(self.planner), name(self.moldable));
        if matches!(self.planning(), Planning::Agent(_)) {
            words += if self.is_dedicated() { " --queue dedicated" } else { " --queue shared" };
        }
        if self.reshape {
            words += &format!(" --reshape --checkpoint-cost {}", self.checkpoint_cost);
        }
        if self.trace.len() > 1 || self.generate > Some(1) {
            words += &format!(" --dispatch {} --graph {}", name(self.dispatch), name(self.graph));
        }
        if self.with_checkpoints < 10 {
            words += &format!(" --with-checkpoints {}", self.with_checkpoints);
        }
        if self.speed != [100] {
            words += &format!(
                " --speed {}",
                self.speed.iter().map(u32::to_string).collect::<Vec<_>>().join(",")
            );
        }
        if self.ours < 10 {
            words += &format!(
                " --ours {}{}",
                self.ours,
                if self.hide_others { " --hide-others" } else { "" }
            );
        }
        words
    }

    /// Each with its name.
    pub fn clusters(&self) -> Result<Vec<(String, Cluster)>> {
        let workloads = match self.generate {
            Some(count) => self.made_up(count)?,
            None => self.logged()?,
        };
        let speeds = self.speed.iter().copied().cycle();
        Ok(workloads
            .into_iter()
            .zip(speeds)
            .map(|((name, workload), speed)| (name, Cluster { workload, speed }))
            .collect())
    }

    fn made_up(&self, count: u32) -> Result<Vec<(String, Arc<Workload>)>> {
        ensure!(
            count as usize * self.jobs as usize <= MAX_JOBS,
            "at most {MAX_JOBS} jobs can be simulated"
        );
        let load = f64::from(self.load) / 100.0;
        let one = |cluster: u32| {
            let nodes = self.nodes_of(cluster as usize).unwrap_or(256);
            let seed = u64::from(self.seed) << 32 | u64::from(cluster);
            ("made up".to_owned(), Arc::new(generate(nodes, self.jobs as usize, load, seed)))
        };
        Ok((0..count).map(one).collect())
    }

    /// A file is read once, however many clusters replay it.
    fn logged(&self) -> Result<Vec<(String, Arc<Workload>)>> {
        ensure!(
            self.trace.len() <= MAX_CLUSTERS as usize,
            "at most {MAX_CLUSTERS} clusters can be simulated"
        );
        let unreadable = |path: &Path| format!("cannot read {}", path.display());
        let mut logs = HashMap::new();
        for Trace { path, .. } in &self.trace {
            let is_read = |output: &PathBuf| is_same_file(output, path);
            ensure!(
                !self.report.iter().chain(&self.schedule).any(is_read),
                "{} is a log to read, and will not be written over",
                path.display()
            );
            if !logs.contains_key(path) {
                logs.insert(path, log::read(path).with_context(|| unreadable(path))?);
            }
        }
        // Exports with dates share one calendar.
        let midnight = logs.values().filter_map(Log::first_midnight).min();
        midnight.iter().for_each(|&at| eprintln!("Day 0 is {:.10}", Time(at as i64).to_string()));
        let (limit, midnight) =
            (self.default_limit.map(|span| span.0.as_secs()), midnight.unwrap_or(0));

        let (mut wholes, mut workloads, mut jobs) = (HashMap::new(), Vec::new(), 0);
        for (cluster, Trace { path, days }) in self.trace.iter().enumerate() {
            let nodes = self.nodes_of(cluster);
            let whole = match wholes.entry((path, nodes)) {
                Entry::Occupied(whole) => whole.into_mut(),
                Entry::Vacant(slot) => {
                    let (whole, left_out) = logs[path]
                        .workload(Assumed { nodes, limit, midnight })
                        .with_context(|| unreadable(path))?;
                    eprintln!(
                        "Read {} jobs for {} nodes from {}{left_out}",
                        whole.jobs.len(),
                        whole.nodes,
                        path.display()
                    );
                    slot.insert(Arc::new(whole))
                }
            };
            let file = path.file_name().unwrap_or_default().display();
            let (name, workload) = match *days {
                Some((first, days)) => (
                    format!("{file}@{first}+{days}"),
                    Arc::new(whole.slice(first.into(), days.into())),
                ),
                None => (file.to_string(), whole.clone()),
            };
            if workload.jobs.is_empty() {
                let last_day = whole.jobs.last().map_or(0, |job| job.submit / 86_400);
                eprintln!(
                    "No job was submitted in {name}, so its cluster is idle; the last was on day {last_day}"
                );
            }
            jobs += workload.jobs.len();
            ensure!(jobs <= MAX_JOBS, "at most {MAX_JOBS} jobs can be simulated");
            workloads.push((name, workload));
        }
        Ok(workloads)
    }

    fn nodes_of(&self, cluster: usize) -> Option<u32> {
        self.nodes.get(cluster % self.nodes.len().max(1)).copied()
    }
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let resolved = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    resolved(a) == resolved(b)
}
