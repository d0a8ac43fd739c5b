//! A caller's files, seen from where it stands and with its user's rights. Root would see names
//! that the user may not, and is shut out of NFS and FUSE homes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use nix::unistd::{setfsgid, setfsuid};
use rustix::fs::{Dir, Gid, Mode, OFlags, ResolveFlags, Uid, openat2};
use rustix::io::Errno;
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};
use tokio::sync::{Semaphore, oneshot};
use vaultsudo_common::disk::{Disk, Look, Way};
use vaultsudo_common::session::Account;
use vaultsudo_common::{Bytes, wire};

use crate::limits;
use crate::process::Process;

/// A user can make their file systems hang, and must not get a stuck thread for each try.
static SURVEYS: Mutex<BTreeMap<u32, Arc<Semaphore>>> = Mutex::new(BTreeMap::new());

/// Exists only on a thread that has taken on the user's file-system credentials.
pub struct View {
    /// The caller's root folder. A hardened daemon's own lacks the home folders and `/tmp`.
    root: File,
    user: Account,
    scout: RefCell<Option<Scout>>,
}

/// A process that is wholly the user, which FUSE insists on. A thread of the daemon may not become
/// that, because the user could then send it SIGKILL.
struct Scout {
    socket: UnixStream,
    child: Child,
}

/// Runs `look` on a thread that ends with it, so that the credentials serve nothing else.
pub async fn survey<T: Send + 'static>(
    caller: &Process,
    user: &Account,
    look: impl FnOnce(&View) -> Result<T> + Send + 'static,
) -> Result<T> {
    let fresh = || Arc::new(Semaphore::new(limits::SURVEYS_PER_USER));
    let surveys = SURVEYS.lock().unwrap().entry(user.uid).or_insert_with(fresh).clone();
    let permit = surveys.acquire_owned().await?;
    let root = caller.inspect("root", File::open).context("cannot see the caller's files")?;
    let view = View { root, user: user.clone(), scout: RefCell::default() };
    let (done, result) = oneshot::channel();
    std::thread::Builder::new().spawn(move || {
        let _ = done.send(act_as(&view.user).and_then(|()| look(&view)));
        drop((view, permit));
    })?;
    result.await?
}

fn act_as(user: &Account) -> Result<()> {
    const NEED: &str = "the daemon needs CAP_SETUID and CAP_SETGID to look at your folders";
    set_groups(user).context(NEED)?;
    let (uid, gid) = (user.uid.into(), user.gid.into());
    // These report no error, only the id that was in force before.
    let change = || (setfsgid(gid), setfsuid(uid));
    change();
    ensure!(change() == (gid, uid), NEED);
    Ok(())
}

fn set_groups(user: &Account) -> rustix::io::Result<()> {
    set_thread_groups(&user.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())
}

impl Disk for View {
    fn look(&self, path: &Path, what: Look) -> io::Result<Bytes> {
        match look(&self.root, path, what) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                let mut scout = self.scout.borrow_mut();
                match &mut *scout {
                    Some(scout) => scout.look(path, what),
                    none => none.insert(Scout::start(self)?).look(path, what),
                }
            }
            result => result,
        }
    }

    fn way(&self, path: &Path) -> Way {
        Way::to(path, |flags| pin(&self.root, path, flags, ResolveFlags::NO_SYMLINKS))
    }
}

impl View {
    /// Follows no symlink.
    pub fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        File::from(pin(&self.root, path, Look::Resolve.flags(), ResolveFlags::NO_SYMLINKS)?)
            .metadata()
    }

    /// Opens a regular file for reading. Follows no symlink.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(pin(&self.root, path, flags, ResolveFlags::NO_SYMLINKS)?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(ErrorKind::InvalidInput.into()) }
    }

    /// The names in a folder of any size. Follows no symlink.
    pub fn names(&self, folder: &Path) -> io::Result<impl Iterator<Item = Bytes> + use<>> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let entries = Dir::new(pin(&self.root, folder, flags, ResolveFlags::NO_SYMLINKS)?)?;
        Ok(entries.map_while(Result::ok).map(|entry| entry.file_name().to_bytes().into()))
    }
}

fn look(root: impl AsFd, path: &Path, what: Look) -> io::Result<Bytes> {
    what.at(pin(root, path, what.flags(), ResolveFlags::empty())?)
}

fn pin(root: impl AsFd, path: &Path, flags: OFlags, how: ResolveFlags) -> io::Result<OwnedFd> {
    let how = how | ResolveFlags::IN_ROOT;
    loop {
        match openat2(&root, path, flags, Mode::empty(), how) {
            // A rename anywhere on the machine raced with a `..` in a symlink.
            Err(Errno::AGAIN) => {}
            result => return Ok(result?),
        }
    }
}

impl Scout {
    fn start(view: &View) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        wire::send(&socket, &view.user, &[view.root.as_fd()])?;
        let mut command = Command::new("/proc/self/exe");
        command.arg("--scout").env_clear().stdin(OwnedFd::from(theirs));
        Ok(Self { socket, child: command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()? })
    }

    fn look(&self, path: &Path, what: Look) -> io::Result<Bytes> {
        wire::send(&self.socket, &(Bytes::from(path), what), &[])?;
        let found: Result<Bytes, i32> = wire::receive(&self.socket)?;
        found.map_err(io::Error::from_raw_os_error)
    }
}

impl Drop for Scout {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        let _ = self.child.wait();
    }
}

/// The scout's whole life. It has one thread, and giving up root leaves it untraceable.
pub fn scout() -> Result<()> {
    let daemon = io::stdin();
    let (user, fds) = wire::receive_with_fds::<Account>(&daemon)?;
    let root = fds.first().context("the daemon sends a root folder")?;
    set_groups(&user)?;
    set_thread_gid(Gid::from_raw(user.gid))?;
    set_thread_uid(Uid::from_raw(user.uid))?;
    while let Ok((path, what)) = wire::receive::<(Bytes, Look)>(&daemon) {
        let errno = |error| Errno::from_io_error(&error).unwrap_or(Errno::IO).raw_os_error();
        wire::send(&daemon, &look(root, path.as_path(), what).map_err(errno), &[])?;
    }
    Ok(())
}

#[cfg(test)]
pub async fn survey_as_root<T: Send + 'static>(
    look: impl FnOnce(&View) -> Result<T> + Send + 'static,
) -> Result<T> {
    let root = Account { uid: 0, gid: 0, groups: Vec::new() };
    survey(&Process::open(std::process::id(), None)?, &root, look).await
}
