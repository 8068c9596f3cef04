//! Supervising a job under DMTCP: starting or restarting it, serving its launches, and freezing it.
//! DMTCP waits for ever for whatever is missing, so every wait here has an end.

use super::{Supervisor, TICK};
use crate::{
    attempt::Failure,
    crew::Ticket,
    dmtcp::{
        FAILURE_CODE,
        anchor::Anchor,
        host::{Chore, Progress, SHARED_IMAGES},
        inspect::Open,
        requests::{REQUESTS, Request},
        session::Session,
        tools::DMTCP_LOG,
    },
    launch, now,
    talk::{Action, NodeId},
};
use anyhow::{Context, Result, bail, ensure};
use decent_model::{Digest, Ending, Memory};
use decent_protocol::lease::Moment;
use decent_store::{Manifest, disk};
use serde::de::DeserializeOwned;
use std::{collections::HashSet, io::Write, path::PathBuf, time::Duration};

/// The slowest that a restart may read its images, in bytes a second, on top of `stopTimeout`.
const SLOWEST_READ: u64 = 5 << 20;
/// A launch needs this long to connect MPI's daemons, whose addresses a checkpoint must not hold.
const WIRING: Duration = Duration::from_secs(2);
/// An MPI launcher takes up to this long to exit once a rank has died. A checkpoint from that time
/// would restore a job that is already doomed.
const QUARANTINE: Duration = Duration::from_secs(3);
/// The first and the longest time between searches for processes that are not under DMTCP.
const INSPECTIONS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(300));

pub struct Engine {
    session: Session,
    /// The requests that have been seen to.
    served: HashSet<PathBuf>,
    launched: Moment,
    /// The job's own exit code.
    exit: Option<i32>,
    started: Moment,
    inspected: Moment,
    inspection: Option<Ticket>,
    /// What the last one found.
    complaint: Option<String>,
    /// Those of the last try at a checkpoint.
    zombies: HashSet<(NodeId, (i32, u64))>,
}

/// The raw images of one checkpoint.
pub struct Images {
    pub bytes: u64,
    open: Vec<(NodeId, Open)>,
    stored: Option<Ticket>,
}

impl Images {
    pub fn open_files(&self) -> HashSet<PathBuf> {
        self.open.iter().flat_map(|(_, open)| &open.inside).cloned().collect()
    }
}

