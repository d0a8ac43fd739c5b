//! Resolves a path as the kernel would for the caller: from its root and working folder, and with
//! `/proc/self` meaning the caller. The kernel would resolve all three for the supervisor.

use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

use crate::call::{At, Subject};
use crate::caller::Caller;
use crate::view::{PIN, Stat, Views};

/// The kernel's `MAXSYMLINKS`.
const MAX_LINKS: u32 = 40;
const PROC_ROOT_INODE: u64 = 1;

/// A path, resolved but for its last component.
pub struct Last {
    pub folder: OwnedFd,
    pub name: Vec<u8>,
    /// The path ended in a slash.
    pub slash: bool,
}

pub enum Found {
    Present(OwnedFd),
    /// The look-up of the last component failed in this way.
    Absent(Last, Errno),
}

pub struct Walk<'a> {
    caller: &'a Caller,
    views: &'a mut Views,
    links: u32,
}

impl<'a> Walk<'a> {
    pub fn new(caller: &'a Caller, views: &'a mut Views) -> Self {
        Self { caller, views, links: 0 }
    }

    pub fn last(&mut self, at: &At) -> Result<Last> {
        let start = match at.path.first() {
            None => return Err(Errno::NOENT),
            Some(b'/') => self.root()?,
            Some(_) => self.start(at.from)?,
        };
        self.up_to_last(start, &at.path)
    }

    pub fn subject(&mut self, subject: &Subject) -> Result<Found> {
        match subject {
            Subject::Open(fd) => {
                let fd = self.caller.descriptor(*fd)?;
                let usable = !fs::fcntl_getfl(&fd)?.contains(OFlags::PATH);
                if usable { Ok(Found::Present(fd)) } else { Err(Errno::BADF) }
            }
            Subject::Named { at, flags }
                if at.path.is_empty() && flags.contains(AtFlags::EMPTY_PATH) =>
            {
                self.start(at.from).map(Found::Present)
            }
            Subject::Named { at, flags } => {
                let last = self.last(at)?;
                self.finish(last, !flags.contains(AtFlags::SYMLINK_NOFOLLOW), false)
            }
        }
    }

    /// Looks the last component up. `creating` is `O_CREAT`, which refuses a trailing slash.
    pub fn finish(&mut self, mut last: Last, follow: bool, creating: bool) -> Result<Found> {
        loop {
            if creating && last.slash && !is_dots(&last.name) {
                fs::openat(&last.folder, c".", PIN, Mode::empty())?;
                return Err(Errno::ISDIR);
            }
            let mut fd = match self.child(&last.folder, &last.name) {
                Ok(fd) => fd,
                Err(errno) => return Ok(Found::Absent(last, errno)),
            };
            if (follow || last.slash) && Stat::of(&fd)?.kind() == FileType::Symlink {
                match self.through(&last.folder, &last.name, &fd)? {
                    Link::Magic(target) => fd = target,
                    Link::Text(text) => {
                        let start = if text.starts_with(b"/") { self.root()? } else { last.folder };
                        let next = self.up_to_last(start, &text)?;
                        last = Last { slash: last.slash || next.slash, ..next };
                        continue;
                    }
                }
            }
            let fits = !last.slash || Stat::of(&fd)?.is_folder();
            return if fits { Ok(Found::Present(fd)) } else { Err(Errno::NOTDIR) };
        }
    }

    fn up_to_last(&mut self, start: OwnedFd, path: &[u8]) -> Result<Last> {
        let (folders, name, slash) = split(path);
        Ok(Last { folder: self.descend(start, folders)?, name: name.to_vec(), slash })
    }

    fn descend(&mut self, start: OwnedFd, folders: &[u8]) -> Result<OwnedFd> {
        if folders.is_empty() {
            return Ok(start);
        }
        // With no symlink and no climb above the start, it is the same for whoever asks.
        let plain = ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH;
        match fs::openat2(&start, folders, PIN | OFlags::DIRECTORY, Mode::empty(), plain) {
            Err(Errno::LOOP | Errno::XDEV | Errno::AGAIN) => {}
            settled => return settled,
        }
        let mut names = folders.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
        names.try_fold(start, |folder, name| {
            match self.finish(Last { folder, name: name.to_vec(), slash: true }, true, false)? {
                Found::Present(folder) => Ok(folder),
                Found::Absent(_, errno) => Err(errno),
            }
        })
    }

    fn child(&self, folder: &OwnedFd, mut name: &[u8]) -> Result<OwnedFd> {
        if name == b".." {
            let (here, root) = (Stat::of(folder)?, Stat::of(self.root()?)?);
            if (here.mount(), here.identity()) == (root.mount(), root.identity()) {
                name = b".";
            }
        }
        fs::openat(folder, name, PIN | OFlags::NOFOLLOW, Mode::empty())
    }

