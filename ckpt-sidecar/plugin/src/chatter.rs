//! DMTCP warns of much that is harmless, on the job's own standard error. That would litter its log,
//! and if it is a pipe, wreck the checkpoint that is draining it. So the warnings get a file.

use crate::anchor::{close, path};
use rustix::fs::{Mode, OFlags};
use std::{
    mem::ManuallyDrop,
    os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd},
};

/// `PROTECTED_STDERR_FD`, which begins as a copy of the first process's standard error.
const CHATTER: i32 = 828;

pub fn divert() {
    // SAFETY: the descriptors are only borrowed. DMTCP keeps its own open.
    let (errors, mut chatter) =
        unsafe { (BorrowedFd::borrow_raw(2), ManuallyDrop::new(OwnedFd::from_raw_fd(CHATTER))) };
    let identity = |descriptor: BorrowedFd| {
        rustix::fs::fstat(descriptor).ok().map(|file| (file.st_dev, file.st_ino))
    };
    if identity(errors) == identity(chatter.as_fd())
        && let Some(path) = path(b"run/dmtcp.log")
        && let Ok(log) = rustix::fs::open(
            path.as_c_str(),
            OFlags::CREATE | OFlags::WRONLY | OFlags::APPEND,
            Mode::RUSR | Mode::WUSR,
        )
    {
        let _ = rustix::io::dup2(&log, &mut chatter);
        close(log);
    }
}

/// `dmtcp::emitLogMessage`, which in DMTCP 5.0 passes that descriptor by after an `exec`.
#[unsafe(export_name = "_ZN5dmtcp14emitLogMessageEPKcm")]
unsafe extern "C" fn emit(text: *const u8, length: usize) {
    // SAFETY: DMTCP passes that many bytes, and keeps its descriptor open.
    let _ = unsafe {
        rustix::io::write(BorrowedFd::borrow_raw(CHATTER), std::slice::from_raw_parts(text, length))
    };
}
