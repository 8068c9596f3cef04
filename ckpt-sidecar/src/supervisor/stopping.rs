//! Stopping a job: by asking it to save and exit, or because the batch system is about to.

use super::Supervisor;
use crate::{exit_code, now, talk::Action};
use anyhow::{Result, ensure};
use decent_model::StopSignal;
use decent_protocol::lease::Moment;
use decent_store::disk::{self, Outlives};
use std::{
    os::unix::process::ExitStatusExt,
    process::{Command, Stdio},
    time::Duration,
};

/// Longer than a job takes to die of a signal.
const REACTION: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Warning {
    /// The job is preempted, with a time of grace.
    Notice,
    /// Every process has been sent SIGTERM, and SIGKILL will soon follow.
    Final,
}

impl Supervisor<'_> {
    /// Asks the job to save and exit. True if it did, so that its files are fit to resume from.
    pub(super) fn stop_and_checkpoint(&mut self, last: bool) -> bool {
        let asked = now();
        let stopped =
            self.stop().inspect_err(|error| self.checkpoint_failed(error)).unwrap_or(false);
        if stopped {
            self.checkpoint_stopped(asked, last);
        }
        stopped && !self.is_cut_short() && self.warning.is_none()
    }

    fn checkpoint_stopped(&mut self, since: Moment, last: bool) {
        self.crew.order(Action::Kill);
        self.probe();
        let _ = self.saver.clear_stop_file();
        self.halted = Some(since);
        self.checkpoint(None, last);
    }

    /// Whether the batch system's own SIGTERM is one that the job saves on.
    pub(super) fn may_have_saved_unasked(&self) -> bool {
        self.policy.stop_signal == Some(StopSignal::Term)
    }

    /// Whether the batch system's signals may have harmed the job's files.
    pub(super) fn may_be_harmed(&self) -> bool {
        self.warning.is_some()
            && !self.is_heeding
            && self.engine.is_none()
            && !self.may_have_saved_unasked()
    }

    /// Saves what can be saved before the batch system takes the allocation.
    pub(super) fn heed_warning(&mut self) {
        let began = now();
        if self.engine.is_none() {
            // Its signal may be ending the job already.
            while self.exit.is_none() && !self.is_cut_short() && now() < began + REACTION {
                self.listen(Duration::from_millis(50));
            }
        }
        match self.exit.map(exit_code) {
            _ if self.is_cut_short() || self.spec.job.checkpoint.is_none() => {}
            Some(..128) if self.may_have_saved_unasked() => {
                self.facts.asked_to_stop = true;
                self.checkpoint_stopped(began, true);
            }
            Some(_) => {}
            None => {
                self.is_heeding = self.warning == Some(Warning::Notice);
                if !self.may_be_harmed() {
                    self.last_checkpoint();
                }
            }
        }
    }

    /// False if the job ended in some other way first.
    fn stop(&mut self) -> Result<bool> {
        let timeout = self.policy.stop_timeout();
        let deadline = now() + timeout;
        if let Some(path) = self.saver.stop_file().filter(|_| !self.facts.asked_to_stop) {
            // The path stays inside the work directory, whatever links the job has made.
            let inside = path.parent().and_then(|parent| parent.canonicalize().ok());
            ensure!(
                inside.is_some_and(|parent| self
                    .spec
                    .work_dir
                    .canonicalize()
                    .is_ok_and(|dir| parent.starts_with(dir))),
                "the stop file's directory is missing, or outside the work directory"
            );
            disk::write(&path, b"", Outlives::Process)?;
            self.facts.asked_to_stop = true;
        }
        while now() < deadline && !self.is_cut_short() {
            // A program that is still starting has no handler yet.
            if let Some(signal) =
                self.policy.stop_signal.filter(|_| self.listeners == 0 && self.exit.is_none())
            {
                self.listeners = self.crew.order(Action::Signal(signal)).unwrap_or(0);
                self.facts.asked_to_stop |= self.listeners > 0;
            }
            self.listen(Duration::from_millis(100));
            self.serve_commits();
            let Some(exit) = self.exit else { continue };
            if !self.facts.asked_to_stop {
                return Ok(false);
            }
            // bash with an EXIT trap handles every signal, only to die of it.
            ensure!(
                exit.signal().is_none() || self.listeners > 1,
                "the job was killed by a signal as it was being stopped"
            );
            if self.crew.order(Action::Saving) == Some(0) {
                return Ok(true);
            }
        }
        ensure!(
            self.is_cut_short() || self.facts.asked_to_stop,
            "no process of the job handles its stop signal"
        );
        ensure!(
            self.is_cut_short(),
            "the job did not save and exit within {} s",
            timeout.as_secs()
        );
        Ok(false)
    }

    /// Asks the batch system whether it is ending the job. Its signals may reach the job before us.
    pub(super) fn probe(&mut self) {
        let Some(line) = &self.spec.still_allocated else { return };
        let status = Command::new("sh").args(["-c", line]).stdin(Stdio::null()).status();
        match status.ok().and_then(|status| status.code()) {
            Some(1) => self.warning = Some(Warning::Final),
            Some(2) => self.warning = self.warning.or(Some(Warning::Notice)),
            _ => {}
        }
    }
}
