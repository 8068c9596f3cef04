use super::*;
use crate::{examples::*, nodes::NodeGroup};
use decent_model::Queue;
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use std::time::Duration;

const NOW: u64 = 1000 * HOUR;
const RULES: [Rule; 3] = [Rule::Priced, Rule::Shelves, Rule::Maui];

/// Of whole nodes, from pairs of nodes and hours.
fn job(shapes: &[(u32, f64)]) -> Job {
    let demand = |&(nodes, hours): &(u32, f64)| {
        let time = hours * HOUR as f64;
        Demand { nodes, each: NODE, time, limit: time as u64, weight: 1.0 }
    };
    Job { demands: shapes.iter().map(demand).collect(), ..Job::rigid(0, demand(&shapes[0]), NOW) }
}

fn moldable() -> Job {
    job(&[(2, 10.0), (4, 6.0)])
}

fn with(job: Job, change: impl Fn(&mut Demand)) -> Job {
    let mut demands = job.demands.to_vec();
    demands.iter_mut().for_each(change);
    Job { demands: demands.into(), ..job }
}

fn stoppable(job: Job) -> Job {
    Job {
        stopping: Some(Stopping::new(Duration::from_secs(120), Duration::from_secs(1800))),
        ..job
    }
}

struct Case {
    settings: Scheduling,
    groups: Vec<NodeGroup>,
    waiting: Vec<Waiting>,
    running: Vec<Running>,
    hidden_queue: bool,
    backfills: bool,
}

impl Case {
    fn new(planner: Rule, queue: Queue, idle: u32) -> Self {
        let settings =
            Scheduling { planner: Some(planner), queue: Some(queue), ..Scheduling::default() };
        let groups = vec![NodeGroup::idle(idle, NODE)];
        Self {
            settings,
            groups,
            waiting: Vec::new(),
            running: Vec::new(),
            hidden_queue: false,
            backfills: true,
        }
    }

    /// Someone else holds these nodes for so many more hours.
    fn busy(mut self, nodes: u32, hours: f64) -> Self {
        self.groups.push(NodeGroup::busy(nodes, NODE, NOW + (hours * HOUR as f64) as u64));
        self
    }

    /// Our job has run for an hour at this demand.
    fn run(mut self, job: Job, chosen: usize) -> Self {
        let (started, demand) = (NOW - HOUR, job.demands[chosen]);
        let until = started + demand.limit;
        self.groups.push(NodeGroup::busy(demand.nodes, NODE, until));
        let job = Job { chosen, arrived: started, ..job };
        self.running.push(Running { job, started, until, beside: Room::default(), stops: false });
        self
    }

    fn queue(mut self, place: Place, job: Job) -> Self {
        self.waiting.push(Waiting::new(Job { id: self.waiting.len(), ..job }, place));
        self
    }

    fn hold(self, job: Job) -> Self {
        self.queue(Place::Held, job)
    }

    fn pass(mut self) -> Self {
        let (nodes, hidden_queue) = (self.groups.iter().copied().collect(), self.hidden_queue);
        let others_running = (self.groups.len() - 1 - self.running.len()) as u32;
        let (waiting, running) = (&mut self.waiting[..], &mut self.running[..]);
        Planner::new(self.settings).pass(Scene {
            now: NOW,
            nodes,
            waiting,
            running,
            others_running,
            hidden_queue,
            backfills: self.backfills,
        });
        self.waiting.sort_by_key(|waiting| waiting.job.id);
        self
    }

    /// Each waiting job's nodes, and whether it starts.
    fn plan(self) -> Vec<(u32, bool)> {
        self.pass().waiting.iter().map(|it| (it.job.demand().nodes, it.starts())).collect()
    }

    fn stops(self) -> Vec<bool> {
        self.pass().running.iter().map(|run| run.stops).collect()
    }
}

fn shared(idle: u32) -> Case {
    Case::new(Rule::Priced, Queue::Shared, idle)
}

fn dedicated(idle: u32) -> Case {
    Case::new(Rule::Priced, Queue::Dedicated, idle)
}

#[test]
fn a_job_is_wide_on_an_idle_cluster_and_efficient_before_a_long_queue() {
    assert_eq!(shared(4).hold(moldable()).plan(), [(4, true)]);
    let crowded = (0..20)
        .fold(shared(8).hold(moldable()), |case, _| case.queue(Place::Foreign, job(&[(2, 5.0)])));
    assert_eq!(crowded.plan()[0], (2, true));
}

