//! `decent-agent`: runs jobs on one batch cluster, from a login node, as an ordinary user.
//!
//! Each placement is a task ([`placement`]) that drives the protocol's state machine. One
//! [`planning`] task advises them all. The other modules bring news and do the work.

mod agent;
mod autostart;
mod batch;
mod bell;
mod cache;
mod doctor;
mod draft;
mod errands;
mod experience;
mod journal;
mod layout;
mod placement;
mod planning;
mod programs;
mod renewal;
mod round;
mod staging;
mod submission;
mod survey;
mod tidy;
mod uplink;

use anyhow::{Context, Result};
use clap::{Args, Parser, ValueEnum};
use decent_model::{Mebibytes, Name, Span, System};
use layout::Layout;
use std::{path::PathBuf, process::ExitCode};

/// Runs DecentSched jobs on one batch cluster.
#[derive(Parser)]
#[command(name = "decent-agent", version)]
enum Command {
    /// Join a site, with a token from `decent-operator invite` on standard input.
    Enrol(Place),
    /// Join a site with no token. It reads the site's CA on standard input, and prints the lines that admit
    /// this agent, for the Subsystem's spec. They hold nothing secret.
    Declare {
        #[command(flatten)]
        place: Place,
        /// The site's name.
        #[arg(long)]
        site: Name,
        /// Its operator's HOST:PORT.
        #[arg(long)]
        address: String,
        /// The Subsystem that the agent serves.
        subsystem: Name,
        /// The agent's name, as the Subsystem's tenants give it.
        #[arg(long, default_value = "default")]
        agent: Name,
    },
    /// Print, as JSON, which batch system is here and a first profile for it.
    Draft(Place),
    /// Serve the cluster until stopped. Running jobs outlive the agent.
    Run {
        #[command(flatten)]
        options: Options,
        /// Exit quietly if an agent already has the directory.
        #[arg(long)]
        unless_running: bool,
    },
    /// Have the agent started when this machine boots, and again whenever it dies.
    Autostart {
        #[command(flatten)]
        place: Place,
        #[arg(value_enum)]
        by: autostart::By,
        /// Undo that.
        #[arg(long, conflicts_with = "options")]
        remove: bool,
        /// The options of `run`.
        #[arg(last = true)]
        options: Vec<String>,
    },
    /// List the directories of jobs whose files were never collected. Nothing else removes them.
    Tidy {
        #[command(flatten)]
        place: Place,
        /// Remove those that were left this long ago, such as 30d.
        #[arg(long)]
        older_than: Option<Span>,
    },
    /// Test each checkpoint engine in a short batch job. The Subsystem advertises those that pass.
    /// An agent does this by itself wherever it finds DMTCP.
    Doctor(Options),
}

#[derive(Args)]
struct Place {
    /// The agent's directory, which the compute nodes must see at the same path [default: ~/.decentsched]
    #[arg(long, env = "DECENT_AGENT_DIR")]
    dir: Option<PathBuf>,
}

#[derive(Args)]
struct Options {
    #[command(flatten)]
    place: Place,
    /// The batch system.
    #[arg(long, value_enum, default_value = "slurm")]
    backend: BackendKind,
    /// The time between surveys of the batch system [default: 30s, or 1s for the local back end]
    #[arg(long)]
    poll: Option<Span>,
    /// The longest that a file written on a compute node may take to show here [default: 1m, or 1s for the local back end]
    #[arg(long)]
    spool_delay: Option<Span>,
    /// The most of jobs' inputs and outputs to keep for later jobs, for up to a day. Nothing is kept when room is short.
    #[arg(long, default_value = "20Gi")]
    cache_size: Mebibytes,
    /// For the local back end: the number of nodes to pretend that this host is.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    nodes: u32,
    /// For the local back end: the CPUs of each [default: this host's]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    cpus: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum BackendKind {
    Slurm,
    Torque,
    /// OpenPBS or PBS Professional.
    Openpbs,
    /// Processes on this host.
    Local,
}

impl Place {
    fn dir(&self) -> Result<PathBuf> {
        let default = || Some(std::env::home_dir()?.join(".decentsched"));
        self.dir.clone().or_else(default).context("there is no home directory; give --dir")
    }
}

fn main() -> Result<ExitCode> {
    if std::env::current_exe().is_ok_and(|me| me.ends_with(decent_ckpt::PROGRAM)) {
        return Ok(decent_ckpt::main());
    }
    run(Command::parse()).map(|()| ExitCode::SUCCESS)
}

#[tokio::main(worker_threads = 2)]
async fn run(command: Command) -> Result<()> {
    decent_link::begin_daemon();
    match command {
        Command::Enrol(place) => {
            uplink::enrol(
                &Layout::claim(&place.dir()?)?,
                &std::io::read_to_string(std::io::stdin())?,
            )
            .await
        }
        Command::Declare { place, site, address, subsystem, agent } => {
            let ca = std::io::read_to_string(std::io::stdin())?;
            uplink::declare(
                &Layout::claim(&place.dir()?)?,
                decent_link::identity::Home { site, address, ca, subsystem, agent },
            )
        }
        Command::Draft(place) => draft::print(&place.dir()?).await,
        Command::Autostart { place, by, remove, options } => {
            let layout = Layout::visit(&place.dir()?).context("this agent is not enrolled")?;
            Command::parse_from(["decent-agent", "run"].map(String::from).iter().chain(&options));
            autostart::arrange(&layout, by, (!remove).then_some(&options))
        }
        Command::Tidy { place, older_than } => {
            tidy::by_hand(&Layout::visit(&place.dir()?)?, older_than)
        }
        Command::Run { options, unless_running } => {
            let layout = match Layout::claim(&options.place.dir()?) {
                Err(error) if unless_running && error.is::<layout::Taken>() => return Ok(()),
                claimed => claimed?,
            };
            let (backend, settings) = cluster(options, &layout)?;
            agent::Agent::serve(layout, backend, settings).await
        }
        Command::Doctor(options) => {
            let layout =
                Layout::visit(&options.place.dir()?).context("this agent is not enrolled")?;
            let (backend, settings) = cluster(options, &layout)?;
            doctor::report(&layout, &*backend, &settings).await
        }
    }
}

fn cluster(
    options: Options,
    layout: &Layout,
) -> Result<(Box<dyn batch::Backend>, agent::Settings)> {
    let sidecar = programs::set_down(layout)?;
    let (backend, poll, spool_delay): (Box<dyn batch::Backend>, _, _) = match options.backend {
        BackendKind::Slurm => (Box::new(batch::Slurm::new(layout)?), 30, 60),
        BackendKind::Torque => (Box::new(batch::Pbs::new(System::Torque)?), 30, 60),
        BackendKind::Openpbs => (Box::new(batch::Pbs::new(System::OpenPbs)?), 30, 60),
        BackendKind::Local => {
            (Box::new(batch::Local::new(layout, options.nodes, options.cpus)?), 1, 1)
        }
    };
    let settings = agent::Settings {
        sidecar,
        cache_size: options.cache_size.bytes(),
        poll: options.poll.unwrap_or(Span::secs(poll)).0,
        spool_delay: options.spool_delay.unwrap_or(Span::secs(spool_delay)).0,
    };
    Ok((backend, settings))
}
