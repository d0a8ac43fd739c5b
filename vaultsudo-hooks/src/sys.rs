//! The calls that aya does not offer.

use std::cell::Cell;
use std::ffi::CString;
use std::fs::File;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::ptr::from_ref;

use aya::Pod;
use aya_obj::generated::{BPF_F_ALLOW_MULTI, bpf_attach_type, bpf_cmd, bpf_prog_type};
use rustix::net::{self, AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SocketType};
use vaultsudo_common::kernel::SessionState;
use vaultsudo_common::kernel::lsm::{Key, Member, Report, Terms};

/// Lets aya pass a shared layout to the kernel.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

// SAFETY: it is all integers, with no padding.
unsafe impl Pod for Plain<Key> {}
// SAFETY: likewise.
unsafe impl Pod for Plain<Member> {}
// SAFETY: likewise.
unsafe impl Pod for Plain<Terms> {}

pub fn read_report(bytes: &[u8]) -> Report {
    assert_eq!(bytes.len(), size_of::<Report>(), "a new layout has new pins");
    // SAFETY: there are enough bytes, and any make a report.
    unsafe { bytes.as_ptr().cast::<Report>().read_unaligned() }
}

/// Offers the kernel an LSM program that names no hook. One that takes such programs finds it
/// invalid, and one that does not refuses before it looks.
pub fn lsm_refusal() -> Option<io::Error> {
    const RETURN_ZERO: [[u8; 8]; 2] = [[0xb7, 0, 0, 0, 0, 0, 0, 0], [0x95, 0, 0, 0, 0, 0, 0, 0]];
    #[repr(C)]
    struct Load {
        kind: u32,
        length: u32,
        code: u64,
        license: u64,
    }
    let (code, license) = (from_ref(&RETURN_ZERO) as u64, c"GPL".as_ptr() as u64);
    let request = Load { kind: bpf_prog_type::BPF_PROG_TYPE_LSM as u32, length: 2, code, license };
    // SAFETY: the kernel only reads the two constants.
    let error = unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, &request) }.err();
    error.filter(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

/// Has a child join the cgroup, send a new socket, and delete the files. Gives its first error.
pub fn delete_from_cgroup(procs: File, to: UnixStream, files: [&Path; 2]) -> io::Result<io::Error> {
    let [first, second] = files.map(|file| CString::new(file.as_os_str().as_bytes()));
    let files = [first?, second?];
    let work = move || {
        rustix::io::write(&procs, b"0")?;
        let socket = net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?;
        let (fds, mut room) = ([socket.as_fd()], [MaybeUninit::uninit(); 64]);
        let mut message = SendAncillaryBuffer::new(&mut room);
        message.push(SendAncillaryMessage::ScmRights(&fds));
        net::sendmsg(&to, &[IoSlice::new(&[0])], &mut message, net::SendFlags::empty())?;
        files.iter().try_for_each(|file| rustix::fs::unlink(file.as_c_str()))?;
        Err(rustix::io::Errno::CANCELED.into())
    };
    // SAFETY: `work` only makes system calls. It always fails, so nothing is executed.
    let child = unsafe { Command::new("/").pre_exec(work).spawn() };
    child.err().ok_or_else(|| io::Error::other("its process was killed"))
}

/// Attaches with no link, so the cgroup itself holds the program: there is nothing to pin, and
/// nothing that the daemon's death could release. No cgroup beneath can override it.
pub fn attach(program: BorrowedFd, cgroup: BorrowedFd, point: bpf_attach_type) -> io::Result<()> {
    let request =
        [cgroup.as_raw_fd() as u32, program.as_raw_fd() as u32, point as u32, BPF_F_ALLOW_MULTI];
    // SAFETY: these are the first four fields of the command's attributes, and hold no pointer.
    unsafe { bpf(bpf_cmd::BPF_PROG_ATTACH, &request) }
}

/// Whether the cgroup itself holds a program there. Not where the kernel knows no such point.
pub fn holds_programs(cgroup: BorrowedFd, point: bpf_attach_type) -> bool {
    const COUNT: usize = 6;
    let mut fields = [0; 16];
    fields[..2].copy_from_slice(&[cgroup.as_raw_fd() as u32, point as u32]);
    let request = Cell::new(fields);
    // SAFETY: these are all of the command's attributes, with null pointers, and may be written.
    unsafe { bpf(bpf_cmd::BPF_PROG_QUERY, &request) }.is_ok() && request.get()[COUNT] > 0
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

/// For the heaps of other threads than the first, whose ends `malloc_trim` leaves alone.
pub fn keep_no_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: sets a number.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 128 << 10);
    }
}
