//! Reading what Slurm's commands print. An unknown word is never an error, and never "finished".

use super::{
    Listed, Partition, UNLIMITED,
    pools::{self, Machine, Pool},
};
use anyhow::{Context, Result, ensure};
use decent_model::{Limits, Profile, Span};
use decent_protocol::hosted::BatchState;
use decent_scheduler::nodes::{NodeGroup, Room};
use decent_syntax::{hostlist, units::slurm_time};
use std::collections::HashMap;

// A field without the `:|` would be cut at 20 characters.
pub const SIZE_FIELDS: &str = "JobID:|,State:|,NumNodes:|,NumTasks:|,TimeLimit:|";
pub const NODE_FIELDS: &str = "Partition:|,Available:|,Time:|,Size:|,NodeList:|,StateLong:|,CPUsState:|,Memory:|,AllocMem:|,Gres:|,GresUsed:|,Features:|";
/// The mark that ends a job comes after these.
pub const QUEUE_FIELDS: &str = "JobID:|,UserID:|,Partition:|,State:|,NumNodes:|,NumCPUs:|,TimeLeft:|,tres-per-node:|,NodeList:|,PreemptTime:|,Reason:|,Name:";

pub type Row<'a> = [&'a str; 12];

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

/// Everyone's jobs.
pub fn queue<'a>(text: &'a str, mark: &str) -> Result<Vec<Row<'a>>> {
    // A wrapper that forces a format of its own must not make the queue look empty.
    let has_jobs =
        text.lines().any(|line| line.trim_start().starts_with(|c: char| c.is_ascii_digit()));
    ensure!(text.contains(mark) || !has_jobs, "squeue does not heed SQUEUE_FORMAT2");
    let row = |record: &'a str| {
        let mut row: Row =
            record.splitn(12, '|').map(str::trim).collect::<Vec<_>>().try_into().ok()?;
        row[0] = row[0].lines().last()?;
        Some(row)
    };
    Ok(text.split(mark).filter_map(row).collect())
}

