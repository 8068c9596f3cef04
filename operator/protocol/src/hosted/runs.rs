//! One run after another: submitting it, letting it start, and judging what follows its end.

use super::{Advice, Cluster, Done, Hosted, Leaving, Task};
use crate::{
    lease::{Moment, Now, SPOOL_SILENCE, over_at},
    spool::{RunEnd, SidecarState},
    wire::{Finish, Order, Outcome},
};
use decent_model::*;
use decent_scheduler::plan::Plan;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// How long a batch system may take to say why it ended a job.
const WINDING_DOWN: Duration = Duration::from_secs(60);
/// Several of a sidecar's slowest heartbeats.
const SILENCE: Duration = Duration::from_secs(20);
/// How long a cluster's own scripts may take before a job's sidecar starts.
const PROLOGUE: Duration = Duration::from_secs(900);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Run {
    pub attempt: Attempt,
    pub plan: Plan,
    pub stage: Stage,
    /// We are ending it, for this reason.
    pub(super) stopping: Option<Ending>,
    /// It may have been put on hold, so the withdrawal must be seen through.
    pub(super) withdrawing: bool,
    pub(super) added_checkpoint: bool,
    /// The progress that it starts from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) resumed: Progress,
    /// Counts the times that it has been resized.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: u32,
    /// The batch system may have this plan instead, so the run may not start until that is known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resize: Option<Plan>,
    /// The batch system has refused to resize it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) fixed: bool,
    /// Its sidecar is being told to stop at a checkpoint.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) reshaping: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Stage {
    /// The batch system may or may not have it.
    Submitting,
    Queued,
    /// Its sidecar may have been told to start.
    Launched,
}

impl Run {
    pub(super) fn is_open(&self) -> bool {
        self.attempt.reason.is_none()
    }
}

/// What a batch system says of a job.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum BatchState {
    /// Queued, running, or in any state that is not known to be final.
    Live,
    /// Running, by the word of a batch system that may never notice a dead node.
    Unwatched,
    /// Running, with notice of its end.
    Preempted,
    /// Queued, but over a limit that will keep it from ever starting.
    Barred {
        why: String,
        by_size: bool,
    },
    TimedOut,
    NodeFailed,
    /// In some other final state, with the batch system's word for it.
    Ended(String),
}

impl BatchState {
    pub fn is_live(&self) -> bool {
        matches!(self, Self::Live | Self::Unwatched | Self::Preempted | Self::Barred { .. })
    }
}

/// What has been observed of the current run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Seen {
    pub sidecar: Option<SidecarState>,
    /// The batch system is done with it. The inner `None` means that it is not listed at all.
    gone: Option<Option<BatchState>>,
    refusal: Option<String>,
    dismissed: bool,
    pub preempted: bool,
    /// The batch system may have started it since the last survey.
    pub outrun: bool,
    /// While it is unwatched: its sidecar's latest request, when a survey first found that, and when
    /// one last did.
    pulse: Option<(Option<u64>, Moment, Moment)>,
    /// Half of the story of its end is in, and we wait until then for the rest.
    pub give_up_at: Option<Moment>,
}

impl Hosted {
    pub(super) fn begin_run(
        &mut self,
        cluster: &impl Cluster,
        now: Moment,
    ) -> Option<Result<(), String>> {
        let plan = match self.advice(cluster, now)? {
            Advice::Submit(plan) => plan,
            Advice::Refuse(why) => return Some(Err(why)),
            advice => {
                self.held |= advice == Advice::Hold;
                return None;
            }
        };
        let entry = &mut self.entry;
        let (offer, checkpoint) = (&entry.offer, entry.checkpoint.as_ref());
        entry.runs += 1;
        let attempt = Attempt {
            placement: offer.id.number,
            run: entry.runs,
            subsystem: offer.placement.subsystem.clone(),
            native_id: None,
            nodes: plan.size.nodes,
            tasks: plan.size.tasks,
            why: plan.why.clone(),
            restored_from: checkpoint.and_then(|generation| match generation.number {
                0 => offer.spec.checkpoint.as_ref()?.from.clone(),
                number => Some(checkpoint_name(&offer.name, &offer.id.uid, number)),
            }),
            passed_over: entry.passed_over.clone(),
            started_over: checkpoint.is_none() && (offer.has_started || entry.launched.is_some()),
            started_at: None,
            ended_at: None,
            reason: None,
            message: None,
        };
        let stage = Stage::Submitting;
        entry.run = Some(Run {
            attempt,
            plan,
            stage,
            stopping: None,
            withdrawing: false,
            added_checkpoint: false,
            resumed: checkpoint.map(|generation| generation.progress).unwrap_or_default(),
            revision: 0,
            resize: None,
            fixed: false,
            reshaping: false,
        });
        Some(Ok(()))
    }

