//! The calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io::{Error, Result};
use std::ptr;

use libc::c_long;

/// Any system call. The tables hand it only numbers, and addresses of live buffers of the size
/// that the call expects.
pub fn call(number: c_long, arguments: &[usize]) -> Result<usize> {
    let [a, b, c, d, e, f] = std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    // SAFETY: as above. Rust reads a buffer that the kernel writes only after the call.
    let result = unsafe { libc::syscall(number, a, b, c, d, e, f) };
    usize::try_from(result).map_err(|_| Error::last_os_error())
}

/// Maps `content.len()` bytes or more, for good, and copies `content` in at `offset`.
pub fn map_and_fill(
    flags: i32,
    (fd, from): (usize, usize),
    offset: usize,
    content: &[u8],
) -> Result<usize> {
    let (length, access) = (offset + content.len(), libc::PROT_READ | libc::PROT_WRITE);
    let start = call(libc::SYS_mmap, &[0, length, access as usize, flags as usize, fd, from])?;
    let to = ptr::with_exposed_provenance_mut(start + offset);
    // SAFETY: the new mapping is writable, and reaches to the end of the copy.
    unsafe { ptr::copy_nonoverlapping(content.as_ptr(), to, content.len()) };
    Ok(start)
}

/// `unlink` through the 32-bit entry, where system calls have other numbers.
#[cfg(target_arch = "x86_64")]
pub fn unlink_as_i386(path: &CStr) -> Result<()> {
    const UNLINK: i32 = 10;
    let low = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_32BIT;
    let path = map_and_fill(low, (usize::MAX, 0), 0, path.to_bytes_with_nul())?;
    let mut result = UNLINK;
    // SAFETY: the call only reads the path. `rbx` is restored, and what the entry clears is listed.
    unsafe {
        std::arch::asm!(
            "xchg rbx, {path}", "int 0x80", "xchg rbx, {path}",
            path = inout(reg) path => _, inout("eax") result,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _,
        );
    }
    if result < 0 { Err(Error::from_raw_os_error(-result)) } else { Ok(()) }
}

#[cfg(not(target_arch = "x86_64"))]
pub fn unlink_as_i386(_: &CStr) -> Result<()> {
    Err(std::io::ErrorKind::Unsupported.into())
}

/// The address of a value, for [`call`].
pub fn address<T: ?Sized>(value: *const T) -> usize {
    value.cast::<u8>().expose_provenance()
}
