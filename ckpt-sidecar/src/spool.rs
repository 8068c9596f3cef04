//! The sidecar's end of the spool: a thread that asks the agent for leave to run, and tells it
//! the news. If the file system hangs, only this thread does.

use crate::{lock, now, supervisor::Event};
use decent_protocol::{
    gate::Gate,
    lease::{Holding, Moment, SPOOL_SILENCE},
    spool::{ANSWER_FILE, Answer, RunSpec, STATE_FILE, SidecarState},
};
use decent_store::{
    At,
    disk::{self, Outlives},
};
use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

/// The longest that a run keeps its nodes after its end.
const LINGER: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Spool(Arc<Shared>);

struct Shared {
    dir: PathBuf,
    bell: PathBuf,
    known: Mutex<Known>,
    /// Held while the state is written, so that an older one never replaces a newer.
    state: Mutex<SidecarState>,
}

#[derive(Default)]
struct Known {
    gate: Gate,
    answer: Answer,
    /// When the last exchange of files that worked began.
    touched: Moment,
}

impl Spool {
    pub fn start(dir: &Path, spec: &RunSpec, events: mpsc::Sender<Event>) -> Self {
        let shared = Shared {
            dir: dir.to_owned(),
            bell: spec.bell.clone(),
            known: Mutex::default(),
            state: Mutex::default(),
        };
        let (spool, heartbeat) = (Self(Arc::new(shared)), spec.heartbeat);
        let asking = spool.clone();
        thread::spawn(move || {
            loop {
                if let Err(error) = asking.exchange(heartbeat, &events) {
                    // The agent removes a run's directory when the job is no longer its own.
                    if error.is_not_found() {
                        lock(&asking.0.known).answer.stop = true;
                        return events.send(Event::News);
                    }
                    eprintln!("decent-ckpt: {error}");
                    thread::sleep(heartbeat);
                }
            }
        });
        spool
    }

    /// One request, and a heartbeat's wait for the answer.
    fn exchange(
        &self,
        heartbeat: Duration,
        events: &mpsc::Sender<Event>,
    ) -> decent_store::Result<()> {
        let began = now();
        let request = lock(&self.0.known).gate.ask(began);
        // The answer comes first, so that a full disk does not also cost the job its stop order.
        self.listen(events)?;
        self.tell(Outlives::Process, |state| state.request = request)?;
        lock(&self.0.known).touched = began;
        let mut pause = Duration::from_millis(5);
        while now() < began + heartbeat {
            thread::sleep(pause.min(now().until(began + heartbeat)));
            pause = if self.listen(events)? == request { heartbeat } else { pause * 3 / 2 };
        }
        Ok(())
    }

    fn listen(&self, events: &mpsc::Sender<Event>) -> decent_store::Result<u64> {
        let Some(answer) = disk::read_json::<Answer>(&self.0.dir.join(ANSWER_FILE))? else {
            return Ok(0);
        };
        let mut known = lock(&self.0.known);
        if answer != known.answer && !known.answer.stop {
            if let Some(grant) = answer.grant {
                known.gate.answered(answer.request, grant);
            }
            known.answer = answer;
            let _ = events.send(Event::News);
        }
        Ok(known.answer.request)
    }

    pub fn tell(
        &self,
        outlives: Outlives,
        change: impl FnOnce(&mut SidecarState),
    ) -> decent_store::Result<()> {
        let mut state = lock(&self.0.state);
        change(&mut state);
        state.paused = self.holding().left(now()).is_none()
            && lock(&self.0.known).gate.holding() != Holding::Nothing;
        // A later heartbeat must not replace a durable record with one that a power cut could lose.
        let outlives = if state.checkpoint.is_some() || state.end.is_some() {
            outlives.max(Outlives::PowerCutLater)
        } else {
            outlives
        };
        disk::write_json(&self.0.dir.join(STATE_FILE), &*state, outlives)?;
        File::create(&self.0.bell).map(drop).at(&self.0.bell)
    }

    /// The agent's lease, cut short if we could not hear it say stop.
    pub fn holding(&self) -> Holding {
        let known = lock(&self.0.known);
        if known.answer.stop {
            Holding::Nothing
        } else {
            known.gate.holding().min(Holding::Until(known.touched + SPOOL_SILENCE))
        }
    }

    /// Keeps the allocation while the agent resizes queued jobs for its nodes, if it has asked for that.
    pub fn linger(&self) {
        let (until, (events, _)) = (now() + LINGER, mpsc::channel());
        // The order may have come since the last heartbeat.
        let asked = self.listen(&events).is_ok() && self.answer().linger;
        while asked
            && now() < until
            && self.0.dir.exists()
            && self.listen(&events).is_ok()
            && !self.answer().stop
        {
            thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn answer(&self) -> Answer {
        lock(&self.0.known).answer.clone()
    }
}
