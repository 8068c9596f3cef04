//! The job's directory on this node. It has the same path on every node and in every attempt, and
//! this library is loaded through a link in it.

use crate::text::{self, Text};
use rustix::fs::{Access, Mode, OFlags};
use std::{
    ffi::{CStr, c_void},
    mem::ManuallyDrop,
    os::fd::{AsFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd},
    sync::OnceLock,
};

/// `PROTECTED_STDERR_FD`.
const CHATTER: i32 = 828;

static ANCHOR: OnceLock<&[u8]> = OnceLock::new();

pub fn find() {
    // SAFETY: `Dl_info` is plain data. The loader keeps the name for as long as we are loaded.
    let own = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(find as *const c_void, &mut found) != 0)
            .then(|| CStr::from_ptr(found.dli_fname))
    };
    if let Some(own) = own {
        ANCHOR.get_or_init(|| text::parent(own.to_bytes()));
    }
}

pub fn path(name: &[u8]) -> Option<Text> {
    Text::of(&[ANCHOR.get()?, b"/", name])
}

pub fn has(name: &[u8]) -> bool {
    path(name).is_some_and(|path| rustix::fs::access(path.as_c_str(), Access::EXISTS).is_ok())
}

pub fn touch(name: &[u8]) {
    let flags = OFlags::CREATE | OFlags::WRONLY;
    let made =
        path(name).map(|path| rustix::fs::open(path.as_c_str(), flags, Mode::RUSR | Mode::WUSR));
    made.into_iter().flatten().for_each(close);
}

/// The beginning of a file, and nothing if there is none.
pub fn read(path: Option<Text>, buffer: &mut [u8]) -> &[u8] {
    let file =
        path.and_then(|path| rustix::fs::open(path.as_c_str(), OFlags::RDONLY, Mode::empty()).ok());
    let length = file.and_then(|file| {
        let length = rustix::io::read(&file, &mut *buffer).ok();
        close(file);
        length
    });
    &buffer[..length.unwrap_or(0)]
}

/// DMTCP warns of much that is harmless, on a copy of the first process's standard error. That is
/// turned to a file of its own.
pub fn divert_chatter() {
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

/// Dropping it would call the C library's `close`, and so DMTCP's.
pub fn close(file: OwnedFd) {
    // SAFETY: we own it.
    unsafe { rustix::io::close(file.into_raw_fd()) }
}
