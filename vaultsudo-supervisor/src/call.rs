//! A trapped call, with its arguments copied out of the caller's memory. Nothing reads them there
//! again, except for `execve`, which the kernel has to perform.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, OFlags, RenameFlags, Timespec, Timestamps};
use rustix::io::{Errno, Result};

use crate::caller::Caller;
use crate::calls::Commit;
use crate::sys::Trap;

const PATH_MAX: usize = libc::PATH_MAX as usize;
const XATTR_NAME_MAX: usize = 255;
const XATTR_SIZE_MAX: u64 = 64 << 10;
const SOCKADDR_MAX: usize = size_of::<libc::sockaddr_storage>();
const CWD: u64 = libc::AT_FDCWD as u64;

/// A path, and the descriptor that it starts from if it is relative.
pub struct At {
    pub from: i32,
    pub path: Vec<u8>,
}

/// A file that exists.
pub enum Subject {
    /// `flags` may hold `SYMLINK_NOFOLLOW` and `EMPTY_PATH`.
    Named {
        at: At,
        flags: AtFlags,
    },
    Open(i32),
}

pub enum Attribute {
    Length(u64),
    Mode(u32),
    Owner { uid: Option<u32>, gid: Option<u32> },
    Times(Timestamps),
    SetXattr { name: CString, value: Vec<u8>, flags: u32 },
    RemoveXattr { name: CString },
}

pub enum New {
    Folder { mode: u32 },
    Node { mode: u32 },
    Symlink { points_to: Vec<u8> },
}

pub struct Mount {
    pub source: CString,
    pub target: At,
    pub kind: Vec<u8>,
    pub flags: u32,
    pub data: Option<CString>,
}

pub enum Call {
    Open {
        at: At,
        flags: OFlags,
        mode: u32,
    },
    Make {
        at: At,
        new: New,
    },
    Delete {
        at: At,
        flags: AtFlags,
    },
    Link {
        from: Subject,
        to: At,
    },
    Rename {
        from: At,
        to: At,
        flags: RenameFlags,
    },
    Set {
        file: Subject,
        attribute: Attribute,
    },
    Access {
        file: Subject,
        mode: u32,
    },
    Exec {
        program: Subject,
        argv: u64,
        envp: u64,
    },
    Connect {
        socket: i32,
        address: Vec<u8>,
    },
    Bind {
        socket: i32,
        address: Vec<u8>,
    },
    /// `pair` is where `socketpair` wants its two descriptors.
    DatagramSocket {
        flags: u32,
        protocol: u32,
        pair: Option<u64>,
    },
    Mount(Mount),
    /// `openat2`, with its `open_how`: flags, mode and resolve flags.
    OpenBeneath {
        at: At,
        how: [i64; 3],
    },
    Umask(u32),
    /// The kernel would succeed without looking at any file.
    Nothing,
    /// The last close of a staged file. No thread waits for this one.
    Commit(Box<Commit>),
}

