//! An audit of a finished schedule. It knows the rules and the workloads, and nothing of the run.

use super::{Cluster, Segment, Setup, graph::transfer, workload::at_speed};

/// The first rule that the schedule breaks, in words.
pub fn check(clusters: &[Cluster], setup: &Setup, segments: &[Segment]) -> Result<(), String> {
    capacity(clusters, segments)?;
    let mut by_job = segments.to_vec();
    by_job.sort_unstable_by_key(|segment| (segment.home, segment.job, segment.start));
    let mut runs = by_job.chunk_by(|a, b| (a.home, a.job) == (b.home, b.job));
    for (home, cluster) in clusters.iter().enumerate() {
        let neighbours = setup.graph.neighbours(home, clusters.len());
        for (index, job) in cluster.workload.jobs.iter().enumerate() {
            let own =
                |run: &&[Segment]| (run[0].home as usize, run[0].job as usize) == (home, index);
            let run = runs.next().filter(own).ok_or("never ran");
            run.and_then(|run| life(clusters, setup, &neighbours, run))
                .map_err(|fault| format!("job {} of cluster {home} {fault}", job.number))?;
        }
    }
    runs.next().map_or(Ok(()), |_| Err("a job ran that no workload has".into()))
}

fn capacity(clusters: &[Cluster], segments: &[Segment]) -> Result<(), String> {
    let steps = |it: &Segment| [(it.start, it.size.into()), (it.end, -i64::from(it.size))];
    let mut by_site = vec![Vec::<(u64, i64)>::new(); clusters.len()];
    for segment in segments {
        by_site
            .get_mut(segment.site as usize)
            .ok_or("a job ran on no cluster")?
            .extend(steps(segment));
    }
    for (site, mut steps) in by_site.into_iter().enumerate() {
        steps.sort_unstable();
        let (mut used, nodes) = (0, clusters[site].workload.nodes);
        for (time, change) in steps {
            used += change;
            if used > nodes.into() {
                return Err(format!("cluster {site} uses {used} of its {nodes} nodes at {time} s"));
            }
        }
    }
    Ok(())
}

/// One job's segments, in order.
fn life(
    clusters: &[Cluster],
    setup: &Setup,
    neighbours: &[usize],
    run: &[Segment],
) -> Result<(), &'static str> {
    let require = |holds: bool, fault| holds.then_some(()).ok_or(fault);
    let (home, workload) = (run[0].home as usize, &clusters[run[0].home as usize].workload);
    let job = workload.jobs[run[0].job as usize];
    let ours = setup.is_ours(&job);
    let (mut ready, mut place, mut done) = (job.submit, home, 0.0);
    for (index, &Segment { site, size, start, end, .. }) in run.iter().enumerate() {
        let site = site as usize;
        require(site == home || ours && neighbours.contains(&site), "ran out of its reach")?;
        // A job that moved twice may have come by two links that are faster than the direct one.
        let quickest = if site == place { 0 } else { transfer(job.number, 0, 7) };
        require(start >= ready + quickest, "started before it was there")?;
        let molded = ours && setup.moldable && job.sizes(workload.nodes).any(|it| it == size);
        require(size == job.size || molded, "ran at a size that it does not have")?;
        let mut ran = end.checked_sub(start).ok_or("ended before it started")?;
        if index + 1 < run.len() {
            let (cost, shortest) = setup
                .stopping_of(&job)
                .map(|it| (it.cost, it.shortest_run))
                .ok_or("was stopped")?;
            require(ran >= shortest + cost, "was stopped too soon")?;
            ran -= cost;
        }
        done += ran as f64 / at_speed(job.scaled(job.run, size), clusters[site].speed) as f64;
        (ready, place) = (end, site);
    }
    require(done >= 1.0 - 1e-9, "skipped some of its work")
}
