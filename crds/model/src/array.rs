//! Arrays: one Job that runs its script once for each of many indices.

use crate::{Digest, Name, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use std::collections::{BTreeMap, BTreeSet};

pub const MAX_MEMBERS: u64 = 100_000;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ArraySpec {
    /// Up to 100,000 indices, such as "0-999", "0-18:2" or "1,4,10-20". Each member finds its own
    /// in $DECENT_ARRAY_INDEX.
    #[schemars(
        length(max = 32_768),
        regex(pattern = r"^[0-9]+(-[0-9]+(:[0-9]+)?)?(,[0-9]+(-[0-9]+(:[0-9]+)?)?)*$")
    )]
    pub indices: String,
    /// The most members that are queued or running at once, on all clusters together. It may be
    /// changed at any time.
    #[schemars(range(min = 1, max = 100_000))]
    pub max_running: Option<u32>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ArrayStatus {
    /// The number of members.
    pub members: u32,
    /// Those that have yet to start, or to start again.
    pub waiting: u32,
    /// Those that run.
    pub running: u32,
    /// Those that have succeeded.
    pub succeeded: u32,
    /// Those that have failed, after all their retries.
    pub failed: u32,
    /// Their indices, cut short after 1,000 characters. `decent queue JOB` lists every member.
    pub failed_indices: Option<String>,
    /// How many members each cluster has now.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub subsystems: BTreeMap<Name, u32>,
    /// Counts the times that all or the failed members were run again.
    #[serde(skip_serializing_if = "is_default")]
    pub round: u32,
    /// The round in which all last were.
    #[serde(skip_serializing_if = "is_default")]
    pub since: u32,
    /// The highest value of spec.rerunFailed so far.
    #[serde(skip_serializing_if = "is_default")]
    pub rerun_failed: u32,
    /// The latest of the members' own statuses, which lie in this site's store.
    pub ledger: Option<Mark>,
}

/// One page of an array's ledger.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Mark {
    /// The file that it is in.
    pub file: Name,
    /// Where it begins.
    pub offset: u64,
    /// Its length.
    pub length: u32,
    /// Its hash.
    pub digest: Digest,
}

/// What a member knows of its array.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Extent {
    pub count: u32,
    pub first: u32,
    pub last: u32,
    pub step: u32,
}

impl Extent {
    pub fn of(indices: &BTreeSet<u32>) -> Self {
        let [first, second] = [0, 1].map(|at| indices.iter().nth(at).copied());
        let (first, last) = (first.unwrap_or(0), indices.last().copied().unwrap_or(0));
        let step = second.map_or(1, |second| second - first);
        let is_even = indices.iter().zip(0..).all(|(&index, at): (_, u64)| {
            u64::from(index) == u64::from(first) + at * u64::from(step)
        });
        Self { count: indices.len() as u32, first, last, step: if is_even { step } else { 1 } }
    }
}

/// Reads a list of indices. One that is listed twice counts once.
pub fn indices(text: &str) -> Result<BTreeSet<u32>, &'static str> {
    let number = |text: &str| {
        let digits = Some(text).filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()));
        digits.and_then(|text| text.parse::<u32>().ok()).ok_or("is not a list such as 1,4,10-20:2")
    };
    let (mut all, mut listed) = (BTreeSet::new(), 0);
    for item in text.split(',') {
        let (range, step) = item.split_once(':').unwrap_or((item, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last, step) = (number(first)?, number(last)?, number(step)?);
        if first > last || step == 0 {
            return Err("has a range that runs backwards, or a step of 0");
        }
        listed += u64::from((last - first) / step) + 1;
        if listed > MAX_MEMBERS {
            return Err("lists more than 100,000 members");
        }
        all.extend((first..=last).step_by(step as usize));
    }
    Ok(all)
}

/// Rising indices, as [`indices`] reads them. After `most` characters the rest is left out.
pub fn ranges(rising: impl IntoIterator<Item = u32>, most: usize) -> String {
    let (mut text, mut rising) = (String::new(), rising.into_iter().peekable());
    while let Some(first) = rising.next() {
        if text.len() > most {
            return text + ",…";
        }
        let mut last = first;
        while let Some(next) = rising.next_if(|&next| next - 1 == last) {
            last = next;
        }
        text += if text.is_empty() { "" } else { "," };
        text += &if last == first { first.to_string() } else { format!("{first}-{last}") };
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    #[test]
    fn any_set_of_indices_prints_and_reads_back() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..500 {
            let base = [0, 1000, u32::MAX - 40][random.random_range(0..3)];
            let set: BTreeSet<u32> = (0..30).map(|_| base + random.random_range(0..=40)).collect();
            assert_eq!(indices(&ranges(set.iter().copied(), 1000)), Ok(set));
        }
        assert_eq!(ranges([1, 2, 3, 7, 9, 11], 4), "1-3,7,…");
    }

    #[test]
    fn a_stepped_range_has_the_extent_that_slurm_gives_it() {
        let mut random = StdRng::seed_from_u64(2);
        for _ in 0..500 {
            let [first, step, count] = [0..50, 1..9, 2..60].map(|range| random.random_range(range));
            let last = first + step * (count - 1);
            let text = format!("{first}-{}:{step}", last + random.random_range(0..step));
            assert_eq!(Extent::of(&indices(&text).unwrap()), Extent { count, first, last, step });
        }
    }

    #[test]
    fn a_list_that_is_malformed_or_too_long_is_refused_at_once() {
        assert_eq!(indices("1-100000").unwrap().len(), 100_000);
        for bad in ["", "1,", "+1", "3-1", "1-9:0", "1-2-3", "0-100000", "0-4294967295", "1 "] {
            assert!(indices(bad).is_err(), "{bad:?}");
        }
    }
}
