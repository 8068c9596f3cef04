use super::*;
use crate::{examples::*, nodes::NodeGroup, piece::Past, plan::Choices};
use serde_json::json;

/// Of a job with shapes of 2 and 4 nodes. Each cluster comes with its delivery time.
fn appraise(rule: Rule, clusters: &[(Load, f64)], holder: Option<usize>) -> Vec<Appraisal> {
    let spec = job(
        json!({"shapes": [{"nodes": 2, "walltime": "10h"}, {"nodes": 4, "walltime": "6h"}], "resources": {"tasksPerNode": 8}}),
    );
    let choices: Vec<_> = clusters
        .iter()
        .map(|(load, _)| Choices::of(&spec, load, Past::default()).unwrap())
        .collect();
    let candidates = clusters.iter().enumerate().map(|(at, (load, delivery))| Candidate {
        load,
        demands: &choices[at].demands,
        delivery: *delivery,
        remote: at > 0,
        holds_it: holder == Some(at),
    });
    rule.appraise(&candidates.collect::<Vec<_>>(), 1.0)
}

fn choose(rule: Rule, clusters: &[(Load, f64)]) -> usize {
    ranking(&appraise(rule, clusters, None)).next().unwrap()
}

fn moves(rule: Rule, here: Load, there: Load) -> bool {
    let appraisals = appraise(rule, &[(here, 0.0), (there, 0.0)], Some(0));
    rule.better(&appraisals, 0, 0).is_some()
}

fn queued(idle: u32, busy: u32, queued_jobs: u32) -> Load {
    Load { queued_jobs, ..cluster(idle, busy) }
}

#[test]
fn the_published_costs_follow_the_published_formula() {
    let clusters = [(queued(0, 4, 2), 0.0), (queued(4, 4, 1), 5.0), (queued(2, 2, 0), 10.0)];
    let costs: Vec<f64> =
        appraise(Rule::DecentSched, &clusters, None).iter().map(|it| it.cost).collect();
    assert_eq!(costs, [0.0 + 4.0 + 1.0, 0.5 + 1.0 + 0.25, 1.0]);
}

#[test]
fn a_published_tie_goes_to_the_cluster_that_finishes_soonest() {
    let clusters = [(cluster(2, 2), 0.0), (cluster(4, 0), 0.0), (cluster(4, 0), 0.0)];
    assert_eq!(choose(Rule::DecentSched, &clusters), 1);
}

#[test]
fn a_cluster_whose_nodes_are_down_loses_to_a_busy_one() {
    let broken =
        cluster_of([NodeGroup::idle(1, NODE), NodeGroup { up: false, ..NodeGroup::idle(3, NODE) }]);
    for rule in [Rule::Soonest, Rule::DecentSched] {
        assert_eq!(choose(rule, &[(broken.clone(), 0.0), (queued(0, 4, 9), 9.0)]), 1);
    }
}

#[test]
fn a_queued_job_moves_only_for_a_clear_gain() {
    assert!(!moves(Rule::DecentSched, queued(0, 4, 10), queued(0, 4, 9)));
    assert!(moves(Rule::DecentSched, queued(0, 4, 10), queued(0, 4, 7)));
    assert!(!moves(Rule::Soonest, queued(0, 64, 10), queued(0, 64, 7)));
    assert!(moves(Rule::Soonest, queued(0, 64, 100), queued(0, 64, 7)));
    assert!(moves(Rule::Soonest, queued(0, 4, 10), cluster(4, 0)));
}

#[test]
fn moves_are_bounded_except_from_a_cluster_that_cannot_run_the_job() {
    let better = |here, there, moves| {
        Rule::Soonest.better(
            &appraise(Rule::Soonest, &[(here, 0.0), (there, 0.0)], Some(0)),
            0,
            moves,
        )
    };
    assert_eq!(
        [31, 32].map(|moves| better(queued(4, 0, 1), cluster(4, 0), moves)),
        [Some(1), None]
    );
    let down = cluster_of([NodeGroup { up: false, ..NodeGroup::idle(4, NODE) }]);
    assert_eq!(better(down, queued(0, 4, 50), 1000), Some(1));
}

#[test]
fn the_default_weighs_delivery_against_speed_in_seconds() {
    let fast = Load { speed: Some(200), ..cluster(4, 0) };
    let chosen =
        |delivery| choose(Rule::Soonest, &[(cluster(4, 0), 0.0), (fast.clone(), delivery)]);
    assert_eq!([0.001, 600.0, 4.0 * HOUR as f64].map(chosen), [1, 1, 0]);
    let slow = Load { speed: Some(50), ..cluster(4, 0) };
    assert_eq!(choose(Rule::Soonest, &[(slow, 0.0), (cluster(4, 0), 600.0)]), 1);
}

#[test]
fn a_burst_spreads_before_any_new_figures_arrive() {
    let mut clusters = [(cluster(16, 0), 0.0), (cluster(16, 0), 1.0), (cluster(16, 0), 1.0)];
    for _ in 0..60 {
        let appraisals = appraise(Rule::Soonest, &clusters, None);
        let best = ranking(&appraisals).next().unwrap();
        let (nodes, time) = ([2, 4][appraisals[best].best], appraisals[best].forecast().run);
        clusters[best].0.add(&Demand { nodes, each: NODE, time, limit: time as u64, weight: 1.0 });
    }
    let jobs = clusters.map(|(load, _)| load.running_jobs + load.queued_jobs);
    assert!(jobs.iter().all(|jobs| (18..=22).contains(jobs)), "{jobs:?}");
}
