//! Reading what Slurm's commands print. An unknown word is never an error, and never "finished".

use super::{Listed, Partition, hostlist};
use anyhow::{Context, Result};
use decent_model::{Limits, Span, clock_seconds};
use decent_protocol::hosted::BatchState;
use decent_scheduler::nodes::{NodeGroup, Room};
use std::collections::HashMap;

// A field without the `:|` would be cut at 20 characters.
pub const JOB_FIELDS: &str = "JobID:|,State:|,Reason:|,PreemptTime:|,Name:|";
pub const QUEUE_FIELDS: &str =
    "JobID:|,State:|,NumNodes:|,NumCPUs:|,TimeLeft:|,tres-per-node:|,NodeList:|,Reason:|";
pub const SIZE_FIELDS: &str = "JobID:|,State:|,NumNodes:|,NumTasks:|,TimeLimit:|";
pub const NODE_FIELDS: &str = "Partition:|,Available:|,Time:|,Size:|,NodeList:|,StateLong:|,CPUsState:|,Memory:|,AllocMem:|,Gres:|,GresUsed:|";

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
pub struct Own<'a> {
    pub name: &'a str,
    pub id: &'a str,
    pub pending: bool,
    pub state: BatchState,
}

/// The account's other jobs may have any name at all.
pub fn jobs(text: &str) -> impl Iterator<Item = Own<'_>> {
    rows(text).map(|[id, word, reason, preempted, name]| Own {
        name,
        id,
        pending: word == "PENDING",
        state: match state(word, reason) {
            BatchState::Live if word == "RUNNING" && leading_number(preempted).is_some() => {
                BatchState::Preempted
            }
            state => state,
        },
    })
}

fn state(word: &str, reason: &str) -> BatchState {
    // Slurm accepts a job that is over a limit, and lets it wait for ever.
    let barred = ["PerJob", "PartitionTimeLimit", "NotAllowed", "InvalidAccount", "InvalidQOS"];
    match word {
        "PENDING" if barred.iter().any(|sign| reason.contains(sign)) => BatchState::Barred {
            why: format!("Slurm will never start the job, and gives the reason {reason}"),
            by_size: is_about_size(reason),
        },
        "TIMEOUT" => BatchState::TimedOut,
        "NODE_FAIL" | "BOOT_FAIL" => BatchState::NodeFailed,
        "COMPLETED" | "FAILED" | "CANCELLED" | "PREEMPTED" | "OUT_OF_MEMORY" | "DEADLINE" => {
            BatchState::Ended(word.into())
        }
        _ => BatchState::Live,
    }
}

/// Whether a job that waits for this reason might start on fewer nodes.
fn is_about_size(reason: &str) -> bool {
    let about =
        ["Node", "Cpu", "CPU", "Mem", "GRES", "Billing"].iter().any(|sign| reason.contains(sign));
    about
        && ["QOS", "Assoc", "Max", "Partition", "ReqNodeNotAvail"]
            .iter()
            .any(|sign| reason.starts_with(sign))
        && !reason.contains("Min")
        && !reason.contains("maintenance")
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

/// A job's id, whether it is pending, and its nodes, tasks and minutes.
pub fn sized(text: &str) -> Option<(String, bool, [u64; 3])> {
    let [id, state, nodes, tasks, limit] = rows(text).next()?;
    let figures =
        [leading_number(nodes), leading_number(tasks), clock_seconds(limit).map(|it| it / 60)];
    Some((id.to_owned(), state == "PENDING", figures.map(Option::unwrap_or_default)))
}

/// The nodes of one partition.
#[derive(Debug)]
pub struct Machines<'a> {
    pub partition: &'a str,
    nodes: Vec<NodeGroup>,
    indexes: HashMap<&'a str, usize>,
    limits: Limits,
    /// Backfilling is keeping idle nodes for some job.
    any_planned: bool,
}

