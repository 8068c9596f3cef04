//! Ranks trade their addresses as MPI starts, and those are of no use after a move. So they all
//! connect then, and a checkpoint that is taken meanwhile is marked as unfit to keep.
//!
//! Over UCX's TCP, MPICH often hangs as it ends: a rank waits for a peer to acknowledge a disconnection,
//! when that peer has stopped listening. So the ranks meet first, and then disconnect unacknowledged.

use crate::{anchor, symbols::Symbol};
use std::{
    ffi::{CStr, c_int, c_void},
    ptr::null_mut,
    sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst},
};

static STARTING: AtomicU32 = AtomicU32::new(0);
static PARTING: AtomicBool = AtomicBool::new(false);

/// Of MPICH's ABI.
const WORLD: c_int = 0x4400_0000;
const OPEN_MPI: &CStr = c"libmpi.so.40";
const MPICH: [&CStr; 2] = [c"libmpich.so.12", c"libmpi.so.12"];

pub fn is_starting() -> bool {
    STARTING.load(SeqCst) > 0
}

/// For an MPI that was loaded privately, as Python loads it.
unsafe fn find<F>(libraries: &[&CStr], name: &CStr) -> Option<F> {
    // SAFETY: the names are C strings, and the caller knows the function's type.
    libraries.iter().find_map(|library| unsafe {
        let handle =
            libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD).as_mut()?;
        let address: *mut c_void = libc::dlsym(handle, name.as_ptr()).as_mut()?;
        Some(std::mem::transmute_copy(&address))
    })
}

unsafe fn real<F: Copy>(next: &Symbol, name: &CStr) -> Option<F> {
    // SAFETY: the caller knows the function's type.
    unsafe { next.get().or_else(|| find(&[OPEN_MPI, MPICH[0], MPICH[1]], name)) }
}

/// Open MPI has a setting for this, and MPICH has none. The handles are those of its ABI.
unsafe fn connect_all() -> Option<()> {
    const BYTE: c_int = 0x4c00_010d;
    type Ask = unsafe extern "C" fn(c_int, *mut c_int) -> c_int;
    type Post =
        unsafe extern "C" fn(*mut c_void, c_int, c_int, c_int, c_int, c_int, *mut c_int) -> c_int;
    type Wait = unsafe extern "C" fn(c_int, *mut c_int, usize) -> c_int;
    const IGNORE_STATUS: usize = 1;
    // SAFETY: these are the signatures in MPICH's mpi.h, and MPI has started.
    unsafe {
        let (mut rank, mut size, mut requests) = (0, 0, [0; 2]);
        find::<Ask>(&MPICH, c"PMPI_Comm_rank")?(WORLD, &mut rank);
        find::<Ask>(&MPICH, c"PMPI_Comm_size")?(WORLD, &mut size);
        let (receive, send) =
            (find::<Post>(&MPICH, c"PMPI_Irecv")?, find::<Post>(&MPICH, c"PMPI_Issend")?);
        let wait = find::<Wait>(&MPICH, c"PMPI_Waitall")?;
        for step in 1..size {
            receive(null_mut(), 0, BYTE, (rank + size - step) % size, 0, WORLD, &mut requests[0]);
            send(null_mut(), 0, BYTE, (rank + step) % size, 0, WORLD, &mut requests[1]);
            wait(2, requests.as_mut_ptr(), IGNORE_STATUS);
        }
    }
    Some(())
}

unsafe fn start(next: &Symbol, name: &CStr, [a, b, c, d]: [usize; 4]) -> c_int {
    type Init = unsafe extern "C" fn(usize, usize, usize, usize) -> c_int;
    // SAFETY: the caller has met MPI's terms. `MPI_Init` ignores the last two registers.
    unsafe {
        let real = real::<Init>(next, name);
        let outermost = STARTING.fetch_add(1, SeqCst) == 0;
        let code = real.map_or(-1, |real| real(a, b, c, d));
        if outermost && code == 0 && !anchor::has(b"mana") {
            connect_all();
        }
        STARTING.fetch_sub(1, SeqCst);
        code
    }
}

unsafe fn finish(next: &Symbol, name: &CStr, []: [usize; 0]) -> c_int {
    // SAFETY: these are the signatures in mpi.h, and the caller has met MPI's terms.
    unsafe {
        if !anchor::has(b"mana")
            && let Some(meet) =
                find::<unsafe extern "C" fn(c_int) -> c_int>(&MPICH, c"PMPI_Barrier")
            && !PARTING.swap(true, SeqCst)
        {
            meet(WORLD);
        }
        real::<unsafe extern "C" fn() -> c_int>(next, name).map_or(-1, |real| real())
    }
}

macro_rules! wrap {
    ($name:ident $text:literal => $body:ident($($argument:ident),*)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: usize),*) -> c_int {
            static NEXT: Symbol = Symbol::new($text);
            // SAFETY: the caller has met MPI's terms.
            unsafe { $body(&NEXT, $text, [$($argument),*]) }
        }
    };
}

wrap!(MPI_Init c"MPI_Init" => start(a, b, c, d));
wrap!(PMPI_Init c"PMPI_Init" => start(a, b, c, d));
wrap!(MPI_Init_thread c"MPI_Init_thread" => start(a, b, c, d));
wrap!(PMPI_Init_thread c"PMPI_Init_thread" => start(a, b, c, d));
wrap!(MPI_Finalize c"MPI_Finalize" => finish());
wrap!(PMPI_Finalize c"PMPI_Finalize" => finish());

/// Null means that it is done. The endpoint is closed with its worker, once all ranks have got that far.
#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_disconnect_nb(endpoint: *mut c_void) -> *mut c_void {
    const NAME: &CStr = c"ucp_disconnect_nb";
    static NEXT: Symbol = Symbol::new(NAME);
    if PARTING.load(SeqCst) {
        return null_mut();
    }
    // SAFETY: this is the signature in ucp.h.
    unsafe {
        let real = NEXT.get::<unsafe extern "C" fn(*mut c_void) -> *mut c_void>();
        real.or_else(|| find(&[c"libucp.so.0"], NAME)).map_or(null_mut(), |real| real(endpoint))
    }
}
