//! Reading what TORQUE's and OpenPBS's commands print. An unknown word is never an error, and never
//! "finished".

use super::{
    Listed, Partition, UNLIMITED,
    pools::{self, Machine, Pool},
};
use anyhow::{Context, Result, bail, ensure};
use decent_model::{Limits, Profile, Span};
use decent_protocol::hosted::BatchState;
use decent_scheduler::nodes::{NodeGroup, Room};
use decent_syntax::units::{pbs_size, pbs_time};
use std::collections::{BTreeMap, HashMap};

/// Under this key a record of text has its heading.
const HEADING: &str = "";

/// A job, a node, a queue or the server. Nested names are joined by dots.
#[derive(Clone, Debug, Default)]
pub struct Record(BTreeMap<String, String>);

/// From TORQUE's XML. Each is read by itself, since anyone's job may hold what is not XML. One that
/// cannot be read is left out, unless it has the text `needed`.
pub fn xml(text: &str, tag: &str, needed: &str) -> Result<Vec<Record>> {
    let (open, close) = (format!("<{tag}>"), format!("</{tag}>"));
    ensure!(
        text.trim().is_empty() || text.contains("</Data>") || text.contains("<Data/>"),
        "TORQUE's listing is cut short"
    );
    let mut records = Vec::new();
    for piece in text.split_inclusive(&close) {
        let Some(start) = piece.find(&open) else { continue };
        let piece = piece[start..].replace(char::is_control, " ");
        let document = match roxmltree::Document::parse(&piece) {
            Ok(document) => document,
            Err(error) if piece.contains(needed) => {
                bail!("TORQUE's listing cannot be read: {error}")
            }
            Err(_) => continue,
        };
        let mut record = Record::default();
        for field in document.root_element().children() {
            let name = field.tag_name().name();
            record.0.extend(field.text().map(|text| (name.into(), text.into())));
            let parts = field.children().filter(|part| part.is_element());
            record.0.extend(parts.filter_map(|it| {
                Some((format!("{name}.{}", it.tag_name().name()), it.text()?.into()))
            }));
        }
        records.push(record);
    }
    Ok(records)
}

/// From blocks of `NAME = VALUE` under a heading. A line that begins with a tab carries on the last.
pub fn blocks(text: &str) -> Vec<Record> {
    let mut records = Vec::<Record>::new();
    for line in text.replace("\n\t", "").lines().filter(|line| !line.trim().is_empty()) {
        match (line.split_once(" = "), records.last_mut()) {
            (Some((name, value)), Some(record)) if line.starts_with(' ') => {
                record.0.entry(name.trim().into()).or_insert(value.trim().into());
            }
            _ if line.starts_with(' ') => {}
            _ => {
                let heading = line.split_once(": ").map_or(line, |(_, name)| name);
                records.push(Record([(HEADING.into(), heading.trim().into())].into()));
            }
        }
    }
    records
}

/// A number, and perhaps a server's name after a dot.
pub fn job_id(line: &str) -> Option<&str> {
    let number = line.split('.').next()?;
    (number.parse::<u64>().is_ok() && !line.contains(char::is_whitespace)).then_some(line)
}

