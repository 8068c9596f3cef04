//! Reading what Slurm's commands print. An unknown word is never an error, and never "finished".

use anyhow::{Context, Result};
use decent_model::{Limits, Span};
use decent_protocol::hosted::BatchState;
use decent_scheduler::load::NodeGroup;

// A field without the `:|` would be cut at 20 characters.
pub const JOB_FIELDS: &str = "JobID:|,State:|,Reason:|,Name:|";
pub const QUEUE_FIELDS: &str = "State:|,NumNodes:|,TimeLeft:|,Reason:|";
pub const NODE_FIELDS: &str =
    "Partition:|,Available:|,Time:|,Size:|,NodeList:|,StateLong:|,CPUsState:|,Memory:|,Gres:|";

/// What a job without a time limit is taken to have left.
const UNLIMITED: u64 = 7 * 86_400;

fn rows<const N: usize>(text: &str) -> impl Iterator<Item = [&str; N]> {
    text.lines().filter_map(|line| {
        line.trim_end()
            .strip_suffix('|')?
            .splitn(N, '|')
            .map(str::trim)
            .collect::<Vec<_>>()
            .try_into()
            .ok()
    })
}

fn leading_number(text: &str) -> Option<u64> {
    text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[derive(Debug)]
pub struct Listed<'a> {
    pub name: &'a str,
    pub id: &'a str,
    pub pending: bool,
    pub state: BatchState,
}

/// The account's other jobs may have any name at all.
pub fn jobs(text: &str) -> impl Iterator<Item = Listed<'_>> {
    rows(text).map(|[id, word, reason, name]| Listed {
        name,
        id,
        pending: word == "PENDING",
        state: state(word, reason),
    })
}

fn state(word: &str, reason: &str) -> BatchState {
    // Slurm accepts a job that is over a limit, and lets it wait for ever.
    let barred = ["PerJob", "PartitionTimeLimit", "NotAllowed", "InvalidAccount", "InvalidQOS"];
    match word {
        "PENDING" if barred.iter().any(|sign| reason.contains(sign)) => BatchState::Barred(
            format!("Slurm will never start the job, and gives the reason {reason}"),
        ),
        "TIMEOUT" => BatchState::TimedOut,
        "NODE_FAIL" | "BOOT_FAIL" => BatchState::NodeFailed,
        "COMPLETED" | "FAILED" | "CANCELLED" | "PREEMPTED" | "OUT_OF_MEMORY" | "DEADLINE" => {
            BatchState::Ended(word.into())
        }
        _ => BatchState::Live,
    }
}

/// Sites wrap sbatch, and add lines of their own.
pub fn job_id(text: &str) -> Option<String> {
    let mut ids = text.lines().filter_map(|line| {
        line.trim().trim_start_matches("Submitted batch job ").split(';').next()
    });
    ids.rfind(|id| !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_digit()))
        .map(str::to_owned)
}

/// Whether sbatch's complaint is about reaching the controller, and not about the job.
pub fn is_passing(words: &str) -> bool {
    let signs = [
        "timed out",
        "unable to contact",
        "zero bytes",
        "temporarily",
        "connection",
        "communication",
        "standby",
        "authentication",
    ];
    signs.iter().any(|sign| words.to_lowercase().contains(sign))
}

/// `[days-][hours:]minutes:seconds`
fn seconds(text: &str) -> Option<u64> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let clock = clock
        .split(':')
        .try_fold(0, |sum: u64, part| Some(sum * 60 + u64::from(part.parse::<u16>().ok()?)))?;
    Some(u64::from(days.parse::<u32>().ok()?) * 86_400 + clock)
}

/// A job's nodes, and the seconds that it may yet run.
type Demand = (u32, u64);

/// The jobs that compete for nodes, and those that have them.
pub fn queue(text: &str) -> (Vec<Demand>, Vec<Demand>) {
    let (mut queued, mut running) = (Vec::new(), Vec::new());
    for [state, nodes, left, reason] in rows(text) {
        let job = (
            leading_number(nodes).unwrap_or(1) as u32,
            seconds(left).unwrap_or(if left == "INVALID" { 0 } else { UNLIMITED }),
        );
        let parked = ["JobHeld", "Dependency", "BeginTime", "Partition"]
            .iter()
            .any(|sign| reason.starts_with(sign));
        match state {
            "PENDING" if parked => {}
            "PENDING" => queued.push(job),
            _ => running.push(job),
        }
    }
    (queued, running)
}

