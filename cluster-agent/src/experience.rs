//! What this agent's runs have shown of the cluster's failures and of the cost of checkpoints. The
//! default interval between checkpoints follows from it.

use crate::layout::Layout;
use decent_link::lock;
use decent_model::{Attempt, Ending};
use decent_protocol::hosted::Entry;
use decent_scheduler::interval::{Fault, Record};
use decent_store::disk::{self, Outlives};
use std::{
    path::PathBuf,
    sync::Mutex,
    time::{Duration, Instant},
};

const FILE: &str = "experience.json";
const FORMAT: u32 = 1;
/// It is saved at once after a failure, and otherwise at most this often.
const PACE: Duration = Duration::from_secs(60);

pub struct Experience {
    path: PathBuf,
    known: Mutex<(Record, Instant)>,
}

impl Experience {
    /// It is only a guide, so one that cannot be read is begun again.
    pub fn load(layout: &Layout) -> Self {
        let path = layout.file(FILE);
        let record = disk::read_versioned(&path, FORMAT).ok().flatten().unwrap_or_default();
        Self { path, known: Mutex::new((record, Instant::now())) }
    }

    pub fn record(&self) -> Record {
        lock(&self.known).0
    }

    /// Takes in what has happened between two states of a placement.
    pub fn learn(&self, before: Option<&Entry>, after: &Entry) {
        let Some(before) = before else { return };
        let (record, saved) = &mut *lock(&self.known);
        let mut is_due = saved.elapsed() > PACE;
        let stall = after
            .checkpoint
            .as_ref()
            .and_then(|it| it.stall_millis)
            .filter(|_| after.generations > before.generations);
        stall.into_iter().for_each(|millis| record.stalled(Duration::from_millis(millis.into())));
        let known = before.past.last().map_or(0, |attempt| attempt.run);
        for Attempt { nodes, started_at, ended_at, reason, .. } in
            after.past.iter().filter(|it| it.run > known)
        {
            let Some((started, ended)) = started_at.zip(*ended_at) else { continue };
            let fault = match reason {
                Some(Ending::NodeFailure) => Some(Fault::Node),
                Some(Ending::Interrupted | Ending::EngineFailed) => Some(Fault::Other),
                _ => None,
            };
            record.ran(
                *nodes,
                Duration::from_secs((ended.0 - started.0).max(0).unsigned_abs()),
                fault,
            );
            is_due |= fault.is_some();
        }
        if is_due {
            let (path, record) = (self.path.clone(), *record);
            *saved = Instant::now();
            tokio::task::spawn_blocking(move || {
                disk::write_versioned(&path, FORMAT, &record, Outlives::PowerCutLater)
            });
        }
    }
}
