//! Testing the checkpoint engines in a batch job of their own, and advertising those that pass.

use crate::{
    agent::{Agent, Settings},
    batch::{Backend, Submission},
    layout::Layout,
    submission::{self, SIDECAR_LOG},
    survey::View,
};
use anyhow::{Context, Result, anyhow, bail, ensure};
use decent_link::{blocking, now};
use decent_model::*;
use decent_protocol::{
    hosted::Done,
    spool::{FINDINGS_FILE, Finding, Findings, RunSpec, TRIALS_FILE},
};
use decent_scheduler::{fit::Size, piece::Piece, plan::Plan};
use decent_store::disk::{self, Outlives};
use serde::{Deserialize, Serialize};
use std::{process::Stdio, sync::Arc, time::Duration};
use tokio::time::{Instant, sleep};

const REPORT_FILE: &str = "doctor.json";
const FORMAT: u32 = 1;
const LIMIT: Duration = Duration::from_secs(600);
/// Clusters are upgraded, so the trials are made again after a week, or after a day if one failed.
const GOOD_FOR: [i64; 2] = [7 * 86_400, 86_400];
/// How long the agent waits before it looks for DMTCP again, or tries a job that would not run.
const REST: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
struct Report {
    time: Time,
    /// Of all that the trials depend on.
    conditions: Digest,
    findings: Findings,
}

impl Report {
    fn read(layout: &Layout) -> Option<Self> {
        disk::read_versioned(&layout.file(REPORT_FILE), FORMAT).ok().flatten()
    }

    fn has_failures(&self) -> bool {
        self.findings.trials.values().any(|finding| matches!(finding, Finding::Failed(_)))
    }
}

/// The software that a trial loads, if the profile has it.
fn software(ability: Ability) -> &'static [&'static str] {
    match ability {
        Ability::OpenMpi => &["openmpi"],
        Ability::Mpich => &["mpich"],
        Ability::Mana => &["mana"],
        _ => &[],
    }
}

fn conditions(profile: &Profile) -> Digest {
    let loaded: Vec<_> =
        Ability::ALL.into_iter().flat_map(software).map(|name| profile.software(name)).collect();
    let Profile { partition, launcher, checkpoints, remote_shell, .. } = profile;
    let all =
        (env!("CARGO_PKG_VERSION"), partition, launcher, &checkpoints.setup, remote_shell, loaded);
    Digest::of(&serde_json::to_vec(&all).unwrap_or_default())
}

fn trial(
    backend: &dyn Backend,
    profile: &Profile,
    ability: Ability,
    mut plan: Plan,
) -> Result<RunSpec> {
    let mpi = [
        (Ability::OpenMpi, Mpi::OpenMpi),
        (Ability::Mpich, Mpi::Mpich),
        (Ability::Mana, Mpi::Mana),
    ];
    let policy = CheckpointPolicy {
        engine: if ability == Ability::Files { Engine::Files } else { Engine::Dmtcp },
        mpi: mpi.into_iter().find(|pair| pair.0 == ability).map(|pair| pair.1),
        crash_safe: ability == Ability::Files,
        interval: Some(Span(LIMIT)),
        ..CheckpointPolicy::default()
    };
    if ability <= Ability::Dmtcp {
        plan.size.nodes = 1;
    }
    let software = software(ability).iter().map(|name| (*name).to_owned()).collect();
    let job = JobSpec { checkpoint: Some(policy), software, ..JobSpec::default() };
    let mut spec =
        submission::bare_spec(backend, profile, (&"doctor_doctor_0_1".parse()?, &job), &plan);
    // The trials share their allocation.
    spec.env.push(("SLURM_OVERLAP".into(), "1".into()));
    spec.heartbeat = Duration::from_millis(200);
    Ok(spec)
}

