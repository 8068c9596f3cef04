//! `decent logs`. The job's own output goes to standard output, and headings to standard error.

use crate::results::{Desk, Shelf, Unreachable};
use anyhow::{Result, ensure};
use clap::Args;
use decent_crds::access::{LogFile, Results};
use futures::{StreamExt, stream};
use std::{
    collections::{BTreeSet, HashMap},
    io::Write,
    time::Duration,
};

const POLL: Duration = Duration::from_secs(1);
/// How far back `--tail` looks at a time.
const STEP: u64 = 64 << 10;

#[derive(Args)]
pub struct Options {
    #[arg(value_parser = crate::job_name)]
    job: String,
    /// Keep printing until the job ends.
    #[arg(short, long)]
    follow: bool,
    /// Begin with only this many of the last lines.
    #[arg(long, value_name = "LINES")]
    tail: Option<u64>,
    /// Only this member of an array.
    #[arg(long, value_name = "INDEX")]
    member: Option<u32>,
}

type Key = (Option<u32>, u32, u32);

struct Printer<'a> {
    desk: &'a Desk,
    options: &'a Options,
    printed: HashMap<Key, u64>,
    last: Option<Key>,
    is_first_look: bool,
    /// An array's members that may print more, and the last page of its ledger that was read.
    live: BTreeSet<u32>,
    known: Option<decent_model::Digest>,
}

/// Where the last `lines` of a log begin, and how many more are wanted from the log before.
async fn start_of_tail(shelf: &Shelf, log: &LogFile, mut lines: u64) -> Result<(u64, u64)> {
    let (mut end, mut step) = (log.bytes.saturating_sub(1), STEP);
    while end > 0 && lines > 0 {
        let (start, mut page) = (end.saturating_sub(step), Vec::new());
        while (page.len() as u64) < end - start {
            page.extend(shelf.log(log, start + page.len() as u64).await?);
        }
        for (at, _) in page[..(end - start) as usize]
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, byte)| **byte == b'\n')
        {
            lines -= 1;
            if lines == 0 {
                return Ok((start + at as u64 + 1, 0));
            }
        }
        (end, step) = (start, (step * 8).min(STEP << 10));
    }
    Ok(if lines == 0 { (log.bytes, 0) } else { (0, lines - u64::from(log.bytes > 0)) })
}

/// The last lines of all a job's attempts, each under its heading, and no more than a page of any.
pub async fn tail(desk: &Desk, job: &str, mut lines: u64) -> Result<String> {
    let (results, mut text) = (desk.results(job, None).await?, String::new());
    let shelf = desk.shelf(&results.uid, None);
    for log in results.logs.iter().rev() {
        let start;
        (start, lines) = start_of_tail(&shelf, log, lines).await?;
        if start < log.bytes {
            let page = shelf.log(log, start.max(log.bytes.saturating_sub(STEP))).await?;
            text = format!(
                "{}\n{}{text}",
                heading(&results, None, log),
                String::from_utf8_lossy(&page)
            );
        }
    }
    Ok(text)
}

impl Printer<'_> {
    async fn print(
        &mut self,
        results: &Results,
        member: Option<u32>,
        logs: &[LogFile],
    ) -> Result<()> {
        let (shelf, key) = (self.desk.shelf(&results.uid, member), |log: &LogFile| {
            (member, log.placement, log.run)
        });
        if let Some(mut lines) = self.options.tail.filter(|_| self.is_first_look) {
            for log in logs.iter().rev() {
                let start;
                (start, lines) = start_of_tail(&shelf, log, lines).await?;
                self.printed.insert(key(log), start);
            }
        }
        for log in logs {
            let offset = self.printed.entry(key(log)).or_insert(0);
            while *offset < log.bytes {
                let page = shelf.log(log, *offset).await?;
                let before = self.last.replace(key(log));
                if before != self.last
                    && (before.is_some() || logs.len() > 1 || results.status.array.is_some())
                {
                    eprintln!("{}", heading(results, member, log));
                }
                std::io::stdout().write_all(&page).and_then(|()| std::io::stdout().flush())?;
                *offset += page.len() as u64;
            }
        }
        Ok(())
    }

    /// Prints what is new. The results are from before the logs were read, so a job's end comes last.
    async fn look(&mut self) -> Result<Results> {
        let (desk, Options { job, member, .. }) = (self.desk, self.options);
        let results = desk.results(job, *member).await?;
        if results.status.array.is_none() {
            self.print(&results, *member, &results.logs).await?;
            return Ok(results);
        }
        let (results, changed) = desk.members(job, self.known).await?;
        self.live.extend(changed.iter().map(|member| member.index));
        let list = async |index| (index, desk.shelf(&results.uid, Some(index)).logs().await);
        let mut listings = stream::iter(self.live.clone()).map(list).buffered(16);
        while let Some((index, logs)) = listings.next().await {
            self.print(&results, Some(index), &logs?).await?;
        }
        drop(listings);
        for ended in changed.iter().filter(|it| it.phase.is_final()) {
            self.live.remove(&ended.index);
        }
        self.known = results.status.array.as_ref().and_then(|it| Some(it.ledger.as_ref()?.digest));
        Ok(results)
    }
}

pub async fn print(desk: &Desk, options: &Options) -> Result<()> {
    let (printed, live) = Default::default();
    let mut printer =
        Printer { desk, options, printed, last: None, is_first_look: true, live, known: None };
    let mut results = printer.look().await?;
    let mut is_away = false;
    printer.is_first_look = false;
    while options.follow && !results.deleted && !results.status.phase.is_final() {
        tokio::time::sleep(POLL).await;
        match printer.look().await {
            // A job outlives its operator, and so does the following of it.
            Err(error) if error.is::<Unreachable>() => {
                (!std::mem::replace(&mut is_away, true))
                    .then(|| eprintln!("decent: {error:#}; trying again"));
            }
            later => {
                let later = later?;
                ensure!(later.uid == results.uid, "the Job was deleted, and another has its name");
                (results, is_away) = (later, false);
            }
        }
    }
    Ok(())
}

fn heading(results: &Results, member: Option<u32>, log: &LogFile) -> String {
    let attempt = results
        .status
        .attempts
        .iter()
        .find(|attempt| (attempt.placement, attempt.run) == (log.placement, log.run));
    let place =
        attempt.map(|attempt| format!(" on {}, {} nodes", attempt.subsystem, attempt.nodes));
    let member = member.map(|index| format!("member {index}, ")).unwrap_or_default();
    format!("==> {member}attempt {}.{}{} <==", log.placement, log.run, place.unwrap_or_default())
}
