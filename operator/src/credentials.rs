//! The site's authority and its agents' keys, kept in Secrets.

use crate::api::{in_time, unless};
use anyhow::{Context, Result, ensure};
use decent_link::{
    Failure,
    identity::{Authority, Home, Invitation, random_secret},
    now,
};
use decent_model::{Digest, Name, Span, Time};
use decent_protocol::wire::Card;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Client,
    api::{DeleteParams, ObjectMeta, PostParams},
    core::DeserializeGuard,
};
use std::str::FromStr;

const SITE_SECRET: &str = "decentsched-site";
pub const LABEL: &str = "decentsched.io/credential";
const FORMAT: u32 = 1;

/// A Subsystem, and one of its agents.
pub type AgentId = (Name, Name);

pub struct Identity {
    pub authority: Authority,
    pub era: u64,
    /// It has been restored from a backup, and its neighbours have not all reported.
    pub restoring: bool,
}

pub struct Vault {
    secrets: Api<Secret>,
    pub watchable: Api<DeserializeGuard<Secret>>,
}

fn field<T: FromStr>(secret: &Secret, key: &str) -> Option<T> {
    str::from_utf8(&secret.data.as_ref()?.get(key)?.0).ok()?.parse().ok()
}

fn set(secret: &mut Secret, key: &str, value: impl ToString) {
    secret.data.get_or_insert_default().insert(key.into(), ByteString(value.to_string().into()));
}

fn blank(name: &str, kind: &str) -> Secret {
    let metadata = ObjectMeta {
        name: Some(name.into()),
        labels: Some([(LABEL.into(), kind.into())].into()),
        ..ObjectMeta::default()
    };
    let mut secret = Secret { metadata, ..Secret::default() };
    set(&mut secret, "format", FORMAT);
    secret
}

fn agent_secret((subsystem, agent): &AgentId) -> String {
    format!(
        "agent-{subsystem}-{agent}-{:.6}",
        Digest::of(format!("{subsystem}/{agent}").as_bytes())
    )
}

fn peer_secret(site: &Name) -> String {
    format!("invited-{site}")
}

/// The agent that a Secret is about, and its key, once it has enrolled.
pub fn enrolled(secret: &Secret) -> Option<(AgentId, Digest)> {
    Some(((field(secret, "subsystem")?, field(secret, "agent")?), field(secret, "key")?))
}

fn era(secret: &Secret) -> Option<u64> {
    field(secret, "era").filter(|_| secret.metadata.name.as_deref() == Some(SITE_SECRET))
}

