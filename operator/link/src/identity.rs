//! Keys and certificates. Each site is its own certificate authority, for its operator and agents.

use anyhow::{Context, Result, anyhow, ensure};
use aws_lc_rs::signature;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use decent_model::{Digest, Name};
use decent_protocol::wire::{SignedTicket, Ticket};
use rcgen::{
    CertificateParams, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, PublicKeyData, SigningKey,
};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use serde::{Deserialize, Serialize};
use std::{sync::Arc, time::Duration};

const DAY: Duration = Duration::from_secs(86_400);
/// Keeps a ticket's signature from being taken for anything else that the authority signs.
const TICKET_CONTEXT: &str = "decentsched ticket\n";

/// What a certificate entitles its holder to be.
#[derive(Clone, Copy)]
pub enum Role {
    Operator,
    Agent,
}

impl Role {
    fn dns_name(self, site: &Name) -> String {
        format!(
            "{site}.{}.decentsched",
            if matches!(self, Self::Operator) { "operator" } else { "agent" }
        )
    }

    pub(crate) fn server_name(self, site: &Name) -> Result<ServerName<'static>> {
        self.dns_name(site).try_into().with_context(|| format!("{site} cannot be a site's name"))
    }
}

/// 32 random bytes, as text.
pub fn random_secret() -> Result<String> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| anyhow!("the system gives no random bytes"))?;
    Ok(BASE64.encode(bytes))
}

fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

pub fn new_key_pem() -> Result<String> {
    Ok(new_key()?.serialize_pem())
}

pub fn self_signed_pem(key: &str) -> Result<String> {
    Ok(CertificateParams::default().self_signed(&KeyPair::from_pem(key)?)?.pem())
}

/// A certificate that someone has shown, and proved that they hold the key of.
#[derive(Clone)]
pub struct Certificate(pub(crate) CertificateDer<'static>);

impl Certificate {
    fn read<T>(
        &self,
        field: impl FnOnce(&x509_parser::certificate::X509Certificate) -> T,
    ) -> Result<T> {
        Ok(field(
            &x509_parser::parse_x509_certificate(&self.0)
                .context("the certificate is malformed")?
                .1,
        ))
    }

    pub fn key(&self) -> Result<Digest> {
        self.read(|parsed| Digest::of(parsed.public_key().raw))
    }

    pub fn time_left(&self) -> Result<Duration> {
        let end = self.read(|parsed| parsed.validity().not_after.timestamp())?;
        Ok(Duration::from_secs(end.max(0).unsigned_abs()).saturating_sub(crate::since_1970()))
    }
}

/// A private key and its certificate.
pub struct Credentials {
    pub(crate) key: PrivateKeyDer<'static>,
    pub certificate: Certificate,
}

impl Credentials {
    pub fn from_pem(key: &str, certificate: &str) -> Result<Self> {
        Ok(Self {
            key: PrivateKeyDer::from_pem_slice(key.as_bytes()).context("the key is not PEM")?,
            certificate: Certificate(
                CertificateDer::from_pem_slice(certificate.as_bytes())
                    .context("the certificate is not PEM")?,
            ),
        })
    }

    /// Proves only that we hold this key: enough to enrol, or to show a ticket.
    pub fn self_signed(key: &str) -> Result<Self> {
        Self::from_pem(key, &self_signed_pem(key)?)
    }
}

/// A site's name and the public part of its authority. Several certificates allow for a change.
#[derive(Clone)]
pub struct Trust {
    pub site: Name,
    pub pem: String,
    pub(crate) roots: Arc<RootCertStore>,
    keys: Vec<Vec<u8>>,
}

impl Trust {
    pub fn new(site: Name, pem: &str) -> Result<Self> {
        let (mut roots, mut keys) = (RootCertStore::empty(), Vec::new());
        for der in CertificateDer::pem_slice_iter(pem.trim_start_matches('\u{feff}').as_bytes()) {
            let der = der.context("the CA is not valid PEM")?;
            keys.push(
                Certificate(der.clone())
                    .read(|parsed| parsed.public_key().subject_public_key.data.to_vec())?,
            );
            roots.add(der).context("the CA is not a usable certificate")?;
        }
        ensure!(!keys.is_empty(), "the CA holds no PEM certificate");
        Ok(Self { site, pem: pem.to_owned(), roots: roots.into(), keys })
    }

    /// Whether this site issued the certificate for this role, and it has not expired.
    pub fn vouches_for(&self, certificate: &Certificate, role: Role) -> bool {
        let check = || -> Result<()> {
            let parsed = ParsedCertificate::try_from(&certificate.0)?;
            rustls::client::verify_server_name(&parsed, &role.server_name(&self.site)?)?;
            let algorithms = crate::tls::provider().signature_verification_algorithms.all;
            Ok(rustls::client::verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                &[],
                UnixTime::now(),
                algorithms,
            )?)
        };
        check().is_ok()
    }

    pub fn has_signed(&self, ticket: &SignedTicket) -> bool {
        let (message, signed) = (
            format!("{TICKET_CONTEXT}{}", ticket.json),
            BASE64.decode(&ticket.signature).unwrap_or_default(),
        );
        self.keys.iter().any(|key| {
            signature::UnparsedPublicKey::new(&signature::ECDSA_P256_SHA256_ASN1, key)
                .verify(message.as_bytes(), &signed)
                .is_ok()
        })
    }
}

