//! What the operator's tasks share, and the order in which they start.

use crate::{
    Settings,
    credentials::{Identity, Vault},
    election::Election,
    federation::{self, Federation},
    guests::{self, Guests},
    health::{self, Replica},
    metrics::Counts,
    origin::{self, Origin, archive::Archive},
    results, server,
    witness::Witness,
};
use anyhow::{Context, Result};
use decent_link::identity::{Authority, random_secret};
use decent_model::Name;
use decent_store::disk::{self, Outlives};
use std::{net::SocketAddr, sync::Arc};
use tokio::{
    net::{TcpListener, TcpStream},
    signal::unix::{SignalKind, signal},
};

/// Locks are taken in the order of these fields, and none is held across an await.
pub struct Site {
    pub name: Name,
    /// The operator's own.
    pub namespace: String,
    pub settings: Settings,
    pub client: kube::Client,
    pub vault: Vault,
    pub authority: Authority,
    /// Rises each time the site is restored from a backup.
    pub era: u64,
    pub origin: Origin,
    pub guests: Guests,
    pub federation: Federation,
    pub witness: Witness,
    pub election: Arc<Election>,
    pub counts: Counts,
}

pub async fn serve(
    client: kube::Client,
    namespace: String,
    vault: Vault,
    settings: Settings,
) -> Result<()> {
    disk::private_dir(&settings.store)?;
    let replica = &settings.replica;
    let own_files =
        ["lock", "name"].map(|ending| settings.store.join(format!("{replica}.{ending}")));
    let _only_one = disk::try_lock(&own_files[0])?.with_context(|| {
        format!("a replica named {replica} is already running; give each its own --replica")
    })?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let in_pod = settings.pod_ip.is_some();
    let election = Arc::new(Election::new(
        client.clone(),
        &namespace,
        (candidate_name(&settings)?, settings.pod_ip),
    ));
    let me = Arc::new(Replica { election: election.clone(), site: Default::default() });
    if let Some(address) = settings.health_listen {
        tokio::spawn(health::listen(me.clone(), bind(address).await?));
    }
    let lead = async {
        tokio::select! {
            () = election.won() => {}
            failed = pass_on(&election, settings.listen), if in_pod => failed?,
            failed = pass_on(&election, settings.results_listen), if in_pod => failed?,
        }
        start(client, (namespace, vault), settings, &me).await
    };
    tokio::select! {
        result = election.campaign() => return result,
        result = lead => result?,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    election.stand_down().await;
    // No pod will have this name again.
    Ok(own_files.iter().filter(|_| in_pod).try_for_each(|path| disk::remove_file(path))?)
}

async fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

/// A Service leads to every replica, so a standby hands connections to the leader, TLS and all.
async fn pass_on(election: &Election, address: SocketAddr) -> Result<()> {
    server::accept_each(&bind(address).await?, |mut socket, permit| {
        let leader = election.leader().flatten();
        async move {
            let connect = TcpStream::connect((leader.context("no replica leads")?, address.port()));
            let mut onward = tokio::time::timeout(crate::api::RETRY * 3, connect).await??;
            drop(permit);
            [&socket, &onward].iter().try_for_each(|socket| socket.set_nodelay(true))?;
            Ok(tokio::io::copy_bidirectional_with_sizes(
                &mut socket,
                &mut onward,
                64 << 10,
                64 << 10,
            )
            .await
            .map(drop)?)
        }
    })
    .await;
    Ok(())
}

/// The lock on the store keeps a name unique only among replicas that share it. One that was given
/// another store by mistake must not take itself for the leader.
fn candidate_name(Settings { store, replica, .. }: &Settings) -> Result<String> {
    const FORMAT: u32 = 1;
    let path = store.join(format!("{replica}.name"));
    if let Some(name) = disk::read_versioned(&path, FORMAT)? {
        return Ok(name);
    }
    let name = format!("{replica}_{:.8}", random_secret()?);
    disk::write_versioned(&path, FORMAT, &name, Outlives::PowerCut)?;
    Ok(name)
}

/// Everything is read only now, as the leader, so that no earlier leader's work is missed.
async fn start(
    client: kube::Client,
    (namespace, vault): (String, Vault),
    settings: Settings,
    me: &Replica,
) -> Result<()> {
    let Identity { authority, era, restoring } =
        vault.use_authority(&settings.site, settings.authority.as_deref()).await?;
    let site = Arc::new(Site {
        name: settings.site.clone(),
        origin: Origin::new(Archive::open(&settings).await?, restoring)?,
        witness: Witness::load(&settings.store, era)?,
        federation: Federation::new(settings.site.clone()),
        guests: Guests::default(),
        namespace,
        settings,
        client,
        vault,
        authority,
        era,
        election: me.election.clone(),
        counts: Counts::default(),
    });
    let _ = me.site.set(site.clone());
    let follow = federation::follow(site.clone());
    let serve = async {
        site.federation.loaded().await;
        tokio::spawn(server::listen(site.clone(), bind(site.settings.listen).await?));
        tokio::spawn(results::listen(site.clone(), bind(site.settings.results_listen).await?));
        tokio::spawn(guests::keep_tidy(site.clone()));
        tracing::info!(site = %site.name, "serving");
        origin::run(site.clone()).await
    };
    tokio::try_join!(follow, serve).map(drop)
}
