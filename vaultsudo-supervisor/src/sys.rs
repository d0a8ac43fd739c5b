//! The calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU8;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, Result};
use rustix::mm::{MapFlags, ProtFlags, mmap};
use rustix::process::Pid;

const SECCOMP_IOCTL_NOTIF_SET_FLAGS: libc::Ioctl = 0x4008_2104;
const SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP: u64 = 1;

/// One trapped call. Its thread sleeps until it is answered.
#[derive(Clone, Copy)]
pub struct Trap {
    pub id: u64,
    pub tid: u32,
    pub number: libc::c_long,
    pub args: [u64; 6],
}

pub struct Listener(OwnedFd);

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        // Caller and supervisor take turns, so they are quickest on one core. Older kernels than
        // 6.6 refuse this, and are only slower.
        let flags = SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP;
        // SAFETY: this ioctl takes its argument by value.
        unsafe { libc::ioctl(fd.as_raw_fd(), SECCOMP_IOCTL_NOTIF_SET_FLAGS, flags) };
        Self(fd)
    }

    pub fn receive(&self) -> Result<Trap> {
        // SAFETY: the structure is plain integers, and the kernel wants it zeroed.
        let mut got: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        self.ioctl(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut got)?;
        Ok(Trap { id: got.id, tid: got.pid, number: got.data.nr.into(), args: got.data.args })
    }

    /// While this holds, the trap's thread id has not passed to another thread.
    pub fn is_waiting(&self, trap: &Trap) -> bool {
        self.ioctl(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { trap.id }).is_ok()
    }

    pub fn answer(&self, trap: &Trap, result: Result<i64>) {
        let error = result.err().map_or(0, |errno| -errno.raw_os_error());
        self.send(libc::seccomp_notif_resp {
            id: trap.id,
            val: result.unwrap_or(0),
            error,
            flags: 0,
        });
    }

    /// Lets the kernel run the call, reading its arguments afresh.
    pub fn release(&self, trap: &Trap) {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        self.send(libc::seccomp_notif_resp { id: trap.id, val: 0, error: 0, flags });
    }

    /// Gives the caller a descriptor, and returns its number there.
    pub fn inject(&self, trap: &Trap, fd: BorrowedFd, cloexec: bool) -> Result<i32> {
        self.inject_at(trap, fd, None, cloexec)
    }

    /// With `number`, it replaces the caller's descriptor of that number.
    pub fn inject_at(
        &self,
        trap: &Trap,
        fd: BorrowedFd,
        number: Option<i32>,
        cloexec: bool,
    ) -> Result<i32> {
        let mut add = libc::seccomp_notif_addfd {
            id: trap.id,
            flags: number.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD as u32),
            srcfd: fd.as_raw_fd() as u32,
            newfd: number.unwrap_or(0) as u32,
            newfd_flags: if cloexec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        self.ioctl(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut add)
    }

    /// Whether every process under the filter is gone.
    pub fn is_deserted(&self) -> bool {
        self.is(PollFlags::HUP)
    }

    /// Whether a call is waiting to be received.
    pub fn has_queue(&self) -> bool {
        self.is(PollFlags::IN)
    }

    fn is(&self, state: PollFlags) -> bool {
        let mut source = [PollFd::new(&self.0, state)];
        poll(&mut source, Some(&Default::default())).is_ok() && source[0].revents().contains(state)
    }

    fn send(&self, mut response: libc::seccomp_notif_resp) {
        // Fails only if the caller was killed.
        let _ = self.ioctl(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response);
    }

    fn ioctl<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<i32> {
        assert_eq!(request as usize >> 16 & 0x3fff, size_of::<T>());
        // SAFETY: the request encodes how many bytes the kernel touches, and that is all of `T`.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) })
    }
}

/// The first byte of a file that nobody shortens, as it is at each moment. It can only be loaded.
pub fn watch_byte(file: impl AsFd) -> Result<&'static AtomicU8> {
    if rustix::fs::fstat(&file)?.st_size < 1 {
        return Err(Errno::NODATA);
    }
    // SAFETY: the kernel chooses an address that nothing else uses, and it is never unmapped.
    unsafe {
        let byte = mmap(std::ptr::null_mut(), 1, ProtFlags::READ, MapFlags::SHARED, file, 0)?;
        Ok(AtomicU8::from_ptr(byte.cast()))
    }
}

