//! `cancel`, `suspend`, `resume`, `rerun` and `checkpoint`, and waiting for a job to end.

use crate::{
    print::{self, Format},
    queue,
    results::plainly,
};
use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use decent_crds::{Checkpoint, Job};
use decent_model::{CheckpointPhase, CheckpointSpec, ConditionKind, Phase, name_stem};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::{fmt::Debug, pin::pin, process::ExitCode};

#[derive(Args)]
#[group(id = "which", args = ["jobs", "selector", "all"], required = true, multiple = false)]
pub struct Which {
    #[arg(value_name = "JOB", value_parser = crate::job_name)]
    jobs: Vec<String>,
    /// Those with these labels, such as run=7.
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// All in the namespace.
    #[arg(long)]
    all: bool,
    /// Print each Job as it then is.
    #[arg(short, long, value_enum)]
    output: Option<Format>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Cancel,
    Suspend,
    Resume,
    Rerun,
    RerunFailed,
}

/// The change to its spec and a word for that, or why there is none to make.
fn change(
    order: Order,
    Job { spec, status, .. }: &Job,
) -> Result<(Value, &'static str), &'static str> {
    let status = status.clone().unwrap_or_default();
    match (order, &status.array) {
        (Order::Cancel | Order::Suspend | Order::Resume, _) if status.phase.is_final() => {
            Err("has ended")
        }
        (Order::Cancel, _) => Ok((json!({"cancel": true}), "cancelled")),
        (Order::Suspend, None) if spec.checkpoint.is_none() && status.phase == Phase::Running => {
            Err("runs without checkpoints, so it would lose its work")
        }
        (Order::Suspend, _) => Ok((json!({"suspend": true}), "suspended")),
        (Order::Resume, _) => Ok((json!({"suspend": null}), "resumed")),
        (Order::Rerun, _) if !status.phase.is_final() => Err("has not ended; cancel it first"),
        (Order::Rerun, _) => Ok((
            json!({"rerun": spec.rerun.max(status.rerun) + 1, "cancel": null}),
            "will run again",
        )),
        (Order::RerunFailed, Some(array)) if array.failed > 0 || status.phase == Phase::Failed => {
            Ok((
                json!({"rerunFailed": spec.rerun_failed.max(array.rerun_failed) + 1, "cancel": null}),
                "will run its failed members again",
            ))
        }
        (Order::RerunFailed, None) if status.phase == Phase::Failed => change(
            Order::Rerun,
            &Job { metadata: ObjectMeta::default(), spec: spec.clone(), status: Some(status) },
        ),
        (Order::RerunFailed, _) => Err("has not failed"),
    }
}

/// One that cannot be changed does not keep the rest from it.
pub async fn give(jobs: Api<Job>, order: Order, which: Which) -> Result<ExitCode> {
    let mut found = Vec::new();
    for name in &which.jobs {
        found.push(jobs.get(name).await.map_err(plainly));
    }
    if which.jobs.is_empty() {
        let listed = queue::list(&jobs, which.selector.as_deref()).await?;
        found.extend(listed.into_iter().filter(|job| change(order, job).is_ok()).map(Ok));
        found.is_empty().then(|| eprintln!("There is no such job."));
    }
    let steer = async |job: Result<Job>| {
        let (job, how) = (job?, PatchParams::default());
        let (spec, word) = change(order, &job)
            .map_err(|why| anyhow::anyhow!("the job {} {why}", job.name_any()))?;
        let patch = Patch::Merge(json!({"metadata": {"uid": job.uid()}, "spec": spec}));
        anyhow::Ok((jobs.patch(&job.name_any(), &how, &patch).await.map_err(plainly)?, word))
    };
    let (mut changes, mut changed, mut code) =
        (stream::iter(found).map(steer).buffered(16), Vec::new(), ExitCode::SUCCESS);
    while let Some(done) = changes.next().await {
        match done {
            Ok((job, _)) if which.output.is_some() => changed.push(job),
            Ok((job, word)) => {
                print::text(format!("job.decentsched.io/{} {word}\n", job.name_any()))?
            }
            Err(error) => code = crate::complain(&error),
        }
    }
    match (which.output, &changed[..]) {
        (Some(format), [only]) if which.jobs.len() == 1 => print::one(only, format)?,
        (Some(format), all) => print::list(all, format)?,
        (None, _) => {}
    }
    Ok(code)
}

/// Watches until `look` finds something. An apiserver that is away for a while is waited for.
async fn watch<K, T>(api: &Api<K>, object: &K, mut look: impl FnMut(K) -> Option<T>) -> Result<T>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let mut news = pin!(watcher::watch_object(api.clone(), &object.name_any()).default_backoff());
    loop {
        match news.try_next().await {
            Ok(Some(Some(now))) if now.uid() == object.uid() => {
                if let Some(found) = look(now) {
                    return Ok(found);
                }
            }
            Ok(_) => bail!("{} was deleted", object.name_any()),
            Err(
                watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error),
            ) if matches!(&error, kube::Error::Api(refusal) if [401, 403].contains(&refusal.code)) =>
            {
                return Err(plainly(error));
            }
            Err(_) => {}
        }
    }
}

