//! A placement as its agent sees it: holding the lease, running attempts and delivering the end.
//!
//! The caller stores [`Hosted::entry`] whenever it changes, *before* it starts a task, writes an
//! answer or sends a report.

mod counsel;
mod delivery;
mod fallback;
mod reporting;
mod runs;

pub use counsel::{Advice, Cluster, Resizing, Standing, Want};
pub use delivery::Parcel;
pub use runs::{BatchState, Run, Stage};

use crate::{
    lease::{Grant, Holding, Moment, Now},
    spool::SidecarState,
    wire::{Finish, Offer, Order, Outcome, SignedTicket, Verdict},
};
use decent_model::*;

use serde::{Deserialize, Serialize};
use std::time::Duration;

pub const JOURNAL_FORMAT: u32 = 1;

/// Work for the caller, which answers each with [`Hosted::done`]. All can be repeated safely but
/// `Submit`, which is never asked for twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// Fetch the files to start from.
    Fetch,
    Submit,
    /// Give the queued run its new plan, unless it has started.
    Resize,
    /// Keep the run from starting, unless it has.
    Hold,
    /// Tell the run's sidecar to stop, and perhaps the batch system too.
    Dismiss {
        cancel: bool,
    },
    /// Snapshot the outputs of this run.
    Collect {
        run: u32,
    },
    /// The last task. Keep [`Hosted::stay`], and drop the entry.
    Clean {
        keep_files: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Done {
    Ok,
    Submitted {
        native_id: String,
    },
    Held,
    /// The run has its new plan. After `Ok` or `Refused` it has the old one.
    Resized,
    /// The run has neither.
    Misshapen,
    Collected(Option<Snapshot>),
    /// The checkpoint to start from is damaged, here and at the origin.
    Lost(String),
    /// It may work if tried again.
    Failed(String),
    /// This cluster will not run the job.
    Refused(String),
}

/// Why the placement is ending before the job has.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Leaving {
    Cancelled,
    Returned { refusal: Option<String> },
}

/// The journal's record of a placement.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    pub format: u32,
    pub offer: Offer,
    era: u64,
    /// The origin has granted at least once.
    cleared: bool,
    pub ticket: Option<SignedTicket>,
    fetched: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    arrived: Option<Time>,
    /// The seconds that its runs here have taken, apart from the one in hand.
    #[serde(default, skip_serializing_if = "is_default")]
    ran: u64,
    /// The highest run number so far.
    pub runs: u32,
    pub run: Option<Run>,
    pub past: Vec<Attempt>,
    /// The latest run that was allowed to start.
    launched: Option<u32>,
    /// The latest that may have had the job's files.
    #[serde(default, skip_serializing_if = "is_default")]
    worked: Option<u32>,
    retries: u32,
    pub generations: u32,
    pub checkpoint: Option<Generation>,
    /// The checkpoints before that one, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    earlier: Vec<Generation>,
    /// Those of this placement's that the origin keeps, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    delivered: Vec<Generation>,
    /// The numbers of those that have been given up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    abandoned: Vec<u32>,
    /// A run has failed to start from the checkpoint, so its chunks are to be checked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspect: bool,
    /// Why a newer checkpoint has been given up.
    #[serde(default, skip_serializing_if = "is_default")]
    passed_over: Option<String>,
    /// The last piece ran out of time before it had added a checkpoint.
    fruitless: bool,
    /// A run ended without word from every node, so some of it may still be running.
    unsettled: bool,
    leaving: Option<Leaving>,
    outcome: Option<Outcome>,
    collected: bool,
    /// The outputs could not be collected, so they are never cleaned.
    keep_files: bool,
    farewell: Option<Order>,
}

impl Entry {
    /// Whether anyone may come to rely on it. A bare offer that is forgotten is simply made again.
    pub fn is_binding(&self) -> bool {
        self.cleared || self.leaving.is_some()
    }

    /// The run whose work directory is the newest.
    pub fn latest_work(&self) -> Option<u32> {
        self.launched
    }

    /// The last run that had the job's files, and whether it can no longer touch them.
    pub fn last_work(&self) -> Option<(u32, bool)> {
        Some((self.worked?, !self.unsettled))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Hosted {
    entry: Entry,
    holding: Holding,
    order: Order,
    checkpoint_request: Option<Name>,
    /// Since when the witness has failed to grant.
    witness_silent: Option<Moment>,
    busy: Option<Task>,
    /// It waits for its turn in a dedicated queue.
    held: bool,
    backoff: Backoff,
    /// Only a survey of the batch system begun after this can be believed.
    changed: Moment,
    seen: runs::Seen,
    settled_at: Option<Moment>,
    delivery: delivery::Delivery,
}

/// A streak of failures.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Backoff {
    failures: u32,
    until: Moment,
    cause: String,
}

impl Backoff {
    /// About ten minutes' worth.
    const HOPELESS: u32 = 25;

