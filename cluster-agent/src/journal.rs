//! The agent's durable memory: one file for each placement, replaced whole.

use crate::layout::Layout;
use anyhow::{Context, Result, ensure};
use decent_model::PlacementId;
use decent_protocol::{
    hosted::{Entry, JOURNAL_FORMAT},
    wire::Stay,
};
use decent_store::disk::{self, Outlives};
use std::time::Duration;

/// How long an ended placement is remembered, for an origin that is restored from a backup.
const MEMORY: Duration = Duration::from_secs(90 * 86_400);
const RESERVE_FILE: &str = "reserve";
const RESERVE_BYTES: usize = 8 << 20;

pub fn load(layout: &Layout) -> Result<Vec<Entry>> {
    // What a write that was cut has left may hold the values of Secrets.
    for file in std::fs::read_dir(layout.journal())?.flatten() {
        file.file_name()
            .as_encoded_bytes()
            .starts_with(b".tmp")
            .then(|| disk::remove_file(&file.path()))
            .transpose()?;
    }
    let mut entries = Vec::new();
    for (_, path) in disk::list(&layout.journal())? {
        let Some(json) = disk::read_json::<serde_json::Value>(&path)? else { continue };
        let format = &json["format"];
        ensure!(
            *format == JOURNAL_FORMAT,
            "{} has format {format}, and this agent reads {JOURNAL_FORMAT}",
            path.display()
        );
        entries.push(
            serde_json::from_value(json)
                .with_context(|| format!("{} is damaged", path.display()))?,
        );
    }
    Ok(entries)
}

/// Sets room aside, so that a job that fills the disk can still be reported and cleared away.
pub fn keep_reserve(layout: &Layout) {
    let path = layout.file(RESERVE_FILE);
    if !path.exists() {
        let _ = disk::write(&path, &vec![1; RESERVE_BYTES], Outlives::Process);
    }
}

pub fn save(layout: &Layout, entry: &Entry) -> decent_store::Result<()> {
    let write = || {
        disk::write_json(
            &layout.journal().join(entry.offer.id.to_string()),
            entry,
            Outlives::PowerCut,
        )
    };
    write().or_else(|_| disk::remove_file(&layout.file(RESERVE_FILE)).and_then(|()| write()))
}

pub fn retire(layout: &Layout, id: &PlacementId, stay: Option<&Stay>) -> decent_store::Result<()> {
    if let Some(stay) = stay {
        disk::write_versioned(
            &layout.past().join(id.to_string()),
            JOURNAL_FORMAT,
            stay,
            Outlives::PowerCut,
        )?;
    }
    disk::remove_file(&layout.journal().join(id.to_string()))
}

pub fn past_ids(layout: &Layout) -> decent_store::Result<Vec<PlacementId>> {
    Ok(disk::list(&layout.past())?.iter().filter_map(|(name, _)| name.parse().ok()).collect())
}

pub fn past(layout: &Layout, id: &PlacementId) -> decent_store::Result<Option<Stay>> {
    disk::read_versioned(&layout.past().join(id.to_string()), JOURNAL_FORMAT)
}

pub fn forget_old(layout: &Layout) -> decent_store::Result<()> {
    let all = disk::list(&layout.past())?;
    all.iter()
        .filter(|(_, path)| disk::age(path) > MEMORY)
        .try_for_each(|(_, path)| disk::remove_file(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = include_str!("../fixtures/journal-1.json");

    fn load_one(text: &str) -> Result<Vec<Entry>> {
        let dir = tempfile::tempdir().unwrap();
        let layout = Layout::claim(dir.path()).unwrap();
        std::fs::write(layout.journal().join("entry"), text).unwrap();
        load(&layout)
    }

    #[test]
    fn an_entry_of_format_1_opens_whole() {
        let entries = load_one(FORMAT_1).unwrap();
        assert_eq!(
            serde_json::json!(entries[0]),
            serde_json::from_str::<serde_json::Value>(FORMAT_1).unwrap()
        );
    }

    #[test]
    fn an_entry_that_cannot_be_read_stops_the_agent_and_is_not_skipped() {
        let later = load_one(&FORMAT_1.replace("\"format\": 1", "\"format\": 2"));
        assert!(later.unwrap_err().to_string().contains("has format 2"));
        assert!(load_one(&FORMAT_1[..500]).unwrap_err().to_string().contains("journal/entry"));
    }
}
