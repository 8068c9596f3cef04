//! The local back end: a first-come, first-served queue of processes on the agent's own host.
//! Running jobs outlive the agent. Queued ones are submitted again when it restarts.

use super::{Backend, Hints, Listed, Partition, Submission, Survey};
use crate::{layout::Layout, submission::SIDECAR_LOG};
use anyhow::Result;
use decent_link::{blocking, lock, now};
use decent_model::{Limits, Profile, System};
use decent_protocol::hosted::{BatchState, Done};
use decent_scheduler::{
    fit::Size,
    nodes::{NodeGroup, Room},
    offers,
    plan::Plan,
};
use decent_store::disk::{self, Outlives};
use futures::{FutureExt, future::BoxFuture};
use procfs::Current;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use std::{
    collections::{HashMap, VecDeque},
    fs::File,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Command, Stdio},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

/// How long a job that has ended is still listed.
const MEMORY: Duration = Duration::from_secs(60);
const RECORD_FORMAT: u32 = 1;

#[derive(Clone)]
pub struct Local(Arc<Mutex<Host>>);

struct Host {
    /// Holds a record of each running job.
    dir: PathBuf,
    node: NodeGroup,
    last_id: u64,
    queue: VecDeque<(u64, Submission)>,
    running: HashMap<String, Running>,
    ended: HashMap<String, (u64, String, Instant)>,
}

#[derive(Serialize, Deserialize)]
struct Running {
    id: u64,
    pid: i32,
    /// With the pid, this tells the process from a later one.
    started: u64,
    nodes: Vec<usize>,
    each: Room,
    /// In seconds since 1970.
    ends: i64,
    /// False for one that an earlier agent started, whose exit we will not be told of.
    #[serde(skip)]
    ours: bool,
}

fn start_time(pid: i32) -> Option<u64> {
    let stat = procfs::process::Process::new(pid).and_then(|process| process.stat()).ok()?;
    (stat.state != 'Z').then_some(stat.starttime)
}

impl Running {
    fn is_alive(&self) -> bool {
        start_time(self.pid) == Some(self.started)
    }
}

impl Local {
    pub fn new(layout: &Layout, nodes: u32, cpus: Option<u32>) -> Result<Self> {
        let dir = layout.file("local");
        disk::private_dir(&dir)?;
        let mut running = HashMap::<String, Running>::new();
        for (name, path) in disk::list(&dir)? {
            // A record is torn only by a power cut, which its process did not survive either.
            running.extend(
                disk::read_versioned(&path, RECORD_FORMAT).ok().flatten().map(|job| (name, job)),
            );
        }
        let cpus = cpus.map_or_else(
            || std::thread::available_parallelism().map(|cpus| cpus.get() as u32),
            Ok,
        )?;
        let memory = procfs::Meminfo::current()?.mem_total >> 20;
        let node = NodeGroup::idle(nodes, Room { cpus, memory, gpus: 0 });
        let last_id = running.values().map(|job| job.id).max().unwrap_or(0);
        Ok(Self(Arc::new(
            Host { dir, node, last_id, queue: VecDeque::new(), running, ended: HashMap::new() }
                .into(),
        )))
    }

    /// Changes the host's state, then starts whatever can start.
    fn change<T>(&self, change: impl FnOnce(&mut Host) -> T) -> T {
        let mut host = lock(&self.0);
        let result = change(&mut host);
        while let Some(nodes) = host.queue.front().and_then(|(_, job)| host.room_for(&job.size))
            && let Some((id, job)) = host.queue.pop_front()
        {
            if let Err(error) = self.start(&mut host, id, &job, nodes) {
                host.ended
                    .insert(job.name, (id, format!("not started: {error:#}"), Instant::now()));
            }
        }
        result
    }

    async fn later<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Host) -> T + Send + 'static,
    ) -> Result<T> {
        let local = self.clone();
        Ok(blocking(move || local.change(change)).await)
    }

    fn start(&self, host: &mut Host, id: u64, job: &Submission, nodes: Vec<usize>) -> Result<()> {
        let log = File::create(job.dir.join(SIDECAR_LOG))?;
        let mut command = Command::new(&job.sidecar);
        command
            .arg(job.verb)
            .arg(&job.dir)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0);
        let mut child = command.spawn()?;
        let pid = child.id() as i32;
        let (started, ends) =
            (start_time(pid).unwrap_or(0), now().wall.0 + job.limit.as_secs() as i64);
        let running = Running { id, pid, started, nodes, each: job.size.each(), ends, ours: true };
        let recorded = disk::write_versioned(
            &host.dir.join(&job.name),
            RECORD_FORMAT,
            &running,
            Outlives::Process,
        );
        host.running.insert(job.name.clone(), running);
        let (local, name) = (self.clone(), job.name.clone());
        std::thread::spawn(move || {
            let status =
                child.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
            local.change(|host| host.end(&name, status));
        });
        Ok(recorded?)
    }
}

impl Host {
    fn free(&self) -> Vec<Room> {
        let mut free = vec![self.node.whole; self.node.count as usize];
        for job in self.running.values() {
            for &node in job.nodes.iter().filter(|&&node| node < self.node.count as usize) {
                free[node] = free[node].less(job.each);
            }
        }
        free
    }

