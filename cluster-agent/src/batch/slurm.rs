//! The Slurm back end, through Slurm's commands. Nothing that a user wrote is in them.

use super::{Backend, Hints, Partition, Submission, Survey, slurm_output as output};
use crate::{layout::Layout, submission::SIDECAR_LOG};
use anyhow::{Context, Result, bail};
use decent_model::Profile;
use decent_protocol::hosted::Done;
use decent_scheduler::{fit::Size, plan::Plan};
use decent_store::disk::{self, Outlives};
use futures::{FutureExt, future::BoxFuture};
use std::{
    ffi::{OsStr, OsString},
    path::PathBuf,
    process::{Output, Stdio},
    time::Duration,
};
use tokio::{process::Command, sync::Semaphore, time::timeout};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(180);
/// The same for every job: what to run is in its arguments.
const BATCH_SCRIPT: &str = "#!/bin/sh\nexec \"$@\"\n";
/// Slurm changes a job's state before it signals the job. A failed query proves nothing.
const STILL_ALLOCATED: &str = r#"case $(timeout 20 squeue -h -t all -j "$SLURM_JOB_ID" -O State:40,PreemptTime:40 2>/dev/null) in
  *COMPLETING*|*CANCELLED*|*TIMEOUT*|*NODE_FAIL*|*PREEMPTED*|*DEADLINE*) exit 1 ;;
  *[0-9]*) exit 2 ;;
esac"#;

pub struct Slurm {
    script: PathBuf,
    /// So that a burst of jobs does not flood the controller.
    turns: Semaphore,
}

/// Variables that would silently change what a command does, or that belong to another allocation.
fn is_inherited_setting(name: &str) -> bool {
    let prefixes = ["SBATCH_", "SQUEUE_", "SINFO_", "SCANCEL_", "SCONTROL_", "SRUN_", "SLURM_"];
    prefixes.iter().any(|prefix| name.starts_with(prefix))
        && !["SLURM_CONF", "SLURM_CONF_SERVER"].contains(&name)
}

async fn run(program: &str, arguments: &[impl AsRef<OsStr>]) -> Result<Output> {
    let mut command = Command::new(program);
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_inherited_setting))
    {
        command.env_remove(name);
    }
    let output = command.args(arguments).stdin(Stdio::null()).kill_on_drop(true).output();
    timeout(COMMAND_TIMEOUT, output)
        .await
        .with_context(|| format!("{program} did not finish"))?
        .with_context(|| format!("cannot run {program}"))
}

fn complaint(program: &str, output: &Output) -> String {
    match String::from_utf8_lossy(&output.stderr)
        .lines()
        .map(str::trim)
        .collect::<Vec<_>>()
        .join("; ")
    {
        words if words.is_empty() => format!("{program} failed with {}", output.status),
        words => words,
    }
}

