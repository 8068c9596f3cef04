//! Names and numbers that identify things. Each is safe to use as a file name.

use crate::{ParseError, as_string};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{fmt, ops::Deref, str::FromStr, sync::Arc};

/// The name of a site, Subsystem, agent or namespace, or an object's UID.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Arc<str>);

as_string!(Name, "maxLength": 63, "pattern": "^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$");

/// Whether Kubernetes could have given an object this name.
pub fn is_object_name(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 253
        && text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || c == '-' || c == '.')
}

/// The same rule, for the apiserver.
pub(crate) fn object_name(schema: &mut schemars::Schema) {
    schema.insert("maxLength".into(), 253.into());
    schema.insert("pattern".into(), "^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$".into());
}

/// The start of an object's name, short enough to build another name on.
pub fn name_stem(name: &str, most: usize) -> &str {
    name[..name.floor_char_boundary(most)].trim_end_matches(['-', '.'])
}

impl FromStr for Name {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if text.len() <= 63 && is_object_name(text) {
            Ok(Self(text.into()))
        } else {
            Err(ParseError::new(
                text,
                "a name of at most 63 lower-case letters, digits, '-' and '.'",
            ))
        }
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.0)
    }
}

/// A BLAKE3 hash: of stored data, or of a public key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);

as_string!(Digest, "maxLength": 64, "pattern": "^[0-9a-f]{64}$");

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }

    pub fn bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl FromStr for Digest {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        blake3::Hash::from_hex(text)
            .map(|hash| Self(hash.into()))
            .map_err(|_| ParseError::new(text, "a hash of 64 hexadecimal digits"))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&blake3::Hash::from(self.0).to_hex())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{self:.8}")
    }
}

/// One stay of a job on one cluster. The origin numbers placements from 1.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PlacementId {
    pub origin: Name,
    pub uid: Name,
    /// The index of an array's member; 0 for a plain job.
    pub member: u32,
    pub number: u32,
}

as_string!(PlacementId, "maxLength": 150);

impl PlacementId {
    /// The full name of one attempt. The agent numbers a placement's runs from 1.
    pub fn attempt(&self, run: u32) -> String {
        format!("{self}_{run}")
    }
}

impl fmt::Display for PlacementId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}_{}_{}_{}", self.origin, self.uid, self.member, self.number)
    }
}

impl FromStr for PlacementId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let bad = || ParseError::new(text, "of the form ORIGIN_UID_MEMBER_PLACEMENT");
        let [origin, uid, member, number] = text.splitn(4, '_').collect::<Vec<_>>()[..] else {
            return Err(bad());
        };
        Ok(Self {
            origin: origin.parse()?,
            uid: uid.parse()?,
            member: member.parse().map_err(|_| bad())?,
            number: number.parse().map_err(|_| bad())?,
        })
    }
}

/// The agent that holds a placement.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Host {
    /// The site that the agent is enrolled at.
    pub site: Name,
    /// That site's name for the cluster.
    pub subsystem: Name,
    /// The agent's name.
    pub agent: Name,
    /// The hash of the agent's public key.
    pub key: Digest,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_be_a_path_or_an_option() {
        for bad in ["", ".", "..", "a/b", "../a", "-a", "a_b", "A", "a\n", &"a".repeat(64)] {
            assert!(bad.parse::<Name>().is_err(), "{bad:?}");
        }
        assert_eq!(&*"hpc.example-1".parse::<Name>().unwrap(), "hpc.example-1");
    }

    #[test]
    fn a_placement_id_reads_back() {
        let id: PlacementId = "site-a_1f-2e_0_12".parse().unwrap();
        assert_eq!((&*id.origin, &*id.uid, id.member, id.number), ("site-a", "1f-2e", 0, 12));
        assert_eq!(id.attempt(3), "site-a_1f-2e_0_12_3");
        assert!("a_../x_0_1".parse::<PlacementId>().is_err());
    }

    #[test]
    fn a_stem_ends_as_a_name_must() {
        assert_eq!(name_stem("water-box", 6), "water");
        assert_eq!(name_stem("water", 40), "water");
    }
}
