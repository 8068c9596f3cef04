//! `decent-ckpt`: supervises one attempt inside its allocation.
//!
//! ```text
//! agent ◀─spool files─▶ run ◀─stdin, stdout─▶ node ──▶ guard     (a pair on each node)
//!                        │                      │ pauses, signals and kills
//!                        └─▶ the user's script ◀┘
//! ```
//!
//! The [`supervisor`] decides when to checkpoint, and the [`saver`] is the path of the data. With
//! [`dmtcp`], a checkpoint holds the processes' memory too.

mod allocation;
mod attempt;
mod clamp;
mod commit;
mod crew;
mod dialect;
mod dmtcp;
mod doctor;
mod launch;
mod node;
mod pbsdsh;
mod processes;
mod remote;
mod saver;
mod scratch;
mod spool;
mod step;
mod supervisor;
mod talk;
mod transcript;
mod tree;
mod venue;

use clap::Parser;
use decent_model::Name;
use decent_protocol::lease::Moment;
use std::{
    ffi::OsString,
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::{ExitCode, ExitStatus},
    sync::{Mutex, MutexGuard, PoisonError},
};

pub use dmtcp::tools::PLUGIN;
pub const PROGRAM: &str = "decent-ckpt";

/// Set for the job's processes and for no others, so it also serves to find them.
const RUN_DIR_VARIABLE: &str = "DECENT_RUN_DIR";

/// Supervises and checkpoints one attempt of a DecentSched job.
#[derive(Parser)]
#[command(name = "decent-ckpt", version)]
enum Command {
    /// Say, from inside a job, that its work directory is consistent. Returns once that is safe to change.
    Commit,
    /// Supervise the attempt in this directory. The agent submits this to the batch system.
    #[command(hide = true)]
    Run { dir: PathBuf },
    /// Look after the attempt's processes on this node.
    #[command(hide = true)]
    Node { dir: PathBuf, heartbeat_ms: u64, anchor: Option<Name> },
    /// Kill the attempt's processes on this node when standard input closes.
    #[command(hide = true)]
    Guard { dir: PathBuf, anchor: Option<Name> },
    /// Run a command here and, through a remote shell, on the hosts that standard input lists.
    #[command(hide = true)]
    Tree,
    /// Make the trials in this directory. `decent-agent doctor` submits this to the batch system.
    #[command(hide = true)]
    Doctor { dir: PathBuf },
    /// Under DMTCP: run the job, and record its exit.
    #[command(hide = true)]
    Keep { words: Vec<OsString> },
    /// Under DMTCP: stand in for srun, mpirun or ssh.
    #[command(hide = true)]
    Launcher { program: PathBuf, words: Vec<String> },
    /// Under DMTCP: run what a process on another node has asked for.
    #[command(hide = true)]
    Task { request: PathBuf },
    /// Become one rank of an MPI program.
    #[command(hide = true)]
    Rank { words: Vec<OsString> },
    /// The same under MANA.
    #[command(hide = true)]
    ManaRank { words: Vec<OsString> },
    /// Run a line of shell on another node of a PBS job.
    #[command(hide = true)]
    Reach { dir: PathBuf, words: Vec<String> },
    /// Be the task that runs it there.
    #[command(hide = true)]
    Answer { request: PathBuf },
    /// Run a program in the job's container.
    #[command(hide = true)]
    Contain { words: Vec<OsString> },
}

/// The agent holds all of this too, and calls it when its own file has the name [`PROGRAM`].
pub fn main() -> ExitCode {
    let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    let name = words.next().unwrap_or_default();
    let result = match name.rsplit('/').next() {
        Some(venue::SRUN) => venue::srun(&words.collect::<Vec<_>>()),
        Some(venue::RSH) => venue::shell(None, &words.collect::<Vec<_>>()),
        _ => run(Command::parse()),
    };
    let code = result.inspect_err(|error| eprintln!("decent-ckpt: {error:#}"));
    ExitCode::from(code.unwrap_or(1) as u8)
}

fn run(command: Command) -> anyhow::Result<i32> {
    if matches!(command, Command::Run { .. } | Command::Node { .. }) {
        close_inherited();
    }
    match command {
        Command::Commit => commit::request(),
        Command::Run { dir } => attempt::run(&dir),
        Command::Node { dir, heartbeat_ms, anchor } => {
            node::run(&dir, std::time::Duration::from_millis(heartbeat_ms), anchor)
        }
        Command::Guard { dir, anchor } => node::guard(&dir, anchor),
        Command::Tree => tree::run(),
        Command::Doctor { dir } => doctor::run(&dir),
        Command::Keep { words } => dmtcp::inside::keep(&words),
        Command::Launcher { program, words } => dmtcp::launchers::stand_in(&program, &words),
        Command::Task { request } => dmtcp::requests::serve(&request),
        Command::Rank { words } => step::rank(&words),
        Command::ManaRank { words } => dmtcp::inside::mana_rank(&words),
        Command::Reach { dir, words } => return venue::shell(Some(dir), &words),
        Command::Answer { request } => pbsdsh::answer(&request),
        Command::Contain { words } => venue::contain(&words),
    }
    .map(|()| 0)
}

/// The job must not get them. DMTCP hangs on one that is shared with a process outside the job.
fn close_inherited() {
    let open = decent_store::disk::list("/proc/self/fd".as_ref()).into_iter().flatten();
    for number in open.filter_map(|(name, _)| name.parse::<i32>().ok()).filter(|&it| it > 2) {
        let _ = nix::unistd::close(number);
    }
}

/// Counts time spent suspended too, as a lease must.
fn now() -> Moment {
    Moment(
        rustix::time::clock_gettime(rustix::time::ClockId::Boottime).try_into().unwrap_or_default(),
    )
}

/// As a shell reports it.
fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or(128 + status.signal().unwrap_or(0))
}

/// Hexadecimal digits that nobody can guess.
fn secret() -> std::io::Result<String> {
    let mut bytes = [0; 32];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(decent_model::Digest::of(&bytes).to_string())
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
