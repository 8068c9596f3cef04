//! Carrying messages between origins and agents. An agent speaks only to its own site's operator,
//! which vouches for it to origins, and admits to it only the listed tenants.

use crate::{guests, origin, site::Site};
use decent_link::{Failure, Reply};
use decent_model::{Host, Name, admits};
use decent_protocol::wire::{Request, ToAgent, ToOrigin, Verdict};
use std::sync::Arc;

/// From one of this site's agents.
pub async fn to_origin(
    site: &Arc<Site>,
    from: &Host,
    origin: Name,
    message: ToOrigin,
    body: Vec<u8>,
) -> Result<Reply, Failure> {
    if origin == site.name {
        return origin::answer(site, from, message, body).await;
    }
    let reports = match &message {
        ToOrigin::Sync(reports) => &reports[..],
        ToOrigin::Data(..) => &[],
    };
    let ids: Vec<_> = reports.iter().map(|report| report.id.clone()).collect();
    reports
        .iter()
        .filter(|report| report.id.origin == origin)
        .for_each(|report| guests::reported(site, from, report));
    let link = site.federation.read().peer_link(&origin)?;
    let reply = link
        .call(
            &Request::ToOrigin { origin: origin.clone(), from: Some(from.clone()), message },
            body,
        )
        .await?;
    if !ids.is_empty() {
        let answered = ids.iter().zip(reply.read::<Vec<Verdict>>()?);
        answered
            .filter(|(id, verdict)| id.origin == origin && verdict.order.is_farewell())
            .for_each(|(id, _)| guests::left(site, from, id));
    }
    Ok(reply)
}

/// From this site as an origin, to an agent anywhere.
pub async fn to_agent(site: &Site, host: &Host, message: ToAgent) -> Result<Reply, Failure> {
    let (origin, host) = (site.name.clone(), host.clone());
    if host.site == site.name {
        return to_own_agent(site, origin, host, message).await;
    }
    let link = site.federation.read().peer_link(&host.site)?;
    link.call(&Request::ToAgent { origin, host, message }, Vec::new()).await
}

/// From an origin whose identity has been checked.
pub async fn to_own_agent(
    site: &Site,
    origin: Name,
    host: Host,
    message: ToAgent,
) -> Result<Reply, Failure> {
    let own_business = match &message {
        ToAgent::Offer(offer) => offer.id.origin == origin && offer.placement.host == host,
        ToAgent::Nudge(ids) => ids.iter().all(|id| id.origin == origin),
        ToAgent::Errand(errand) => errand.id.origin == origin && errand.id.number == 0,
        ToAgent::Inventory { .. } => true,
        ToAgent::Describe(_) | ToAgent::Evict(_) => false,
    };
    if !own_business {
        return Err(Failure::refused(format!("site {origin} may speak only for its own jobs")));
    }
    let namespace = match &message {
        ToAgent::Offer(offer) => Some(&offer.namespace),
        ToAgent::Errand(errand) => Some(&errand.namespace),
        _ => None,
    };
    if let Some(namespace) = namespace {
        let directory = site.federation.read();
        let mut tenants = directory.tenants(&host.subsystem, &origin);
        if !tenants
            .any(|tenant| tenant.agent() == &*host.agent && admits(&tenant.namespaces, namespace))
        {
            return Err(Failure::refused(format!(
                "its tenants do not include the namespace {namespace} of site {origin}"
            )));
        }
    }
    pass_on(site, origin, host, message).await
}

pub async fn pass_on(
    site: &Site,
    origin: Name,
    host: Host,
    message: ToAgent,
) -> Result<Reply, Failure> {
    let link = site.federation.read().agent_link(&host)?;
    link.call(&Request::ToAgent { origin, host, message }, Vec::new()).await
}