#[test]
fn a_job_is_charged_only_for_the_part_of_each_node_that_it_takes() {
    let nodes = |cpus| {
        let small = with(job(&[(1, 1.0)]), |it| it.each = Room { cpus: 1, memory: 1, gpus: 0 });
        shared(4)
            .hold(with(moldable(), |it| it.each = Room { cpus, memory: 1, gpus: 0 }))
            .queue(Place::Foreign, small)
            .plan()[0]
            .0
    };
    assert_eq!([1, 8].map(nodes), [4, 2]);
}

#[test]
fn a_job_waits_for_a_wide_shape_only_if_it_would_finish_sooner() {
    let freed_in = |hours| shared(2).busy(62, hours).hold(moldable()).plan();
    assert_eq!([freed_in(0.2), freed_in(100.0)], [[(4, false)], [(2, true)]]);
}

#[test]
fn weights_count_under_every_planner() {
    for rule in RULES {
        for favourite in [2, 4] {
            let weighted =
                with(moldable(), |it| it.weight = if it.nodes == favourite { 3.0 } else { 1.0 });
            let plan = Case::new(rule, Queue::Dedicated, 8).hold(weighted).plan();
            assert_eq!(plan, [(favourite, true)], "{rule:?}");
        }
    }
}

#[test]
fn a_penalty_buys_an_earlier_start_under_every_planner_and_a_faster_shape_under_the_default() {
    for rule in RULES {
        let urgent = Job { penalty: 10.0, ..job(&[(4, 2.0)]) };
        let plan = Case::new(rule, Queue::Dedicated, 4).hold(job(&[(4, 1.0)])).hold(urgent).plan();
        assert_eq!(plan, [(4, false), (4, true)], "{rule:?}");
    }
    let first = |penalty| {
        let case = shared(8).hold(Job { penalty, ..moldable() });
        (0..20).fold(case, |case, _| case.queue(Place::Foreign, job(&[(2, 5.0)]))).plan()[0].0
    };
    assert_eq!([1.0, 100.0].map(first), [2, 4]);
}

#[test]
fn no_planner_waits_for_nodes_that_are_down() {
    for (rule, queue) in
        RULES.into_iter().flat_map(|rule| [(rule, Queue::Shared), (rule, Queue::Dedicated)])
    {
        let mut case = Case::new(rule, queue, 3)
            .hold(job(&[(4, 1.0)]))
            .hold(stoppable(with(job(&[(2, 20.0), (4, 1.0)]), |it| {
                (it.weight, it.each.cpus) = (it.nodes.into(), 4)
            })));
        case.groups.push(NodeGroup { up: false, ..NodeGroup::idle(1, NODE) });
        assert_eq!(case.plan(), [(4, false), (2, true)], "{rule:?} {queue:?}");
    }
}

#[test]
fn a_dedicated_queue_starts_the_least_work_first_until_a_job_is_overdue() {
    let wide = |waited| Job { arrived: NOW - waited * HOUR, ..job(&[(4, 10.0)]) };
    let plan = |waited| dedicated(4).hold(wide(waited)).hold(job(&[(1, 1.0)])).plan();
    assert_eq!([plan(43), plan(44)], [[(4, false), (1, true)], [(4, true), (1, false)]]);
}

#[test]
fn backfilling_keeps_only_the_kind_of_node_that_the_first_job_needs() {
    let gpu_node = Room { gpus: 2, ..NODE };
    let mut case = shared(2).hold(with(job(&[(2, 1.0)]), |it| it.each.gpus = 1));
    case.groups
        .extend([NodeGroup::idle(1, gpu_node), NodeGroup::busy(1, gpu_node, NOW + 2 * HOUR)]);
    let plan = case.hold(job(&[(2, 50.0)])).hold(job(&[(1, 50.0)])).hold(job(&[(1, 1.0)])).plan();
    assert_eq!(plan, [(2, false), (2, true), (1, false), (1, true)]);
}

#[test]
fn sizes_steer_a_queue_of_our_own_only_if_the_batch_system_backfills() {
    let plan = |backfills| {
        let case = Case { backfills, ..shared(2) }.run(job(&[(2, 30.0)]), 0);
        case.hold(job(&[(2, 10.0), (4, 9.0)])).hold(job(&[(2, 0.1)])).plan()
    };
    assert_eq!([plan(true), plan(false)], [[(4, false), (2, true)], [(2, true), (2, false)]]);
}

