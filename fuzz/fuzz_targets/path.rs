//! The supervisor's walk must end where the kernel's does. Each line of the input changes a scratch
//! tree or looks a path up in it. It needs root, to mount the tree.
#![no_main]

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{LazyLock, Mutex};

use rustix::fs::{self, AtFlags, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use vaultsudo_common::action::Identity;
use vaultsudo_fuzz::jail::{Jail, ZONE};

use crate::call::{At, Subject};
use crate::caller::Caller;
use crate::view::{Footing, PIN, Place, Stat, Views};
use crate::walk::{Found, Walk};

/// The supervisor is a program, so its modules are compiled in from their own files.
#[allow(dead_code)]
#[path = "../../vaultsudo-supervisor/src"]
mod supervisor {
    pub mod call;
    pub mod caller;
    pub mod sys;
    pub mod view;
    pub mod walk;
}
use supervisor::{call, caller, sys, view, walk};
mod calls {
    pub struct Commit;
}
/// As in a session that is not elevated.
mod elevated {
    pub fn without_tracing<T>(open: impl FnOnce() -> T) -> T {
        open()
    }
}

/// Each byte of a path stands for one of these, so that few bytes make a path that exists.
const PIECES: [&[u8]; 16] = [
    b"a",
    b"b",
    b"c",
    b"/",
    b"/",
    b"a/",
    b"b/",
    b".",
    b"./",
    b"..",
    b"../",
    b"/zone/",
    b"proc",
    b"\xff",
    b" (deleted)",
    &[b'n'; 255],
];
const MOST_LINES: usize = 64;

struct Rig {
    jail: Jail,
    caller: Caller,
    views: Views,
    /// Open in the jail's thread too, since threads share their descriptors.
    start: Option<OwnedFd>,
}

static RIG: LazyLock<Mutex<Rig>> = LazyLock::new(|| {
    let jail = Jail::new();
    let caller = Caller::open(jail.tid).unwrap();
    let root = || caller.entry("root", PIN).unwrap();
    Mutex::new(Rig { views: Views::new(root(), root()).unwrap(), jail, caller, start: None })
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let rig = &mut *RIG.lock().unwrap();
    let cwd = fs::open(".", PIN, Mode::empty()).unwrap();
    rig.start = None;
    rig.jail.empty();
    for line in data.split(|&byte| byte == b'\n').take(MOST_LINES) {
        let Some((verb, rest)) = line.split_first() else { continue };
        let mut paths = rest.splitn(2, |&byte| byte == b' ').map(spell);
        let (path, other) = (paths.next().unwrap(), paths.next().unwrap_or_default());
        // The supervisor refuses a longer one while it copies it.
        if path.len() < libc::PATH_MAX as usize {
            rig.step(*verb, path, other);
        }
    }
    // Finding a folder's place moves the working folder.
    rustix::process::fchdir(cwd).unwrap();
});

fn spell(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().flat_map(|byte| PIECES[usize::from(byte % 16)]).copied().collect()
}

fn identity(fd: &OwnedFd) -> Identity {
    Stat::of(fd).unwrap().identity()
}

impl Rig {
    fn step(&mut self, verb: u8, path: Vec<u8>, other: Vec<u8>) {
        match verb % 12 {
            0 | 1 => _ = self.jail.run(move || fs::mkdir(path, Mode::RWXU)),
            2 | 3 => _ = self.jail.run(move || fs::symlink(other, path)),
            4 => _ = self.jail.run(move || fs::rename(path, other)),
            5 => _ = self.jail.run(move || fs::unlink(&path).or_else(|_| fs::rmdir(&path))),
            6 => _ = self.jail.run(move || rustix::process::chdir(path)),
            7 => self.start = self.open(&path, PIN).ok(),
            8 => self.look_up(path, AtFlags::empty()),
            9 => self.look_up(path, AtFlags::SYMLINK_NOFOLLOW),
            10 => self.create(path, OFlags::empty()),
            _ => self.create(path, OFlags::NOFOLLOW),
        }
    }

    fn at(&self, path: Vec<u8>) -> At {
        At { from: self.start.as_ref().map_or(libc::AT_FDCWD, AsRawFd::as_raw_fd), path }
    }

    /// The kernel's answer to the caller.
    fn open(&self, path: &[u8], flags: OFlags) -> Result<OwnedFd> {
        let (start, path) = (self.start.as_ref().map(|fd| fd.try_clone().unwrap()), path.to_vec());
        self.jail.run(move || match start {
            Some(start) => fs::openat(start, path, flags, Mode::RWXU),
            None => fs::open(path, flags, Mode::RWXU),
        })
    }

    fn look_up(&mut self, path: Vec<u8>, flags: AtFlags) {
        let expected =
            self.open(&path, if flags.is_empty() { PIN } else { PIN | OFlags::NOFOLLOW });
        let subject = Subject::Named { at: self.at(path), flags };
        let found = match Walk::new(&self.caller, &mut self.views).subject(&subject) {
            Ok(Found::Present(fd)) => Ok(fd),
            Ok(Found::Absent(_, errno)) | Err(errno) => Err(errno),
        };
        assert_eq!(found.as_ref().map(identity), expected.as_ref().map(identity));
        found.into_iter().for_each(|fd| self.check_place(fd));
    }

    /// The name that would be judged must be the one that the kernel makes.
    fn create(&mut self, path: Vec<u8>, flags: OFlags) {
        let at = self.at(path);
        let mut walk = Walk::new(&self.caller, &mut self.views);
        let found = walk.last(&at).and_then(|last| walk.finish(last, flags.is_empty(), true));
        let made = self.open(&at.path, flags | OFlags::CREATE | OFlags::WRONLY);
        match (found, made) {
            (Ok(Found::Absent(last, Errno::NOENT)), Ok(made)) => {
                assert!(!last.name.contains(&b'/'));
                assert_eq!(Stat::at(&last.folder, last.name).unwrap().identity(), identity(&made));
                self.check_place(last.folder);
            }
            (Ok(Found::Present(fd)), Ok(opened)) => assert_eq!(identity(&fd), identity(&opened)),
            // The walk leaves these to the call: a read-only or deleted folder, or no plain file.
            (Ok(Found::Absent(_, Errno::NOENT)), Err(Errno::ROFS | Errno::NOENT)) => {}
            (Ok(Found::Present(fd)), Err(Errno::ISDIR | Errno::LOOP)) => {
                assert!(!Stat::of(fd).unwrap().kind().is_file());
            }
            (Ok(Found::Absent(_, errno)) | Err(errno), made) => assert_eq!(made.err(), Some(errno)),
            (Ok(Found::Present(_)), Err(errno)) => panic!("the kernel says {errno}"),
        }
    }

    /// Policy is shown a plain path, which must lead to this very inode.
    fn check_place(&mut self, fd: OwnedFd) {
        let stat = Stat::of(&fd).unwrap();
        match self.views.place(&self.caller, &fd, &stat) {
            Ok(Place::Tree { path, footing }) => {
                assert_eq!(footing == Footing::Zone, path.starts_with(ZONE), "{path:?}");
                let mut names = path.as_os_str().as_encoded_bytes().split(|&byte| byte == b'/');
                assert!(path.is_absolute() && !names.any(walk::is_dots), "{path:?}");
                let (flags, plain) = (PIN | OFlags::NOFOLLOW, ResolveFlags::NO_SYMLINKS);
                let again =
                    self.jail.run(move || fs::openat2(fs::CWD, path, flags, Mode::empty(), plain));
                assert_eq!(identity(&again.unwrap()), stat.identity());
            }
            Ok(Place::Private) => assert_eq!(stat.0.stx_nlink, 0),
            Ok(Place::Proc) => {
                assert_eq!(stat.device(), self.views.stat("/proc".as_ref()).unwrap().device())
            }
            Err(errno) => assert_eq!(errno, Errno::NAMETOOLONG),
        }
    }
}
