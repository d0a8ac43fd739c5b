//! The calls that aya does not offer.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::from_ref;

use aya_obj::generated::{BPF_F_ALLOW_MULTI, bpf_attach_type, bpf_cmd};
use vaultsudo_common::kernel::SessionState;

/// Attaches with no link, so the cgroup itself holds the program: there is nothing to pin, and
/// nothing that the daemon's death could release. No cgroup beneath can override it.
pub fn attach(program: BorrowedFd, cgroup: BorrowedFd, point: bpf_attach_type) -> io::Result<()> {
    let request =
        [cgroup.as_raw_fd() as u32, program.as_raw_fd() as u32, point as u32, BPF_F_ALLOW_MULTI];
    // SAFETY: these are the first four fields of the command's attributes, and hold no pointer.
    unsafe { bpf(bpf_cmd::BPF_PROG_ATTACH, &request) }
}

/// Writes the storage of the cgroup `state.id`, which attaching made.
pub fn set_state(map: BorrowedFd, state: &SessionState) -> io::Result<()> {
    #[repr(C)]
    struct Update {
        map: u32,
        padding: u32,
        key: u64,
        value: u64,
    }
    let (key, value) = (from_ref(&state.id) as u64, from_ref(state) as u64);
    let request = Update { map: map.as_raw_fd() as u32, padding: 0, key, value };
    // SAFETY: the kernel only reads the key and the value, which have the map's own types.
    unsafe { bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, &request) }
}

/// # Safety
/// `request` must be the start of `bpf_attr` for `command`. The kernel takes the rest as zero.
unsafe fn bpf<T>(command: bpf_cmd, request: &T) -> io::Result<()> {
    // SAFETY: the pointer and the size agree, and the caller answers for the content.
    match unsafe { libc::syscall(libc::SYS_bpf, command as u32, from_ref(request), size_of::<T>()) }
    {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// glibc keeps freed memory unless it is asked.
pub fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