    /// Lets a sidecar that has asked start, if we hold a lease.
    pub(super) fn launch(&mut self, now: Now) {
        let entry = &mut self.entry;
        let asking = self.seen.sidecar.as_ref().is_some_and(|state| state.end.is_none());
        let wanted = entry.leaving.is_none()
            && entry.farewell.is_none()
            && self.holding.left(now.mono).is_some();
        if let Some(run) = entry
            .run
            .as_mut()
            .filter(|run| run.is_open() && run.stopping.is_none() && run.stage != Stage::Launched)
            && run.resize.is_none()
            && asking
            && wanted
        {
            run.stage = Stage::Launched;
            run.attempt.started_at = Some(now.wall);
            entry.launched = Some(run.attempt.run);
        }
    }

    /// Takes the result of a successful listing of the batch system's jobs, begun at `asked`.
    pub fn surveyed(&mut self, run: u32, found: Option<(String, BatchState)>, asked: Moment) {
        let fresh = asked > self.changed && self.busy != Some(Task::Submit);
        let Some(current) =
            self.entry.run.as_mut().filter(|current| current.attempt.run == run && fresh)
        else {
            return;
        };
        let (native_id, mut state) = found.unzip();
        if native_id.is_some() {
            current.attempt.native_id = native_id;
            if current.stage == Stage::Submitting {
                current.stage = Stage::Queued;
                self.backoff = super::Backoff::default();
            }
        }
        let can_shrink = current.plan.can_shrink || current.resize.is_some();
        self.seen.outrun = false;
        if let Some(BatchState::Barred { why, by_size }) = state {
            // The planner will try a smaller size.
            if !(by_size && can_shrink) {
                self.leave(Leaving::Returned { refusal: Some(why) });
            }
            state = Some(BatchState::Live);
        }
        let request = self.seen.sidecar.as_ref().map(|state| state.request);
        let since = self.seen.pulse.filter(|pulse| pulse.0 == request).map_or(asked, |it| it.1);
        self.seen.pulse = (state == Some(BatchState::Unwatched)).then_some((request, since, asked));
        self.seen.preempted |= state == Some(BatchState::Preempted);
        self.seen.gone = (!state.as_ref().is_some_and(BatchState::is_live)).then_some(state);
    }

    pub(super) fn run_task_done(&mut self, task: Task, result: Done, now: Moment) {
        let Some(run) = &mut self.entry.run else { return };
        if task == Task::Resize || task == Task::Hold && result == Done::Ok {
            (self.changed, self.seen.outrun) = (now, result == Done::Ok);
        }
        match (task, result) {
            (Task::Submit, result) => {
                self.changed = now;
                match result {
                    Done::Submitted { native_id } => {
                        run.attempt.native_id = Some(native_id);
                        if run.stage == Stage::Submitting {
                            run.stage = Stage::Queued;
                        }
                    }
                    // Even a submission that reports an error may have been queued.
                    Done::Refused(why) => self.seen.refusal = Some(why),
                    _ => {}
                }
            }
            (Task::Resize, Done::Failed(_)) => {}
            (Task::Resize, result) => match (run.resize.take(), result) {
                (Some(plan), Done::Resized) => {
                    (run.attempt.nodes, run.attempt.tasks) = (plan.size.nodes, plan.size.tasks);
                    run.attempt.why.clone_from(&plan.why);
                    (run.plan, run.revision) = (plan, run.revision + 1);
                }
                (_, Done::Misshapen) => run.stopping = Some(Ending::Withdrawn),
                // Whether it was refused or has started, asking again would be no use.
                _ => run.fixed = true,
            },
            (Task::Hold, Done::Held) => run.stopping = Some(Ending::Withdrawn),
            (Task::Hold, Done::Ok) => {
                run.withdrawing = false;
                if self.order == Order::Withdraw {
                    self.order = Order::Continue;
                }
            }
            (Task::Dismiss { .. }, Done::Ok) => self.seen.dismissed = true,
            _ => {}
        }
    }

