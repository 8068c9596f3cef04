//! Reaching a site through the proxy that HTTPS_PROXY and NO_PROXY call for. TLS goes through it whole.

use anyhow::{Context, Result};
use http::Uri;
use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::Matcher,
};
use std::net::SocketAddr;
use tokio::net::TcpStream;
use tower_service::Service;

pub async fn connect(address: &str) -> Result<TcpStream> {
    let target: Uri = format!("https://{address}").parse()?;
    // To a proxy, that would be its own machine.
    let is_here = target.host() == Some("localhost")
        || address.parse().is_ok_and(|address: SocketAddr| address.ip().is_loopback());
    let Some(proxy) = Matcher::from_env().intercept(&target).filter(|_| !is_here) else {
        return Ok(TcpStream::connect(address).await?);
    };
    let mut tunnel = Tunnel::new(proxy.uri().clone(), HttpConnector::new());
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    let stream =
        tunnel.call(target).await.with_context(|| format!("the proxy {} failed", proxy.uri()))?;
    Ok(stream.into_inner())
}