fn check(returned: i32) -> Result<i32> {
    if returned < 0 { Err(errno(nix::Error::last())) } else { Ok(returned) }
}

pub fn errno(error: nix::Error) -> Errno {
    Errno::from_raw_os_error(error as i32)
}

pub fn io_errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

/// With the address exactly as the caller gave it, so that the kernel's errors are the same.
pub fn connect(socket: BorrowedFd, address: &[u8]) -> Result<()> {
    let length = address.len() as libc::socklen_t;
    // SAFETY: the kernel reads `length` bytes, at any alignment.
    check(unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), length) }).map(drop)
}

pub fn bind(socket: BorrowedFd, address: &[u8]) -> Result<()> {
    let length = address.len() as libc::socklen_t;
    // SAFETY: the kernel reads `length` bytes, at any alignment.
    check(unsafe { libc::bind(socket.as_raw_fd(), address.as_ptr().cast(), length) }).map(drop)
}

/// Tells one network namespace from another.
pub fn network_of(socket: BorrowedFd) -> Result<u64> {
    const SO_NETNS_COOKIE: i32 = 71;
    let (mut cookie, mut length) = (0_u64, 8);
    let (socket, value) = (socket.as_raw_fd(), (&raw mut cookie).cast());
    // SAFETY: the kernel writes at most `length` bytes.
    check(unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, SO_NETNS_COOKIE, value, &mut length)
    })?;
    Ok(cookie)
}

/// The kernel grants a read lease only on a file that nobody has open or mapped for writing.
pub fn has_no_writer(file: impl AsFd) -> bool {
    // A lease belongs to the open file, so two threads must not take and drop it at once.
    static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    // SAFETY: this call takes integers only.
    let lease =
        |kind: i32| unsafe { libc::fcntl(file.as_fd().as_raw_fd(), libc::F_SETLEASE, kind) };
    lease(libc::F_RDLCK) == 0 && lease(libc::F_UNLCK) == 0
}

/// A lease that breaks raises SIGIO, which would kill.
pub fn ignore_lease_breaks() {
    // SAFETY: ignoring a signal runs no code.
    unsafe { libc::signal(libc::SIGIO, libc::SIG_IGN) };
}

pub fn can_take_descriptors() -> Result<()> {
    use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};
    pidfd_getfd(pidfd_open(getpid(), PidfdFlags::empty())?, 0, PidfdGetfdFlags::empty()).map(drop)
}

/// A pidfd for one thread. Kernels before 6.9 say EINVAL.
pub fn open_thread(tid: u32) -> Result<OwnedFd> {
    // SAFETY: takes integers only.
    let fd = check(unsafe { libc::syscall(libc::SYS_pidfd_open, tid, libc::PIDFD_THREAD) } as i32)?;
    // SAFETY: on success the call returns a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Makes `signal` end a blocking call with EINTR, and do nothing else.
pub fn interrupt_on(signal: Signal) {
    extern "C" fn nothing(_: i32) {}
    let action = SigAction::new(SigHandler::Handler(nothing), SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler does nothing.
    unsafe { sigaction(signal, &action) }.expect("the signal can be caught");
}

/// Runs `child` in a process that has only standard streams and the descriptors in `keep`.
/// It may make system calls and allocate, but must take no lock of ours.
pub fn fork(keep: &[BorrowedFd], child: impl FnOnce()) -> Result<Pid> {
    let mut keep: Vec<u32> = keep.iter().map(|fd| fd.as_raw_fd() as u32).collect();
    keep.sort_unstable();
    // SAFETY: the C library keeps its allocator usable across a fork, and `child` needs no more.
    if let Some(pid) = Pid::from_raw(check(unsafe { libc::fork() })?) {
        return Ok(pid);
    }
    let mut first = 3;
    for kept in keep.into_iter().chain([u32::MAX]) {
        if kept > first {
            // SAFETY: this process never returns to the owners of those descriptors.
            unsafe { libc::syscall(libc::SYS_close_range, first, kept - 1, 0) };
        }
        first = kept.saturating_add(1);
    }
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child));
    // SAFETY: ends the process, and runs none of the parent's destructors.
    unsafe { libc::_exit(0) }
}
