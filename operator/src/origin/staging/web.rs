//! Reaching the URLs that users name. The operator can reach hosts that they may not, so it goes only to
//! public addresses and to those that its administrator has listed, and never with its own credentials.

use crate::origin::environment::Values;
use anyhow::{Context, Result, ensure};
use object_store::{
    ClientOptions, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder, Checksum},
    client::{HttpClient, HttpConnector},
    path::Path as Key,
};
use reqwest::{
    Client, Url,
    dns::{Addrs, Name, Resolve, Resolving},
    redirect::Policy,
};
use std::{net::IpAddr, sync::Arc, time::Duration};

const PATIENCE: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 10;

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            let is_special = matches!(
                v4.octets(),
                [0 | 127 | 224.., ..] | [100, 64..128, ..] | [198, 18 | 19, ..] | [192, 0, 0, _]
            );
            !(is_special || v4.is_private() || v4.is_link_local())
        }
        IpAddr::V6(v6) => v6.segments()[0] & 0xe000 == 0x2000,
    }
}

/// The hosts that are allowed though they are not public.
#[derive(Clone, Debug)]
struct Guard(Arc<[String]>);

impl Guard {
    fn lists(&self, host: &str) -> bool {
        self.0.iter().any(|listed| listed.eq_ignore_ascii_case(host))
    }

    fn admit_address(&self, host: &str, address: IpAddr) -> Result<()> {
        let why = "is not a public address, and is not among the operator's --private-hosts";
        ensure!(is_public(address) || self.lists(host), "{host} {why}");
        Ok(())
    }

    /// A name is judged when it is looked up, so that it cannot change between check and use.
    fn admit(&self, url: &Url) -> Result<()> {
        let host = url.host_str().context("the URL has no host")?.trim_matches(['[', ']']);
        host.parse().into_iter().try_for_each(|address| self.admit_address(host, address))?;
        ensure!(
            url.scheme() == "https" || url.scheme() == "http" && self.lists(host),
            "{host} is not reached by HTTPS"
        );
        Ok(())
    }
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move {
            let found: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            found.iter().try_for_each(|found| guard.admit_address(name.as_str(), found.ip()))?;
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

#[derive(Clone, Debug)]
pub struct Web(Client, Guard);

impl HttpConnector for Web {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

/// As files and Secrets are saved, a value may end in a line break.
fn text<'a>(secret: &'a Values, key: &str) -> Option<&'a str> {
    Some(std::str::from_utf8(secret.get(key)?).ok()?.trim())
}

/// A URL's query and user may be credentials.
pub fn shown(url: &str) -> String {
    let (scheme, rest) =
        url.split(['?', '#']).next().unwrap_or_default().split_once("://").unwrap_or_default();
    let user = rest.split('/').next().and_then(|authority| authority.rfind('@'));
    format!("{scheme}://{}", &rest[user.map_or(0, |at| at + 1)..])
}

impl Web {
    pub fn new(private_hosts: &[String]) -> Result<Self> {
        let guard = Guard(private_hosts.into());
        let judge = guard.clone();
        let redirects = Policy::custom(move |attempt| match judge.admit(attempt.url()) {
            _ if attempt.previous().len() > MAX_REDIRECTS => attempt.error("too many redirects"),
            Ok(()) => attempt.follow(),
            Err(error) => attempt.error(error),
        });
        let builder = Client::builder()
            .dns_resolver(guard.clone())
            .redirect(redirects)
            .referer(false)
            .http1_only();
        Ok(Self(
            builder
                .user_agent("decent-operator")
                .connect_timeout(PATIENCE)
                .read_timeout(PATIENCE)
                .build()?,
            guard,
        ))
    }

    pub async fn get(&self, url: &str, secret: &Values, from: u64) -> Result<reqwest::Response> {
        let url = Url::parse(url)?;
        self.1.admit(&url)?;
        let mut request = self.0.get(url);
        if let Some(credentials) = text(secret, "AUTHORIZATION") {
            request = request.header(http::header::AUTHORIZATION, credentials);
        }
        if from > 0 {
            request = request.header(http::header::RANGE, format!("bytes={from}-"));
        }
        Ok(request
            .send()
            .await
            .and_then(|it| it.error_for_status())
            .map_err(reqwest::Error::without_url)?)
    }

    /// The bucket of an `s3://` URL, and the key in it. Without a key pair it is read as anyone.
    pub fn bucket(&self, url: &str, secret: &Values) -> Result<(AmazonS3, Key)> {
        let named = url.strip_prefix("s3://").context("it is not of the form s3://BUCKET/KEY")?;
        let (bucket, key) = named.split_once('/').unwrap_or((named, ""));
        let either = |keys: [&str; 2]| keys.into_iter().find_map(|key| text(secret, key));
        let region = either(["AWS_REGION", "AWS_DEFAULT_REGION"]).unwrap_or("us-east-1");
        let is_plain =
            |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        ensure!(is_plain(bucket) && is_plain(region), "its bucket or region is malformed");
        let retry =
            RetryConfig { max_retries: 3, retry_timeout: PATIENCE, ..RetryConfig::default() };
        let mut builder =
            AmazonS3Builder::new().with_bucket_name(bucket).with_region(region).with_retry(retry);
        if let Some(endpoint) = either(["AWS_ENDPOINT_URL", "AWS_ENDPOINT"]) {
            self.1.admit(&Url::parse(endpoint).context("AWS_ENDPOINT_URL is not a URL")?)?;
            builder = builder.with_endpoint(endpoint);
        }
        builder = match (text(secret, "AWS_ACCESS_KEY_ID"), text(secret, "AWS_SECRET_ACCESS_KEY")) {
            (Some(id), Some(key)) => builder.with_access_key_id(id).with_secret_access_key(key),
            _ => builder.with_skip_signature(true),
        };
        if let Some(token) = text(secret, "AWS_SESSION_TOKEN") {
            builder = builder.with_token(token);
        }
        Ok((
            builder
                .with_checksum_algorithm(Checksum::SHA256)
                .with_http_connector(self.clone())
                .build()?,
            Key::parse(key)?,
        ))
    }
}

/// A server's complaint may quote the request, credentials and all.
pub fn without(secret: &Values, error: &anyhow::Error) -> String {
    let hidden =
        ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AUTHORIZATION"];
    let values =
        hidden.into_iter().filter_map(|key| text(secret, key)).filter(|value| !value.is_empty());
    values.fold(format!("{error:#}"), |words, value| words.replace(value, "…"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_or_listed_hosts_are_admitted() {
        let guard = Guard(["10.1.1.1".into(), "Store.Example".into()].into());
        let admits = |url: &str| guard.admit(&Url::parse(url).unwrap()).is_ok();
        let good = [
            "https://192.0.2.1/x",
            "https://[2001:db8::1]/",
            "https://example.org",
            "http://10.1.1.1",
            "http://store.example",
        ];
        let bad = [
            "https://127.0.0.1",
            "https://2130706433",
            "https://10.1.1.2",
            "https://169.254.0.1",
            "https://100.100.0.1",
        ];
        let worse = [
            "https://[::1]",
            "https://[::ffff:10.0.0.1]",
            "https://[fd00::1]",
            "https://0.0.0.0",
            "http://example.org",
        ];
        assert!(good.into_iter().all(admits) && !bad.into_iter().chain(worse).any(admits));
    }

    #[test]
    fn a_url_is_shown_without_what_may_be_a_credential() {
        assert_eq!(shown("https://me:word@example.org/a@b?signature=1"), "https://example.org/a@b");
    }
}
