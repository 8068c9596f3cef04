//! The life of one attempt: wait for leave, restore, launch, checkpoint, and judge the end.

use crate::{
    attempt::setup_failed, commit::Requests, crew::Crew, files::Files, launch, now,
    processes::Family, spool::Spool, talk::Action,
};
use anyhow::{Result, anyhow, ensure};
use decent_model::{CheckpointPolicy, Generation, Name};
use decent_protocol::{
    ending::Facts,
    lease::Moment,
    spool::{RunEnd, RunSpec},
};
use decent_scheduler::{interval, piece};
use decent_store::disk::{self, Outlives};

use std::{
    io::Write,
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{Command, ExitStatus, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

pub const TICK: Duration = Duration::from_millis(500);
const COMMIT_PATIENCE: Duration = Duration::from_secs(60);
const SUSPENSION: Duration = Duration::from_secs(10);

pub enum Event {
    /// Something that the loop looks at may have changed.
    News,
    Exited(ExitStatus),
    Terminated,
    CrewLost,
}

pub struct Supervisor<'a> {
    dir: &'a Path,
    spec: &'a RunSpec,
    policy: CheckpointPolicy,
    spool: Spool,
    crew: Crew,
    files: Files<'a>,
    commits: Requests,
    events: (mpsc::Sender<Event>, mpsc::Receiver<Event>),
    facts: Facts,
    crew_lost: bool,
    exit: Option<ExitStatus>,
    /// The processes that have been sent the stop signal.
    listeners: u32,
    /// When the job must be stopped for the allocation's sake.
    deadline: Moment,
    /// The time that the job has run with a lease, up to `counted`.
    ran: Duration,
    counted: Option<Moment>,
    last_checkpoint: Moment,
    cost: Option<Duration>,
    answered_request: Option<Name>,
    /// Since when the job has been kept from its work for the checkpoint in hand.
    halted: Option<Moment>,
    /// The request to reshape that stands has been tried.
    tried_reshape: bool,
    /// The last try at a checkpoint worked.
    is_current: bool,
    /// When the job last committed or started, and how long that was after the time before.
    committed: (Moment, Duration),
}

impl<'a> Supervisor<'a> {
    /// The allocation `began` a while ago.
    pub fn new(
        dir: &'a Path,
        spec: &'a RunSpec,
        began: Moment,
        spool: Spool,
        events: (mpsc::Sender<Event>, mpsc::Receiver<Event>),
    ) -> Result<Self> {
        let piece = spec.plan.piece;
        Ok(Self {
            dir,
            spec,
            policy: spec.job.checkpoint.clone().unwrap_or_default(),
            commits: Requests::listen(dir, events.0.clone())?,
            crew: Crew::start(dir, spec, spool.clone(), events.0.clone())?,
            spool,
            files: Files::new(dir, spec),
            events,
            facts: Facts { was_paused: began.until(now()) > piece::SLOW_START, ..Facts::default() },
            crew_lost: false,
            exit: None,
            listeners: 0,
            deadline: began + piece.limit.saturating_sub(piece.margin),
            ran: Duration::ZERO,
            counted: None,
            last_checkpoint: now(),
            cost: None,
            answered_request: None,
            halted: None,
            tried_reshape: false,
            is_current: false,
            committed: (now(), Duration::ZERO),
        })
    }

    /// The crew is handed back, to be dismissed once the end is on record.
    pub fn supervise(mut self) -> (RunEnd, Option<Crew>) {
        let result = self.lifetime();
        self.wind_up();
        let end = match result {
            Err(error) if !self.facts.dismissed && !self.facts.interrupted => setup_failed(&error),
            _ => self.facts.judge(),
        };
        (end, Some(self.crew))
    }

    fn lifetime(&mut self) -> Result<()> {
        if !self.await_leave() {
            return Ok(());
        }
        self.files.restore()?;
        let mut resumed = self.spec.resumes.is_some();
        while self.await_leave() {
            let mut child = launch::start(self.dir, self.spec, resumed)?;
            let exited = self.events.0.clone();
            thread::spawn(move || child.wait().map(|status| exited.send(Event::Exited(status))));
            (self.counted, self.last_checkpoint, self.committed.0) = (Some(now()), now(), now());
            if !self.watch() {
                break;
            }
            (self.exit, self.facts.asked_to_stop, self.listeners, resumed) = (None, false, 0, true);
        }
        Ok(())
    }

    fn is_leased(&self) -> bool {
        self.spool.holding().left(now()).is_some()
    }

    fn is_cut_short(&self) -> bool {
        self.facts.is_disturbed() || self.crew_lost
    }

    /// Waits for news, for at most `patience`, and takes in all that there is.
    fn listen(&mut self, patience: Duration) {
        let (began, first) = (now(), self.events.1.recv_timeout(patience).ok());
        // The batch system has had the job suspended, and does not count that time either.
        let gap = began.until(now());
        if gap > patience + SUSPENSION {
            self.deadline = self.deadline + gap;
            self.counted = self.counted.map(|counted| counted + gap);
        }
        for event in first.into_iter().chain(self.events.1.try_iter()) {
            match event {
                Event::News => {}
                Event::Exited(status) => self.exit = Some(status),
                Event::Terminated => self.facts.interrupted = true,
                Event::CrewLost => self.crew_lost = true,
            }
        }
        self.crew.pass_lease_on();
        self.facts.dismissed = self.spool.answer().stop;
        self.facts.missing_nodes = self.crew.missing();
        if let Some(counted) = self.counted.map(|since| since.until(now())) {
            self.counted = Some(now());
            if self.is_leased() {
                self.ran += counted;
            } else {
                self.facts.was_paused = true;
            }
        }
    }

    /// Whether the job may start: the agent has answered, and every node holds the lease.
    fn await_leave(&mut self) -> bool {
        let (began, mut patience) = (now(), Duration::ZERO);
        loop {
            self.listen(std::mem::replace(&mut patience, TICK));
            self.facts.was_paused |= !self.is_leased()
                && (began.until(now()) > piece::SLOW_START || now() >= self.deadline);
            if self.is_cut_short() {
                return false;
            }
            if now() >= self.deadline {
                self.facts.out_of_time = true;
                return false;
            }
            if self.is_leased() && self.crew.is_present() {
                match self.crew.order(Action::RollCall) {
                    Some(0) => return true,
                    _ => patience = Duration::from_millis(5),
                }
            }
        }
    }

    /// Watches the running job. True if it has saved and exited, and should start again here.
    fn watch(&mut self) -> bool {
        loop {
            self.listen(
                TICK.min(self.spec.plan.piece.run.saturating_sub(self.ran))
                    .max(Duration::from_millis(10)),
            );
            if self.is_cut_short() {
                return false;
            }
            if let Some(exit) = self.exit {
                // After a request to stop that timed out, an error may as well be a crash as an answer.
                return self.facts.asked_to_stop && exit.success() && self.stop_and_checkpoint();
            }
            self.serve_commits();
            if self.facts.reshaped {
                return false;
            }
            if self.ran >= self.spec.plan.piece.run || now() >= self.deadline {
                // A pause costs the job nothing while the allocation has time to spare.
                self.facts.was_paused &= self.ran < self.spec.plan.piece.run;
                self.facts.out_of_time = true;
                self.last_checkpoint();
                return false;
            }
            let reshape = self.is_reshape_due();
            if self.is_leased() && (reshape || self.is_checkpoint_due()) {
                self.tried_reshape |= reshape;
                // A job that can save on request loses nothing, where a crashSafe one loses what it
                // has not yet written.
                let stops = self.policy.can_stop() && (reshape || !self.policy.crash_safe);
                let mut saved = false;
                if stops && !self.facts.asked_to_stop {
                    saved = self.stop_and_checkpoint();
                    self.facts.reshaped = reshape && saved && self.is_current;
                } else if self.policy.crash_safe {
                    self.facts.reshaped = self.checkpoint_paused(reshape);
                }
                if self.facts.reshaped || self.facts.asked_to_stop && self.exit.is_some() {
                    return saved && !self.facts.reshaped;
                }
            }
        }
    }

    /// Whether to stop the job now for the planner. One that only commits is stopped at its next commit,
    /// and the request is given up if that is long overdue.
    fn is_reshape_due(&mut self) -> bool {
        let asked = self.spool.answer().reshape;
        self.tried_reshape &= asked;
        if !asked || self.tried_reshape || self.policy.reshapes_on_demand() {
            return asked && !self.tried_reshape;
        }
        if now() > self.committed.0 + 3 * self.committed.1 + COMMIT_PATIENCE {
            self.tried_reshape = true;
            self.checkpoint_failed(&anyhow!(
                "the job has stopped committing, so it cannot be reshaped"
            ));
        }
        false
    }

    fn is_checkpoint_due(&self) -> bool {
        let request = self.spool.answer().checkpoint_request;
        let by_cost = || interval::between_checkpoints(self.cost, self.spec.plan.size.nodes);
        request.is_some() && request != self.answered_request
            || now()
                >= self.last_checkpoint + self.policy.interval.map_or_else(by_cost, |span| span.0)
    }

    fn last_checkpoint(&mut self) {
        if self.policy.can_stop() && self.is_leased() {
            self.stop_and_checkpoint();
        }
        if self.policy.crash_safe && self.exit.is_none() {
            self.checkpoint_paused(true);
        }
    }

    fn serve_commits(&mut self) {
        let requests = self.commits.waiting();
        if !requests.is_empty() {
            let after = self.committed.0.until(now());
            self.checkpoint(Some(after));
            self.committed = (now(), after);
            let awaited = self.spool.answer().reshape && !self.policy.reshapes_on_demand();
            self.facts.reshaped |=
                awaited && self.is_current && self.exit.is_none() && !self.facts.asked_to_stop;
        }
        // A job that is being ended must not take a commit for done.
        if !self.is_cut_short() && !self.facts.reshaped {
            requests.iter().for_each(|request| drop(disk::remove_file(request)));
        }
    }

    /// True if it was to be the `last`, and worked. The job then stays paused until it is killed.
    fn checkpoint_paused(&mut self, last: bool) -> bool {
        self.halted = Some(now());
        match self.crew.order(Action::Hold) {
            Some(0) => self.checkpoint(None),
            _ => self.checkpoint_failed(&anyhow!("some of the job's processes would not pause")),
        }
        let ends = last && self.is_current && self.exit.is_none();
        if !ends {
            self.crew.order(Action::Release);
        }
        ends
    }

    /// Takes a snapshot, and keeps it unless something may have disturbed the job meanwhile: it can be
    /// failing because of a lost node, unaware.
    fn checkpoint(&mut self, committed_after: Option<Duration>) {
        let (began, ran, answer) =
            (self.halted.take().unwrap_or_else(now), self.ran, self.spool.answer());
        self.is_current = false;
        // What other nodes have written may still be in their caches.
        while !self.spec.on_each_node.is_empty()
            && self.crew.order(Action::Flush) > Some(0)
            && !self.is_cut_short()
        {
            self.listen(Duration::from_millis(5));
        }
        let snapshot = self.files.snapshot(answer.keep_from);
        let snapshot = match self.crew.order(Action::Stirred) {
            Some(1..) => {
                Err(anyhow!("a process of the job started while its files were being saved"))
            }
            _ => snapshot,
        };
        self.listen(Duration::ZERO);
        (self.last_checkpoint, self.cost) = (now(), Some(began.until(now())));
        self.answered_request.clone_from(&answer.checkpoint_request);
        if self.is_cut_short() {
            return;
        }
        let told = snapshot.and_then(|snapshot| {
            let after = committed_after.map(|after| after.as_secs_f64().ceil() as u32);
            let generation = Generation {
                after,
                ..self.files.adopt(snapshot, (ran, began.until(now())), answer.checkpoint_request)
            };
            Ok(self.spool.tell(Outlives::PowerCut, |state| {
                (state.checkpoint, state.checkpoint_error) = (Some(generation), None)
            })?)
        });
        self.is_current = told.inspect_err(|error| self.checkpoint_failed(error)).is_ok();
    }

    fn checkpoint_failed(&mut self, error: &anyhow::Error) {
        (self.last_checkpoint, self.halted, self.is_current) = (now(), None, false);
        self.answered_request = self.spool.answer().checkpoint_request;
        let message = format!("{error:#}");
        let _ = launch::log(self.dir)
            .and_then(|mut log| writeln!(log, "decent-ckpt: no checkpoint was taken: {message}"));
        let _ = self.spool.tell(Outlives::Process, |state| state.checkpoint_error = Some(message));
    }

    /// Asks the job to save and exit. True if it did, so that its files are fit to resume from.
    fn stop_and_checkpoint(&mut self) -> bool {
        let asked = now();
        let stopped =
            self.stop().inspect_err(|error| self.checkpoint_failed(error)).unwrap_or(false);
        if stopped {
            self.crew.order(Action::Kill);
            self.probe();
            let _ = self.files.clear_stop_file();
            self.halted = Some(asked);
            self.checkpoint(None);
        }
        stopped && !self.is_cut_short()
    }

    /// False if the job ended in some other way first.
    fn stop(&mut self) -> Result<bool> {
        let timeout = self.policy.stop_timeout();
        let deadline = now() + timeout;
        if let Some(path) = self.files.stop_file().filter(|_| !self.facts.asked_to_stop) {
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
    fn probe(&mut self) {
        let Some(line) = &self.spec.still_allocated else { return };
        let status = Command::new("sh").args(["-c", line]).stdin(Stdio::null()).status();
        self.facts.interrupted |= status.is_ok_and(|status| status.code() == Some(1));
    }

    /// Kills what is left, and gathers the last facts.
    fn wind_up(&mut self) {
        self.facts.exit_code =
            self.exit.map(|exit| exit.code().unwrap_or(128 + exit.signal().unwrap_or(0)));
        if self.crew.order(Action::Kill).is_none() {
            Family::new(self.dir).kill();
        }
        let _ = self.files.clear_stop_file();
        if !self.facts.dismissed && !self.facts.interrupted {
            self.probe();
        }
        self.listen(Duration::ZERO);
    }
}