/// Of the partition with this name, or else of the default one.
pub fn nodes<'a>(text: &'a str, wanted: Option<&str>) -> Result<Machines<'a>> {
    let is_wanted = |name: &str| {
        wanted.map_or(name.ends_with('*'), |wanted| name.trim_end_matches('*') == wanted)
    };
    let rows: Vec<[&str; 11]> = rows(text).filter(|row: &[&str; 11]| is_wanted(row[0])).collect();
    let &[name, _, time, size, ..] = rows.first().with_context(|| match wanted {
        Some(wanted) => format!("Slurm has no partition named {wanted:?}"),
        None => "Slurm has no default partition; name one in the Subsystem's profile".to_owned(),
    })?;
    let limits = Limits {
        max_walltime: clock_seconds(time).map(Span::secs),
        max_nodes: size.rsplit('-').next().and_then(|most| most.parse().ok()),
    };
    let node = |&[_, available, _, _, host, state, cpus, memory, memory_used, gres, gres_used]: &[&'a str; 11]| {
        // Allocated, idle, other and total.
        let cpus: Vec<u32> = cpus.split('/').filter_map(|count| count.parse().ok()).collect();
        let broken = ["down", "drain", "fail", "maint", "inval", "future", "reboot", "unknown"]
            .iter()
            .any(|sign| state.starts_with(sign));
        let up = available == "up" && !broken && !state.ends_with('*');
        let whole = Room { cpus: *cpus.get(3)?, memory: leading_number(memory)?, gpus: gpus(gres) };
        let used = Room {
            cpus: if state.starts_with("reserved") { whole.cpus } else { cpus[0] },
            memory: leading_number(memory_used).unwrap_or(0),
            gpus: gpus(gres_used),
        };
        Some((host, NodeGroup { up, free: whole.less(used), ..NodeGroup::idle(1, whole) }))
    };
    let (hosts, nodes): (Vec<_>, Vec<_>) = rows.iter().filter_map(node).unzip();
    Ok(Machines {
        partition: name.trim_end_matches('*'),
        nodes,
        indexes: hosts.into_iter().zip(0..).collect(),
        limits,
        any_planned: rows.iter().any(|row| row[5].starts_with("planned")),
    })
}

impl Machines<'_> {
    /// Adds the jobs that hold the nodes or compete for them.
    pub fn with_queue(self, text: &str) -> Partition {
        let (mut jobs, mut first_reason) = (Vec::new(), None);
        for [id, state, nodes, cpus, left, gres, hosts, reason] in rows(text) {
            let pending = state == "PENDING";
            let parked = [
                "JobHeld",
                "Dependency",
                "BeginTime",
                "Partition",
                "QOS",
                "Assoc",
                "Max",
                "ReqNodeNotAvail",
            ];
            let parked = pending && parked.iter().any(|sign| reason.starts_with(sign));
            first_reason = first_reason.or((pending && !parked).then_some(reason));
            let [nodes, cpus] =
                [nodes, cpus].map(|count| leading_number(count).unwrap_or(1).max(1) as u32);
            let on = hostlist::expand(hosts)
                .into_iter()
                .filter_map(|host| self.indexes.get(&*host).copied());
            jobs.push(Listed {
                id: id.to_owned(),
                pending,
                parked,
                too_large: parked && is_about_size(reason),
                ending: state == "COMPLETING",
                nodes,
                each: Room { cpus: cpus.div_ceil(nodes), memory: 1, gpus: gpus(gres) },
                left: clock_seconds(left).unwrap_or(if left == "INVALID" { 0 } else { UNLIMITED }),
                on: on.collect(),
            });
        }
        // Something stands before the first job that we can see, or nodes are kept though we see none.
        let hidden_queue = first_reason.map_or(self.any_planned, |reason| reason == "Priority");
        Partition { nodes: self.nodes, jobs, limits: self.limits, hidden_queue, backfills: true }
    }
}