/// A site's certificate authority.
pub struct Authority {
    pub trust: Trust,
    issuer: Issuer<'static, KeyPair>,
    operator_key: KeyPair,
}

fn valid_for(mut params: CertificateParams, name: String, life: Duration) -> CertificateParams {
    let now = rcgen::date_time_ymd(1970, 1, 1) + crate::since_1970();
    // Another machine's calendar may be behind ours.
    (params.not_before, params.not_after) = (now - DAY, now + life);
    params.distinguished_name.push(rcgen::DnType::CommonName, name);
    params
}

impl Authority {
    /// A new authority's key and certificate, in PEM.
    pub fn generate(site: &Name) -> Result<(String, String)> {
        Role::Operator.server_name(site)?;
        let key = new_key()?;
        let mut params = valid_for(
            CertificateParams::default(),
            format!("DecentSched site {site}"),
            30 * 365 * DAY,
        );
        params.is_ca = IsCa::Ca(rcgen::BasicConstraints::Constrained(0));
        Ok((key.serialize_pem(), params.self_signed(&key)?.pem()))
    }

    pub fn load(site: Name, key: &str, certificate: &str) -> Result<Self> {
        // Those that have signed it are not the site.
        let own =
            certificate.split_inclusive("-----END CERTIFICATE-----\n").next().unwrap_or_default();
        let (key, certificate) = (KeyPair::from_pem(key)?, own);
        ensure!(
            key.algorithm() == &rcgen::PKCS_ECDSA_P256_SHA256,
            "the authority's key must be ECDSA on P-256"
        );
        let issuer = Issuer::from_ca_cert_pem(certificate, key)?;
        Ok(Self { trust: Trust::new(site, certificate)?, issuer, operator_key: new_key()? })
    }

    fn issue(&self, key: &impl PublicKeyData, role: Role, life: Duration) -> Result<String> {
        let name = role.dns_name(&self.trust.site);
        let mut params = valid_for(CertificateParams::new([name.clone()])?, name, life);
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        Ok(params.signed_by(key, &self.issuer)?.pem())
    }

    /// Issued afresh for each connection, so the operator's certificate never needs renewing.
    pub fn operator_credentials(&self) -> Result<Credentials> {
        Credentials::from_pem(
            &self.operator_key.serialize_pem(),
            &self.issue(&self.operator_key, Role::Operator, 7 * DAY)?,
        )
    }

    /// An agent's certificate, in PEM, for the key of the one that it showed.
    pub fn certify_agent(&self, shown: &Certificate, life: Duration) -> Result<String> {
        let key = shown
            .read(|parsed| rcgen::SubjectPublicKeyInfo::from_der(parsed.public_key().raw))??;
        self.issue(&key, Role::Agent, life)
    }

    pub fn sign(&self, ticket: &Ticket) -> Result<SignedTicket> {
        let json = serde_json::to_string(ticket)?;
        let signature =
            BASE64.encode(self.issuer.key().sign(format!("{TICKET_CONTEXT}{json}").as_bytes())?);
        Ok(SignedTicket { json, signature })
    }
}

/// How an agent finds its operator and knows it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Home {
    pub site: Name,
    pub address: String,
    pub ca: String,
    pub subsystem: Name,
    pub agent: Name,
}

/// A single-use token, that an agent enrols with or a peer joins with.
#[derive(Serialize, Deserialize)]
pub struct Invitation<H = Home> {
    pub home: H,
    pub secret: String,
}

impl<H: Serialize + serde::de::DeserializeOwned> Invitation<H> {
    const PREFIX: &str = "decent1.";

    pub fn encode(&self) -> Result<String> {
        Ok(format!("{}{}", Self::PREFIX, BASE64.encode(serde_json::to_vec(self)?)))
    }

    /// Mail and editors wrap long lines, so white space is ignored.
    pub fn decode(text: &str) -> Result<Self> {
        let text: String = text.trim_start_matches('\u{feff}').split_whitespace().collect();
        let json = text.strip_prefix(Self::PREFIX).and_then(|encoded| BASE64.decode(encoded).ok());
        json.and_then(|json| serde_json::from_slice(&json).ok())
            .context("this is not a whole token, or is one of the other kind: `decent-operator invite` is for agents, and `invite-peer` for sites")
    }
}
