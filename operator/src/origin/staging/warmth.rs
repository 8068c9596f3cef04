//! Which clusters have a job's inputs in their caches already, as far as this site can guess.

use super::cache::LIFE;
use crate::origin::table::Tracked;
use decent_link::{lock, now};
use decent_model::{Digest, JobStatus, Name, Phase, Snapshot};
use decent_protocol::lease::Moment;
use std::{collections::HashMap, sync::Mutex};

/// Less than this makes no difference to a placement, and an agent does not keep it of outputs.
const LARGE: u64 = 8 << 20;

/// Something that inputs are made of, and its size.
pub type Piece = (Digest, u64);

/// By namespace, Subsystem and piece: when it was last known to be there.
#[derive(Default)]
pub struct Warmth(Mutex<HashMap<(Name, Name, Digest), Moment>>);

pub fn piece(snapshot: Snapshot) -> Piece {
    (snapshot.manifest, snapshot.bytes)
}

impl Warmth {
    pub fn add(&self, namespace: &Name, subsystem: &Name, pieces: impl IntoIterator<Item = Piece>) {
        for (digest, _) in pieces.into_iter().filter(|piece| piece.1 >= LARGE) {
            lock(&self.0).insert((namespace.clone(), subsystem.clone(), digest), now().mono);
        }
    }

    /// Takes in the status of a job, or of one of its members.
    pub fn note(&self, job: &Tracked, status: &JobStatus) {
        let Some(subsystem) = status.subsystem.as_ref().filter(|_| status.phase != Phase::Pending)
        else {
            return;
        };
        let parts = job.start.value().into_iter().flat_map(|files| files.pieces.iter().copied());
        self.add(
            &job.namespace,
            subsystem,
            status.inputs.into_iter().chain(status.outputs).map(piece).chain(parts),
        );
    }

    /// The bytes of `inputs`, which are made of `pieces`, that would have to be sent there.
    pub fn lacking(
        &self,
        (namespace, subsystem): (&Name, &Name),
        inputs: Snapshot,
        pieces: &[Piece],
    ) -> u64 {
        let is_there = |piece: &&Piece| {
            piece.1 >= LARGE
                && lock(&self.0).contains_key(&(namespace.clone(), subsystem.clone(), piece.0))
        };
        let there = pieces
            .iter()
            .chain([&piece(inputs)])
            .filter(is_there)
            .fold(0, |sum: u64, it| sum.saturating_add(it.1));
        inputs.bytes.saturating_sub(there)
    }

    pub fn forget_old(&self) {
        lock(&self.0).retain(|_, seen| now().mono < *seen + LIFE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_cluster_lacks_is_counted_and_only_in_its_own_namespace() {
        let [ours, theirs, a, b] =
            ["ours", "theirs", "a", "b"].map(|name| name.parse::<Name>().unwrap());
        let pieces = [(Digest::of(b"1"), 3 * LARGE), (Digest::of(b"2"), 2 * LARGE)];
        let inputs = Snapshot { manifest: Digest::of(b"both"), files: 2, bytes: 5 * LARGE };
        let warmth = Warmth::default();
        warmth.add(&ours, &a, [pieces[0]]);
        let lacking =
            [(&ours, &a), (&ours, &b), (&theirs, &a)].map(|at| warmth.lacking(at, inputs, &pieces));
        assert_eq!(lacking, [2, 5, 5].map(|count| count * LARGE));
    }
}
