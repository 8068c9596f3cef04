//! Moving jobs by hand: `migrate`, `cordon`, `drain`, `uncordon` and `declare-lost`.

use crate::results::{Desk, plainly};
use anyhow::{Context, Result, bail, ensure};
use decent_crds::{Job, LOST_ANNOTATION, MIGRATE_ANNOTATION, Subsystem};
use decent_model::{ConditionKind, Name, Phase};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::json;
use std::time::Duration;

/// The UID keeps a note from landing on a later Job of the same name.
async fn annotate(
    jobs: &Api<Job>,
    name: &str,
    uid: Option<String>,
    (key, note): (&str, String),
) -> Result<()> {
    let patch = json!({"metadata": {"uid": uid, "annotations": {key: note}}});
    jobs.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop).map_err(plainly)
}

pub async fn declare_lost(
    jobs: Api<Job>,
    desk: &Desk,
    name: &str,
    subsystem: Option<&Name>,
) -> Result<()> {
    let job = jobs.get(name).await.map_err(plainly)?;
    if job.spec.array.is_some() {
        let lost = subsystem.context("an array may be on several clusters; give --subsystem")?;
        let there = desk
            .members(name, None)
            .await?
            .1
            .into_iter()
            .filter(|it| it.subsystem.as_ref() == Some(lost));
        let placements: Vec<String> =
            there.filter_map(|it| Some(format!("{}.{}", it.index, it.placement?))).collect();
        annotate(&jobs, name, job.metadata.uid, (LOST_ANNOTATION, placements.join(","))).await?;
        println!("The {} members of {name} on {lost} are declared lost.", placements.len());
        return Ok(());
    }
    let Some(placement) = job.status.and_then(|status| status.placement) else {
        bail!("the job {name} is on no cluster")
    };
    ensure!(
        subsystem.is_none_or(|lost| *lost == placement.subsystem),
        "the job is on {}",
        placement.subsystem
    );
    // The number keeps the word from applying to a later placement.
    annotate(&jobs, name, job.metadata.uid, (LOST_ANNOTATION, placement.number.to_string()))
        .await?;
    println!(
        "Placement {} of {name}, on {}, is declared lost.",
        placement.number, placement.subsystem
    );
    Ok(())
}

pub async fn migrate(client: Client, name: &str, to: &Name, wait: bool) -> Result<()> {
    let jobs = Api::<Job>::default_namespaced(client.clone());
    let Job { metadata, spec, status } = jobs.get(name).await.map_err(plainly)?;
    let status = status.unwrap_or_default();
    // Someone who may not read Subsystems hears of a wrong name from the job's status.
    let is_unknown = matches!(Api::<Subsystem>::all(client).get_opt(to).await, Ok(None));
    ensure!(!is_unknown, "there is no Subsystem {to}");
    ensure!(!status.phase.is_final(), "the job {name} has ended");
    ensure!(
        spec.array.is_none(),
        "an array is moved by changing its spec.placement, or by draining a cluster"
    );
    let listed = &spec.placement.subsystems;
    ensure!(
        listed.is_empty() || listed.contains(to),
        "the job's spec.placement.subsystems does not list {to}"
    );
    let stays = status.placement.as_ref().is_some_and(|placement| placement.subsystem == *to);
    if !stays {
        ensure!(
            spec.work_dir.is_none() || status.started_at.is_none(),
            "the job's workDir ties it to its cluster"
        );
        ensure!(
            spec.checkpoint.is_some() || status.phase != Phase::Running,
            "the job has no checkpoints, so it would lose its work"
        );
    }
    // This also takes back an earlier request.
    annotate(
        &jobs,
        name,
        metadata.uid,
        (MIGRATE_ANNOTATION, format!("{}:{to}", status.placements)),
    )
    .await?;
    if stays {
        println!("The job {name} is already on {to}, and stays there.");
        return Ok(());
    }
    println!(
        "The job {name} will move to {to}{}.",
        if spec.suspend { " when it is resumed" } else { "" }
    );
    if !wait || spec.suspend {
        return Ok(());
    }
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let now = jobs.get(name).await.map_err(plainly)?.status.unwrap_or_default();
        ensure!(!now.phase.is_final() || now.subsystem.as_ref() == Some(to), "the job ended first");
        if now.placements > status.placements && now.phase != Phase::Pending {
            ensure!(
                now.subsystem.as_ref() == Some(to),
                "{to} would not take the job, and it has gone elsewhere"
            );
            println!("It is {:?} on {to}.", now.phase);
            return Ok(());
        }
        if let Some(trouble) =
            now.holding(ConditionKind::Stalled).or(now.holding(ConditionKind::CheckpointsFailing))
        {
            bail!("{}; the request stands", trouble.message);
        }
    }
}

/// Sets these fields of a Subsystem, and unsets the others.
pub async fn shut(client: Client, name: &Name, fields: &[&str]) -> Result<()> {
    let set = |field| fields.contains(&field).then_some(true);
    let patch = Patch::Merge(json!({"spec": {"cordon": set("cordon"), "drain": set("drain")}}));
    Api::<Subsystem>::all(client)
        .patch(name, &PatchParams::default(), &patch)
        .await
        .map_err(plainly)?;
    println!("The Subsystem {name} is {}.", ["open", "cordoned", "being drained"][fields.len()]);
    Ok(())
}
