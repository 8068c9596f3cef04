//! One task for each peer: dialling it, telling it of our clusters, and measuring the link. A peer
//! that is silent holds up only its own task.

use crate::{
    server::{Caller, answering},
    site::Site,
};
use decent_link::{Link, tls};
use decent_model::Name;
use decent_protocol::wire::{Advert, Request};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::time::sleep;

const ADVERT_PACE: Duration = Duration::from_millis(100);
const REDIAL: Duration = Duration::from_secs(1);
const PROBE_INTERVAL: Duration = Duration::from_secs(600);
const PROBE_BYTES: usize = 256 << 10;

pub async fn tend(site: Arc<Site>, peer: Name) {
    // The peer may pass offers on as soon as we dial, and those need the tenants and the agents.
    site.federation.loaded().await;
    tokio::join!(dial(&site, &peer), advertise(&site, &peer), measure(&site, &peer));
}

fn note_trouble(site: &Site, peer: &Name, trouble: Option<String>) {
    if site.federation.read().peers.get(peer).is_some_and(|known| known.trouble != trouble) {
        trouble.iter().for_each(|trouble| tracing::warn!(%peer, trouble));
        site.federation
            .change(|directory| directory.peers.get_mut(peer).map(|known| known.trouble = trouble));
    }
}

async fn dial(site: &Arc<Site>, peer: &Name) {
    let way = site
        .federation
        .read()
        .peers
        .get(peer)
        .and_then(|known| Some((known.address.clone()?, known.trust.clone())));
    let Some((address, trust)) = way else { return };
    loop {
        let connect = async {
            let handler = answering(site.clone(), Caller::Peer(peer.clone()));
            let link = tls::dial(&address, &trust, site.authority.operator_credentials()?, handler)
                .await?;
            // A site that does not know us completes the handshake all the same.
            let greeting = link
                .ask::<()>(&Request::Advertise(advert(site, peer)))
                .await
                .inspect_err(|_| link.close());
            anyhow::Ok(greeting.map(|()| link)?)
        };
        match connect.await {
            Ok(link) => {
                note_trouble(site, peer, None);
                site.federation.keep_peer_link(peer, link).await;
            }
            Err(error) => note_trouble(site, peer, Some(format!("{error:#}"))),
        }
        sleep(REDIAL).await;
    }
}

/// The best link to the peer, and the number of connections that it has had.
fn connection(site: &Site, peer: &Name) -> Option<(Link, u64)> {
    let directory = site.federation.read();
    directory.peers.get(peer).and_then(|known| Some((known.link()?.clone(), known.connections)))
}

fn advert(site: &Site, peer: &Name) -> Advert {
    Advert { era: site.era, clusters: site.federation.read().clusters_for(peer) }
}

async fn advertise(site: &Site, peer: &Name) {
    let (mut changes, mut sent) = (site.federation.changes(), None);
    loop {
        changes.mark_unchanged();
        let advert = advert(site, peer);
        if let Some((link, connections)) = connection(site, peer)
            && sent.as_ref() != Some(&(connections, advert.clone()))
        {
            let result = link.ask::<()>(&Request::Advertise(advert.clone())).await;
            sent = result.ok().map(|()| (connections, advert));
            sleep(if sent.is_some() { ADVERT_PACE } else { REDIAL }).await;
        } else if changes.changed().await.is_err() {
            return;
        }
    }
}

async fn measure(site: &Site, peer: &Name) {
    loop {
        let probe = async {
            let (link, _) = connection(site, peer)?;
            let began = Instant::now();
            link.call(&Request::Ping, vec![0; PROBE_BYTES]).await.ok()?;
            Some(PROBE_BYTES as f64 / began.elapsed().as_secs_f64())
        };
        let speed = probe.await;
        if let Some(speed) = speed {
            let blend =
                |known: Option<f64>| Some(known.map_or(speed, |known| f64::midpoint(known, speed)));
            site.federation.change(|directory| {
                directory.peers.get_mut(peer).map(|known| known.speed = blend(known.speed))
            });
        }
        sleep(if speed.is_some() { PROBE_INTERVAL } else { REDIAL }).await;
    }
}
