//! From a log file to a workload: which of its jobs can be replayed, whatever its format.

use super::{sacct, swf};
use anyhow::{Context, Result, ensure};
use decent_scheduler::sim::workload::{Logged, Workload};
use std::{io::Read, path::Path};

pub const MAX_NODES: u32 = 100_000_000;
/// About three centuries, so that seconds since 1970 are within it.
pub const MAX_SECONDS: u64 = 10_000_000_000;
const MAX_BYTES: u64 = 4 << 30;

/// A job as a log has it. What the log does not say is 0.
#[derive(Debug, Default)]
pub struct Record {
    pub number: u64,
    pub submit: u64,
    pub run: u64,
    pub estimate: u64,
    pub requested: u64,
    pub allocated: u64,
}

pub struct Log {
    pub records: Vec<Record>,
    pub nodes: Option<u64>,
    /// Submit times are dates, in seconds since 1970, and not counted from the log's start.
    pub dated: bool,
}

/// Those that are not blank, each with its number.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty())
}

/// A piece of a bad line, for a message.
pub fn quoted(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(40)])
}

pub fn read(path: &Path) -> Result<Log> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
    if bytes.starts_with(&[0x1f, 0x8b]) {
        let packed = std::mem::take(&mut bytes);
        let unpacked =
            flate2::read::MultiGzDecoder::new(&packed[..]).take(MAX_BYTES).read_to_end(&mut bytes);
        unpacked.context("its gzip stream is damaged")?;
    }
    ensure!((bytes.len() as u64) < MAX_BYTES, "it holds 4 GiB or more; export fewer days");
    ensure!(!bytes.contains(&0), "it is not UTF-8 text; if it is UTF-16, save it again as UTF-8");
    parse(&String::from_utf8_lossy(&bytes))
}

fn parse(text: &str) -> Result<Log> {
    let text = text.trim_start_matches('\u{feff}');
    let first = lines(text).next().context("it is empty")?.1;
    let is_swf = first.starts_with(';')
        || first.starts_with(|c: char| c.is_ascii_digit()) && !first.contains('|');
    let log = if is_swf { swf::parse(text)? } else { sacct::parse(text)? };
    ensure!(!log.records.is_empty(), "it lists no job");
    Ok(log)
}

/// What is to be assumed of a log.
#[derive(Clone, Copy, Default)]
pub struct Assumed {
    pub nodes: Option<u32>,
    /// For jobs that have none, in seconds.
    pub limit: Option<u64>,
    /// For a log with dates: when day 0 begins.
    pub midnight: u64,
}

impl Log {
    pub fn first_midnight(&self) -> Option<u64> {
        let first = self.records.iter().map(|record| record.submit).min().filter(|_| self.dated);
        first.map(|first| first - first % 86_400)
    }

