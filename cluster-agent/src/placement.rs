//! The task that drives one placement's state machine: news in, journal, then effects out.

use crate::{agent::Agent, batch::Survey, journal, renewal, staging, submission};
use decent_link::{blocking, now, sleep_until};
use decent_model::PlacementId;
use decent_protocol::{
    hosted::{BatchState, Done, Entry, Hosted, Task},
    lease::{Grant, Moment, renewal_interval},
    spool::{ANSWER_FILE, LOG_FILE, STATE_FILE, SidecarState},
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
    Inspect(oneshot::Sender<Box<Hosted>>),
}

/// The end of something that the task itself started.
enum Finished {
    Task(Task, Done),
    Parcel(Result<staging::Shipped, String>),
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

struct Driver {
    agent: Arc<Agent>,
    id: PlacementId,
    hosted: Hosted,
    saved: Option<Entry>,
    work: JoinSet<Finished>,
    origin: Asking,
    witness: Asking,
    /// `None` if the origin is owed a report even if nothing has changed.
    reported: Option<Report>,
    /// The run, request and kind of answer last written.
    answered: Option<(u32, u64, bool)>,
    shipped: staging::Shipped,
    logs_grew: bool,
}

pub fn spawn(agent: Arc<Agent>, hosted: Hosted, saved: bool) -> mpsc::UnboundedSender<News> {
    let (inbox, news) = mpsc::unbounded_channel();
    let due = |moment| Asking { due: Some(moment), failures: 0 };
    // A new placement's first lease comes from its origin, so a short job never troubles the witness.
    let first_renewal = now().mono + renewal_interval(hosted.entry().offer.lease());
    let driver = Driver {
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
            let task = self.hosted.next(&mut &*self.agent, at);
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

    /// Nothing may be done on the strength of an entry that is not on disk, so this waits until it is.
    async fn save(&mut self) {
        while self.hosted.entry().is_binding() && self.saved.as_ref() != Some(self.hosted.entry()) {
            let (layout, entry) = (self.agent.layout.clone(), self.hosted.entry().clone());
            match blocking(move || journal::save(&layout, &entry).map(|()| entry)).await {
                Ok(entry) => self.saved = Some(entry),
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
                    Task::Hold => submission::hold(&agent, &entry).await,
                    Task::Dismiss { cancel } => submission::dismiss(&agent, &entry, cancel).await,
                    Task::Collect { run } => staging::collect(&agent, &entry, run).await,
                    Task::Clean { keep_files } => {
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
            self.work.spawn(async {
                Finished::Parcel(
                    ship.await
                        .map_err(|error| format!("cannot deliver files to the origin: {error:#}")),
                )
            });
        }
        if self.hosted.awaits_survey(now().mono) {
            self.agent.view.want_survey();
        }
    }

    async fn answer_sidecar(&mut self) {
        let Some((run, answer)) = self.hosted.answer(now().mono) else { return };
        let gist = Some((run, answer.request, answer.grant.is_some()));
        if self.answered != gist {
            let path = self.agent.layout.run(&self.id, run).join(ANSWER_FILE);
            match blocking(move || disk::write_json(&path, &answer, Outlives::Process)).await {
                Ok(()) => self.answered = gist,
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
                self.hosted.delivered(result.map(|shipped| self.shipped = shipped), now);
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
