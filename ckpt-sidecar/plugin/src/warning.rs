//! A batch system warns of the end with SIGTERM to every process, and most would die of it before
//! they could be saved. So that one signal is dropped: the sidecar hears it too, and ends the job
//! after a checkpoint. A SIGTERM from anyone else does what the program has asked.

use crate::{anchor, symbols::next, text::Text};
use libc::{SA_RESTART, SA_SIGINFO, SIG_DFL, SIG_ERR, SIG_IGN, SIGTERM, sighandler_t, siginfo_t};
use std::{
    ffi::{c_int, c_void},
    io::Write,
    ptr::{null, null_mut},
    sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst},
};

const DAEMONS: [&[u8]; 2] = [b"slurmstepd\n", b"pbs_mom\n"];

/// What the program has asked for.
static HANDLER: AtomicUsize = AtomicUsize::new(SIG_DFL);
static FLAGS: AtomicI32 = AtomicI32::new(0);
/// The process that those belong to. A child of `vfork` shares them, and must not change them.
static OWNER: AtomicI32 = AtomicI32::new(0);

fn real_pid() -> i32 {
    rustix::process::getpid().as_raw_pid()
}

pub fn adopt() {
    OWNER.store(real_pid(), SeqCst);
}

pub fn shield() {
    adopt();
    // SAFETY: `sigaction` is plain data.
    unsafe {
        let mut inherited = std::mem::zeroed();
        pass_on(SIGTERM, null(), &mut inherited);
        set(SIGTERM, &inherited, null_mut());
    }
}

unsafe fn pass_on(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
    // SAFETY: the caller has met the terms of `sigaction`.
    unsafe {
        next!(c"sigaction", fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int)
            .map_or(-1, |real| real(signal, new, old))
    }
}

#[unsafe(export_name = "sigaction")]
unsafe extern "C" fn set(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: the caller has met the terms of `sigaction`.
    unsafe {
        if signal != SIGTERM || OWNER.load(SeqCst) != real_pid() {
            return pass_on(signal, new, old);
        }
        let (before, mut wanted) =
            ((HANDLER.load(SeqCst), FLAGS.load(SeqCst)), new.as_ref().copied());
        if let Some(action) = wanted.as_mut().filter(|action| action.sa_sigaction != SIG_IGN) {
            HANDLER.store(action.sa_sigaction, SeqCst);
            FLAGS.store(action.sa_flags, SeqCst);
            action.sa_flags |=
                SA_SIGINFO | if action.sa_sigaction == SIG_DFL { SA_RESTART } else { 0 };
            action.sa_sigaction = filter as *const () as usize;
        }
        let code = pass_on(signal, wanted.as_ref().map_or(null(), |action| action), old);
        if let Some(old) =
            old.as_mut().filter(|old| old.sa_sigaction == filter as *const () as usize)
        {
            (old.sa_sigaction, old.sa_flags) = before;
        }
        code
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn signal(signal: c_int, handler: sighandler_t) -> sighandler_t {
    // SAFETY: the caller has met the terms of `signal`, and `sigaction` is plain data.
    unsafe {
        if signal != SIGTERM {
            return next!(c"signal", fn(c_int, sighandler_t) -> sighandler_t)
                .map_or(SIG_ERR, |real| real(signal, handler));
        }
        let mut old: libc::sigaction = std::mem::zeroed();
        let new = libc::sigaction { sa_sigaction: handler, sa_flags: SA_RESTART, ..old };
        if set(signal, &new, &mut old) == 0 { old.sa_sigaction } else { SIG_ERR }
    }
}

fn is_batch_system(pid: i32, uid: u32) -> bool {
    let (mut digits, mut name) = ([0; 12], [0; 32]);
    let _ = write!(&mut digits[..], "{pid}");
    let digits = digits.split(|&byte| byte == 0).next().unwrap_or_default();
    match anchor::read(Text::of(&[b"/proc/", digits, b"/comm"]), &mut name) {
        // Some sites hide other users' processes.
        [] => uid == 0 && !rustix::process::geteuid().is_root(),
        name => DAEMONS.contains(&name),
    }
}

unsafe extern "C" fn filter(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes valid information, and the handler is called as its flags say.
    unsafe {
        if is_batch_system((*info).si_pid(), (*info).si_uid()) {
            return;
        }
        match HANDLER.load(SeqCst) {
            SIG_DFL => {
                pass_on(signal, &std::mem::zeroed(), null_mut());
                let _ = rustix::process::kill_process(
                    rustix::process::getpid(),
                    rustix::process::Signal::TERM,
                );
            }
            handler if FLAGS.load(SeqCst) & SA_SIGINFO != 0 => {
                std::mem::transmute::<usize, extern "C" fn(c_int, *mut siginfo_t, *mut c_void)>(
                    handler,
                )(signal, info, context)
            }
            handler => std::mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
        }
    }
}
