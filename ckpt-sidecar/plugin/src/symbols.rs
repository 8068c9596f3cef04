//! Finding the definitions that come after ours: DMTCP's, the C library's and MPI's. They are found as it runs,
//! so that the plugin loads beside any release of them.

use std::{
    ffi::{CStr, c_char, c_void},
    ptr::null_mut,
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};

unsafe extern "C" {
    /// DMTCP 4.2 wraps `dlsym`, and then skips the first definition of a name whoever asks.
    fn dmtcp_dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
}

pub struct Symbol(&'static CStr, AtomicPtr<c_void>);

impl Symbol {
    pub const fn new(name: &'static CStr) -> Self {
        Self(name, AtomicPtr::new(null_mut()))
    }

    pub fn is_found(&self) -> bool {
        !self.1.load(Relaxed).is_null()
    }

    /// # Safety
    /// `P` must be the symbol's type of pointer.
    pub unsafe fn get<P>(&self) -> Option<P> {
        if self.1.load(Relaxed).is_null() {
            // SAFETY: the name is a C string.
            self.1.store(unsafe { dmtcp_dlsym(libc::RTLD_NEXT, self.0.as_ptr()) }, Relaxed);
        }
        let address = self.1.load(Relaxed);
        // SAFETY: by the caller's word.
        (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
    }
}

/// The next function of this name and signature, if there is one.
macro_rules! next {
    ($name:expr, fn $($signature:tt)*) => {{
        static SYMBOL: $crate::symbols::Symbol = $crate::symbols::Symbol::new($name);
        SYMBOL.get::<unsafe extern "C" fn $($signature)*>()
    }};
}
pub(crate) use next;

pub static TEMPORARY_DIR: Symbol = Symbol::new(c"dmtcp_get_tmpdir");
pub static SET_IMAGE_DIR: Symbol = Symbol::new(c"dmtcp_set_ckpt_dir");
pub static GLOBAL_BARRIER: Symbol = Symbol::new(c"dmtcp_global_barrier");
pub static STATE: Symbol = Symbol::new(c"_ZN5dmtcp11WorkerState12currentStateEv");
pub static LOCK: Symbol = Symbol::new(c"_ZN5dmtcp10ThreadSync28wrapperExecutionLockLockExclEv");
/// `jalib::JSockAddr::ANY`, which begins with a `sockaddr_in`.
pub static ANY_ADDRESS: Symbol = Symbol::new(c"_ZN5jalib9JSockAddr3ANYE");

/// These are used with the job's threads stopped, and one of those may hold the loader's lock.
pub fn find_early() {
    for symbol in [&TEMPORARY_DIR, &SET_IMAGE_DIR, &GLOBAL_BARRIER, &LOCK, &ANY_ADDRESS] {
        // SAFETY: any symbol has an address.
        unsafe { symbol.get::<*mut c_void>() };
    }
    crate::paths::find_early();
}
