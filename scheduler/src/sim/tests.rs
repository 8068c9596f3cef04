use super::{
    check::check,
    figures::{Figures, fates},
    generate::generate,
    *,
};
use decent_model::{Planner, Queue};

/// From each job's submit time, run time, estimate and size.
fn cluster(nodes: u32, jobs: impl IntoIterator<Item = (u64, u64, u64, u32)>) -> Cluster {
    let job =
        |(number, (submit, run, estimate, size))| Logged { number, submit, run, estimate, size };
    let mut jobs: Vec<_> = (1..).zip(jobs).map(job).collect();
    jobs.sort_by_key(|job| job.submit);
    Cluster { workload: Arc::new(Workload { nodes, jobs }), speed: 100 }
}

fn made_up(count: u64, jobs: usize) -> Vec<Cluster> {
    let one = |seed| Cluster {
        workload: generate(32_u32 << (seed % 3), jobs, 0.8, seed).into(),
        speed: 100,
    };
    (0..count).map(one).collect()
}

fn agent(planner: Planner, queue: Queue) -> Setup {
    let settings =
        Scheduling { planner: Some(planner), queue: Some(queue), ..Scheduling::default() };
    Setup { planning: Planning::Agent(settings), moldable: true, ..Setup::default() }
}

fn reshaping(queue: Queue) -> Setup {
    Setup { stop_cost: Some(Duration::from_secs(120)), ..agent(Planner::Priced, queue) }
}

fn agents() -> Vec<Setup> {
    let of = |queue| {
        let plain =
            [Planner::Priced, Planner::Shelves, Planner::Maui].map(|planner| agent(planner, queue));
        plain
            .into_iter()
            .chain([reshaping(queue), Setup { with_checkpoints: 3, ..reshaping(queue) }])
    };
    of(Queue::Shared).chain(of(Queue::Dedicated)).collect()
}

fn batch(rule: BatchRule) -> Setup {
    Setup { planning: Planning::Batch(rule), moldable: true, ..Setup::default() }
}

fn checked(clusters: &[Cluster], setup: &Setup) -> Schedule {
    let schedule = run(clusters, setup, |_| {});
    assert_eq!(check(clusters, setup, &schedule.segments), Ok(()), "{setup:?}");
    schedule
}

fn figures(clusters: &[Cluster], setup: &Setup) -> Figures {
    Figures::of(&fates(clusters, &checked(clusters, setup)))
}

#[test]
fn easy_backfills_what_would_not_delay_the_first_job_and_fcfs_does_not() {
    let clusters = [cluster(
        5,
        [(0, 100, 100, 3), (1, 10, 10, 4), (2, 150, 150, 2), (3, 50, 90, 1), (4, 500, 500, 1)],
    )];
    let starts = |rule| {
        let setup = batch(rule);
        fates(&clusters, &checked(&clusters, &setup))
            .iter()
            .map(|it| it.job.submit + it.wait)
            .collect::<Vec<_>>()
    };
    assert_eq!(starts(BatchRule::Easy), [0, 100, 110, 3, 4]);
    assert_eq!(starts(BatchRule::Fcfs), [0, 100, 110, 110, 110]);
}

#[test]
fn a_job_scales_by_amdahls_law() {
    let job = Logged { number: 100, submit: 0, run: 1000, estimate: 1000, size: 5 };
    assert_eq!(job.sizes(8).collect::<Vec<_>>(), [2, 3, 5, 8]);
    // It is 60% efficient at 5 nodes, so a sixth of it is serial.
    assert_eq!([3, 5, 8].map(|size| job.scaled(1000, size)), [1334, 1000, 813]);
    assert_eq!(Logged { size: 1, ..job }.sizes(8).collect::<Vec<_>>(), [1]);
}

#[test]
fn a_torus_is_as_square_as_it_can_be() {
    assert_eq!(Graph::Torus.neighbours(0, 8), [1, 3, 4]);
    assert_eq!(Graph::Torus.neighbours(9, 64), [1, 8, 10, 17]);
    assert_eq!(Graph::Torus.neighbours(0, 7), Graph::Ring.neighbours(0, 7));
    assert_eq!(
        [graph::transfer(1, 0, 1), graph::transfer(27, 2, 3), graph::transfer(1, 4, 4)],
        [9, 18, 0]
    );
}

#[test]
fn every_policy_gives_a_valid_schedule_and_gives_it_again() {
    let mut clusters = made_up(5, 150);
    (clusters[1].speed, clusters[2].speed) = (70, 160);
    let batches = [BatchRule::Fcfs, BatchRule::Easy, BatchRule::MinMax].map(batch);
    let among_others = [false, true].map(|others_hidden| Setup {
        ours: 3,
        others_hidden,
        ..reshaping(Queue::Shared)
    });
    for setup in agents().into_iter().chain(batches).chain(among_others) {
        for dispatch in [
            Dispatch::None,
            Dispatch::Broker,
            Dispatch::Offer,
            Dispatch::Peers(Rule::Soonest),
            Dispatch::Peers(Rule::DecentSched),
        ] {
            let setup = Setup { dispatch, graph: Graph::Ring, ..setup };
            assert_eq!(
                checked(&clusters, &setup).segments,
                run(&clusters, &setup, |_| {}).segments
            );
        }
    }
}

