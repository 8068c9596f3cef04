//! Taking a checkpoint: holding the job while its raw bytes are copied, and numbering the result once
//! they have been stored.

use super::{Supervisor, TICK, memory::Images};
use crate::{launch, now, saver::Storing, talk::Action};
use anyhow::{Result, anyhow, bail};
use decent_model::{Generation, Name};
use decent_protocol::lease::Moment;
use decent_scheduler::interval::pays;
use decent_store::disk::{self, Outlives};
use std::{io::Write, time::Duration};

/// How soon to try again when the job is between states.
const POSTPONEMENT: Duration = Duration::from_millis(500);
/// How long a last checkpoint waits for such a job.
const LAST_PATIENCE: Duration = Duration::from_secs(20);

/// A checkpoint on its way into the store.
pub struct Pending {
    files: Storing,
    images: Option<Images>,
    began: Moment,
    /// When the job was stopped, and let go.
    halted: Moment,
    released: Option<Moment>,
    ran: Duration,
    committed_after: Option<Duration>,
    request: Option<Name>,
}

impl Supervisor<'_> {
    pub(super) fn is_checkpoint_due(&self) -> bool {
        let request = self.spool.answer().checkpoint_request;
        let by_cost = || {
            let (cost, stall) = self.cost.unzip();
            self.spec
                .record
                .between_checkpoints(stall, self.spec.plan.size.nodes)
                .max(cost.unwrap_or_default())
        };
        let (given, left) =
            (self.policy.interval, self.spec.plan.piece.run.saturating_sub(self.ran));
        let interval = given.map_or_else(by_cost, |span| span.0);
        let timed =
            now() >= self.last_checkpoint + interval && (given.is_some() || pays(interval, left));
        self.pending.is_none() && (timed || request.is_some() && request != self.answered_request)
    }

    pub(super) fn last_checkpoint(&mut self) {
        if self.policy.can_stop() && self.is_leased() {
            self.stop_and_checkpoint(true);
        }
        let began = now();
        while (self.policy.crash_safe || self.engine.is_some())
            && self.exit.is_none()
            && !self.is_cut_short()
        {
            if self.checkpoint_paused(true)
                || now() >= self.postponed
                || now() > began + LAST_PATIENCE
            {
                return;
            }
            self.listen(POSTPONEMENT);
            self.serve_requests();
        }
    }

    pub(super) fn serve_commits(&mut self) {
        let requests = self.commits.waiting();
        if requests.is_empty() || now() < self.postponed {
            return;
        }
        let (after, (asked, on_demand)) = (self.committed.0.until(now()), self.is_asked_to_leave());
        let last = asked && !on_demand && self.exit.is_none() && !self.facts.asked_to_stop;
        self.checkpoint(Some(after), last);
        self.committed = (now(), after);
        self.facts.vacated = self.spool.answer().vacate;
        self.facts.reshaped |= last && self.is_current && self.exit.is_none();
        // A job that is being ended must not take a commit for done.
        if !self.is_cut_short()
            && !self.may_be_harmed()
            && !self.facts.reshaped
            && now() >= self.postponed
        {
            requests.iter().for_each(|request| drop(disk::remove_file(request)));
        }
    }

    /// True if it was to be the `last`, and worked. The job then stays paused until it is killed.
    pub(super) fn checkpoint_paused(&mut self, last: bool) -> bool {
        self.await_checkpoint();
        self.halted = Some(now());
        // DMTCP pauses the job by itself.
        let pauses = self.engine.is_none();
        match pauses.then(|| self.crew.order(Action::Hold)) {
            None | Some(Some(0)) => self.checkpoint(None, last),
            _ => self.checkpoint_failed(&anyhow!("some of the job's processes would not pause")),
        }
        let ends = last && self.is_current && self.exit.is_none();
        if pauses && !ends {
            self.crew.order(Action::Release);
        }
        ends
    }

    /// Returns once the job may go on. If it is the `last`, that is only when it has been stored.
    pub(super) fn checkpoint(&mut self, committed_after: Option<Duration>, last: bool) {
        self.await_checkpoint();
        let (began, ran, answer) =
            (self.halted.take().unwrap_or_else(now), self.ran, self.spool.answer());
        self.is_current = false;
        match self.capture(answer.keep_from) {
            Ok(Some((files, images))) => {
                let (waits, halted) =
                    (last || files.holds_job, self.halted.take().unwrap_or(began));
                let request = answer.checkpoint_request;
                self.answered_request.clone_from(&request);
                if !waits {
                    self.release_memory();
                }
                let (images, released) =
                    (images.map(|images| self.absorb(images)), (!waits).then(now));
                self.pending = Some(Pending {
                    files,
                    images,
                    began,
                    halted,
                    released,
                    ran,
                    committed_after,
                    request,
                });
                (self.last_checkpoint, self.first_postponed) = (now(), None);
                if waits {
                    self.await_checkpoint();
                    if !(last && self.is_current) {
                        self.release_memory();
                    }
                }
            }
            Ok(None) => {
                self.discard_memory();
                self.postpone();
            }
            Err(error) => {
                self.discard_memory();
                self.checkpoint_failed(&error);
            }
        }
    }

    fn postpone(&mut self) {
        let (since, patience) =
            (*self.first_postponed.get_or_insert(self.ran), self.policy.stop_timeout());
        if self.engine.is_some() && self.ran > since + patience {
            let why = "processes were always starting or ending";
            return self.checkpoint_failed(&anyhow!("for {} s, {why}", patience.as_secs()));
        }
        // A job that was held for nothing gets to run for longer than that.
        let held = self.halted.take().map_or(Duration::ZERO, |halted| halted.until(now()));
        self.postponed = now() + POSTPONEMENT.max(2 * held);
    }

    /// `None` if it should be tried again, or if something may have disturbed the job meanwhile: it can
    /// be failing because of a lost node, unaware.
    fn capture(&mut self, keep_from: u32) -> Result<Option<(Storing, Option<Images>)>> {
        self.saver.tidy(keep_from)?;
        let images = match self.engine {
            Some(_) => match self.freeze()? {
                None => return Ok(None),
                images => images,
            },
            None => None,
        };
        // What other nodes have written may still be in their caches.
        while !self.spec.on_each_node.is_empty()
            && self.crew.order(Action::Flush) > Some(0)
            && !self.is_cut_short()
        {
            self.listen(Duration::from_millis(5));
        }
        let (open, bytes) =
            images.as_ref().map(|images| (images.open_files(), images.bytes)).unwrap_or_default();
        let files = self.saver.capture(&open, bytes, self.events.0.clone())?;
        // Files that are read in place are checked again when that is done.
        let stirred = self.is_stirred();
        if stirred || self.is_cut_short() || self.may_be_harmed() {
            let _ = self.saver.stored(files);
            return if stirred { Err(stirring()) } else { Ok(None) };
        }
        Ok(Some((files, images)))
    }

    fn is_stirred(&mut self) -> bool {
        let stirred = self.crew.order(Action::Stirred) > Some(0);
        self.listen(Duration::ZERO);
        stirred
    }

    pub(super) fn is_stored(&self) -> bool {
        self.pending.as_ref().is_some_and(|pending| {
            let vouched = |images| self.are_stored(images, pending.released);
            pending.files.is_done() && pending.images.as_ref().is_none_or(vouched)
        })
    }

    /// Sees the checkpoint that is on its way into the store, if there is one, to its end.
    pub(super) fn await_checkpoint(&mut self) {
        let (mut pause, mut called) = (Duration::from_millis(1), now());
        while let Some(pending) = &self.pending {
            let needs_nodes = pending.images.is_some();
            if self.is_stored() {
                return self.conclude_checkpoint();
            }
            if self.facts.dismissed
                || needs_nodes && (self.crew_lost || self.facts.missing_nodes > 0)
            {
                self.pending = None;
                return;
            }
            if needs_nodes && now() > called + TICK {
                self.crew.order(Action::RollCall);
                called = now();
            }
            self.listen(pause);
            pause = (pause * 5 / 4).min(TICK / 5);
        }
    }

    pub(super) fn conclude_checkpoint(&mut self) {
        let Some(pending) = self.pending.take() else { return };
        match self.number(pending) {
            Ok(()) => {}
            Err(error) => {
                // One that has filled the disk must give the room back, or the job itself fails next.
                let _ = self.saver.tidy(self.spool.answer().keep_from);
                self.checkpoint_failed(&error);
            }
        }
    }

    fn number(&mut self, pending: Pending) -> Result<()> {
        let Pending { files, images, began, halted, released, ran, committed_after, request } =
            pending;
        let in_place = files.holds_job;
        let mut manifest = self.saver.stored(files)?;
        if in_place && self.is_stirred() {
            bail!(stirring());
        }
        if in_place && (self.is_cut_short() || self.may_be_harmed()) {
            return Ok(());
        }
        let memory = images.map(|images| self.add_images(images, &mut manifest)).transpose()?;
        let snapshot = self.saver.store.seal_snapshot(&manifest)?;
        let (cost, stall) = (began.until(now()), halted.until(released.unwrap_or_else(now)));
        // A last checkpoint holds the job for longer than the next attempt's will.
        let stall =
            self.cost.filter(|_| released.is_none() && !in_place).map_or(stall, |(_, usual)| usual);
        let millis =
            |time: Duration| Some(time.as_micros().div_ceil(1000).try_into().unwrap_or(u32::MAX));
        let generation = Generation {
            millis: millis(cost),
            stall_millis: millis(stall),
            memory: memory.map(Box::new),
            after: committed_after.map(|after| after.as_secs_f64().ceil() as u32),
            request,
            ..self.saver.number(snapshot, ran)
        };
        self.cost = Some((cost, stall));
        self.saver.keep(generation.clone());
        self.spool.tell(Outlives::PowerCut, |state| {
            (state.checkpoint, state.checkpoint_error) = (Some(generation), None)
        })?;
        self.is_current = released.is_none();
        Ok(())
    }

    pub(super) fn checkpoint_failed(&mut self, error: &anyhow::Error) {
        (self.last_checkpoint, self.halted, self.is_current) = (now(), None, false);
        self.first_postponed = None;
        self.answered_request = self.spool.answer().checkpoint_request;
        if !self.is_cut_short() {
            self.complain(&format!("{error:#}"), "no checkpoint was taken");
        }
    }

    pub(super) fn complain(&self, message: &str, upshot: &str) {
        let _ = launch::log(self.dir)
            .and_then(|mut log| writeln!(log, "decent-ckpt: {upshot}: {message}"));
        let _ = self
            .spool
            .tell(Outlives::Process, |state| state.checkpoint_error = Some(message.into()));
    }
}

fn stirring() -> anyhow::Error {
    anyhow!("a process of the job started while its files were being saved")
}
