//! The calls that have no safe wrapper. All of them rely on this process having one thread.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::signal::{SigHandler, SigSet, Signal};
use rustix::mount::MountAttrFlags;
use rustix::process::Pid;

const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// `struct clone_args` of Linux 5.7.
#[repr(C)]
#[derive(Default)]
struct CloneArgs {
    flags: u64,
    pidfd: u64,
    tids: [u64; 2],
    exit_signal: u64,
    stack_tls_and_set_tid: [u64; 5],
    cgroup: u64,
}

/// Runs `child` in a new process, which exits with what it returns.
pub fn fork(child: impl FnOnce() -> i32) -> io::Result<Pid> {
    // SAFETY: with one thread, no lock is held across the fork.
    branch(unsafe { libc::fork() }.into(), child)
}

/// Like [`fork`], but born in a cgroup and in new namespaces. Returns a pidfd. Moving a process
/// into a cgroup afterwards would wait many milliseconds for an RCU grace period.
pub fn fork_into(
    cgroup: BorrowedFd,
    namespaces: libc::c_int,
    child: impl FnOnce() -> i32,
) -> io::Result<OwnedFd> {
    let mut pidfd = -1;
    let args = CloneArgs {
        flags: CLONE_INTO_CGROUP | (libc::CLONE_PIDFD | namespaces) as u64,
        pidfd: &raw mut pidfd as u64,
        exit_signal: libc::SIGCHLD as u64,
        cgroup: cgroup.as_raw_fd() as u64,
        ..Default::default()
    };
    // SAFETY: without CLONE_VM this is a fork, and the arguments outlive the call.
    branch(unsafe { libc::syscall(libc::SYS_clone3, &args, size_of::<CloneArgs>()) }, child)?;
    // SAFETY: the kernel stored a new descriptor there.
    Ok(unsafe { OwnedFd::from_raw_fd(pidfd) })
}

fn branch(forked: libc::c_long, child: impl FnOnce() -> i32) -> io::Result<Pid> {
    if let Some(pid) = Pid::from_raw(Errno::result(forked)? as i32) {
        return Ok(pid);
    }
    // A panic must not unwind into the parent's code.
    let status = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).unwrap_or(1);
    // SAFETY: ends the process, and runs none of the parent's destructors.
    unsafe { libc::_exit(status) }
}

/// For a forked child, which never returns to the code that owns the other descriptors.
/// Leaves 0, 1 and 2.
pub fn close_all_but(keep: &[&dyn AsFd]) {
    let mut keep: Vec<u32> = keep.iter().map(|fd| fd.as_fd().as_raw_fd() as u32).collect();
    keep.sort_unstable();
    let mut first = 3;
    for kept in keep.into_iter().chain([u32::MAX]) {
        if kept > first {
            // SAFETY: the owners of these descriptors are never used or dropped in this process.
            let closed = unsafe { libc::syscall(libc::SYS_close_range, first, kept - 1, 0) };
            assert_eq!(closed, 0, "close_range: {}", Errno::last());
        }
        first = kept.saturating_add(1);
    }
}

/// Moves to a copy of this mount namespace.
pub fn unshare_mounts() -> rustix::io::Result<()> {
    // SAFETY: only unsharing the descriptor table could leave a descriptor dangling.
    unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNS) }
}

pub fn set_disposition(signal: Signal, disposition: SigHandler) {
    assert!(matches!(disposition, SigHandler::SigDfl | SigHandler::SigIgn));
    // SAFETY: neither disposition runs code. Only SIGKILL and SIGSTOP can fail, and need no change.
    let _ = unsafe { nix::sys::signal::signal(signal, disposition) };
}

/// Ignored and blocked signals would be inherited by the whole session.
pub fn reset_signals() {
    Signal::iterator().for_each(|signal| set_disposition(signal, SigHandler::SigDfl));
    SigSet::empty().thread_set_mask().expect("an empty mask is valid");
}

/// The user namespace that owns a namespace.
pub fn owner_of(namespace: BorrowedFd) -> io::Result<OwnedFd> {
    // SAFETY: this ioctl takes no argument.
    let fd = Errno::result(unsafe { libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS) })?;
    // SAFETY: on success the call returns a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Sets flags on a mount and on all that is beneath it.
pub fn restrict_mounts(tree: BorrowedFd, flags: MountAttrFlags) -> io::Result<()> {
    let attr: [u64; 4] = [flags.bits().into(), 0, 0, 0];
    let at = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    let (tree, size) = (tree.as_raw_fd(), size_of_val(&attr));
    // SAFETY: `attr` has the layout of `struct mount_attr`, and the path is a C string.
    let set =
        unsafe { libc::syscall(libc::SYS_mount_setattr, tree, c"".as_ptr(), at, &attr, size) };
    Errno::result(set)?;
    Ok(())
}

/// Installs a seccomp program and returns its listener. libseccomp before 2.6 cannot ask for
/// `WAIT_KILLABLE_RECV`, without which a signal could get a call performed twice.
pub fn install_filter(program: &[u64]) -> io::Result<OwnedFd> {
    let len = program.len().try_into().map_err(|_| Errno::E2BIG)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut().cast() };
    // Without SPEC_ALLOW, some kernels slow all filtered code with a speculation mitigation.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
        | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
        | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the kernel only reads the program, whose instructions are eight bytes each.
    let fd =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) };
    // SAFETY: on success the call returns a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(Errno::result(fd)? as i32) })
}

/// Sets the limit with this number, or as much of it as this process has itself.
pub fn set_limit(resource: u32, soft: u64, hard: u64) -> io::Result<()> {
    let prlimit = |new: *const [u64; 2], old: *mut [u64; 2]| {
        // SAFETY: each pointer is null or points to the two words of `struct rlimit64`.
        Errno::result(unsafe { libc::syscall(libc::SYS_prlimit64, 0, resource, new, old) })
    };
    if prlimit(&[soft, hard], std::ptr::null_mut()).is_err() {
        let mut own = [0; 2];
        prlimit(std::ptr::null(), &mut own)?;
        prlimit(&[soft.min(own[1]), hard.min(own[1])], std::ptr::null_mut())?;
    }
    Ok(())
}
