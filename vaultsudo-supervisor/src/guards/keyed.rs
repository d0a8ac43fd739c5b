//! The `.env` files that show stand-ins. The session may edit one, but for the lines with keys. It
//! may not hide one from the next launch, or save its stand-ins where a project expects keys.

mod restore;

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{self, CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use vaultsudo_common::broker::{DISGUISE_BYTES, Disguise, occurrences};
use vaultsudo_common::{Verdict, wire};
use zeroize::Zeroizing;

use self::restore::{Fault, restore};
use super::seal;
use crate::gate::{Objection, Permit};
use crate::sys::io_errno;
use crate::view::Stat;

/// A name such as `.env.bak` is an editor's or a sample's, and no project loads it.
const UNLOADED: [&str; 15] = [
    "example", "sample", "template", "dist", "tmp", "temp", "new", "old", "bak", "backup", "orig",
    "lock", "swp", "swo", "swx",
];
const FOR_EDITING: OFlags = OFlags::RDWR.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

#[derive(Default)]
pub struct Keyed {
    files: Vec<Arc<Shown>>,
    /// Of the copies.
    device: Option<u64>,
}

pub struct Shown {
    /// The copy is `name` in `folder`, which is writable here and read-only in the session.
    folder: Arc<OwnedFd>,
    name: String,
    path: PathBuf,
    stand_ins: Vec<String>,
    way: Vec<PathBuf>,
}

/// A new version that has passed the check, for the host's file and for the copy.
pub struct Edit<'a> {
    pub host: File,
    real: Zeroizing<Vec<u8>>,
    copy: File,
    content: &'a [u8],
}

impl Keyed {
    /// The keeper's first message.
    pub fn receive(keeper: &OwnedFd) -> io::Result<Self> {
        let (all, mut fds) = wire::receive_with_fds::<Vec<Disguise>>(keeper)?;
        let Some(folder) = fds.pop().map(Arc::new) else { return Ok(Self::default()) };
        let shown = |(index, it): (usize, Disguise)| {
            Arc::new(Shown {
                folder: folder.clone(),
                name: index.to_string(),
                path: it.path.as_path().into(),
                stand_ins: it.stand_ins,
                way: it.way.iter().map(|step| step.as_path().into()).collect(),
            })
        };
        let device = Some(Stat::of(&*folder)?.device());
        Ok(Self { files: all.into_iter().enumerate().map(shown).collect(), device })
    }

    pub fn is_copy(&self, stat: &Stat) -> bool {
        self.device == Some(stat.device())
    }

    /// `stat` is of what the session has at `path`.
    pub fn shown(&self, path: &Path, stat: &Stat) -> Option<Arc<Shown>> {
        self.files.iter().find(|file| self.is_copy(stat) && file.path == path).cloned()
    }

    pub fn against_removal(&self, path: &Path) -> Option<Objection> {
        let is_on_way = |file: &Arc<Shown>| file.way.iter().any(|step| step == path);
        self.files.iter().find(|file| file.path == path || is_on_way(file))?;
        never(
            "it is, or leads to, a .env file with real keys; move or delete it outside the session",
        )
    }

    /// Against this being the content of another file.
    pub fn against_saving(&self, path: &Path, content: &[u8]) -> Option<Objection> {
        self.against_removal(path)
            .or_else(|| self.against_copy(path, || self.has_stand_in(content)))
    }

    pub fn has_stand_in(&self, content: &[u8]) -> bool {
        let mut all = self.files.iter().flat_map(|file| &file.stand_ins);
        all.any(|stand_in| occurrences(content, stand_in.as_bytes()).next().is_some())
    }

    /// The copy cannot be given the real keys: a session that is already running could read them.
    pub fn against_copy(
        &self,
        to: &Path,
        has_stand_ins: impl FnOnce() -> bool,
    ) -> Option<Objection> {
        // A build or a backup takes a new copy elsewhere, and that displaces no key.
        let displaces =
            || self.files.iter().any(|it| it.path.parent() == to.parent()) || to.exists();
        (!self.files.is_empty() && is_loaded(to) && displaces() && has_stand_ins()).then_some(())?;
        mishap(
            "the copy would have stand-ins, which fail outside the session; write only the settings \
             that differ, link to the file with `ln -s`, or copy it outside the session",
        )
    }

    /// `old` is what the session sees now.
    pub fn edit<'a>(
        &self,
        shown: &Shown,
        old: &[u8],
        content: &'a [u8],
    ) -> Result<Result<Edit<'a>, Option<Objection>>, Errno> {
        let others = self.files.iter().filter(|file| file.name != shown.name);
        let sizes = others.flat_map(|file| Stat::at(&*file.folder, file.name.as_str()));
        if sizes.map(|it| it.0.stx_size as usize).sum::<usize>() + content.len() > DISGUISE_BYTES {
            return Err(Errno::FBIG);
        }
        let exactly = ResolveFlags::NO_SYMLINKS;
        let host = File::from(fs::openat2(CWD, &shown.path, FOR_EDITING, Mode::empty(), exactly)?);
        let copy = fs::openat(&*shown.folder, shown.name.as_str(), FOR_EDITING, Mode::empty())?;
        let real = Zeroizing::new(seal::read_whole(&host)?.0);
        Ok(match restore(&real, old, content, &shown.stand_ins) {
            Ok(real) => Ok(Edit { host, real, copy: copy.into(), content }),
            Err(Fault::Stale) => Err(mishap(
                "the file was changed outside since the session began, and that would be lost; edit \
                 it outside, or start a new session",
            )),
            Err(Fault::KeyLine) => Err(never(
                "each line with a stand-in must stay, once and unchanged, or the real key would be \
                 lost or shown; change the other lines, or edit this one outside the session",
            )),
        })
    }
}

impl Edit<'_> {
    pub fn write(&self, _: Permit) -> Result<(), Errno> {
        let saved = overwrite(&self.host, &self.real).and_then(|()| self.host.sync_data());
        saved.and_then(|()| overwrite(&self.copy, self.content)).map_err(io_errno)
    }
}

/// In place, since a new inode would come with no cover. What the file grows by goes first, so
/// that a full disk leaves the old version whole.
fn overwrite(file: &File, content: &[u8]) -> io::Result<()> {
    let size = file.metadata()?.len();
    let (start, growth) = content.split_at(content.len().min(size as usize));
    file.write_all_at(growth, size).inspect_err(|_| _ = file.set_len(size))?;
    file.write_all_at(start, 0)?;
    file.set_len(content.len() as u64)
}

/// `.env`, or a name such as `.env.production.local`.
fn is_loaded(path: &Path) -> bool {
    let is_stage =
        |part: &str| part.bytes().all(|it| it.is_ascii_lowercase()) && !UNLOADED.contains(&part);
    let rest = path.file_name().and_then(|name| name.to_str()?.strip_prefix(".env"));
    rest.is_some_and(|rest| {
        rest.is_empty() || rest.starts_with('.') && rest.split('.').all(is_stage)
    })
}

fn never(reason: &str) -> Option<Objection> {
    Objection::own(Verdict::Never, "brokered-key", reason)
}

/// For what endangers no key, and so is no violation.
fn mishap(reason: &str) -> Option<Objection> {
    Objection::own(Verdict::Never, "brokered-file", reason)
}