    fn fail(&mut self, cause: String, now: Moment) {
        let wait = Duration::from_millis(500 << self.failures.min(6));
        *self =
            Self { failures: (self.failures + 1).min(Self::HOPELESS), until: now + wait, cause };
    }

    /// One or two failures are not worth a person's attention.
    fn trouble(&self) -> Option<String> {
        (self.failures >= 3).then(|| self.cause.clone())
    }
}

impl Hosted {
    pub fn offered(offer: Offer) -> Self {
        let entry = Entry {
            format: JOURNAL_FORMAT,
            era: offer.era,
            cleared: false,
            ticket: None,
            fetched: offer.inputs.is_none()
                && offer.checkpoint.is_none()
                && offer.spec.work_dir.is_none(),
            arrived: None,
            ran: 0,
            runs: 0,
            run: None,
            past: Vec::new(),
            launched: None,
            worked: None,
            retries: offer.retries,
            generations: offer.generations,
            checkpoint: offer.checkpoint.clone(),
            earlier: offer.earlier.clone(),
            delivered: Vec::new(),
            abandoned: Vec::new(),
            suspect: false,
            passed_over: None,
            fruitless: false,
            unsettled: false,
            leaving: None,
            outcome: None,
            collected: false,
            keep_files: false,
            farewell: None,
            offer,
        };
        Self::recovered(entry, Moment::default())
    }

    /// A restarted agent holds no lease.
    pub fn recovered(entry: Entry, now: Moment) -> Self {
        let unlimited = entry.cleared && entry.offer.lease().is_none();
        Self {
            holding: if unlimited { Holding::Unlimited } else { Holding::Nothing },
            entry,
            order: Order::Continue,
            checkpoint_request: None,
            witness_silent: None,
            busy: None,
            held: false,
            backoff: Backoff::default(),
            changed: now,
            seen: runs::Seen::default(),
            settled_at: None,
            delivery: delivery::Delivery::default(),
        }
    }

    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    /// The origin's answer to a report that was sent at `asked`.
    pub fn origin_answered(&mut self, verdict: Verdict, asked: Moment) {
        let entry = &mut self.entry;
        entry.era = entry.era.max(verdict.era.unwrap_or(0));
        entry.ticket = entry.ticket.take().or(verdict.ticket);
        if let Some(grant) = verdict.grant {
            entry.cleared = true;
            self.holding.extend(asked, grant);
        }
        if verdict.resend {
            self.delivery.start_again();
        }
        self.checkpoint_request = verdict.checkpoint_request;
        self.order = verdict.order;
        match verdict.order {
            Order::Continue | Order::Withdraw | Order::Vacate => {}
            Order::Return => self.leave(Leaving::Returned { refusal: None }),
            Order::Cancel => self.leave(Leaving::Cancelled),
            Order::Forget | Order::Abandon => {
                entry.farewell.get_or_insert(verdict.order);
                self.backoff = Backoff::default();
            }
        }
    }

    /// `None` if the witness refused or could not be reached.
    pub fn witness_answered(&mut self, grant: Option<Grant>, asked: Moment) {
        self.witness_silent = grant.is_none().then(|| self.witness_silent.unwrap_or(asked));
        if let Some(grant) = grant {
            self.holding.extend(asked, grant);
        }
    }

    /// The cluster's administrator wants the job gone.
    pub fn evict(&mut self) {
        self.leave(Leaving::Returned { refusal: Some("its administrator evicted the job".into()) });
    }

    /// Whether the origin wants the job back as soon as it is not running.
    fn is_unwanted(&self) -> bool {
        matches!(self.order, Order::Withdraw | Order::Vacate)
    }

    fn leave(&mut self, why: Leaving) {
        if self.entry.leaving.is_none() {
            self.entry.leaving = Some(why);
            self.backoff = Backoff::default();
        }
    }

    /// The next task, if one can start now. Call it after every event, and by [`Self::wake`].
    pub fn next(&mut self, cluster: &impl Cluster, now: Now) -> Option<Task> {
        self.entry.arrived.get_or_insert(now.wall);
        self.launch(now);
        self.settle(cluster, now.mono);
        if self.busy.is_none() && now.mono >= self.backoff.until {
            self.busy = self.decide(cluster, now);
            return self.busy;
        }
        None
    }