    pub(super) fn mind_run(&mut self, cluster: &impl Cluster, now: Now) -> Option<Task> {
        let entry = &mut self.entry;
        let run = entry.run.as_mut()?;
        if run.stopping.is_none() && (entry.farewell.is_some() || entry.leaving.is_some()) {
            let cancelled = entry.farewell.is_some() || entry.leaving == Some(Leaving::Cancelled);
            run.stopping = Some(if cancelled { Ending::Cancelled } else { Ending::Withdrawn });
        }
        if run.is_open()
            && let Some(end) = self.end_of_run(cluster, now.mono)
        {
            self.end_run(end, now);
        }
        self.heed(cluster, now.mono);
        let unwanted = self.is_unwanted() && !self.entry.unsettled;
        let entry = &mut self.entry;
        let run = entry.run.as_mut()?;
        let recorded = self.seen.sidecar.as_ref().is_some_and(|state| state.end.is_some());
        if (run.stopping.is_some() || !run.is_open()) && !self.seen.dismissed && !recorded {
            return Some(Task::Dismiss { cancel: self.seen.gone.is_none() });
        }
        if !run.is_open() {
            if run.stage != Stage::Submitting {
                entry.past.drain(..entry.past.len().saturating_sub(MAX_ATTEMPTS - 2));
                entry.past.push(run.attempt.clone());
            }
            entry.run = None;
            (self.seen, self.held) = (Seen::default(), false);
            self.changed = now.mono;
            return None;
        }
        let waiting =
            run.stage == Stage::Queued && self.seen.sidecar.is_none() && !self.seen.outrun;
        run.withdrawing |= waiting && unwanted;
        let task = if run.resize.is_some() {
            Some(Task::Resize)
        } else {
            run.withdrawing.then_some(Task::Hold)
        };
        task.filter(|_| run.stopping.is_none())
    }

    fn has_no_pulse(&self, cluster: &impl Cluster) -> bool {
        self.seen.pulse.is_some_and(|(request, since, until)| {
            let patience = if request.is_some() { SILENCE } else { SILENCE + PROLOGUE };
            since.until(until) > patience + 2 * cluster.spool_delay()
        })
    }

    /// How the run ended, once that is as clear as it will get.
    fn end_of_run(&mut self, cluster: &impl Cluster, now: Moment) -> Option<RunEnd> {
        let run = self.entry.run.as_ref()?;
        let launched = run.stage == Stage::Launched;
        let record = self.seen.sidecar.as_ref().and_then(|state| state.end.clone());
        let made_up = |ending, message: &str| RunEnd {
            ending,
            exit_code: None,
            message: message.into(),
            all_stopped: !launched,
        };

        let end = match (record, self.seen.gone.clone()) {
            (Some(record), _) if record.ending != Ending::Interrupted || run.stopping.is_some() => {
                record
            }
            (None, None) if !launched && self.seen.dismissed => made_up(Ending::Cancelled, ""),
            (None, None) if self.has_no_pulse(cluster) => {
                made_up(Ending::NodeFailure, "the job's first node has fallen silent")
            }
            (None, None) => {
                self.seen.give_up_at = None;
                return None;
            }
            (record, gone) => {
                // A sidecar's record may come late, and a batch system may be slow to name the cause.
                let whole_story = gone.is_some() && (record.is_some() || !launched);
                let patience = if record.is_some() { WINDING_DOWN } else { cluster.spool_delay() };
                if !whole_story && now < *self.seen.give_up_at.get_or_insert(now + patience) {
                    return None;
                }
                let (ending, message) = match gone {
                    Some(Some(BatchState::NodeFailed)) => {
                        (Ending::NodeFailure, "a node failed".to_owned())
                    }
                    Some(Some(BatchState::TimedOut)) => {
                        let paused = !launched
                            || self.holding.left(now).is_none()
                            || self.seen.sidecar.as_ref().is_some_and(|state| state.paused);
                        (
                            if paused { Ending::Paused } else { Ending::Walltime },
                            "the allocation's time ran out".to_owned(),
                        )
                    }
                    Some(Some(BatchState::Ended(word))) => {
                        (Ending::Interrupted, format!("the batch system ended the job as {word}"))
                    }
                    Some(_) => {
                        (Ending::Interrupted, "the batch system no longer knows the job".to_owned())
                    }
                    None => return record,
                };
                RunEnd {
                    all_stopped: !launched || record.is_some_and(|record| record.all_stopped),
                    ..made_up(ending, &message)
                }
            }
        };
        // A job that finished just as we stopped it has still finished.
        let ours =
            run.stopping.filter(|_| !matches!(end.ending, Ending::Succeeded | Ending::Failed));
        Some(ours.map_or(end.clone(), |ending| RunEnd { ending, message: String::new(), ..end }))
    }

