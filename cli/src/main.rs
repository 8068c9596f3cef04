//! `decent`: what a user does beyond kubectl. It needs only a kubeconfig.

mod explain;
mod get;
mod logs;
mod moves;
mod results;
mod simulate;
mod table;

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand};
use decent_crds::Job;
use decent_model::Name;
use kube::{
    Api, Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use std::{io::Write, path::PathBuf, process::ExitCode};

/// Work with DecentSched jobs.
#[derive(Parser)]
#[command(name = "decent", version)]
struct Cli {
    #[command(flatten)]
    cluster: Cluster,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
struct Cluster {
    /// The kubeconfig file [default: as for kubectl]
    #[arg(long, global = true)]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use.
    #[arg(long, global = true)]
    context: Option<String>,
    /// The job's namespace [default: the context's]
    #[arg(short, long, global = true)]
    namespace: Option<String>,
    /// The namespace that the operator runs in.
    #[arg(long, global = true, env = "DECENT_NAMESPACE", default_value = decent_crds::DEFAULT_NAMESPACE)]
    operator_namespace: String,
}

#[derive(Subcommand)]
enum Command {
    /// Print what a job has printed, in all its attempts.
    Logs {
        #[arg(value_parser = job_name)]
        job: String,
        /// Keep printing until the job ends.
        #[arg(short, long)]
        follow: bool,
    },
    /// Fetch a job's outputs into a directory. Files of the same name are replaced.
    Get {
        #[arg(value_parser = job_name)]
        job: String,
        dir: PathBuf,
        /// Fetch the last checkpoint instead. This works while the job runs.
        #[arg(long)]
        checkpoint: bool,
    },
    /// Show the clusters and sizes that a job was placed among, and why each lost.
    Explain {
        #[arg(value_parser = job_name)]
        job: String,
    },
    /// Replay a log, or a made-up workload, to see what DecentSched would gain. It needs no cluster.
    Simulate(Box<simulate::Options>),
    /// Stop a job at a checkpoint, and have it carry on at another Subsystem.
    Migrate {
        #[arg(value_parser = job_name)]
        job: String,
        #[arg(long, value_name = "SUBSYSTEM")]
        to: Name,
        /// Return only once the job is there, or cannot go.
        #[arg(long)]
        wait: bool,
    },
    /// Place no more jobs on a Subsystem.
    Cordon { subsystem: Name },
    /// Cordon a Subsystem, and move its jobs away, each at a checkpoint.
    Drain { subsystem: Name },
    /// Undo `cordon` and `drain`.
    Uncordon { subsystem: Name },
    /// Give your word that a job's cluster is gone, so that the job moves on. If it is in fact still
    /// running there, it will run twice.
    DeclareLost {
        #[arg(value_parser = job_name)]
        job: String,
    },
}

/// Also takes the forms that kubectl prints, such as `job.decentsched.io/water`.
fn job_name(text: &str) -> Result<String, &'static str> {
    let name = match text.split_once('/') {
        Some(("djob" | "djobs" | "job.decentsched.io" | "jobs.decentsched.io", name)) => name,
        _ => text,
    };
    decent_model::is_object_name(name)
        .then(|| name.to_owned())
        .ok_or("a Job's name has only lower-case letters, digits, '-' and '.'")
}

impl Cluster {
    async fn client(&self) -> Result<Client> {
        let options =
            KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
            }
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await?,
        };
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        config.default_namespace.parse::<Name>().context("the namespace is not valid")?;
        // An operator that is down is reported at once, not waited for.
        config.default_retry = false;
        Ok(config.try_into()?)
    }
}

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    match run(Cli::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("decent: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(Cli { cluster, command }: Cli) -> Result<()> {
    let desk = async || {
        anyhow::Ok(results::Desk::new(cluster.client().await?, &cluster.operator_namespace))
    };
    let jobs = async || anyhow::Ok(Api::<Job>::default_namespaced(cluster.client().await?));
    match command {
        Command::Logs { job, follow } => logs::print(&desk().await?, &job, follow).await,
        Command::Get { job, dir, checkpoint } => {
            get::fetch(desk().await?, &job, dir, checkpoint).await
        }
        Command::Explain { job: name } => {
            let job = jobs().await?.get(&name).await.map_err(results::plainly)?;
            let text = explain::explain(&name, &job.spec, &job.status.unwrap_or_default())?;
            Ok(std::io::stdout().write_all(text.as_bytes())?)
        }
        Command::Simulate(options) => simulate::run(&options),
        Command::Migrate { job, to, wait } => {
            moves::migrate(cluster.client().await?, &job, &to, wait).await
        }
        Command::Cordon { subsystem } => {
            moves::shut(cluster.client().await?, &subsystem, &["cordon"]).await
        }
        Command::Drain { subsystem } => {
            moves::shut(cluster.client().await?, &subsystem, &["cordon", "drain"]).await
        }
        Command::Uncordon { subsystem } => {
            moves::shut(cluster.client().await?, &subsystem, &[]).await
        }
        Command::DeclareLost { job } => moves::declare_lost(jobs().await?, &job).await,
    }
}