    fn room_for(&self, size: &Size) -> Option<Vec<usize>> {
        let roomy = self.free().into_iter().enumerate().filter(|(_, free)| free.holds(size.each()));
        Some(roomy.map(|(node, _)| node).take(size.nodes as usize).collect::<Vec<_>>())
            .filter(|nodes| nodes.len() == size.nodes as usize)
    }

    fn end(&mut self, name: &str, how: String) {
        if let Some(job) = self.running.remove(name) {
            let _ = disk::remove_file(&self.dir.join(name));
            self.ended.insert(name.to_owned(), (job.id, how, Instant::now()));
        }
    }

    fn unqueue(&mut self, name: &str) -> bool {
        let found = self
            .queue
            .iter()
            .position(|(_, job)| job.name == name)
            .and_then(|at| self.queue.remove(at));
        found
            .map(|(id, job)| self.ended.insert(job.name, (id, "cancelled".into(), Instant::now())))
            .is_some()
    }

    fn survey(&mut self) -> Survey {
        let dead: Vec<String> = self
            .running
            .iter()
            .filter(|(_, job)| !job.ours && !job.is_alive())
            .map(|(name, _)| name.clone())
            .collect();
        dead.iter().for_each(|name| self.end(name, "exited".into()));
        self.ended.retain(|_, (.., when)| when.elapsed() < MEMORY);

        let live = self
            .queue
            .iter()
            .map(|(id, job)| (&job.name, id))
            .chain(self.running.iter().map(|(name, job)| (name, &job.id)));
        let ended = self
            .ended
            .iter()
            .map(|(name, (id, how, _))| (name, id, BatchState::Ended(how.clone())));
        let jobs = ended.chain(live.map(|(name, id)| (name, id, BatchState::Live)));
        let jobs = jobs.map(|(name, id, state)| (name.clone(), (id.to_string(), state))).collect();
        Survey { jobs, partition: Ok(self.partition()) }
    }

    fn partition(&self) -> Partition {
        let queued = self.queue.iter().map(|(id, job)| Listed {
            id: id.to_string(),
            pending: true,
            nodes: job.size.nodes,
            each: job.size.each(),
            left: job.limit.as_secs(),
            ..Listed::default()
        });
        let running = self.running.values().map(|job| Listed {
            id: job.id.to_string(),
            nodes: job.nodes.len() as u32,
            each: job.each,
            left: (job.ends - now().wall.0).max(0).unsigned_abs(),
            on: job.nodes.iter().copied().filter(|&node| node < self.node.count as usize).collect(),
            ..Listed::default()
        });
        let nodes = self.free().into_iter().map(|free| NodeGroup { count: 1, free, ..self.node });
        let kind =
            offers::Kind { count: self.node.count, whole: self.node.whole, gpu_types: [].into() };
        Partition {
            pools: vec![offers::Partition {
                name: "local".into(),
                limits: Limits::default(),
                kinds: vec![kind],
            }],
            nodes: nodes.collect(),
            jobs: queued.chain(running).collect(),
            ..Partition::default()
        }
    }
}

impl Backend for Local {
    fn system(&self) -> System {
        System::Local
    }

    fn submit<'a>(&'a self, submission: Submission, _: &'a Profile) -> BoxFuture<'a, Result<Done>> {
        let enqueue = |host: &mut Host| {
            host.last_id += 1;
            host.queue.push_back((host.last_id, submission));
            Done::Submitted { native_id: host.last_id.to_string() }
        };
        self.later(enqueue).boxed()
    }

    fn survey<'a>(&'a self, _: &'a Profile) -> BoxFuture<'a, Result<Survey>> {
        self.later(Host::survey).boxed()
    }

    fn resize<'a>(&'a self, _: &'a Plan, new: Submission) -> BoxFuture<'a, Result<Done>> {
        let resize = move |host: &mut Host| {
            if let Some((_, queued)) = host.queue.iter_mut().find(|(_, job)| job.name == new.name) {
                *queued = new;
                return Done::Resized;
            }
            // An earlier agent may have resized and started it.
            let has_it = |job: &Running| {
                (job.nodes.len() as u32, job.each) == (new.size.nodes, new.size.each())
            };
            if host.running.get(&new.name).is_some_and(has_it) { Done::Resized } else { Done::Ok }
        };
        self.later(resize).boxed()
    }

    fn hold<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<bool>> {
        let name = name.to_owned();
        self.later(move |host| host.unqueue(&name)).boxed()
    }

    fn cancel<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<()>> {
        let name = name.to_owned();
        let cancel = move |host: &mut Host| {
            host.unqueue(&name);
            let pid = host
                .running
                .get(&name)
                .filter(|job| job.is_alive())
                .and_then(|job| Pid::from_raw(job.pid));
            // It fails only if the process has just gone.
            let _ = pid.map(|pid| kill_process(pid, Signal::TERM));
        };
        self.later(cancel).boxed()
    }

    fn hints(&self, _: &Size) -> Hints {
        Hints { launcher: "mpirun -n {tasks}", ..Hints::default() }
    }
}
