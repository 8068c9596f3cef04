//! The sidecar's side of DMTCP for one attempt: laying the job out on its nodes, the coordinator, and
//! what a checkpoint must say beside its images.

use super::{
    anchor::{Anchor, Group, Layout},
    front::{self, Way},
    host::{BRIEFING_FILE, Briefing},
    inspect::Open,
    tools::{self, Tools},
};
use crate::{
    allocation::{self, NODE_FILE},
    attempt::Failure,
    launch,
    scratch::Scratch,
    talk::NodeId,
};
use anyhow::{Context, Result, bail, ensure};
use decent_model::{Digest, Ending, Groups, Memory, Mpi, Platform};
use decent_protocol::spool::RunSpec;
use decent_scheduler::remap::remap;
use decent_store::{
    At, Manifest, Store,
    disk::{self, Outlives},
    image,
};
use rustix::process::{Resource, Rlimit};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    os::{
        fd::OwnedFd,
        unix::{net::UnixListener, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

const NOTES_FORMAT: u32 = 1;
/// The plugin has room for about this many directories. The first is the one that a job knows best.
const MOVES_KEPT: usize = 100;
/// The coordinator takes its listener on descriptor 821, and one for each process. It writes to
/// processes that may just have exited.
const COORDINATOR: &str = r#"trap '' TERM PIPE; ulimit -Sn hard; exec "$@" 821<&0 </dev/null"#;

/// What a checkpoint's manifest says beside its images.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Notes {
    format: u32,
    /// The manifest has the images of those that have tasks.
    groups: Vec<Group>,
    /// The directory and work directory of each attempt so far.
    dirs: Vec<(PathBuf, PathBuf)>,
    /// A shell reads its script as it goes, and another job may start from this checkpoint.
    script: Option<String>,
    outside: BTreeMap<usize, BTreeSet<PathBuf>>,
}

pub struct Session {
    pub anchor: Anchor,
    layout: Layout,
    nodes: Vec<NodeId>,
    notes: Notes,
    platform: Platform,
}

impl Session {
    /// Lays the job out, starts the coordinator, and leaves the nodes their briefing.
    pub fn open(
        (dir, spec, anchor): (&Path, &RunSpec, Anchor),
        mut nodes: Vec<(NodeId, (String, Platform))>,
        (store, resumed): (&Store, Option<Manifest>),
    ) -> Result<Self> {
        let (tools, me) = (Tools::find(spec)?, crate::host_name());
        nodes.sort_by_key(|(_, (name, _))| (*name != me, name.len(), name.clone()));
        nodes.iter_mut().for_each(|(_, (_, platform))| platform.dmtcp.clone_from(&tools.version));
        let names: Vec<&str> = nodes.iter().map(|(_, (name, _))| name.as_str()).collect();
        let mpi = spec.job.checkpoint.as_ref().and_then(|policy| policy.mpi);
        let saved = spec.resumes.as_ref().and_then(|generation| generation.memory.as_deref());
        let resumed = resumed.filter(|_| saved.is_some());
        let mut notes = resumed.as_ref().map(Notes::of).transpose()?.unwrap_or_default();

        for (_, (name, platform)) in &nodes {
            if let Some(why) = saved.and_then(|saved| saved.platform.clash(platform)) {
                bail!(Failure(
                    Ending::Unfit,
                    format!("the node {name} cannot restore the checkpoint: {why}")
                ));
            }
        }
        let parts = resumed.iter().flat_map(|manifest| &manifest.groups);
        let holders =
            notes.groups.iter().enumerate().filter(|(_, group)| group.tasks > 0).map(|(at, _)| at);
        let mut images: Vec<(usize, Digest)> = holders
            .zip(parts)
            .map(|(at, part)| Ok((at, store.add_manifest(part)?)))
            .collect::<Result<_>>()?;
        let places = if resumed.is_some() && mpi != Some(Mpi::Mana) {
            let slots = if names.len() == 1 {
                spec.plan.size.tasks
            } else {
                spec.plan.size.tasks_per_node()
            };
            moved_to(&mut notes.groups, &names, slots)?
        } else {
            notes.groups = spread(spec.plan.size.tasks, &names);
            images.iter_mut().for_each(|(group, _)| *group %= names.len());
            (0..names.len()).collect()
        };

        let socket = anchor.join("coordinator");
        start_coordinator(&tools, &anchor, UnixListener::bind(&socket).at(&socket)?)?;
        let address =
            names.get(1).map_or(Ok(Ipv4Addr::LOCALHOST), |other| front::address_towards(other))?;
        let mut way = Way::Coordinator(socket);
        let port = front::open_door(way.clone())?;
        if names.len() > 1 {
            let limit = rustix::process::getrlimit(Resource::Nofile);
            let wanted = limit
                .current
                .max(Some(2 * u64::from(spec.plan.size.tasks) + 8 * names.len() as u64 + 256));
            let current = wanted.into_iter().chain(limit.maximum).min();
            rustix::process::setrlimit(Resource::Nofile, Rlimit { current, ..limit })?;
            way = front::open_gate(address, way)?;
        }

        let (dir, work_dir) =
            (dir.canonicalize().at(dir)?, spec.work_dir.canonicalize().at(&spec.work_dir)?);
        if notes.dirs.len() >= MOVES_KEPT {
            notes.dirs.remove(1);
        }
        notes.dirs.push((dir.clone(), work_dir));
        let linked = |(dir, work_dir): &(PathBuf, PathBuf)| {
            [(work_dir.clone(), anchor.join("work")), (dir.clone(), anchor.run())]
        };
        let moved = notes.dirs.iter().flat_map(linked).collect();
        let script = dir.join(launch::SCRIPT_FILE);
        match &notes.script {
            Some(text) => std::fs::write(&script, text).at(&script)?,
            None => notes.script = std::fs::read_to_string(script).ok(),
        }

        let layout = Layout {
            groups: notes.groups.clone(),
            mpi,
            tools,
            work_dir: spec.work_dir.clone(),
            address,
            port,
            restarts: resumed.is_some(),
        };
        let briefing = Briefing {
            layout: layout.clone(),
            nodes: places.iter().map(|&place| nodes[place].0).collect(),
            way,
            scratch: Scratch::of(&dir, spec),
            quota: spec.checkpointing.quota.map(|quota| quota.bytes()),
            moved,
            images,
            outside: notes.outside.clone(),
        };
        disk::write_json(&dir.join(BRIEFING_FILE), &briefing, Outlives::Process)?;
        let platform = common(nodes.iter().map(|(_, (_, platform))| platform));
        Ok(Self { anchor, layout, nodes: briefing.nodes, notes, platform })
    }

    pub fn restarts(&self) -> bool {
        self.layout.restarts
    }

    pub fn is_mana(&self) -> bool {
        self.layout.mpi == Some(Mpi::Mana)
    }

    /// The command that starts the job, or its first group.
    pub fn command(&self, dir: &Path, spec: &RunSpec) -> Result<Command> {
        let (anchor, layout) = (&self.anchor, &self.layout);
        let mut command = launch::job(dir, spec, spec.resumes.is_some())?;
        tools::settle_environment(&mut command, anchor, 0);
        command
            .env("DECENT_BIN", anchor.join("bin"))
            .env("DECENT_NODEFILE", anchor.join(NODE_FILE));
        let is_given = spec.env.iter().any(|variable| variable.0 == "PBS_NODEFILE");
        if is_given || std::env::var_os("PBS_NODEFILE").is_some() {
            command.env("PBS_NODEFILE", anchor.join(NODE_FILE));
        }
        if self.is_mana() {
            command
                .args(["bash", "-c", r#"exec $DECENT_MPIRUN "$@""#, "decent"])
                .arg(anchor.sidecar())
                .args(["mana-rank", "--"]);
            // The other ranks would wait for ever for one that has died.
            command.args(launch::program(dir, spec)).env("SLURM_KILL_BAD_EXIT", "1");
        } else if layout.restarts {
            let words = tools::restart(anchor, layout, 0)?;
            let words = words.ok_or_else(|| {
                Failure(Ending::RestoreFailed, "the checkpoint holds no process".into())
            })?;
            command.args(words);
        } else {
            command.env("DECENT_MPIRUN", "decent-mpirun");
            if !spec.job.env.iter().any(|variable| variable.name == "TMPDIR") {
                // By way of the anchor, since a socket's path must be short.
                let own = spec.work_dir.strip_prefix(dir).map(|inner| anchor.run().join(inner));
                let work_dir = own.as_ref().unwrap_or(&spec.work_dir);
                command.env(super::inside::TEMPORARY_VARIABLE, work_dir.join(".decent-tmp"));
            }
            command
                .arg(layout.tools.program("dmtcp_launch"))
                .args(tools::launch_options(anchor, layout));
            command.arg(anchor.sidecar()).args(["keep", "--"]).args(launch::program(dir, spec));
        }
        Ok(command)
    }

    /// Whether the coordinator took the order, and what it said.
    fn order(&self, option: &str) -> Result<(bool, String)> {
        let mut command = self.layout.tools.command(self.layout.tools.program("dmtcp_command"));
        command.env("DMTCP_TMPDIR", self.anchor.path()).env("DMTCP_LOG_FILE", "/dev/null");
        command.stdout(Stdio::piped()).stderr(Stdio::null());
        let child = command
            .args([
                "--coord-host",
                "127.0.0.1",
                "--coord-port",
                &self.layout.port.to_string(),
                option,
            ])
            .spawn()?;
        // The coordinator is paused with the job, and may be so for longer than the sidecar can wait.
        let (sender, answer) = std::sync::mpsc::channel();
        let pid = rustix::process::Pid::from_child(&child);
        std::thread::spawn(move || sender.send(child.wait_with_output()));
        let said = answer.recv_timeout(std::time::Duration::from_secs(10));
        let said = said
            .inspect_err(|_| _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL));
        let said = said.context("DMTCP's coordinator does not answer")??;
        Ok((said.status.success(), String::from_utf8_lossy(&said.stdout).into_owned()))
    }

    /// Whether there are processes, and all of them are running.
    pub fn is_running(&self) -> bool {
        self.order("--status").is_ok_and(|(_, said)| said.contains("RUNNING=yes"))
    }

    /// False if it was refused, because processes are still starting or resuming.
    pub fn begin_checkpoint(&self) -> Result<bool> {
        Ok(self.order("--checkpoint")?.0)
    }

    /// Adds the groups' images to the manifest of the files that were saved with them.
    pub fn complete(
        &self,
        manifest: &mut Manifest,
        parts: BTreeMap<usize, Manifest>,
        open: &[(NodeId, Open)],
    ) -> Result<Memory> {
        let mut notes =
            Notes { format: NOTES_FORMAT, outside: BTreeMap::new(), ..self.notes.clone() };
        let (mut first_on, mut per_task) = (BTreeMap::new(), 0);
        for (at, part) in parts {
            let first = *first_on.entry(self.nodes[at]).or_insert(at);
            if first != at && !part.entries().iter().any(|entry| image::is_image(&entry.path)) {
                // What is launched on a node joins the first group there, and may have all its tasks.
                notes.groups[first].tasks += std::mem::take(&mut notes.groups[at].tasks);
                notes
                    .groups
                    .iter_mut()
                    .filter(|group| group.with == at)
                    .for_each(|group| group.with = first);
                continue;
            }
            let outside = open
                .iter()
                .find(|(node, _)| *node == self.nodes[at])
                .map(|(_, open)| open.outside.clone());
            notes
                .outside
                .extend(outside.filter(|files| !files.is_empty()).map(|files| (at, files)));
            manifest.groups.push(part);
        }
        let tasks: Vec<u32> =
            notes.groups.iter().map(|group| group.tasks).filter(|&tasks| tasks > 0).collect();
        ensure!(tasks.len() == manifest.groups.len(), "a group's images are missing");
        for (part, &tasks) in manifest.groups.iter().zip(&tasks) {
            per_task = per_task.max((part.bytes() >> 20).div_ceil(tasks.into()));
        }
        manifest.notes = Some(serde_json::to_value(notes)?);
        Ok(Memory {
            groups: Groups::of(&tasks),
            per_task: per_task as u32,
            platform: self.platform.clone(),
            anchor: self.anchor.name().clone(),
        })
    }
}

impl Notes {
    fn of(manifest: &Manifest) -> Result<Self> {
        let notes: Self = serde_json::from_value(manifest.notes.clone().unwrap_or_default())?;
        ensure!(
            notes.format == NOTES_FORMAT,
            Failure(
                Ending::Unfit,
                format!(
                    "the checkpoint has format {}, and this release reads {NOTES_FORMAT}",
                    notes.format
                )
            )
        );
        let sound = notes
            .groups
            .iter()
            .all(|group| notes.groups.get(group.with).is_some_and(|with| with.tasks > 0));
        ensure!(
            sound && !notes.groups.is_empty(),
            Failure(Ending::RestoreFailed, "the checkpoint's groups are malformed".into())
        );
        Ok(notes)
    }
}

/// A new job has a group on each node.
fn spread(tasks: u32, names: &[&str]) -> Vec<Group> {
    let group = |(at, name): (usize, &&str)| Group {
        name: (*name).into(),
        tasks: allocation::share(tasks, names.len(), at),
        with: at,
        host: (*name).into(),
    };
    names.iter().enumerate().map(group).collect()
}

/// Gives each group its new host, and returns the places of those among `names`.
fn moved_to(groups: &mut [Group], names: &[&str], slots: u32) -> Result<Vec<usize>> {
    let tasks: Vec<u32> = groups.iter().map(|group| group.tasks).collect();
    let mapping = remap(&tasks, &vec![slots; names.len()]).ok_or_else(|| {
        Failure(
            Ending::Unfit,
            format!("the checkpoint's groups do not fit {} nodes of {slots} tasks", names.len()),
        )
    })?;
    let places: Vec<usize> = groups.iter().map(|group| mapping[group.with]).collect();
    groups.iter_mut().zip(&places).for_each(|(group, &place)| group.host = names[place].into());
    Ok(places)
}

/// What processes from any of these nodes may need.
fn common<'a>(mut platforms: impl Iterator<Item = &'a Platform>) -> Platform {
    let first = platforms.next().cloned().unwrap_or_default();
    let mut flags: BTreeSet<&str> = first.cpu.split(' ').collect();
    platforms.for_each(|platform| flags.extend(platform.cpu.split(' ')));
    Platform { cpu: flags.into_iter().collect::<Vec<_>>().join(" "), ..first.clone() }
}

/// It is one of the job's processes, and so ends with them.
fn start_coordinator(tools: &Tools, anchor: &Anchor, listener: UnixListener) -> Result<()> {
    let mut command = tools.command("bash");
    tools::settle_environment(&mut command, anchor, 0);
    command.env("DMTCP_TMPDIR", anchor.path()).env("DMTCP_CHECKPOINT_DIR", anchor.path());
    command
        .args(["-c", COORDINATOR, "decent"])
        .arg(tools.program("dmtcp_coordinator"))
        .args(["--quiet", "--quiet"]);
    let mut child = command
        .current_dir(anchor.path())
        .stdin(OwnedFd::from(listener))
        .stdout(Stdio::null())
        .process_group(0)
        .spawn()?;
    std::thread::spawn(move || child.wait());
    Ok(())
}
