//! The life of one attempt: wait for leave, restore, launch, checkpoint, and judge the end.

mod memory;
mod saving;
mod stopping;

use crate::{
    attempt::setup_failed, commit::Requests, crew::Crew, dmtcp::anchor::Anchor, exit_code, launch,
    now, processes::Family, saver::Saver, spool::Spool, talk::Action, transcript::Transcript,
};
use anyhow::{Context, Result, anyhow};
use decent_model::{CheckpointPolicy, Name};
use decent_protocol::{
    ending::Facts,
    lease::Moment,
    spool::{RunEnd, RunSpec},
};
use decent_scheduler::piece;
use std::{
    path::Path,
    process::{Command, ExitStatus},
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
    /// The batch system has given notice, and has signalled the job's steps.
    Warned,
    CrewLost,
}

pub struct Supervisor<'a> {
    dir: &'a Path,
    spec: &'a RunSpec,
    policy: CheckpointPolicy,
    spool: Spool,
    crew: Crew,
    saver: Saver<'a>,
    /// For DMTCP.
    anchor: Option<Anchor>,
    engine: Option<memory::Engine>,
    commits: Requests,
    transcript: Option<Transcript>,
    events: (mpsc::Sender<Event>, mpsc::Receiver<Event>),
    facts: Facts,
    crew_lost: bool,
    exit: Option<ExitStatus>,
    /// The processes that have been sent the stop signal.
    listeners: u32,
    /// When the batch system will end the allocation.
    limit: Moment,
    warning: Option<stopping::Warning>,
    /// The job has outlived a notice, and is being saved.
    is_heeding: bool,
    /// The time that the job has run with a lease, up to `counted`.
    ran: Duration,
    counted: Option<Moment>,
    last_checkpoint: Moment,
    /// How long the last checkpoint took in all, and for how long it held the job up.
    cost: Option<(Duration, Duration)>,
    /// No checkpoint is tried before this.
    postponed: Moment,
    /// How long the job had run when the checkpoint in hand was first postponed.
    first_postponed: Option<Duration>,
    pending: Option<saving::Pending>,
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
        (dir, spec, hosts): (&'a Path, &'a RunSpec, &[String]),
        began: Moment,
        spool: Spool,
        events: (mpsc::Sender<Event>, mpsc::Receiver<Event>),
    ) -> Result<Self> {
        let piece = spec.plan.piece;
        let saved = spec.resumes.as_ref();
        let anchor = match saved.and_then(|generation| generation.memory.as_ref()) {
            _ if !spec.job.saves_memory() => None,
            Some(memory) => Some(Anchor::named(memory.anchor.clone())),
            None => Some(Anchor::named(format!("{:.16}", crate::secret()?).parse()?)),
        };
        let time = |millis: Option<u32>| Duration::from_millis(millis.unwrap_or(0).into());
        Ok(Self {
            dir,
            spec,
            policy: spec.job.checkpoint.clone().unwrap_or_default(),
            commits: Requests::listen(dir, events.0.clone())?,
            crew: Crew::start(
                (dir, spec, hosts),
                anchor.as_ref(),
                spool.clone(),
                events.0.clone(),
            )?,
            spool,
            saver: Saver::new(dir, spec),
            anchor,
            engine: None,
            transcript: None,
            events,
            facts: Facts { was_paused: began.until(now()) > piece::SLOW_START, ..Facts::default() },
            crew_lost: false,
            exit: None,
            listeners: 0,
            limit: began + piece.limit,
            warning: None,
            is_heeding: false,
            ran: Duration::ZERO,
            counted: None,
            last_checkpoint: now(),
            cost: saved.map(|it| (time(it.millis), time(it.stall_millis))),
            postponed: Moment::default(),
            first_postponed: None,
            pending: None,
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
            Err(error) if !self.facts.is_disturbed() => setup_failed(&error),
            _ => self.facts.judge(),
        };
        (end, Some(self.crew))
    }

    fn lifetime(&mut self) -> Result<()> {
        if !self.await_leave() {
            return Ok(());
        }
        let manifest = self.saver.restore()?;
        self.transcript = Transcript::begin(self.dir, self.spec)?;
        if let Some(anchor) = self.anchor.clone() {
            return self.live_under_dmtcp(anchor, manifest);
        }
        let mut resumed = self.spec.resumes.is_some();
        while self.await_leave() {
            self.start(
                launch::job(self.dir, self.spec, resumed)?
                    .args(launch::program(self.dir, self.spec)),
            )?;
            if !self.watch() {
                break;
            }
            (self.exit, self.facts.asked_to_stop, self.listeners, resumed) = (None, false, 0, true);
        }
        Ok(())
    }

    fn start(&mut self, command: &mut Command) -> Result<()> {
        self.transcript.iter().try_for_each(|transcript| transcript.attach(command))?;
        let child = command.spawn();
        let mut child = child
            .with_context(|| format!("cannot start bash in {}", self.spec.work_dir.display()))?;
        let exited = self.events.0.clone();
        thread::spawn(move || child.wait().map(|status| exited.send(Event::Exited(status))));
        (self.counted, self.last_checkpoint, self.committed.0) = (Some(now()), now(), now());
        Ok(())
    }

    /// When the job must be stopped for the allocation's sake.
    fn deadline(&self) -> Moment {
        let piece = self.spec.plan.piece;
        Moment(
            self.limit
                .0
                .saturating_sub(self.cost.map_or(piece.margin, |(cost, _)| piece.margin_for(cost))),
        )
    }

    fn is_leased(&self) -> bool {
        self.spool.holding().left(now()).is_some()
    }

    fn is_cut_short(&self) -> bool {
        self.facts.is_disturbed() || self.crew_lost || self.facts.trouble.is_some()
    }

    /// Waits for news, for at most `patience`, and takes in all that there is.
    fn listen(&mut self, patience: Duration) {
        let (began, first) = (now(), self.events.1.recv_timeout(patience).ok());
        // The batch system has had the job suspended, and does not count that time either.
        let gap = began.until(now());
        if gap > patience + SUSPENSION {
            self.limit = self.limit + gap;
            self.counted = self.counted.map(|counted| counted + gap);
        }
        for event in first.into_iter().chain(self.events.1.try_iter()) {
            match event {
                Event::News => {}
                Event::Exited(status) => self.exit = Some(status),
                Event::Terminated => self.warning = Some(stopping::Warning::Final),
                Event::Warned => self.warning = self.warning.or(Some(stopping::Warning::Notice)),
                Event::CrewLost => self.crew_lost = true,
            }
        }
        self.crew.pass_lease_on();
        let answer = self.spool.answer();
        self.facts.dismissed = answer.stop;
        self.warning = self.warning.or(answer.preempted.then_some(stopping::Warning::Notice));
        if self.crew.has_silent_node() {
            self.crew.order(Action::RollCall);
        }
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
                && (began.until(now()) > piece::SLOW_START || now() >= self.deadline());
            if self.is_cut_short() || self.warning.is_some() {
                return false;
            }
            if now() >= self.deadline() {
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
            self.serve_requests();
            if self.exit.is_some() && self.may_have_saved_unasked() {
                self.probe();
            }
            if self.is_cut_short() {
                return false;
            }
            if self.warning.is_some() {
                self.heed_warning();
                return false;
            }
            if let Some(exit) = self.exit {
                // After a request to stop that timed out, an error may as well be a crash as an answer.
                return self.facts.asked_to_stop
                    && exit.success()
                    && self.stop_and_checkpoint(false);
            }
            if self.is_stored() {
                self.conclude_checkpoint();
            }
            self.serve_commits();
            if self.facts.reshaped {
                return false;
            }
            if self.ran >= self.spec.plan.piece.run || now() >= self.deadline() {
                // A pause costs the job nothing while the allocation has time to spare.
                self.facts.was_paused &= self.ran < self.spec.plan.piece.run;
                self.facts.out_of_time = true;
                self.last_checkpoint();
                return false;
            }
            let reshape = self.is_reshape_due();
            if self.is_leased() && now() >= self.postponed && (reshape || self.is_checkpoint_due())
            {
                // A job that can save on request loses nothing, where a crashSafe one loses what it
                // has not yet written.
                let stops = self.policy.can_stop() && (reshape || !self.policy.crash_safe);
                let mut saved = false;
                if stops && !self.facts.asked_to_stop {
                    saved = self.stop_and_checkpoint(reshape);
                    self.facts.reshaped = reshape && saved && self.is_current;
                } else if self.policy.crash_safe || self.engine.is_some() {
                    self.facts.reshaped = self.checkpoint_paused(reshape);
                }
                self.tried_reshape |= reshape && now() >= self.postponed;
                if self.facts.reshaped || self.facts.asked_to_stop && self.exit.is_some() {
                    return saved && !self.facts.reshaped;
                }
            }
        }
    }

    /// Whether the run is to end at a checkpoint, and whether that may be at any moment.
    fn is_asked_to_leave(&self) -> (bool, bool) {
        let answer = self.spool.answer();
        let on_demand = if answer.vacate {
            self.policy.saves_on_demand()
        } else {
            self.policy.reshapes_on_demand()
        };
        (answer.reshape || answer.vacate, on_demand)
    }

    /// Whether to stop the job now, for the planner or for a person. One that only commits is stopped
    /// at its next commit, and the request is given up if that is long overdue.
    fn is_reshape_due(&mut self) -> bool {
        let (asked, on_demand) = self.is_asked_to_leave();
        self.facts.vacated = self.spool.answer().vacate;
        // A person's wish stands, so it is tried again from time to time.
        let again =
            self.facts.vacated && on_demand && now() > self.last_checkpoint + COMMIT_PATIENCE;
        self.tried_reshape &= asked && !again;
        if !asked || self.tried_reshape || on_demand {
            return asked && !self.tried_reshape;
        }
        if !self.facts.vacated && now() > self.committed.0 + 3 * self.committed.1 + COMMIT_PATIENCE
        {
            self.tried_reshape = true;
            self.checkpoint_failed(&anyhow!(
                "the job has stopped committing, so it cannot be reshaped"
            ));
        }
        false
    }

    /// Kills what is left, and gathers the last facts.
    fn wind_up(&mut self) {
        self.serve_requests();
        self.facts.exit_code = self.exit.map(exit_code);
        self.judge_engine();
        if self.crew.order(Action::Kill).is_none() {
            Family::new(self.dir, None).kill();
        }
        let _ = self.saver.clear_stop_file();
        if !self.facts.dismissed && self.warning.is_none() {
            self.probe();
        }
        self.listen(Duration::ZERO);
        self.await_checkpoint();
        self.facts.interrupted |= self.warning.is_some();
    }
}
