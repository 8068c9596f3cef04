//! The trials of `decent-agent doctor`, inside their allocation. Each is a small job under the real
//! sidecar, with this in the agent's place. It is stopped at a checkpoint and resumed, then stopped
//! again and resumed on one node, and must carry on each time from where it was.

use crate::{
    dmtcp::{platform::platform, tools::Tools},
    launch,
};
use anyhow::{Context, Result, bail, ensure};
use decent_model::{Ability, Ending, Generation};
use decent_protocol::{lease::Grant, spool::*};
use decent_store::disk::{self, Outlives};
use std::{
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

const PATIENCE: Duration = Duration::from_secs(150);
const RING: &str = include_str!("doctor.c");
/// Each takes the path of the file that ends it.
const FILES: &str = r#"[[ -e began ]] || { touch began; echo began; }; until [[ -e $1 ]]; do echo step; sleep 0.2; done"#;
const LOOP: &str = r#"[[ $SLURM_PROCID == [1-9]* ]] || echo began; until [[ -e $1 ]]; do [[ $SLURM_PROCID == 0 ]] || echo step; sleep 0.2; done"#;

pub fn run(dir: &Path) -> Result<()> {
    let trials: Vec<(Ability, RunSpec)> =
        disk::read_json(&dir.join(TRIALS_FILE))?.context("there are no trials to make")?;
    let tools = trials
        .iter()
        .filter(|(_, spec)| spec.job.saves_memory())
        .find_map(|(_, spec)| Tools::find(spec).ok());
    let platform = tools.map(|tools| platform(&tools.version)).transpose()?;
    let trials = std::thread::scope(|scope| {
        let start = |(ability, spec): (Ability, RunSpec)| {
            let dir = dir.join(format!("{ability:?}"));
            (
                ability,
                scope.spawn(move || {
                    trial(&dir, ability, spec)
                        .unwrap_or_else(|error| Finding::Failed(format!("{error:#}")))
                }),
            )
        };
        let threads: Vec<_> = trials.into_iter().map(start).collect();
        threads
            .into_iter()
            .filter_map(|(ability, thread)| Some((ability, thread.join().ok()?)))
            .collect()
    });
    Ok(disk::write_json(
        &dir.join(FINDINGS_FILE),
        &Findings { trials, platform },
        Outlives::PowerCut,
    )?)
}

/// Builds the ring with the first compiler that belongs to this MPI.
fn compile(dir: &Path, ability: Ability, spec: &RunSpec) -> Result<Option<String>> {
    let (compilers, sign): (&[&str], _) = match ability {
        Ability::OpenMpi => (&["mpicc", "mpicc.openmpi"], "OPEN_MPI"),
        Ability::Mpich => (&["mpicc", "mpicc.mpich"], "MPICH_VERSION"),
        // Its own MPI comes with it.
        _ => (&["mpicc", "cc"], "MPI_VERSION"),
    };
    let source = format!("#include <mpi.h>\n#ifndef {sign}\n#error\n#endif\n{RING}");
    disk::write(&dir.join("ring.c"), source.as_bytes(), Outlives::Process)?;
    let builds = |compiler: &&&str| {
        let mut build = launch::shell(spec, r#""$1" -o ring ring.c"#);
        build
            .arg(compiler)
            .current_dir(dir)
            .stdin(Stdio::null())
            .output()
            .is_ok_and(|built| built.status.success())
    };
    Ok(compilers.iter().find(builds).map(|_| dir.join("ring").to_string_lossy().into_owned()))
}

fn trial(dir: &Path, ability: Ability, mut spec: RunSpec) -> Result<Finding> {
    disk::private_dir(dir)?;
    if spec.job.saves_memory()
        && let Err(why) = Tools::find(&spec)
    {
        return Ok(Finding::Absent(format!("{why:#}")));
    }
    let words = |words: &[&str]| words.iter().map(|word| (*word).to_owned()).collect::<Vec<_>>();
    spec.job.command = match ability {
        Ability::Files => words(&["bash", "-c", FILES, "trial"]),
        Ability::Dmtcp => words(&["env", "-u", "SLURM_PROCID", "bash", "-c", LOOP, "trial"]),
        Ability::AcrossNodes => {
            words(&["decent-mpirun", "--mpi=none", "bash", "-c", LOOP, "trial"])
        }
        _ => match compile(dir, ability, &spec)? {
            Some(ring) if ability == Ability::Mana => vec![ring],
            Some(ring) => words(&["decent-mpirun", &ring]),
            None => return Ok(Finding::Absent("no mpicc of this MPI is on PATH".into())),
        },
    };
    let go = dir.join("go");
    spec.job.command.push(go.to_string_lossy().into_owned());
    for run in 1..=3 {
        let own = dir.join(run.to_string());
        (spec.run, spec.work_dir, spec.bell) = (run, own.join("work"), own.join("bell"));
        // MANA's launcher decides where its ranks go.
        if run == 3 && ability != Ability::Mana {
            (spec.plan.size.nodes, spec.on_each_node) = (1, Vec::new());
        }
        let (end, saved) = attempt(&own, &spec, (run == 3).then_some(&go))?;
        let log = std::fs::read_to_string(own.join(LOG_FILE)).unwrap_or_default();
        let words: Vec<&str> =
            log.lines().filter(|line| !["step", "began", ""].contains(line)).take(6).collect();
        let expected = if run == 3 { Ending::Succeeded } else { Ending::Vacated };
        ensure!(end.ending == expected, "in run {run}, {} {}", end.message, words.join("; "));
        ensure!(log.contains("began") == (run == 1), "run {run} began again from the start");
        spec.generations = saved.as_ref().map_or(0, |generation| generation.number);
        (spec.resumes, spec.source) = (saved, own.join(STORE_DIR));
    }
    Ok(Finding::Passed)
}

/// Lets a run take a few steps, and then ends it: by making the file `go`, or else at a checkpoint.
fn attempt(
    dir: &Path,
    spec: &RunSpec,
    go: Option<&std::path::PathBuf>,
) -> Result<(RunEnd, Option<Generation>)> {
    disk::private_dir(dir)?;
    disk::write_json(&dir.join(spec_file(0)), spec, Outlives::Process)?;
    let mut sidecar =
        Command::new(std::env::current_exe()?).arg("run").arg(dir).stdin(Stdio::null()).spawn()?;
    let (began, mut answered) = (Instant::now(), Answer::default());
    loop {
        let exited = sidecar.try_wait()?.is_some();
        let state: SidecarState = disk::read_json(&dir.join(STATE_FILE))?.unwrap_or_default();
        let steps =
            std::fs::read_to_string(dir.join(LOG_FILE)).unwrap_or_default().matches("step").count();
        if exited {
            let mut end = state.end.context("the sidecar died")?;
            match state.checkpoint_error {
                Some(error) if end.ending == Ending::Cancelled => end.message = error,
                None if end.ending == Ending::Cancelled => {
                    bail!("run {} hung after {steps} steps", spec.run)
                }
                _ => {}
            }
            return Ok((end, state.checkpoint));
        }
        go.filter(|_| steps >= 3).map(|go| disk::write(go, b"", Outlives::Process)).transpose()?;
        let stop = began.elapsed() > PATIENCE || state.checkpoint_error.is_some();
        let answer = Answer {
            request: state.request,
            grant: Some(Grant::Unlimited),
            stop,
            vacate: steps >= 3 && go.is_none(),
            ..Answer::default()
        };
        if answer != answered {
            disk::write_json(&dir.join(ANSWER_FILE), &answer, Outlives::Process)?;
            answered = answer;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}
