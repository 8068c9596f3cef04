//! Hashed snapshots of directories, for checkpoints, inputs and outputs alike.
//!
//! A [`Manifest`] lists files as extents of chunks. A [`Store`] holds compressed chunks and
//! manifests under their hashes, and a manifest only once it holds all of its chunks.

mod assembly;
mod capture;
mod chunk;
pub mod disk;
pub mod image;
mod manifest;
mod objects;
mod place;
mod restore;
mod snapshot;
mod writer;

pub use assembly::Assembly;
pub use capture::{Capture, Known, Part, Selection};
pub use manifest::{CHUNK, Entry, Extent, Kind, Manifest};
pub use objects::{MAX_OBJECT, Store};
pub use place::{Place, Quota};
pub use restore::{Clash, Restorer};
pub use snapshot::{ITEM, Stamp, stamps};

use decent_model::Digest;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{path}: {cause}")]
    Io { path: PathBuf, cause: std::io::Error },
    #[error("the stored data {0:.12} is damaged: it does not match its hash")]
    Damaged(Digest),
    #[error("the list of files is not usable: {0}")]
    BadManifest(String),
    #[error("two things would lie at {0}")]
    Clash(PathBuf),
    #[error("{0} is a link that leads out of its folder")]
    Escapes(PathBuf),
    #[error("{0}")]
    Fetch(String),
    #[error("the {whose} store has reached its quota of {mebibytes}Mi")]
    Quota { whose: &'static str, mebibytes: u64 },
}

pub type Result<T> = std::result::Result<T, Error>;

/// Names the file in an I/O error.
pub trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for std::io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { path: path.to_owned(), cause })
    }
}

impl Error {
    /// Whether stored data has been lost, as opposed to being out of reach.
    pub fn is_loss(&self) -> bool {
        self.is_not_found() || matches!(self, Self::Damaged(_))
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == std::io::ErrorKind::NotFound)
    }
}

/// Turns "no such file" into `None`.
pub fn if_present<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests;
