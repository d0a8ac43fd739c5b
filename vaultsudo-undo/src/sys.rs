//! The calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

/// A file's first bytes, shared with the page cache: what is written outlives a SIGKILL, and costs
/// no system call. It is only ever written to, so no reference leads into it.
pub struct Mapping {
    start: *mut u8,
    length: usize,
}

// SAFETY: the mapping belongs to the process, and writing takes `&mut self`.
unsafe impl Send for Mapping {}

impl Mapping {
    pub fn new(file: &File, length: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses an address that nothing else uses.
        let start =
            unsafe { mmap(std::ptr::null_mut(), length, access, MapFlags::SHARED, file, 0) }?;
        Ok(Self { start: start.cast(), length })
    }

    pub fn size(&self) -> usize {
        self.length
    }

    pub fn write(&mut self, at: usize, bytes: &[u8]) {
        assert!(at <= self.length && bytes.len() <= self.length - at);
        // SAFETY: the range is within the mapping, and `bytes` cannot be.
        unsafe { self.start.add(at).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        // A kill must find the writes in the order in which they were made.
        std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and nothing points into it.
        let _ = unsafe { munmap(self.start.cast(), self.length) };
    }
}

/// Whether nobody has the file open or mapped for writing. That holds until `file` is closed.
pub fn keep_writers_out(file: impl AsFd) -> bool {
    lease(file, libc::F_RDLCK)
}

/// The same for readers too.
pub fn keep_everyone_out(file: impl AsFd) -> bool {
    lease(file, libc::F_WRLCK)
}

fn lease(file: impl AsFd, kind: i32) -> bool {
    static QUIET: std::sync::Once = std::sync::Once::new();
    // A lease that breaks raises SIGIO, which would kill.
    // SAFETY: ignoring a signal runs no code.
    QUIET.call_once(|| _ = unsafe { libc::signal(libc::SIGIO, libc::SIG_IGN) });
    // SAFETY: this call takes integers only.
    unsafe { libc::fcntl(file.as_fd().as_raw_fd(), libc::F_SETLEASE, kind) == 0 }
}
