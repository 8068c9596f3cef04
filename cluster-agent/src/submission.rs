//! One run's dealings with the batch system, and the instructions that its sidecar will find.

use crate::{
    agent::Agent,
    batch::{Backend, Submission},
    staging,
};
use anyhow::{Context, Result};
use decent_link::blocking;
use decent_model::{Digest, JobSpec, PlacementId, Profile, Software, name_stem};
use decent_protocol::{
    hosted::{Done, Entry, Run, Stage},
    lease::heartbeat,
    spool::{ANSWER_FILE, Answer, FORMAT, RunSpec, STATE_FILE, SidecarState, spec_file},
};
use decent_scheduler::plan::Plan;
use decent_store::{
    disk::{self, Outlives},
    if_present,
};
use std::path::Path;

/// What the batch system and the sidecar print, as opposed to the job.
pub const SIDECAR_LOG: &str = "sidecar.log";

/// The batch system's name for a run. It is never used twice, so it identifies the run even where
/// the batch system has reused an id, or never told us the id.
pub fn name(entry: &Entry, run: u32) -> String {
    format!(
        "{}-{:.16}",
        name_stem(&entry.offer.name, 24),
        Digest::of(entry.offer.id.attempt(run).as_bytes())
    )
}

fn current(entry: &Entry) -> Result<&Run> {
    entry.run.as_ref().context("the placement has no run")
}

/// The instructions for a first run with no files, as far as the cluster decides them.
pub fn bare_spec(
    backend: &dyn Backend,
    profile: &Profile,
    (id, job): (&PlacementId, &JobSpec),
    plan: &Plan,
) -> RunSpec {
    let (size, hints) = (&plan.size, backend.hints(&plan.size));
    let software: Vec<_> = job.software.iter().filter_map(|name| profile.software(name)).collect();
    let launcher = software
        .iter()
        .find_map(|software| software.launcher.as_deref())
        .or(profile.launcher.as_deref());
    let launcher = launcher
        .unwrap_or(hints.launcher)
        .replace("{tasks}", &size.tasks.to_string())
        .replace("{nodes}", &size.nodes.to_string());
    let roots = job.data_roots.iter().filter_map(|name| profile.data_root(name));
    let variable =
        |name: &str| format!("DECENT_DATA_{}", name.to_uppercase().replace(['-', '.'], "_"));
    let apptainer = profile.apptainer.as_ref().filter(|_| job.container.is_some());
    let container = apptainer.into_iter().flat_map(|it| {
        let usual =
            ["apptainer", "exec"].map(String::from).into_iter().filter(|_| it.command.is_empty());
        let binds = roots.clone().flat_map(|root| ["--bind".into(), root.path.clone()]);
        usual.chain(it.command.clone()).chain((size.gpus > 0).then(|| "--nv".into())).chain(binds)
    });
    let load = |software: &&Software| {
        let modules = shlex::try_join(software.modules.iter().map(String::as_str)).ok();
        let modules =
            modules.filter(|it| !it.is_empty()).map(|it| format!("module load {it} || exit"));
        modules.into_iter().chain(software.setup.clone())
    };
    let setup = software.iter().flat_map(load).chain(apptainer.and_then(|it| it.setup.clone()));
    let env = [
        ("DECENT_MPIRUN", launcher),
        ("DECENT_NODES", size.nodes.to_string()),
        ("DECENT_TASKS", size.tasks.to_string()),
    ];
    RunSpec {
        format: FORMAT,
        id: id.clone(),
        run: 1,
        job: job.clone(),
        plan: plan.clone(),
        work_dir: Default::default(),
        resumes: None,
        source: Default::default(),
        inputs: None,
        earlier_work: None,
        checkpointing: profile.checkpoints.clone(),
        record: Default::default(),
        generations: 0,
        env: env
            .into_iter()
            .chain(hints.env)
            .map(|(name, value)| (name.to_owned(), value))
            .chain(roots.clone().map(|root| (variable(&root.name), root.path.clone())))
            .collect(),
        setup: setup.collect::<Vec<_>>().join("\n"),
        on_each_node: hints.on_each_node,
        shell: Some(profile.remote_shell.clone()).filter(|shell| !shell.is_empty()),
        system: Some(backend.system()),
        array: None,
        container: container.collect(),
        still_allocated: hints.still_allocated.map(str::to_owned),
        heartbeat: heartbeat(None),
        bell: Default::default(),
    }
}

