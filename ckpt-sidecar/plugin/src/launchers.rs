//! A program that starts processes on other nodes would start them outside DMTCP. So whenever the
//! job runs one, by any path, `decent-ckpt launcher` runs in its place.

use crate::{anchor, paths, text};
use rustix::fs::Access;
use std::ffi::{CStr, c_char, c_int};

/// Each may also have a suffix, as in `mpiexec.hydra`.
const NAMES: [&str; 16] = [
    "decent-mpirun",
    "decent-rsh",
    "srun",
    "mpirun",
    "mpiexec",
    "orterun",
    "prterun",
    "mpirun_rsh",
    "ssh",
    "rsh",
    "pdsh",
    "pbsdsh",
    "pbs_tmrsh",
    "aprun",
    "jsrun",
    "ibrun",
];
const SUFFIXES: [&str; 4] = ["", ".hydra", ".mpich", ".openmpi"];

/// `DmtcpEventData_t::preExec`.
#[repr(C)]
pub struct Exec {
    _descriptor: c_int,
    /// In a buffer of PATH_MAX bytes.
    file: *mut c_char,
    room: usize,
    arguments: *mut *const c_char,
}

/// # Safety
/// `exec` must come from DMTCP.
pub unsafe fn divert(exec: &mut Exec) {
    // SAFETY: the path has its buffer, and the arguments end with a null within their room.
    unsafe {
        paths::follow_in_place(exec.file);
        let file = CStr::from_ptr(exec.file);
        let (path, name) = (file.to_bytes(), text::name(file.to_bytes()));
        let is_named = |launcher: &str| {
            name.strip_prefix(launcher.as_bytes())
                .is_some_and(|rest| SUFFIXES.iter().any(|suffix| suffix.as_bytes() == rest))
        };
        // The sidecar runs the real one as `DIR/./NAME`, and a search of PATH tries many that are not there.
        if !NAMES.into_iter().any(is_named)
            || text::parent(path).ends_with(b"/.")
            || path != name && rustix::fs::access(file, Access::EXEC_OK).is_err()
        {
            return;
        }
        let count = (0..exec.room).take_while(|&at| !(*exec.arguments.add(at)).is_null()).count();
        let Some(sidecar) =
            anchor::path(b"bin/decent-ckpt").filter(|_| count > 0 && count + 4 < exec.room)
        else {
            return;
        };
        // The buffer's second half keeps the old path.
        let kept = exec.file.add(text::LONGEST / 2);
        if path.len() >= text::LONGEST / 2 {
            return;
        }
        kept.copy_from(exec.file, path.len() + 1);
        sidecar.write_to(exec.file);
        exec.arguments.add(4).copy_from(exec.arguments.add(1), count);
        exec.arguments.copy_from(
            [exec.file.cast_const(), c"launcher".as_ptr(), c"--".as_ptr(), kept].as_ptr(),
            4,
        );
    }
}
