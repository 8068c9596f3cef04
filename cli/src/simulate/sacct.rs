//! A site's own history, as `sacct --parsable2` prints it. Columns are found by their headings.

use super::log::{Log, MAX_SECONDS, Record, lines, quoted};
use anyhow::{Context, Result, ensure};
use decent_syntax::units::slurm_time;

const EXPORT: &str =
    "export it with `sacct -aXP -S 2026-01-01 -o JobIDRaw,Submit,Start,End,Timelimit,NCPUS`";
/// What sacct prints in place of a value.
const NO_VALUE: [&str; 6] = ["", "none", "unknown", "unlimited", "partition_limit", "invalid"];

type Reader = (fn(&str) -> Option<u64>, &'static str);
/// The headings that can give one figure, the best first.
type Sources = &'static [(&'static str, Reader)];

const COUNT: Reader = (count, "a number");
const TIME: Reader = (time, "a time such as 2026-03-01T14:30:00");
const SPAN: Reader = (|text| slurm_time(text).filter(|_| text.contains(':')), "a duration");

const ID: Sources = &[("JobID", (id, "a job's id")), ("JobIDRaw", (id, "a job's id"))];
const SUBMIT: Sources = &[("Submit", TIME)];
const START: Sources = &[("Start", TIME)];
const END: Sources = &[("End", TIME)];
const ELAPSED: Sources = &[("Elapsed", SPAN), ("ElapsedRaw", COUNT)];
const LIMIT: Sources =
    &[("Timelimit", SPAN), ("TimelimitRaw", (|text| count(text)?.checked_mul(60), "a number"))];
const SIZE: Sources = &[
    ("NCPUS", COUNT),
    ("AllocCPUS", COUNT),
    ("ReqCPUS", COUNT),
    ("NNodes", COUNT),
    ("AllocNodes", COUNT),
];

/// sacct shortens 1536 to 1.50K, unless it is given `--noconvert`.
fn count(text: &str) -> Option<u64> {
    let Some(short) = text.strip_suffix(['K', 'k']) else { return text.parse().ok() };
    Some((short.parse::<f64>().ok()? * 1024.0).round() as u64)
}

/// A member of an array or a heterogeneous job gets seven more digits than its parent.
fn id(text: &str) -> Option<u64> {
    let Some((parent, member)) = text.split_once(['_', '+']) else { return text.parse().ok() };
    Some(
        u64::from(parent.parse::<u32>().ok()?) * 10_000_000
            + member.parse::<u32>().map_or(0, u64::from),
    )
}

fn time(text: &str) -> Option<u64> {
    let since_1970 =
        |at: jiff::civil::DateTime| at.duration_since(jiff::civil::date(1970, 1, 1).into());
    let is_seconds = text.bytes().all(|byte| byte.is_ascii_digit());
    if is_seconds {
        text.parse().ok()
    } else {
        since_1970(text.parse().ok()?).as_secs().try_into().ok()
    }
}

#[derive(Clone, Copy)]
struct Column {
    at: usize,
    name: &'static str,
    reader: Reader,
}

impl Column {
    fn read(self, row: &[&str]) -> Result<Option<u64>> {
        let (text, (read, kind)) = (row[self.at], self.reader);
        if NO_VALUE.iter().any(|word| word.eq_ignore_ascii_case(text)) {
            return Ok(None);
        }
        let value =
            read(text).filter(|&value| value <= MAX_SECONDS || self.name.starts_with("JobID"));
        value.map(Some).with_context(|| format!("{} is {}, not {kind}", self.name, quoted(text)))
    }
}

fn split(line: &str) -> Vec<&str> {
    line.split('|').map(str::trim).collect()
}

pub fn parse(text: &str) -> Result<Log> {
    let mut lines = lines(text);
    let (first, heading) =
        lines.next().map(|(number, line)| (number, split(line))).unwrap_or_default();
    ensure!(
        heading.len() > 1,
        "line {first}: this is neither SWF nor a heading with | between its columns; if it is from Slurm, {EXPORT}"
    );
    let find = |sources: Sources| {
        sources.iter().find_map(|&(name, reader)| {
            Some(Column {
                at: heading.iter().position(|it| it.eq_ignore_ascii_case(name))?,
                name,
                reader,
            })
        })
    };
    let need = |sources: Sources| {
        find(sources)
            .with_context(|| format!("line {first}: it has no {} column; {EXPORT}", sources[0].0))
    };
    let (id, submit, limit, size) =
        (find(&ID[1..]).map_or_else(|| need(ID), Ok)?, need(SUBMIT)?, need(LIMIT)?, need(SIZE)?);
    // A job that was suspended, or ran while the clocks changed, has its true time only in Elapsed.
    let (start, end, elapsed) = (find(START), find(END), find(ELAPSED));
    if elapsed.is_none() {
        need(START).and(need(END))?;
    }

    let (mut records, mut steps, mut last_job) = (Vec::new(), Vec::new(), "");
    for (number, line) in lines {
        let row = split(line);
        let mut take = || {
            ensure!(
                row.len() == heading.len(),
                "it has {} fields, and the heading has {}; leave out columns that can hold a |, such as JobName",
                row.len(),
                heading.len()
            );
            if let Some((job, _)) = row[id.at].split_once('.') {
                ensure!(
                    job == last_job,
                    "{} is a step, and does not follow its job",
                    quoted(row[id.at])
                );
                return Ok(());
            }
            // Exports may have been joined together.
            if row == heading {
                return Ok(());
            }
            last_job = row[id.at];
            let read = |column: Option<Column>| column.map_or(Ok(None), |column| column.read(&row));
            let (started, ended) = (read(start)?, read(end)?);
            let between = started.zip(ended).map(|(started, ended)| ended.saturating_sub(started));
            let unfinished = end.is_some() && ended.is_none();
            let record = Record {
                number: id.read(&row)?.context("the job has no id")?,
                submit: submit.read(&row)?.context("the job has no submit time")?,
                run: read(elapsed)?.or(between).filter(|_| !unfinished).unwrap_or(0),
                estimate: limit.read(&row)?.unwrap_or(0),
                requested: size.read(&row)?.unwrap_or(0),
                allocated: 0,
            };
            let size = record.requested as i64;
            let ends = |at| if unfinished { u64::MAX } else { at + record.run };
            steps.extend(started.into_iter().flat_map(|at| [(at, size), (ends(at), -size)]));
            records.push(record);
            Ok(())
        };
        take().with_context(|| format!("line {number}"))?;
    }

    Ok(Log { records, nodes: peak(steps), dated: true })
}

/// The most that was ever in use at once, which stands for the cluster's size.
fn peak(mut steps: Vec<(u64, i64)>) -> Option<u64> {
    steps.sort_unstable();
    let used = steps.iter().scan(0, |used, (_, change)| {
        *used += change;
        Some(*used)
    });
    used.max().map(|most| most.max(1).unsigned_abs())
}