impl Supervisor<'_> {
    /// Has every node do a chore, and waits for as long as they all answer the roll.
    fn everywhere<T: DeserializeOwned>(&mut self, chore: Chore) -> Result<Vec<(NodeId, T)>> {
        let (ticket, mut called) = (self.crew.assign(chore), now());
        while !self.crew.is_done(&ticket) && !self.is_cut_short() {
            self.listen(TICK);
            if now() > called + 2 * TICK {
                self.crew.order(Action::RollCall);
                called = now();
            }
        }
        self.crew.answers(ticket)
    }

    fn session(&self) -> Result<&Session> {
        Ok(&self.engine.as_ref().context("the job is not under DMTCP")?.session)
    }

    pub(super) fn live_under_dmtcp(
        &mut self,
        anchor: Anchor,
        resumed: Option<Manifest>,
    ) -> Result<()> {
        disk::private_dir(&self.dir.join(REQUESTS))?;
        let nodes = self.everywhere(Chore::Introduce)?;
        let session =
            Session::open((self.dir, self.spec, anchor), nodes, (&self.saver.store, resumed))?;
        self.everywhere::<()>(Chore::Settle)?;
        if !self.await_leave() {
            return Ok(());
        }
        let (restarts, mut command) = (session.restarts(), session.command(self.dir, self.spec)?);
        let (served, launched, exit, inspection, complaint, zombies) = Default::default();
        self.engine = Some(Engine {
            session,
            served,
            launched,
            exit,
            started: now(),
            inspected: now(),
            inspection,
            complaint,
            zombies,
        });
        self.start(&mut command)?;
        if restarts {
            self.await_restart().inspect_err(|_| self.quote_dmtcp())?;
        }
        self.watch();
        Ok(())
    }

    fn await_restart(&mut self) -> Result<()> {
        self.everywhere::<()>(Chore::Restart)?;
        let saved = self.spec.resumes.as_ref().map_or(0, |generation| generation.snapshot.bytes);
        let patience = self.policy.stop_timeout() + Duration::from_secs(saved / SLOWEST_READ);
        let failed = |why: &str| {
            Failure(Ending::RestoreFailed, format!("DMTCP {why}; its words are in the job's log"))
        };
        while !self.session()?.is_running() && !self.is_cut_short() && self.warning.is_none() {
            self.listen(Duration::from_millis(20).max(self.ran / 20).min(TICK));
            self.serve_requests();
            if let Some(exit) = self.exit {
                // A job that was all but done may end before it has been seen to run.
                let ended = self
                    .engine
                    .as_ref()
                    .is_some_and(|it| it.exit.is_some() || it.session.is_mana() && exit.success());
                ensure!(ended, failed("could not restore the job"));
                break;
            }
            ensure!(
                self.ran < patience,
                failed(&format!("did not restore the job within {} s", patience.as_secs()))
            );
        }
        (self.ran, self.last_checkpoint) = (Duration::ZERO, now());
        self.everywhere::<()>(Chore::Discard)?;
        Ok(disk::remove_tree(&self.dir.join(SHARED_IMAGES))?)
    }

    /// Starts the tasks that the job has asked for, and looks now and then for processes that have
    /// slipped out from under DMTCP.
    pub(super) fn serve_requests(&mut self) {
        let is_leased = self.is_leased();
        let Some(engine) = &mut self.engine else { return };
        let waiting: HashSet<PathBuf> = disk::list(&self.dir.join(REQUESTS))
            .into_iter()
            .flatten()
            .map(|(_, path)| path)
            .collect();
        // A task has connected when its request is gone.
        if engine.served.extract_if(|path| !waiting.contains(path)).count() > 0 {
            engine.launched = now();
        }
        for path in waiting.difference(&engine.served.clone()) {
            let Ok(Some(request)) = disk::read_json(path) else { continue };
            engine.served.insert(path.clone());
            match request {
                Request::Launch { group, .. } => self.crew.tell(Chore::Launch(group, path.clone())),
                Request::Refusal(why) => self.facts.trouble = Some((Ending::Failed, why)),
                Request::Crash(why) => self.facts.trouble = Some((Ending::EngineFailed, why)),
                Request::Exit(code) => engine.exit = Some(code),
            }
        }
        let rest = engine.started.until(engine.inspected).clamp(INSPECTIONS.0, INSPECTIONS.1);
        if engine.inspection.is_none() && now() > engine.inspected + rest && is_leased {
            // The administrator's lines run before DMTCP does.
            engine.inspection =
                engine.session.is_running().then(|| self.crew.assign(Chore::Inspect));
            engine.inspected = now();
        }
        if let Some(ticket) = engine.inspection.take_if(|ticket| self.crew.is_done(ticket)) {
            let found = self.crew.answers::<()>(ticket).err().map(|error| format!("{error:#}"));
            if std::mem::replace(&mut engine.complaint, found.clone()) != found
                && let Some(why) = found
            {
                self.complain(&why, "no checkpoint can be taken");
            }
        }
    }

    /// Whether a process is starting on some node, or the job is ending.
    fn is_between_states(&self) -> bool {
        let asking = std::fs::read_dir(self.dir.join(REQUESTS))
            .is_ok_and(|mut requests| requests.next().is_some());
        asking
            || self
                .engine
                .as_ref()
                .is_some_and(|engine| !engine.served.is_empty() || now() < engine.launched + WIRING)
    }

    /// Has every process write its image, and leaves them all held. `None` if this is no time for it.
    pub(super) fn freeze(&mut self) -> Result<Option<Images>> {
        if self.is_between_states() || !self.is_leased() || !self.session()?.is_running() {
            return Ok(None);
        }
        self.everywhere::<()>(Chore::Prepare)?;
        // Until now the job has run on.
        self.halted = Some(now());
        if !self.session()?.begin_checkpoint()? {
            return Ok(None);
        }
        let (mut written, mut since) = (0, self.ran);
        let bytes = loop {
            let nodes: Vec<Progress> =
                self.everywhere(Chore::Watch)?.into_iter().map(|(_, progress)| progress).collect();
            let sum = |figure: fn(&Progress) -> u64| nodes.iter().map(figure).sum::<u64>();
            let peers = nodes.iter().map(|node| u64::from(node.peers)).max().unwrap_or(0);
            if peers > 0
                && sum(|node| node.whole.into()) == peers
                && sum(|node| node.partial.into()) == 0
            {
                break Some(sum(|node| node.bytes))
                    .filter(|_| !nodes.iter().any(|node| node.unready));
            }
            if self.exit.is_some() {
                return Ok(None);
            }
            if sum(|node| node.bytes) != written {
                (written, since) = (sum(|node| node.bytes), self.ran);
            }
            // Once all have gone on without an image, one of them has died with its own half written.
            let abandoned = sum(|node| node.whole.into()) > 0 && self.ran > since + QUARANTINE;
            if abandoned || self.ran > since + self.policy.stop_timeout() {
                let why = if abandoned {
                    "a process died during a checkpoint"
                } else {
                    "a checkpoint hung"
                };
                self.facts.trouble = Some((Ending::EngineFailed, why.into()));
                bail!(why);
            }
            self.listen(Duration::from_millis(1));
        };
        let Some(bytes) = bytes.filter(|_| !self.is_between_states()) else { return Ok(None) };
        let open: Vec<(NodeId, Open)> = self.everywhere(Chore::ListFiles)?;
        let zombies: HashSet<_> = open
            .iter()
            .flat_map(|(node, open)| open.zombies.iter().map(|&zombie| (*node, zombie)))
            .collect();
        // One that is still there at the next try is not being waited for.
        let settled = self.engine.as_mut().is_some_and(|engine| {
            let before = std::mem::replace(&mut engine.zombies, zombies);
            engine.zombies.is_subset(&before)
        });
        Ok(settled.then_some(Images { bytes, open, stored: None }))
    }

    pub(super) fn release_memory(&mut self) {
        if self.engine.is_some() {
            // If a node is missing, the roll call says so.
            let _ = self.everywhere::<()>(Chore::Release);
        }
    }

    pub(super) fn discard_memory(&mut self) {
        if self.engine.is_some() && self.facts.trouble.is_none() {
            let _ = self.everywhere::<()>(Chore::Discard);
        }
    }

    pub(super) fn absorb(&mut self, images: Images) -> Images {
        Images { stored: Some(self.crew.assign(Chore::Absorb)), ..images }
    }

    pub(super) fn are_stored(&self, images: &Images, released: Option<Moment>) -> bool {
        let vouched = released.is_none_or(|released| now() > released + QUARANTINE)
            || self.facts.exit_code.is_some()
            || self.is_cut_short();
        vouched && images.stored.as_ref().is_none_or(|ticket| self.crew.is_done(ticket))
    }

    pub(super) fn add_images(&mut self, images: Images, manifest: &mut Manifest) -> Result<Memory> {
        let stored = self.crew.answers::<Vec<(usize, Digest)>>(
            images.stored.context("the images were never stored")?,
        )?;
        let failed =
            self.facts.exit_code.is_some_and(|code| code != 0) || self.facts.trouble.is_some();
        ensure!(
            !failed || self.facts.is_disturbed() || self.warning.is_some(),
            "the job failed straight after it"
        );
        let parts = stored
            .into_iter()
            .flat_map(|(_, parts)| parts)
            .map(|(group, digest)| Ok((group, self.saver.store.manifest(digest)?)));
        self.session()?.complete(manifest, parts.collect::<Result<_>>()?, &images.open)
    }

    /// Takes the job's own exit code in the place of its first process's.
    pub(super) fn judge_engine(&mut self) {
        let Some(engine) = self.engine.as_ref().filter(|_| self.exit.is_some()) else { return };
        if !engine.session.is_mana() {
            self.facts.exit_code = engine.exit;
        }
        if self.facts.exit_code.is_none_or(|code| code == FAILURE_CODE) {
            let why = "DMTCP ended the job; its words are in the job's log";
            self.facts.trouble.get_or_insert((Ending::EngineFailed, why.into()));
            self.quote_dmtcp();
        }
    }

    /// Copies DMTCP's last words to the job's log.
    fn quote_dmtcp(&self) {
        let path = self.dir.join(DMTCP_LOG);
        let from = path.metadata().map_or(0, |log| log.len().saturating_sub(2000));
        let words = disk::read_range(&path, from, 2000).unwrap_or_default();
        let _ = launch::log(self.dir).and_then(|mut log| log.write_all(&words));
    }
}
