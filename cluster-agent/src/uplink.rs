//! The agent's identity, and its one outbound connection to its own site's operator.

use crate::{agent::Agent, layout::Layout, placement::News};
use anyhow::{Context, Result, ensure};
use decent_link::{
    Failure, Handler, Link, blocking, handler,
    identity::{Credentials, Home, Invitation, Trust, new_key_pem, self_signed_pem},
    lock, tls,
};
use decent_protocol::wire::Request;
use decent_store::disk::{self, Outlives};
use serde::{Deserialize, Serialize};
use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};
use tokio::time::sleep;

const IDENTITY_FILE: &str = "identity.json";
const FORMAT: u32 = 1;
/// The least time between reports of the cluster's load.
const LOAD_PACE: Duration = Duration::from_millis(100);

#[derive(Clone, Serialize, Deserialize)]
struct Papers {
    format: u32,
    home: Home,
    key: String,
    /// Absent while an enrolment is under way.
    certificate: Option<String>,
}

impl Papers {
    fn load(layout: &Layout) -> Result<Option<Self>> {
        let papers: Option<Self> = disk::read_json(&layout.file(IDENTITY_FILE))?;
        ensure!(
            papers.as_ref().is_none_or(|papers| papers.format == FORMAT),
            "{IDENTITY_FILE} is from a later release"
        );
        Ok(papers)
    }

    fn save(&self, layout: &Layout) -> Result<()> {
        Ok(disk::write_json(&layout.file(IDENTITY_FILE), self, Outlives::PowerCut)?)
    }

    fn credentials(&self) -> Result<Credentials> {
        match &self.certificate {
            Some(certificate) => Credentials::from_pem(&self.key, certificate),
            None => Credentials::self_signed(&self.key),
        }
    }

    async fn dial(&self, handler: Handler) -> Result<Link> {
        let trust = Trust::new(self.home.site.clone(), &self.home.ca)?;
        tls::dial(&self.home.address, &trust, self.credentials()?, handler).await
    }
}

pub struct Identity(Mutex<Papers>);

impl Identity {
    pub fn load(layout: &Layout) -> Result<Self> {
        let papers = Papers::load(layout)?.filter(|papers| papers.certificate.is_some());
        Ok(Self(
            papers.context("this agent is not enrolled; run `decent-agent enrol` first")?.into(),
        ))
    }

    pub fn credentials(&self) -> Result<Credentials> {
        lock(&self.0).credentials()
    }
}

pub fn deaf() -> Handler {
    handler(|_, _| async { Err(Failure::refused("no requests are taken on this connection")) })
}

/// An agent that enrols again keeps its key, and with it the jobs that it holds.
pub async fn enrol(layout: &Layout, token: &str) -> Result<()> {
    let Invitation::<Home> { home, secret } = Invitation::decode(token)?;
    let known = Papers::load(layout)?;
    let key = known.as_ref().map_or_else(new_key_pem, |papers| Ok(papers.key.clone()))?;
    let mut papers = Papers { format: FORMAT, home: home.clone(), key, certificate: None };
    if known.is_none() {
        // The token is good for one key, so a second try must bring the same one.
        papers.save(layout)?;
    }
    let request =
        Request::Enrol { subsystem: home.subsystem.clone(), agent: home.agent.clone(), secret };
    papers.certificate =
        Some(papers.dial(deaf()).await?.ask(&request).await.context("the enrolment was refused")?);
    papers.save(layout)?;
    println!(
        "Enrolled at site {} as agent {} of Subsystem {}.",
        home.site, home.agent, home.subsystem
    );
    Ok(())
}

/// The operator will know the agent by its key alone, and certify it when it first connects.
pub fn declare(layout: &Layout, home: Home) -> Result<()> {
    Trust::new(home.site.clone(), &home.ca)?;
    let key = Papers::load(layout)?.map_or_else(new_key_pem, |papers| Ok(papers.key))?;
    let papers = Papers { format: FORMAT, home, certificate: Some(self_signed_pem(&key)?), key };
    papers.save(layout)?;
    println!(
        "agents:\n  - {{name: {}, key: \"{}\"}}",
        papers.home.agent,
        papers.credentials()?.certificate.key()?
    );
    Ok(())
}

pub async fn stay_connected(agent: Arc<Agent>) {
    let (mut wait, mut last_error, mut lost) = (Duration::ZERO, String::new(), Instant::now());
    loop {
        sleep(wait).await;
        // The longer the operator has been away, the less often it is dialled.
        let longest = (lost.elapsed() / 30).clamp(Duration::from_secs(2), Duration::from_secs(60));
        wait = (wait * 2).clamp(Duration::from_millis(100), longest);
        let error = format!(
            "{:#}",
            session(&agent)
                .await
                .err()
                .unwrap_or_else(|| anyhow::anyhow!("the connection was lost"))
        );
        if let Some(link) = lock(&agent.uplink).take() {
            link.close();
            (wait, last_error, lost) = (Duration::from_millis(100), String::new(), Instant::now());
        }
        if error != last_error {
            tracing::warn!(error, "not connected to the operator");
            last_error = error;
        }
    }
}

async fn session(agent: &Arc<Agent>) -> Result<()> {
    let (papers, answering) = (lock(&agent.identity.0).clone(), agent.clone());
    let link = papers.dial(handler(move |request, _| answering.clone().answer(request))).await?;
    let work = async {
        renew_certificate(agent, &link).await?;
        *lock(&agent.uplink) = Some(link.clone());
        tracing::info!(site = %papers.home.site, "connected");
        agent.tell_all(|| News::Nudge);
        tokio::try_join!(report_load(agent, &link), keep_certified(agent, &link)).map(drop)
    };
    let result = tokio::select! {
        result = work => result,
        () = link.closed() => Ok(()),
    };
    link.close();
    result
}

async fn report_load(agent: &Agent, link: &Link) -> Result<()> {
    let mut load = agent.view.watch_load();
    loop {
        let figures = load.borrow_and_update().clone();
        agent.view.configure(&agent.layout, link.ask(&Request::Heartbeat(figures)).await?).await;
        sleep(LOAD_PACE).await;
        load.changed().await?;
    }
}

async fn keep_certified(agent: &Agent, link: &Link) -> Result<()> {
    loop {
        let left = agent.identity.credentials()?.certificate.time_left()?;
        sleep((left / 3).clamp(Duration::from_secs(1), Duration::from_secs(86_400))).await;
        renew_certificate(agent, link).await?;
    }
}

async fn renew_certificate(agent: &Agent, link: &Link) -> Result<()> {
    let certificate = link.ask(&Request::Certify).await?;
    lock(&agent.identity.0).certificate = Some(certificate);
    let (papers, layout) = (lock(&agent.identity.0).clone(), agent.layout.clone());
    if let Err(error) = blocking(move || papers.save(&layout)).await {
        tracing::warn!(%error, "cannot save the renewed certificate");
    }
    Ok(())
}
