//! Each attempt has a directory of its own, but a restored process remembers the old one. Paths into
//! any attempt's directory are led through a link in the anchor, as they are used. That holds for the
//! present attempt too, since a process may be saved between the leading and the use.

use crate::{
    anchor,
    symbols::Symbol,
    text::{LONGEST, Text},
};
use rustix::fs::{Access, CWD};
use std::{
    cell::UnsafeCell,
    ffi::{CStr, c_char, c_int},
};

/// The anchor's file `moved`: each directory and its link, all ended by NULs.
struct Moved(UnsafeCell<([u8; 64 << 10], usize)>);

// SAFETY: it is written only before the process's threads start, or while they are stopped.
unsafe impl Sync for Moved {}

static MOVED: Moved = Moved(UnsafeCell::new(([0; _], 0)));

pub fn load() {
    // SAFETY: see `Moved`.
    let (buffer, length) = unsafe { &mut *MOVED.0.get() };
    *length = anchor::read(anchor::path(b"moved"), buffer).len();
}

/// The link, and the rest of the path.
///
/// # Safety
/// `path` must be null or a C string.
unsafe fn split<'a>(path: *const c_char) -> Option<[&'a [u8]; 2]> {
    // SAFETY: see `Moved`, and the caller's word.
    let ((buffer, length), path) =
        unsafe { (&*MOVED.0.get(), CStr::from_ptr(path.as_ref()?).to_bytes()) };
    let mut texts = buffer[..*length].split(|&byte| byte == 0).filter(|_| path.starts_with(b"/"));
    std::iter::from_fn(|| texts.next().zip(texts.next())).find_map(|(old, new)| {
        let rest = path.strip_prefix(old).filter(|rest| matches!(rest, [] | [b'/', ..]))?;
        // The directory itself must not be taken for a link.
        Some([new, if rest.is_empty() { b"/." } else { rest }])
    })
}

/// # Safety
/// `path` must be a C string in a buffer of PATH_MAX bytes.
pub unsafe fn follow_in_place(path: *mut c_char) {
    // SAFETY: by the caller's word.
    unsafe { split(path).and_then(|parts| Text::of(&parts)).inspect(|new| new.write_to(path)) };
}

/// DMTCP asks this of each file that it opens again. Left alone, it would open the old attempt's.
///
/// # Safety
/// Only DMTCP may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dmtcp_get_new_file_path(
    old: *const c_char,
    _: *const c_char,
    new: *mut c_char,
) {
    load();
    // SAFETY: DMTCP passes a C string, and a buffer of PATH_MAX bytes.
    unsafe {
        // It insists that the file exists. One that had been deleted it makes again by itself.
        let exists = |path: &Text| rustix::fs::access(path.as_c_str(), Access::EXISTS).is_ok();
        split(old)
            .and_then(|parts| Text::of(&parts))
            .filter(exists)
            .inspect(|path| path.write_to(new));
    }
}

/// No function that is wrapped has more arguments than this, and all are passed in registers.
type Arguments = [usize; 5];

/// # Safety
/// The arguments must suit the symbol, and those at `paths` must be null or C strings.
unsafe fn pass_on(symbol: &Symbol, paths: &[usize], arguments: Arguments) -> usize {
    // SAFETY: by the caller's word. A function ignores the registers that it has no use for.
    unsafe {
        if let Some((&at, others)) = paths.split_first() {
            return match split(arguments[at] as *const c_char) {
                Some(parts) => pass_on_moved(symbol, (at, parts), others, arguments),
                None => pass_on(symbol, others, arguments),
            };
        }
        let [a, b, c, d, e] = arguments;
        match symbol.get::<unsafe extern "C" fn(usize, usize, usize, usize, usize) -> usize>() {
            Some(function) => function(a, b, c, d, e),
            None => fail(libc::ENOSYS),
        }
    }
}

/// Apart, so that other calls need no stack for a path.
#[inline(never)]
unsafe fn pass_on_moved(
    symbol: &Symbol,
    (at, parts): (usize, [&[u8]; 2]),
    others: &[usize],
    mut arguments: Arguments,
) -> usize {
    let Some(path) = Text::of(&parts) else { return fail(libc::ENAMETOOLONG) };
    arguments[at] = path.as_c_str().as_ptr() as usize;
    // SAFETY: as for `pass_on`.
    unsafe { pass_on(symbol, others, arguments) }
}

fn fail(code: i32) -> usize {
    // SAFETY: each thread has its own.
    unsafe { *libc::__errno_location() = code };
    usize::MAX
}

/// A link outlasts the attempt, and so must name the real directory.
#[unsafe(no_mangle)]
unsafe extern "C" fn symlinkat(target: *const c_char, dir: c_int, path: *const c_char) -> c_int {
    static NEXT: Symbol = Symbol::new(c"symlinkat");
    let mut buffer = [0; LONGEST];
    // SAFETY: the caller has met the C function's terms.
    unsafe {
        let real = split(target).and_then(|[link, rest]| {
            let length =
                rustix::fs::readlinkat_raw(CWD, Text::of(&[link])?.as_c_str(), &mut buffer[..])
                    .ok()?;
            Text::of(&[&buffer[..length], rest])
        });
        let target = real.as_ref().map_or(target, |real| real.as_c_str().as_ptr());
        pass_on(&NEXT, &[2], [target as usize, dir as usize, path as usize, 0, 0]) as c_int
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn symlink(target: *const c_char, path: *const c_char) -> c_int {
    // SAFETY: the caller has met the C function's terms.
    unsafe { symlinkat(target, libc::AT_FDCWD, path) }
}

/// DMTCP asks about the paths of `open`, `access` and a few more. These are the rest, each with the
/// places of its paths.
macro_rules! wrap {
    ($($name:ident $paths:expr),* $(,)?) => {
        $(mod $name {
            pub static NEXT: super::Symbol = super::Symbol::new(
                match std::ffi::CStr::from_bytes_until_nul(concat!(stringify!($name), "\0").as_bytes()) {
                    Ok(name) => name,
                    Err(_) => c"",
                },
            );

            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize) -> usize {
                // SAFETY: the caller has met the C function's terms.
                unsafe { super::pass_on(&NEXT, &$paths, [a, b, c, d, e]) }
            }
        })*

        pub fn find_early() {
            // SAFETY: any symbol has an address.
            $(unsafe { $name::NEXT.get::<usize>() };)*
        }
    };
}

wrap! {
    stat [0], stat64 [0], lstat [0], lstat64 [0], fstatat [1], fstatat64 [1], statx [1],
    statfs [0], statfs64 [0], statvfs [0], statvfs64 [0], faccessat [1], eaccess [0], euidaccess [0],
    chdir [0], mkdir [0], mkdirat [1], mkfifo [0], rmdir [0], unlink [0], unlinkat [1], remove [0],
    rename [0, 1], renameat [1, 3], renameat2 [1, 3], link [0, 1], linkat [1, 3],
    readlinkat [1], scandir [0], scandir64 [0],
    chmod [0], fchmodat [1], chown [0], lchown [0], fchownat [1], truncate [0], truncate64 [0],
    utime [0], utimes [0], utimensat [1], listxattr [0], llistxattr [0], getxattr [0], lgetxattr [0], setxattr [0],
}
