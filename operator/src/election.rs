//! Leader election among a site's replicas, on a Kubernetes Lease.

use crate::api::in_time;
use anyhow::{Result, bail};
use decent_link::{lock, now};
use decent_protocol::{
    leadership::{Candidate, Move, RENEWAL, TERM},
    lease::Holding,
};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{Api, ResourceExt, api::PostParams};
use std::{net::IpAddr, sync::Mutex};
use tokio::{sync::watch, time::timeout};

const LEASE: &str = decent_crds::LEASE;
const ADDRESS_ANNOTATION: &str = "decentsched.io/address";

pub struct Election {
    leases: Api<Lease>,
    me: String,
    holding: watch::Sender<Holding>,
    /// Where other replicas reach this one.
    address: Option<IpAddr>,
    /// Set once another has been seen to lead, with its address if it gave one.
    leader: Mutex<Option<Option<IpAddr>>>,
}

impl Election {
    pub fn new(
        client: kube::Client,
        namespace: &str,
        (me, address): (String, Option<IpAddr>),
    ) -> Self {
        let (holding, leader) = Default::default();
        Self { leases: Api::namespaced(client, namespace), me, holding, address, leader }
    }

    pub fn leader(&self) -> Option<Option<IpAddr>> {
        *lock(&self.leader)
    }

    /// Check it immediately before granting, promising or deciding anything.
    pub fn is_leader(&self) -> bool {
        self.holding.borrow().left(now().mono).is_some()
    }

    pub async fn won(&self) {
        let _ =
            self.holding.subscribe().wait_for(|holding| holding.left(now().mono).is_some()).await;
    }

    /// Returns only when another replica has taken over.
    pub async fn campaign(&self) -> Result<()> {
        let (mut candidate, mut failing) = (Candidate::default(), false);
        loop {
            let result = timeout(TERM / 2, self.round(&mut candidate))
                .await
                .unwrap_or_else(|late| Err(late.into()));
            match &result {
                Ok(Move::Resign) => bail!("another replica has become the leader"),
                Err(error) if !failing => tracing::warn!(%error, "cannot renew the leadership"),
                _ => {}
            }
            failing = result.is_err();
            tokio::time::sleep(if matches!(result, Ok(Move::Claim)) {
                RENEWAL
            } else {
                RENEWAL / 6
            })
            .await;
        }
    }

    async fn round(&self, candidate: &mut Candidate) -> Result<Move> {
        let found = in_time(self.leases.get_opt(LEASE)).await?.unwrap_or_default();
        let version = found.metadata.resource_version.as_deref().unwrap_or_default();
        let chosen = candidate.consider(&self.me, holder(&found), version, now().mono);
        if chosen != Move::Claim {
            let noted =
                found.annotations().get(ADDRESS_ANNOTATION).and_then(|text| text.parse().ok());
            *lock(&self.leader) = Some(noted.filter(|noted| Some(*noted) != self.address));
        } else {
            let asked = now().mono;
            self.write(found, &self.me).await?;
            self.holding.send_replace(candidate.claimed(asked));
        }
        Ok(chosen)
    }

    async fn write(&self, mut lease: Lease, holder: &str) -> Result<Lease> {
        lease.metadata.name = Some(LEASE.into());
        let notes = [
            (ADDRESS_ANNOTATION, self.address.map(|it| it.to_string())),
            (decent_crds::VERSION_ANNOTATION, Some(env!("CARGO_PKG_VERSION").into())),
        ];
        lease
            .annotations_mut()
            .extend(notes.map(|(name, value)| (name.into(), value.unwrap_or_default())));
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(holder.into()),
            lease_duration_seconds: Some(TERM.as_secs() as i32),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        match lease.metadata.resource_version {
            Some(_) => in_time(self.leases.replace(LEASE, &PostParams::default(), &lease)).await,
            None => in_time(self.leases.create(&PostParams::default(), &lease)).await,
        }
    }

    /// Lets a standby take over at once. If this fails, it waits out the term.
    pub async fn stand_down(&self) {
        self.holding.send_replace(Holding::Nothing);
        let release = async {
            let found = in_time(self.leases.get(LEASE))
                .await
                .ok()
                .filter(|found| holder(found) == self.me)?;
            self.write(found, "").await.ok()
        };
        let _ = timeout(RENEWAL, release).await;
    }
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}
