//! Finding and signalling one attempt's processes on this node, however they were launched.

use crate::{RUN_DIR_VARIABLE, clamp::Clamp, dmtcp::anchor::Anchor};
use decent_model::StopSignal;
use procfs::process::{Process, Stat};
use rustix::process::{Pid, Signal, kill_process};
use std::{
    collections::HashSet,
    io::Read,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    thread::sleep,
    time::{Duration, Instant},
};

/// Told to stop, these kill the programs that they started, which then have no time to save.
const LAUNCHERS: [&str; 11] = [
    "srun",
    "mpirun",
    "mpiexec",
    "orterun",
    "orted",
    "prterun",
    "prted",
    "mpiexec.hydra",
    "hydra_pmi_proxy",
    "pbsdsh",
    "decent-ckpt",
];
pub const DMTCP_DESCRIPTORS: std::ops::Range<i32> = 821..845;
const PATIENCE: Duration = Duration::from_secs(10);

/// A process id and start time, which together are never reused.
type Identity = (i32, u64);

pub struct Family {
    marker: Vec<u8>,
    anchor: Option<PathBuf>,
    members: HashSet<Identity>,
    signalled: HashSet<Identity>,
    clamp: Clamp,
}

fn signal((pid, _): Identity, signal: Signal) {
    // It fails only if the process has just gone.
    let _ = Pid::from_raw(pid).map(|pid| kill_process(pid, signal));
}

fn is_dead(stat: &Stat) -> bool {
    // A main thread that has exited leaves a zombie whose other threads run on.
    matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1
}

/// Each thread's id and state.
fn threads((pid, _): Identity) -> impl Iterator<Item = (i32, char)> {
    let all = Process::new(pid).and_then(|process| process.tasks()).into_iter().flatten().flatten();
    all.filter_map(|thread| Some((thread.tid, thread.stat().ok()?.state)))
}

impl Family {
    pub fn new(run_dir: &Path, anchor: Option<&Anchor>) -> Self {
        let run_dir = anchor.map_or(run_dir.to_owned(), Anchor::run);
        let marker = [RUN_DIR_VARIABLE.as_bytes(), b"=", run_dir.as_os_str().as_bytes()].concat();
        Self {
            marker,
            anchor: anchor.map(|anchor| anchor.path().to_owned()),
            members: HashSet::new(),
            signalled: HashSet::new(),
            clamp: Clamp::default(),
        }
    }

    fn is_marked(&self, process: &Process) -> bool {
        let mut environment = Vec::new();
        process
            .open_relative("environ")
            .is_ok_and(|mut file| file.read_to_end(&mut environment).is_ok())
            && environment.split(|&byte| byte == 0).any(|variable| variable == self.marker)
            || self.is_under_dmtcp(process.pid)
    }

    /// A restored process shows no environment, but DMTCP keeps a file in the anchor open in it.
    fn is_under_dmtcp(&self, pid: i32) -> bool {
        let opens = |anchor, number| {
            std::fs::read_link(format!("/proc/{pid}/fd/{number}"))
                .is_ok_and(|path| path.starts_with(anchor))
        };
        self.anchor
            .as_ref()
            .is_some_and(|anchor| DMTCP_DESCRIPTORS.into_iter().any(|number| opens(anchor, number)))
    }

    /// Members carry the marker in their environment, or were members before, or have a member as
    /// parent or group leader.
    pub fn scan(&mut self) -> &HashSet<Identity> {
        self.clamp.reap();
        let me = rustix::process::geteuid().as_raw();
        let all = procfs::process::all_processes().into_iter().flatten().flatten();
        let (mut found, mut others) = (HashSet::new(), Vec::new());
        for process in all.filter(|process| process.uid().is_ok_and(|uid| uid == me)) {
            let Some(stat) = process.stat().ok().filter(|stat| !is_dead(stat)) else { continue };
            let identity = (stat.pid, stat.starttime);
            if self.members.contains(&identity) || self.is_marked(&process) {
                found.insert(identity);
            } else {
                others.push((identity, [stat.ppid, stat.pgrp]));
            }
        }
        let mut pids: HashSet<i32> = found.iter().map(|member| member.0).collect();
        loop {
            let related: Vec<_> = others
                .extract_if(.., |(_, kin)| kin.iter().any(|pid| pids.contains(pid)))
                .collect();
            if related.is_empty() {
                self.members = found;
                return &self.members;
            }
            pids.extend(related.iter().map(|(identity, _)| identity.0));
            found.extend(related.iter().map(|(identity, _)| *identity));
        }
    }

