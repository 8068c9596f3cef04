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
}

/// Those that are not blank, each with its number.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty())
}

/// A piece of a bad line, for a message.
pub fn quoted(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(40)])
}

pub fn read(path: &Path, nodes: Option<u32>) -> Result<Workload> {
    let read = || {
        let mut bytes = Vec::new();
        std::fs::File::open(path)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
        if bytes.starts_with(&[0x1f, 0x8b]) {
            let packed = std::mem::take(&mut bytes);
            let unpacked = flate2::read::MultiGzDecoder::new(&packed[..])
                .take(MAX_BYTES)
                .read_to_end(&mut bytes);
            unpacked.context("its gzip stream is damaged")?;
        }
        ensure!((bytes.len() as u64) < MAX_BYTES, "it holds 4 GiB or more; export fewer days");
        ensure!(!bytes.contains(&0), "it is not UTF-8 text");
        let (workload, left_out) = parse(&String::from_utf8_lossy(&bytes), nodes)?;
        eprintln!(
            "Read {} jobs for {} nodes from {}{left_out}",
            workload.jobs.len(),
            workload.nodes,
            path.display()
        );
        Ok(workload)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Also returns what was left out, as an aside to a message.
pub fn parse(text: &str, nodes: Option<u32>) -> Result<(Workload, String)> {
    let text = text.trim_start_matches('\u{feff}');
    let first = lines(text).next().context("it is empty")?.1;
    let is_swf = first.starts_with(|c: char| c == ';' || c.is_ascii_digit())
        && (first.starts_with(';') || !first.contains('|'));
    let log = if is_swf { swf::parse(text)? } else { sacct::parse(text)? };
    let nodes = nodes
        .map(u64::from)
        .or(log.nodes)
        .context("it does not give the cluster's size; add --nodes")?;
    ensure!(
        (1..=MAX_NODES.into()).contains(&nodes),
        "its cluster's size, {nodes}, is not from 1 to {MAX_NODES}"
    );

    let (mut jobs, mut faults) = (Vec::with_capacity(log.records.len()), [0; 4]);
    for Record { number, submit, run, estimate, requested, allocated } in log.records {
        let size = if requested > 0 { requested } else { allocated };
        match [run == 0, estimate == 0, size == 0, requested.max(allocated) > nodes]
            .iter()
            .position(|is| *is)
        {
            Some(fault) => faults[fault] += 1,
            None => jobs.push(Logged {
                number,
                submit,
                run: run.min(estimate),
                estimate,
                size: size as u32,
            }),
        }
    }
    let causes =
        ["with no run time", "with no time limit", "with no size", "larger than the cluster"];
    let counted = faults.iter().zip(causes).filter(|(count, _)| **count > 0);
    let left_out: Vec<_> = counted.map(|(count, cause)| format!("{count} {cause}")).collect();
    let left_out = if left_out.is_empty() {
        String::new()
    } else {
        format!(" (left out: {})", left_out.join(", "))
    };
    ensure!(!jobs.is_empty(), "it has no job that can be replayed{left_out}");
    jobs.sort_by_key(|job| job.submit);
    Ok((Workload { nodes: nodes as u32, jobs }, left_out))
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

    fn error(text: &str) -> String {
        format!("{:#}", parse(text, None).unwrap_err())
    }

    #[test]
    fn both_formats_give_the_same_jobs_however_they_were_saved() {
        for clean in [SWF, SACCT] {
            let saved = format!("\u{feff}\r\n{}", clean.replace('\n', " \r\n\r\n"));
            for text in
                [clean, &saved, &clean.to_lowercase(), &clean.to_uppercase(), clean.trim_end()]
            {
                assert_eq!(parse(text, None).unwrap().0, expected(), "{text}");
            }
        }
        assert_eq!(parse(&SACCT.replace('\n', "|\n"), None).unwrap().0, expected());
        assert_eq!(
            parse(SWF, None).unwrap().1,
            " (left out: 1 with no run time, 1 with no time limit, 1 larger than the cluster)"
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
            "line 4: it has 8 fields, and the heading has 7"
        );
        assert!(
            error(&SACCT.replace("2|2026-03-01T", "2|01/03/26 ")).starts_with("line 4: Submit is")
        );
    }

    #[test]
    fn what_a_log_lacks_is_named_with_the_remedy() {
        assert!(error(&SWF.replace("Max", "")).ends_with("add --nodes"));
        assert_eq!(parse(&SWF.replace("Max", ""), Some(8)).unwrap().0, expected());
        assert!(
            error(&SACCT.replace("Timelimit", "Other"))
                .contains("no Timelimit column; export it with `sacct")
        );
        assert!(error(SACCT.split_once('\n').unwrap().1).contains("export it with `sacct"));
        assert_eq!(
            error("; MaxProcs: 4\n1 0 0 9 1 -1 -1 1 -1 -1 1 1 1 -1 -1 -1 -1 -1"),
            "it has no job that can be replayed (left out: 1 with no time limit)"
        );
    }
}
