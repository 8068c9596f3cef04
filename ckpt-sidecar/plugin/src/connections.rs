//! DMTCP breaks a connection that has not yet been accepted. So none is begun once the sidecar has
//! announced a checkpoint, and those that are waiting get time to be accepted.

use crate::{anchor, nap, symbols::next};
use rustix::event::{PollFd, PollFlags, Timespec};
use std::{
    ffi::c_int,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

/// About two seconds.
const ACCEPT_NAPS: u32 = 1000;

static HAS_CALLED_OUT: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
unsafe extern "C" fn connect(socket: c_int, address: *const libc::sockaddr, length: u32) -> c_int {
    // SAFETY: the caller has met the C function's terms.
    unsafe {
        let is_inet =
            address.as_ref().is_some_and(|address| c_int::from(address.sa_family) == libc::AF_INET);
        let is_first_call = is_inet && !HAS_CALLED_OUT.swap(true, Relaxed);
        while anchor::has(b"hold") && !crate::forks::is_checkpoint_thread() {
            // A daemon that is calling its launcher has an address that will be no use after a move.
            if is_first_call {
                anchor::touch(b"unready");
            }
            nap();
        }
        next!(c"connect", fn(c_int, *const libc::sockaddr, u32) -> c_int)
            .map_or(-1, |real| real(socket, address, length))
    }
}

pub fn await_accepts() {
    for _ in 0..ACCEPT_NAPS {
        let mut is_waiting = false;
        anchor::each_descriptor(|socket| {
            is_waiting |= rustix::net::sockopt::socket_acceptconn(socket) == Ok(true)
                && rustix::event::poll(
                    &mut [PollFd::new(&socket, PollFlags::IN)],
                    Some(&Timespec::default()),
                ) == Ok(1);
        });
        if !is_waiting {
            return;
        }
        nap();
    }
}