fn run_spec(agent: &Agent, entry: &Entry, (home, number): (&Path, u32), plan: &Plan) -> RunSpec {
    let (offer, layout, id) = (&entry.offer, &agent.layout, &entry.offer.id);
    let mut bare = bare_spec(&*agent.backend, &agent.view.profile(), (id, &offer.spec), plan);
    let env = [
        ("DECENT_JOB_ID", id.uid.to_string()),
        ("DECENT_JOB_NAME", offer.name.clone()),
        ("DECENT_ATTEMPT", format!("{}.{number}", id.number)),
        ("DECENT_SUBSYSTEM", offer.placement.subsystem.to_string()),
    ];
    let member = offer
        .array
        .iter()
        .flat_map(|array| [("DECENT_ARRAY_INDEX", id.member), ("DECENT_ARRAY_SIZE", array.count)]);
    let env = env.into_iter().chain(member.map(|(name, number)| (name, number.to_string())));
    bare.env.extend(env.map(|(name, value)| (name.to_owned(), value)).chain(offer.env.0.clone()));
    // DMTCP knows a directory by its real path.
    let work_dir = |run| staging::work_dir(home, offer, run);
    RunSpec {
        run: number,
        work_dir: work_dir(number),
        array: offer.array,
        resumes: entry.checkpoint.clone(),
        source: entry
            .checkpoint
            .as_ref()
            .map(|it| staging::holder(layout, id, it))
            .unwrap_or_default(),
        inputs: offer.inputs.map(|inputs| (layout.staged(id), inputs)),
        earlier_work: entry.last_work().map(|(run, is_quiet)| (work_dir(run), is_quiet)),
        record: agent.experience.record(),
        generations: entry.generations,
        heartbeat: heartbeat(offer.lease()),
        bell: layout.bells().join(id.attempt(number)),
        ..bare
    }
}

/// Writes what the sidecar will need if the run starts with this plan.
async fn prepare(agent: &Agent, entry: &Entry, plan: &Plan, revision: u32) -> Result<Submission> {
    let run = current(entry)?.attempt.run;
    let home = staging::home(agent, &entry.offer.id).await?;
    let (spec, dir) = (run_spec(agent, entry, (&home, run), plan), home.join(run.to_string()));
    let (survey, profile) = (
        agent.view.latest().context("the batch system has not been surveyed")?.0,
        agent.view.profile(),
    );
    let partition = survey.partition.as_ref().map_err(|why| anyhow::anyhow!("{why}"))?;
    let names = (name(entry, run), dir.clone(), agent.settings.sidecar.clone());
    let submission = Submission::of(
        names,
        &entry.offer.spec,
        plan,
        &partition.offers(agent.backend.system(), &profile),
    );
    blocking(move || {
        disk::private_dir(&dir)?;
        disk::write_json(&dir.join(spec_file(revision)), &spec, Outlives::PowerCutLater)
    })
    .await?;
    Ok(submission)
}

pub async fn submit(agent: &Agent, entry: &Entry) -> Result<Done> {
    let submission = prepare(agent, entry, &current(entry)?.plan, 0).await?;
    agent.backend.submit(submission, &agent.view.profile()).await
}

pub async fn resize(agent: &Agent, entry: &Entry) -> Result<Done> {
    let run = current(entry)?;
    let plan = run.resize.as_ref().context("the run has no new plan")?;
    agent.backend.resize(&run.plan, prepare(agent, entry, plan, run.revision + 1).await?).await
}

pub async fn tell_to_stop(agent: &Agent, id: &PlacementId, run: u32) -> Result<()> {
    let path = agent.layout.run(id, run).join(ANSWER_FILE);
    blocking(move || if_present(disk::write_json(&path, &Answer::stop(), Outlives::PowerCut)))
        .await?;
    Ok(())
}

pub async fn hold(agent: &Agent, entry: &Entry) -> Result<Done> {
    let held = agent.backend.hold(&name(entry, current(entry)?.attempt.run)).await?;
    Ok(if held { Done::Held } else { Done::Ok })
}

pub async fn dismiss(agent: &Agent, entry: &Entry, cancel: bool) -> Result<Done> {
    let run = current(entry)?.attempt.run;
    let told = tell_to_stop(agent, &entry.offer.id, run).await;
    // A batch system wakes a paused job as it ends it, so a sidecar that can do it gets the chance.
    if cancel && !(current(entry)?.stage == Stage::Launched && ends_itself(agent, entry, run).await)
    {
        agent.backend.cancel(&name(entry, run)).await?;
    }
    told.map(|()| Done::Ok)
}

async fn ends_itself(agent: &Agent, entry: &Entry, run: u32) -> bool {
    let heartbeat = heartbeat(entry.offer.lease());
    for _ in 0..30 {
        let path = agent.layout.run(&entry.offer.id, run).join(STATE_FILE);
        if blocking(move || disk::read_json::<SidecarState>(&path))
            .await
            .is_ok_and(|state| state.is_some_and(|state| state.end.is_some()))
        {
            return true;
        }
        tokio::time::sleep(heartbeat / 10).await;
    }
    false
}

/// What a run printed before its job could start, as an aside to a message.
pub async fn last_words(agent: &Agent, id: &PlacementId, run: u32) -> String {
    let path = agent.layout.run(id, run).join(SIDECAR_LOG);
    let bytes = blocking(move || disk::read_range(&path, 0, 400)).await.unwrap_or_default();
    match String::from_utf8_lossy(&bytes).trim() {
        "" => String::new(),
        words => format!(" ({words})"),
    }
}