impl Vault {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self {
            secrets: Api::namespaced(client.clone(), namespace),
            watchable: Api::namespaced(client, namespace),
        }
    }

    async fn get(&self, name: &str) -> Result<Option<Secret>> {
        in_time(self.secrets.get_opt(name)).await
    }

    /// Fails with 409 if someone else has written since it was read.
    async fn put(&self, secret: &Secret) -> Result<Secret> {
        match (&secret.metadata.resource_version, &secret.metadata.name) {
            (Some(_), Some(name)) => {
                in_time(self.secrets.replace(name, &PostParams::default(), secret)).await
            }
            _ => in_time(self.secrets.create(&PostParams::default(), secret)).await,
        }
    }

    async fn site_secret(&self) -> Result<Secret> {
        self.get(SITE_SECRET)
            .await?
            .context("this site has no identity yet; run `decent-operator identity --site NAME`")
    }

    pub async fn identity(&self) -> Result<Identity> {
        let secret = self.site_secret().await?;
        let text = |key| {
            field::<String>(&secret, key)
                .with_context(|| format!("the Secret {SITE_SECRET} has no {key}"))
        };
        ensure!(
            field(&secret, "format") == Some(FORMAT),
            "the Secret {SITE_SECRET} is from a later release"
        );
        let (key, certificate) =
            match field::<String>(&secret, "authority").filter(|name| !name.is_empty()) {
                None => (text("ca.key")?, text("ca.crt")?),
                Some(name) => {
                    let issued = self.get(&name).await?.unwrap_or_default();
                    let both = field(&issued, "tls.key").zip(field(&issued, "tls.crt"));
                    both.with_context(|| {
                        format!("the Secret {name} is missing, or lacks tls.key or tls.crt")
                    })?
                }
            };
        Ok(Identity {
            authority: Authority::load(text("site")?.parse()?, &key, &certificate)?,
            era: text("era")?.parse()?,
            restoring: text("restoring")?.parse()?,
        })
    }

    async fn create_unless_present(&self, site: &Name) -> Result<()> {
        if self.get(SITE_SECRET).await?.is_none() {
            let (key, certificate) = Authority::generate(site)?;
            let mut secret = blank(SITE_SECRET, "site");
            for (name, value) in [
                ("site", &**site),
                ("ca.key", &key),
                ("ca.crt", &certificate),
                ("era", "0"),
                ("restoring", "false"),
            ] {
                set(&mut secret, name, value);
            }
            unless(409, self.put(&secret).await)?;
        }
        Ok(())
    }

    pub async fn identity_or_new(&self, site: &Name) -> Result<Identity> {
        self.create_unless_present(site).await?;
        let identity = self.identity().await?;
        let named = &identity.authority.trust.site;
        ensure!(
            named == site,
            "this site is named {named}, not {site}; its peers and jobs know it by that name"
        );
        Ok(identity)
    }

    /// Makes the site's authority the one in this TLS Secret, or else its own.
    pub async fn use_authority(&self, site: &Name, name: Option<&str>) -> Result<Identity> {
        self.create_unless_present(site).await?;
        let (mut secret, name) = (self.site_secret().await?, name.unwrap_or_default());
        if field::<String>(&secret, "authority").unwrap_or_default() != name {
            set(&mut secret, "authority", name);
            self.put(&secret).await?;
        }
        self.identity_or_new(site).await
    }

    /// Whether a Secret shows that the operator's identity is no longer the site's.
    pub fn outdates(&self, secret: &Secret, site: &crate::site::Site) -> bool {
        let is_authority = secret.metadata.name == site.settings.authority;
        let certificate = field::<String>(secret, "tls.crt").filter(|_| is_authority);
        era(secret).is_some_and(|era| era != site.era)
            || certificate.is_some_and(|it| !it.starts_with(&site.authority.trust.pem))
    }

    pub async fn mark_restored(&self) -> Result<()> {
        let mut secret = self.site_secret().await?;
        // The backup cannot know of eras that came after it, but the calendar does.
        let next = era(&secret).unwrap_or(0).saturating_add(1).max(now().wall.0.unsigned_abs());
        set(&mut secret, "era", next);
        set(&mut secret, "restoring", true);
        self.put(&secret).await.map(drop)
    }

    pub async fn end_restore(&self, of_era: u64) -> Result<()> {
        let mut secret = self.site_secret().await?;
        ensure!(era(&secret) == Some(of_era), "the site has been restored again");
        set(&mut secret, "restoring", false);
        self.put(&secret).await.map(drop)
    }

    /// An agent that is already enrolled keeps working until the new token is used.
    pub async fn invite(
        &self,
        id: AgentId,
        address: String,
        valid_for: Span,
    ) -> Result<Invitation> {
        let (trust, name, (subsystem, agent)) =
            (self.identity().await?.authority.trust, agent_secret(&id), id);
        let secret = self
            .issue_token(
                (&name, "agent"),
                &[("subsystem", &subsystem), ("agent", &agent)],
                valid_for,
            )
            .await?;
        Ok(Invitation {
            home: Home { site: trust.site, address, ca: trust.pem, subsystem, agent },
            secret,
        })
    }

    async fn issue_token(
        &self,
        (name, kind): (&str, &str),
        about: &[(&str, &str)],
        valid_for: Span,
    ) -> Result<String> {
        let (mut secret, token) =
            (self.get(name).await?.unwrap_or_else(|| blank(name, kind)), random_secret()?);
        about.iter().for_each(|(key, value)| set(&mut secret, key, value));
        set(&mut secret, "token", Digest::of(token.as_bytes()));
        set(&mut secret, "expires", Time(now().wall.0 + valid_for.0.as_secs() as i64));
        set(&mut secret, "used", false);
        self.put(&secret).await.map(|_| token)
    }

    /// Binds a token to the first value that is shown with it, which may be shown again.
    async fn redeem(
        &self,
        name: &str,
        token: &str,
        (key, value): (&str, String),
    ) -> Result<(), Failure> {
        let found = self.get(name).await.map_err(Failure::unavailable)?;
        let mut secret = found
            .filter(|secret| field(secret, "token") == Some(Digest::of(token.as_bytes())))
            .ok_or_else(|| {
                Failure::refused("the token is unknown, or has been replaced or revoked")
            })?;
        if field(&secret, "expires").is_none_or(|expires: Time| now().wall > expires) {
            return Err(Failure::refused("the token has expired"));
        }
        if field(&secret, "used") != Some(false) && field(&secret, key).as_ref() != Some(&value) {
            return Err(Failure::refused("the token has already been used"));
        }
        set(&mut secret, key, value);
        set(&mut secret, "used", true);
        self.put(&secret).await.map(drop).map_err(Failure::unavailable)
    }

    pub async fn enrol(&self, id: &AgentId, token: &str, key: Digest) -> Result<(), Failure> {
        self.redeem(&agent_secret(id), token, ("key", key.to_string())).await
    }

    pub async fn invite_peer(&self, site: &Name, valid_for: Span) -> Result<String> {
        self.issue_token((&peer_secret(site), "peer"), &[], valid_for).await
    }

    /// Only keeps the card. The operator writes no spec, so whoever invited the site acts on it.
    pub async fn join(&self, card: &Card, token: &str) -> Result<(), Failure> {
        let text = serde_json::to_string(card).map_err(Failure::refused)?;
        self.redeem(&peer_secret(&card.site), token, ("card", text)).await
    }

    /// What an invited site has answered, if it has.
    pub async fn card_of(&self, site: &Name) -> Result<Option<Card>> {
        let answered = self
            .get(&peer_secret(site))
            .await?
            .filter(|secret| field(secret, "used") == Some(true));
        Ok(answered
            .and_then(|secret| field::<String>(&secret, "card"))
            .map(|text| serde_json::from_str(&text))
            .transpose()?)
    }

    pub async fn forget_invitation(&self, site: &Name) -> Result<()> {
        unless(
            404,
            in_time(self.secrets.delete(&peer_secret(site), &DeleteParams::default())).await,
        )
        .map(drop)
    }

    pub async fn revoke(&self, id: &AgentId) -> Result<()> {
        let deleted = unless(
            404,
            in_time(self.secrets.delete(&agent_secret(id), &DeleteParams::default())).await,
        )?;
        deleted.map(drop).with_context(|| format!("Subsystem {} has no agent named {}", id.0, id.1))
    }
}
