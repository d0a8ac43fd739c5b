//! What a nested sandbox needs for its set-up. The kernel lets an id map be opened, or a file
//! system mounted, only from inside its namespaces, so a short-lived child joins them to do it.

use std::ffi::CString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::fs::{self, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::MountFlags;
use rustix::process::{self, WaitOptions};
use rustix::pty::OpenptFlags;
use rustix::thread::move_into_link_name_space;
use vaultsudo_common::session::OWN_MOUNT;
use vaultsudo_common::wire;

use super::Attempt;
use super::open::descriptor;
use crate::call::{At, Mount};
use crate::gate::Stop;
use crate::serve::{DONE, Reply};
use crate::sys;
use crate::view::{PIN, by_descriptor};
use crate::walk::Found;

/// The file systems that keep nothing on the host, each with the namespace that it shows.
const KINDS: [(&str, Option<&str>); 6] = [
    ("tmpfs", None),
    ("ramfs", None),
    ("devpts", None),
    ("proc", Some("ns/pid")),
    ("sysfs", Some("ns/net")),
    ("mqueue", Some("ns/ipc")),
];

impl Attempt<'_> {
    pub(super) fn open_id_map(&mut self, map: OwnedFd, flags: OFlags) -> Result<Reply, Stop> {
        let _permit = self.gate.harmless()?;
        if !self.caller.in_own_user_namespace()? {
            return Ok(descriptor(self.views.reopen(&map, flags)?, flags));
        }
        let namespaces = [self.caller.entry("ns/user", OFlags::RDONLY)?];
        Ok(Reply::Later(Box::new(move |_| {
            let open = || fs::open(by_descriptor(&map), flags, Mode::empty()).map(Some);
            Ok(descriptor(inside(&namespaces, map.as_fd(), open)?.ok_or(Errno::IO)?, flags))
        })))
    }

    /// `openat2`, to find what to mount. The kernel injects no `O_PATH` descriptor, so one that is
    /// open for reading stands in for it. A socket or an unreadable file cannot have one.
    pub(super) fn open_beneath(
        &mut self,
        at: &At,
        [flags, _, resolve]: [i64; 3],
    ) -> Result<Reply, Stop> {
        let flags = OFlags::from_bits_retain(flags as u32);
        let resolve = ResolveFlags::from_bits_retain(resolve as u64);
        // Without one of these the kernel would resolve from the supervisor's root.
        let confined = resolve.intersects(ResolveFlags::IN_ROOT | ResolveFlags::BENEATH);
        if !confined || flags.intersects(OFlags::ACCMODE | OFlags::CREATE | OFlags::TRUNC) {
            return Err(Errno::NOSYS.into());
        }
        let start = self.walk().start(at.from)?;
        let kept = flags & (OFlags::NOFOLLOW | OFlags::DIRECTORY);
        let found = fs::openat2(start, &at.path[..], PIN | kept, Mode::empty(), resolve)?;
        let file = self.views.locate(self.caller, found)?;
        if !file.stat.is_dev_tty() {
            let opened = self.views.reopen(&file.fd, OFlags::NONBLOCK)?;
            fs::fcntl_setfl(&opened, flags & OFlags::NONBLOCK)?;
            return Ok(descriptor(opened, flags));
        }
        // Only a process that has a terminal can open this. The child's goes with it.
        Ok(Reply::Later(Box::new(move |_| {
            let open = || {
                process::setsid()?;
                let terminal = rustix::pty::openpt(OpenptFlags::RDWR)?;
                rustix::pty::unlockpt(&terminal)?;
                process::ioctl_tiocsctty(&terminal)?;
                // Closing it would hang the child up before it could answer.
                std::mem::forget(terminal);
                fs::open(by_descriptor(&file.fd), OFlags::RDONLY, Mode::empty()).map(Some)
            };
            Ok(descriptor(inside(&[], file.fd.as_fd(), open)?.ok_or(Errno::IO)?, flags))
        })))
    }

    pub(super) fn mount(&mut self, mount: &Mount) -> Result<Reply, Stop> {
        let mut walk = self.walk();
        let last = walk.last(&mount.target)?;
        let target = match walk.finish(last, true, false)? {
            Found::Present(target) => target,
            Found::Absent(_, errno) => return Err(errno.into()),
        };
        let (kind, shown) =
            *KINDS.iter().find(|kind| kind.0.as_bytes() == mount.kind).ok_or(Errno::PERM)?;
        // The child has every capability in the namespace, which the caller may have given up.
        if !self.caller.builds_a_sandbox()? {
            return Err(Errno::PERM.into());
        }
        let namespaces = ["ns/user", "ns/mnt"].into_iter().chain(shown);
        let namespaces: Vec<_> = namespaces
            .map(|name| self.caller.entry(name, OFlags::RDONLY))
            .collect::<Result<_, _>>()?;
        // Its device number may have been that of a tmpfs of the host's, so it is known by name.
        let own = CString::new(OWN_MOUNT).expect("it has no NUL");
        let source = if kind == "tmpfs" { own } else { mount.source.clone() };
        let (flags, data) = (MountFlags::from_bits_retain(mount.flags), mount.data.clone());
        Ok(Reply::Later(Box::new(move |_| {
            inside(&namespaces, target.as_fd(), || {
                process::fchdir(&target)?;
                rustix::mount::mount(&source, c".", kind, flags, data.as_deref()).map(|()| None)
            })?;
            Ok(DONE)
        })))
    }
}

/// Runs `call` in these namespaces, with `needed` as its only other descriptor. The process that
/// the session may see there stays not dumpable, so it cannot be traced.
fn inside(
    namespaces: &[OwnedFd],
    needed: BorrowedFd,
    call: impl FnOnce() -> Result<Option<OwnedFd>, Errno>,
) -> Result<Option<OwnedFd>, Errno> {
    let (near, far) = UnixStream::pair().map_err(sys::io_errno)?;
    let report = |result: Result<Option<OwnedFd>, Errno>| {
        let fds: Vec<_> = result.iter().flatten().map(AsFd::as_fd).collect();
        let _ = wire::send(&far, &result.as_ref().err().map(|errno| errno.raw_os_error()), &fds);
    };
    let keep: Vec<_> = namespaces.iter().map(AsFd::as_fd).chain([needed, far.as_fd()]).collect();
    let child = sys::fork(&keep, || {
        // Only a child enters the PID namespace that its parent joined.
        let joined =
            namespaces.iter().try_for_each(|one| move_into_link_name_space(one.as_fd(), None));
        match joined.and_then(|()| sys::fork(&[needed, far.as_fd()], || report(call()))) {
            Ok(child) => drop(process::waitpid(Some(child), WaitOptions::empty())),
            Err(errno) => report(Err(errno)),
        }
    })?;
    drop(far);
    process::waitpid(Some(child), WaitOptions::empty())?;
    match wire::receive_with_fds(&near).map_err(|_| Errno::IO)? {
        (Some(errno), _) => Err(Errno::from_raw_os_error(errno)),
        (None, mut fds) => Ok(fds.pop()),
    }
}
