//! `decent simulate`: replaying a workload under the production policies, beside plain EASY backfilling.

mod log;
mod options;
mod plots;
mod report;
mod sacct;
mod summary;
mod swf;

pub use options::Options;

use anyhow::{Context, Result, anyhow, ensure};
use decent_scheduler::sim::{
    self, Cluster, Schedule, Setup,
    check::check,
    figures::{Fate, fates},
};
use std::{
    cell::Cell,
    fs::File,
    io::{BufWriter, IsTerminal, Write},
    path::Path,
};

/// One policy's run over the clusters.
pub struct Trial {
    schedule: Schedule,
    fates: Vec<Fate>,
}

pub fn run(options: &Options) -> Result<()> {
    let setup = options.setup()?;
    let (names, clusters): (Vec<String>, Vec<Cluster>) = options.clusters()?.into_iter().unzip();
    let mut jobs = clusters.iter().flat_map(|cluster| &cluster.workload.jobs);
    ensure!(
        jobs.any(|job| setup.is_ours(job)),
        "none of the jobs in those days would go through DecentSched"
    );
    // A path that cannot be written should not cost a long run.
    let (report, schedule) =
        (create(options.report.as_deref())?, create(options.schedule.as_deref())?);

    let total: usize = clusters.iter().map(|cluster| cluster.workload.jobs.len()).sum();
    let (ours, baseline) = std::thread::scope(|scope| {
        let baseline = scope.spawn(|| trial(&clusters, &setup.baseline(), |_| {}));
        (trial(&clusters, &setup, progress(total as u64)), baseline.join())
    });
    let (ours, baseline) = (ours?, baseline.map_err(|_| anyhow!("the baseline has failed"))??);
    let mut summary =
        summary::Summary::new(options.policy(), &setup, clusters.len(), &ours, &baseline);
    summary.failures = options.hazard().map(|hazard| {
        let logged =
            |it: &sim::Segment| (*it, clusters[it.home as usize].workload.jobs[it.job as usize]);
        let runs = ours.schedule.segments.iter().map(logged).filter(|(_, job)| setup.is_ours(job));
        sim::failures::waste(&runs.collect::<Vec<_>>(), hazard)
    });
    if let Some((path, file)) = schedule {
        write_schedule(file, &clusters, &ours.schedule).with_context(|| cannot_write(path))?;
    }
    if let Some((path, mut file)) = report {
        let page = report::page(&summary, &names, &clusters, [&ours, &baseline])?;
        file.write_all(page.as_bytes()).with_context(|| cannot_write(path))?;
    }
    let text = if options.json {
        serde_json::to_string_pretty(&summary)? + "\n"
    } else {
        summary.to_string()
    };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn create(path: Option<&Path>) -> Result<Option<(&Path, File)>> {
    path.map(|path| Ok((path, File::create(path).with_context(|| cannot_write(path))?))).transpose()
}

fn trial(clusters: &[Cluster], setup: &Setup, progress: impl Fn(u64)) -> Result<Trial> {
    let schedule = sim::run(clusters, setup, progress);
    check(clusters, setup, &schedule.segments)
        .map_err(|fault| anyhow!("the simulated schedule is not valid, which is a bug: {fault}"))?;
    Ok(Trial { fates: fates(clusters, &schedule), schedule })
}

/// On a terminal, one line that counts up. In a file, a line for each quarter.
fn progress(total: u64) -> impl Fn(u64) {
    let (done, live) = (Cell::new(0), std::io::stderr().is_terminal());
    move |more| {
        let before = done.replace(done.get() + more);
        let step = |done: u64| done * if live { 100 } else { 4 } / total.max(1);
        if step(done.get()) > step(before) {
            let end = if live && done.get() < total { '\r' } else { '\n' };
            eprint!(
                "Simulated {} of {total} jobs ({}%){end}",
                done.get(),
                done.get() * 100 / total
            );
        }
    }
}

fn write_schedule(file: File, clusters: &[Cluster], schedule: &Schedule) -> std::io::Result<()> {
    let (mut out, mut segments) = (BufWriter::new(file), schedule.segments.clone());
    segments.sort_unstable_by_key(|segment| (segment.home, segment.job, segment.start));
    writeln!(out, "home,job,site,submit,start,end,size")?;
    for sim::Segment { home, job, site, size, start, end } in segments {
        let job = clusters[home as usize].workload.jobs[job as usize];
        writeln!(out, "{home},{},{site},{},{start},{end},{size}", job.number, job.submit)?;
    }
    out.flush()
}