    /// Also returns what was left out, as an aside to a message.
    pub fn workload(&self, assumed: Assumed) -> Result<(Workload, String)> {
        let nodes = assumed.nodes.map(u64::from).or(self.nodes);
        let nodes = nodes.context("it does not give the cluster's size; add --nodes")?;
        ensure!(
            (1..=MAX_NODES.into()).contains(&nodes),
            "its cluster's size, {nodes}, is not from 1 to {MAX_NODES}"
        );
        let origin = if self.dated { assumed.midnight } else { 0 };

        let (mut jobs, mut faults) = (Vec::with_capacity(self.records.len()), [0; 4]);
        for &Record { number, submit, run, estimate, requested, allocated } in &self.records {
            let size = if requested > 0 { requested } else { allocated };
            let estimate = if estimate > 0 {
                estimate
            } else {
                assumed.limit.map_or(0, |limit| limit.max(run))
            };
            match [run == 0, estimate == 0, size == 0, requested.max(allocated) > nodes]
                .iter()
                .position(|is| *is)
            {
                Some(fault) => faults[fault] += 1,
                None => jobs.push(Logged {
                    number,
                    submit: submit - origin,
                    run: run.min(estimate),
                    estimate,
                    size: size as u32,
                }),
            }
        }
        let causes = [
            "that did not run or end",
            "with no time limit, for want of --default-limit",
            "with no size",
            "larger than the cluster",
        ];
        let counted = faults.iter().zip(causes).filter(|(count, _)| **count > 0);
        let left_out: Vec<_> = counted.map(|(count, cause)| format!("{count} {cause}")).collect();
        let left_out = if left_out.is_empty() {
            String::new()
        } else {
            format!(" (left out: {})", left_out.join("; "))
        };
        ensure!(!jobs.is_empty(), "it has no job that can be replayed{left_out}");
        jobs.sort_by_key(|job| job.submit);
        Ok((Workload { nodes: nodes as u32, jobs }, left_out))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SWF: &str = "; Computer: test\n; MaxNodes: 2 (of 8)\n; MaxProcs: 8\n\
        2  60 0 900  4 -1 -1 -1  600 -1 1 1 1 -1 -1 -1 -1 -1\n\
        1   0 5 100  2 9.5 -1 3  300 -1 1 1 1 -1 -1 -1 -1 -1\n\
        3  70 0  -1  1 -1 -1  1   60 -1 5 1 1 -1 -1 -1 -1 -1\n\
        4  80 0  10  1 -1 -1  1   -1 -1 1 1 1 -1 -1 -1 -1 -1\n\
        5  90 0  10 16 -1 -1  8   60 -1 1 1 1 -1 -1 -1 -1 -1\n";
    const SACCT: &str = "JobID|Submit|Start|End|Timelimit|NCPUS|State\n\
        1|2026-03-01T00:00:00|2026-03-01T00:00:05|2026-03-01T00:01:45|00:05:00|3|COMPLETED\n\
        1.batch|2026-03-01T00:00:05|2026-03-01T00:00:05|2026-03-01T00:01:45||3|COMPLETED\n\
        2|2026-03-01T00:01:00|2026-03-01T00:01:00|2026-03-01T00:16:00|00:10:00|4|TIMEOUT\n\
        3_[1-9]|2026-03-01T00:01:10|None|Unknown|1-00:00:00|1|PENDING\n\
        4|2026-03-01T00:01:20|2026-03-01T00:01:20|2026-03-01T00:01:30|UNLIMITED|1|COMPLETED\n";

    fn expected() -> Workload {
        let job =
            |number, submit, run, estimate, size| Logged { number, submit, run, estimate, size };
        Workload { nodes: 8, jobs: vec![job(1, 0, 100, 300, 3), job(2, 60, 600, 600, 4)] }
    }

    fn load(text: &str, nodes: Option<u32>) -> Result<(Workload, String)> {
        let log = parse(text)?;
        log.workload(Assumed { nodes, limit: None, midnight: log.first_midnight().unwrap_or(0) })
    }

    fn error(text: &str) -> String {
        format!("{:#}", load(text, None).unwrap_err())
    }

    #[test]
    fn both_formats_give_the_same_jobs_however_they_were_saved() {
        for clean in [SWF, SACCT] {
            let saved = format!("\u{feff}\r\n{}", clean.replace('\n', " \r\n\r\n"));
            for text in
                [clean, &saved, &clean.to_lowercase(), &clean.to_uppercase(), clean.trim_end()]
            {
                assert_eq!(load(text, None).unwrap().0, expected(), "{text}");
            }
        }
        assert_eq!(load(&SACCT.replace('\n', "|\n"), None).unwrap().0, expected());
        assert_eq!(
            load(SWF, None).unwrap().1,
            " (left out: 1 that did not run or end; 1 with no time limit, for want of --default-limit; 1 larger than the cluster)"
        );
    }

    #[test]
    fn a_bad_line_is_named_by_its_number() {
        assert_eq!(error(&SWF.replace("900", "9OO")), "line 4: field 4 is \"9OO\", not a number");
        assert_eq!(error(&SWF.replace("900", "NaN")), "line 4: field 4 is \"NaN\", not a number");
        assert_eq!(error(&SWF.replace("900", "1e30")), "line 4: field 4 is above 10000000000");
        assert_eq!(error(&SWF[..SWF.len() - 9]), "line 8: it has 15 fields, and SWF has 18");
        assert_eq!(error(&SWF.replace("2  60", "2  -1")), "line 4: the job has no submit time");
        assert_eq!(
            error(&SACCT.replace("00:10:00|", "ten|")),
            "line 4: Timelimit is \"ten\", not a duration"
        );
        assert_eq!(
            error(&SACCT.replace("TIMEOUT", "a|b")),
            "line 4: it has 8 fields, and the heading has 7; leave out columns that can hold a |, such as JobName"
        );
        assert!(
            error(&SACCT.replace("2|2026-03-01T", "2|01/03/26 ")).starts_with("line 4: Submit is")
        );
    }

    #[test]
    fn what_a_log_lacks_is_named_with_the_remedy() {
        assert!(error(&SWF.replace("Max", "")).ends_with("add --nodes"));
        assert_eq!(load(&SWF.replace("Max", ""), Some(8)).unwrap().0, expected());
        assert!(
            error(&SACCT.replace("Timelimit", "Other"))
                .contains("no Timelimit column; export it with `sacct")
        );
        assert!(error(SACCT.split_once('\n').unwrap().1).contains("export it with `sacct"));
        assert_eq!(
            error("; MaxProcs: 4\n1 0 0 9 1 -1 -1 1 -1 -1 1 1 1 -1 -1 -1 -1 -1"),
            "it has no job that can be replayed (left out: 1 with no time limit, for want of --default-limit)"
        );
    }

    #[test]
    fn sacct_rows_keep_their_identity_and_unfinished_ones_still_show_the_clusters_size() {
        let row = |id, end, cpus| {
            format!("{id}|2026-03-01T00:00:00|2026-03-01T00:00:00|{end}|10:00|{cpus}|X\n")
        };
        let (heading, end) = (SACCT.lines().next().unwrap(), "2026-03-01T00:01:00");
        let rows = [row("500_1", end, 1), row("501", end, 1), row("502", "Unknown", 30)].concat();
        let workload = load(&format!("{heading}\n{rows}"), None).unwrap().0;
        assert_eq!(
            (workload.nodes, workload.jobs[0].number, workload.jobs[1].number),
            (32, 5_000_000_001, 501)
        );
        assert_eq!(
            error(&format!("{heading}\n{}", row("7.0", end, 1))),
            "line 2: \"7.0\" is a step, and does not follow its job"
        );
        assert_eq!(error(heading), "it lists no job");
    }

    #[test]
    fn a_default_limit_keeps_jobs_that_have_none_and_cuts_none_short() {
        let estimate = |limit| {
            let assumed = Assumed { limit: Some(limit), ..Assumed::default() };
            parse(SWF).unwrap().workload(assumed).unwrap().0.jobs[2].estimate
        };
        assert_eq!([5, 500].map(estimate), [10, 500]);
    }
}