    fn through(&mut self, folder: &OwnedFd, name: &[u8], link: &OwnedFd) -> Result<Link> {
        self.links += 1;
        if self.links > MAX_LINKS {
            return Err(Errno::LOOP);
        }
        let text = || Ok(Link::Text(fs::readlinkat(link, c"", Vec::new())?.into_bytes()));
        let parent = Stat::of(folder)?;
        if fs::fstatfs(link)?.f_type != fs::PROC_SUPER_MAGIC {
            return if is_protected(&parent, &Stat::of(link)?) {
                Err(Errno::ACCESS)
            } else {
                text()
            };
        }
        if !self.views.is_inner_proc(self.caller, folder)? {
            return Err(Errno::ACCESS);
        }
        match (parent.0.stx_ino, name) {
            (PROC_ROOT_INODE, b"self") => Ok(Link::Text(self.ids_in(folder)?.0.into())),
            (PROC_ROOT_INODE, b"thread-self") => {
                let (pid, tid) = self.ids_in(folder)?;
                Ok(Link::Text(format!("{pid}/task/{tid}").into()))
            }
            (PROC_ROOT_INODE, _) => text(),
            _ => fs::openat(folder, name, PIN, Mode::empty()).map(Link::Magic),
        }
    }

    /// The caller's process and thread id in the PID namespace that `proc` shows.
    fn ids_in(&self, proc: &OwnedFd) -> Result<(String, String)> {
        let status = self.caller.status()?;
        let pids = status.get("NStgid")?.split_whitespace();
        let mut levels: Vec<_> =
            pids.zip(status.get("NSpid")?.split_whitespace()).skip(1).collect();
        if levels.len() > 1 {
            // In a nested PID namespace: the level is the one at which the number is the caller's.
            let own = self.caller.link("ns/pid")?;
            let tail = format!("\t{}\n", levels[levels.len() - 1].0);
            levels.retain(|(pid, _)| {
                let inner = format!("{}/{pid}", crate::view::by_descriptor(proc));
                let same_namespace = std::fs::read_link(format!("{inner}/ns/pid"))
                    .is_ok_and(|namespace| namespace == own.as_path());
                let status = std::fs::read(format!("{inner}/status")).unwrap_or_default();
                let mut lines = status.split_inclusive(|&byte| byte == b'\n');
                same_namespace
                    && lines
                        .any(|line| line.starts_with(b"NStgid:") && line.ends_with(tail.as_bytes()))
            });
        }
        levels.first().map(|&(pid, tid)| (pid.into(), tid.into())).ok_or(Errno::NOENT)
    }

    fn root(&self) -> Result<OwnedFd> {
        self.caller.entry("root", PIN)
    }

    pub fn start(&self, from: i32) -> Result<OwnedFd> {
        match from {
            libc::AT_FDCWD => self.caller.entry("cwd", PIN),
            fd => self.caller.descriptor(fd),
        }
    }
}

enum Link {
    Text(Vec<u8>),
    /// A link such as `/proc/PID/fd/N`, which leads to an object and not to a path.
    Magic(OwnedFd),
}

/// `fs.protected_symlinks`: another user's link in a shared folder is not followed.
fn is_protected(folder: &Stat, link: &Stat) -> bool {
    let owner = link.0.stx_uid;
    folder.0.stx_mode & 0o1002 == 0o1002
        && ![folder.0.stx_uid, rustix::process::geteuid().as_raw()].contains(&owner)
        && std::fs::read("/proc/sys/fs/protected_symlinks").map_or(true, |on| on != b"0\n")
}

pub fn is_dots(name: &[u8]) -> bool {
    matches!(name, b"." | b"..")
}

/// The last name of `other` and whether a slash followed it, if both paths spell one folder.
pub fn beside<'a>(one: &At, other: &'a At) -> Option<(&'a [u8], bool)> {
    let start = |at: &At| at.path.first().map(|&first| (first != b'/').then_some(at.from));
    let (folders, name, slash) = split(&other.path);
    (start(one)? == start(other)? && split(&one.path).0 == folders).then_some((name, slash))
}

/// The folders on the way, made relative; the last name; and whether a slash followed it.
fn split(path: &[u8]) -> (&[u8], &[u8], bool) {
    let Some(start) = path.iter().position(|&byte| byte != b'/') else {
        return (b"", b".", true);
    };
    let end = path.iter().rposition(|&byte| byte != b'/').map_or(start, |last| last + 1);
    let inner = &path[start..end];
    let name = inner.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
    (&inner[..name], &inner[name..], end < path.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// A slash in the name would let the performed call walk on, unjudged.
        #[test]
        fn the_last_name_is_one_component_and_nothing_is_lost(path in "[/.a]{1,12}") {
            let (folders, name, slash) = split(path.as_bytes());
            prop_assert!(!name.is_empty() && !name.contains(&b'/') && !folders.starts_with(b"/"));
            prop_assert_eq!(slash, path.ends_with('/'));
            let inner = path.trim_matches('/');
            prop_assert_eq!([folders, name].concat(), if inner.is_empty() { b"." } else { inner.as_bytes() });
        }
    }
}
