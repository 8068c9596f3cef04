//! `decent-agent`: runs jobs on one batch cluster, from a login node, as an ordinary user.
//!
//! Each placement is a task ([`placement`]) that drives the protocol's state machine. One
//! [`planning`] task advises them all. The other modules bring news and do the work.

mod agent;
mod batch;
mod bell;
mod doctor;
mod experience;
mod journal;
mod layout;
mod placement;
mod planning;
mod renewal;
mod round;
mod staging;
mod submission;
mod survey;
mod uplink;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser, ValueEnum};
use decent_model::Span;
use layout::Layout;
use std::path::PathBuf;

/// Runs DecentSched jobs on one batch cluster.
#[derive(Parser)]
#[command(name = "decent-agent", version)]
enum Command {
    /// Join a site, with a token from `decent-operator invite` on standard input.
    Enrol(Place),
    /// Serve the cluster until stopped. Running jobs outlive the agent.
    Run(Options),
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
    /// The sidecar, at a path that the compute nodes see [default: decent-ckpt beside this program]
    #[arg(long)]
    sidecar: Option<PathBuf>,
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
    /// Processes on this host.
    Local,
}

impl Place {
    fn dir(&self) -> Result<PathBuf> {
        let default = || Some(std::env::home_dir()?.join(".decentsched"));
        self.dir.clone().or_else(default).context("there is no home directory; give --dir")
    }
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let command = Command::parse();
    decent_link::begin_daemon();
    match command {
        Command::Enrol(place) => {
            uplink::enrol(
                &Layout::claim(&place.dir()?)?,
                &std::io::read_to_string(std::io::stdin())?,
            )
            .await
        }
        Command::Run(options) => {
            let layout = Layout::claim(&options.place.dir()?)?;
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
    let sidecar = options.sidecar.map_or_else(
        || std::env::current_exe().map(|me| me.with_file_name("decent-ckpt")),
        std::path::absolute,
    )?;
    ensure!(sidecar.is_file(), "the sidecar is not at {}; give --sidecar", sidecar.display());
    let (backend, poll, spool_delay): (Box<dyn batch::Backend>, _, _) = match options.backend {
        BackendKind::Slurm => (Box::new(batch::Slurm::new(layout)?), 30, 60),
        BackendKind::Local => {
            (Box::new(batch::Local::new(layout, options.nodes, options.cpus)?), 1, 1)
        }
    };
    let settings = agent::Settings {
        sidecar,
        poll: options.poll.unwrap_or(Span::secs(poll)).0,
        spool_delay: options.spool_delay.unwrap_or(Span::secs(spool_delay)).0,
    };
    Ok((backend, settings))
}
