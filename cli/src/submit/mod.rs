//! `decent submit`: a batch script or a JSDL document becomes a Job. docs/submit.md says what becomes
//! of each directive.

mod directives;
mod import;
mod jsdl;
mod needs;
mod options;
mod qsub;
mod request;
mod sbatch;
mod sizing;

pub use options::{Options, input};

use crate::{
    Cluster,
    print::{self, Format},
    results::plainly,
    steering,
    upload::Upload,
};
use anyhow::{Context, Result, bail, ensure};
use decent_crds::{Job, Subsystem};
use decent_model::{Dialect, JobSpec, WORK_DIR};
use kube::{
    Api, Client, ResourceExt,
    api::{ObjectMeta, PostParams},
};
use options::{DryRun, Kind};
use request::Request;
use std::{fs::File, io::Read, path::Path, process::ExitCode};

fn source(options: &Options) -> Result<(&Path, Vec<u8>)> {
    let (mut bytes, most) = (Vec::new(), import::MAX_BYTES as u64 + 1);
    match (&options.own.wrap, options.own.script.as_deref().filter(|path| *path != Path::new("-")))
    {
        (Some(line), _) => Ok(("wrap".as_ref(), format!("#!/bin/sh\n{line}\n").into())),
        (_, Some(path)) => {
            let read = File::open(path).and_then(|file| file.take(most).read_to_end(&mut bytes));
            read.map(|_| (path, bytes)).with_context(|| format!("cannot read {}", path.display()))
        }
        _ => Ok(std::io::stdin()
            .take(most)
            .read_to_end(&mut bytes)
            .map(|_| ("stdin".as_ref(), bytes))?),
    }
}

/// The Job, and the files that it will wait for. The request is left with the warnings.
fn draft(
    options: &Options,
    (file, bytes): (&Path, Vec<u8>),
    request: &mut Request,
) -> Result<(Job, Vec<Upload>)> {
    let own = &options.own;
    request.ignored = own.ignore.iter().map(|name| name.trim_start_matches('-').into()).collect();
    let dialect = own
        .dialect
        .map(|kind| if matches!(kind, Kind::Pbs) { Dialect::Pbs } else { Dialect::Slurm });
    let only_slurm =
        options.sbatch.iter().any(|option| option.0 == "ignore-pbs").then_some(Dialect::Slurm);
    import::read(request, bytes, dialect.or(only_slurm))
        .with_context(|| file.display().to_string())?;
    options.apply(request)?;
    let mut uploads = Vec::new();
    for text in &own.input {
        let (mut input, local) = input(text).with_context(|| format!("--input {text}"))?;
        uploads.extend(
            local
                .map(Upload::hash)
                .transpose()?
                .inspect(|it| input.upload = Some(it.snapshot.manifest)),
        );
        request.spec.inputs.retain(|earlier| earlier.path != input.path || earlier.url.is_none());
        request.spec.inputs.push(input);
    }
    let (spec, in_s3) =
        (&mut request.spec, |url: &Option<String>| url.iter().any(|url| url.starts_with("s3:")));
    spec.inputs
        .iter_mut()
        .filter(|it| in_s3(&it.url))
        .for_each(|it| it.secret.clone_from(&own.secret));
    spec.outputs
        .iter_mut()
        .filter(|it| in_s3(&it.url))
        .for_each(|it| it.secret.clone_from(&own.secret));
    let spec = request.finish(own.shape.is_empty())?;
    request.warnings.extend(forgotten(&spec, file));

    let label = |text: &String| {
        text.split_once('=')
            .map(|(key, value)| (key.into(), value.into()))
            .context("a label is KEY=VALUE")
    };
    let metadata = ObjectMeta {
        name: Some(
            own.name.clone().unwrap_or(request::object_name(request.batch.name.as_deref(), file)),
        ),
        namespace: own.namespace.clone(),
        labels: (!own.label.is_empty())
            .then(|| own.label.iter().map(label).collect())
            .transpose()?,
        ..ObjectMeta::default()
    };
    Ok((Job { metadata, spec, status: None }, uploads))
}