/// The number after `name=` in a list such as `2:ppn=8:gpus=1`.
fn setting(list: &str, name: &str) -> Option<u32> {
    list.split([':', '+']).find_map(|part| part.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
}

impl Record {
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// Under the first of these names that it has.
    fn either(&self, names: [&str; 2]) -> &str {
        names.into_iter().map(|name| self.get(name)).find(|it| !it.is_empty()).unwrap_or_default()
    }

    fn count(&self, name: &str) -> Option<u32> {
        self.get(name).parse().ok()
    }

    pub fn id(&self) -> &str {
        self.either(["Job_Id", HEADING])
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.get("job_state"), "Q" | "H" | "W" | "T")
    }

    fn state(&self) -> BatchState {
        let comment = self.get("comment");
        match (self.get("job_state"), self.either(["exit_status", "Exit_status"])) {
            ("R", _) => BatchState::Unwatched,
            ("Q" | "H", _)
                if comment.starts_with("Can Never Run")
                    || comment.contains("too many failed attempts") =>
            {
                BatchState::Barred {
                    why: format!("PBS will never start the job, and says: {comment}"),
                    by_size: false,
                }
            }
            ("C" | "F", "-11" | "-29") => BatchState::TimedOut,
            // The node's daemon found the job gone when it came back.
            ("C" | "F", "-4" | "-5" | "-6") => BatchState::NodeFailed,
            ("C" | "F", "") => BatchState::Ended("deleted".into()),
            ("C" | "F", status) => BatchState::Ended(format!("exit status {status}")),
            _ => BatchState::Live,
        }
    }

    /// A job's nodes, and what it has on each.
    fn demand(&self) -> (u32, Room) {
        let (nodes, list) = (
            self.count("Resource_List.nodect").unwrap_or(1).max(1),
            self.get("Resource_List.nodes"),
        );
        let each =
            |total, name| self.count(total).map(|all| all.div_ceil(nodes)).or(setting(list, name));
        let cpus = each("Resource_List.ncpus", "ppn").unwrap_or(1);
        (nodes, Room { cpus, memory: 1, gpus: each("Resource_List.ngpus", "gpus").unwrap_or(0) })
    }

    /// A job's nodes, CPUs on each, and seconds.
    pub fn outline(&self) -> [u64; 3] {
        let (nodes, each) = self.demand();
        [nodes.into(), each.cpus.into(), pbs_time(self.get("Resource_List.walltime")).unwrap_or(0)]
    }

    fn hosts(&self) -> impl Iterator<Item = &str> {
        self.get("exec_host").split('+').filter_map(|part| Some(part.split_once('/')?.0))
    }

    fn listed(&self, indexes: &HashMap<String, usize>) -> Listed {
        let (state, (nodes, each)) = (self.get("job_state"), self.demand());
        let [limit, used] = ["Resource_List.walltime", "resources_used.walltime"]
            .map(|name| pbs_time(self.get(name)));
        let left =
            self.get("Walltime.Remaining").parse::<i64>().map(|left| left.max(0).unsigned_abs());
        let mut on: Vec<usize> =
            self.hosts().filter_map(|host| indexes.get(host).copied()).collect();
        on.dedup();
        Listed {
            id: self.id().into(),
            pending: self.is_waiting(),
            parked: self.is_waiting() && state != "Q",
            too_large: false,
            ending: state == "E",
            nodes,
            each,
            left: left.unwrap_or(
                limit.map_or(UNLIMITED, |limit| limit.saturating_sub(used.unwrap_or(0))),
            ),
            on: if self.is_waiting() { Vec::new() } else { on },
        }
    }

    fn machine(&self) -> Machine {
        let mebibytes = |text: &str| pbs_size(text).map(|bytes| bytes >> 20);
        let room = |kind: &str| Room {
            cpus: self.count(&format!("{kind}.ncpus")).unwrap_or(0),
            memory: mebibytes(self.get(&format!("{kind}.mem"))).unwrap_or(0),
            gpus: self.count(&format!("{kind}.ngpus")).unwrap_or(0),
        };
        let (mut whole, mut used) = (room("resources_available"), room("resources_assigned"));
        let resources = self
            .0
            .iter()
            .filter_map(|(name, value)| Some((name.strip_prefix("resources_available.")?, value)));
        let resources = resources.filter(|(name, value)| {
            !["host", "vnode", "arch"].contains(name) && pbs_size(value).is_none()
        });
        let mut marks: Vec<String> = resources
            .flat_map(|(name, all)| all.split(',').map(move |it| format!("{name}={it}")))
            .collect();
        if let Some(cpus) = self.count("np") {
            let memory = self
                .get("status")
                .split(',')
                .find_map(|it| mebibytes(it.strip_prefix("physmem=")?));
            whole =
                Room { cpus, memory: memory.unwrap_or(0), gpus: self.count("gpus").unwrap_or(0) };
            // Such as `3/4.tq,4-5,7/5.tq`.
            let slots = |part: &str| {
                let range = part.trim().split('/').next()?;
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?.checked_add(1)
            };
            used.cpus = self.get("jobs").split(',').filter_map(slots).fold(0, u32::saturating_add);
            marks = self
                .get("properties")
                .split_terminator(',')
                .map(|it| format!("property={it}"))
                .collect();
        }
        let is = |signs: &[&str]| signs.iter().any(|sign| self.get("state").contains(sign));
        let up =
            !is(&["down", "offline", "unknown", "stale", "Stale", "maintenance", "unresolvable"]);
        used.cpus = if is(&["exclusive", "reserve"]) { whole.cpus } else { used.cpus };
        // A node that has not reported since the server started still has some memory.
        whole.memory = whole.memory.max(1);
        let node = NodeGroup { up, free: whole.less(used), ..NodeGroup::idle(1, whole) };
        Machine { host: self.either(["name", HEADING]).into(), node, marks }
    }

    /// Of a queue.
    fn pool(&self, server: &Record, nodes: &[Record]) -> Pool {
        let name = self.get(HEADING);
        let limit =
            |name| [self, server].into_iter().map(|it| it.get(name)).find(|it| !it.is_empty());
        let limits = Limits {
            max_nodes: limit("resources_max.nodect").and_then(|it| it.parse().ok()),
            max_walltime: limit("resources_max.walltime").and_then(pbs_time).map(Span::secs),
        };
        let has_own = nodes.iter().any(|node| node.get("queue") == name);
        let chunk = self
            .0
            .iter()
            .filter_map(|(key, value)| Some((key.strip_prefix("default_chunk.")?, &**value)));
        let needed = chunk.chain([("property", self.get("resources_default.neednodes"))]);
        let needed: Vec<String> = needed
            .filter(|(_, value)| value.starts_with(char::is_alphabetic) && !value.contains(':'))
            .map(|(key, value)| format!("{key}={value}"))
            .collect();
        let is_open = ["enabled", "started"].iter().all(|it| self.get(it) == "True");
        let machines = nodes
            .iter()
            .filter(|node| node.get("queue") == if has_own { name } else { "" })
            .map(Record::machine);
        let mut machines: Vec<Machine> =
            machines.filter(|it| needed.iter().all(|mark| it.marks.contains(mark))).collect();
        machines.iter_mut().for_each(|machine| machine.node.up &= is_open);
        Pool { name: name.into(), limits, machines }
    }
}

