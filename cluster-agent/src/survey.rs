//! The agent's view of its cluster: one survey of the batch system serves every job.

use crate::{agent::Agent, batch::Survey, layout::Layout, placement::News};
use anyhow::Result;
use decent_link::{blocking, lock, now};
use decent_model::{Abilities, Profile};
use decent_protocol::lease::Now;
use decent_scheduler::load::Load;
use decent_store::disk::{self, Outlives};
use std::{
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};

/// Kept on disk, so that jobs restart here while the operator is down.
const PROFILE_FILE: &str = "profile.json";
const PROFILE_FORMAT: u32 = 1;

pub struct View {
    profile: Mutex<Option<Arc<Profile>>>,
    /// The load as last planned, or why it is unknown.
    load: watch::Sender<Result<Load, String>>,
    /// The last survey and when it began, unless it failed.
    latest: Mutex<Option<(Arc<Survey>, Now)>>,
    abilities: Mutex<Arc<Abilities>>,
    reconfigured: Notify,
}

impl View {
    pub fn load(layout: &Layout) -> Result<Self> {
        Ok(Self {
            profile: Mutex::new(disk::read_versioned(&layout.file(PROFILE_FILE), PROFILE_FORMAT)?),
            load: watch::Sender::new(Err("the agent has not yet surveyed the batch system".into())),
            latest: Mutex::default(),
            abilities: Mutex::default(),
            reconfigured: Notify::new(),
        })
    }

    pub fn profile(&self) -> Arc<Profile> {
        lock(&self.profile).clone().unwrap_or_default()
    }

    /// `None` until the operator has sent one.
    pub fn known_profile(&self) -> Option<Arc<Profile>> {
        lock(&self.profile).clone()
    }

    pub fn abilities(&self) -> Arc<Abilities> {
        lock(&self.abilities).clone()
    }

    /// True if it is news.
    pub fn set_abilities(&self, abilities: Abilities) -> bool {
        let abilities = Arc::new(abilities);
        std::mem::replace(&mut *lock(&self.abilities), abilities.clone()) != abilities
    }

    pub async fn configure(&self, layout: &Layout, profile: Profile) {
        let profile = Arc::new(profile);
        if lock(&self.profile).replace(profile.clone()).as_ref() != Some(&profile) {
            self.reconfigured.notify_one();
            let path = layout.file(PROFILE_FILE);
            if let Err(error) = blocking(move || {
                disk::write_versioned(&path, PROFILE_FORMAT, &profile, Outlives::PowerCut)
            })
            .await
            {
                tracing::warn!(%error, "cannot save the profile");
            }
        }
    }

    pub fn latest(&self) -> Option<(Arc<Survey>, Now)> {
        lock(&self.latest).clone()
    }

    /// True if it is news.
    pub fn publish(&self, load: Result<Load, String>) -> bool {
        self.load.send_if_modified(|known| std::mem::replace(known, load.clone()) != load)
    }

    pub fn watch_load(&self) -> watch::Receiver<Result<Load, String>> {
        self.load.subscribe()
    }
}

/// Only a new profile brings a survey forward. News of our own jobs comes from their sidecars.
pub async fn keep_surveying(agent: Arc<Agent>) {
    let (view, mut failures) = (&agent.view, 0);
    loop {
        let (profile, asked) = (view.known_profile(), now());
        if let Some(profile) = profile {
            let survey = agent.backend.survey(&profile).await.map(Arc::new);
            let trouble = match &survey {
                Ok(survey) => survey.partition.as_ref().err().cloned(),
                Err(error) => Some(format!("{error:#}")),
            };
            *lock(&view.latest) = survey.as_ref().ok().map(|survey| (survey.clone(), asked));
            failures = if survey.is_ok() { 0 } else { failures + 1 };
            match trouble {
                Some(error) if view.publish(Err(error.clone())) => {
                    tracing::warn!(error, "cannot survey the batch system")
                }
                Some(_) => {}
                None => agent.desk.want_round(),
            }
            // A failed query is not an empty queue, so it tells the placements nothing.
            if let Ok(survey) = survey {
                agent.tell_all(|| News::Surveyed(survey.clone(), asked.mono));
            }
        }
        let _ = timeout(
            rest(agent.settings.poll, failures, asked.mono.until(now().mono)),
            view.reconfigured.notified(),
        )
        .await;
    }
}

/// A server that fails, or that `took` long to answer, is asked less often.
fn rest(poll: Duration, failures: u32, took: Duration) -> Duration {
    (poll * (1 << (failures / 2).min(3))).max((3 * took).min(8 * poll))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failing_or_slow_server_is_asked_less_often_and_none_more() {
        let rest = |(failures, took)| {
            rest(Duration::from_secs(30), failures, Duration::from_secs(took)).as_secs()
        };
        assert_eq!(
            [(0, 0), (1, 0), (2, 0), (4, 0), (99, 0), (0, 20), (0, 180)].map(rest),
            [30, 30, 60, 120, 240, 60, 240]
        );
    }
}