/// One account's jobs by name, with their ids.
pub fn own(queue: &[Row], account: u32) -> HashMap<String, (String, BatchState)> {
    let describe = |&[id, _, _, word, .., preempted, reason, name]: &Row| {
        let state = match state(word, reason) {
            BatchState::Live if word == "RUNNING" && leading_number(preempted).is_some() => {
                BatchState::Preempted
            }
            state => state,
        };
        (name.to_owned(), (id.to_owned(), state))
    };
    queue.iter().filter(|row| row[1].parse() == Ok(account)).map(describe).collect()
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

pub fn job_id(line: &str) -> Option<&str> {
    let id = line.trim_start_matches("Submitted batch job ").split(';').next()?;
    (!id.is_empty() && id.bytes().all(|byte| byte.is_ascii_digit())).then_some(id)
}

/// A job's id, whether it is pending, and its nodes, tasks and minutes.
pub fn sized(text: &str) -> Option<(String, bool, [u64; 3])> {
    let [id, state, nodes, tasks, limit] = rows(text).next()?;
    let figures =
        [leading_number(nodes), leading_number(tasks), slurm_time(limit).map(|it| it / 60)];
    Some((id.to_owned(), state == "PENDING", figures.map(Option::unwrap_or_default)))
}

/// The nodes of the profile's partitions.
#[derive(Debug)]
pub struct Machines {
    all: Partition,
    indexes: HashMap<String, usize>,
    /// Backfilling is keeping idle nodes for some job.
    any_planned: bool,
}

fn machine(
    &[_, available, _, _, host, state, cpus, memory, memory_used, gres, gres_used, features]: &[&str; 12],
) -> Option<Machine> {
    // Allocated, idle, other and total.
    let cpus: Vec<u32> = cpus.split('/').filter_map(|count| count.parse().ok()).collect();
    let broken = ["down", "drain", "fail", "maint", "inval", "future", "reboot", "unknown"];
    let up = available == "up"
        && !broken.iter().any(|sign| state.starts_with(sign))
        && !state.ends_with('*');
    let whole = Room { cpus: *cpus.get(3)?, memory: leading_number(memory)?, gpus: gpus(gres) };
    let used = Room {
        cpus: if state.starts_with("reserved") { whole.cpus } else { cpus[0] },
        memory: leading_number(memory_used).unwrap_or(0),
        gpus: gpus(gres_used),
    };
    let types = gres
        .split(',')
        .filter_map(|item| item.split('(').next()?.strip_prefix("gpu:")?.split_once(':'));
    let features = features.split(',').filter(|name| !["", "(null)"].contains(name));
    let marks = types
        .map(|it| format!("gres={}", it.0))
        .chain(features.map(|name| format!("feature={name}")));
    let node = NodeGroup { up, free: whole.less(used), ..NodeGroup::idle(1, whole) };
    Some(Machine { host: host.into(), node, marks: marks.collect() })
}

pub fn nodes(text: &str, profile: &Profile) -> Result<Machines> {
    let (rows, mut names): (Vec<[&str; 12]>, _) = (rows(text).collect(), profile.partitions());
    if names.is_empty() {
        let default = rows.iter().find_map(|row| row[0].strip_suffix('*'));
        names.push(
            default
                .context("Slurm has no default partition; name one in the Subsystem's profile")?,
        );
    }
    let of = |name| rows.iter().filter(move |row| row[0].trim_end_matches('*') == name);
    let pool = |name| {
        let &[_, _, time, size, ..] =
            of(name).next().with_context(|| format!("Slurm has no partition named {name:?}"))?;
        let max_nodes = size.rsplit('-').next().and_then(|most| most.parse().ok());
        let limits = Limits { max_walltime: slurm_time(time).map(Span::secs), max_nodes };
        Ok(Pool {
            name: String::from(name),
            limits,
            machines: of(name).filter_map(machine).collect(),
        })
    };
    let (all, indexes) =
        pools::merge(names.iter().copied().map(pool).collect::<Result<_>>()?, profile);
    let any_planned = names.into_iter().flat_map(of).any(|row| row[5].starts_with("planned"));
    Ok(Machines { all, indexes, any_planned })
}

impl Machines {
    /// Adds the jobs that hold the nodes or compete for them.
    pub fn with_queue(self, queue: &[Row]) -> Partition {
        let (mut jobs, mut first_reason) = (Vec::new(), None);
        let is_ours = |name: &str| self.all.pools.iter().any(|pool| pool.name == name);
        let competes = |row: &&Row| {
            ["PENDING", "RUNNING", "CONFIGURING", "COMPLETING"].contains(&row[3])
                && row[2].split(',').any(is_ours)
        };
        for &[id, _, _, state, nodes, cpus, left, gres, hosts, _, reason, _] in
            queue.iter().filter(competes)
        {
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
                left: slurm_time(left).unwrap_or(if left == "INVALID" { 0 } else { UNLIMITED }),
                on: on.collect(),
            });
        }
        // Something stands before the first job that we can see, or nodes are kept though we see none.
        let hidden_queue = first_reason.map_or(self.any_planned, |reason| reason == "Priority");
        Partition { jobs, hidden_queue, backfills: true, ..self.all }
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

    /// Of jobs given from their state on, as far as their reason.
    fn listed(jobs: &[&str]) -> String {
        jobs.iter().zip(1..).map(|(job, id)| format!("{id}|500|main|{job}|name|END\n")).collect()
    }

    fn read(nodes_text: &str, jobs: &[&str]) -> Partition {
        nodes(nodes_text, &Profile::default())
            .unwrap()
            .with_queue(&queue(&listed(jobs), "|END").unwrap())
    }

    #[test]
    fn odd_names_forged_lines_and_new_states_do_no_harm() {
        let job = |id, user, state, name| {
            format!("{id}|{user}|main|{state}|1|1|5:00|N/A||N/A|None|{name}|END\n")
        };
        let forged = "x|\n9|500|main|CANCELLED|1|1|5:00|N/A||N/A|None|ours";
        let text = [
            "Welcome\n".into(),
            job(7, 500, "RUNNING", "a|b"),
            job(9, 500, "SOME_NEW_STATE", "ours"),
            job(8, 501, "FAILED", forged),
        ];
        let live = |name: &str, id: &str| (name.into(), (id.into(), BatchState::Live));
        assert_eq!(
            own(&queue(&text.concat(), "|END").unwrap(), 500),
            [live("a|b", "7"), live("ours", "9")].into()
        );
        assert!(queue("   7 main ours R\n", "|END").is_err());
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
    fn the_id_is_told_from_a_wrappers_lines() {
        let lines = ["42", "42;cluster", "Submitted batch job 42", "Budget left: 7", ""];
        assert_eq!(lines.map(job_id), [Some("42"), Some("42"), Some("42"), None, None]);
    }

    const NODES: &str = "main*|up|2-00:00:00|1-16|n1|mixed|6/2/0/8|16000|4000|gpu:A100:4(S:0,1),gpu:2,tmpfs:9G|gpu:A100:1(IDX:0),gpu:0|ib,a100|\n\
                         main*|up|2-00:00:00|1-16|n2|idle*|0/8/0/8|16000|0|(null)|gpu:0|ib|\n\
                         main*|up|2-00:00:00|1-16|n3|idle~|0/8/0/8|16000|0|(null)|(null)|(null)|\n\
                         long|up|infinite|1-infinite|n2|draining|6/0/2/8|16000|0|(null)|(null)|(null)|\n";

    #[test]
    fn jobs_are_read_with_their_nodes() {
        let jobs = [
            "PENDING|2-4|6|1-02:00:00|gres/gpu:2||N/A|Resources",
            "PENDING|1|1|5:00|N/A||N/A|JobHeldUser",
            "RUNNING|2|2|UNLIMITED|gres:gpu:a100:1|n[1,3]|N/A|None",
            "COMPLETED|1|1|5:00|N/A|n1|N/A|None",
        ];
        let partition = read(NODES, &jobs);
        let each = |cpus, gpus| Room { cpus, memory: 1, gpus };
        let first = Listed {
            id: "1".into(),
            pending: true,
            nodes: 2,
            each: each(3, 2),
            left: 93_600,
            ..Listed::default()
        };
        let last = Listed {
            id: "3".into(),
            nodes: 2,
            each: each(1, 1),
            left: UNLIMITED,
            on: vec![0, 2],
            ..Listed::default()
        };
        assert_eq!(
            (&partition.jobs[0], partition.jobs.last(), partition.hidden_queue),
            (&first, Some(&last), false)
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
        let planned = NODES.replace("idle~", "planned");
        let [first, second] =
            ["PENDING|4|4|5:00|N/A||N/A|Resources", "PENDING|1|1|5:00|N/A||N/A|Priority"];
        assert!(read(NODES, &[second]).hidden_queue && read(&planned, &[]).hidden_queue);
        assert!(!read(&planned, &[first, second]).hidden_queue);
    }

    #[test]
    fn nodes_are_read_from_the_profiles_partitions() {
        let with = |profile| {
            nodes(NODES, &serde_json::from_value(profile).unwrap()).map(|found| found.all)
        };
        let found =
            with(serde_json::json!({"gpuTypes": [{"name": "Large", "native": "a100"}]})).unwrap();
        assert_eq!(
            found.limits,
            Limits { max_nodes: Some(16), max_walltime: Some(Span::secs(172_800)) }
        );
        let summary: Vec<_> = found.nodes.iter().map(|node| (node.up, node.whole.gpus)).collect();
        assert_eq!(summary, [(true, 6), (false, 0), (true, 0)]);
        assert_eq!(found.nodes[0].free, Room { cpus: 2, memory: 12_000, gpus: 5 });
        let types =
            serde_json::json!({"a100": "gres=A100", "ib": "feature=ib", "large": "gres=A100"});
        assert_eq!(serde_json::json!(found.pools[0].kinds[1].gpu_types), types);
        let both = with(serde_json::json!({"partition": "main, long"})).unwrap();
        assert_eq!((both.nodes.len(), both.pools.len(), both.limits), (3, 2, Limits::default()));
        let wrong = with(serde_json::json!({"partition": "gpu"})).unwrap_err();
        assert_eq!(wrong.to_string(), "Slurm has no partition named \"gpu\"");
    }
}