    /// Signals until none is left that `needs` it, since any of them may be forking. Returns how
    /// many are left.
    fn insist(
        &mut self,
        what: Signal,
        patience: Duration,
        needs: impl Fn(Identity) -> bool,
    ) -> u32 {
        let (deadline, mut calm_scans) = (Instant::now() + patience, 0);
        loop {
            let left: Vec<Identity> =
                self.scan().iter().copied().filter(|&member| needs(member)).collect();
            left.iter().for_each(|&member| signal(member, what));
            // One scan can miss a child whose parent forked and exited while it was under way.
            calm_scans = if left.is_empty() { calm_scans + 1 } else { 0 };
            if calm_scans == 2 || Instant::now() >= deadline {
                return left.len() as u32;
            }
            sleep(Duration::from_millis(if left.is_empty() { 0 } else { 2 }));
        }
    }

    pub fn pause(&mut self, patience: Duration) -> u32 {
        self.insist(Signal::STOP, patience, |member| {
            threads(member).any(|(_, state)| !matches!(state, 'T' | 't' | 'Z' | 'X'))
        })
    }

    /// Pauses so that nobody else can resume.
    pub fn pause_firmly(&mut self) {
        self.pause(Duration::from_millis(50));
        let stopped =
            self.members.iter().copied().flat_map(threads).filter(|(_, state)| *state == 'T');
        stopped.for_each(|(thread, _)| self.clamp.hold(thread));
    }

    /// False if it must be tried again.
    pub fn resume(&mut self) -> bool {
        let released = self.clamp.release();
        self.scan().iter().for_each(|&member| signal(member, Signal::CONT));
        released
    }

    /// On a thread of its own, since a file server may hang.
    pub fn flush(&mut self) -> std::thread::JoinHandle<()> {
        let pids: Vec<i32> = self.scan().iter().map(|member| member.0).collect();
        std::thread::spawn(move || {
            let open = pids
                .into_iter()
                .flat_map(|pid| std::fs::read_dir(format!("/proc/{pid}/fd")))
                .flatten()
                .flatten();
            let files = open.map(|descriptor| descriptor.path()).filter(|path| path.is_file());
            files.flat_map(std::fs::File::open).for_each(|file| drop(file.sync_data()));
        })
    }

    pub fn kill(&mut self) -> u32 {
        self.insist(Signal::KILL, PATIENCE, |_| true)
    }

    /// Sends the signal, once, to each process that would not simply die of it.
    pub fn ask_to_stop(&mut self, which: StopSignal) -> u32 {
        let which = match which {
            StopSignal::Term => Signal::TERM,
            StopSignal::Int => Signal::INT,
            StopSignal::Hup => Signal::HUP,
            StopSignal::Quit => Signal::QUIT,
            StopSignal::Usr1 => Signal::USR1,
            StopSignal::Usr2 => Signal::USR2,
            StopSignal::Urg => Signal::URG,
            StopSignal::Xcpu => Signal::XCPU,
        };
        let handles = |&(pid, _): &Identity| {
            let status = Process::new(pid).and_then(|process| process.status());
            status.is_ok_and(|status| {
                let launcher = LAUNCHERS.iter().any(|name| {
                    status
                        .name
                        .strip_prefix(name)
                        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
                });
                !launcher && status.sigcgt >> (which.as_raw() - 1) & 1 == 1
            })
        };
        let listeners: Vec<Identity> = self.scan().iter().copied().filter(handles).collect();
        listeners
            .into_iter()
            .filter(|&listener| self.signalled.insert(listener))
            .map(|listener| signal(listener, which))
            .count() as u32
    }

    pub fn still_saving(&mut self) -> u32 {
        self.scan();
        self.signalled.retain(|process| self.members.contains(process));
        self.signalled.len() as u32
    }
}