async fn examine(
    layout: &Layout,
    backend: &dyn Backend,
    settings: &Settings,
    profile: &Profile,
) -> Result<Report> {
    let partition = backend.survey(profile).await?.partition.map_err(|why| anyhow!(why))?;
    let limits = partition.limits.and(profile.limits);
    let nodes = (partition.nodes.len() as u32).min(limits.max_nodes.unwrap_or(2)).clamp(1, 2);
    let limit = limits.max_walltime.map_or(LIMIT, |longest| longest.0.min(LIMIT));
    let size =
        Size { nodes, tasks: 2, cpus_per_task: 1, memory: 0, gpus: 0, walltime: limit, weight: 1 };
    let piece = Piece { run: LIMIT, limit: 2 * LIMIT, margin: Duration::ZERO, last: true };
    let plan = Plan { size, piece, why: String::new(), can_shrink: false };
    let abilities =
        Ability::ALL.into_iter().filter(|ability| nodes > 1 || *ability != Ability::AcrossNodes);
    let trials =
        abilities.map(|ability| Ok((ability, trial(backend, profile, ability, plan.clone())?)));
    let trials: Vec<(Ability, RunSpec)> = trials.collect::<Result<_>>()?;

    let name =
        format!("doctor-{:.8}", Digest::of(decent_link::identity::random_secret()?.as_bytes()));
    let dir = layout.file("doctor").join(&name);
    let own = dir.clone();
    blocking(move || {
        disk::private_dir(&own)
            .and_then(|()| disk::write_json(&own.join(TRIALS_FILE), &trials, Outlives::PowerCut))
    })
    .await?;
    let (names, offers) = (
        (name.clone(), dir.clone(), settings.sidecar.clone()),
        partition.offers(backend.system(), profile),
    );
    let plan = Plan { piece: Piece { limit, ..piece }, ..plan };
    let submission = Submission {
        verb: "doctor",
        even: true,
        ..Submission::of(names, &JobSpec::default(), &plan, &offers)
    };
    if let Done::Failed(why) | Done::Refused(why) = backend.submit(submission, profile).await? {
        bail!("the trials' job was not accepted: {why}");
    }
    let mut gone = None;
    let findings = loop {
        sleep(settings.poll).await;
        let path = dir.join(FINDINGS_FILE);
        if let Some(findings) = blocking(move || disk::read_json(&path)).await? {
            break findings;
        }
        if let Ok(survey) = backend.survey(profile).await {
            gone = gone.or_else(|| {
                survey.jobs.get(&name).is_none_or(|job| !job.1.is_live()).then(Instant::now)
            });
        }
        let log = dir.join(SIDECAR_LOG);
        ensure!(
            gone.is_none_or(|gone| gone.elapsed() <= settings.spool_delay),
            "the trials' job ended early; see {}",
            log.display()
        );
    };
    let (report, path) = (
        Report { time: now().wall, conditions: conditions(profile), findings },
        layout.file(REPORT_FILE),
    );
    blocking(move || {
        disk::write_versioned(&path, FORMAT, &report, Outlives::PowerCut)?;
        // A failed trial's logs are kept for whoever looks into it.
        if !report.has_failures() {
            let _ = disk::remove_tree(&dir);
        }
        Ok(report)
    })
    .await
}

/// `decent-agent doctor`.
pub async fn report(layout: &Layout, backend: &dyn Backend, settings: &Settings) -> Result<()> {
    let profile = View::load(layout)?
        .known_profile()
        .context("the agent has no profile yet; run `decent-agent run` first")?;
    eprintln!("Submitting a short job, and waiting for it.");
    let report = examine(layout, backend, settings, &profile).await?;
    for (ability, finding) in &report.findings.trials {
        match finding {
            Finding::Passed => println!("{ability:<18}passed"),
            Finding::Absent(why) => println!("{ability:<18}not tested: {why}"),
            Finding::Failed(why) => println!("{ability:<18}FAILED: {why}"),
        }
    }
    ensure!(
        !report.has_failures(),
        "a trial failed; its logs are below {}",
        layout.file("doctor").display()
    );
    Ok(())
}

/// Returns whether the trials are due.
pub async fn advertise(agent: &Agent) -> bool {
    let layout = agent.layout.clone();
    let Some(report) = blocking(move || Report::read(&layout)).await else { return true };
    let passed = report.findings.trials.iter().filter(|(_, finding)| **finding == Finding::Passed);
    let passed = passed.map(|(ability, _)| *ability).collect();
    if agent.view.set_abilities(Abilities { passed, platform: report.findings.platform.clone() }) {
        agent.desk.want_round();
    }
    report.conditions != conditions(&agent.view.profile())
        || now().wall.0 > report.time.0 + GOOD_FOR[usize::from(report.has_failures())]
}

/// The login node may lack what the compute nodes have, so lines that load it are taken on trust.
async fn may_have_dmtcp(profile: &Profile) -> bool {
    let mut look = tokio::process::Command::new("sh");
    let look = look.args(["-c", "command -v dmtcp_launch"]).stdin(Stdio::null());
    profile.checkpoints.setup.is_some()
        || profile.software("mana").is_some()
        || look.output().await.is_ok_and(|found| found.status.success())
}

pub async fn keep_examined(agent: Arc<Agent>) {
    let mut tried = None;
    loop {
        // Someone may have run the doctor by hand.
        if advertise(&agent).await
            && let Some(profile) = agent.view.known_profile()
            && tried.is_none_or(|(then, when): (Digest, Instant)| {
                then != conditions(&profile) || when.elapsed() > REST
            })
        {
            tried = Some((conditions(&profile), Instant::now()));
            if may_have_dmtcp(&profile).await {
                match examine(&agent.layout, &*agent.backend, &agent.settings, &profile).await {
                    Ok(report) => {
                        tracing::info!(trials = ?report.findings.trials, "tested the checkpoint engines")
                    }
                    Err(error) => tracing::warn!(
                        error = format!("{error:#}"),
                        "cannot test the checkpoint engines"
                    ),
                }
                continue;
            }
        }
        sleep(agent.settings.poll).await;
    }
}