#[test]
fn a_job_takes_the_nodes_that_have_room_though_the_cpus_would_add_up_to_more() {
    let half_nodes = stoppable(with(job(&[(2, 10.0), (4, 5.0)]), |it| it.each.cpus = 4));
    for case in [shared, dedicated] {
        let roomless = with(stoppable(job(&[(1, 500.0)])), |it| it.each.cpus = 1);
        assert_eq!(case(3).busy(1, 100.0).hold(half_nodes.clone()).plan(), [(2, true)]);
        assert_eq!(case(3).run(roomless, 0).hold(half_nodes.clone()).plan(), [(2, true)]);
    }
}

#[test]
fn nodes_that_a_released_job_is_about_to_take_go_to_no_other() {
    let case =
        dedicated(2).queue(Place::Queued, job(&[(2, 100.0)])).hold(stoppable(job(&[(1, 0.1)])));
    assert_eq!(case.plan(), [(2, true), (1, false)]);
}

#[test]
fn the_maui_rule_waits_with_its_most_efficient_shape_and_backfills_with_any() {
    let case = || Case::new(Rule::Maui, Queue::Shared, 4).busy(4, 7.0);
    assert_eq!(case().hold(moldable()).plan(), [(2, true)]);
    assert_eq!(case().hold(job(&[(8, 1.0)])).hold(moldable()).plan(), [(8, false), (4, true)]);
}

#[test]
fn a_full_shelf_plan_starts_the_shelf_of_least_length_for_its_penalties() {
    let case = || {
        Case::new(Rule::Shelves, Queue::Dedicated, 4).hold(job(&[(3, 9.0)])).hold(job(&[(1, 8.0)]))
    };
    assert_eq!(case().hold(job(&[(4, 5.0)])).plan(), [(3, true), (1, true), (4, false)]);
    assert_eq!(case().hold(job(&[(4, 4.0)])).plan(), [(3, false), (1, false), (4, true)]);
}

#[test]
fn a_partial_shelf_plan_takes_only_shapes_that_end_before_the_next_full_one() {
    let case = || {
        Case::new(Rule::Shelves, Queue::Dedicated, 4)
            .run(job(&[(4, 8.0)]), 0)
            .hold(job(&[(1, 7.5)]))
            .hold(moldable())
    };
    assert_eq!(case().plan(), [(1, false), (4, true)]);
    let mut patient = case();
    patient.settings.partial_plan_at = Some(5);
    assert!(patient.plan().iter().all(|(_, starts)| !starts));
}

#[test]
fn shelf_trials_shorten_the_plan_as_far_as_the_weight_floor_allows() {
    let slow_but_liked =
        with(job(&[(1, 8.0), (2, 1.0)]), |it| it.weight = if it.nodes == 1 { 2.0 } else { 1.0 });
    let wide_jobs = |weight_floor| {
        let mut case = (0..4).fold(Case::new(Rule::Shelves, Queue::Shared, 2), |case, _| {
            case.hold(slow_but_liked.clone())
        });
        case.settings =
            Scheduling { weight_floor: Some(weight_floor), trials: Some(200), ..case.settings };
        case.plan().iter().filter(|(nodes, _)| *nodes == 2).count()
    };
    assert_eq!([100, 75, 50].map(wide_jobs), [0, 2, 4]);
}

#[test]
fn a_job_grows_into_idle_nodes_unless_that_is_too_soon_too_late_or_too_dear() {
    let scales = || stoppable(job(&[(2, 10.0), (4, 5.5)]));
    for case in [shared, dedicated] {
        assert_eq!(case(6).run(scales(), 0).stops(), [true]);
        assert_eq!(case(6).run(scales(), 1).stops(), [false]);
        assert_eq!(case(6).run(Job { stopping: None, ..scales() }, 0).stops(), [false]);
        assert_eq!(case(6).run(stoppable(job(&[(2, 1.1), (4, 0.6)])), 0).stops(), [false]);
        let slow = Stopping::new(Duration::from_secs(300), Duration::from_secs(1800));
        assert_eq!(case(6).run(Job { stopping: Some(slow), ..scales() }, 0).stops(), [false]);
    }
    assert_eq!(Case { hidden_queue: true, ..shared(6) }.run(scales(), 0).stops(), [false]);
}

#[test]
fn a_job_does_not_stop_to_grow_into_nodes_of_the_wrong_kind() {
    let fat = Room { memory: 2 * NODE.memory, ..NODE };
    let mut case =
        dedicated(16).run(stoppable(with(job(&[(2, 10.0), (4, 5.0)]), |it| it.each = fat)), 0);
    case.groups[1].whole = fat;
    case.groups.push(NodeGroup::busy(2, fat, NOW + 50 * HOUR));
    assert_eq!(case.stops(), [false]);
}

