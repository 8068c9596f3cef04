//! The task that drives one placement's state machine: news in, journal, then effects out.

use crate::{agent::Agent, batch::Survey, journal, renewal, staging, submission};
use decent_link::{blocking, now, sleep_until};
use decent_model::{JobSpec, PlacementId};
use decent_protocol::{
    hosted::{Advice, BatchState, Cluster, Done, Entry, Hosted, Task, Want},
    lease::{Grant, Moment, renewal_interval},
    spool::{ANSWER_FILE, Answer, LOG_FILE, STATE_FILE, SidecarState},
    wire::{Report, Verdict},
};
use decent_store::disk::{self, Outlives};
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
};

pub enum News {
    /// The origin wants a report now, or may be within reach again.
    Nudge,
    Evict,
    Rang,
    Surveyed(Arc<Survey>, Moment),
    Advised(Box<(Want, Advice)>),
    Inspect(oneshot::Sender<Box<Hosted>>),
}

/// The end of something that the task itself started.
enum Finished {
    Task(Task, Done),
    Parcel(anyhow::Result<staging::Shipped>),
    Origin(Option<Verdict>, Moment),
    Witness(Option<Grant>, Moment),
}

/// When to ask one grantor next.
#[derive(Default)]
struct Asking {
    /// `None` while a request is out.
    due: Option<Moment>,
    failures: u32,
}

impl Asking {
    fn take_if(&mut self, urgent: bool, now: Moment) -> bool {
        self.due.take_if(|due| now >= *due || urgent && self.failures == 0).is_some()
    }

    fn answered(&mut self, ok: bool, interval: Duration, now: Moment) {
        self.failures = if ok { 0 } else { self.failures + 1 };
        let step = if ok {
            interval
        } else {
            interval.min(Duration::from_millis(250 << self.failures.min(8)))
        }
        .as_millis()
        .max(250);
        // Every placement picks the same beats of the clock, so that their requests go together.
        self.due =
            Some(Moment(Duration::from_millis(((now.0.as_millis() / step + 1) * step) as u64)));
    }
}

/// What the planner has been told, and what it has said.
struct Counsel {
    /// Without the parts that do not bear on planning.
    spec: Arc<JobSpec>,
    filed: Option<Want>,
    advice: Option<Box<(Want, Advice)>>,
    spool_delay: Duration,
}

impl Cluster for Counsel {
    fn advice(&self, want: &Want) -> Option<Advice> {
        self.advice.as_deref().filter(|advised| advised.0 == *want).map(|advised| advised.1.clone())
    }

    fn spool_delay(&self) -> Duration {
        self.spool_delay
    }
}

struct Driver {
    agent: Arc<Agent>,
    id: PlacementId,
    hosted: Hosted,
    counsel: Counsel,
    saved: Option<Entry>,
    work: JoinSet<Finished>,
    origin: Asking,
    witness: Asking,
    /// `None` if the origin is owed a report even if nothing has changed.
    reported: Option<Report>,
    /// The last answer written, and its run.
    answered: Option<(u32, Answer)>,
    shipped: staging::Shipped,
    logs_grew: bool,
}

pub fn spawn(agent: Arc<Agent>, hosted: Hosted, saved: bool) -> mpsc::UnboundedSender<News> {
    let (inbox, news) = mpsc::unbounded_channel();
    let due = |moment| Asking { due: Some(moment), failures: 0 };
    // A new placement's first lease comes from its origin, so a short job never troubles the witness.
    let first_renewal = now().mono + renewal_interval(hosted.entry().offer.lease());
    let (script, command, env, args) = Default::default();
    let spec =
        Arc::new(JobSpec { script, command, env, args, ..hosted.entry().offer.spec.clone() });
    let driver = Driver {
        counsel: Counsel {
            spec,
            filed: None,
            advice: None,
            spool_delay: agent.settings.spool_delay,
        },
        agent,
        id: hosted.entry().offer.id.clone(),
        saved: saved.then(|| hosted.entry().clone()),
        hosted,
        work: JoinSet::new(),
        origin: due(Moment::default()),
        witness: due(if saved { Moment::default() } else { first_renewal }),
        reported: None,
        answered: None,
        shipped: staging::Shipped::default(),
        logs_grew: saved,
    };
    tokio::spawn(driver.run(news));
    inbox
}