/// From a list such as `gpu:a100:4(S:0,1),gpu:2,tmpfs:100G`, or a job's `gres/gpu:2`.
fn gpus(gres: &str) -> u32 {
    let count = |item: &str| {
        item.trim_start_matches("gres")
            .trim_start_matches([':', '/'])
            .strip_prefix("gpu:")?
            .split('(')
            .next()?
            .rsplit(':')
            .next()?
            .parse::<u32>()
            .ok()
    };
    gres.split(',').filter_map(count).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_names_and_new_states_do_no_harm() {
        let text = "7|RUNNING|None|N/A|a|b|\n8|PENDING|None|N/A|two\nlines|\n9|SOME_NEW_STATE|None|N/A|ours|\n";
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

    const NODES: &str = "main*|up|2-00:00:00|1-16|n1|mixed|6/2/0/8|16000|4000|gpu:a100:4(S:0,1),gpu:2,tmpfs:9G|gpu:a100:1(IDX:0),gpu:0|\n\
                         main*|up|2-00:00:00|1-16|n2|idle*|0/8/0/8|16000|0|(null)|gpu:0|\n\
                         main*|up|2-00:00:00|1-16|n3|idle~|0/8/0/8|16000|0|(null)|(null)|\n\
                         long|up|infinite|1-infinite|n1|draining|6/0/2/8|16000|0|(null)|(null)|\n";

    #[test]
    fn jobs_are_read_with_their_nodes() {
        let text = "7|PENDING|2-4|6|1-02:00:00|gres/gpu:2||Resources|\n8|PENDING|1|1|5:00|N/A||JobHeldUser|\n\
                    5|RUNNING|2|2|UNLIMITED|gres:gpu:a100:1|n[1,3]|None|\n";
        let partition = nodes(NODES, None).unwrap().with_queue(text);
        let each = |cpus, gpus| Room { cpus, memory: 1, gpus };
        let first = Listed {
            id: "7".into(),
            pending: true,
            nodes: 2,
            each: each(3, 2),
            left: 93_600,
            ..Listed::default()
        };
        let second = Listed {
            id: "5".into(),
            nodes: 2,
            each: each(1, 1),
            left: UNLIMITED,
            on: vec![0, 2],
            ..Listed::default()
        };
        assert_eq!(
            (&partition.jobs[0], &partition.jobs[2], partition.hidden_queue),
            (&first, &second, false)
        );
        assert!(partition.jobs[1].parked && !partition.jobs[1].too_large);
    }

    #[test]
    fn only_some_limits_call_for_fewer_nodes() {
        let large = [
            "QOSMaxNodePerUserLimit",
            "AssocGrpCpuLimit",
            "PartitionNodeLimit",
            "ReqNodeNotAvail, UnavailableNodes:n1",
        ];
        let other = [
            "QOSMaxJobsPerUserLimit",
            "QOSMinCpuNotSatisfied",
            "AssocGrpCPUMinutesLimit",
            "PartitionTimeLimit",
            "Resources",
        ];
        assert!(large.into_iter().all(is_about_size) && !other.into_iter().any(is_about_size));
    }

    #[test]
    fn a_hidden_queue_shows_in_reasons_and_planned_nodes() {
        let hidden = |nodes_text: &str, queue| {
            nodes(nodes_text, None).unwrap().with_queue(queue).hidden_queue
        };
        let planned = NODES.replace("idle~", "planned");
        assert!(hidden(NODES, "7|PENDING|1|1|5:00|N/A||Priority|") && hidden(&planned, ""));
        assert!(!hidden(
            &planned,
            "7|PENDING|4|4|5:00|N/A||Resources|\n8|PENDING|1|1|5:00|N/A||Priority|"
        ));
    }

    #[test]
    fn nodes_are_read_from_one_partition() {
        let found = nodes(NODES, None).unwrap();
        assert_eq!(
            (found.partition, found.limits.max_nodes, found.limits.max_walltime),
            ("main", Some(16), Some(Span::secs(172_800)))
        );
        let summary: Vec<_> = found.nodes.iter().map(|node| (node.up, node.whole.gpus)).collect();
        assert_eq!(summary, [(true, 6), (false, 0), (true, 0)]);
        assert_eq!(found.nodes[0].free, Room { cpus: 2, memory: 12_000, gpus: 5 });
        let found = nodes(NODES, Some("long")).unwrap();
        assert_eq!((found.nodes[0].up, found.limits), (false, Limits::default()));
        assert_eq!(
            nodes(NODES, Some("gpu")).unwrap_err().to_string(),
            "Slurm has no partition named \"gpu\""
        );
    }
}
