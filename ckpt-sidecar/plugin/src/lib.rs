//! `libdecent_dmtcp.so`, which DMTCP loads into each of a job's processes, ahead of its own library.
//!
//! It mends restarts across [`hosts`] and [`forks`] and [`connections`] during a checkpoint, follows moved [`paths`], hands [`launchers`] to the sidecar,
//! marks the start of [`mpi`], lets a job outlive a [`warning`], and holds the job still while its
//! files are saved. It hears from the sidecar through files in the [`anchor`].
//!
//! Most of this runs inside other people's system calls, or with their threads stopped at any point.
//! So it allocates nothing, and its own system calls go straight to the kernel, unseen by DMTCP.

#![allow(unsafe_code, reason = "this crate is the C boundary")]

mod anchor;
mod chatter;
mod connections;
mod forks;
mod hosts;
mod launchers;
mod mana;
mod mpi;
mod paths;
mod symbols;
mod text;
mod warning;

use std::ffi::{CStr, c_char, c_int, c_void};
use symbols::next;
use text::Text;

// From `DmtcpEvent_t`, which is the same in DMTCP 4.2 and 5.0.
const INIT: c_int = 0;
const PRE_EXEC: c_int = 2;
const FORKED: c_int = 6;
const PRE_SUSPEND: c_int = 15;
const PRE_CHECKPOINT: c_int = 16;
const RESUME: c_int = 17;
const RESTART: c_int = 18;
const RUNNING: c_int = 19;
const VIRTUAL_TO_REAL_PATH: c_int = 25;

/// `DmtcpPluginDescriptor_t`.
#[repr(C)]
struct Descriptor {
    /// The version of the interface, and five lines for people.
    texts: [*const c_char; 6],
    hook: unsafe extern "C" fn(c_int, *mut c_void),
}

/// # Safety
/// Only DMTCP may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dmtcp_initialize_plugin() {
    let texts = [c"4", c"", c"decentsched", c"", c"", c"DecentSched"].map(CStr::as_ptr);
    // SAFETY: these are the signatures in dmtcp.h, and the texts are static.
    unsafe {
        if let Some(register) = next!(c"dmtcp_register_plugin", fn(Descriptor)) {
            register(Descriptor { texts, hook });
        }
        if let Some(others) = next!(c"dmtcp_initialize_plugin", fn()) {
            others();
        }
    }
}

unsafe extern "C" fn hook(event: c_int, data: *mut c_void) {
    match event {
        INIT => {
            symbols::find_early();
            anchor::find();
            chatter::divert();
            paths::load();
            warning::shield();
        }
        RUNNING => forks::open(),
        FORKED => {
            forks::forget_others();
            warning::adopt();
        }
        RESTART => {
            mana::free_descriptors();
            paths::load();
            warning::adopt();
        }
        // SAFETY: the data of this event is `preExec`.
        PRE_EXEC => unsafe { launchers::divert(&mut *data.cast()) },
        // SAFETY: the data of this one points to a path, in a buffer of PATH_MAX bytes.
        VIRTUAL_TO_REAL_PATH => unsafe { paths::follow_in_place(*data.cast()) },
        PRE_SUSPEND => {
            connections::await_accepts();
            forks::close();
            aim();
        }
        PRE_CHECKPOINT if mpi::is_starting() => anchor::touch(b"unready"),
        RESUME => {
            while anchor::has(b"hold") {
                nap();
            }
        }
        _ => {}
    }
}

fn nap() {
    let _ = rustix::thread::nanosleep(&rustix::time::Timespec { tv_sec: 0, tv_nsec: 2_000_000 });
}

/// Images go to a link beside the group's temporary directory, which the sidecar points at a space
/// with room. DMTCP records their path, and would otherwise resolve the link at a restart.
fn aim() {
    // SAFETY: these are the signatures in dmtcp.h. DMTCP copies the path.
    unsafe {
        let temporary = symbols::TEMPORARY_DIR.get::<unsafe extern "C" fn() -> *const c_char>();
        let set = symbols::SET_IMAGE_DIR.get::<unsafe extern "C" fn(*const c_char) -> c_int>();
        if let Some((temporary, set)) = temporary.zip(set)
            && let Some(images) =
                Text::of(&[text::parent(CStr::from_ptr(temporary()).to_bytes()), b"/images"])
        {
            set(images.as_c_str().as_ptr());
        }
    }
}