impl Driver {
    async fn run(mut self, mut news: mpsc::UnboundedReceiver<News>) {
        self.read_sidecar().await;
        loop {
            let at = now();
            let task = self.hosted.next(&self.counsel, at);
            self.file_want(at.mono);
            self.save().await;
            self.start(task);
            self.answer_sidecar().await;
            self.renew();

            let witness_due = self.witness.due.filter(|_| self.hosted.entry().ticket.is_some());
            let renewals =
                self.origin.due.into_iter().chain(witness_due).filter(|_| !self.hosted.is_over());
            tokio::select! {
                Some(news) = news.recv() => self.hear(news).await,
                Some(Ok(finished)) = self.work.join_next() => if self.take(finished) {
                    return self.agent.release(&self.id);
                },
                () = sleep_until(renewals.min()) => {}
                () = sleep_until(self.hosted.wake(at.mono)) => self.read_sidecar().await,
            }
        }
    }

    fn file_want(&mut self, now: Moment) {
        let want = self.hosted.want(now);
        let before = std::mem::replace(&mut self.counsel.filed, want);
        if before == want {
            return;
        }
        self.counsel.advice = None;
        let lingers = self.answered.as_ref().is_some_and(|(run, answer)| {
            answer.linger && before.is_some_and(|want| want.run == *run)
        });
        let named = want.map(|want| (want, submission::name(self.hosted.entry(), want.run)));
        let memory = self.hosted.entry().checkpoint.as_ref().and_then(|it| it.memory.clone());
        self.agent.desk.file(&self.id, (&self.counsel.spec, memory.map(Arc::from)), named, lingers);
    }

    /// Nothing may be done on the strength of an entry that is not on disk, so this waits until it is.
    async fn save(&mut self) {
        while self.hosted.entry().is_binding() && self.saved.as_ref() != Some(self.hosted.entry()) {
            let (layout, entry) = (self.agent.layout.clone(), self.hosted.entry().clone());
            match blocking(move || journal::save(&layout, &entry).map(|()| entry)).await {
                Ok(entry) => {
                    self.agent.experience.learn(self.saved.as_ref(), &entry);
                    self.saved = Some(entry);
                }
                // Clearing up must not wait for room on a full disk.
                Err(_) if self.hosted.is_over() => return,
                Err(error) => {
                    tracing::error!(id = %self.id, %error, "cannot write the journal");
                    tokio::time::sleep(Duration::from_secs(5)).await;
                }
            }
        }
    }

    fn start(&mut self, task: Option<Task>) {
        if let Some(task) = task {
            let (agent, entry, stay) =
                (self.agent.clone(), self.hosted.entry().clone(), self.hosted.stay(now().mono));
            self.work.spawn(async move {
                let result = match task {
                    Task::Fetch => staging::fetch(&agent, &entry).await,
                    Task::Submit => submission::submit(&agent, &entry).await,
                    Task::Resize => submission::resize(&agent, &entry).await,
                    Task::Hold => submission::hold(&agent, &entry).await,
                    Task::Dismiss { cancel } => submission::dismiss(&agent, &entry, cancel).await,
                    Task::Collect { run } => staging::collect(&agent, &entry, run).await,
                    Task::Clean { keep_files } => {
                        agent.desk.let_go_of(&entry.offer.id).await;
                        staging::clean(&agent, &entry, stay, keep_files).await
                    }
                };
                Finished::Task(
                    task,
                    result.unwrap_or_else(|error| Done::Failed(format!("{error:#}"))),
                )
            });
        }
        if let Some(parcel) = self.hosted.parcel(self.logs_grew, now().mono) {
            self.logs_grew = false;
            let ship =
                staging::ship(self.agent.clone(), self.id.clone(), parcel, self.shipped.clone());
            self.work.spawn(async { Finished::Parcel(ship.await) });
        }
    }

    async fn answer_sidecar(&mut self) {
        let Some((run, mut answer)) = self.hosted.answer(now().mono) else { return };
        let last = self.answered.as_ref().filter(|last| last.0 == run).map(|last| &last.1);
        answer.linger = last.is_some_and(|last| last.linger) || self.agent.desk.wants_lingering();
        let gist = |answer: &Answer| {
            let wishes = [answer.reshape, answer.vacate, answer.preempted, answer.linger];
            (answer.request, answer.grant.is_some(), wishes)
        };
        if last.map(gist) != Some(gist(&answer)) {
            let path = self.agent.layout.run(&self.id, run).join(ANSWER_FILE);
            match blocking(move || {
                disk::write_json(&path, &answer, Outlives::Process).map(|()| answer)
            })
            .await
            {
                Ok(answer) => self.answered = Some((run, answer)),
                Err(error) => tracing::warn!(id = %self.id, %error, "cannot answer the sidecar"),
            }
        }
    }