/// One account's jobs by name, with their ids. Of two with one name, one that lives wins.
pub fn own(jobs: &[Record], account: &str) -> HashMap<String, (String, BatchState)> {
    let jobs = jobs.iter().filter(|job| job.get("Job_Owner").split('@').next() == Some(account));
    let mut jobs: Vec<_> =
        jobs.map(|job| (job.get("Job_Name").into(), (job.id().into(), job.state()))).collect();
    jobs.sort_by_key(|(_, (_, state))| state.is_live());
    jobs.into_iter().collect()
}

pub fn partition(
    (server, queues): &(Record, Vec<Record>),
    nodes: &[Record],
    jobs: &[Record],
    profile: &Profile,
) -> Result<Partition> {
    let mut names = profile.partitions();
    if names.is_empty() {
        names.push(server.get("default_queue"));
        ensure!(names != [""], "PBS has no default queue; name one in the Subsystem's profile");
    }
    let find = |name: &&str| {
        queues
            .iter()
            .find(|it| it.get(HEADING) == *name)
            .with_context(|| format!("PBS has no queue named {name:?}"))
    };
    let ours: Vec<&Record> = names.iter().map(find).collect::<Result<_>>()?;
    let (mut all, indexes) =
        pools::merge(ours.iter().map(|queue| queue.pool(server, nodes)).collect(), profile);
    let routes = ours.iter().any(|queue| queue.get("queue_type").starts_with(['R', 'r']));
    for job in
        jobs.iter().filter(|job| !matches!(job.get("job_state"), "C" | "F" | "X" | "B" | "M" | ""))
    {
        let listed = job.listed(&indexes);
        if !listed.on.is_empty() || listed.pending && (routes || names.contains(&job.get("queue")))
        {
            // TORQUE's nodes do not say how many of their GPUs are taken.
            for &at in listed.on.iter().filter(|_| job.0.contains_key("Job_Id")) {
                all.nodes[at].free.gpus = all.nodes[at].free.gpus.saturating_sub(listed.each.gpus);
            }
            all.jobs.push(listed);
        }
    }
    // TORQUE's own scheduler does not, and Maui and Moab do. A plan that counts on it finds out.
    all.backfills = true;
    Ok(all)
}

#[cfg(test)]
mod tests;
