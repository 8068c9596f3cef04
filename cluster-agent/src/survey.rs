//! The agent's view of its cluster: one survey of the batch system serves every job.

use crate::{agent::Agent, layout::Layout, placement::News};
use anyhow::Result;
use decent_link::{blocking, lock, now};
use decent_model::{JobSpec, Profile, Progress};
use decent_protocol::{hosted::Cluster, lease::Moment};
use decent_scheduler::{
    fit::Size,
    load::Load,
    plan::{self, Plan},
};
use decent_store::disk::{self, Outlives};
use std::{
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

/// Kept on disk, so that jobs restart here while the operator is down.
const PROFILE_FILE: &str = "profile.json";

pub struct View {
    profile: Mutex<Option<Arc<Profile>>>,
    /// The last load measured, with our own submissions since, or why it is unknown.
    load: watch::Sender<Result<Load, String>>,
    measured: Mutex<Moment>,
    wanted: Notify,
}

impl View {
    pub fn load(layout: &Layout) -> Result<Self> {
        Ok(Self {
            profile: Mutex::new(disk::read_json(&layout.file(PROFILE_FILE))?),
            load: watch::Sender::new(Err("the agent has not yet surveyed the batch system".into())),
            measured: Mutex::default(),
            wanted: Notify::new(),
        })
    }

    pub fn profile(&self) -> Arc<Profile> {
        lock(&self.profile).clone().unwrap_or_default()
    }

    pub async fn configure(&self, layout: &Layout, profile: Profile) {
        let profile = Arc::new(profile);
        if lock(&self.profile).replace(profile.clone()).as_ref() != Some(&profile) {
            self.want_survey();
            let path = layout.file(PROFILE_FILE);
            if let Err(error) =
                blocking(move || disk::write_json(&path, &profile, Outlives::PowerCut)).await
            {
                tracing::warn!(%error, "cannot save the profile");
            }
        }
    }

    pub fn want_survey(&self) {
        self.wanted.notify_one();
    }

    pub fn watch_load(&self) -> watch::Receiver<Result<Load, String>> {
        self.load.subscribe()
    }
}

pub async fn keep_surveying(agent: Arc<Agent>) {
    let view = &agent.view;
    // The least time between surveys, however much one is wanted.
    let pace = (agent.settings.poll / 6).max(Duration::from_millis(500));
    loop {
        let (profile, asked) = (lock(&view.profile).clone(), now().mono);
        if let Some(profile) = profile {
            let survey = agent.backend.survey(&profile).await;
            let load = match &survey {
                Ok(survey) => survey
                    .load
                    .clone()
                    .map(|load| Load { limits: load.limits.and(profile.limits), ..load }),
                Err(error) => Err(format!("{error:#}")),
            };
            if let Some(error) = load.as_ref().err().filter(|_| load != *view.load.borrow()) {
                tracing::warn!(error, "cannot survey the batch system");
            }
            view.load.send_if_modified(|known| std::mem::replace(known, load.clone()) != load);
            *lock(&view.measured) = asked;
            // A failed query is not an empty queue, so it tells the placements nothing.
            match survey.map(Arc::new) {
                Ok(survey) => agent.tell_all(|| News::Surveyed(survey.clone(), asked)),
                Err(_) => sleep(agent.settings.poll / 4).await,
            }
        }
        sleep(pace).await;
        let _ = timeout(agent.settings.poll.saturating_sub(pace), view.wanted.notified()).await;
    }
}

impl Cluster for &Agent {
    fn plan(
        &mut self,
        spec: &JobSpec,
        done: Progress,
        fruitless: bool,
        since: Moment,
    ) -> Option<Result<Plan, String>> {
        let profile = self.view.profile();
        if let Some(missing) = spec.software.iter().find(|name| profile.software(name).is_none()) {
            return Some(Err(format!(
                "the cluster's profile does not offer the software {missing:?}"
            )));
        }
        if *lock(&self.view.measured) <= since {
            return None;
        }
        let mut planned = None;
        self.view.load.send_if_modified(|load| {
            let Ok(load) = load else { return false };
            // The profile may be newer than the survey.
            load.limits = load.limits.and(profile.limits);
            planned
                .insert(plan::attempt(spec, load, done, fruitless))
                .as_ref()
                .map(|plan| load.add(&plan.size))
                .is_ok()
        });
        planned
    }

    fn is_stranded(&self, spec: &JobSpec, size: &Size, since: Moment) -> bool {
        *lock(&self.view.measured) > since
            && self
                .view
                .load
                .borrow()
                .as_ref()
                .is_ok_and(|load| plan::is_stranded(spec, load, size))
    }

    fn spool_delay(&self) -> Duration {
        self.settings.spool_delay
    }
}