#[test]
fn the_checker_names_each_kind_of_fault() {
    let clusters = [
        cluster(4, [(0, 9000, 9000, 4), (50, 10, 10, 1)]),
        cluster(4, []),
        cluster(4, []),
        cluster(4, []),
    ];
    let setup = Setup { graph: Graph::Ring, ..reshaping(Queue::Dedicated) };
    let of = |job, size, start, end| Segment { home: 0, job, site: 0, size, start, end };
    let good = [of(0, 4, 0, 2120), of(1, 1, 2120, 2130), of(0, 4, 2130, 9130)];
    let fault = |at: usize, segment| {
        let mut segments = good;
        segments[at] = segment;
        check(&clusters, &setup, &segments).unwrap_err()
    };
    assert_eq!(check(&clusters, &setup, &good), Ok(()));
    assert_eq!(fault(1, of(1, 1, 2119, 2129)), "cluster 0 uses 5 of its 4 nodes at 2119 s");
    assert_eq!(fault(2, of(0, 4, 2130, 9129)), "job 1 of cluster 0 skipped some of its work");
    assert_eq!(fault(0, of(0, 4, 0, 1919)), "job 1 of cluster 0 was stopped too soon");
    assert_eq!(
        fault(2, of(0, 3, 2130, 99_000)),
        "job 1 of cluster 0 ran at a size that it does not have"
    );
    assert_eq!(fault(1, Segment { site: 2, ..good[1] }), "job 2 of cluster 0 ran out of its reach");
    assert_eq!(
        fault(1, Segment { site: 1, ..of(1, 1, 50, 60) }),
        "job 2 of cluster 0 started before it was there"
    );
    assert_eq!(
        check(&clusters, &setup, &[good[0], good[2]]).unwrap_err(),
        "job 2 of cluster 0 never ran"
    );
}

#[test]
fn an_endless_stream_of_small_jobs_starves_no_wide_one() {
    const DAY: u64 = 86_400;
    // The small jobs keep the cluster full for 20 days, and never end together.
    let stream = (0..20 * DAY).step_by(900).map(|submit| (submit, 7000, 7200, 1));
    let clusters = [cluster(8, stream.chain([(DAY, 40_000, 40_000, 8)]))];
    for setup in agents() {
        let fates = fates(&clusters, &checked(&clusters, &Setup { moldable: false, ..setup }));
        let worst = fates.iter().map(|fate| fate.turnaround).max().unwrap();
        assert!(worst < 5 * DAY, "{worst} s under {setup:?}");
    }
}

#[test]
fn no_policy_is_told_how_long_a_job_will_truly_run() {
    // Two histories that differ only in the true length of the jobs that are live at one instant.
    let clusters = made_up(1, 600);
    let cut = clusters[0].workload.jobs[300].submit;
    for setup in agents() {
        let first = checked(&clusters, &setup);
        let mut workload = (*clusters[0].workload).clone();
        for (job, fate) in workload.jobs.iter_mut().zip(fates(&clusters, &first)) {
            job.run = if job.submit + fate.turnaround > cut { job.estimate } else { job.run };
        }
        let second = checked(&[Cluster { workload: workload.into(), speed: 100 }], &setup);
        let starts = |schedule: &Schedule| {
            let early = schedule.segments.iter().filter(|segment| segment.start < cut);
            early.map(|it| (it.start, it.job, it.size)).collect::<std::collections::BTreeSet<_>>()
        };
        assert!(starts(&first).len() > 50 && first.segments != second.segments);
        assert_eq!(starts(&first), starts(&second), "{setup:?}");
    }
}

#[test]
fn each_freedom_shortens_the_turnaround_of_a_made_up_workload() {
    let clusters = made_up(1, 6000);
    let ladder = [
        Setup::default().baseline(),
        agent(Planner::Priced, Queue::Shared),
        agent(Planner::Priced, Queue::Dedicated),
        reshaping(Queue::Dedicated),
    ];
    let turnarounds = ladder.map(|setup| figures(&clusters, &setup).mean_turnaround);
    assert!(
        turnarounds.is_sorted_by(|a, b| a > b) && turnarounds[0] > 1.5 * turnarounds[1],
        "{turnarounds:?}"
    );
}

#[test]
fn a_burst_at_one_site_spreads_without_sloshing() {
    let idle = || cluster(16, []);
    let clusters =
        [cluster(16, (0..320).map(|n| (n / 8, 3600, 7200, 1))), idle(), idle(), idle(), idle()];
    let schedule = checked(&clusters, &Setup::default());
    let end = schedule.segments.last().unwrap().end;
    assert!(end < 5 * 3600 && schedule.moves < 2 * 320, "{end} s, {} moves", schedule.moves);
}
