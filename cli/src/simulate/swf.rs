//! The Standard Workload Format of the Parallel Workloads Archive.

use super::log::{Log, MAX_SECONDS, Record, lines, quoted};
use anyhow::{Context, Result, ensure};

const FIELDS: usize = 18;

pub fn parse(text: &str) -> Result<Log> {
    let (mut records, mut processors, mut nodes) = (Vec::new(), None, None);
    for (number, line) in lines(text) {
        let Some(comment) = line.strip_prefix(';') else {
            records.push(record(line).with_context(|| format!("line {number}"))?);
            continue;
        };
        let Some((name, value)) = comment.split_once(':') else { continue };
        let count = value.split_whitespace().next().and_then(|count| count.parse().ok());
        match name.trim().to_lowercase().as_str() {
            "maxprocs" => processors = processors.or(count),
            "maxnodes" => nodes = nodes.or(count),
            _ => {}
        }
    }
    Ok(Log { records, nodes: processors.or(nodes), dated: false })
}

fn record(line: &str) -> Result<Record> {
    let (mut fields, mut count) = ([0.0; FIELDS], 0);
    for (field, word) in fields.iter_mut().zip(line.split_ascii_whitespace()) {
        count += 1;
        let value = word.parse().ok().filter(|value: &f64| value.is_finite());
        *field =
            value.with_context(|| format!("field {count} is {}, not a number", quoted(word)))?;
    }
    ensure!(count == FIELDS, "it has {count} fields, and SWF has {FIELDS}");
    // The format counts fields from 1, and writes -1 for what is not known.
    let field = |at: usize| {
        ensure!(fields[at - 1] <= MAX_SECONDS as f64, "field {at} is above {MAX_SECONDS}");
        Ok(fields[at - 1].ceil() as u64)
    };
    ensure!(fields[1] >= 0.0, "the job has no submit time");
    Ok(Record {
        number: field(1)?,
        submit: field(2)?,
        run: field(4)?,
        allocated: field(5)?,
        requested: field(8)?,
        estimate: field(9)?,
    })
}