#[test]
fn a_job_shrinks_for_a_waiting_one_but_yields_only_where_it_keeps_its_turn() {
    let short = |nodes| job(&[(nodes, 0.5)]);
    for case in [shared, dedicated] {
        assert_eq!(case(0).run(stoppable(moldable()), 1).hold(short(2)).stops(), [true]);
    }
    let long = || stoppable(job(&[(4, 100.0)]));
    assert_eq!(dedicated(0).run(long(), 0).hold(short(4)).stops(), [true]);
    assert_eq!(shared(0).run(long(), 0).hold(short(4)).stops(), [false]);
}

#[test]
fn a_job_that_can_be_stopped_runs_in_a_gap_that_is_shorter_than_it() {
    let turn = |hours, job| {
        let case = shared(2).busy(2, hours).queue(Place::Foreign, self::job(&[(4, 1.0)]));
        case.hold(job).pass().waiting[1].turn
    };
    let long = job(&[(2, 50.0)]);
    assert_eq!(turn(3.0, stoppable(long.clone())), Turn::StartFor(3 * HOUR));
    assert_eq!([turn(0.5, stoppable(long.clone())), turn(3.0, long)], [Turn::Wait; 2]);
}

#[test]
fn nothing_that_starts_exceeds_any_resource_of_unlike_nodes() {
    for seed in 0..600 {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let queue = [Queue::Shared, Queue::Dedicated][seed as usize % 2];
        let mut case = Case::new(RULES[seed as usize % 3], queue, 0);
        let mut room = |most: u32| Room {
            cpus: random.random_range(1..=most),
            memory: random.random_range(1..=u64::from(most)) << 10,
            gpus: random.random_range(0..=most / 4),
        };
        let nodes: Vec<Room> = (0..3).map(|_| room(8)).collect();
        case.groups = nodes.iter().map(|&whole| NodeGroup::idle(1, whole)).collect();
        for index in 0..6 {
            let each = room(4);
            let job = with(job(&[(1, 3.0 + f64::from(index)), (2, 2.0)]), |it| it.each = each);
            case = case.hold(if seed % 5 == 0 { stoppable(job) } else { job });
        }
        let (case, fits_at_all) =
            (case.pass(), |it: &Waiting| nodes.iter().any(|node| node.holds(it.job.demand().each)));
        let started: Vec<Demand> =
            case.waiting.iter().filter(|it| it.starts()).map(|it| *it.job.demand()).collect();
        assert!(can_be_packed(&nodes, &started), "seed {seed}: {started:?} on {nodes:?}");
        assert!(
            !started.is_empty() || !case.waiting.iter().any(fits_at_all),
            "seed {seed}: an idle cluster starts nothing"
        );
    }
}

/// By trying every set of nodes for every job.
fn can_be_packed(nodes: &[Room], demands: &[Demand]) -> bool {
    let Some((first, rest)) = demands.split_first() else { return true };
    (0..1_u32 << nodes.len()).filter(|set| set.count_ones() == first.nodes).any(|set| {
        let after = |(at, node): (usize, &Room)| match set >> at & 1 {
            0 => Some(*node),
            _ => node.holds(first.each).then(|| node.less(first.each)),
        };
        nodes
            .iter()
            .enumerate()
            .map(after)
            .collect::<Option<Vec<_>>>()
            .is_some_and(|left| can_be_packed(&left, rest))
    })
}

#[test]
fn a_large_cluster_has_a_small_summary_that_promises_nothing_more() {
    let node = |n: u64| NodeGroup {
        free: Room { cpus: (n % 8) as u32, memory: n * 7 % 16_384, gpus: 0 },
        ..NodeGroup::busy(1, NODE, NOW + 1 + n * 37)
    };
    let exact: Nodes = (0..10_000).map(node).collect();
    let mut summary = exact.clone();
    summary.summarise(NOW);
    assert!(summary.groups().len() < 500, "{}", summary.groups().len());
    let [mut exact, mut summary] = [exact, summary].map(|nodes| Board::new(NOW, nodes, None));
    for (nodes, cpus) in [(1, 7), (5_000, 3), (9_999, 8), (10_000, 1)] {
        let demand = Demand {
            nodes,
            each: Room { cpus, memory: 3000, gpus: 0 },
            ..*job(&[(1, 1.0)]).demand()
        };
        assert!(summary.earliest(&demand).unwrap() >= exact.earliest(&demand).unwrap());
    }
}
