//! The command line of `decent submit`, beside sbatch's own options.

use super::{
    directives::in_order,
    request::{Request, count},
    sbatch,
};
use anyhow::{Context, Result, bail, ensure};
use clap::{ArgMatches, Args, Command, FromArgMatches, ValueEnum};
use decent_model::*;
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct Own {
    /// A script with #SBATCH or #PBS lines, or a JSDL document [default: standard input]
    pub script: Option<PathBuf>,
    /// Arguments for the script. Put `--` before any that begins with a hyphen.
    pub args: Vec<String>,
    /// A line of shell, in place of a script.
    #[arg(long, conflicts_with = "script")]
    pub wrap: Option<String>,
    /// The Subsystems that may run it.
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub cluster: Vec<Name>,
    /// The script relies on no one cluster's paths or modules, so any may run it.
    #[arg(long, conflicts_with = "cluster")]
    pub anywhere: bool,
    /// A size that it can run at and the time that it then takes, such as 4@90m. Give one for each.
    #[arg(long, value_name = "NODES@TIME[@WEIGHT]", value_parser = shape)]
    pub shape: Vec<Shape>,
    /// A file or folder for the work directory: a local path, an https:// or s3:// URL, job:NAME[/PATH]
    /// or data:ROOT/PATH.
    #[arg(long, value_name = "[PATH=]SOURCE")]
    pub input: Vec<String>,
    /// Where the outputs go too, once it has succeeded: s3://BUCKET/PREFIX or data:ROOT/PATH.
    #[arg(long, value_name = "TARGET")]
    pub publish: Vec<String>,
    /// The Secret that opens the s3:// URLs.
    #[arg(long, value_name = "NAME")]
    pub secret: Option<String>,
    /// Take variables from configmap/NAME or secret/NAME.
    #[arg(long, value_name = "KIND/NAME", value_parser = env_from)]
    pub env_from: Vec<EnvFrom>,
    /// Software that the cluster's profile must offer, and will load.
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub software: Vec<String>,
    /// An Apptainer image to run in.
    #[arg(long)]
    pub image: Option<String>,
    /// Save its progress, so that it outlives a node, a cluster or a queue's limit.
    #[arg(long, value_enum, value_name = "ENGINE", ignore_case = true)]
    pub checkpoint: Option<Saving>,
    /// The Job's name [default: the script's, with a suffix if that is taken]
    #[arg(long, value_parser = crate::job_name)]
    pub name: Option<String>,
    /// A label for the Job.
    #[arg(long, value_name = "KEY=VALUE")]
    pub label: Vec<String>,
    /// Read only this kind of directive.
    #[arg(long, value_enum, ignore_case = true)]
    pub dialect: Option<Kind>,
    /// Submit without a directive that would be refused.
    #[arg(long, value_name = "NAME", value_delimiter = ',', allow_hyphen_values = true)]
    pub ignore: Vec<String>,
    /// Print the Job, and create nothing. Only with =server does this need a cluster.
    #[arg(long, value_enum, num_args = 0..=1, require_equals = true, default_missing_value = "client")]
    pub dry_run: Option<DryRun>,
    /// The Job's namespace [default: the context's]
    #[arg(long)]
    pub namespace: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Saving {
    Dmtcp,
    /// Whenever the script runs `decent-ckpt commit`.
    Files,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Kind {
    Slurm,
    Pbs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum DryRun {
    Client,
    Server,
}

pub struct Options {
    pub own: Own,
    /// By sbatch's long names, in order.
    pub sbatch: Vec<(String, String)>,
    pub format: Option<crate::print::Format>,
}

impl Args for Options {
    fn augment_args(command: Command) -> Command {
        let command = Own::augment_args(command).infer_long_args(true);
        let is_ours =
            |arg: &clap::Arg| ["context", "input", "wrap"].contains(&arg.get_id().as_str());
        command.args(
            sbatch::args()
                .into_iter()
                .filter(|arg| !is_ours(arg))
                .map(|arg| arg.help_heading("Options of sbatch")),
        )
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Options {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let (mut own, all) = (Own::from_arg_matches(matches)?, sbatch::args());
        let (mut sbatch, mut format) = (Vec::new(), None);
        let names = all
            .iter()
            .map(|arg| arg.get_id().as_str())
            .filter(|name| !["context", "input", "wrap"].contains(name));
        // Two letters are kubectl's too.
        for (name, value) in in_order(matches, names) {
            match (name, crate::print::Format::from_str(value, false)) {
                ("ntasks", _) if value.parse::<i64>().is_err() => {
                    own.namespace = Some(value.into())
                }
                ("output", Ok(known)) => format = Some(known),
                _ => sbatch.push((name.into(), value.into())),
            }
        }
        Ok(Self { own, sbatch, format })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

fn shape(text: &str) -> Result<Shape> {
    let mut fields = text.splitn(3, '@');
    let (nodes, time) =
        (fields.next().unwrap_or_default(), fields.next().context("it has no @TIME")?);
    let clock =
        decent_syntax::units::slurm_time(time).filter(|time| (1..3_000_000_000).contains(time));
    let walltime = match clock {
        Some(_) if !time.contains([':', '-']) => {
            bail!("give the time a unit, such as {time}m or {time}s")
        }
        Some(seconds) => Span::secs(seconds),
        None => time.parse()?,
    };
    Ok(Shape {
        nodes: Some(count(nodes)?),
        tasks: None,
        walltime,
        weight: fields.next().map(count).transpose()?,
    })
}

fn env_from(text: &str) -> Result<EnvFrom> {
    let (kind, name) =
        text.split_once('/').filter(|it| is_object_name(it.1)).context("it is not KIND/NAME")?;
    let named = Some(ObjectRef { name: name.into() });
    match &*kind.to_ascii_lowercase() {
        "configmap" | "cm" => Ok(EnvFrom { config_map_ref: named, secret_ref: None }),
        "secret" => Ok(EnvFrom { config_map_ref: None, secret_ref: named }),
        _ => bail!("the kind is configmap or secret"),
    }
}

fn data_path(text: &str) -> Result<DataPath> {
    let (root, path) = text.split_once('/').context("it is not data:ROOT/PATH")?;
    let (root, subsystem) =
        root.split_once('@').map_or((root, None), |(root, cluster)| (root, Some(cluster)));
    Ok(DataPath {
        root: root.parse()?,
        path: path.trim_end_matches('/').into(),
        subsystem: subsystem.map(str::parse).transpose()?,
    })
}

/// `[PATH=]SOURCE`. For one on this machine, also where it is. Its hash is yet to be filled in.
pub fn input(text: &str) -> Result<(Input, Option<PathBuf>)> {
    let named =
        text.split_once('=').filter(|(path, _)| !path.contains("://") && !Path::new(text).exists());
    let (path, source) = named.map_or((None, text), |(path, source)| (Some(path), source));
    let last =
        |text: &str| text.trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_owned();
    let (mut input, mut local) = (Input::default(), None);
    input.path = match source.split_once(':') {
        Some(("https" | "s3", _)) => {
            last(input.url.insert(source.into()).split(['?', '#']).next().unwrap_or_default())
        }
        Some((_, rest)) if rest.starts_with("//") => bail!("a URL is https:// or s3://"),
        Some(("data", rest)) => last(&input.data.insert(data_path(rest)?).path),
        Some(("job", rest)) => {
            let (name, part) = rest
                .trim_end_matches('/')
                .split_once('/')
                .map_or((rest.trim_end_matches('/'), None), |(name, part)| (name, Some(part)));
            ensure!(is_object_name(name), "{name:?} is not the name of a Job");
            input.job = Some(OutputsOf { name: name.into(), path: part.map(String::from) });
            part.unwrap_or(WORK_DIR).into()
        }
        _ => {
            let parts: Vec<&str> =
                source.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
            match local.insert(PathBuf::from(source)) {
                path if path.is_absolute() || parts.contains(&"..") => {
                    last(&path.canonicalize()?.to_string_lossy())
                }
                _ if parts.is_empty() => WORK_DIR.into(),
                _ => parts.join("/"),
            }
        }
    };
    input.path =
        path.map_or(input.path, |path| path.trim_end_matches('/').trim_start_matches("./").into());
    Ok((input, local))
}

impl Options {
    /// Adds all but the inputs. As with sbatch, these win over the script's.
    pub fn apply(&self, request: &mut Request) -> Result<()> {
        self.sbatch
            .iter()
            .try_for_each(|(name, value)| sbatch::take(request, "", (name, value)))?;
        let own = &self.own;
        if !own.shape.is_empty() {
            let (spec, is_given) =
                (&mut request.spec, |name: &str| self.sbatch.iter().any(|it| it.0 == name));
            ensure!(
                !is_given("nodes") && !is_given("ntasks"),
                "give --shape or a number of nodes or tasks, and not both"
            );
            // The script's own numbers still say how full a node is.
            if let (Some(tasks), Some(&nodes)) = (request.tasks, request.nodes.last()) {
                spec.resources.tasks_per_node.get_or_insert(tasks.div_ceil(nodes));
            }
            spec.shapes.clone_from(&own.shape);
        }
        let spec = &mut request.spec;
        spec.args.extend(own.args.iter().cloned());
        (spec.env_from, spec.software) = (own.env_from.clone(), own.software.clone());
        spec.placement.subsystems.clone_from(&own.cluster);
        spec.container = own.image.clone().map(|image| Container { image, scope: None }.into());
        spec.checkpoint = own.checkpoint.map(|saving| CheckpointPolicy {
            engine: if matches!(saving, Saving::Dmtcp) { Engine::Dmtcp } else { Engine::Files },
            ..CheckpointPolicy::default()
        });
        for target in &own.publish {
            let data = target.strip_prefix("data:").map(data_path).transpose()?;
            ensure!(
                data.is_some() || target.starts_with("s3://"),
                "--publish {target}: it is not s3://BUCKET/PREFIX or data:ROOT/PATH"
            );
            spec.outputs.push(Output {
                url: data.is_none().then(|| target.clone()),
                data,
                ..Output::default()
            });
        }
        Ok(())
    }
}