/// Gives the job's own exit code, as `sbatch --wait` does.
pub async fn wait(jobs: &Api<Job>, job: Job) -> Result<ExitCode> {
    let mut said = String::new();
    let status = watch(jobs, &job, |now| {
        let status = now.status?;
        let stall = status
            .holding(ConditionKind::Stalled)
            .map(|it| print::harmless(&it.message))
            .unwrap_or_default();
        if stall != said && !stall.is_empty() && status.phase != Phase::Failed {
            eprintln!("The job is stalled: {stall}.");
        }
        said = stall;
        (status.phase.is_final() && !status.owes_outputs(&now.spec)).then_some(status)
    })
    .await?;
    if status.phase == Phase::Succeeded {
        return Ok(ExitCode::SUCCESS);
    }
    eprintln!(
        "decent: the job {} failed: {}",
        job.name_any(),
        print::harmless(&status.message.unwrap_or_default())
    );
    Ok(status.exit_code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1).max(1).into())
}

pub async fn checkpoint(
    client: Client,
    job: &str,
    wait: bool,
    format: Option<Format>,
) -> Result<()> {
    let Job { spec, status, .. } =
        Api::default_namespaced(client.clone()).get(job).await.map_err(plainly)?;
    ensure!(spec.checkpoint.is_some(), "the job {job} has no spec.checkpoint");
    ensure!(status.is_none_or(|it| !it.phase.is_final()), "the job {job} has ended");
    let metadata = ObjectMeta {
        generate_name: Some(format!("{}-", name_stem(job, 57))),
        ..ObjectMeta::default()
    };
    let (api, asked) = (
        Api::default_namespaced(client),
        Checkpoint { metadata, spec: CheckpointSpec { job: job.into() }, status: None },
    );
    let mut made = api.create(&Default::default(), &asked).await.map_err(plainly)?;
    if wait {
        let is_settled = |it: &Checkpoint| {
            it.status.as_ref().is_some_and(|it| it.phase != CheckpointPhase::Pending)
        };
        made = watch(&api, &made, |now| Some(now).filter(is_settled)).await?;
        let status = made.status.as_ref().context("it has no status")?;
        ensure!(
            status.phase == CheckpointPhase::Ready,
            "no checkpoint was taken: {}",
            print::harmless(status.message.as_deref().unwrap_or_default())
        );
    }
    let words = format!(
        "checkpoint.decentsched.io/{} {}\n",
        made.name_any(),
        if wait { "is ready" } else { "requested" }
    );
    format.map_or_else(|| print::text(words), |format| print::one(&made, format))
}