impl Call {
    /// Whether one of its paths ends in this name.
    pub fn names(&self, name: &OsStr) -> bool {
        let at = |at: &At| Path::new(OsStr::from_bytes(&at.path)).file_name() == Some(name);
        let subject =
            |subject: &Subject| matches!(subject, Subject::Named { at: path, .. } if at(path));
        match self {
            Self::Open { at: path, .. }
            | Self::Make { at: path, .. }
            | Self::Delete { at: path, .. } => at(path),
            Self::Link { from, to } => subject(from) || at(to),
            Self::Rename { from, to, .. } => at(from) || at(to),
            Self::Set { file, .. } | Self::Access { file, .. } => subject(file),
            _ => false,
        }
    }
    pub fn copy(trap: &Trap, caller: &Caller) -> Result<Self> {
        let args = Arguments(caller);
        let [a, b, c, d, e, _] = trap.args;
        let (follow, nofollow) = (0, libc::AT_SYMLINK_NOFOLLOW as u64);
        let set = |file, attribute| Self::Set { file, attribute };
        let open = Subject::Open(a as i32);
        Ok(match trap.number {
            libc::SYS_openat => args.open(a, b, c, d)?,
            libc::SYS_mkdirat => args.make(a, b, New::Folder { mode: c as u16 as u32 })?,
            libc::SYS_mknodat => args.make(a, b, New::Node { mode: c as u16 as u32 })?,
            libc::SYS_symlinkat => args.make(b, c, args.symlink(a)?)?,
            libc::SYS_unlinkat => args.delete(a, b, c)?,
            libc::SYS_linkat => args.link(a, b, c, d, e)?,
            libc::SYS_renameat => args.rename(a, b, c, d, 0)?,
            libc::SYS_renameat2 => args.rename(a, b, c, d, e)?,
            libc::SYS_truncate if (b as i64) < 0 => return Err(Errno::INVAL),
            libc::SYS_truncate => set(args.named(CWD, a, follow)?, Attribute::Length(b)),
            libc::SYS_fchmod => set(open, mode(b)),
            libc::SYS_fchmodat => set(args.named(a, b, follow)?, mode(c)),
            libc::SYS_fchown => set(open, owner(b, c)),
            libc::SYS_fchownat => set(args.named(a, b, e)?, owner(c, d)),
            libc::SYS_utimensat => match args.times(c, 1)? {
                Attribute::Times(times) if keeps_both(&times) => Self::Nothing,
                times => set(args.timed(a, b, d)?, times),
            },
            libc::SYS_setxattr => set(args.named(CWD, a, follow)?, args.xattr(b, c, d, e)?),
            libc::SYS_lsetxattr => set(args.named(CWD, a, nofollow)?, args.xattr(b, c, d, e)?),
            libc::SYS_fsetxattr => set(open, args.xattr(b, c, d, e)?),
            libc::SYS_removexattr => set(args.named(CWD, a, follow)?, args.no_xattr(b)?),
            libc::SYS_lremovexattr => set(args.named(CWD, a, nofollow)?, args.no_xattr(b)?),
            libc::SYS_fremovexattr => set(open, args.no_xattr(b)?),
            libc::SYS_faccessat => args.access(a, b, c, follow)?,
            libc::SYS_faccessat2 => args.access(a, b, c, d & !(libc::AT_EACCESS as u64))?,
            libc::SYS_execve => {
                Self::Exec { program: args.named(CWD, a, follow)?, argv: b, envp: c }
            }
            libc::SYS_execveat => Self::Exec { program: args.named(a, b, e)?, argv: c, envp: d },
            libc::SYS_connect => Self::Connect { socket: a as i32, address: args.address(b, c)? },
            libc::SYS_bind => Self::Bind { socket: a as i32, address: args.address(b, c)? },
            libc::SYS_socket | libc::SYS_socketpair => Self::DatagramSocket {
                flags: b as u32 & !0xf,
                protocol: c as u32,
                pair: (trap.number == libc::SYS_socketpair).then_some(d),
            },
            libc::SYS_mount => Self::Mount(Mount {
                source: args.optional(a)?.unwrap_or_else(|| c"none".into()),
                target: args.at(CWD, b)?,
                kind: args.optional(c)?.ok_or(Errno::INVAL)?.into_bytes(),
                flags: d as u32,
                data: args.optional(e)?,
            }),
            libc::SYS_openat2 if !caller.builds_a_sandbox()? => return Err(Errno::NOSYS),
            libc::SYS_openat2 => Self::OpenBeneath { at: args.at(a, b)?, how: caller.words(c)? },
            libc::SYS_umask => Self::Umask(a as u32 & 0o777),
            #[cfg(target_arch = "x86_64")]
            older => match older {
                libc::SYS_open => args.open(CWD, a, b, c)?,
                libc::SYS_creat => {
                    args.open(CWD, a, (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u64, b)?
                }
                libc::SYS_mkdir => args.make(CWD, a, New::Folder { mode: b as u16 as u32 })?,
                libc::SYS_mknod => args.make(CWD, a, New::Node { mode: b as u16 as u32 })?,
                libc::SYS_symlink => args.make(CWD, b, args.symlink(a)?)?,
                libc::SYS_unlink => args.delete(CWD, a, 0)?,
                libc::SYS_rmdir => args.delete(CWD, a, libc::AT_REMOVEDIR as u64)?,
                libc::SYS_link => args.link(CWD, a, CWD, b, 0)?,
                libc::SYS_rename => args.rename(CWD, a, CWD, b, 0)?,
                libc::SYS_chmod => set(args.named(CWD, a, follow)?, mode(b)),
                libc::SYS_chown => set(args.named(CWD, a, follow)?, owner(b, c)),
                libc::SYS_lchown => set(args.named(CWD, a, nofollow)?, owner(b, c)),
                libc::SYS_utime => set(args.named(CWD, a, follow)?, args.seconds(b)?),
                libc::SYS_utimes => set(args.named(CWD, a, follow)?, args.times(b, 1000)?),
                libc::SYS_futimesat => set(args.timed(a, b, follow)?, args.times(c, 1000)?),
                libc::SYS_access => args.access(CWD, a, b, follow)?,
                _ => return Err(Errno::NOSYS),
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => return Err(Errno::NOSYS),
        })
    }
}

fn keeps_both(times: &Timestamps) -> bool {
    [times.last_access, times.last_modification].iter().all(|it| it.tv_nsec == libc::UTIME_OMIT)
}

fn mode(mode: u64) -> Attribute {
    Attribute::Mode(mode as u32 & 0o7777)
}

fn owner(uid: u64, gid: u64) -> Attribute {
    let id = |id: u64| Some(id as u32).filter(|&id| id != u32::MAX);
    Attribute::Owner { uid: id(uid), gid: id(gid) }
}

fn flags(given: u64, known: AtFlags) -> Result<AtFlags> {
    Some(AtFlags::from_bits_retain(given as u32)).filter(|&f| known.contains(f)).ok_or(Errno::INVAL)
}

struct Arguments<'a>(&'a Caller);

impl Arguments<'_> {
    fn at(&self, from: u64, path: u64) -> Result<At> {
        Ok(At { from: from as i32, path: self.0.string(path, PATH_MAX)? })
    }