    fn renew(&mut self) {
        if self.hosted.is_over() {
            return;
        }
        let asked = now().mono;
        let report = self.hosted.report(asked);
        let urgent = self
            .reported
            .as_ref()
            .is_none_or(|reported| *reported != report && !self.hosted.is_finishing());
        if self.origin.take_if(urgent, asked) {
            self.reported = Some(report.clone());
            let verdict = renewal::ask_origin(self.agent.clone(), report);
            self.work.spawn(async move { Finished::Origin(verdict.await, asked) });
        }
        if let Some(ticket) = &self.hosted.entry().ticket
            && self.witness.take_if(false, asked)
        {
            let grant = renewal::ask_witness(self.agent.clone(), ticket.clone());
            self.work.spawn(async move { Finished::Witness(grant.await, asked) });
        }
    }

    async fn hear(&mut self, news: News) {
        match news {
            News::Nudge => {
                (self.reported, self.origin.failures) = (None, 0);
                self.hosted.retry_delivery();
            }
            News::Evict => self.hosted.evict(),
            News::Rang => self.read_sidecar().await,
            News::Advised(advised) => self.counsel.advice = Some(advised),
            News::Inspect(reply) => drop(reply.send(Box::new(self.hosted.clone()))),
            News::Surveyed(survey, asked) => {
                let entry = self.hosted.entry();
                let Some(run) = entry.run.as_ref().map(|run| run.attempt.run) else { return };
                let mut found = survey.jobs.get(&submission::name(entry, run)).cloned();
                if found.as_ref().is_none_or(|(_, state)| *state != BatchState::Live) {
                    self.read_sidecar().await;
                }
                if let Some((_, BatchState::Ended(word))) = &mut found {
                    *word += &submission::last_words(&self.agent, &self.id, run).await;
                }
                self.hosted.surveyed(run, found, asked);
            }
        }
    }

    async fn read_sidecar(&mut self) {
        let Some(run) = self.hosted.entry().run.as_ref().map(|run| run.attempt.run) else { return };
        let dir = self.agent.layout.run(&self.id, run);
        let read = move || {
            (disk::read_json::<SidecarState>(&dir.join(STATE_FILE)), dir.join(LOG_FILE).metadata())
        };
        let (state, log) = blocking(read).await;
        self.logs_grew |=
            log.is_ok_and(|log| log.len() > self.shipped.get(&run).copied().unwrap_or(0));
        match state {
            Ok(Some(state)) => self.hosted.sidecar_said(run, state),
            Ok(None) => {}
            Err(error) => tracing::warn!(id = %self.id, %error, "cannot read the sidecar's state"),
        }
    }

    /// True once the placement is gone.
    fn take(&mut self, finished: Finished) -> bool {
        let (now, interval) = (now().mono, renewal_interval(self.hosted.entry().offer.lease()));
        match finished {
            Finished::Task(Task::Clean { .. }, Done::Ok) => return true,
            Finished::Task(task, done) => {
                if let Done::Failed(error) | Done::Refused(error) = &done {
                    tracing::warn!(id = %self.id, ?task, error);
                }
                self.hosted.done(done, now);
            }
            Finished::Parcel(result) => {
                self.logs_grew |= result.is_err();
                let words = |error| format!("cannot deliver files to the origin: {error:#}");
                match result {
                    Err(error) if error.is::<staging::Spoilt>() => {
                        self.hosted.spoilt(words(error), now)
                    }
                    result => self.hosted.delivered(
                        result.map(|shipped| self.shipped = shipped).map_err(words),
                        now,
                    ),
                }
            }
            Finished::Origin(verdict, asked) => {
                if verdict.is_some() && self.origin.failures > 0 {
                    self.hosted.retry_delivery();
                }
                self.origin.answered(verdict.is_some(), interval, now);
                match verdict {
                    Some(verdict) => self.hosted.origin_answered(verdict, asked),
                    None => self.reported = None,
                }
            }
            Finished::Witness(grant, asked) => {
                self.witness.answered(grant.is_some(), interval, now);
                self.hosted.witness_answered(grant, asked);
            }
        }
        false
    }
}
