//! `decent-ckpt`: supervises one attempt inside its allocation.
//!
//! ```text
//! agent ◀─spool files─▶ run ◀─stdin, stdout─▶ node ──▶ guard     (a pair on each node)
//!                        │                      │ pauses, signals and kills
//!                        └─▶ the user's script ◀┘
//! ```

mod attempt;
mod clamp;
mod commit;
mod crew;
mod files;
mod launch;
mod node;
mod processes;
mod spool;
mod supervisor;
mod talk;

use clap::Parser;
use decent_protocol::lease::Moment;
use std::{
    path::PathBuf,
    process::ExitCode,
    sync::{Mutex, MutexGuard, PoisonError},
};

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
    Node { dir: PathBuf, heartbeat_ms: u64 },
    /// Kill the attempt's processes on this node when standard input closes.
    #[command(hide = true)]
    Guard { dir: PathBuf },
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Commit => commit::request(),
        Command::Run { dir } => attempt::run(&dir),
        Command::Node { dir, heartbeat_ms } => {
            node::run(&dir, std::time::Duration::from_millis(heartbeat_ms))
        }
        Command::Guard { dir } => node::guard(&dir),
    };
    result.map_or_else(
        |error| {
            eprintln!("decent-ckpt: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// Counts time spent suspended too, as a lease must.
fn now() -> Moment {
    Moment(
        rustix::time::clock_gettime(rustix::time::ClockId::Boottime).try_into().unwrap_or_default(),
    )
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
