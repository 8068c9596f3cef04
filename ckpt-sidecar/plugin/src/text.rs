//! Paths on the stack.

use std::ffi::CStr;

pub const LONGEST: usize = libc::PATH_MAX as usize;

pub struct Text([u8; LONGEST]);

impl Text {
    /// `None` if it is too long to be a path.
    pub fn of(parts: &[&[u8]]) -> Option<Self> {
        let (mut text, mut length) = (Self([0; LONGEST]), 0);
        for part in parts {
            text.0[..LONGEST - 1].get_mut(length..length + part.len())?.copy_from_slice(part);
            length += part.len();
        }
        Some(text)
    }

    pub fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }

    /// # Safety
    /// `buffer` must have room for [`LONGEST`] bytes.
    pub unsafe fn write_to(&self, buffer: *mut std::ffi::c_char) {
        let bytes = self.as_c_str().to_bytes_with_nul();
        // SAFETY: by the caller's word.
        unsafe { buffer.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }
}

pub fn parent(path: &[u8]) -> &[u8] {
    &path[..path.iter().rposition(|&byte| byte == b'/').unwrap_or(0)]
}

pub fn name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}
