//! Two faults that strike a job which forks or execs as a checkpoint begins.
//!
//! Until it has stopped the job's threads, DMTCP takes such a call for one of its own, and lets the new
//! process run outside it. So those threads are told that no checkpoint has begun. But a thread that
//! then queued for DMTCP's lock would be stopped there, and hang the checkpoint. So it waits beside it.

use crate::{
    nap,
    symbols::{LOCK, STATE},
};
use std::{
    ffi::c_int,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

// From `WorkerState::eWorkerState`.
const UNKNOWN: c_int = 0;
const RUNNING: c_int = 1;
const PRE_SUSPEND: c_int = 2;

static LOOKING: AtomicBool = AtomicBool::new(false);
static IS_CLOSED: AtomicBool = AtomicBool::new(false);
static QUEUEING: AtomicUsize = AtomicUsize::new(0);
static CHECKPOINT_THREAD: AtomicUsize = AtomicUsize::new(0);

fn this_thread() -> usize {
    // SAFETY: it has no terms.
    unsafe { libc::pthread_self() as usize }
}

pub fn is_checkpoint_thread() -> bool {
    CHECKPOINT_THREAD.load(SeqCst) == this_thread()
}

/// On the checkpoint thread, as it begins one.
pub fn close() {
    IS_CLOSED.store(true, SeqCst);
    while QUEUEING.load(SeqCst) > 0 {
        nap();
    }
}

/// In a new process, none of the parent's other threads exist.
pub fn forget_others() {
    QUEUEING.store(0, SeqCst);
}

/// On the checkpoint thread, whenever the process starts or goes on.
pub fn open() {
    IS_CLOSED.store(false, SeqCst);
    CHECKPOINT_THREAD.store(this_thread(), SeqCst);
}

/// `dmtcp::WorkerState::currentState()`.
#[unsafe(export_name = "_ZN5dmtcp11WorkerState12currentStateEv")]
extern "C" fn current_state() -> c_int {
    // Looking the real one up asks for the state too.
    if !STATE.is_found() && LOOKING.swap(true, SeqCst) {
        return UNKNOWN;
    }
    // SAFETY: this is its signature.
    match unsafe { STATE.get::<unsafe extern "C" fn() -> c_int>().map_or(UNKNOWN, |state| state()) }
    {
        PRE_SUSPEND if !is_checkpoint_thread() => RUNNING,
        state => state,
    }
}

/// `dmtcp::ThreadSync::wrapperExecutionLockLockExcl()`.
#[unsafe(export_name = "_ZN5dmtcp10ThreadSync28wrapperExecutionLockLockExclEv")]
extern "C" fn lock() {
    QUEUEING.fetch_add(1, SeqCst);
    while IS_CLOSED.load(SeqCst) && !is_checkpoint_thread() {
        QUEUEING.fetch_sub(1, SeqCst);
        nap();
        QUEUEING.fetch_add(1, SeqCst);
    }
    // SAFETY: this is its signature.
    unsafe { LOCK.get::<unsafe extern "C" fn()>().inspect(|lock| lock()) };
    QUEUEING.fetch_sub(1, SeqCst);
}
