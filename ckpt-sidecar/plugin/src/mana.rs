//! What only a job under MANA needs.

use crate::anchor;
use std::os::fd::AsRawFd;

/// Closes the descriptors with which the sidecar kept MANA's fresh MPI off the program's own.
pub fn free_descriptors() {
    let Some(Ok(filler)) = anchor::path(b"mana").map(|path| rustix::fs::stat(path.as_c_str()))
    else {
        return;
    };
    anchor::each_descriptor(|descriptor| {
        let found = rustix::fs::fstat(descriptor);
        if found.is_ok_and(|it| (it.st_dev, it.st_ino) == (filler.st_dev, filler.st_ino)) {
            // SAFETY: nothing in the process knows of it.
            unsafe { rustix::io::close(descriptor.as_raw_fd()) }
        }
    });
}