/// The name, nodes and limits of a partition, or of the default one.
pub fn nodes(text: &str, wanted: Option<&str>) -> Result<(String, Vec<NodeGroup>, Limits)> {
    let is_wanted = |name: &str| {
        wanted.map_or(name.ends_with('*'), |wanted| name.trim_end_matches('*') == wanted)
    };
    let rows: Vec<[&str; 9]> = rows(text).filter(|row: &[&str; 9]| is_wanted(row[0])).collect();
    let [name, _, time, size, ..] = rows.first().with_context(|| match wanted {
        Some(wanted) => format!("Slurm has no partition named {wanted:?}"),
        None => "Slurm has no default partition; name one in the Subsystem's profile".to_owned(),
    })?;
    let limits = Limits {
        max_walltime: seconds(time).map(Span::secs),
        max_nodes: size.rsplit('-').next().and_then(|most| most.parse().ok()),
    };
    let node = |[_, available, _, _, _, state, cpus, memory, gres]: &[&str; 9]| {
        // Allocated, idle, other and total.
        let cpus: Vec<u32> = cpus.split('/').filter_map(|count| count.parse().ok()).collect();
        let broken = ["down", "drain", "fail", "maint", "inval", "future", "reboot", "unknown"]
            .iter()
            .any(|sign| state.starts_with(sign));
        let up = *available == "up" && !broken && !state.ends_with('*');
        let free = up && !state.starts_with("completing") && !state.starts_with("reserved");
        Some(NodeGroup {
            count: 1,
            cpus: *cpus.get(3)?,
            memory: leading_number(memory)?,
            gpus: gpus(gres),
            free_cpus: if free { cpus[1] } else { 0 },
            up,
        })
    };
    Ok((name.trim_end_matches('*').to_owned(), rows.iter().filter_map(node).collect(), limits))
}

/// From a list such as `gpu:a100:4(S:0,1),gpu:2,tmpfs:100G`.
fn gpus(gres: &str) -> u32 {
    let count = |item: &str| {
        item.strip_prefix("gpu:")?.split('(').next()?.rsplit(':').next()?.parse::<u32>().ok()
    };
    gres.split(',').filter_map(count).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_names_and_new_states_do_no_harm() {
        let text = "7|RUNNING|None|a|b|\n8|PENDING|None|two\nlines|\n9|SOME_NEW_STATE|None|ours|\n";
        let found: Vec<_> = jobs(text).map(|job| (job.name, job.id, job.state)).collect();
        assert_eq!(found, [("a|b", "7", BatchState::Live), ("ours", "9", BatchState::Live)]);
    }

    #[test]
    fn only_a_limit_on_the_job_itself_bars_it() {
        let barred = |reason| state("PENDING", reason) != BatchState::Live;
        let reasons = [
            "QOSMaxWallDurationPerJobLimit",
            "QOSMaxJobsPerUserLimit",
            "PartitionNodeLimit",
            "Resources",
        ];
        assert_eq!(reasons.map(barred), [true, false, false, false]);
    }

    #[test]
    fn the_id_is_found_among_a_wrappers_lines() {
        let outputs = [
            "42\n",
            "Budget left: 7\n42;cluster\nThank you\n",
            "Submitted batch job 42\n",
            "queued\n",
        ];
        assert_eq!(
            outputs.map(job_id),
            [Some("42".into()), Some("42".into()), Some("42".into()), None]
        );
    }

    #[test]
    fn a_timeout_is_not_a_refusal() {
        assert!(is_passing(
            "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
        ));
        assert!(!is_passing(
            "sbatch: error: Batch job submission failed: Invalid account or account/partition combination specified"
        ));
    }

    #[test]
    fn held_jobs_are_not_load() {
        let text = "PENDING|2-4|1-02:00:00|Resources|\nPENDING|1|5:00|JobHeldUser|\nRUNNING|3|1:00:05|None|\nRUNNING|1|UNLIMITED|None|\n";
        assert_eq!(queue(text), (vec![(2, 93_600)], vec![(3, 3_605), (1, UNLIMITED)]));
    }

    #[test]
    fn nodes_are_read_from_one_partition() {
        let text = "main*|up|2-00:00:00|1-16|n1|mixed|6/2/0/8|16000|gpu:a100:4(S:0,1),gpu:2,tmpfs:9G|\n\
                    main*|up|2-00:00:00|1-16|n2|idle*|0/8/0/8|16000|(null)|\n\
                    main*|up|2-00:00:00|1-16|n3|idle~|0/8/0/8|16000|(null)|\n\
                    long|up|infinite|1-infinite|n1|draining|6/0/2/8|16000|(null)|\n";
        let (name, found, limits) = nodes(text, None).unwrap();
        assert_eq!(
            (name.as_str(), limits.max_nodes, limits.max_walltime),
            ("main", Some(16), Some(Span::secs(172_800)))
        );
        let summary: Vec<_> =
            found.iter().map(|node| (node.up, node.free_cpus, node.gpus)).collect();
        assert_eq!(summary, [(true, 2, 6), (false, 0, 0), (true, 8, 0)]);
        let (_, found, limits) = nodes(text, Some("long")).unwrap();
        assert_eq!((found[0].up, limits), (false, Limits::default()));
        assert_eq!(
            nodes(text, Some("gpu")).unwrap_err().to_string(),
            "Slurm has no partition named \"gpu\""
        );
    }
}
