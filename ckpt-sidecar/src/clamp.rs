//! Keeping paused threads paused. Slurm sends SIGCONT before it ends a job, and a job without a
//! lease must not wake even for that moment. A thread that is being traced ignores it.

use nix::{
    sys::{
        ptrace,
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};
use std::collections::HashSet;

/// Only the thread that clamps may call any of this.
#[derive(Default)]
pub struct Clamp(HashSet<Pid>);

impl Clamp {
    /// Some kernels forbid tracing. The thread is then paused again as soon as it is seen to run.
    pub fn hold(&mut self, thread: i32) {
        let thread = Pid::from_raw(thread);
        if ptrace::seize(thread, ptrace::Options::PTRACE_O_EXITKILL).is_ok() {
            let _ = ptrace::interrupt(thread);
            self.0.insert(thread);
        }
    }

    /// A parent does not hear of a traced child's death until the tracer has.
    pub fn reap(&mut self) {
        self.0.retain(|&thread| {
            let status = waitpid(thread, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL));
            !matches!(status, Err(_) | Ok(WaitStatus::Exited(..) | WaitStatus::Signaled(..)))
        });
    }

    /// False if some have yet to stop or to die, and so cannot be let go until a later try.
    pub fn release(&mut self) -> bool {
        self.reap();
        self.0.retain(|&thread| ptrace::detach(thread, None).is_err());
        self.0.is_empty()
    }
}
