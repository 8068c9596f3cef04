//! `decent`: what a user does beyond kubectl. It needs only a kubeconfig.

mod doctor;
mod explain;
mod get;
mod logs;
mod moves;
mod print;
mod queue;
mod results;
mod simulate;
mod steering;
mod submit;
mod table;
mod ui;
mod upload;

use anyhow::{Context, Result};
use clap::{Args, CommandFactory, Parser, Subcommand};
use decent_crds::Job;
use decent_model::Name;
use kube::{
    Api, Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use print::Format;
use std::{path::PathBuf, process::ExitCode};
use steering::{Order, Which};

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
#[command(next_help_heading = "Options of kubectl")]
struct Cluster {
    /// The kubeconfig file [default: as for kubectl]
    #[arg(long, global = true)]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use.
    #[arg(long, global = true)]
    context: Option<String>,
    /// The user to act as.
    #[arg(long = "as", global = true, value_name = "USER")]
    user: Option<String>,
    /// The job's namespace [default: the context's]
    #[arg(short, long, global = true)]
    namespace: Option<String>,
    /// The namespace that the operator runs in.
    #[arg(long, global = true, env = "DECENT_NAMESPACE", default_value = decent_crds::DEFAULT_NAMESPACE)]
    operator_namespace: String,
}

#[derive(Subcommand)]
enum Command {
    /// Submit a batch script or a JSDL document. sbatch's options work here too.
    Submit(Box<submit::Options>),
    /// Send the local files that a Job waits for, or carry on an upload that was cut.
    Upload {
        #[arg(value_parser = job_name)]
        job: String,
        /// Where they are [default: at the inputs' own paths]
        sources: Vec<String>,
    },
    /// List jobs, or the members of one array.
    Queue {
        #[arg(value_parser = job_name, conflicts_with_all = ["selector", "all_namespaces"])]
        job: Option<String>,
        /// Only those with these labels, such as run=7.
        #[arg(short = 'l', long)]
        selector: Option<String>,
        #[arg(short = 'A', long)]
        all_namespaces: bool,
        #[arg(short, long, value_enum)]
        output: Option<Format>,
    },
    /// List the clusters that this site can place jobs on.
    Clusters {
        /// Only those with these labels.
        #[arg(short = 'l', long)]
        selector: Option<String>,
        #[arg(short, long, value_enum)]
        output: Option<Format>,
    },
    /// Print what a job has printed, in all its attempts.
    Logs(logs::Options),
    /// Fetch a job's outputs into a directory, even while it runs. Files of the same name are replaced.
    Get(get::Options),
    /// End jobs without deleting them. Their outputs so far are collected.
    Cancel(Which),
    /// Stop jobs at a checkpoint, or keep them from starting.
    Suspend(Which),
    /// Undo `suspend`.
    Resume(Which),
    /// Run jobs that have ended again, from the start.
    Rerun {
        #[command(flatten)]
        which: Which,
        /// Only the jobs, or an array's members, that have failed.
        #[arg(long)]
        failed: bool,
    },
    /// Ask a job for a checkpoint now.
    Checkpoint {
        #[arg(value_parser = job_name)]
        job: String,
        /// Return only once this site holds it.
        #[arg(long)]
        wait: bool,
        #[arg(short, long, value_enum)]
        output: Option<Format>,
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
        /// The cluster. It is needed for an array, whose members elsewhere run on.
        #[arg(long)]
        subsystem: Option<Name>,
    },
    /// Serve a page on this machine that shows the federation, its jobs and their logs.
    Ui(ui::Options),
    /// Say what is wrong with this site's installation, and the cure.
    Doctor {
        #[arg(short, long, value_enum)]
        output: Option<Format>,
    },
    /// Print a completion script. For bash: source <(decent completion bash)
    Completion { shell: clap_complete::Shell },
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
        Ok(self.config().await?.try_into()?)
    }

    async fn config(&self) -> Result<Config> {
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
        config.auth_info.impersonate = self.user.clone().or(config.auth_info.impersonate);
        Ok(config)
    }

    fn desk(&self, client: Client) -> results::Desk {
        results::Desk::new(client, &self.operator_namespace)
    }
}

fn complain(error: &anyhow::Error) -> ExitCode {
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    eprintln!(
        "decent: {}",
        format!("{error:#}").lines().map(print::harmless).collect::<Vec<_>>().join("\n")
    );
    ExitCode::FAILURE
}

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    run(Cli::parse()).await.unwrap_or_else(|error| complain(&error))
}

async fn run(Cli { cluster, command }: Cli) -> Result<ExitCode> {
    let desk = async || anyhow::Ok(cluster.desk(cluster.client().await?));
    let jobs = async || anyhow::Ok(Api::<Job>::default_namespaced(cluster.client().await?));
    let named = async |name: &str| jobs().await?.get(name).await.map_err(results::plainly);
    let order = async |order, which| steering::give(jobs().await?, order, which).await;
    let done = match command {
        Command::Submit(options) => return submit::run(cluster, *options).await,
        Command::Cancel(which) => return order(Order::Cancel, which).await,
        Command::Suspend(which) => return order(Order::Suspend, which).await,
        Command::Resume(which) => return order(Order::Resume, which).await,
        Command::Rerun { which, failed } => {
            return order(if failed { Order::RerunFailed } else { Order::Rerun }, which).await;
        }
        Command::Checkpoint { job, wait, output } => {
            steering::checkpoint(cluster.client().await?, &job, wait, output).await
        }
        Command::Upload { job, sources } => {
            upload::run(&desk().await?, &named(&job).await?, &sources).await
        }
        Command::Queue { job: Some(name), output, .. } => match (named(&name).await?, output) {
            (job, _) if job.spec.array.is_some() => {
                queue::members(&desk().await?, &job, output).await
            }
            (job, Some(format)) => print::one(&job, format),
            (job, None) => queue::jobs(vec![job], false, None),
        },
        Command::Queue { job: None, selector, all_namespaces, output } => {
            let api =
                if all_namespaces { Api::all(cluster.client().await?) } else { jobs().await? };
            queue::jobs(queue::list(&api, selector.as_deref()).await?, all_namespaces, output)
        }
        Command::Clusters { selector, output } => queue::clusters(
            queue::list(&Api::all(cluster.client().await?), selector.as_deref()).await?,
            output,
        ),
        Command::Ui(options) => {
            ui::serve(cluster.config().await?, &cluster.operator_namespace, options).await
        }
        Command::Doctor { output } => {
            return doctor::run(
                cluster.client().await?,
                &desk().await?,
                &cluster.operator_namespace,
                output,
            )
            .await;
        }
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "decent", &mut script);
            print::text(String::from_utf8(script)?)
        }
        Command::Logs(options) => logs::print(&desk().await?, &options).await,
        Command::Get(options) => get::fetch(desk().await?, options).await,
        Command::Explain { job: name } => {
            let job = named(&name).await?;
            print::text(explain::explain(&name, &job.spec, &job.status.unwrap_or_default())?)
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
        Command::DeclareLost { job, subsystem } => {
            moves::declare_lost(jobs().await?, &desk().await?, &job, subsystem.as_ref()).await
        }
    };
    done.map(|()| ExitCode::SUCCESS)
}
