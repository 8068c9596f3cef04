//! How a job's progress is saved.

use crate::{Mebibytes, Span, files::relative_path, ids::object_name, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use std::{path::Path, time::Duration};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.engine == 'DMTCP' || !has(self.mpi)", "message": "is only for the engine DMTCP", "fieldPath": ".mpi"},
    {"rule": "self.engine != 'DMTCP' || !(has(self.stopSignal) || has(self.stopFile))", "message": "DMTCP saves a job as it runs, and takes no stopSignal or stopFile", "fieldPath": ".engine"},
]))]
pub struct CheckpointPolicy {
    /// Files: a checkpoint is a snapshot of the work directory, from which the job knows how to
    /// carry on. One is taken whenever the job runs `decent-ckpt commit`. DMTCP: it also holds the
    /// memory of the job's processes, which need know nothing of it.
    #[serde(default)]
    pub engine: Engine,
    /// For DMTCP: OpenMPI or MPICH, over TCP and shared memory, or MANA, which keeps the cluster's
    /// fast interconnect. The job then goes only to clusters where that has passed its test. By
    /// default the MPI is told from the program.
    pub mpi: Option<Mpi>,
    /// The job can resume from its files as they are at any instant. Snapshots are then taken on a
    /// timer, with its processes paused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub crash_safe: bool,
    /// A signal that makes the job save and exit. It goes to each of the job's processes that
    /// handles it, but not to launchers such as srun.
    pub stop_signal: Option<StopSignal>,
    /// A file, relative to the work directory, whose appearance makes the job save and exit.
    #[serde(default)]
    #[schemars(transform = relative_path)]
    pub stop_file: Option<String>,
    /// How long the job may take to save and exit. The default is 2m.
    pub stop_timeout: Option<Span>,
    /// The time between checkpoints. The default follows from their cost and the job's size. A job
    /// that is not crashSafe is stopped, saved and started again in its allocation.
    pub interval: Option<Span>,
    /// Whether the job may be stopped at a checkpoint to change its size, to make way for other
    /// jobs, or to fit a gap in the queue. By default that is done wherever it loses no work: by DMTCP, by the
    /// stop signal or file, or else at a commit. With true, a crashSafe job is also ended at a
    /// snapshot, which loses what it had not yet written.
    pub reshape: Option<bool>,
    /// How many checkpoints are kept, to fall back on if the newest is damaged. The default is 2.
    #[schemars(range(min = 1, max = 16))]
    pub keep: Option<u32>,
    /// Save only the files that match these globs, which are read as in a .gitignore file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 256)))]
    pub include: Vec<String>,
    /// Do not save the files that match these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 256)))]
    pub exclude: Vec<String>,
    /// The files that match these only ever grow, so a checkpoint reads just their new ends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 256)))]
    pub append_only: Vec<String>,
    /// Memory to reserve on each node, on top of memoryPerNode. A checkpoint that fits is first
    /// written there, which holds the job up less than a disk does.
    pub memory: Option<Mebibytes>,
    /// A Checkpoint in this namespace to start from.
    #[serde(default)]
    #[schemars(transform = object_name)]
    pub from: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Engine {
    #[default]
    Files,
    #[serde(rename = "DMTCP")]
    Dmtcp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Mpi {
    #[serde(rename = "OpenMPI")]
    OpenMpi,
    #[serde(rename = "MPICH")]
    Mpich,
    #[serde(rename = "MANA")]
    Mana,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum StopSignal {
    Term,
    Int,
    Hup,
    Quit,
    Usr1,
    Usr2,
    Urg,
    Xcpu,
}

impl CheckpointPolicy {
    /// Whether the job can be asked to save and exit.
    pub fn can_stop(&self) -> bool {
        self.stop_signal.is_some() || self.stop_file.is_some()
    }

    /// Whether a checkpoint can be taken at any moment, and not only at a commit.
    pub fn saves_on_demand(&self) -> bool {
        self.can_stop() || self.crash_safe || self.engine == Engine::Dmtcp
    }

    /// Whether it may be reshaped at any moment, and not only at a commit.
    pub fn reshapes_on_demand(&self) -> bool {
        self.saves_on_demand()
            && self.reshape.unwrap_or(self.can_stop() || self.engine == Engine::Dmtcp)
    }

    pub fn stop_timeout(&self) -> Duration {
        self.stop_timeout.unwrap_or(Span::secs(120)).0
    }
}

/// Globs, read as in a .gitignore file: one without a slash matches a name at any depth, and one
/// that matches a directory covers all that is in it.
#[derive(Clone, Debug, Default)]
pub struct Patterns(Vec<glob::Pattern>);

impl Patterns {
    pub fn new(globs: &[String]) -> Result<Self, glob::PatternError> {
        let read = |glob: &String| match glob.trim_end_matches('/') {
            name if !name.contains('/') => glob::Pattern::new(&format!("**/{name}")),
            path => glob::Pattern::new(path.trim_start_matches("./").trim_start_matches('/')),
        };
        globs.iter().map(read).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `path` is relative to the work directory.
    pub fn cover(&self, path: &Path) -> bool {
        let options =
            glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        let matches = |pattern: &glob::Pattern, path: &Path| {
            path != Path::new("") && pattern.matches_with(&path.to_string_lossy(), options)
        };
        self.0.iter().any(|pattern| path.ancestors().any(|path| matches(pattern, path)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_read_as_in_a_gitignore_file() {
        let cases = [
            ("*.xtc", "md.xtc", true),
            ("*.xtc", "run/2/md.xtc", true),
            ("*.xtc", "md.XTC", false),
            ("scratch/", "a/scratch/big", true),
            ("./out/*.bin", "out/a.bin", true),
            ("out/*.bin", "out/deep/a.bin", false),
            ("out/**/*.bin", "out/deep/a.bin", true),
            ("/log", "a/log", false),
        ];
        for (glob, path, covered) in cases {
            assert_eq!(
                Patterns::new(&[glob.into()]).unwrap().cover(path.as_ref()),
                covered,
                "{glob} {path}"
            );
        }
        assert!(Patterns::new(&["[".into()]).is_err());
    }
}
