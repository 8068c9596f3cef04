//! What a placement tells its cluster's planner, and what the planner may tell it.

use super::{Hosted, Stage};
use crate::lease::Moment;
use decent_model::{Progress, Time};
use decent_scheduler::{fit::Size, piece::Past, plan::Plan};
use std::time::Duration;

/// What the agent knows of its cluster.
pub trait Cluster {
    /// What the planner has made of this want, if it has seen it yet.
    fn advice(&self, want: &Want) -> Option<Advice>;
    /// The longest that a file written on one node may take to be seen on another.
    fn spool_delay(&self) -> Duration;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Advice {
    /// It is not its turn yet.
    Hold,
    Submit(Plan),
    Refuse(String),
    Resize(Plan),
    /// Stop at a checkpoint, and be planned again.
    Reshape,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Want {
    pub past: Past,
    pub arrived: Time,
    /// The seconds that its earlier runs here have taken.
    pub ran: u64,
    /// From its offer, until it has first started.
    pub eager: bool,
    /// The run that it has, or will have next.
    pub run: u32,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Its files or its first lease are on their way.
    Coming,
    /// It can be submitted, by a survey begun after this.
    Ready {
        since: Moment,
    },
    Queued {
        size: Size,
        limit: Duration,
        resizing: Resizing,
    },
    Running {
        size: Size,
        limit: Duration,
        started: Time,
        stoppable: bool,
        stops: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resizing {
    InPlace,
    /// The batch system has refused, or the sidecar expects no change, so another size costs the
    /// job its place in the queue.
    ByResubmitting,
    /// It is being submitted, resized or taken back.
    NotNow,
}

impl Hosted {
    /// `None` if it has no claim on the cluster.
    pub fn want(&self, now: Moment) -> Option<Want> {
        let entry = &self.entry;
        let checkpoint = entry.checkpoint.as_ref();
        let cost = checkpoint
            .and_then(|generation| generation.millis)
            .map(|millis| Duration::from_secs(millis.div_ceil(500).max(1).into()) / 2);
        let want = |run, done: Progress, standing| {
            let between_commits =
                checkpoint.and_then(|it| it.after).map(|it| Duration::from_secs(it.into()));
            let past = Past { done, fruitless: entry.fruitless, cost, between_commits };
            let eager = entry.offer.eager && entry.launched.is_none();
            Some(Want { past, arrived: entry.arrived?, ran: entry.ran, eager, run, standing })
        };
        let Some(run) = &entry.run else {
            let leaving = entry.outcome.is_some() || entry.leaving.is_some() || self.is_over();
            let standing = match self.holding.left(now) {
                _ if leaving || entry.unsettled && entry.offer.spec.work_dir.is_some() => {
                    return None;
                }
                Some(_) if entry.fetched => Standing::Ready { since: self.changed },
                None if entry.cleared => return None,
                _ => Standing::Coming,
            };
            return want(
                entry.runs + 1,
                checkpoint.map(|it| it.progress).unwrap_or_default(),
                standing,
            );
        };
        let plan = run.resize.as_ref().unwrap_or(&run.plan);
        let (size, limit, sidecar) = (plan.size, plan.piece.limit, self.seen.sidecar.as_ref());
        let standing = match run.attempt.started_at {
            _ if !run.is_open() => return None,
            Some(started) => {
                // Only a job whose checkpoints are known to work is stopped for one.
                let sound =
                    sidecar.is_some_and(|state| !state.paused && state.checkpoint_error.is_none());
                let stoppable = sound && cost.is_some() && run.stopping.is_none();
                Standing::Running { size, limit, started, stoppable, stops: run.reshaping }
            }
            None => {
                let busy = run.stage == Stage::Submitting
                    || run.resize.is_some()
                    || run.withdrawing
                    || run.stopping.is_some()
                    || sidecar.is_some()
                    || self.seen.outrun;
                let resizing = match (busy, run.fixed || !entry.offer.spec.may_be_resized()) {
                    (true, _) => Resizing::NotNow,
                    (false, true) => Resizing::ByResubmitting,
                    (false, false) => Resizing::InPlace,
                };
                Standing::Queued { size, limit, resizing }
            }
        };
        want(run.attempt.run, run.resumed, standing)
    }

    pub(super) fn advice(&self, cluster: &impl Cluster, now: Moment) -> Option<Advice> {
        cluster.advice(&self.want(now)?)
    }

    /// Takes up advice about the run in hand.
    pub(super) fn heed(&mut self, cluster: &impl Cluster, now: Moment) {
        let standing = self.want(now).map(|want| want.standing);
        let advice = self.advice(cluster, now);
        let failing =
            self.seen.sidecar.as_ref().is_some_and(|state| state.checkpoint_error.is_some());
        let Some(run) = &mut self.entry.run else { return };
        run.reshaping &= !failing;
        match (advice, standing) {
            (Some(Advice::Resize(plan)), Some(Standing::Queued { resizing, .. })) => match resizing
            {
                Resizing::InPlace => run.resize = Some(plan),
                Resizing::ByResubmitting => run.withdrawing = true,
                Resizing::NotNow => {}
            },
            (Some(Advice::Reshape), Some(Standing::Running { stoppable: true, .. })) => {
                run.reshaping = true
            }
            _ => {}
        }
    }
}
