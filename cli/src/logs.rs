//! `decent logs`. The job's own output goes to standard output, and headings to standard error.

use crate::results::Desk;
use anyhow::{Result, ensure};
use decent_crds::access::{LogFile, Results};
use std::{collections::HashMap, io::Write, time::Duration};

const POLL: Duration = Duration::from_secs(1);

pub async fn print(desk: &Desk, job: &str, follow: bool) -> Result<()> {
    let mut printed = HashMap::new();
    let mut results = desk.results(job).await?;
    loop {
        for log in &results.logs {
            let known = printed.len();
            let offset = printed.entry((log.placement, log.run)).or_insert(0);
            if *offset == 0 && (results.logs.len() > 1 || known > 0) {
                eprintln!("{}", heading(&results, log));
            }
            while *offset < log.bytes {
                let page = desk
                    .get(&format!(
                        "uids/{}/logs/{}/{}/{offset}",
                        results.uid, log.placement, log.run
                    ))
                    .await?;
                ensure!(!page.is_empty(), "the log was removed as it was being read");
                std::io::stdout().write_all(&page)?;
                *offset += page.len() as u64;
            }
            std::io::stdout().flush()?;
        }
        if !follow || results.deleted || results.status.phase.is_final() {
            return Ok(());
        }
        tokio::time::sleep(POLL).await;
        let later = desk.results(job).await?;
        ensure!(later.uid == results.uid, "the Job was deleted, and another has its name");
        results = later;
    }
}

fn heading(results: &Results, log: &LogFile) -> String {
    let attempt = results
        .status
        .attempts
        .iter()
        .find(|attempt| (attempt.placement, attempt.run) == (log.placement, log.run));
    let place =
        attempt.map(|attempt| format!(" on {}, {} nodes", attempt.subsystem, attempt.nodes));
    format!("==> attempt {}.{}{} <==", log.placement, log.run, place.unwrap_or_default())
}