async fn query(program: &str, arguments: &[&str]) -> Result<String> {
    let output = run(program, arguments).await?;
    if !output.status.success() {
        bail!(complaint(program, &output));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

async fn own_jobs(fields: &str, more: &[&str]) -> Result<String> {
    query("squeue", &[&["-h", "--me", "--all", "-t", "all", "-O", fields], more].concat()).await
}

async fn partition(profile: &Profile) -> Result<Partition> {
    let list_nodes =
        async || query("sinfo", &["-h", "--all", "-N", "-O", output::NODE_FIELDS]).await;
    let nodes = list_nodes().await?;
    let machines = output::nodes(&nodes, profile.partition.as_deref())?;
    let which = format!("--partition={}", machines.partition);
    let queue = query(
        "squeue",
        &["-h", "-t", "PD,R,CF,CG", "--sort=-p,i", &which, "-O", output::QUEUE_FIELDS],
    )
    .await?;
    let mut partition = machines.with_queue(&queue);
    // A job that ended between the two listings would look like a hidden one that holds its nodes.
    if partition.unexplained().next().is_some() {
        let nodes = list_nodes().await?;
        partition.recheck(&output::nodes(&nodes, profile.partition.as_deref())?.with_queue(""));
    }
    Ok(partition)
}

fn minutes(limit: Duration) -> u64 {
    limit.as_secs().div_ceil(60).max(1)
}

/// What tells one plan from another in Slurm's listing.
fn outline(size: &Size, limit: Duration) -> [u64; 3] {
    [size.nodes.into(), size.tasks.into(), minutes(limit)]
}

impl Slurm {
    pub fn new(layout: &Layout) -> Result<Self> {
        let script = layout.file("batch.sh");
        disk::write(&script, BATCH_SCRIPT.as_bytes(), Outlives::PowerCut)?;
        Ok(Self { script, turns: Semaphore::new(4) })
    }

    fn arguments(
        &self,
        Submission { name, dir, sidecar, verb, size, even, limit }: Submission,
        profile: &Profile,
    ) -> Vec<OsString> {
        let mut options = vec![
            "--parsable".to_owned(),
            // A requeue would run the same attempt twice, and truncate its log.
            "--no-requeue".to_owned(),
            format!("--job-name={name}"),
            format!("--output={SIDECAR_LOG}"),
            format!("--nodes={}", size.nodes),
            format!("--ntasks={}", size.tasks),
            format!("--cpus-per-task={}", size.cpus_per_task),
            format!("--time={}", minutes(limit)),
        ];
        // Only an administrator can change a queued job's tasks per node, but anyone its CPUs per node.
        options.push(match even {
            true => format!("--ntasks-per-node={}", size.tasks_per_node()),
            false => format!("--mincpus={}", size.each().cpus),
        });
        options.extend((size.memory > 0).then(|| format!("--mem={}M", size.memory)));
        options.extend((size.gpus > 0).then(|| format!("--gres=gpu:{}", size.gpus)));
        options
            .extend(profile.partition.iter().map(|partition| format!("--partition={partition}")));
        options.extend(profile.account.iter().map(|account| format!("--account={account}")));
        let paths = [
            "--chdir".into(),
            dir.clone().into(),
            self.script.clone().into(),
            sidecar.into(),
            verb.into(),
            dir.into(),
        ];
        options.into_iter().map(OsString::from).chain(paths).collect()
    }
}

impl Backend for Slurm {
    fn submit<'a>(
        &'a self,
        submission: Submission,
        profile: &'a Profile,
    ) -> BoxFuture<'a, Result<Done>> {
        async move {
            let _turn = self.turns.acquire().await;
            let result = run("sbatch", &self.arguments(submission, profile)).await?;
            if result.status.success() {
                let native_id = output::job_id(&String::from_utf8_lossy(&result.stdout))
                    .context("sbatch printed no job id")?;
                return Ok(Done::Submitted { native_id });
            }
            let words = complaint("sbatch", &result);
            Ok(if output::is_passing(&words) { Done::Failed(words) } else { Done::Refused(words) })
        }
        .boxed()
    }

    fn survey<'a>(&'a self, profile: &'a Profile) -> BoxFuture<'a, Result<Survey>> {
        async move {
            // In this order, no job of ours is in the partition's listing without its name being known.
            let partition = partition(profile).await.map_err(|error| format!("{error:#}"));
            let listing = own_jobs(output::JOB_FIELDS, &[]).await?;
            let jobs = output::jobs(&listing)
                .map(|job| (job.name.to_owned(), (job.id.to_owned(), job.state)))
                .collect();
            Ok(Survey { jobs, partition })
        }
        .boxed()
    }

    // A hold would make this safe from a start halfway, but Slurm takes a held job's age away.
    fn resize<'a>(&'a self, old: &'a Plan, new: Submission) -> BoxFuture<'a, Result<Done>> {
        async move {
            let Submission { name, size, limit, .. } = new;
            let look = async || {
                let listing = own_jobs(output::SIZE_FIELDS, &[&format!("--name={name}")]).await?;
                anyhow::Ok(output::sized(&listing))
            };
            let _turn = self.turns.acquire().await;
            let (mut found, mut complaint) = (look().await?, None);
            if let Some((id, true, _)) = &found {
                // Slurm would shrink a job that has just started, were it given the nodes alone.
                let changes = [
                    format!("JobId={id}"),
                    format!("NumNodes={0}-{0}", size.nodes),
                    format!("NumTasks={}", size.tasks),
                    format!("NumCPUs={}", u64::from(size.tasks) * u64::from(size.cpus_per_task)),
                    format!("MinCPUsNode={}", size.each().cpus),
                    format!("TimeLimit={}", minutes(limit)),
                ];
                let memory = (size.memory != old.size.memory)
                    .then(|| format!("MinMemoryNode={}", size.memory));
                let changes = changes.iter().chain(&memory).map(String::as_str);
                let words: Vec<&str> = ["update"].into_iter().chain(changes).collect();
                complaint = query("scontrol", &words).await.err().map(|error| format!("{error:#}"));
                found = look().await?;
            }
            Ok(match (found, complaint) {
                (Some((_, _, now)), _) if now == outline(&size, limit) => Done::Resized,
                // A request that timed out may yet be carried out.
                (_, Some(words)) if output::is_passing(&words) => Done::Failed(words),
                (Some((_, _, now)), _) if now != outline(&old.size, old.piece.limit) => {
                    Done::Misshapen
                }
                (Some((_, true, _)), Some(words)) => Done::Refused(words),
                _ => Done::Ok,
            })
        }
        .boxed()
    }

    // `scancel --state=PENDING` filters in the client, and can kill a job that has just started.
    fn hold<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<bool>> {
        let look = async move || {
            let listing = own_jobs(output::JOB_FIELDS, &[&format!("--name={name}")]).await?;
            anyhow::Ok(
                output::jobs(&listing)
                    .find(|job| job.name == name)
                    .map(|job| (job.id.to_owned(), job.pending)),
            )
        };
        async move {
            let _turn = self.turns.acquire().await;
            let Some((id, true)) = look().await? else { return Ok(false) };
            let held = query("scontrol", &["uhold", &id]).await;
            if look().await?.is_some_and(|(_, pending)| pending) {
                return held.map(|_| true);
            }
            // A hold on a job that has started only bars a requeue, so a failure here is harmless.
            let _ = query("scontrol", &["release", &id]).await;
            Ok(false)
        }
        .boxed()
    }

    fn cancel<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<()>> {
        async move {
            let _turn = self.turns.acquire().await;
            query("scancel", &["--quiet", "--me", &format!("--name={name}")]).await.map(drop)
        }
        .boxed()
    }

    fn hints(&self, size: &Size) -> Hints {
        let nodes = size.nodes;
        let on_each_node = format!(
            "srun --job-name=decent-ckpt --nodes={nodes} --ntasks={nodes} --ntasks-per-node=1 --cpus-per-task=1 \
             --overlap --mpi=none --gres=none --wait=0 --kill-on-bad-exit=1 --input=all"
        );
        Hints {
            launcher: "srun",
            on_each_node: on_each_node
                .split_whitespace()
                .filter(|_| nodes > 1)
                .map(str::to_owned)
                .collect(),
            list_nodes: r#"scontrol show hostnames "$SLURM_JOB_NODELIST""#,
            still_allocated: Some(STILL_ALLOCATED),
            env: [
                // From 22.05 until 23.11, srun does not inherit this from sbatch.
                ("SRUN_CPUS_PER_TASK", size.cpus_per_task),
                // A job that was resized would see the figures that it was submitted with.
                ("SLURM_NTASKS", size.tasks),
                ("SLURM_NPROCS", size.tasks),
            ]
            .map(|(name, value)| (name, value.to_string()))
            .into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_way_to_the_controller_is_inherited() {
        let names = ["SBATCH_PARTITION", "SQUEUE_STATES", "SLURM_JOB_ID", "SLURM_CONF", "PATH"];
        assert_eq!(names.map(is_inherited_setting), [true, true, true, false, false]);
    }
}