/// Under sbatch a script finds the files beside it. Here it finds only its inputs.
fn forgotten(spec: &JobSpec, script: &Path) -> Option<String> {
    let is_staged = |path: &Path| {
        spec.inputs.iter().any(|input| input.path == WORK_DIR || path.starts_with(&input.path))
    };
    let words = spec
        .script
        .iter()
        .chain(&spec.command)
        .chain(&spec.args)
        .flat_map(|text| needs::paths(text));
    let missing: Vec<String> = words
        .filter(|word| {
            Path::new(word).is_file() && Path::new(word) != script && !is_staged(word.as_ref())
        })
        .take(5)
        .collect();
    let words = format!(
        "the script names {}, which the job will not have; `--input .` sends this folder",
        missing.join(", ")
    );
    (spec.work_dir.is_none() && !missing.is_empty()).then_some(words)
}

/// A script may rely on one cluster's paths, so only its user can say that another will do.
async fn settle_placement(client: &Client, options: &Options, spec: &mut JobSpec) -> Result<()> {
    let listed = Api::<Subsystem>::all(client.clone()).list_metadata(&Default::default()).await;
    let known: Option<Vec<String>> =
        listed.ok().map(|all| all.iter().map(ResourceExt::name_any).collect());
    let (chosen, names) = (
        &mut spec.placement.subsystems,
        known.iter().flatten().cloned().collect::<Vec<_>>().join(", "),
    );
    if let Some(unknown) = known
        .as_ref()
        .and_then(|known| chosen.iter().find(|name| !known.contains(&name.to_string())))
    {
        bail!("there is no Subsystem {unknown}; this site has {names}");
    }
    match known.as_deref() {
        _ if options.own.anywhere || !chosen.is_empty() => {}
        Some([only]) => chosen.push(only.parse()?),
        Some([]) => bail!("this site has no Subsystem; with --anywhere the job waits for one"),
        _ => bail!(
            "say where it may run: --cluster NAME{}, or --anywhere if the script relies on no one cluster's paths or modules",
            known.map_or(String::new(), |_| format!(" (of {names})"))
        ),
    }
    Ok(())
}

/// As with sbatch, a script may be submitted again and again.
async fn create(jobs: &Api<Job>, options: &Options, mut job: Job) -> Result<Job> {
    let how =
        PostParams { dry_run: options.own.dry_run.is_some(), field_manager: Some("decent".into()) };
    match jobs.create(&how, &job).await {
        Err(kube::Error::Api(refusal))
            if refusal.is_already_exists() && options.own.name.is_none() =>
        {
            job.metadata.generate_name = job.metadata.name.take().map(|name| name + "-");
            jobs.create(&how, &job).await
        }
        done => done,
    }
    .map_err(plainly)
}

pub async fn run(mut cluster: Cluster, mut options: Options) -> Result<ExitCode> {
    options.own.namespace = options.own.namespace.or(cluster.namespace.take());
    cluster.namespace.clone_from(&options.own.namespace);
    let mut request = Request::default();
    let drafted = tokio::task::block_in_place(|| draft(&options, source(&options)?, &mut request));
    request.warnings.iter().for_each(|warning| eprintln!("warning: {}", print::harmless(warning)));
    let (mut job, uploads) = drafted?;
    if options.own.dry_run == Some(DryRun::Client) {
        if !uploads.is_empty() {
            eprintln!(
                "Once it is applied, the Job waits for `decent upload {}` to send its local files.",
                job.name_any()
            );
        }
        return print::one(&job, options.format.unwrap_or(Format::Yaml))
            .map(|()| ExitCode::SUCCESS);
    }
    ensure!(
        !(request.wait && job.spec.suspend),
        "a job that is held would be waited for without end"
    );
    let client = cluster.client().await?;
    settle_placement(&client, &options, &mut job.spec).await?;
    let jobs = Api::<Job>::default_namespaced(client.clone());
    let job = create(&jobs, &options, job).await?;
    let (name, is_real) = (job.name_any(), options.own.dry_run.is_none());
    match options.format.or((!is_real).then_some(Format::Yaml)) {
        Some(format) => print::one(&job, format)?,
        None if options.sbatch.iter().any(|option| option.0 == "parsable") => println!("{name}"),
        None => println!("job.decentsched.io/{name} created"),
    }
    if is_real && !uploads.is_empty() {
        let sent = crate::upload::send_all(&cluster.desk(client), &job, &uploads).await;
        sent.with_context(|| {
            format!("the Job waits for its files, and `decent upload {name}` carries on")
        })?;
    }
    if is_real && request.wait { steering::wait(&jobs, job).await } else { Ok(ExitCode::SUCCESS) }
}

#[cfg(test)]
mod tests;
