//! `decent-operator`: one site of the federation.
//!
//! A site plays three roles. It is the [`origin`] of its own Jobs, the host of the jobs that its
//! agents run ([`relay`], [`guests`]), and a [`witness`] for its peers. [`federation`] knows who
//! its neighbours and agents are, and [`server`] lets them in.

mod api;
mod credentials;
mod election;
mod events;
mod federation;
mod guests;
mod health;
mod installing;
mod joining;
mod metrics;
mod origin;
mod relay;
mod results;
mod server;
mod site;
mod witness;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use decent_model::{Mebibytes, Name, Span};
use std::{net::SocketAddr, path::PathBuf};

/// The DecentSched operator. It finds its Kubernetes cluster as kubectl does.
#[derive(Parser)]
#[command(name = "decent-operator", version)]
struct Cli {
    /// The namespace that holds this site's keys.
    #[arg(long, global = true, env = "DECENT_NAMESPACE", default_value = decent_crds::DEFAULT_NAMESPACE)]
    namespace: String,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the site until stopped.
    Run(Box<Settings>),
    /// Print the site's certificate authority, for its peers' Subsystems. It is created if need be.
    Identity {
        /// The site's name, by which its peers know it.
        #[arg(long, env = "DECENT_SITE")]
        site: Name,
    },
    /// Print a single-use token for `decent-agent enrol`.
    Invite {
        #[command(flatten)]
        agent: AgentName,
        /// The operator's HOST:PORT, as the agent reaches it.
        #[arg(long)]
        address: String,
        /// How long the token may wait to be used.
        #[arg(long, default_value = "24h")]
        valid_for: Span,
    },
    /// Put an agent on a login node over your own ssh, draft its Subsystem, enrol it and start it.
    InstallAgent(installing::Options),
    /// Print a single-use token for `decent-operator join` at another site, and wait until that has been run.
    InvitePeer {
        /// The other site's name.
        site: Name,
        /// This operator's HOST:PORT, as the other site reaches it.
        #[arg(long)]
        address: String,
        #[command(flatten)]
        terms: joining::Terms,
        /// How long the token may wait to be used.
        #[arg(long, default_value = "24h")]
        valid_for: Span,
    },
    /// Become the peer of the site whose token is on standard input.
    Join {
        /// This operator's HOST:PORT, as the other site reaches it. Without one, this site only dials.
        #[arg(long)]
        address: Option<String>,
        #[command(flatten)]
        terms: joining::Terms,
    },
    /// Bring the CustomResourceDefinitions up to this release. `helm upgrade` runs this.
    ApplyCrds,
    /// Disconnect an agent, and refuse its key from now on.
    Revoke(AgentName),
    /// Say that the site has been restored from a backup. Run it before the operator starts.
    Restored,
}

#[derive(Args)]
struct AgentName {
    /// The Subsystem that the agent serves.
    subsystem: Name,
    /// The agent's name, as the Subsystem's tenants give it.
    #[arg(long, default_value = "default")]
    agent: Name,
}

#[derive(Args)]
struct Settings {
    /// The site's name, by which its peers know it.
    #[arg(long, env = "DECENT_SITE")]
    site: Name,
    /// The directory for checkpoints, logs and outputs. Replicas must share it.
    #[arg(long, env = "DECENT_STORE")]
    store: PathBuf,
    /// Keep checkpoints, inputs and outputs in S3 instead, as the AWS_* variables say how to reach it.
    /// Logs and records stay in the directory.
    #[arg(long, env = "DECENT_S3", value_name = "s3://BUCKET/PREFIX")]
    s3: Option<String>,
    /// The most that all jobs' checkpoints, inputs and outputs may take, such as 20Ti [default: no limit]
    #[arg(long)]
    store_quota: Option<Mebibytes>,
    /// The most that one job's may take [default: no limit]
    #[arg(long)]
    job_quota: Option<Mebibytes>,
    /// Hosts that jobs' URLs may name though their addresses are not public, and that need no HTTPS.
    #[arg(long, value_delimiter = ',', value_name = "HOST,…")]
    private_hosts: Vec<String>,
    /// Where peers and agents connect.
    #[arg(long, default_value = "0.0.0.0:7443")]
    listen: SocketAddr,
    /// Where the apiserver's service proxy connects, for `decent logs` and `decent get`.
    #[arg(long, default_value = "0.0.0.0:8443")]
    results_listen: SocketAddr,
    /// Where /metrics, /healthz and /readyz are served, without TLS [default: nowhere]
    #[arg(long)]
    health_listen: Option<SocketAddr>,
    /// This replica's address. With it, a standby passes connections on to the leader.
    #[arg(long, env = "DECENT_POD_IP")]
    pod_ip: Option<std::net::IpAddr>,
    /// A TLS Secret that holds the site's certificate authority, as cert-manager makes one [default: the site makes its own]
    #[arg(long, value_name = "SECRET")]
    authority: Option<String>,
    /// The lease of a job that does not name one.
    #[arg(long, default_value = "30m")]
    lease: Span,
    /// How this site's jobs choose a cluster: soonest, or decentsched for the published rule.
    #[arg(long, default_value = "soonest")]
    dispatch: decent_scheduler::dispatch::Rule,
    /// How often a queued job looks for a better cluster [default: 1m, or 2m for decentsched]
    #[arg(long)]
    review_interval: Option<Span>,
    /// How long a deleted Job's logs, outputs and last checkpoint are kept.
    #[arg(long, default_value = "7d")]
    retention: Span,
    /// How long an agent's certificate lasts. A connected agent renews it by itself.
    #[arg(long, default_value = "90d")]
    certificate_life: Span,
    /// This replica's name. No two may have the same.
    #[arg(long, env = "DECENT_REPLICA", default_value = "operator")]
    replica: Name,
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let Cli { namespace, command } = Cli::parse();
    decent_link::begin_daemon();
    let client = kube::Client::try_default().await?;
    let vault = credentials::Vault::new(client.clone(), &namespace);
    match command {
        Command::Run(settings) => return site::serve(client, namespace, vault, *settings).await,
        Command::Identity { site } => {
            print!("{}", vault.identity_or_new(&site).await?.authority.trust.pem)
        }
        Command::Invite { agent: AgentName { subsystem, agent }, address, valid_for } => {
            println!("{}", vault.invite((subsystem, agent), address, valid_for).await?.encode()?);
        }
        Command::Revoke(AgentName { subsystem, agent }) => {
            vault.revoke(&(subsystem, agent)).await?
        }
        Command::InstallAgent(options) => installing::install(client, &vault, options).await?,
        Command::InvitePeer { site, address, terms, valid_for } => {
            joining::invite(client, &vault, (site, address), terms, valid_for).await?
        }
        Command::Join { address, terms } => joining::join(client, &vault, address, terms).await?,
        Command::ApplyCrds => api::apply_definitions(client).await?,
        Command::Restored => vault.mark_restored().await?,
    }
    Ok(())
}
