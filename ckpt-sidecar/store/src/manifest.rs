//! The list of files in a snapshot. One that has been decoded is safe to restore, whoever wrote it.

use crate::{Error, Result, chunk};
use decent_model::{Digest, Snapshot, validate::is_inside};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeSet, HashMap},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

const FORMAT: u32 = 1;
/// The most bytes of file data in one chunk.
pub const CHUNK: usize = 4 << 20;
/// Room for about a million files.
pub(crate) const MAX_MANIFEST: usize = 256 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    /// Parents come before their children.
    pub(crate) entries: Vec<Entry>,
    pub(crate) chunks: Vec<Digest>,
    /// For a checkpoint of processes: the images of each group.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<Manifest>,
    /// What else its engine needs to restore them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notes: Option<serde_json::Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub kind: Kind,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Kind {
    Dir {
        mode: u32,
    },
    /// `modified` is in nanoseconds since 1970.
    File {
        mode: u32,
        modified: i64,
        extents: Vec<Extent>,
    },
    Link(#[serde(with = "any_path")] PathBuf),
}

/// An index into the manifest's chunks, and a start and length within that chunk.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Extent(pub u32, pub u32, pub u32);

impl Entry {
    pub fn size(&self) -> u64 {
        match &self.kind {
            Kind::File { extents, .. } => extents.iter().map(|extent| u64::from(extent.2)).sum(),
            _ => 0,
        }
    }
}

impl Manifest {
    pub(crate) fn new() -> Self {
        Self {
            format: FORMAT,
            entries: Vec::new(),
            chunks: Vec::new(),
            groups: Vec::new(),
            notes: None,
        }
    }

    /// Reads a manifest as it is stored and sent.
    pub fn decode(digest: Digest, stored: &[u8]) -> Result<Self> {
        let json = chunk::unpack(digest, stored, MAX_MANIFEST)?;
        let manifest: Self =
            serde_json::from_slice(&json).map_err(|error| Error::BadManifest(error.to_string()))?;
        manifest.check().map_err(Error::BadManifest)?;
        Ok(manifest)
    }

    pub(crate) fn check(&self) -> std::result::Result<(), String> {
        if self.format != FORMAT {
            return Err(format!(
                "it has format {}, and this release reads format {FORMAT}",
                self.format
            ));
        }
        let mut is_dir = HashMap::from([(Path::new(""), true)]);
        for Entry { path, kind } in &self.entries {
            let inside = is_inside(path.as_os_str().as_bytes());
            if !inside || path.parent().and_then(|parent| is_dir.get(parent)) != Some(&true) {
                return Err(format!("the path {path:?} leaves its directory"));
            }
            if is_dir.insert(path, matches!(kind, Kind::Dir { .. })).is_some() {
                return Err(format!("the path {path:?} is listed twice"));
            }
            if let Kind::File { extents, .. } = kind
                && extents.iter().any(|extent| extent.0 as usize >= self.chunks.len())
            {
                return Err(format!("the file {path:?} names a chunk that is not listed"));
            }
        }
        self.groups.iter().try_for_each(Self::check)
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn chunks(&self) -> BTreeSet<Digest> {
        self.chunks.iter().copied().chain(self.groups.iter().flat_map(Self::chunks)).collect()
    }

    /// The size of its own files, without those of its groups.
    pub fn bytes(&self) -> u64 {
        self.entries.iter().map(Entry::size).sum()
    }

    pub fn summary(&self, manifest: Digest) -> Snapshot {
        let files = self.entries.iter().filter(|entry| !matches!(entry.kind, Kind::Dir { .. }));
        Snapshot {
            manifest,
            files: files.count() as u32,
            bytes: self.bytes() + self.groups.iter().map(Self::bytes).sum::<u64>(),
        }
    }
}

/// A Unix path need not be UTF-8. Such a one is written as an array of bytes.
pub(crate) mod any_path {
    use serde::{Deserialize, Deserializer, Serializer};
    use std::{
        ffi::OsString,
        os::unix::ffi::{OsStrExt, OsStringExt},
        path::{Path, PathBuf},
    };

    pub fn serialize<S: Serializer>(path: &Path, out: S) -> Result<S::Ok, S::Error> {
        match path.to_str() {
            Some(text) => out.serialize_str(text),
            None => out.collect_seq(path.as_os_str().as_bytes()),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<PathBuf, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Written {
            Text(String),
            Bytes(Vec<u8>),
        }
        Ok(match Written::deserialize(input)? {
            Written::Text(text) => text.into(),
            Written::Bytes(bytes) => OsString::from_vec(bytes).into(),
        })
    }
}
