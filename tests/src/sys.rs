//! The calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::Mode;
use rustix::process::{Gid, Uid, ioctl_tiocsctty, setsid, umask};
use rustix::thread::{self, UnshareFlags};

use crate::user::STAFF;

/// Affects the calling thread only, so tests run side by side.
pub fn unshare(flags: UnshareFlags) -> io::Result<()> {
    assert!(!flags.contains(UnshareFlags::FILES));
    // SAFETY: only unsharing the descriptor table is unsound, and that is not among the flags.
    Ok(unsafe { thread::unshare_unsafe(flags) }?)
}

/// Applies to the mount at `path` and to all beneath it.
pub fn set_read_only(path: &CStr, read_only: bool) -> io::Result<()> {
    let flag = libc::MOUNT_ATTR_RDONLY;
    let (attr_set, attr_clr) = if read_only { (flag, 0) } else { (0, flag) };
    let change = libc::mount_attr { attr_set, attr_clr, propagation: 0, userns_fd: 0 };
    let (here, deep, size) = (libc::AT_FDCWD, libc::AT_RECURSIVE, size_of_val(&change));
    // SAFETY: the path ends in NUL, and `change` is live and has the stated size.
    check(unsafe {
        libc::syscall(libc::SYS_mount_setattr, here, path.as_ptr(), deep, &change, size)
    })
}

pub fn raise_loopback() -> io::Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as _ };
    let request = libc::ifreq { ifr_name, ifr_ifru };
    // SAFETY: this ioctl reads the name and the flags of a live `ifreq`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &request) }.into())
}

/// Makes the command start as after a login: in the cgroup whose `cgroup.procs` is given, leading
/// a session of its own, as `uid`, with no signal ignored and no stray descriptor. With
/// `terminal`, its standard input becomes its controlling terminal.
pub fn log_in(command: &mut Command, cgroup: OwnedFd, uid: u32, terminal: bool) {
    let enter = move || {
        rustix::io::write(&cgroup, b"0")?;
        setsid()?;
        if terminal {
            ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        for signal in 1..32 {
            // SAFETY: restoring the default action installs no handler.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        let on_exec = libc::CLOSE_RANGE_CLOEXEC;
        // SAFETY: this only marks descriptors, and closes none before the exec.
        check(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, on_exec) })?;
        umask(Mode::from_raw_mode(0o022));
        thread::set_thread_groups(&[uid, STAFF].map(Gid::from_raw))?;
        thread::set_thread_gid(Gid::from_raw(uid))?;
        Ok(thread::set_thread_uid(Uid::from_raw(uid))?)
    };
    // SAFETY: the closure makes only system calls. It takes no lock and does not allocate.
    unsafe { command.pre_exec(enter) };
}

fn check(result: libc::c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
