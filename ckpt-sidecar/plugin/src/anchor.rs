//! The job's directory on this node. It has the same path on every node and in every attempt, and
//! this library is loaded through a link in it.

use crate::text::{self, Text};
use rustix::fs::{Access, Mode, OFlags, RawDir};
use std::{
    ffi::{CStr, c_void},
    mem::MaybeUninit,
    os::fd::BorrowedFd,
    os::fd::{IntoRawFd, OwnedFd},
    sync::OnceLock,
};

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

/// Each descriptor that this process has open. Another thread may close one meanwhile.
pub fn each_descriptor(mut visit: impl FnMut(BorrowedFd)) {
    let Ok(listing) = rustix::fs::open(c"/proc/self/fd", OFlags::DIRECTORY, Mode::empty()) else {
        return;
    };
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(&listing, &mut buffer);
    while let Some(Ok(entry)) = entries.next() {
        if let Some(number) = entry.file_name().to_str().ok().and_then(|name| name.parse().ok()) {
            // SAFETY: a call on one that has been closed only fails.
            visit(unsafe { BorrowedFd::borrow_raw(number) });
        }
    }
    close(listing);
}

/// Dropping it would call the C library's `close`, and so DMTCP's.
pub fn close(file: OwnedFd) {
    // SAFETY: we own it.
    unsafe { rustix::io::close(file.into_raw_fd()) }
}
