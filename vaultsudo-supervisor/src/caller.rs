//! A thread in the session, seen through `/proc`.

use std::collections::HashMap;
use std::ffi::CString;
use std::fs::File;
use std::io::{IoSlice, IoSliceMut, Read};
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use rustix::fs::{self, Access, AtFlags, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{self, Pid, PidfdFlags, PidfdGetfdFlags};
use vaultsudo_common::Bytes;
use vaultsudo_common::request::Process;

use crate::sys;

const PAGE: usize = 4096;
/// How much of a command line a request shows, and how many ancestors.
const SHOWN_BYTES: u64 = vaultsudo_common::client::COMMAND_BYTES as u64;
const SHOWN_PROCESSES: usize = 32;

pub struct Caller {
    pub tid: u32,
    /// Tied to this very thread: it goes dead with it, and never passes to a later one.
    folder: OwnedFd,
    /// With whether it is for the thread. Older kernels have one only for the process.
    pidfd: OnceLock<(OwnedFd, bool)>,
    pid: OnceLock<u32>,
    /// The inode of the folder in which it last tried to delete something.
    pub last_deleted_in: AtomicU64,
}

/// `/proc/PID/status`.
pub struct Status(String);

impl Status {
    pub fn get(&self, field: &str) -> Result<&str> {
        let value = self.0.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.map(str::trim).ok_or(Errno::SRCH)
    }

    pub fn number(&self, field: &str, radix: u32) -> Result<u64> {
        u64::from_str_radix(self.get(field)?, radix).map_err(|_| Errno::IO)
    }
}

impl Caller {
    pub fn open(tid: u32) -> Result<Self> {
        let folder =
            fs::open(format!("/proc/{tid}"), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let (pidfd, pid, last_deleted_in) = Default::default();
        Ok(Self { tid, folder, pidfd, pid, last_deleted_in })
    }

    pub fn is_alive(&self) -> bool {
        fs::accessat(&self.folder, c".", Access::EXEC_OK, AtFlags::EACCESS).is_ok()
    }

    /// The id of the thread's process.
    pub fn pid(&self) -> Result<u32> {
        once(&self.pid, || Ok(self.status()?.number("Tgid", 10)? as u32)).copied()
    }

    /// Opens an entry of the thread's `/proc` folder, following it if it is a link.
    pub fn entry(&self, name: &str, flags: OFlags) -> Result<OwnedFd> {
        fs::openat(&self.folder, name, flags | OFlags::CLOEXEC, Mode::empty())
    }

    pub fn link(&self, name: &str) -> Result<Bytes> {
        Ok(Bytes(fs::readlinkat(&self.folder, name, Vec::new())?.into_bytes()))
    }

    pub fn read(&self, name: &str, limit: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(PAGE);
        let file = File::from(self.entry(name, OFlags::RDONLY)?);
        file.take(limit).read_to_end(&mut bytes).map_err(sys::io_errno)?;
        Ok(bytes)
    }

    pub fn status(&self) -> Result<Status> {
        Ok(Status(String::from_utf8_lossy(&self.read("status", u64::MAX)?).into()))
    }

    pub fn in_own_user_namespace(&self) -> Result<bool> {
        static HOST: OnceLock<CString> = OnceLock::new();
        let host = once(&HOST, || fs::readlink("/proc/self/ns/user", Vec::new()))?;
        Ok(self.link("ns/user")?.0 != host.as_bytes())
    }

    /// Whether it may mount, as a sandbox's set-up code may and the code inside one may not.
    pub fn builds_a_sandbox(&self) -> Result<bool> {
        const CAP_SYS_ADMIN: u64 = 1 << 21;
        Ok(self.in_own_user_namespace()?
            && self.status()?.number("CapEff", 16)? & CAP_SYS_ADMIN != 0)
    }

    /// Whether its program has one of these file names. Good for hints only.
    pub fn runs(&self, programs: &[&str]) -> bool {
        self.link("exe").is_ok_and(|exe| programs.iter().any(|name| exe.as_path().ends_with(name)))
    }

    pub fn argv(&self, limit: u64) -> Result<Vec<Bytes>> {
        let line = self.read("cmdline", limit)?;
        let line = line.strip_suffix(b"\0").unwrap_or(&line);
        Ok(line.split(|&byte| byte == 0).map(Bytes::from).collect())
    }

    /// The caller's own open file, so it has the caller's flags and mount.
    pub fn descriptor(&self, fd: i32) -> Result<OwnedFd> {
        let (pidfd, of_thread) = once(&self.pidfd, || {
            let of_process = |_| {
                let pid = Pid::from_raw(self.pid()? as i32).ok_or(Errno::SRCH)?;
                Ok((process::pidfd_open(pid, PidfdFlags::empty())?, false))
            };
            let pidfd = sys::open_thread(self.tid).map(|pidfd| (pidfd, true)).or_else(of_process);
            if self.is_alive() { pidfd } else { Err(Errno::SRCH) }
        })?;
        if !of_thread && !self.is_alive() {
            return Err(Errno::SRCH);
        }
        if fd < 0 {
            return Err(Errno::BADF);
        }
        process::pidfd_getfd(pidfd, fd, PidfdGetfdFlags::empty())
    }

    pub fn closes_on_exec(&self, fd: i32) -> Result<bool> {
        let info = self.read(&format!("fdinfo/{fd}"), PAGE as u64)?;
        let flags = Status(String::from_utf8_lossy(&info).into()).number("flags", 8)?;
        Ok(flags & libc::O_CLOEXEC as u64 != 0)
    }

    /// The caller and its ancestors, up to the session's init.
    pub fn lineage(&self) -> Vec<Process> {
        let below_init = self.ancestry().take_while(|&(_, parent)| parent != std::process::id());
        let shown = |(process, _): (Self, u32)| Process {
            pid: process.tid,
            argv: unpadded(process.argv(SHOWN_BYTES).unwrap_or_default()),
        };
        below_init.take(SHOWN_PROCESSES).map(shown).collect()
    }

    pub fn is_in_session(&self) -> bool {
        self.ancestry().any(|(_, parent)| parent == std::process::id())
    }

    /// Each process from this one upward, with the id of its parent.
    fn ancestry(&self) -> impl Iterator<Item = (Self, u32)> {
        let with_parent = |pid: u32| {
            let process = Self::open(pid).ok()?;
            let parent = process.status().and_then(|status| status.number("PPid", 10)).ok()?;
            Some((process, parent as u32))
        };
        std::iter::successors(self.pid().ok().and_then(with_parent), move |last| {
            with_parent(last.1)
        })
    }

    pub fn bytes(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.copy(address, &mut bytes)?;
        Ok(bytes)
    }

    /// `N` native words, as in a `timespec` or an `argv`.
    pub fn words<const N: usize>(&self, address: u64) -> Result<[i64; N]> {
        let mut words = [[0; 8]; N];
        self.copy(address, words.as_flattened_mut())?;
        Ok(words.map(i64::from_ne_bytes))
    }

    /// A C string of fewer than `limit` bytes.
    pub fn string(&self, address: u64, limit: usize) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < limit {
            // Most paths are short, and the page after a string's end may not be mapped.
            let at = address.checked_add(text.len() as u64).ok_or(Errno::FAULT)?;
            let step = if text.is_empty() { 256 } else { PAGE };
            let start = text.len();
            text.resize(start + step.min(PAGE - at as usize % PAGE).min(limit - start), 0);
            self.copy(at, &mut text[start..])?;
            if let Some(end) = text[start..].iter().position(|&byte| byte == 0) {
                text.truncate(start + end);
                return Ok(text);
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        whole(process_vm_writev(self.nix_pid(), &[IoSlice::new(bytes)], &remote), bytes.len())
    }

    fn copy(&self, address: u64, into: &mut [u8]) -> Result<()> {
        let length = into.len();
        let remote = [RemoteIoVec { base: address as usize, len: length }];
        whole(process_vm_readv(self.nix_pid(), &mut [IoSliceMut::new(into)], &remote), length)
    }

    fn nix_pid(&self) -> nix::unistd::Pid {
        nix::unistd::Pid::from_raw(self.tid as i32)
    }
}

fn whole(moved: nix::Result<usize>, length: usize) -> Result<()> {
    if moved.map_err(sys::errno)? == length { Ok(()) } else { Err(Errno::FAULT) }
}

fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

/// The threads that called lately.
#[derive(Default)]
pub struct Callers(HashMap<u32, Arc<Caller>>);

impl Callers {
    /// Each costs two descriptors.
    const KEPT: usize = 128;

    /// A new entry is the trapped thread only if the trap is still waiting afterwards. An old one
    /// may be of a dead thread that had this number, and then every use of it fails.
    pub fn get(&mut self, tid: u32) -> Result<Arc<Caller>> {
        if let Some(caller) = self.0.get(&tid) {
            return Ok(caller.clone());
        }
        if self.0.len() >= Self::KEPT {
            self.0.clear();
        }
        let caller = Arc::new(Caller::open(tid)?);
        self.0.insert(tid, caller.clone());
        Ok(caller)
    }

    /// Forgets the entry if its thread is dead, and says whether it was.
    pub fn evict_dead(&mut self, tid: u32) -> bool {
        self.0.get(&tid).is_some_and(|caller| !caller.is_alive()) && self.0.remove(&tid).is_some()
    }
}

/// A process that sets its title, as npm does, fills the rest of its old command line with NULs.
fn unpadded(mut argv: Vec<Bytes>) -> Vec<Bytes> {
    if argv.iter().skip(1).all(|word| word.0.is_empty()) {
        argv.truncate(1);
    }
    argv
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_loses_its_padding_and_a_command_keeps_its_empty_words() {
        let words = |line: &str| line.split(',').map(Bytes::from).collect::<Vec<_>>();
        assert_eq!(unpadded(words("npm i,,,")), words("npm i"));
        assert_eq!(unpadded(words("ssh-keygen,-N,")), words("ssh-keygen,-N,"));
    }
}