    fn named(&self, from: u64, path: u64, given: u64) -> Result<Subject> {
        let flags = flags(given, AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH)?;
        Ok(Subject::Named { at: self.at(from, path)?, flags })
    }

    /// The calls that set times take a null path to mean the descriptor.
    fn timed(&self, from: u64, path: u64, given: u64) -> Result<Subject> {
        match (path, given as u32) {
            (0, 0) if from as i32 != libc::AT_FDCWD => Ok(Subject::Open(from as i32)),
            (0, _) if from as i32 != libc::AT_FDCWD => Err(Errno::INVAL),
            _ => self.named(from, path, given),
        }
    }

    fn open(&self, from: u64, path: u64, flags: u64, mode: u64) -> Result<Call> {
        let flags = OFlags::from_bits_retain(flags as u32);
        // The kernel refuses these before it looks at the path. `TMPFILE` includes `DIRECTORY`.
        let creates_a_folder = flags.contains(OFlags::CREATE | OFlags::DIRECTORY);
        let is_unnamed = flags.intersects(OFlags::TMPFILE - OFlags::DIRECTORY);
        let can_be_unnamed = flags.contains(OFlags::TMPFILE) && flags.intersects(OFlags::ACCMODE);
        if creates_a_folder || is_unnamed && !can_be_unnamed {
            return Err(Errno::INVAL);
        }
        Ok(Call::Open { at: self.at(from, path)?, flags, mode: mode as u32 & 0o7777 })
    }

    fn make(&self, from: u64, path: u64, new: New) -> Result<Call> {
        Ok(Call::Make { at: self.at(from, path)?, new })
    }

    fn symlink(&self, points_to: u64) -> Result<New> {
        let points_to = self.0.string(points_to, PATH_MAX)?;
        if points_to.is_empty() { Err(Errno::NOENT) } else { Ok(New::Symlink { points_to }) }
    }

    fn delete(&self, from: u64, path: u64, given: u64) -> Result<Call> {
        Ok(Call::Delete { flags: flags(given, AtFlags::REMOVEDIR)?, at: self.at(from, path)? })
    }