    fn end_run(&mut self, end: RunEnd, now: Now) {
        let unwanted = self.is_unwanted();
        let entry = &mut self.entry;
        let Some(run) = &mut entry.run else { return };
        run.attempt.reason = Some(end.ending);
        run.attempt.message = Some(end.message.clone()).filter(|message| !message.is_empty());
        run.attempt.ended_at = Some(now.wall);
        entry.ran += run
            .attempt
            .started_at
            .map_or(0, |started| (now.wall.0 - started.0).max(0).unsigned_abs());
        if !end.all_stopped {
            (entry.unsettled, self.settled_at) = (true, None);
        }
        if run.stage == Stage::Submitting
            && let Some(why) = self.seen.refusal.take()
        {
            entry.leaving.get_or_insert(Leaving::Returned { refusal: Some(why) });
        }
        if end.ending == Ending::Withdrawn && unwanted {
            entry.leaving.get_or_insert(Leaving::Returned { refusal: None });
        }
        match end.ending {
            Ending::RestoreFailed => return self.restore_failed(&end.message),
            Ending::Unfit => return self.leave(Leaving::Returned { refusal: Some(end.message) }),
            _ if run.stage == Stage::Launched => {
                (entry.worked, entry.suspect) = (Some(run.attempt.run), false)
            }
            _ => {}
        }
        // Its inputs may have been damaged on this cluster.
        entry.fetched &= end.ending != Ending::SetupFailed || entry.offer.inputs.is_none();
        entry.fruitless = end.ending == Ending::Walltime && !run.added_checkpoint;

        let spec = &entry.offer.spec;
        let launched = run.stage == Stage::Launched;
        let finish = |failure| Finish {
            failure,
            exit_code: end.exit_code,
            message: end.message.clone(),
            outputs: None,
        };
        let uses_retry = match end.ending {
            Ending::Withdrawn
            | Ending::Cancelled
            | Ending::Paused
            | Ending::Reshaped
            | Ending::Vacated => false,
            Ending::Failed => true,
            _ if launched => !run.added_checkpoint,
            // It never ran. But what the batch system ends or fails at once must not loop for ever.
            _ => {
                matches!(self.seen.gone, Some(Some(BatchState::Ended(_))))
                    || end.ending == Ending::SetupFailed
            }
        };
        let exhausted = uses_retry && entry.retries >= spec.retry_limit();
        let forbidden = launched && entry.checkpoint.is_none() && !spec.may_start_over();
        let finish = match end.ending {
            Ending::Succeeded => finish(None),
            Ending::Failed if !spec.retry_on_failure || exhausted || forbidden => {
                finish(Some(Failure::Error))
            }
            Ending::Walltime if spec.checkpoint.is_none() => finish(Some(Failure::Walltime)),
            Ending::Walltime if run.plan.piece.last => Finish::failed(
                Failure::MaxRunTime,
                "the job has run for maxRunTime, which is twice its walltime unless set",
            ),
            Ending::Withdrawn if forbidden => {
                Finish::restart_forbidden("its cluster had to give the job up")
            }
            Ending::Withdrawn | Ending::Cancelled
                if entry.leaving.is_some() || entry.farewell.is_some() =>
            {
                return;
            }
            _ if forbidden => Finish::restart_forbidden(&end.message),
            _ if exhausted => Finish::retries_exhausted(&end.message, spec.retry_limit()),
            _ => {
                entry.retries += u32::from(uses_retry);
                return;
            }
        };
        entry.outcome = Some(Outcome::Finished(finish));
    }

    /// Waits out whatever a cut-off node may still be running.
    pub(super) fn settle(&mut self, cluster: &impl Cluster, now: Moment) {
        let dismissing = self.entry.run.as_ref().is_some_and(|run| !run.is_open());
        if self.entry.unsettled && !dismissing {
            let longest = self.entry.offer.lease().unwrap_or(SPOOL_SILENCE + cluster.spool_delay());
            if now >= *self.settled_at.get_or_insert(over_at(now, longest)) {
                (self.entry.unsettled, self.settled_at) = (false, None);
            }
        }
    }
}