    fn decide(&mut self, cluster: &impl Cluster, now: Now) -> Option<Task> {
        if let Some(task) = self.mind_run(cluster, now) {
            return Some(task);
        }
        if self.entry.run.is_some() {
            return None;
        }
        self.settle(cluster, now.mono);
        if let Some(order) = self.entry.farewell {
            return (!self.delivery.is_busy()).then_some(Task::Clean {
                keep_files: order == Order::Abandon || self.entry.keep_files,
            });
        }
        if self.order == Order::Vacate || self.is_unwanted() && !self.entry.unsettled {
            self.leave(Leaving::Returned { refusal: None });
        }
        let entry = &mut self.entry;
        if entry.outcome.is_none() {
            entry.outcome = entry.leaving.clone().map(|why| match why {
                Leaving::Cancelled => Outcome::Finished(Finish::cancelled()),
                Leaving::Returned { refusal } => Outcome::Returned { refusal },
            });
        }
        match (&entry.outcome, entry.worked.or(entry.launched)) {
            (Some(Outcome::Finished(_)), Some(run)) if !entry.collected => {
                Some(Task::Collect { run })
            }
            (Some(_), _) => {
                entry.collected = true;
                None
            }
            (None, _) if self.holding.left(now.mono).is_none() => None,
            // Runs in a user's own directory share it, so they may not overlap even briefly.
            (None, _) if entry.unsettled && entry.offer.spec.work_dir.is_some() => None,
            (None, _) if !entry.fetched => Some(Task::Fetch),
            (None, _) => match self.begin_run(cluster, now.mono)? {
                Ok(()) => Some(Task::Submit),
                Err(why) => {
                    self.leave(Leaving::Returned { refusal: Some(why) });
                    self.decide(cluster, now)
                }
            },
        }
    }

    pub fn done(&mut self, result: Done, now: Moment) {
        let Some(task) = self.busy.take() else { return };
        match &result {
            Done::Failed(cause) => self.backoff.fail(cause.clone(), now),
            // Clearing away a failed submission does not end a streak of them.
            _ if self
                .entry
                .run
                .as_ref()
                .is_some_and(|run| !run.is_open() && run.stage == Stage::Submitting) => {}
            _ => self.backoff = Backoff::default(),
        }
        match (task, result) {
            (Task::Fetch, Done::Ok) => self.entry.fetched = true,
            (Task::Fetch, Done::Lost(why)) => self.fall_back(&why),
            (Task::Fetch, Done::Refused(why)) => {
                self.leave(Leaving::Returned { refusal: Some(why) })
            }
            (Task::Collect { .. }, Done::Collected(outputs)) => {
                if let Some(Outcome::Finished(finish)) = &mut self.entry.outcome {
                    finish.outputs = outputs;
                }
                self.entry.collected = true;
            }
            (Task::Collect { .. }, Done::Failed(cause))
                if self.backoff.failures == Backoff::HOPELESS =>
            {
                if let Some(Outcome::Finished(finish)) = &mut self.entry.outcome {
                    finish.failure.get_or_insert(Failure::OutputsUncollected);
                    finish.message = format!(
                        "{}, but its files are left on the cluster: {cause}",
                        finish.message
                    );
                }
                (self.entry.collected, self.entry.keep_files) = (true, true);
                self.backoff = Backoff::default();
            }
            (task, result) => self.run_task_done(task, result, now),
        }
    }

    /// When to call [`Self::next`] if nothing else happens.
    pub fn wake(&self, now: Moment) -> Option<Moment> {
        let moments = [
            Some(self.backoff.until),
            self.settled_at,
            self.seen.give_up_at,
            Some(self.delivery.retry_at()),
        ];
        moments.into_iter().flatten().filter(|&moment| moment > now).min()
    }

    pub fn sidecar_said(&mut self, run: u32, state: SidecarState) {
        let entry = &mut self.entry;
        let Some(current) =
            entry.run.as_mut().filter(|current| current.attempt.run == run && current.is_open())
        else {
            return;
        };
        if let Some(generation) =
            state.checkpoint.as_ref().filter(|generation| generation.number > entry.generations)
        {
            entry.generations = generation.number;
            current.added_checkpoint = true;
            let before = entry.checkpoint.replace(generation.clone());
            entry.earlier.splice(..0, before);
            entry.earlier.truncate(entry.offer.spec.generations_kept() - 1);
            (entry.suspect, entry.passed_over) = (false, None);
        }
        if self
            .seen
            .sidecar
            .as_ref()
            .is_none_or(|seen| seen.end.is_none() && seen.request <= state.request)
        {
            self.seen.sidecar = Some(state);
        }
    }
}
