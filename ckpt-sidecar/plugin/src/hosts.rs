//! Three faults that keep DMTCP from saving and restoring sockets between hosts. All are mended in
//! its host-local barrier, which this takes the place of.

use crate::{anchor, symbols};
use std::ffi::{CStr, c_char};

/// # Safety
/// Only DMTCP may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dmtcp_local_barrier(name: *const c_char) {
    // SAFETY: DMTCP passes a C string, and this is the signature in dmtcp.h.
    unsafe {
        match CStr::from_ptr(name).to_bytes() {
            b"Socket::Restart_Ns_Send_Queries" => widen_sockets(),
            _ => advertise_this_host(),
        }
        // A socket's other end must have stopped writing before it is drained, on whichever host.
        if let Some(barrier) = symbols::GLOBAL_BARRIER.get::<unsafe extern "C" fn(*const c_char)>()
        {
            barrier(name);
        }
    }
}

/// A restarted process tells its peers to reconnect to "any address", which to each means itself.
fn advertise_this_host() {
    let mut buffer = [0; 4];
    // SAFETY: the symbol is a `sockaddr_in` and more, which only this thread uses.
    unsafe {
        if let Ok(address) = anchor::read(anchor::path(b"address"), &mut buffer).try_into()
            && let Some(any) = symbols::ANY_ADDRESS.get::<*mut libc::sockaddr_in>()
        {
            (*any).sin_addr.s_addr = u32::from_ne_bytes(address);
        }
    }
}

/// Both ends of a socket write back what was in flight before either reads, so all of it must fit.
fn widen_sockets() {
    // It fails for all but sockets. The kernel cuts the size down to its limit.
    anchor::each_descriptor(|socket| {
        _ = rustix::net::sockopt::set_socket_send_buffer_size(socket, 64 << 20)
    });
}
