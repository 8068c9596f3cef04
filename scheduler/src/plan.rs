//! The choice of size on one cluster.

use crate::{
    fit::{self, Size},
    load::Load,
    piece::{self, Piece},
};
use decent_model::{JobSpec, Progress, Span};
use serde::{Deserialize, Serialize};

/// What to ask the batch system for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Plan {
    pub size: Size,
    pub piece: Piece,
    pub why: String,
}

/// Plans a job's next attempt, or says why it does not fit. `fruitless` means that its last piece
/// ran out of time before it had added a checkpoint.
pub fn attempt(
    spec: &JobSpec,
    load: &Load,
    done: Progress,
    fruitless: bool,
) -> Result<Plan, String> {
    let sizes = fit::sizes(spec, load)?;
    let size = size(&sizes, load, piece::share_left(done)).ok_or("the job has no shape")?;
    let why = if spec.shapes.len() == 1 {
        "its only shape".to_owned()
    } else {
        let wait = match load.wait(&size) as u64 {
            0 => "no wait".to_owned(),
            seconds => format!("a wait of {}", Span::secs(seconds)),
        };
        format!(
            "the best of {} shapes that fit, with {} of {} nodes free and {} jobs queued: {wait} expected",
            sizes.len(),
            load.free(&size),
            load.working(&size),
            load.queued_jobs,
        )
    };
    Ok(Plan { size, piece: piece::cut(spec, &size, load.limits, done, fruitless), why })
}

/// The size with the least `wait + time × (1 + nodes × price)`, divided by its weight. Nodes cost
/// more as the cluster fills, so a job is wide on an idle cluster and efficient on a busy one.
pub fn size(sizes: &[Size], load: &Load, share_left: f64) -> Option<Size> {
    let cost = |size: &Size| {
        let working = f64::from(load.working(size));
        if working < f64::from(size.nodes) {
            return f64::INFINITY;
        }
        let running = load.releases.len() as f64;
        let price = (8.0 * f64::from(load.queued_jobs) + 0.5 * running) / working;
        let time = size.walltime.as_secs_f64() * share_left;
        (load.wait(size) + time * (1.0 + f64::from(size.nodes) * price)) / f64::from(size.weight)
    };
    sizes.iter().copied().min_by(|a, b| cost(a).total_cmp(&cost(b)).then(a.nodes.cmp(&b.nodes)))
}

/// Whether a queued attempt should be given up for one of another size: it waits for nodes that are
/// down, or it alone waits, while a better size could start now. `load` counts it as queued.
pub fn is_stranded(spec: &JobSpec, load: &Load, queued: &Size) -> bool {
    if spec.shapes.len() == 1 || load.free(queued) >= queued.nodes {
        return false;
    }
    let sizes = fit::sizes(spec, load).unwrap_or_default();
    if load.working(queued) < queued.nodes {
        return sizes.iter().any(|size| load.working(size) >= size.nodes);
    }
    let without_it = || Load { queued_jobs: 0, queued_work: 0, ..load.clone() };
    load.queued_jobs == 1
        && size(&sizes, &without_it(), 1.0).is_some_and(|best| load.free(&best) >= best.nodes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::*;
    use serde_json::json;

    fn moldable(weight_of_small: u32) -> JobSpec {
        let small = json!({"nodes": 2, "walltime": "10h", "weight": weight_of_small});
        job(json!({"shapes": [small, {"nodes": 4, "walltime": "6h"}]}))
    }

    fn nodes(spec: &JobSpec, load: &Load) -> u32 {
        attempt(spec, load, Progress::default(), false).unwrap().size.nodes
    }

    #[test]
    fn an_idle_cluster_runs_the_fastest_shape() {
        assert_eq!(nodes(&moldable(1), &cluster(4, 0)), 4);
    }

    #[test]
    fn a_job_waits_for_a_wide_shape_only_if_it_would_finish_sooner() {
        let freed_in = |seconds| Load { releases: vec![(seconds, 2)], ..cluster(2, 2) };
        assert_eq!(nodes(&moldable(1), &freed_in(600)), 4);
        assert_eq!(nodes(&moldable(1), &freed_in(36_000)), 2);
    }

    #[test]
    fn a_long_queue_favours_the_efficient_shape() {
        let load = Load { queued_jobs: 20, releases: vec![(60, 4)], ..cluster(0, 4) };
        assert_eq!(nodes(&moldable(1), &load), 2);
    }

    #[test]
    fn a_weight_can_outweigh_speed() {
        assert_eq!(nodes(&moldable(2), &cluster(4, 0)), 2);
    }

    #[test]
    fn a_size_chosen_on_stale_figures_is_given_up_only_for_one_that_starts_now() {
        let wide = fit::sizes(&moldable(1), &cluster(4, 0)).unwrap()[1];
        let stranded = |queued_jobs, freed_in| {
            is_stranded(
                &moldable(1),
                &Load { queued_jobs, releases: vec![(freed_in, 2)], ..cluster(2, 2) },
                &wide,
            )
        };
        assert_eq!(
            [stranded(1, 36_000), stranded(1, 600), stranded(2, 36_000)],
            [true, false, false]
        );
    }

    #[test]
    fn a_shape_that_needs_a_dead_node_is_given_up() {
        let wide = fit::sizes(&moldable(1), &cluster(4, 0)).unwrap()[1];
        let mut load = cluster(3, 1);
        assert!(!is_stranded(&moldable(1), &load, &wide));
        load.nodes[1].up = false;
        assert!(is_stranded(&moldable(1), &load, &wide));
        assert_eq!(nodes(&moldable(1), &load), 2);
    }
}
