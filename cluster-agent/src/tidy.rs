//! Directories that belong to no placement any more. A job's own is removed as soon as its origin has
//! its result, so these are of jobs that never started, or that their origins gave up on.

use crate::layout::Layout;
use anyhow::Result;
use decent_model::{PlacementId, Span};
use decent_store::disk::{self, age};
use std::{path::PathBuf, time::Duration};

/// Well past the time between making a directory and journalling its placement.
const GRACE: Duration = Duration::from_secs(3600);
const TRIALS_KEPT: Duration = Duration::from_secs(30 * 86_400);

/// Each with the time since it was left, and whether a job ever ran there.
fn orphans(layout: &Layout) -> Result<Vec<(PlacementId, Duration, bool)>> {
    let mut found = Vec::new();
    for (name, dir) in disk::list(&layout.placements())? {
        let Some(id) = name.parse().ok().filter(|_| !layout.journal().join(&name).exists()) else {
            continue;
        };
        let has_log =
            |(_, run): &(String, PathBuf)| run.join(decent_protocol::spool::LOG_FILE).exists();
        let record = layout.past().join(&name);
        // A link whose scratch directory is gone has no age, and nothing in it.
        let idle =
            if dir.exists() { age(if record.exists() { &record } else { &dir }) } else { GRACE };
        found.push((id, idle, disk::list(&dir)?.iter().any(has_log)));
    }
    Ok(found)
}

/// Removes what holds nobody's work.
pub fn routine(layout: &Layout) -> Result<()> {
    for (id, ..) in orphans(layout)?.into_iter().filter(|&(_, idle, ran)| idle >= GRACE && !ran) {
        layout.remove_placement(&id)?;
    }
    let trials = disk::list(&layout.file("doctor"))?;
    Ok(trials
        .iter()
        .filter(|it| age(&it.1) > TRIALS_KEPT)
        .try_for_each(|it| disk::remove_tree(&it.1))?)
}

/// `decent-agent tidy`.
pub fn by_hand(layout: &Layout, older_than: Option<Span>) -> Result<()> {
    let left: Vec<_> = orphans(layout)?.into_iter().filter(|orphan| orphan.2).collect();
    for (id, idle, _) in &left {
        let goes = older_than.is_some_and(|limit| *idle >= limit.0);
        goes.then(|| layout.remove_placement(id)).transpose()?;
        let (verb, days) = (if goes { "removed" } else { "kept" }, idle.as_secs() / 86_400);
        println!("{verb}: {}, left {days} days ago", layout.placement(id).display());
    }
    if left.is_empty() {
        println!("No job has left uncollected files here.");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{fs, time::SystemTime};

    #[test]
    fn only_a_person_removes_files_that_were_never_collected() {
        let dir = tempfile::tempdir().unwrap();
        let layout = Layout::claim(dir.path()).unwrap();
        let [held, ran, unstarted, fresh] =
            ["a_held_0_1", "a_ran_0_1", "a_unstarted_0_1", "a_fresh_0_1"]
                .map(|id| id.parse().unwrap());
        for id in [&held, &ran, &unstarted, &fresh] {
            fs::create_dir_all(layout.run(id, 1)).unwrap();
            let left = SystemTime::now() - if *id == fresh { Duration::ZERO } else { 48 * GRACE };
            fs::File::open(layout.placement(id)).unwrap().set_modified(left).unwrap();
        }
        fs::write(layout.journal().join(held.to_string()), "").unwrap();
        fs::write(layout.run(&ran, 1).join("log"), "").unwrap();
        let left = || [&held, &ran, &unstarted, &fresh].map(|id| layout.placement(id).exists());
        routine(&layout).unwrap();
        by_hand(&layout, Some("3d".parse().unwrap())).unwrap();
        assert_eq!(left(), [true, true, false, true]);
        by_hand(&layout, Some("1d".parse().unwrap())).unwrap();
        assert_eq!(left(), [true, false, false, true]);
    }
}
