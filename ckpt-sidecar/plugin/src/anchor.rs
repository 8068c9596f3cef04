//! The job's directory on this node. It has the same path on every node and in every attempt, and
//! this library is loaded through a link in it.

use crate::text::{self, Text};
use rustix::fs::{Access, Mode, OFlags};
use std::{
    ffi::{CStr, c_void},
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

/// Dropping it would call the C library's `close`, and so DMTCP's.
pub fn close(file: std::os::fd::OwnedFd) {
    // SAFETY: we own it.
    unsafe { rustix::io::close(std::os::fd::IntoRawFd::into_raw_fd(file)) }
}
