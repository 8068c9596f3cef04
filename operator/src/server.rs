//! Letting callers in: who each one is, and which requests that entitles it to make.

use crate::{credentials::AgentId, relay, site::Site};
use decent_link::{
    Failure, Handler, Limits, Link, Reply, handler,
    identity::{Certificate, Role},
    tls,
};
use decent_model::{Host, Name};
use decent_protocol::wire::Request;
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

/// The most connections on a port that have not yet shown a right to be there.
const MAX_UNPROVEN: usize = 256;
/// How long a stranger has to enrol or to show a ticket.
const STRANGER_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub enum Caller {
    Peer(Name),
    Agent(Host, Certificate),
    /// The flag is set once it has shown a good ticket.
    Stranger(Certificate, Arc<AtomicBool>),
}

/// Hands each connection to `serve`, which drops the permit once the caller has proved itself.
pub async fn accept_each<F>(
    listener: &TcpListener,
    serve: impl Fn(TcpStream, OwnedSemaphorePermit) -> F,
) where
    F: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    let room = Arc::new(Semaphore::new(MAX_UNPROVEN));
    loop {
        match listener.accept().await {
            Ok((socket, _)) => drop(
                room.clone().try_acquire_owned().map(|permit| tokio::spawn(serve(socket, permit))),
            ),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(crate::api::RETRY).await;
            }
        }
    }
}

pub async fn listen(site: Arc<Site>, listener: TcpListener) {
    accept_each(&listener, |socket, permit| admit(site.clone(), socket, permit)).await;
}

async fn admit(
    site: Arc<Site>,
    socket: TcpStream,
    permit: OwnedSemaphorePermit,
) -> anyhow::Result<()> {
    let (stream, certificate) = tls::accept(socket, site.authority.operator_credentials()?).await?;
    let caller = identify(&site, certificate)?;
    let limits =
        if matches!(caller, Caller::Stranger(..)) { Limits::STRANGER } else { Limits::TRUSTED };
    let link = Link::start(stream, false, limits, answering(site.clone(), caller.clone()));
    match caller {
        Caller::Peer(peer) => {
            drop(permit);
            site.federation.keep_peer_link(&peer, link).await;
        }
        Caller::Agent(host, _) => {
            drop(permit);
            site.federation.keep_agent_link(&host, link).await;
        }
        Caller::Stranger(_, proven) => {
            if timeout(STRANGER_PATIENCE, link.closed()).await.is_err()
                && !proven.load(Ordering::Relaxed)
            {
                link.close();
            }
        }
    }
    Ok(())
}

fn identify(site: &Site, certificate: Certificate) -> anyhow::Result<Caller> {
    let key = certificate.key()?;
    let directory = site.federation.read();
    Ok(
        if let Some(peer) = directory
            .peers
            .values()
            .find(|peer| peer.trust.vouches_for(&certificate, Role::Operator))
        {
            Caller::Peer(peer.trust.site.clone())
        } else if let Some(((subsystem, agent), known)) =
            directory.agents.iter().find(|(_, agent)| agent.key == key)
            && (known.is_declared || site.authority.trust.vouches_for(&certificate, Role::Agent))
        {
            Caller::Agent(
                Host {
                    site: site.name.clone(),
                    subsystem: subsystem.clone(),
                    agent: agent.clone(),
                    key,
                },
                certificate,
            )
        } else {
            Caller::Stranger(certificate, Arc::default())
        },
    )
}

pub fn answering(site: Arc<Site>, caller: Caller) -> Handler {
    handler(move |request, body| answer(site.clone(), caller.clone(), request, body))
}

async fn answer(
    site: Arc<Site>,
    caller: Caller,
    request: Request,
    body: Vec<u8>,
) -> Result<Reply, Failure> {
    let certify = |shown| {
        Reply::of(
            &site
                .authority
                .certify_agent(shown, site.settings.certificate_life.0)
                .map_err(Failure::refused)?,
        )
    };
    match (&caller, request) {
        (Caller::Agent(_, shown), Request::Certify) => certify(shown),
        (Caller::Agent(host, _), Request::Heartbeat(load)) => {
            Reply::of(&site.federation.heartbeat(host, load))
        }
        (Caller::Agent(host, _), Request::ToOrigin { origin, message, .. }) => {
            relay::to_origin(&site, host, origin, message, body).await
        }

        (Caller::Stranger(..) | Caller::Peer(_), Request::Join { card, secret }) => {
            Reply::of(&site.vault.join(&card, &secret).await?)
        }
        (Caller::Peer(peer), Request::Advertise(advert)) => {
            Reply::of(&site.federation.advertised(peer, advert))
        }
        (Caller::Peer(peer), Request::ToOrigin { origin, from: Some(host), message })
            if origin == site.name && host.site == *peer =>
        {
            crate::origin::answer(&site, &host, message, body).await
        }
        (Caller::Peer(peer), Request::ToAgent { origin, host, message })
            if origin == *peer && host.site == site.name =>
        {
            relay::to_own_agent(&site, origin, host, message).await
        }
        (Caller::Peer(peer), Request::Promise(terms)) if terms.id.origin == *peer => {
            Reply::of(&site.witness.promise(&site, terms).await?)
        }
        (Caller::Peer(peer), _) => {
            Err(Failure::refused(format!("site {peer} may speak only for its own jobs and agents")))
        }

        (
            Caller::Stranger(shown, _) | Caller::Agent(_, shown),
            Request::Enrol { subsystem, agent, secret },
        ) => {
            let (id, key): (AgentId, _) =
                ((subsystem, agent), shown.key().map_err(Failure::refused)?);
            site.vault.enrol(&id, &secret, key).await?;
            tracing::info!(subsystem = %id.0, agent = %id.1, "enrolled");
            certify(shown)
        }
        (Caller::Stranger(shown, proven), Request::Attest(tickets)) => {
            let grants =
                site.witness.attest(&site, shown.key().map_err(Failure::refused)?, tickets).await?;
            proven.fetch_or(grants.iter().any(Option::is_some), Ordering::Relaxed);
            Reply::of(&grants)
        }
        (Caller::Agent(..), _) => Err(Failure::refused("an agent may not make that request")),
        (Caller::Stranger(..), _) => Err(Failure::refused(format!(
            "site {} does not accept this certificate: it is from no peer, or it is revoked or has expired",
            site.name
        ))),
    }
}
