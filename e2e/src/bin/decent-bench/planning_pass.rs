//! One planning pass over 10,000 queued jobs and 10,000 nodes, from the jobs' specs and the list of
//! nodes. The nodes are of four kinds, and the jobs differ in CPUs, memory, GPUs and shapes.

use crate::{gauges::median_ms, heading, verdict};
use decent_model::{JobSpec, Planner as Rule, Queue, Scheduling};
use decent_scheduler::{
    load::Load,
    nodes::{NodeGroup, Nodes, Room},
    piece::Past,
    plan::Choices,
    planner::{Job, Place, Planner, Running, Scene, Waiting},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;
use std::time::Instant;

const COUNT: usize = 10_000;
const NOW: u64 = 1_000_000;
const KINDS: [(u32, u64, u32); 4] = [(64, 256, 0), (128, 512, 0), (64, 2048, 0), (32, 512, 4)];

fn spec(random: &mut StdRng) -> JobSpec {
    let (nodes, minutes) = (1 << random.random_range(0..5), random.random_range(10..2000));
    let shape = |times: u32| json!({"nodes": nodes * times, "walltime": format!("{}m", minutes * (4 + times) / (5 * times))});
    let resources = json!({
        "tasksPerNode": 1 << random.random_range(2..6),
        "memoryPerNode": format!("{}Mi", random.random_range(1000..250_000)),
        "gpusPerNode": u32::from(random.random_bool(0.1)),
    });
    let checkpoint = random.random_bool(0.5).then(|| json!({"stopSignal": "TERM"}));
    let spec = json!({"script": "true", "shapes": ([1, 2, 4, 8].map(shape)), "resources": resources, "checkpoint": checkpoint});
    serde_json::from_value(spec).unwrap()
}

/// Returns the milliseconds, and how many jobs start.
fn pass(settings: Scheduling, busy: f64) -> (f64, usize) {
    let mut random = StdRng::seed_from_u64(1);
    let specs: Vec<JobSpec> = (0..COUNT).map(|_| spec(&mut random)).collect();
    let node = |index: usize| {
        let (cpus, gibibytes, gpus) = KINDS[index % 4];
        let whole = Room { cpus, memory: gibibytes << 10, gpus };
        let used = Room {
            cpus: cpus >> random.random_range(0..2),
            memory: random.random_range(0..whole.memory),
            gpus,
        };
        let partly = NodeGroup {
            free: whole.less(used),
            ..NodeGroup::busy(1, whole, NOW + random.random_range(1..200_000))
        };
        if random.random_bool(busy) { partly } else { NodeGroup::idle(1, whole) }
    };
    let each_node: Vec<NodeGroup> = (0..COUNT).map(node).collect();
    let mut starts = 0;
    let once = |_| {
        let began = Instant::now();
        let mut nodes: Nodes = each_node.iter().copied().collect();
        nodes.summarise(NOW);
        let load = Load { nodes, ..Load::default() };
        let job = |(id, spec)| {
            let choices = Choices::of(spec, &load, Past::default()).unwrap();
            let (stopping, arrived) = (choices.stopping(&settings), NOW - COUNT as u64 + id as u64);
            Job {
                stopping,
                demands: choices.demands.clone(),
                ..Job::rigid(id, choices.demands[0], arrived)
            }
        };
        let mut waiting: Vec<_> = specs
            .iter()
            .enumerate()
            .map(job)
            .map(|job| Waiting::new(job, Place::Held).explained())
            .collect();
        let run = |it: &Waiting| Running {
            job: it.job.clone(),
            started: NOW - 7200,
            until: NOW + 50_000,
            beside: Room::default(),
            stops: false,
        };
        let mut running: Vec<_> = waiting[..(busy * 1000.0) as usize].iter().map(run).collect();
        let scene = Scene {
            now: NOW,
            nodes: load.nodes,
            waiting: &mut waiting,
            running: &mut running,
            others_running: 0,
            hidden_queue: false,
            backfills: true,
        };
        Planner::new(settings).pass(scene);
        starts = waiting.iter().filter(|waiting| waiting.starts()).count();
        began.elapsed()
    };
    (median_ms((0..5).map(once).collect()), starts)
}

pub fn run() {
    heading("Planner | Queue | 90% busy | Empty | Under 100 ms");
    let rules =
        [(Rule::Priced, false), (Rule::Priced, true), (Rule::Shelves, false), (Rule::Maui, false)];
    for (rule, reshape) in rules {
        for queue in [Queue::Shared, Queue::Dedicated] {
            let settings = Scheduling {
                planner: Some(rule),
                queue: Some(queue),
                reshape: Some(reshape),
                ..Scheduling::default()
            };
            let passes = [0.9, 0.0].map(|busy| pass(settings, busy));
            let cells =
                passes.map(|(ms, starts)| format!("{ms:.0} ms, {starts} start")).join(" | ");
            let (aside, met) = (
                if reshape { ", reshaping" } else { "" },
                passes.iter().all(|pass| pass.0 < 100.0),
            );
            println!("| {rule:?}{aside} | {queue:?} | {cells} | {} |", verdict(met));
        }
    }
}
