//! Making two sites peers, with one command at each. These run with an administrator's own rights.

use crate::{api::RETRY, credentials::Vault};
use anyhow::{Context, Result, ensure};
use clap::Args;
use decent_crds::Subsystem;
use decent_link::{
    Failure, handler,
    identity::{Invitation, Trust},
    tls,
};
use decent_model::{Name, Peer, Span, SubsystemSpec, Tenant};
use decent_protocol::wire::{Card, Request};
use kube::{
    Api, Client, ResourceExt,
    api::{ObjectMeta, Patch},
};
use serde_json::json;

#[derive(Args)]
pub struct Terms {
    /// This site's clusters that the other may use, from any of its namespaces. The default is none.
    #[arg(long, value_name = "SUBSYSTEM", value_delimiter = ',')]
    share: Vec<Name>,
    /// The agent that runs its jobs there. They can read all that this agent's other jobs have.
    #[arg(long, default_value = "default")]
    agent: Name,
}

impl Terms {
    async fn card(
        &self,
        vault: &Vault,
        subsystems: &Api<Subsystem>,
        address: Option<String>,
    ) -> Result<Card> {
        for name in &self.share {
            let own = subsystems.get_opt(name).await?.filter(|it| it.spec.peer.is_none());
            own.with_context(|| format!("this site has no cluster of its own named {name}"))?;
        }
        let trust = vault.identity().await?.authority.trust;
        Ok(Card { site: trust.site, address, ca: trust.pem, clusters: self.share.clone() })
    }

    /// Admits the other site to our clusters, and gives each of its own a Subsystem here.
    async fn settle(
        &self,
        subsystems: &Api<Subsystem>,
        Card { site, address, ca, clusters }: Card,
    ) -> Result<()> {
        Trust::new(site.clone(), &ca)?;
        let known = subsystems.list(&Default::default()).await?.items;
        for own in known.iter().filter(|it| self.share.iter().any(|name| **name == it.name_any())) {
            let mut tenants = own.spec.tenants.clone();
            tenants.retain(|tenant| tenant.site != site);
            tenants.push(Tenant {
                site: site.clone(),
                namespaces: vec!["*".into()],
                agent: Some(self.agent.clone()),
            });
            let patch = json!({"metadata": {"resourceVersion": own.resource_version()}, "spec": {"tenants": tenants}});
            subsystems.patch(&own.name_any(), &Default::default(), &Patch::Merge(patch)).await?;
        }
        // A site is trusted by being named, even if it shares nothing.
        for theirs in if clusters.is_empty() { vec![site.clone()] } else { clusters } {
            let is_same = |it: &Subsystem| {
                it.spec.peer.as_ref().is_some_and(|peer| {
                    peer.site == site
                        && peer.subsystem.as_deref().unwrap_or(&it.name_any()) == &*theirs
                })
            };
            let peer = Peer {
                site: site.clone(),
                address: address.clone(),
                ca: ca.clone(),
                subsystem: Some(theirs.clone()),
            };
            let made = match known.iter().find(|it| is_same(it)) {
                Some(old) => {
                    subsystems
                        .patch(
                            &old.name_any(),
                            &Default::default(),
                            &Patch::Merge(json!({"spec": {"peer": peer}})),
                        )
                        .await?
                }
                None => {
                    let is_taken = known.iter().any(|it| it.name_any() == *theirs);
                    let name = Some(if is_taken {
                        format!("{site}-{theirs}")
                    } else {
                        theirs.to_string()
                    });
                    let spec = SubsystemSpec { peer: Some(peer), ..SubsystemSpec::default() };
                    subsystems
                        .create(
                            &Default::default(),
                            &Subsystem {
                                metadata: ObjectMeta { name, ..Default::default() },
                                spec,
                                status: None,
                            },
                        )
                        .await?
                }
            };
            eprintln!("The Subsystem {} stands for {theirs} at site {site}.", made.name_any());
        }
        Ok(())
    }
}

/// If this is cut short, it may be run again for the same answer.
pub async fn invite(
    client: Client,
    vault: &Vault,
    (site, address): (Name, String),
    terms: Terms,
    valid_for: Span,
) -> Result<()> {
    let subsystems = Api::all(client);
    let home = terms.card(vault, &subsystems, Some(address)).await?;
    ensure!(home.site != site, "that is this site's own name");
    if vault.card_of(&site).await?.is_none() {
        println!(
            "{}",
            Invitation { home, secret: vault.invite_peer(&site, valid_for).await? }.encode()?
        );
        eprintln!("Waiting for `decent-operator join` to be given that token at site {site}.");
    }
    let answer = async {
        loop {
            match vault.card_of(&site).await {
                Ok(Some(card)) => return card,
                _ => tokio::time::sleep(RETRY).await,
            }
        }
    };
    terms
        .settle(
            &subsystems,
            tokio::time::timeout(valid_for.0, answer).await.context("the token has expired")?,
        )
        .await?;
    vault.forget_invitation(&site).await
}

pub async fn join(
    client: Client,
    vault: &Vault,
    address: Option<String>,
    terms: Terms,
) -> Result<()> {
    let Invitation::<Card> { home, secret } =
        Invitation::decode(&std::io::read_to_string(std::io::stdin())?)?;
    let subsystems = Api::all(client);
    let card = terms.card(vault, &subsystems, address).await?;
    let (trust, credentials) = (
        Trust::new(home.site.clone(), &home.ca)?,
        vault.identity().await?.authority.operator_credentials()?,
    );
    let deaf =
        handler(|_, _| async { Err(Failure::unavailable("this connection is only for joining")) });
    let link =
        tls::dial(home.address.as_deref().unwrap_or_default(), &trust, credentials, deaf).await?;
    link.ask::<()>(&Request::Join { card, secret })
        .await
        .with_context(|| format!("site {} refused", home.site))?;
    terms.settle(&subsystems, home).await
}
