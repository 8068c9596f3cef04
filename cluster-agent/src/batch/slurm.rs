//! The Slurm back end, through Slurm's commands. What a user wrote is only ever an argument.

use super::{Backend, Hints, Partition, Submission, Survey, command::call, slurm_output as output};
use crate::{layout::Layout, submission::SIDECAR_LOG};
use anyhow::Result;
use decent_link::identity::random_secret;
use decent_model::{Digest, Profile, System};
use decent_protocol::hosted::Done;
use decent_scheduler::{fit::Size, plan::Plan};
use decent_store::disk::{self, Outlives};
use futures::{FutureExt, future::BoxFuture};
use std::{ffi::OsString, path::PathBuf, time::Duration};
use tokio::sync::Semaphore;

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

async fn named(name: &str, fields: &str) -> Result<String> {
    call("squeue", ["-h", "--me", "--all", "-t", "all", "-O", fields, &format!("--name={name}")])
        .text()
        .await
}

async fn list_nodes(profile: &Profile) -> Result<output::Machines> {
    output::nodes(
        &call("sinfo", ["-h", "--all", "-N", "-O", output::NODE_FIELDS]).text().await?,
        profile,
    )
}

async fn partition(
    machines: Result<output::Machines>,
    queue: &[output::Row<'_>],
    profile: &Profile,
) -> Result<Partition> {
    let mut partition = machines?.with_queue(queue);
    // A job that ended between the two listings would look like a hidden one that holds its nodes.
    if partition.unexplained().next().is_some() {
        partition.recheck(&list_nodes(profile).await?.with_queue(&[]));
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

    fn arguments(&self, mut job: Submission, profile: &Profile) -> Vec<OsString> {
        let mut kind = String::new();
        match job.gpu.as_ref().and_then(|selector| selector.split_once('=')) {
            Some(("gres", name)) => kind = format!("{name}:"),
            Some((_, feature)) => {
                let own = job
                    .options
                    .get("constraint")
                    .map(|own| format!("({own})&"))
                    .unwrap_or_default();
                job.options.insert("constraint".into(), own + feature);
            }
            None => {}
        }
        let Submission { name, dir, sidecar, verb, size, even, limit, .. } = &job;
        let mut options = vec![
            "--parsable".to_owned(),
            // A requeue would run the same attempt twice, and truncate its log.
            "--no-requeue".to_owned(),
            format!("--job-name={name}"),
            format!("--output={SIDECAR_LOG}"),
            format!("--nodes={}", size.nodes),
            format!("--ntasks={}", size.tasks),
            format!("--cpus-per-task={}", size.cpus_per_task),
            format!("--time={}", minutes(*limit)),
        ];
        // Only an administrator can change a queued job's tasks per node, but anyone its CPUs per node.
        options.push(match even {
            true => format!("--ntasks-per-node={}", size.tasks_per_node()),
            false => format!("--mincpus={}", size.each().cpus),
        });
        options.extend((size.memory > 0).then(|| format!("--mem={}M", size.memory)));
        options.extend((size.gpus > 0).then(|| format!("--gres=gpu:{kind}{}", size.gpus)));
        options.extend(
            (!job.partitions.is_empty())
                .then(|| format!("--partition={}", job.partitions.join(","))),
        );
        options.extend(job.passed(System::Slurm, profile));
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
    fn system(&self) -> System {
        System::Slurm
    }

    fn submit<'a>(
        &'a self,
        submission: Submission,
        profile: &'a Profile,
    ) -> BoxFuture<'a, Result<Done>> {
        async move {
            let _turn = self.turns.acquire().await;
            call("sbatch", self.arguments(submission, profile)).submit(output::job_id).await
        }
        .boxed()
    }

    fn survey<'a>(&'a self, profile: &'a Profile) -> BoxFuture<'a, Result<Survey>> {
        async move {
            let machines = list_nodes(profile).await;
            // Others' jobs may have any name, so each ends with a mark that they cannot know. They
            // could read it in an argument.
            let mark = format!("|end{:.16}", Digest::of(random_secret()?.as_bytes()));
            let everyones = call("squeue", ["-h", "--all", "-t", "all", "--sort=-p,i"]);
            let listing = everyones
                .env("SQUEUE_FORMAT2", &format!("{}{mark}", output::QUEUE_FIELDS))
                .text()
                .await?;
            let queue = output::queue(&listing, &mark)?;
            let partition =
                partition(machines, &queue, profile).await.map_err(|error| format!("{error:#}"));
            Ok(Survey { jobs: output::own(&queue, rustix::process::getuid().as_raw()), partition })
        }
        .boxed()
    }

    // A hold would make this safe from a start halfway, but Slurm takes a held job's age away.
    fn resize<'a>(&'a self, old: &'a Plan, new: Submission) -> BoxFuture<'a, Result<Done>> {
        async move {
            let Submission { name, size, limit, partitions, .. } = new;
            let look =
                async || anyhow::Ok(output::sized(&named(&name, output::SIZE_FIELDS).await?));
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
                let moved =
                    (!partitions.is_empty()).then(|| format!("Partition={}", partitions.join(",")));
                let changes = changes.into_iter().chain(memory).chain(moved);
                let words = ["update".into()].into_iter().chain(changes);
                complaint =
                    call("scontrol", words).text().await.err().map(|error| format!("{error:#}"));
                found = look().await?;
            }
            let plans = [outline(&old.size, old.piece.limit), outline(&size, limit)];
            Ok(super::resized(found.map(|(_, pending, now)| (pending, now)), complaint, plans))
        }
        .boxed()
    }

    // `scancel --state=PENDING` filters in the client, and can kill a job that has just started.
    fn hold<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<bool>> {
        let look =
            async move || anyhow::Ok(output::sized(&named(name, output::SIZE_FIELDS).await?));
        async move {
            let _turn = self.turns.acquire().await;
            let Some((id, true, _)) = look().await? else { return Ok(false) };
            let held = call("scontrol", ["uhold", &id]).text().await;
            if look().await?.is_some_and(|(_, pending, _)| pending) {
                return held.map(|_| true);
            }
            // A hold on a job that has started only bars a requeue, so a failure here is harmless.
            let _ = call("scontrol", ["release", &id]).text().await;
            Ok(false)
        }
        .boxed()
    }

    fn cancel<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<()>> {
        async move {
            let _turn = self.turns.acquire().await;
            call("scancel", ["--quiet", "--me", &format!("--name={name}")]).text().await.map(drop)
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