    fn link(&self, from: u64, old: u64, to: u64, new: u64, given: u64) -> Result<Call> {
        let given = flags(given, AtFlags::SYMLINK_FOLLOW | AtFlags::EMPTY_PATH)?;
        let mut flags = given & AtFlags::EMPTY_PATH;
        flags.set(AtFlags::SYMLINK_NOFOLLOW, !given.contains(AtFlags::SYMLINK_FOLLOW));
        let from = Subject::Named { at: self.at(from, old)?, flags };
        Ok(Call::Link { from, to: self.at(to, new)? })
    }

    fn rename(&self, from: u64, old: u64, to: u64, new: u64, flags: u64) -> Result<Call> {
        let flags = RenameFlags::from_bits_retain(flags as u32);
        // RENAME_WHITEOUT would leave a device in the old name's place.
        if ![RenameFlags::empty(), RenameFlags::NOREPLACE, RenameFlags::EXCHANGE].contains(&flags) {
            return Err(Errno::INVAL);
        }
        Ok(Call::Rename { from: self.at(from, old)?, to: self.at(to, new)?, flags })
    }

    fn access(&self, from: u64, path: u64, mode: u64, flags: u64) -> Result<Call> {
        let mode = Some(mode as u32).filter(|mode| mode & !7 == 0).ok_or(Errno::INVAL)?;
        Ok(Call::Access { file: self.named(from, path, flags)?, mode })
    }

    /// Two `timespec`s, or `timeval`s if a unit is 1000 nanoseconds. Null means now.
    fn times(&self, address: u64, unit: i64) -> Result<Attribute> {
        if address == 0 {
            return Ok(times([0, libc::UTIME_NOW, 0, libc::UTIME_NOW]));
        }
        let [a, a_part, m, m_part] = self.0.words(address)?;
        if unit > 1 && [a_part, m_part].iter().any(|part| !(0..1_000_000).contains(part)) {
            return Err(Errno::INVAL);
        }
        Ok(times([a, a_part * unit, m, m_part * unit]))
    }

    #[cfg(target_arch = "x86_64")]
    fn seconds(&self, address: u64) -> Result<Attribute> {
        match address {
            0 => self.times(0, 1),
            _ => self.0.words(address).map(|[a, m]| times([a, 0, m, 0])),
        }
    }

    fn xattr(&self, name: u64, value: u64, size: u64, flags: u64) -> Result<Attribute> {
        let name = self.xattr_name(name)?;
        if size > XATTR_SIZE_MAX {
            return Err(Errno::TOOBIG);
        }
        let value = self.0.bytes(value, size as usize)?;
        Ok(Attribute::SetXattr { name, value, flags: flags as u32 })
    }

    fn no_xattr(&self, name: u64) -> Result<Attribute> {
        Ok(Attribute::RemoveXattr { name: self.xattr_name(name)? })
    }

    fn xattr_name(&self, name: u64) -> Result<CString> {
        self.c_string(name, XATTR_NAME_MAX + 1).map_err(|errno| match errno {
            Errno::NAMETOOLONG => Errno::RANGE,
            errno => errno,
        })
    }

    fn optional(&self, address: u64) -> Result<Option<CString>> {
        (address != 0).then(|| self.c_string(address, PATH_MAX)).transpose()
    }

    fn c_string(&self, address: u64, limit: usize) -> Result<CString> {
        CString::new(self.0.string(address, limit)?).map_err(|_| Errno::INVAL)
    }

    fn address(&self, address: u64, length: u64) -> Result<Vec<u8>> {
        let length = Some(length as u32 as usize).filter(|&length| length <= SOCKADDR_MAX);
        self.0.bytes(address, length.ok_or(Errno::INVAL)?)
    }
}

fn times([a, a_nanos, m, m_nanos]: [i64; 4]) -> Attribute {
    Attribute::Times(Timestamps {
        last_access: Timespec { tv_sec: a, tv_nsec: a_nanos },
        last_modification: Timespec { tv_sec: m, tv_nsec: m_nanos },
    })
}
