//! The handshakes. A caller must always prove that it holds a key. What that key may do is
//! decided afterwards, because a witness serves agents that it has never heard of.

use crate::{
    Handler, Limits, Link,
    identity::{Certificate, Credentials, Role, Trust},
};
use anyhow::{Context, Result};
use rustls::{
    ClientConfig, DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
};
use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsAcceptor, TlsConnector, server::TlsStream};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> =
        LazyLock::new(|| rustls::crypto::aws_lc_rs::default_provider().into());
    PROVIDER.clone()
}

pub(crate) fn client_config(
    trust: &Trust,
) -> Result<rustls::ConfigBuilder<ClientConfig, rustls::client::WantsClientCert>> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?;
    Ok(builder.with_root_certificates(trust.roots.clone()))
}

/// Connects to a site's operator.
pub async fn dial(
    address: &str,
    trust: &Trust,
    credentials: Credentials,
    handler: Handler,
) -> Result<Link> {
    let connect = async {
        let config = client_config(trust)?
            .with_client_auth_cert(vec![credentials.certificate.0], credentials.key)?;
        let socket = timeout(CONNECT_TIMEOUT, crate::proxy::connect(address))
            .await
            .context("no answer")??;
        socket.set_nodelay(true)?;
        let handshake = TlsConnector::from(Arc::new(config))
            .connect(Role::Operator.server_name(&trust.site)?, socket);
        anyhow::Ok(
            timeout(HANDSHAKE_TIMEOUT, handshake).await.context("no answer to the handshake")??,
        )
    };
    let stream =
        connect.await.with_context(|| format!("cannot reach site {} at {address}", trust.site))?;
    Ok(Link::start(stream, true, Limits::TRUSTED, handler))
}

/// Accepts an operator or an agent.
pub async fn accept(
    socket: TcpStream,
    credentials: Credentials,
) -> Result<(TlsStream<TcpStream>, Certificate)> {
    let stream = serve(socket, credentials, Arc::new(AnyKey)).await?;
    let shown = stream
        .get_ref()
        .1
        .peer_certificates()
        .and_then(<[_]>::first)
        .context("no certificate was shown")?;
    let certificate = Certificate(shown.clone().into_owned());
    Ok((stream, certificate))
}

/// Accepts the apiserver's service proxy, which shows no certificate.
pub async fn accept_anonymous(
    socket: TcpStream,
    credentials: Credentials,
) -> Result<TlsStream<TcpStream>> {
    serve(socket, credentials, Arc::new(rustls::server::NoClientAuth)).await
}

async fn serve(
    socket: TcpStream,
    credentials: Credentials,
    verifier: Arc<dyn ClientCertVerifier>,
) -> Result<TlsStream<TcpStream>> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![credentials.certificate.0], credentials.key)?;
    config.send_tls13_tickets = 0;
    socket.set_nodelay(true)?;
    Ok(timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(Arc::new(config)).accept(socket)).await??)
}

/// Demands a certificate and proof of its key, whoever issued it.
#[derive(Debug)]
struct AnyKey;

impl ClientCertVerifier for AnyKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature(
            message,
            certificate,
            signed,
            &provider().signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
